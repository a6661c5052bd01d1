"""Finding a process's cgroups, and reading the kernel's counters."""

import functools
from pathlib import Path, PurePosixPath

UNIFIED = ""
"""The key of the cgroup v2 hierarchy, beside the names of v1's controllers."""


def cgroups_of(pid: int | str = "self") -> dict[str, Path]:
    """Return the folders of a process's cgroups, by controller. Those that are not mounted here are left out."""
    folders = {}
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        cgroup = PurePosixPath(name)
        for controller in controllers.split(","):
            root, mount_point = _mounts().get(controller, (None, Path()))
            if root and cgroup.is_relative_to(root) and ".." not in cgroup.parts:
                folders[controller] = mount_point / cgroup.relative_to(root)
    return folders


@functools.cache
def _mounts() -> dict[str, tuple[str, Path]]:
    """Return each controller's mounted cgroup and its mount point. A container may mount only its own cgroup."""
    mounts: dict[str, tuple[str, Path]] = {}
    for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        place, _, source = line.partition(" - ")
        root, mount_point = place.split()[3:5]
        kind, *_, options = source.split()
        if kind in ("cgroup", "cgroup2") and mount_point.startswith("/sys/fs/cgroup"):
            controllers = options.split(",") if kind == "cgroup" else [UNIFIED]
            mounts |= dict.fromkeys(controllers, (root, Path(mount_point)))
    return mounts


def read_counters(path: Path) -> dict[str, int]:
    """Return the `name number` lines of a kernel file, or nothing if its process or cgroup is gone."""
    try:
        lines = [line.split() for line in path.read_text(errors="replace").splitlines()]
    except OSError:
        return {}
    return {words[0]: int(words[1]) for words in lines if len(words) > 1 and words[1].isdecimal()}
