"""The names of images, as Docker reads them, and the mirrors that stand in for a registry."""

import ipaddress
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from clawtree.core.errors import require
from clawtree.core.storage.disk import user_path

DOCKER_HUB = "docker.io"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
_ARCHIVE_PREFIXES = ("docker-archive:", "oci-archive:")
_HOST = r"(?:[A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(?::\d{1,5})?"
_PATH = r"[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*"
_IN_REGISTRY = re.compile(rf"({_PATH})(?::(\w[\w.-]{{0,127}}))?(?:@(sha256:[0-9a-f]{{64}}))?", re.ASCII)
_MIRROR = re.compile(rf"(?:({_HOST})=)?(?:https?://)?({_HOST})(?:/({_PATH}))?/?")


@dataclass(frozen=True)
class Reference:
    """An image in a registry."""

    registry: str
    repository: str
    version: str
    """The digest if the name has one, and otherwise the tag."""

    def __str__(self) -> str:
        separator = "@" if ":" in self.version else ":"
        return f"{self.registry}/{self.repository}{separator}{self.version}"


def node_platform() -> str:
    return f"linux/{_ARCHITECTURES.get(platform.machine(), platform.machine())}"


def archive_path(name: str) -> Path | None:
    """Return the file that a name such as `docker-archive:/data/base.tar` stands for."""
    if not name.startswith(_ARCHIVE_PREFIXES):
        return None
    path = user_path(name.partition(":")[2])
    require(path.is_absolute(), f"{name} has a relative path; give one that every node has, from /")
    return path


def parse_reference(name: str) -> Reference:
    """Return the full form of a name: `python` is `docker.io/library/python:latest`."""
    registry, slash, rest = name.partition("/")
    if not slash or not (registry == "localhost" or re.search("[.:A-Z]", registry)):
        registry = DOCKER_HUB
        rest = name
    if registry in _HUB_ALIASES:
        registry = DOCKER_HUB
    match = _IN_REGISTRY.fullmatch(rest)
    require(
        match and re.fullmatch(_HOST, registry),
        f"{name[:300]!r} is no image's name; write [REGISTRY/]REPOSITORY[:TAG][@DIGEST], or docker-archive:/PATH",
    )
    assert match
    repository, tag, digest = match.groups()
    if registry == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    return Reference(registry, repository, digest or tag or "latest")


def parse_mirror(entry: str) -> tuple[str, str, str]:
    """Return the registry that a mirror stands in for, its own host, and the prefix of its repositories."""
    match = _MIRROR.fullmatch(entry)
    require(match, f"sandbox.images.mirrors has {entry!r}; write it as HOST[/PREFIX] or REGISTRY=HOST[/PREFIX]")
    assert match
    return match[1] or DOCKER_HUB, match[2], match[3] or ""


def with_mirrors(reference: Reference, mirrors: Sequence[str]) -> list[Reference]:
    """Return the places to try for an image, in order. Its own registry is the last."""
    mirrored = [
        replace(reference, registry=host, repository=f"{prefix}/{reference.repository}".lstrip("/"))
        for registry, host, prefix in map(parse_mirror, mirrors)
        if registry == reference.registry
    ]
    return [*mirrored, reference]


def is_loopback(registry: str) -> bool:
    host = urlsplit(f"//{registry}").hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
