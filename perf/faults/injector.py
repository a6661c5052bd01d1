"""The faults. Only descendants of this process are signalled."""

import random
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from clawtree.core.storage.checkpoints import list_checkpoints
from perf.faults.driver import STEPS_TO_RECOVER, Driver
from perf.faults.nodes import ACTORS, SANDBOX_NODES, Cluster
from perf.faults.workload import HANG_TIMEOUT_S
from tests.support.commands import alive

ON_EACH_NODE = ACTORS[:4]
FROZEN_ACTORS = [f"freeze {title}" for title in ACTORS]
DAMAGE = "damage checkpoint"
NEED_A_WHOLE_RUN = (DAMAGE, "freeze node", "suspend machine")
END_THE_DRIVER = (DAMAGE, "kill driver")


class Injector:
    """The faults by name, and the wait for a run's recovery from each."""

    def __init__(self, cluster: Cluster, driver: Driver, draws: random.Random) -> None:
        self._cluster = cluster
        self._driver = driver
        self._draws = draws
        self.faults: dict[str, Callable[[], None]] = {
            **{f"kill {title}": partial(self._kill, title) for title in (*ACTORS, "bwrap")},
            **{f"freeze {title}": partial(self._freeze, title) for title in (*ACTORS, "bwrap")},
            "kill node": lambda: cluster.replace(draws.randrange(SANDBOX_NODES)),
            "freeze node": self._freeze_node,
            "kill driver": self._kill_driver,
            "suspend machine": self._suspend_machine,
            DAMAGE: self._damage_checkpoint,
        }
        self.frozen_s: list[float] = []
        """How long each frozen actor lasted."""

    def recover(self, steps: int = STEPS_TO_RECOVER) -> None:
        """Wait until every part is there again, and the run has trained on new rollouts."""
        expected = {title: SANDBOX_NODES if title in ON_EACH_NODE else 1 for title in ACTORS}
        goal = self._driver.steps_taken() + steps
        self._driver.wait_for("progress", lambda: self._driver.steps_taken() >= goal)
        self._driver.wait_for("every part", lambda: all(len(self._cluster.processes(t)) >= expected[t] for t in ACTORS))

    def _signal_one(self, title: str, send: Callable[[psutil.Process], None]) -> psutil.Process:
        draw = self._draws.random()

        def attempt() -> psutil.Process | None:
            with suppress(psutil.Error, IndexError):
                found = self._cluster.processes(title)
                process = found[int(draw * len(found))]
                send(process)
                return process
            return None

        return self._driver.wait_for(f"a {title}", attempt)

    def _kill(self, title: str) -> None:
        self._signal_one(title, psutil.Process.kill)

    def _freeze(self, title: str) -> None:
        """Freeze one process, and wait until the run has killed it."""
        process = self._signal_one(title, psutil.Process.suspend)
        frozen_at = time.monotonic()
        self._driver.wait_for(f"the end of the frozen {title}", lambda: not alive([process]))
        if title in ACTORS:
            self.frozen_s.append(time.monotonic() - frozen_at)

    def _freeze_node(self) -> None:
        """Freeze a node, and replace it once Ray has given it up."""
        index = self._draws.randrange(SANDBOX_NODES)
        try:
            _signal_all(self._cluster.processes_of(index), psutil.Process.suspend)
            self._driver.wait_for("the loss of the frozen node", lambda: not self._cluster.is_alive(index))
        finally:
            self._cluster.replace(index)

    def _kill_driver(self) -> None:
        self._driver.close()
        self._driver.start()

    def _suspend_machine(self) -> None:
        """Suspend every process, as a laptop's lid does. No part may be taken for hung."""
        processes = psutil.Process().children(recursive=True)
        try:
            _signal_all(processes, psutil.Process.suspend)
            time.sleep(2 * HANG_TIMEOUT_S)
        finally:
            _signal_all(processes, psutil.Process.resume)

    def _damage_checkpoint(self) -> None:
        """Damage the newest checkpoint, and have the run resume. The learner is frozen, so it writes no newer one."""
        self._driver.wait_for("a second checkpoint", lambda: len(list_checkpoints(self._driver.run_dir)) > 1)
        learner = self._signal_one("Learner", psutil.Process.suspend)
        newest = list_checkpoints(self._driver.run_dir)[-1]
        _damage(newest.path / self._draws.choice([*newest.checksums, "state.json"]), self._draws)
        if self._draws.random() < 0.5:
            self._kill_driver()
        _signal_all([learner], psutil.Process.kill)


def _damage(path: Path, draws: random.Random) -> None:
    """Flip one bit, cut the file in half, or remove it."""
    data = bytearray(path.read_bytes())
    match draws.choice(["flip", "cut", "remove"]):
        case "flip":
            data[draws.randrange(len(data))] ^= 1
            path.write_bytes(data)
        case "cut":
            path.write_bytes(data[: len(data) // 2])
        case "remove":
            path.unlink()


def _signal_all(processes: Iterable[psutil.Process], send: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            send(process)
