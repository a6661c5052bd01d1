"""What the kinds of sandbox get from the image cache."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clawtree.core.sandboxing import HealthCheck

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
"""The PATH that Docker gives an image that sets none."""

Config = dict[str, Any]
"""The `config` object of an image, as the OCI specification has it: `Env`, `User`, `Cmd` and so on."""

_HEALTH_DURATIONS = {
    "Interval": "interval_s",
    "Timeout": "timeout_s",
    "StartPeriod": "start_period_s",
    "StartInterval": "start_interval_s",
}


def variables_of(config: Config) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in config.get("Env") or [])
    return {name: value for name, separator, value in pairs if separator}


def shell_of(config: Config) -> list[str]:
    return list(config.get("Shell") or ["/bin/sh", "-c"])


@dataclass(frozen=True)
class Image:
    """An image that is ready on this node. The cache keeps it until `release` is called, or this process ends."""

    id: str
    """Docker's id, or for unpacked layers the cache's own."""
    config: Config
    """The only configuration that counts. What Docker itself holds for a built image is that of its last step."""
    layers: Sequence[Path] = ()
    """The unpacked layers, bottom first, in the format of overlayfs with `userxattr`. Under Docker there are none."""
    release: Callable[[], None] = lambda: None
    """Let the cache evict the image. It does not block, and a second call does nothing."""

    @property
    def variables(self) -> dict[str, str]:
        return variables_of(self.config)

    @property
    def user(self) -> str:
        """`NAME`, `UID` or either with `:GROUP`. It is empty for root."""
        return self.config.get("User") or ""

    @property
    def workdir(self) -> str:
        """The WORKDIR without a slash at its end, so that it is empty for `/` too."""
        return (self.config.get("WorkingDir") or "").rstrip("/")

    @property
    def entrypoint(self) -> list[str]:
        return list(self.config.get("Entrypoint") or [])

    @property
    def command(self) -> list[str]:
        return list(self.config.get("Cmd") or [])

    @property
    def volumes(self) -> list[str]:
        return list(self.config.get("Volumes") or [])

    @property
    def health(self) -> HealthCheck | None:
        check = self.config.get("Healthcheck") or {}
        form, *argv = check.get("Test") or ["NONE"]
        if form == "NONE":
            return None
        if form == "CMD-SHELL":
            argv = [*shell_of(self.config), *argv]
        given = {ours: check[theirs] / 1e9 for theirs, ours in _HEALTH_DURATIONS.items() if check.get(theirs)}
        if check.get("Retries"):
            given["retries"] = check["Retries"]
        return HealthCheck(argv, **given)


@dataclass(frozen=True)
class Packages:
    """The installed packages of a requirements.txt. The cache keeps them until `release` is called."""

    folder: Path
    """What to mount read-only at `INSIDE`."""
    release: Callable[[], None]

    INSIDE = "/opt/packages"

    def added_to(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Return a command's whole environment, with the packages on its PYTHONPATH and their programs on its PATH."""
        python_path = filter(None, [variables.get("PYTHONPATH"), self.INSIDE])
        path = variables.get("PATH", DEFAULT_PATH)
        return {**variables, "PYTHONPATH": ":".join(python_path), "PATH": f"{path}:{self.INSIDE}/bin"}
