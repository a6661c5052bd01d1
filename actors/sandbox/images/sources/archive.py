"""Images in files: what `docker save` writes, and OCI archives. Either may be compressed."""

import io
import json
import posixpath
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from clawtree.actors.sandbox.images.backoff import REFUSED, FetchFailed
from clawtree.actors.sandbox.images.sources.manifests import (
    SourceImage,
    described,
    read_json_blob,
    resolve,
    well_formed,
)


def read_archive(path: Path, platform: str) -> SourceImage:
    """Return the one image in an archive."""
    with _opened(path) as archive:
        members = {posixpath.normpath(member.name): member for member in archive}
    open_file = partial(_open_member, path, members)
    if "manifest.json" in members:
        with well_formed():
            manifests = json.loads(read_json_blob(open_file("manifest.json")))
            if len(manifests) != 1:
                raise FetchFailed(f"it holds {len(manifests)} images; save only one", REFUSED)
            return described(read_json_blob(open_file(manifests[0]["Config"])), manifests[0]["Layers"], open_file)
    if "index.json" not in members:
        raise FetchFailed("it has neither manifest.json nor index.json; write it with `docker save`", REFUSED)

    def open_blob(digest: str) -> AbstractContextManager[IO[bytes]]:
        return open_file(f"blobs/{digest.replace(':', '/')}")

    return resolve(read_json_blob(open_file("index.json")), platform, open_blob, open_blob)


def write_docker_archive(image: SourceImage, tag: str, path: Path) -> None:
    """Write an image, under this tag alone, in the form that every version of Docker loads."""
    names = [f"{number}.tar" for number in range(len(image.layers))]
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": names}]
    with tarfile.open(path, "w") as archive:
        _add(archive, "manifest.json", io.BytesIO(json.dumps(manifest).encode()))
        _add(archive, "config.json", io.BytesIO(image.description))
        for name, layer in zip(names, image.layers, strict=True):
            with tempfile.TemporaryFile(dir=path.parent) as file:
                file.writelines(layer.chunks())
                _add(archive, name, file)


def _add(archive: tarfile.TarFile, name: str, file: IO[bytes]) -> None:
    member = tarfile.TarInfo(name)
    member.size = file.seek(0, io.SEEK_END)
    file.seek(0)
    archive.addfile(member, file)


@contextmanager
def _opened(path: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(path) as archive:
            yield archive
    except (tarfile.TarError, EOFError, KeyError, zlib.error):
        raise FetchFailed("it is no whole tar archive; write it with `docker save`", REFUSED) from None


@contextmanager
def _open_member(path: Path, members: dict[str, tarfile.TarInfo], name: str) -> Iterator[IO[bytes]]:
    with _opened(path) as archive:
        member = members.get(posixpath.normpath(name))
        file = archive.extractfile(member) if member else None
        if file is None:
            raise FetchFailed(f"it lacks its file {name}", REFUSED)
        yield file
