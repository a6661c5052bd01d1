"""The volumes that a sandbox's containers share. Those of a killed run expire, as its unstarted containers do."""

import secrets
from collections.abc import Mapping

from docker.types import Mount

from clawtree.actors.sandbox.docker.archives import pack
from clawtree.actors.sandbox.docker.daemon import EXPIRY_LABEL, Daemon, expiry
from clawtree.core.sandboxing import Files, Startup

_FILLED_AT = "/volume"


class Volumes:
    """One sandbox's volumes, each made when a container first mounts it. The methods block."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._made: dict[str, str] = {}
        """Docker's name for each, by the task's."""

    def mounts(self, startup: Startup, contents: Mapping[str, Files]) -> list[Mount]:
        """Return a container's mounts. Docker fills an empty volume with what the image has at its path."""
        for name in set(startup.volumes.values()) - self._made.keys():
            self._made[name] = f"clawtree-{secrets.token_hex(8)}"
            self._daemon.api.create_volume(self._made[name], labels={EXPIRY_LABEL: expiry()})
            if files := contents.get(name):
                mount = Mount(_FILLED_AT, self._made[name])
                with self._daemon.unstarted(self._daemon.empty_image(), [mount]) as container:
                    self._daemon.api.put_archive(container, _FILLED_AT, pack(files))
        volumes = startup.volumes.items()
        return [Mount(path, self._made[name], read_only=path in startup.read_only) for path, name in volumes]

    def remove(self) -> None:
        for volume in self._made.values():
            self._daemon.remove_volume(volume)
