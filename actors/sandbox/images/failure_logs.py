"""The output of failed builds and installs, kept on the node that ran them."""

import socket
from contextlib import suppress
from pathlib import Path

from clawtree.actors.sandbox.images.backoff import STEP_FAILED, FetchFailed

KEPT_LOGS = 200
QUOTED_CHARACTERS = 600


def failure_with_log(what: str, output: str, cache_folder: Path, key: str) -> FetchFailed:
    """Store a failed step's output, and return the failure, which quotes its end and names the file."""
    path = cache_folder / "logs" / f"{key}.log"
    path.parent.mkdir(exist_ok=True)
    path.write_text(output, errors="replace")
    with suppress(FileNotFoundError):  # Another process is doing the same.
        for old in sorted(path.parent.iterdir(), key=lambda log: log.stat().st_mtime)[:-KEPT_LOGS]:
            old.unlink()
    end = output[-QUOTED_CHARACTERS:].strip()
    return FetchFailed(f"{what}. Its output is in {path} on {socket.gethostname()}, and ends: {end}", STEP_FAILED)
