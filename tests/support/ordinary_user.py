"""Running a program as an ordinary user, with subordinate ids or without. Only root can become another user.

The user exists in a private mount namespace alone, where this Python and the checkout can be read.
"""

import os
import shlex
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from clawtree.core.storage.disk import cache_folder
from tests.support.paths import ROOT

UID = 54321
USERS = ["single", "subordinate"] if os.geteuid() == 0 else ["own"]


@contextmanager
def ordinary_user(kind):
    """Yield the prefix of a command for one of `USERS`, and that user's home folder.

    The user's cache is there. It is empty but for the harnesses that this one has installed.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        home = folder / "home"
        (home / "cache").mkdir(parents=True)
        (cache_folder() / "harnesses").mkdir(parents=True, exist_ok=True)
        (home / "cache/harnesses").symlink_to(cache_folder() / "harnesses")
        variables = ["env", "-u", "DOCKER_HOST", f"HOME={home}", f"CLAWTREE_CACHE={home}/cache"]
        if kind == "own":
            yield variables, home
            return
        assert kind == "single" or shutil.which("newuidmap"), "run `make test-slow`, which installs uidmap"
        folder.chmod(0o755)
        for path in (home, home / "cache"):
            os.chown(path, UID, UID)
        script = [*_accounts(folder, home, kind), *_opening(folder), f"cd {shlex.quote(str(home))}", 'exec "$@"']
        become = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
        yield ["unshare", "--mount", "sh", "-ec", "\n".join(script), "sh", *become, *variables], home


def _accounts(folder, home, kind):
    ranges = f"student:{UID}000:65536\n" if kind == "subordinate" else ""
    passwd = f"root:x:0:0::/root:/bin/sh\nstudent:x:{UID}:{UID}::{home}:/bin/sh\n"
    for name, text in {"passwd": passwd, "subuid": ranges, "subgid": ranges}.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o644)
        yield f"[ ! -e /etc/{name} ] || mount --bind {folder / name} /etc/{name}"


def _opening(folder):
    """Yield the commands that replace each closed folder above what the user needs by an open, empty one."""
    needed = sorted({Path(sys.base_prefix), Path(sys.prefix), ROOT, cache_folder() / "harnesses"})
    closed = {parent for path in needed for parent in path.parents if not parent.stat().st_mode & 0o001}
    for number, path in enumerate(needed):
        yield f"mkdir -p {folder}/{number}; mount --rbind {shlex.quote(str(path))} {folder}/{number}"
    for path in sorted(closed, reverse=True):
        yield f"mount -t tmpfs -o mode=755 tmpfs {shlex.quote(str(path))}"
    for number, path in enumerate(map(shlex.quote, map(str, needed))):
        yield f"(umask 22; mkdir -p {path}); mount --rbind {folder}/{number} {path}; umount -l {folder}/{number}"
