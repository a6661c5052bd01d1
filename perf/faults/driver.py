"""The `clawtree train` command under test, as a user would start, stop and start it again."""

import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from clawtree.core.storage.checkpoints import list_checkpoints
from perf.faults.workload import GROUPS_PER_STEP, LEDGER
from tests.support.commands import CLAWTREE

STEPS_TO_RECOVER = 3
"""The steps that prove a recovery. They take more batches than the buffer can have ready."""
TIMEOUT_S = 600


class Driver:
    """The process of `clawtree train`, and its log."""

    def __init__(self, folder: Path, overrides: list[str]) -> None:
        self.run_dir = folder / "run"
        self.log = folder / "driver.log"
        self._folder = folder
        self.overrides = overrides
        self.start()

    def start(self, steps: int = 100_000) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [CLAWTREE, "train", *self.overrides, f"steps={steps}"],
                stdout=log,
                stderr=log,
                cwd=self._folder,
            )

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def steps_taken(self) -> int:
        ledger = self._folder / LEDGER
        return ledger.read_text().count("\n") // GROUPS_PER_STEP if ledger.exists() else 0

    def wait_for(self, what: str, condition: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + TIMEOUT_S
        while not (result := condition()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self.failure(f"{what} did not come")
            time.sleep(0.2)
        return result

    def stop(self) -> None:
        self.process.send_signal(signal.SIGTERM)
        self.process.wait(TIMEOUT_S)

    def finish(self) -> None:
        """Stop the run, and resume it for a few last steps, so that every admitted group must have been trained."""
        self.stop()
        self.start(list_checkpoints(self.run_dir)[-1].step + STEPS_TO_RECOVER)
        if self.process.wait(TIMEOUT_S):
            raise self.failure("the run failed")

    def failure(self, what: str) -> SystemExit:
        return SystemExit(f"{self.log.read_text()[-8000:]}\n{what}")
