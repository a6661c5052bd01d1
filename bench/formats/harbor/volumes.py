"""What a Compose file mounts into its services. Of the host, only the task's own files are ever given, as copies."""

import os
import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clawtree.bench.formats.files import TaskFiles, Tree
from clawtree.bench.formats.harbor.config import size_mb
from clawtree.core.errors import require
from clawtree.core.reading.fields import table
from clawtree.core.sandboxing import MAIN

LOG_FOLDERS = {"VERIFIER_LOGS": "/logs/verifier", "AGENT_LOGS": "/logs/agent", "ARTIFACTS": "/logs/artifacts"}
"""Harbor's folders, by their part in the names `ENV_..._PATH` and `HOST_..._PATH`, which Compose files may use."""
_HOST_LOGS = "/harbor-host"
"""What stands for the folder of Harbor's host that holds those folders."""


def log_variables() -> dict[str, str]:
    """Return the variables with which a Compose file names Harbor's log folders."""
    inside = {f"ENV_{name}_PATH": path for name, path in LOG_FOLDERS.items()}
    return inside | {f"HOST_{name}_PATH": _HOST_LOGS + path for name, path in LOG_FOLDERS.items()}


@dataclass
class Mounts:
    """One service's mounts, as the fields of `Startup` with these names."""

    files: Tree = field(default_factory=dict)
    volumes: dict[str, str] = field(default_factory=dict)
    read_only: list[str] = field(default_factory=list)
    tmpfs: dict[str, int | None] = field(default_factory=dict)


class Volumes:
    """The volumes of one Compose file, which grow as its services' mounts are read."""

    def __init__(self, folder: Path, disk: TaskFiles) -> None:
        self.contents: dict[str, Tree] = {}
        self.shared_logs: dict[str, str] = {}
        """The volumes that the agent's container must have too, by their path in it."""
        self._folder = folder
        self._disk = disk
        self._bound: dict[Path, str] = {}
        """The volume that stands for each folder of the task."""

    def mounts(self, where: str, service: str, volumes: list[Any], tmpfs: list[str]) -> Mounts:
        """Read a service's `volumes` and `tmpfs`."""
        mounts = Mounts()
        for entry in tmpfs:
            target, _, options = entry.partition(":")
            size = re.search(r"\bsize=([^,]+)", options)
            mounts.tmpfs[target] = size_mb(f"{where}: the size of {target}", size[1]) if size else None
        for entry in volumes:
            fields = _long_form(entry) if isinstance(entry, str) else table(where, "each of `volumes`", entry)
            target = posixpath.normpath(str(fields.get("target", "")))
            require(target.startswith("/"), f"{where}: the volume {entry!r} needs an absolute path in the container")
            source = str(fields.get("source", ""))
            if fields.get("type") == "tmpfs":
                size = table(where, "`tmpfs`", fields.get("tmpfs")).get("size")
                mounts.tmpfs[target] = size_mb(f"{where}: the size of {target}", size) if size else None
            elif fields.get("type") == "bind":
                self._bind(service, source, target, mounts)
            elif source:  # A volume without a name is the container's own folder.
                mounts.volumes[target] = self._empty_volume(f"named-{source}")
            if target in mounts.volumes and fields.get("read_only") == "true":
                mounts.read_only.append(target)
        return mounts

    def _bind(self, service: str, source: str, target: str, mounts: Mounts) -> None:
        path = Path(os.path.realpath(self._folder / source))
        if path.is_relative_to(f"{_HOST_LOGS}/logs"):
            logs = str(path).removeprefix(_HOST_LOGS)
            # No service may write the reward.
            if logs != LOG_FOLDERS["VERIFIER_LOGS"] and (service, target) != (MAIN, logs):
                mounts.volumes[target] = self._empty_volume(f"logs-{posixpath.basename(logs)}")
                self.shared_logs[logs] = mounts.volumes[target]
        elif source.startswith("~") or not self._disk.holds(path):
            return
        elif path.is_file():
            mounts.files[target] = self._disk.file(path)
        else:
            if path not in self._bound:
                self._bound[path] = f"bind-{len(self._bound)}"
                self.contents[self._bound[path]] = self._disk.tree(path) if path.is_dir() else {}
            mounts.volumes[target] = self._bound[path]

    def _empty_volume(self, name: str) -> str:
        self.contents[name] = {}
        return name


def _long_form(entry: str) -> dict[str, str]:
    """Return the fields of a mount that is written as `[SOURCE:]TARGET[:OPTIONS]`."""
    if ":" not in entry:
        return {"target": entry}
    source, target, *options = entry.split(":")
    return {
        "type": "bind" if source.startswith((".", "/", "~")) else "volume",
        "source": source,
        "target": target,
        "read_only": str("ro" in ",".join(options).split(",")).lower(),
    }
