"""An image as a registry or an archive has it: from a manifest to its configuration and its checked layers."""

import gzip
import hashlib
import io
import json
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from clawtree.actors.sandbox.images.backoff import REFUSED, UNREACHABLE, FetchFailed
from clawtree.actors.sandbox.images.image import Config

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_JSON_BYTES = 8 << 20
_CHUNK = 1 << 20
_FIELD_TYPES: dict[str, type] = {
    **dict.fromkeys(("Env", "Entrypoint", "Cmd", "Shell", "OnBuild"), list),
    **dict.fromkeys(("User", "WorkingDir"), str),
    **dict.fromkeys(("Volumes", "Healthcheck"), dict),
}
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"\x28\xb5\x2f\xfd": zstd.open}

OpenBlob = Callable[[str], AbstractContextManager[IO[bytes]]]
"""Open a blob of a registry or an archive, given its digest or its name there."""


@dataclass(frozen=True)
class Layer:
    """One layer that has not been read yet."""

    diff_id: str
    """The digest of its uncompressed archive."""
    open: Callable[[], AbstractContextManager[IO[bytes]]]

    def chunks(self) -> Iterator[bytes]:
        """Yield the uncompressed archive, and raise `FetchFailed` at its end unless it has the right digest."""
        digest = hashlib.sha256()
        with self.open() as blob:
            stream: Any = io.BufferedReader(blob, _CHUNK)
            start = stream.peek(4)
            for magic, decompressor in _DECOMPRESSORS.items():
                if start.startswith(magic):
                    stream = decompressor(stream)
            try:
                while chunk := stream.read(_CHUNK):
                    digest.update(chunk)
                    yield chunk
            except (EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError) as error:
                raise FetchFailed(f"its layer {self.diff_id} is damaged ({error})", UNREACHABLE) from None
        if f"sha256:{digest.hexdigest()}" != self.diff_id:
            raise FetchFailed(f"its layer {self.diff_id} does not match that digest", UNREACHABLE)


@dataclass(frozen=True)
class SourceImage:
    """An image of one platform, with its layers from the bottom up."""

    description: bytes
    """The JSON whose digest is its id."""
    config: Config
    layers: list[Layer]

    @property
    def id(self) -> str:
        return digest_of(self.description)


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def read_json_blob(blob: AbstractContextManager[IO[bytes]], version: str = "") -> bytes:
    """Return a manifest or a configuration. If `version` is a digest, the content must match it."""
    with blob as stream:
        data = stream.read(MAX_JSON_BYTES + 1)
    if len(data) > MAX_JSON_BYTES:
        raise FetchFailed(f"its manifest or configuration has more than {MAX_JSON_BYTES >> 20} MB", REFUSED)
    if ":" in version and digest_of(data) != version:
        raise FetchFailed(f"what came for {version} does not match that digest", UNREACHABLE)
    return data


@contextmanager
def well_formed() -> Iterator[None]:
    """Turn the errors of reading malformed JSON into a refusal."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise FetchFailed(f"it is no Docker or OCI image ({error!r:.200})", REFUSED) from None


def resolve(manifest: bytes, platform: str, open_manifest: OpenBlob, open_blob: OpenBlob) -> SourceImage:
    """Return the image that a manifest describes, or that an index has for a platform."""
    with well_formed():
        content = json.loads(manifest)
        while "manifests" in content:
            digest = _choose(content["manifests"], platform)
            content = json.loads(read_json_blob(open_manifest(digest), digest))
        digest = content["config"]["digest"]
        description = read_json_blob(open_blob(digest), digest)
        return described(description, [layer["digest"] for layer in content["layers"]], open_blob)


def described(description: bytes, blobs: Sequence[str], open_blob: OpenBlob) -> SourceImage:
    """Return the image with this configuration, whose layers are in these blobs."""
    content = json.loads(description)
    pairs = zip(content["rootfs"]["diff_ids"], blobs, strict=True)
    layers = [Layer(diff_id, partial(open_blob, blob)) for diff_id, blob in pairs]
    config = dict(content.get("config") or {})
    for name, kind in _FIELD_TYPES.items():
        value = config.get(name) or kind()
        words = value if isinstance(value, list) else []
        if not isinstance(value, kind) or not all(isinstance(word, str) for word in words):
            raise TypeError(f"its {name} is malformed")
    return SourceImage(description, config, layers)


def _choose(entries: list[dict[str, Any]], platform: str) -> str:
    """Return the digest of an index's entry for a platform, or of its only entry if that names none."""
    offered: dict[str, str] = {}
    for entry in entries:
        parts = entry.get("platform") or {}
        offered.setdefault("/".join(filter(None, map(parts.get, ("os", "architecture", "variant")))), entry["digest"])
    for name in sorted(offered):  # The plainest variant comes first.
        if f"{name}/".startswith(f"{platform}/"):
            return offered[name]
    if "" in offered and len({entry["digest"] for entry in entries}) == 1:
        return offered[""]
    if "" in offered:
        raise FetchFailed("it holds several images; save only one", REFUSED)
    raise FetchFailed(f"it is not made for {platform}, but for {', '.join(offered)}", REFUSED)
