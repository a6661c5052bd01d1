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
DIGEST_ENTRIES, DIGEST_BYTES, DIGEST_DEPTH = 20_000, 64 << 20, 64
_NEVER_ALIKE = {".git", "__pycache__"}
"""Their files hold times."""
_AGENTS_DOING = {
    *(errno.ENOENT, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENOTEMPTY, errno.ELOOP),
    *(errno.EACCES, errno.EPERM, errno.EMLINK, errno.EBUSY),
}
"""These are no fault, or an agent could escape its score by getting in the way."""
_HANDLE = os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC


def peek(workspace: Path, paths: Sequence[str], max_bytes: int) -> Files:
    require_inside(dict.fromkeys(paths))
    found: dict[str, File | None] = {}
    for path in paths:
        *parents, name = PurePosixPath(path).parts
        with _unless_obstructed(), _folder(workspace, parents) as folder, _opened(name, _HANDLE, folder) as handle:
            mode = os.fstat(handle).st_mode
            found[path] = None if stat.S_ISDIR(mode) else File(b"", link=stat.S_ISLNK(mode))
            if stat.S_ISREG(mode):
                found[path] = File(_read(handle, max_bytes), bool(mode & stat.S_IXUSR))
    return found


def digest(workspace: Path) -> str:
    """Of names, kinds, contents and who may run them, but not of times."""
    hasher, entries, room = xxhash.xxh3_128(), 0, DIGEST_BYTES
    folders: list[tuple[str, ...]] = [()]
    for parts in folders:
        with _unless_obstructed(), _folder(workspace, parts) as folder:
            for name in sorted(set(os.listdir(f"/proc/self/fd/{folder}")) - _NEVER_ALIKE):
                mode, content = 0, b""
                with _unless_obstructed(), _opened(name, _HANDLE, folder) as handle:
                    mode = os.fstat(handle).st_mode
                    if stat.S_ISDIR(mode):
                        folders.append((*parts, name))
                    elif stat.S_ISLNK(mode):
                        content = os.readlink(b"", dir_fd=handle)
                    elif stat.S_ISREG(mode):
                        content = _read(handle, min(os.fstat(handle).st_size, room + 1))
                entries, room = entries + 1, room - len(content)
                if entries > DIGEST_ENTRIES or room < 0 or len(parts) > DIGEST_DEPTH:
                    return ""
                hasher.update(ascii((parts, name, stat.S_IFMT(mode), mode & stat.S_IXUSR, len(content))).encode())
                hasher.update(content)
    return hasher.hexdigest()


def _read(handle: int, max_bytes: int) -> bytes:
    with open(f"/proc/self/fd/{handle}", "rb", opener=_without_waiting) as file:
        return file.read(max_bytes)


def edit(workspace: Path, removed: Sequence[str], written: Files) -> None:
    """Files are made beside the workspace and then moved in, so the agent never reads half of one."""
    require_inside({**dict.fromkeys(removed), **written})
    for path in removed:
        _persist(partial(_remove, workspace, PurePosixPath(path).parts))
    for path, file in written.items():
        _persist(partial(_write, workspace, PurePosixPath(path).parts, file))


def _persist(step: Callable[[], None]) -> None:
    """An agent that keeps undoing it could as well do that afterwards."""
    for _ in range(ATTEMPTS):
        with _unless_obstructed():
            return step()


def _remove(workspace: Path, parts: Sequence[str]) -> None:
    with suppress(FileNotFoundError, NotADirectoryError), _folder(workspace, parts[:-1], unlock=True) as folder:
        _clear(folder, parts[-1])


def _write(workspace: Path, parts: Sequence[str], file: File | None) -> None:
    with _folder(workspace, parts if file is None else parts[:-1], make=True, unlock=True) as folder:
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
    folder = os.open(workspace, _HANDLE | os.O_DIRECTORY)
    try:
        for name in (*parts, None):
            if unlock and (mode := os.fstat(folder).st_mode) & stat.S_IRWXU != stat.S_IRWXU:
                os.chmod(f"/proc/self/fd/{folder}", stat.S_IMODE(mode) | stat.S_IRWXU)
            if name is not None:
                outer, folder = folder, _enter(folder, name, make)
                os.close(outer)
        yield folder
    finally:
        os.close(folder)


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
    """A lease that the agent holds on the file would make it wait."""
    return os.open(path, flags | os.O_NONBLOCK)


@contextmanager
def _unless_obstructed() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _AGENTS_DOING and not isinstance(error, BlockingIOError):
            raise
