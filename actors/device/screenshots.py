"""Telling a whole screenshot from a cut or damaged one, without decoding it."""

import struct
import zlib

from clawtree.core.errors import Fault

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


def png_size(data: bytes) -> tuple[int, int]:
    """Its width and height. Anything but a whole PNG is a `Fault`."""
    if not data.startswith(_START):
        raise Fault("device", f"the screenshot is no PNG: it begins with {data[:80]!r}")
    view, position, has_pixels = memoryview(data), 8, False
    while position + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        end = position + 8 + length
        if view[end : end + 4] != zlib.crc32(view[position + 4 : end]).to_bytes(4):
            break
        if kind == b"IEND" and has_pixels:
            return struct.unpack_from(">II", data, len(_START))
        position, has_pixels = end + 4, has_pixels or kind == b"IDAT"
    raise Fault("device", f"the screenshot is cut short or damaged after {position} of its {len(data)} bytes")
