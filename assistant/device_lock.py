"""One task on a device at a time, among all the processes and accounts of this machine.

This uses `flock` itself, because `filelock.FileLock` has no shared mode, and needs a file that it may write. Here the
file may belong to another account. Locks go by address, so a phone that has two addresses must be named in one way.
Training and evaluation do not take these locks.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from clawtree.core.errors import ClawtreeError

FOLDER = Path("/tmp")
"""The locks' folder. It is not TMPDIR, since a gateway gives its servers another environment."""


class Busy(ClawtreeError):
    """Another task has the device."""


@contextmanager
def holding(kind: str, address: str | None) -> Iterator[None]:
    """Lock a device, or raise `Busy`. One without an address may be any of its kind, so it excludes them all."""
    with ExitStack() as stack:
        _lock(stack, kind, fcntl.LOCK_SH if address else fcntl.LOCK_EX)
        if address:
            plain = address.lower().removeprefix("http://").rstrip("/").replace("localhost", "127.0.0.1")
            _lock(stack, f"{kind}-{hashlib.sha256(plain.encode()).hexdigest()[:16]}", fcntl.LOCK_EX)
        yield


def _lock(stack: ExitStack, name: str, mode: int) -> None:
    path = FOLDER / f"clawtree-device-{name}.lock"
    try:
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL))
            path.chmod(0o444)
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Busy("another task is running on this device; wait for it, or cancel it") from None
    except OSError as error:
        raise ClawtreeError(f"{path} cannot be locked ({error.strerror}); remove it") from None
