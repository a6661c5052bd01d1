"""The job step, which has one task on each node. All but the head's start a Ray worker.

The batch script writes one `Order` to the tasks' standard input, which no other user can read, and closes that to end
them. They answer with lines of `Report`. The head's task only listens: Slurm announces a preemption by SIGTERM to the
tasks, and not to the batch script.
"""

import json
import logging
import os
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass, field
from typing import IO, Literal

from clawtree.core.errors import ClawtreeError
from clawtree.jobs.slurm.ray_node import RayNode
from clawtree.jobs.slurm.signals import Signals

POLL_S = 0.2
END_TIMEOUT_S = 60
_MARK = "clawtree-report "
"""The prefix that tells a report from what a site's task prolog prints."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Order:
    """What each node needs to join the job's Ray."""

    head: str
    """Slurm's name of the node that runs the batch script."""
    address: str
    token: str = field(repr=False)


@dataclass(frozen=True)
class Report:
    """What a node's task tells the batch script."""

    event: Literal["joined", "failed", "preempted"]
    node: str
    detail: str = ""


class Step:
    """The batch script's handle on the step: it runs `srun`, and collects the tasks' reports."""

    def __init__(self, order: Order, nodes: int) -> None:
        self._reports: list[Report] = []
        layout = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--whole", "--cpu-bind=none"]
        behaviour = ["--export=ALL", "--input=all", "--mpi=none", "--wait=0", "--kill-on-bad-exit=1", "--quiet"]
        self._srun = subprocess.Popen(
            ["srun", *layout, *behaviour, sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._srun.stdin
        self._orders = self._srun.stdin
        print(json.dumps(asdict(order)), file=self._orders, flush=True)
        threading.Thread(target=self._read, args=(self._srun.stdout,), daemon=True).start()

    def joined(self) -> list[Report]:
        """Return the reports of the nodes whose Ray runs. Raises `ClawtreeError` if one never will."""
        for report in self._reported("failed"):
            raise ClawtreeError(report.detail)
        if self._srun.poll() is not None:
            raise ClawtreeError(f"srun ended with code {self._srun.returncode}; its message is above")
        return self._reported("joined")

    def preempted(self) -> bool:
        return bool(self._reported("preempted"))

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._orders.close()
        try:
            self._srun.wait(END_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._srun.terminate()  # It then kills its tasks.

    def _reported(self, event: str) -> list[Report]:
        return [report for report in self._reports if report.event == event]

    def _read(self, lines: IO[str]) -> None:
        for line in lines:
            if line.startswith(_MARK):
                report = Report(**json.loads(line.removeprefix(_MARK)))
                log.debug("%s reports %s: %s", report.node, report.event, report.detail)
                self._reports.append(report)


def run_task() -> None:
    """Run one node's task. It outlasts SIGTERM, so that its part of the learner can still be saved."""
    signals = Signals()
    order = Order(**json.loads(sys.stdin.readline()))
    name = os.environ["SLURMD_NODENAME"]
    ended = threading.Event()
    threading.Thread(target=_await_end, args=(ended,), daemon=True).start()
    with ExitStack() as stack:
        if name != order.head:
            node = stack.enter_context(closing(RayNode(order.token)))
            _send(_join(node, order.address, ended))
        while not ended.wait(POLL_S):
            if signals.terminations:
                _send(Report("preempted", name))
                ended.wait()


def _join(node: RayNode, address: str, ended: threading.Event) -> Report:
    node.start_worker(address)
    try:
        while not node.address():
            if ended.wait(POLL_S):
                return Report("failed", node.name, "the job has ended")
    except ClawtreeError as error:
        return Report("failed", node.name, str(error))
    return Report("joined", node.name, str(node.allocation))


def _await_end(ended: threading.Event) -> None:
    sys.stdin.read()
    ended.set()


def _send(report: Report) -> None:
    print(_MARK + json.dumps(asdict(report)), flush=True)


if __name__ == "__main__":
    run_task()
