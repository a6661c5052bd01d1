"""Settings of images and their cache."""

from dataclasses import dataclass, field

from clawtree.actors.sandbox.images.sources.names import parse_mirror
from clawtree.core.errors import require, require_positive


@dataclass
class ImageSettings:
    folder: str | None = None
    """Where each node keeps its [images](images.md), on a local disk. The default is in Clawtree's cache, or in
    `/var/tmp` if that is on a network file system."""
    cache_gb: float | None = None
    """The size of each node's image cache. The default is half of what the disk would have free without it."""
    mirrors: list[str] = field(default_factory=list)
    """Registries that are tried first: `HOST[/PREFIX]` for Docker Hub, or `REGISTRY=HOST[/PREFIX]`."""
    plain_http: list[str] = field(default_factory=list)
    """Registries, as `HOST[:PORT]`, that are reached without TLS. One on loopback needs no entry."""
    build_network: bool = True
    """Whether builds and package installs reach the public internet and `sandbox.network_allow`."""
    build_variables: list[str] = field(default_factory=list)
    """`NAME=VALUE` for every build step and package install, such as `PIP_INDEX_URL`. No image keeps them."""

    def __post_init__(self) -> None:
        require_positive("sandbox.images", self, "cache_gb")
        for entry in self.build_variables:
            require(entry.find("=") > 0, f"sandbox.images.build_variables has {entry!r}; write it as NAME=VALUE")
        for entry in self.mirrors:
            parse_mirror(entry)

    def variables(self) -> dict[str, str]:
        return dict(entry.split("=", 1) for entry in self.build_variables)
