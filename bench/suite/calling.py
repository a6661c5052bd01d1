"""Calling a function of the agent's, in a process that is kept from the checker and its files."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import json
import os
import resource
import signal
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

_TIMEOUT_S = 30
_MAX_OUTPUT = 1 << 20
_LIMITS = {
    resource.RLIMIT_CPU: 2,
    resource.RLIMIT_AS: 1 << 29,
    resource.RLIMIT_FSIZE: _MAX_OUTPUT,
    resource.RLIMIT_NPROC: 0,
    resource.RLIMIT_CORE: 0,
}
_SET_DUMPABLE, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 4, 36, 38
_LANDLOCK_CREATE, _LANDLOCK_ADD, _LANDLOCK_RESTRICT = 444, 445, 446
_WRITE_FILE, _READ_FILE = 2, 4


def results(source: str, function: str, cases: Sequence[Sequence[Any]]) -> Iterator[str]:
    """What each call returns, as JSON. An exception is `{"raises": NAME}`."""
    module = sys.modules["submission"] = ModuleType("submission")
    module.__file__ = "submission.py"
    exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
    for arguments in cases:
        try:
            yield json.dumps(getattr(module, function)(*copy.deepcopy(arguments)))
        except Exception as error:
            yield json.dumps({"raises": "ValueError" if isinstance(error, ValueError) else type(error).__name__})


def call_confined(source: str, function: str, cases: Sequence[Sequence[Any]]) -> list[Any]:
    """The results up to where the code stopped. For a checker only: it ends every child of this process."""
    libc = ctypes.CDLL(None)
    libc.prctl(_SET_DUMPABLE, 0, 0, 0, 0)  # Closes this process's memory and descriptors to its own user.
    libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryFile() as output:
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [sys.executable, "-I", "-S", "-B", __file__],
                input=json.dumps([source, function, cases]).encode(),
                stdout=output,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={},
                start_new_session=True,
                timeout=_TIMEOUT_S,
            )
        _end_orphans()
        output.seek(0)
        return [json.loads(line) for line in output.read(_MAX_OUTPUT).split(b"\n")[:-1]]


def _end_orphans() -> None:
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            for stat in Path("/proc").glob("[0-9]*/stat"):
                with contextlib.suppress(OSError):
                    if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(stat.parent.name), signal.SIGKILL)


def _open_only_libraries() -> None:
    """Where the kernel has Landlock, which also puts every other process out of reach."""
    libc = ctypes.CDLL(None)
    ruleset = libc.syscall(_LANDLOCK_CREATE, struct.pack("Q", _READ_FILE | _WRITE_FILE), ctypes.c_size_t(8), 0)
    if ruleset < 0:
        return
    for folder in filter(os.path.isdir, ["/usr", "/lib", "/lib64", sys.base_prefix]):
        libc.syscall(_LANDLOCK_ADD, ruleset, 1, struct.pack("=Qi", _READ_FILE, os.open(folder, os.O_RDONLY)), 0)
    libc.prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    libc.syscall(_LANDLOCK_RESTRICT, ruleset, 0)


def _serve() -> None:
    request = json.load(sys.stdin)
    with open(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        for limit, most in _LIMITS.items():
            resource.setrlimit(limit, (most, most))
        _open_only_libraries()
        for result in results(*request):
            print(result, file=answers, flush=True)


if __name__ == "__main__":
    _serve()
