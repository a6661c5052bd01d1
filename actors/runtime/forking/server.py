"""The fork server: `python -m clawtree.actors.runtime.forking.server LISTENER MODULES`.

It imports the modules, and then forks a Ray worker for each launcher that asks, until its standard input closes.
Forking is safe because it starts no thread, connects to nothing, and never computes.
"""

import argparse
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from clawtree.actors.runtime.forking.launcher import STARTED

PRELOAD_VARIABLE = "CLAWTREE_PRELOAD"
"""An actor's variable that lists more modules to import before its fork. Actors with the same list share a server."""
TITLE = "clawtree fork server"
REQUEST_TIMEOUT_S = 60
_READ_AFTER_FORK = {PRELOAD_VARIABLE, "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"}


@dataclass(frozen=True)
class Request:
    """A worker that the raylet wants."""

    launcher_pid: int
    arguments: list[str]
    """Ray's worker script, and its arguments."""
    env: dict[str, str]
    blocked_signals: list[int]
    can_fork: bool
    """Whether a fork is the same as a new process. A variable of the actor's own may be read by an import."""

    @classmethod
    def read(cls, connection: socket.socket) -> Self:
        connection.settimeout(REQUEST_TIMEOUT_S)
        with connection.makefile("rb") as file:
            fields = json.loads(file.readline())
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--serialized-runtime-env-context", dest="context", default="{}")
        parser.add_argument("--language")
        options, arguments = parser.parse_known_args(fields["command"][2:])  # Past Python and Ray's setup script.
        context = json.loads(options.context)
        variables = context.pop("env_vars", {})
        has_same_variables = all(
            os.environ.get(name) == variables[name] for name in variables.keys() - _READ_AFTER_FORK
        )
        has_same_python = context.pop("py_executable", sys.executable) == sys.executable
        has_flags = arguments[0].startswith("-")
        can_fork = has_same_variables and has_same_python and not has_flags and not any(context.values())
        return cls(fields["pid"], arguments, fields["env"] | variables, fields["blocked"], can_fork)


class ForkServer:
    """One server. A fork of it is either a worker, or the server of a longer list of modules."""

    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._preloaded = ""
        self._others: dict[str, str] = {}
        """The addresses of the servers that this one has forked, by their lists of modules."""

    def serve(self) -> Request | None:
        """Return a request in each new worker's process, and `None` in the server's own once its owner is gone."""
        while sys.stdin not in select.select([sys.stdin, self._listener], [], [])[0]:
            connection, _ = self._listener.accept()
            with connection:
                try:
                    request = Request.read(connection)
                except (OSError, ValueError):  # The launcher was killed.
                    continue
                if not request.can_fork:
                    continue
                modules = request.env.get(PRELOAD_VARIABLE, "")
                if modules != self._preloaded:
                    self._refer(connection, modules)
                elif os.fork() == 0:
                    self._listener.close()
                    _take_over(request)
                    connection.sendall(STARTED)  # This fails if the launcher has given up, and started its own.
                    return request
        return None

    def _refer(self, connection: socket.socket, modules: str) -> None:
        """Send a launcher on to the server of these modules, which is forked on first use."""
        if modules not in self._others:
            address = f"{self._listener.getsockname()}{len(self._others)}"
            listener = listen(address)
            if os.fork() == 0:
                connection.close()
                self._listener.close()
                self._listener = listener
                self._preloaded = modules
                preload(modules)
                return
            listener.close()
            self._others[modules] = address
        with suppress(OSError):
            connection.sendall(os.fsencode(self._others[modules]))


def listen(address: str) -> socket.socket:
    return socket.create_server(address, family=socket.AF_UNIX, backlog=1024)


def preload(modules: str) -> None:
    """Import modules, and keep the garbage collector off their objects, whose pages the forks then go on sharing."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    gc.disable()
    for module in modules.split(","):
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the forks.


def _take_over(request: Request) -> None:
    """Give this fork what the raylet gave the launcher, and random numbers of its own."""
    os.setpgid(0, 0)  # The raylet kills a dead worker's whole process group.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, request.blocked_signals)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), sys.stdin.fileno())
    with suppress(OSError):  # Short of memory, Linux should kill a worker before Ray itself.
        score = Path(f"/proc/{request.launcher_pid}/oom_score_adj").read_text()
        Path("/proc/self/oom_score_adj").write_text(score)
    os.environ.pop("OMP_NUM_THREADS", None)  # Ray sets it for each worker, unless the user has.
    os.environ.update(request.env)
    tempfile.tempdir = None
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def main() -> None:
    listener = socket.socket(fileno=int(sys.argv[1]))
    listener.set_inheritable(False)
    server = ForkServer(listener)
    preload(sys.argv[2])
    from clawtree.actors.runtime.ray_internals import reread_config, set_process_title

    set_process_title(TITLE)
    if request := server.serve():
        reread_config()
        sys.argv = request.arguments
        runpy.run_path(request.arguments[0], run_name="__main__")
    else:
        os._exit(0)  # Unloading PyTorch would take a second.


if __name__ == "__main__":
    main()
