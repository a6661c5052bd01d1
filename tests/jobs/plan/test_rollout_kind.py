"""A rollout kind of the user's own, named by a file or by an import path."""

import subprocess
import sys

import pytest
from ray import cloudpickle

from clawtree.api import InputError, evaluate, load_settings, read_rollouts
from clawtree.jobs.launch.rollout_capacity import send_own_kind_by_value
from clawtree.jobs.plan.plan import prepare
from clawtree.jobs.resume.launches import record_launch
from tests.support.rollouts import write_task

OWN_KIND = """
from clawtree.bench.tasks.selection import Selection
from clawtree.jobs.rollout_kinds.sandbox import SandboxRollouts


def greeting():
    return "from the file"


class FirstTaskOnly(SandboxRollouts):
    build = staticmethod(greeting)

    def __init__(self, job, settings, tasks, heldout):
        super().__init__(job, settings, Selection(tasks, [0]), heldout)

    def harness_versions(self):
        return dict.fromkeys(self.harnesses, "mine 1")

    def reserve(self, run, plan, autoscaler, stack):
        workers = super().reserve(run, plan, autoscaler, stack)
        workers.concurrency = 1
        return workers
"""


@pytest.fixture
def settings_with(tmp_path, tiny_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_kind.py").write_text(OWN_KIND)
    write_task(tmp_path / "tasks/a")
    write_task(tmp_path / "tasks/b")
    words = [f"model={tiny_model}", "tasks=tasks", "run.dir=run", "sandbox=bubblewrap"]
    return lambda kind, *more: load_settings(None, [*words, f"rollouts.kind={kind}", *more])


@pytest.mark.parametrize("kind", ["own_kind.py:FirstTaskOnly", "own_kind:FirstTaskOnly"])
def test_an_own_kind_plans_the_run(settings_with, kind):
    with prepare("eval", settings_with(kind, "ray.address=unused")) as plan:
        launch = record_launch(plan, plan.tasks)
    assert len(launch.digests) == 1
    assert launch.harnesses == {"shell": "mine 1"}
    assert launch.settings["rollouts.kind"].endswith(kind)


@pytest.mark.parametrize("kind", ["auto", "Auto", "Sandbox"])
def test_a_shipped_kind_is_found_by_its_name_or_by_the_tasks(settings_with, kind):
    with prepare("eval", settings_with(kind, "ray.address=unused")) as plan:
        assert type(plan.rollouts).__name__ == "SandboxRollouts"
        assert plan.settings.rollouts.kind == kind.lower()


def test_the_code_of_a_file_reaches_a_node_that_lacks_the_file(settings_with, tmp_path):
    with prepare("eval", settings_with("own_kind.py:FirstTaskOnly", "ray.address=unused")) as plan:
        send_own_kind_by_value(plan)
        sent = cloudpickle.dumps(plan.rollouts.build)
    (tmp_path / "own_kind.py").unlink()
    receive = "import pickle, sys; print(pickle.load(sys.stdin.buffer)())"
    received = subprocess.run([sys.executable, "-c", receive], input=sent, capture_output=True, check=True)
    assert received.stdout == b"from the file\n"


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("cloud", "use one of: sandbox, device"),
        ("device", "cannot run these tasks"),
        ("own_kind.py:greeting", "lacks can_run"),
        ("no_such_package:Kind", "cannot be imported"),
    ],
)
def test_a_wrong_kind_is_refused_before_anything_is_written(settings_with, tmp_path, kind, message):
    with pytest.raises(InputError, match=message), prepare("eval", settings_with(kind)):
        pass
    assert not (tmp_path / "run").exists()


@pytest.mark.long
def test_an_own_kind_runs_its_rollouts(settings_with, tmp_path):
    evaluate(settings_with("own_kind.py:FirstTaskOnly", "device=cpu", "sampling.max_tokens=4", "harness.max_turns=1"))
    (rollout,) = read_rollouts(tmp_path / "run")
    assert rollout.score is not None
