"""Gzipped TFRecord files of `tf.train.Example`, read without TensorFlow. gzip's checksum covers their content."""

import gzip
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_MAX_RECORD_BYTES = 1 << 30
_FIXED_BYTES = {1: 8, 5: 4}


def examples(path: Path) -> Iterator[dict[str, list[Any]]]:
    """Each one's features, as lists of bytes or of integers. A damaged file raises `ValueError` or gzip's errors."""
    with gzip.open(path) as file:
        while header := file.read(12):
            size = struct.unpack("<Q", header[:8])[0] if len(header) == 12 else _MAX_RECORD_BYTES
            if size >= _MAX_RECORD_BYTES or len(data := file.read(size)) < size or len(file.read(4)) < 4:
                raise ValueError("a record is cut short")
            entries = (message(entry) for features in message(memoryview(data))[1] for entry in message(features)[1])
            yield {bytes(entry[1][0]).decode(): _values(message(entry[2][0])) for entry in entries}


def message(data: memoryview) -> defaultdict[int, list[Any]]:
    """A protocol buffer's values, by field number."""
    values: defaultdict[int, list[Any]] = defaultdict(list)
    position = 0
    while position < len(data):
        tag, position = _varint(data, position)
        wire = tag & 7
        number, position = (_FIXED_BYTES[wire], position) if wire in _FIXED_BYTES else _varint(data, position)
        if wire and not 0 <= number <= len(data) - position:
            raise ValueError("a field is cut short")
        values[tag >> 3].append(data[position : position + number] if wire else number)
        position += number if wire else 0
    return values


def _values(feature: defaultdict[int, list[Any]]) -> list[Any]:
    values = [value for strings in feature[1] for value in message(strings)[1]]
    for packed in (value for integers in feature[3] for value in message(integers)[1]):
        values += [packed] if isinstance(packed, int) else _unpacked(packed)
    return values


def _unpacked(data: memoryview) -> Iterator[int]:
    position = 0
    while position < len(data):
        number, position = _varint(data, position)
        yield number


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(data[position : position + 10]):
        number |= (byte & 127) << (7 * index)
        if byte < 128:
            return number - (1 << 64) * (number >> 63), position + index + 1
    raise ValueError("a number is cut short")
