import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from clawtree.api import read_rollouts
from clawtree.core.storage.checkpoints import list_checkpoints
from perf.faults.__main__ import MUST_BE_ZERO
from tests.support.commands import CLAWTREE, alive, metrics, named, run_json, started
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.long
@pytest.mark.timeout(2400)
def test_a_run_on_three_nodes_outlives_each_kind_of_fault_and_loses_nothing():
    command = [sys.executable, "-m", "perf.faults", "--faults", "21", "--json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    figures = json.loads(done.stdout)
    assert [figures[name] for name in MUST_BE_ZERO] == [0] * len(MUST_BE_ZERO)
    assert len(figures["injected"]) == 21 and min(figures["faulted"], figures["reused"], figures["named"]) > 0
    assert figures["logprob_gap"] < 1e-3


def test_a_full_disk_stops_the_run_and_it_resumes_from_a_whole_checkpoint(tmp_path, recipe):
    (tmp_path / "small").mkdir()
    words = ["train", recipe, "tasks.heldout=", "run.checkpoint_every=1"]
    script = 'mount -t tmpfs -o size=64m tmpfs small && "$@"; code=$?; cp -r small/run run; exit $code'
    alone = ["--mount", *(["--map-root-user"] if os.geteuid() else []), "sh", "-c", script, "sh", CLAWTREE]
    with started(tmp_path, *alone, *words, "steps=1000", "run.dir=small/run", program="unshare") as running:
        small = Path(f"/proc/{running.process.pid}/root{tmp_path}/small")
        running.wait_until(lambda: list_checkpoints(small / "run"))
        family = running.family()
        with (small / "filler").open("wb", buffering=0) as filler:
            while running.process.poll() is None:
                with suppress(OSError):
                    while True:
                        filler.write(bytes(1 << 20))
                with suppress(subprocess.TimeoutExpired):
                    running.process.wait(0.05)
        assert running.process.returncode == 1 and not alive(family), running.errors
        assert "the disk is full" in running.errors.splitlines()[-1] and "Traceback" not in running.errors
    step = list_checkpoints(tmp_path / "run")[-1].step
    assert run_json(tmp_path, *words, f"steps={step + 1}", "run.dir=run")["logprob_gap"] < 1e-3
    assert [line["step"] for line in metrics(tmp_path / "run")] == list(range(1, step + 2))


@pytest.mark.long
def test_an_evaluation_outlives_its_buffer_a_log_writer_and_a_shared_replica(tmp_path, recipe):
    words = ["eval", recipe, "tasks.attempts=40", "run.dir=run", "proxy.replicas=2", "rollouts.writers=1", "--json"]
    log = tmp_path / "run/rollouts/000001.msgpack"
    with started(tmp_path, *words) as running:
        for title in ("ServeReplica", "LogWriter", "Buffer"):
            size = log.stat().st_size if log.exists() else 0
            running.wait_until(lambda size=size: log.exists() and log.stat().st_size > size + 3000)
            named(running.family(), title)[0].kill()
        summary = json.loads(running.process.communicate()[0])
        assert "An actor was lost" in running.errors
    assert summary["scored"] == 120 and summary["faults"].keys() <= {"proxy"}
    scored = [(each.task, each.member) for each in read_rollouts(tmp_path / "run") if each.calls and not each.fault]
    assert len(scored) == len(set(scored)) == 120
