import re
import signal
import time

import pytest

from clawtree.core.storage.checkpoints import list_checkpoints
from tests.support.commands import alive, free_port, metrics, named, started, wait_until

pytestmark = pytest.mark.long
SLOW_ALGORITHM = """
import pathlib, time
def advantages(group):
    if (order := pathlib.Path({order!r})).exists():
        manner = order.read_text()
        order.write_text("begun")
        end = time.monotonic() + (600 if manner == "for ever" else 10)
        while time.monotonic() < end:
            sum(range(10**7)) if manner == "computing" else time.sleep(1)
        order.unlink()
    return [rollout.score for rollout in group]
"""


@pytest.fixture
def training(tmp_path, recipe):
    """The words of a run whose next step is slow once the file `order` says in which way."""
    (tmp_path / "slow.py").write_text(SLOW_ALGORITHM.format(order=str(tmp_path / "order")))
    return ["train", recipe, "steps=100000", "tasks.heldout=", "algorithm=slow.py:advantages"]


def take_steps(running, run, count):
    target = len(metrics(run)) + count
    running.wait_until(lambda: len(metrics(run)) >= target)


def freeze(running, title):
    process = named(running.family(), title)[-1]
    process.suspend()
    return process


def test_slow_steps_are_left_alone_and_a_frozen_rank_is_replaced(tmp_path, training):
    run, order = tmp_path / "runs/tiny", tmp_path / "order"
    with started(tmp_path, *training, "run.hang_timeout_s=3", "run.checkpoint_every=1") as running:
        take_steps(running, run, 1)
        for manner in ("computing", "waiting"):
            order.write_text(manner)
            running.wait_until(lambda: not order.exists())
        take_steps(running, run, 1)
        assert "it is killed" not in running.errors and running.press_ctrl_c() == 130, running.errors
    with started(tmp_path, *training[:-1], "run.dir=ranks", "run.hang_timeout_s=3", "learner.workers=2") as running:
        take_steps(running, tmp_path / "ranks", 1)
        frozen = freeze(running, "LearnerWorker")
        running.wait_until(lambda: "An actor was lost" in running.errors)
        take_steps(running, tmp_path / "ranks", 2)
        assert re.search(r"LearnerWorker-\d on .* is frozen; it is killed", running.errors) and not alive([frozen])
        assert running.errors.count("it is killed") == 1 and running.press_ctrl_c() == 130, running.errors


def test_sigterm_saves_and_ends_a_run_whose_other_parts_are_all_frozen(tmp_path, training):
    run = tmp_path / "runs/tiny"
    with started(tmp_path, *training, "run.checkpoint_every=100000", "run.hang_timeout_s=3600") as running:
        take_steps(running, run, 1)
        family = running.family()
        for title in ("Buffer", "Engine", "ServeReplica", "Sandbox", "Harness", "RolloutWorker"):
            freeze(running, title)
        running.process.terminate()
        assert running.process.wait(120) == 130 and not alive(family), running.errors
        assert "Traceback" not in running.errors
    assert list_checkpoints(run)[-1].step == len(metrics(run))


@pytest.mark.parametrize("second", [True, False])
def test_a_step_that_never_ends_yields_to_a_second_sigterm_or_the_timeout(tmp_path, training, second):
    order = tmp_path / "order"
    order.write_text("for ever")
    with started(tmp_path, *training, f"run.stop_timeout_s={3600 if second else 8}") as running:
        running.wait_until(lambda: order.read_text() == "begun")
        family = running.family()
        for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGUSR1):
            running.process.send_signal(number)
            time.sleep(1)
        assert running.process.poll() is None
        if second:
            running.process.terminate()
        assert running.process.wait(40) == 130, running.errors
        wait_until(lambda: not alive(family), 120)


def test_serve_replaces_a_frozen_buffer_and_ends_with_a_frozen_replica(tmp_path, tiny_model):
    words = ["serve", f"model={tiny_model}", f"port={free_port()}", "ray.dashboard=false", "run.hang_timeout_s=8"]
    with started(tmp_path, *words, env={"CLAWTREE_API_KEY": "k" * 32}) as running:
        running.wait_until(lambda: "Serving on" in running.errors)
        buffer = freeze(running, "Buffer")
        running.wait_until(lambda: not alive([buffer]) and named(running.family(), "Buffer"))
        family = running.family()
        freeze(running, "ServeReplica")
        running.process.terminate()
        assert running.process.wait(120) == 130 and not alive(family), running.errors
        assert "A proxy replica on" in running.errors and "Traceback" not in running.errors
