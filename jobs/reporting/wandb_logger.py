"""Logging to Weights & Biases from a child process, so that it can neither stop a run nor hold it up.

A `try` around `wandb.log` would not do. `wandb.init` registers an exit hook that waits, with no time limit, for its
uploader, so a dead network would keep a finished run from exiting. A child process can be killed.
"""

import importlib.util
import json
import logging
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from clawtree.core.errors import require
from clawtree.core.seeds import derive_seed
from clawtree.core.storage.run_folder import LaunchRecord

FINISH_S = 60
"""How long the last upload may take."""
LOG = "wandb.log"

log = logging.getLogger(__name__)


def require_wandb() -> None:
    """Refuse `run.wandb` if the package is not installed."""
    found = importlib.util.find_spec("wandb")  # A folder of its logs would be found too, but has no origin.
    require(found and found.origin, "run.wandb needs the wandb package; run `pip install 'clawtree[wandb]'`")


class WandbLogger:
    """The sender of a run's scalars. Its first launch gives the id, so a resume, even from a mirror, goes on there."""

    def __init__(self, project: str, run_dir: Path, launches: Sequence[LaunchRecord]) -> None:
        entity, _, name = project.rpartition("/")
        self._log = run_dir / LOG
        self._process: subprocess.Popen[str] | None = None
        self._messages: queue.SimpleQueue[Mapping[str, Any] | None] = queue.SimpleQueue()
        run_id = f"{derive_seed(launches[0].time, launches[0].settings.get('run.dir')):016x}"
        destination = {
            "entity": entity or None,
            "project": name,
            "id": run_id,
            "name": run_dir.name,
            "dir": str(run_dir),
        }
        self._messages.put(destination | {"config": launches[-1].settings})
        try:
            with self._log.open("w") as errors:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-u", "-m", __name__],  # Unbuffered, so that an error ends its log.
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    text=True,
                    start_new_session=True,  # Out of Ctrl-C's reach, so that it gets the last step.
                )
        except OSError as error:
            log.warning("Weights & Biases could not start, and the run goes on without it: %s", error)
            return
        self._feeder = threading.Thread(target=self._feed, args=(self._process,), daemon=True)
        self._feeder.start()

    def log_scalars(self, step: int, values: Mapping[str, float]) -> None:
        if self._process and self._feeder.is_alive():
            self._messages.put({**values, "step": step})

    def close(self) -> None:
        """Wait for the last upload, and kill the child if that takes too long."""
        if not self._process:
            return
        self._messages.put(None)
        try:
            self._feeder.join(FINISH_S)
        finally:
            if self._process.poll() is None:
                with suppress(OSError):
                    os.killpg(self._process.pid, signal.SIGKILL)
        self._feeder.join(FINISH_S)

    def _feed(self, process: "subprocess.Popen[str]") -> None:
        """Pass the queued messages to the child, in a thread, so that a full pipe does not block the run."""
        assert process.stdin and process.stdout
        with suppress(OSError), process:
            print(json.dumps(self._messages.get()), file=process.stdin, flush=True)
            address = process.stdout.readline().strip()
            if address:
                log.info("Weights & Biases: %s", address)
                for message in iter(self._messages.get, None):
                    print(json.dumps(message), file=process.stdin, flush=True)
        if process.wait():
            cause = "it did not finish in time" if process.returncode == -signal.SIGKILL else self._last_error()
            log.warning("Weights & Biases failed, which does not affect the run: %s (see %s)", cause, self._log)

    def _last_error(self) -> str:
        with suppress(OSError):
            return self._log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
        return ""


def _relay() -> None:
    """Be the child: read the arguments of `wandb.init`, answer with the run's address, and then log each line."""
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    import wandb

    # This process's own output, command line and load say nothing about the run.
    settings = wandb.Settings(console="off", disable_git=True, x_disable_meta=True, x_disable_stats=True)
    run = wandb.init(**json.loads(sys.stdin.readline()), resume="allow", settings=settings)
    # Its own step cannot go back, as a resumed run's does.
    run.define_metric("*", step_metric="step")
    print(f"offline, in {Path(run.dir).parent}" if run.offline else run.url or "disabled", file=answer, flush=True)
    for line in sys.stdin:
        run.log(json.loads(line))
    signal.alarm(2 * FINISH_S)  # A run that was killed is not there to end it.
    run.finish()


if __name__ == "__main__":
    _relay()
