import json
import threading

import psutil
import pytest
import ray

from clawtree.api import evaluate, load_settings, read_rollouts
from clawtree.jobs.evaluate.in_process import MAX_ROLLOUTS, fits_one_process
from clawtree.jobs.plan.plan import prepare
from tests.support.chat_server import running_chat_server
from tests.support.commands import alive, started
from tests.support.rollouts import fenced, write_task

KEY = "sk-endpoint"
OWN_KIND = "from clawtree.jobs.rollout_kinds.sandbox import SandboxRollouts\nclass Mine(SandboxRollouts): ..."
SLOW_VERIFIER = """
import subprocess
def score(attempt):
    return subprocess.call(["sh", "-c", "touch begun; sleep 600"]) == 0
"""


def reply(text):
    return {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}]}


def solve(request):
    return reply("Done." if len(request["messages"]) > 2 else fenced("touch done"))


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("CLAWTREE_ENDPOINT_KEY", KEY)
    with running_chat_server(KEY, "scripted", solve) as server:
        yield server


@pytest.fixture
def words(tmp_path, server):
    write_task(tmp_path / "tasks/solved")
    write_task(tmp_path / "tasks/half", "echo 0.5")
    return [f"tasks={tmp_path}/tasks", f"endpoint={server.url}", f"run.dir={tmp_path}/run", "sandbox=bubblewrap"]


@pytest.mark.parametrize(
    ("word", "fits"),
    [
        (f"tasks.attempts={MAX_ROLLOUTS // 2}", True),
        (f"tasks.attempts={MAX_ROLLOUTS // 2 + 1}", False),
        ("ray.address=local", False),
        ("ray.metrics_port=9999", False),
        ("proxy.replicas=2", False),
        ("rollouts.kind={folder}/mine.py:Mine", False),
    ],
)
def test_only_a_small_evaluation_that_asks_nothing_of_ray_does_without(tmp_path, words, word, fits):
    (tmp_path / "mine.py").write_text(OWN_KIND)
    with prepare("eval", load_settings(None, [*words, word.format(folder=tmp_path)])) as plan:
        assert fits_one_process(plan) == fits


def test_it_leaves_no_process_and_resumes_in_the_same_program(tmp_path, words, server):
    before = set(psutil.Process().children(recursive=True))
    summary = evaluate(load_settings(None, words))
    assert summary["scores"] == {"shell": {"half": [0.5], "solved": [1]}}
    assert not ray.is_initialized() and "actors" not in [thread.name for thread in threading.enumerate()]
    assert not alive(set(psutil.Process().children(recursive=True)) - before)

    summary = evaluate(load_settings(None, [*words, "tasks.attempts=2"]))
    assert summary["scores"] == {"shell": {"half": [0.5, 0.5], "solved": [1, 1]}}
    assert len(server.requests) == 2 * 4 == sum(len(rollout.calls) for rollout in read_rollouts(tmp_path / "run"))


@pytest.mark.slow
def test_ctrl_c_records_nothing_of_the_rollouts_that_it_cuts_short(tmp_path, words):
    """The verifier's helper is in the terminal's process group, so Ctrl-C ends it too."""
    (tmp_path / "mine.py").write_text(SLOW_VERIFIER)
    with started(tmp_path, "eval", *words, "verifier=mine.py:score") as running:
        running.wait_until((tmp_path / "begun").exists)
        family = running.family()
        assert running.press_ctrl_c() == 130 and "Traceback" not in running.errors, running.errors
        assert not any("raylet" in process.name() for process in alive(family))
    assert not list(read_rollouts(tmp_path / "run"))
    assert json.loads((tmp_path / "run/summary.json").read_text())["scored"] == 0
