"""The `view` command."""

import gc
import logging
import signal
from pathlib import Path
from typing import Annotated

import typer

from clawtree.actors.runtime.listening import bind
from clawtree.core.errors import require

HOST = "127.0.0.1"

log = logging.getLogger(__name__)


def view(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="The folders of live or finished runs, or their parent.")
    ],
    port: Annotated[
        int, typer.Option(metavar="N", help="The port on 127.0.0.1. With 0, any free one is taken.")
    ] = 8700,
    trust_code: Annotated[
        bool, typer.Option("--trust-code", help="Run the file of the run's own algorithm, to show its advantages.")
    ] = False,
) -> None:
    """Read and compare runs' curves, tasks and rollouts in a browser.

    It prints the address to open, which holds a secret token, and follows a live run until Ctrl-C.

    \b
    Examples:
      clawtree view runs/demo --port 8700
      clawtree view runs/grpo runs/ppo
    """
    from clawtree.cli.viewer.runs import RunSet
    from clawtree.cli.viewer.server import Viewer

    require(0 <= port < 2**16, f"--port {port} is out of range; give one from 0 to 65535")
    opened = RunSet(runs, trust_code)
    listener = bind(HOST, port, advice="give another --port, or --port 0 for any free one")
    gc.set_threshold(200_000)  # Collections would take a third of the time in which a large log is read.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Viewer(listener, opened) as viewer:
        log.info("Viewing %s on %s (Ctrl-C stops it)", ", ".join(map(str, runs)), viewer.url)
        viewer.wait()
