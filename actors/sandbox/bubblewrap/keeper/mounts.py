"""A live container's root file system, as its keeper mounts it.

The node's folders are first collected under short names in a small tmpfs, the stage, which is the working folder:

    writable/0, 1, ...      number 0 holds the container's own `upper` layer, and overlayfs's `work` folder
    readonly/0, 1, ...      the image's layers, and the mounts that no one may change
    devices/null, ...
    root/                   where the container's root is put together

Every path in the image is looked up under `chroot`, so that none of its links leads to the node.
"""

# ruff: noqa: TID252

from __future__ import annotations

import os
import stat

from .linux import NEW_MOUNTS, checked, libc, unshare, write

STAGE = "/dev/shm"
"""A folder that every node has, and that holds no program which is still to run."""
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}
_PRELOAD = "/etc/ld.so.preload"
_GUARDED = ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus")
_READ_ONLY = 1
_NO_SETUID = 2
_NO_DEVICES = 4
_NO_PROGRAMS = 8
_REMOUNT = 32
_BIND = 0x1000
_RECURSIVE = 0x4000
_PRIVATE = 0x40000
_INERT = _NO_SETUID | _NO_DEVICES | _NO_PROGRAMS
_DETACH = 2
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}


class NoOverlay(OSError):
    """The kernel, or the file system of the container's folder, has no overlays for a user namespace."""


def stage(writable: list[str], readonly: list[str]) -> None:
    """Collect the node's folders and files on the stage, in a new mount namespace."""
    unshare(NEW_MOUNTS)
    _mount("none", "/", flags=_RECURSIVE | _PRIVATE)
    sources = {f"writable/{number}": path for number, path in enumerate(writable)}
    sources.update({f"readonly/{number}": path for number, path in enumerate(readonly)})
    sources.update({f"devices/{name}": f"/dev/{name}" for name in _DEVICES})
    handles = {name: os.open(path, os.O_PATH) for name, path in sources.items()}  # The stage may cover them.
    _mount("tmpfs", STAGE, "tmpfs", options="mode=755")
    os.chdir(STAGE)
    os.umask(0o022)
    for folder in ("writable", "readonly", "devices", "root"):
        os.mkdir(folder)
    for name, handle in handles.items():
        _make(name, stat.S_ISDIR(os.fstat(handle).st_mode))
        _mount(f"/proc/self/fd/{handle}", name, flags=_BIND | _RECURSIVE)
        os.close(handle)
    with open("/proc/self/mountinfo", "rb") as table:
        mount_points = [row.split()[4].decode("unicode_escape").encode("latin-1") for row in table]
    for mount_point in map(os.fsdecode, mount_points):
        if mount_point.startswith(f"{os.getcwd()}/readonly/"):
            _make_read_only(mount_point)


class Root:
    """The root of one container: an overlay of its layers, or its `upper` folder alone if it has none."""

    def __init__(self, layers: list[str], lasting: bool = True) -> None:
        """`layers` are folders of the stage, bottom first. Unless it is `lasting`, the upper layer is on the stage."""
        self._made: list[str] = []
        self._mounted: list[str] = []
        self._nodes_root = os.open("/", os.O_PATH)
        own = "writable/0" if lasting else "."
        if not layers:
            _mount(f"{own}/upper", "root", flags=_BIND)
            return
        # `volatile` drops every `fsync`, and the flush of the node's whole disk when the container ends.
        options = f"lowerdir={':'.join(reversed(layers))},upperdir={own}/upper,workdir={own}/work,userxattr,volatile"
        try:
            if lasting:
                os.setxattr(f"{own}/work", "user.trial", b"")  # Without these, the mount works and later calls fail.
            else:
                os.mkdir("upper")
                os.mkdir("work")
            _mount("overlay", "root", "overlay", options=options)
        except OSError as error:
            raise NoOverlay(str(error)) from None

    def assemble_view(self, mounts: list[tuple[str, str]]) -> None:
        """Mount each of the stage's files or folders, and return to the node's root. bubblewrap adds /proc and /dev."""
        os.chroot("root")
        for path in ("/proc", "/dev"):
            if self._prepare(path, is_folder=True) != path:
                raise OSError(f"the image's {path} is a link")
        for path, source in mounts:
            self._bind(source, path)
        self._leave()

    def assemble(self, mounts: list[tuple[str, str]], runtime: list[str]) -> None:
        """Mount /dev, /sys, and each of the stage's files or folders at its path in the container.

        `runtime` are the paths of those that process 1 runs from. It could make a read-only mount writable, so
        neither the image nor a volume may add to its code.
        """
        os.chroot("root")
        self._own_root = os.open("/", os.O_PATH)
        self._mount("tmpfs", "/dev", "tmpfs", _NO_SETUID, "mode=755,size=64m")
        self._mount("tmpfs", "/dev/shm", "tmpfs", _NO_SETUID | _NO_DEVICES, "mode=1777,size=64m")
        self._mount("devpts", "/dev/pts", "devpts", _NO_SETUID | _NO_PROGRAMS, "newinstance,ptmxmode=666,mode=620")
        for name in _DEVICES:
            self._bind(f"devices/{name}", f"/dev/{name}")
        for name, target in _DEVICE_LINKS.items():
            os.symlink(target, f"/dev/{name}")
        self._prepare("/proc", is_folder=True)
        self._prepare("/sys", is_folder=True)
        for path, source in mounts:
            self._bind(source, path)
        self._runtime = {path: os.stat(source) for path, source in sorted(mounts) if path in runtime}
        self._require_untouched()
        if os.path.realpath(_PRELOAD) != _PRELOAD:
            raise OSError(f"the image's {_PRELOAD} is a link, or lies behind one")
        if os.path.exists(_PRELOAD):
            self._bind("devices/null", _PRELOAD)

    def enter(self, sysctls: dict[str, str]) -> None:
        """Mount /proc, and leave the node's file system for good. Process 1 calls this, and the keeper moves too."""
        _mount("proc", "/proc", "proc", _INERT)
        for name, value in sysctls.items():
            try:  # noqa: SIM105  # `contextlib` is slow to import.
                write(f"/proc/sys/{name}", value)
            except OSError:
                pass  # Linux before 5.19 lets only the node's root limit System V objects.
        try:  # noqa: SIM105
            _mount("sysfs", "/sys", "sysfs", _INERT | _READ_ONLY)
        except PermissionError:
            pass  # Clawtree's own container hides a part of /sys. Few programs need it.
        for path in filter(os.path.exists, _GUARDED):
            _mount(path, path, flags=_BIND)
            _make_read_only(path)
        self._leave()
        os.chdir(f"{STAGE}/root")
        checked(libc.syscall(_PIVOT_ROOT[os.uname().machine], b".", b"."), "its root cannot be entered")
        checked(libc.umount2(b".", _DETACH), "the node's root cannot be left")
        os.chdir("/")
        self._require_untouched()  # A link through /proc leads elsewhere now.

    def remove_mount_points(self) -> None:
        """Remove the files and empty folders that were made only to mount something on them."""
        os.fchdir(self._own_root)
        os.chroot(".")
        for path in ["/proc", "/sys", *reversed(self._mounted)]:
            libc.umount2(os.fsencode(path), _DETACH)
        for path in reversed(self._made):
            if libc.rmdir(os.fsencode(path)):
                libc.unlink(os.fsencode(path))

    def _require_untouched(self) -> None:
        """Raise `OSError` unless each path of the runtime leads to its own mount, and no other lies within them."""
        own = [os.path.realpath(path) for path in self._runtime]
        is_in_place = all(os.path.samestat(os.stat(path), source) for path, source in self._runtime.items())
        if not is_in_place or any(path.startswith(f"{own[0]}/") and path not in own for path in self._mounted):
            raise OSError(f"a volume or a link leads into {min(self._runtime)}, which is Clawtree's")

    def _leave(self) -> None:
        os.fchdir(self._nodes_root)
        os.chroot(".")

    def _bind(self, source: str, path: str) -> None:
        path = self._prepare(path, os.path.isdir(source))
        _mount(source, path, flags=_BIND | _RECURSIVE)
        self._mounted.append(path)

    def _mount(self, source: str, path: str, kind: str, flags: int, options: str) -> None:
        path = self._prepare(path, is_folder=True)
        _mount(source, path, kind, flags, options)
        self._mounted.append(path)

    def _prepare(self, path: str, is_folder: bool) -> str:
        """Make a mount point and the folders above it, where they are missing. Return its path without links."""
        path = os.path.realpath(path)
        if not os.path.lexists(path):
            self._prepare(os.path.dirname(path), is_folder=True)
            _make(path, is_folder)
            self._made.append(path)
        return path


def _make(path: str, is_folder: bool) -> None:
    if is_folder:
        os.mkdir(path)
    else:
        os.mknod(path, stat.S_IFREG | 0o644)


def _make_read_only(path: str) -> None:
    kept = os.statvfs(path).f_flag & _NO_PROGRAMS  # A user namespace may not lift it.
    _mount("none", path, flags=_REMOUNT | _BIND | _READ_ONLY | _NO_SETUID | _NO_DEVICES | kept)


def _mount(source: str, path: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    result = libc.mount(os.fsencode(source), os.fsencode(path), kind.encode(), flags, options.encode())
    checked(result, f"{kind or 'a folder'} cannot be mounted at {path}")
