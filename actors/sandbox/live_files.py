"""Reading and changing a workspace while its agent may be working in it.

Each step goes from one open folder to the next and follows no link, so whatever the agent swaps in, and whenever,
nothing outside the workspace is touched.
"""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath

import xxhash

from clawtree.actors.sandbox.bubblewrap.layout import UID, drops_root
from clawtree.actors.sandbox.scratch import require_inside
from clawtree.core.sandboxing import File, Files

ATTEMPTS = 5
DIGEST_ENTRIES = 20_000
DIGEST_BYTES = 64 << 20
DIGEST_DEPTH = 64
_NEVER_ALIKE = {".git", "__pycache__"}
"""The folders that a digest leaves out, because their files hold times."""
_AGENTS_DOING = {
    errno.EACCES,
    errno.EBUSY,
    errno.EEXIST,
    errno.EISDIR,
    errno.ELOOP,
    errno.EMLINK,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.ENOTEMPTY,
    errno.EPERM,
}
"""The errors that an agent can cause. They are no fault, or it could escape its score by getting in the way."""
_HANDLE = os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC


def peek(workspace: Path, paths: Sequence[str], max_bytes: int) -> Files:
    """Return those of the paths that exist, each with the start of its content."""
    require_inside(dict.fromkeys(paths))
    found: dict[str, File | None] = {}
    for path in paths:
        *parents, name = PurePosixPath(path).parts
        with _unless_obstructed(), _folder(workspace, parents) as folder, _opened(name, _HANDLE, folder) as handle:
            mode = os.fstat(handle).st_mode
            found[path] = None if stat.S_ISDIR(mode) else File(b"", link=stat.S_ISLNK(mode))
            if stat.S_ISREG(mode):  # If it cannot be read, it is still reported, as empty.
                found[path] = File(_read(handle, max_bytes), bool(mode & stat.S_IXUSR))
    return found


def digest(workspace: Path) -> str:
    """Return a hash of the names, kinds, contents and execute bits, but not the times. It is empty past a limit."""
    hasher = xxhash.xxh3_128()
    entries = 0
    room = DIGEST_BYTES
    folders: list[tuple[str, ...]] = [()]
    for parts in folders:
        with _unless_obstructed(), _folder(workspace, parts) as folder:
            for name in sorted(set(os.listdir(f"/proc/self/fd/{folder}")) - _NEVER_ALIKE):
                mode = 0
                content = b""
                with _unless_obstructed(), _opened(name, _HANDLE, folder) as handle:
                    mode = os.fstat(handle).st_mode
                    if stat.S_ISDIR(mode):
                        folders.append((*parts, name))
                    elif stat.S_ISLNK(mode):
                        content = os.readlink(b"", dir_fd=handle)
                    elif stat.S_ISREG(mode):
                        content = _read(handle, min(os.fstat(handle).st_size, room + 1))
                entries += 1
                room -= len(content)
                if entries > DIGEST_ENTRIES or room < 0 or len(parts) > DIGEST_DEPTH:
                    return ""
                hasher.update(ascii((parts, name, stat.S_IFMT(mode), mode & stat.S_IXUSR, len(content))).encode())
                hasher.update(content)
    return hasher.hexdigest()


def _read(handle: int, max_bytes: int) -> bytes:
    with open(f"/proc/self/fd/{handle}", "rb", opener=_without_waiting) as file:
        return file.read(max_bytes)


def edit(workspace: Path, removed: Sequence[str], written: Files) -> None:
    """Remove paths, and then write files. Each is made outside and moved in, so the agent never reads half of one."""
    require_inside({**dict.fromkeys(removed), **written})
    for path in removed:
        _try_repeatedly(partial(_remove, workspace, PurePosixPath(path).parts))
    for path, file in written.items():
        _try_repeatedly(partial(_write, workspace, PurePosixPath(path).parts, file))


def _try_repeatedly(step: Callable[[], None]) -> None:
    """Try a step a few times, and then give up: an agent that keeps undoing it could as well do that afterwards."""
    for _ in range(ATTEMPTS):
        with _unless_obstructed():
            return step()


def _remove(workspace: Path, parts: Sequence[str]) -> None:
    with suppress(FileNotFoundError, NotADirectoryError), _folder(workspace, parts[:-1], unlock=True) as folder:
        _clear(folder, parts[-1])


def _write(workspace: Path, parts: Sequence[str], file: File | None) -> None:
    folder_parts = parts if file is None else parts[:-1]
    with _folder(workspace, folder_parts, make=True, unlock=True) as folder:
        if file is None:
            return
        staged = workspace.with_name(f"staged-{secrets.token_hex(8)}")
        try:
            if file.link:
                staged.symlink_to(os.fsdecode(file.data))
            else:
                staged.write_bytes(file.data)
                staged.chmod(0o755 if file.executable else 0o644)
            if drops_root():
                os.chown(staged, UID, UID, follow_symlinks=False)
            try:
                os.rename(staged, parts[-1], dst_dir_fd=folder)
            except IsADirectoryError:
                _clear(folder, parts[-1])
                os.rename(staged, parts[-1], dst_dir_fd=folder)
        finally:
            staged.unlink(missing_ok=True)


def _clear(folder: int, name: str) -> None:
    try:
        os.unlink(name, dir_fd=folder)
    except IsADirectoryError:  # Its name is freed first, since it may be locked or nested too deeply to remove.
        aside = f".removed-{secrets.token_hex(8)}"
        os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
        with suppress(RecursionError):
            shutil.rmtree(aside, ignore_errors=True, dir_fd=folder)


@contextmanager
def _folder(workspace: Path, parts: Sequence[str], *, make: bool = False, unlock: bool = False) -> Iterator[int]:
    """Yield a descriptor of a folder in the workspace. `make` makes missing folders, and `unlock` opens locked ones."""
    folder = os.open(workspace, _HANDLE | os.O_DIRECTORY)
    try:
        for name in parts:
            if unlock:
                _unlock(folder)
            outer = folder
            folder = _enter(outer, name, make)
            os.close(outer)
        if unlock:
            _unlock(folder)
        yield folder
    finally:
        os.close(folder)


def _unlock(folder: int) -> None:
    mode = os.fstat(folder).st_mode
    if mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(f"/proc/self/fd/{folder}", stat.S_IMODE(mode) | stat.S_IRWXU)


def _enter(folder: int, name: str, make: bool) -> int:
    try:
        return os.open(name, _HANDLE | os.O_DIRECTORY, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        if not make:
            raise
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)
    os.mkdir(name, dir_fd=folder)
    with _opened(name, _HANDLE | os.O_DIRECTORY, folder) as made:
        os.chmod(f"/proc/self/fd/{made}", 0o755)
        if drops_root():
            os.chown(f"/proc/self/fd/{made}", UID, UID)
        return os.dup(made)


@contextmanager
def _opened(name: str, flags: int, folder: int) -> Iterator[int]:
    descriptor = os.open(name, flags, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _without_waiting(path: str, flags: int) -> int:
    """Open a file without blocking, as a lease that the agent holds on it would otherwise cause."""
    return os.open(path, flags | os.O_NONBLOCK)


@contextmanager
def _unless_obstructed() -> Iterator[None]:
    """Leave the block quietly on an error that the agent can cause."""
    try:
        yield
    except OSError as error:
        if error.errno not in _AGENTS_DOING and not isinstance(error, BlockingIOError):
            raise
