"""clusters/slurm.sbatch under a real Slurm."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest

from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.checkpoints import DataPosition, last_checkpoint, new_checkpoint, resume_point
from clawtree.core.storage.rollout_log import RolloutLog, next_segment
from clawtree.core.storage.run_folder import LaunchRecord, RunFolder, read_launches
from clawtree.jobs.slurm.batch import has_progressed
from clawtree.jobs.slurm.ray_node import Allocation
from tests.support.commands import alive, metrics, wait_until
from tests.support.paths import ROOT
from tests.support.slurm import SCRIPT, TOOLS, running_slurm

TWO_NODES = "--nodes=2 --cpus-per-task=3 --mem=5G"
ENDLESS = ["steps=100000", "run.checkpoint_every=100000", "tasks.heldout=", "device=cpu"]
"""Only a stop saves it."""
USUAL_PORTS = (6379, 8000, 8265, 10001, 10002, 30000, 52365)
NEIGHBOUR = f"""
import socket, sys
held = [socket.create_server(("", port)) for port in {USUAL_PORTS}]
print(flush=True)
sys.stdin.read()
"""
SHOW_NODES = """
import json, ray, sys
ray.init(sys.argv[1], logging_level="ERROR")
print(json.dumps({node["NodeManagerHostname"]: node["Resources"] for node in ray.nodes()}))
"""
NEEDS_HOME = """
import os
def ones(group):
    assert os.environ["HOME"] == "{home}"
    return [1] * len(group)
"""
ARRAY_TASK = """
import os, time
from clawtree.jobs.slurm import controller
if "SLURM_RESTART_COUNT" in os.environ:
    open("resumed", "w")
elif os.environ["SLURM_ARRAY_TASK_ID"] == "2":
    controller.requeue()
time.sleep(100)
"""
GUARD = ROOT / "tests/support/guard"


@pytest.fixture
def slurm():
    with running_slurm() as slurm:
        yield slurm


def logged_steps(job):
    return [int(step) for step in re.findall(r"^step (\d+)/\d+ \| reward", job.log, re.MULTILINE)]


def assert_nothing_is_left(slurm, before):
    wait_until(lambda: not alive(slurm.processes() - before), 30)
    assert not slurm.temporary_files()


@pytest.mark.parametrize(
    ("variables", "gpus", "memory_mb"),
    [
        ({"SLURM_MEM_PER_NODE": "3000"}, 0, 3000),
        ({"SLURM_MEM_PER_CPU": "500"}, 0, 2000),
        ({"SLURM_MEM_PER_GPU": "700", "SLURM_GPUS_ON_NODE": "2"}, 2, 1400),
        ({"SLURM_MEM_PER_NODE": "0"}, 0, psutil.virtual_memory().total >> 20),
    ],
)
def test_each_way_of_asking_for_memory_is_read(variables, gpus, memory_mb):
    assert Allocation.read({"SLURM_CPUS_ON_NODE": "4", **variables}) == Allocation(4, gpus, memory_mb)


def test_only_a_new_checkpoint_or_held_out_score_since_the_job_began_is_progress(tmp_path):
    def start(hour):
        time = datetime(2026, 1, 1, hour, tzinfo=UTC)
        step, _ = resume_point(last_checkpoint(tmp_path))
        folder.append_launch(
            LaunchRecord(time.isoformat(), step, {}, {}, {}, {}, None, {}, {}, [], next_segment(tmp_path))
        )
        return time

    def finish(**fields):
        with closing(RolloutLog(tmp_path)) as log:
            log.append(Rollout(id="id", task="task", harness="shell", **fields))

    folder = RunFolder(tmp_path, "train")
    assert not has_progressed(tmp_path, datetime.now(UTC))
    first = start(1)
    finish(phase="train", score=1)
    finish(phase="eval", fault="node")
    assert not has_progressed(tmp_path, first)
    finish(phase="eval", score=0)
    assert has_progressed(tmp_path, first)
    second = start(2)
    assert not has_progressed(tmp_path, second)
    with new_checkpoint(tmp_path, 1, DataPosition(), keep=1):
        pass
    start(3)  # As after the loss of an actor.
    assert has_progressed(tmp_path, second)


def test_the_script_names_the_fix_when_it_is_not_submitted_or_finds_no_clawtree():
    def complaint(path):
        done = subprocess.run(["bash", SCRIPT, "demo"], env={"PATH": path}, capture_output=True, text=True, check=False)
        assert done.returncode == 2
        return done.stderr

    assert "activate its virtual environment" in complaint("/usr/bin:/bin")
    assert "submit the script with sbatch" in complaint(f"{Path(sys.executable).parent}:/usr/bin:/bin")


@pytest.mark.slow
def test_the_script_passes_shellcheck():
    subprocess.run([TOOLS / "usr/bin/shellcheck", SCRIPT], check=True)


@pytest.mark.slow
def test_slurm_takes_the_script_and_a_mistyped_setting_fails_its_job_for_good(slurm, tmp_path):
    job = slurm.submit(tmp_path, "--nodes=2 --gpus-per-node=4", "demo", "steps=one or two")
    assert job.outcome() == ("FAILED", "2:0", 0)
    assert job.log == "clawtree: steps=one or two is not valid; give a whole number\n"
    assert (job["Requeue"], job["NumCPUs"], job["MinMemoryNode"]) == ("1", "32", "128G")


@pytest.mark.long
def test_a_job_on_shared_nodes_is_stopped_by_its_time_limit_and_logs_each_step_once(slurm, tmp_path, recipe):
    run = tmp_path / "my runs/first"
    (tmp_path / recipe).write_text((tmp_path / recipe).read_text().replace("steps: 2", "steps: 100000"))
    words = [recipe, f"run.dir={run}", *ENDLESS[1:]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(slurm.command(sys.executable, "-c", NEIGHBOUR), **pipes) as neighbour:
        neighbour.stdout.readline()
        before = slurm.processes()
        job = slurm.submit(tmp_path, f"{TWO_NODES} --gpus=5 --time=60", *words)
        job.wait_until(lambda: len(metrics(run)) >= 2)

        address = re.search(r"head is (\S+) on node1", job.log)[1]
        token = Path(re.search(r"dashboard, is in (\S+) on node1", job.log)[1])
        show = [sys.executable, "-c", SHOW_NODES, address]
        nodes = json.loads(slurm.run(*show, env={"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(token)}))
        assert {name: node["CPU"] for name, node in nodes.items()} == {"node1": 3, "node2": 3}
        assert sum(node["GPU"] for node in nodes.values()) == 5
        assert {node["memory"] + node["object_store_memory"] for node in nodes.values()} == {5 << 30}
        assert "uthenticat" in slurm.attempt(*show, env={"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "guess"}).stderr
        stranger = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        for path in (token, token.with_name("ray") / "session_latest/logs"):
            assert "Permission denied" in slurm.attempt(*stranger, "ls", path).stderr
        public = job.log + slurm.run("sh", "-c", "cat /proc/[0-9]*/cmdline; scontrol show step")
        assert token.read_text() not in public

        # However slow the start was, the limit now lies as far ahead as the script's warning.
        slurm.run("scontrol", "update", f"JobId={job.number}", "TimeLimit=15")
        job.wait_until(lambda: "Requeueing" in job.log)
        saved = len(metrics(run))
        (tmp_path / recipe).write_text((tmp_path / recipe).read_text().replace("100000", str(saved + 2)))
        slurm.run("scontrol", "update", f"JobId={job.number}", "TimeLimit=60")
        assert job.outcome() == ("COMPLETED", "0:0", 1), job.log
        assert neighbour.poll() is None
        assert_nothing_is_left(slurm, before)
    assert logged_steps(job) == [line["step"] for line in metrics(run)] == list(range(1, saved + 3))
    assert [start.step for start in read_launches(run)] == [0, saved]
    assert json.loads((run / "summary.json").read_text())["faulted"] == 0


@pytest.mark.long
def test_a_preempted_job_saves_and_resumes_and_a_cancelled_one_saves_and_stays_cancelled(slurm, tmp_path, recipe):
    run = tmp_path / "runs/tiny"
    before = slurm.processes()
    job = slurm.submit(tmp_path, f"{TWO_NODES} --signal=B:USR1@1", recipe, *ENDLESS)
    job.wait_until(lambda: len(metrics(run)) >= 2)
    slurm.run("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
    job.wait_until(lambda: "Requeueing" in job.log)
    saved = len(metrics(run))
    job.wait_until(lambda: len(metrics(run)) > saved)
    assert job["PreemptTime"] == "None"  # Or every later start would pass for a preempted one.
    slurm.run("scancel", job.number)
    state, _, restarts = job.outcome()
    assert (state, restarts) == ("CANCELLED", 1), job.log
    assert logged_steps(job) == list(range(1, last_checkpoint(run).step + 1))
    assert json.loads((run / "summary.json").read_text())["faulted"] == 0
    assert_nothing_is_left(slurm, before)


@pytest.mark.long
def test_one_node_stays_on_loopback_outlives_an_unannounced_limit_and_stops_when_asked(slurm, tmp_path, recipe):
    run = tmp_path / "runs/tiny"
    before = slurm.processes()
    paths = filter(None, [str(GUARD), os.environ.get("PYTHONPATH")])
    guard = {"PYTHONPATH": os.pathsep.join(paths), "OUTSIDE_CONNECTIONS": str(tmp_path / "outside.txt")}
    (tmp_path / "mine.py").write_text(NEEDS_HOME.format(home=Path.home()))
    words = [recipe, *ENDLESS, "algorithm=mine.py:ones", "ray.dashboard=true"]
    job = slurm.submit(tmp_path, "--cpus-per-task=3 --time=60 --signal=B:CONT@1", *words, env=guard)
    job.wait_until(lambda: len(metrics(run)) >= 1)
    listeners = [line for line in slurm.run("ss", "-Hltnp").splitlines() if not re.search('"(slurm|srun)', line)]
    assert listeners and [line for line in listeners if "127.0.0.1" not in line.split()[3]] == []
    slurm.run("scontrol", "update", f"JobId={job.number}", "EndTime=now+1")
    job.wait_until(lambda: "Requeueing" in job.log)
    assert "DUE TO TIME LIMIT" in job.log
    saved = len(metrics(run))
    job.wait_until(lambda: job["JobState"] == "PENDING")
    slurm.run("scontrol", "update", f"JobId={job.number}", "TimeLimit=60")
    job.wait_until(lambda: len(metrics(run)) > saved)
    slurm.run("scancel", "--batch", "--signal=TERM", job.number)
    assert job.outcome() == ("FAILED", "130:0", 1), job.log
    assert logged_steps(job) == list(range(1, last_checkpoint(run).step + 1))
    assert not (tmp_path / "outside.txt").exists()
    assert_nothing_is_left(slurm, before)


@pytest.mark.long
def test_a_job_that_makes_no_progress_is_not_requeued(slurm, tmp_path, recipe):
    before = slurm.processes()
    job = slurm.submit(tmp_path, f"{TWO_NODES} --time=60", recipe, *ENDLESS, "algorithm.groups_per_step=100000")
    job.wait_until(lambda: "has joined" in job.log)
    slurm.run("scontrol", "update", f"JobId={job.number}", "TimeLimit=15")
    assert job.outcome() == ("FAILED", "1:0", 0), job.log
    assert "saved no new step" in job.log
    assert_nothing_is_left(slurm, before)


@pytest.mark.long
def test_an_arrays_last_task_requeues_only_itself(slurm, tmp_path):
    (tmp_path / "task.py").write_text(ARRAY_TASK)
    slurm.run("sbatch", "--array=1-2", "--mem=1G", "--requeue", "--wrap=python task.py", cwd=tmp_path)
    wait_until((tmp_path / "resumed").exists, 120)
    restarts = re.findall(r"ArrayTaskId=(\d).*?Restarts=(\d)", slurm.run("scontrol", "show", "job"), re.DOTALL)
    assert dict(restarts) == {"1": "0", "2": "1"}
