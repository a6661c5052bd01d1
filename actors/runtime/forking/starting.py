"""Starting the fork server, beside Ray."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from clawtree.actors.runtime.forking import launcher, server

FORKING_ENV = {
    "RAY_worker_register_timeout_seconds": str(launcher.TIMEOUT_S + 60),
    # Ray would start an idle worker for each core, and none of them has the variables of a run's actors.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
"""The variables of a Ray whose workers are forked."""
_OF_EVERY_ACTOR = "clawtree.actors.runtime.hosting"
_TITLE_ROOM = " " * 400
"""A process's title is written over its arguments, so a worker's status line needs this one."""


@contextmanager
def fork_server(folder: Path, modules: Sequence[str], worker_variables: Mapping[str, str]) -> Iterator[list[str]]:
    """Run a server with its socket and log in a private folder. Yield the words that go before a worker's command."""
    address = str(folder / "fork")
    # Ray limits a worker's threads before its imports, which here come first.
    env = {"OMP_NUM_THREADS": "1", **os.environ, **worker_variables, "SPT_NOENV": "1"}
    preload = ",".join([_OF_EVERY_ACTOR, *modules])
    with server.listen(address) as listener, (folder / "fork_server.log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", server.__name__, str(listener.fileno()), preload, _TITLE_ROOM],
            env=env,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    with process:
        try:
            yield [sys.executable, "-I", "-S", launcher.__file__, address]
        finally:
            process.kill()
