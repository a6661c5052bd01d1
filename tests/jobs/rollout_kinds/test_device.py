from contextlib import contextmanager

import pytest

from clawtree.actors.buffer.buffer import BufferStatus
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.devices import Action
from clawtree.core.errors import InputError
from clawtree.core.records.rollout import Step
from clawtree.gui_agent.agent import load_profile
from clawtree.jobs.config.job_table import JOBS
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.plan.overlap import find_overlap
from clawtree.jobs.plan.plan import prepare
from clawtree.jobs.reporting.metrics_logger import MetricsLogger
from clawtree.jobs.rollout_kinds.device import ids_without_reset, repeatable_tasks
from clawtree.trainer.settings import AlgorithmSettings
from tests.support.commands import free_port
from tests.support.models import save_vision_model
from tests.support.records import make_call, make_rollout

PHONE = "phone_tasks: 1\ntasks:\n- {id: tidy, goal: Tidy up., judged: true, reset: [button: home]}\n"
UNRESET = "- {id: look, goal: Look around., verifier: {screen: Home}}\n"


@pytest.fixture(scope="module")
def seeing_model(tmp_path_factory):
    return save_vision_model(tmp_path_factory.mktemp("seeing"))


@pytest.fixture
def planned(tmp_path, seeing_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "phone.yaml").write_text(PHONE + UNRESET)

    @contextmanager
    def plan(job, *words):
        with prepare(job, load_settings(None, [f"model={seeing_model}", "tasks.limit=2", *words])) as made:
            yield made

    return plan


@pytest.mark.parametrize(("tasks", "harness"), [("apps:train", "gui"), ("shell:train", "shell")])
def test_the_tasks_choose_the_harness(planned, tasks, harness):
    with planned("eval", f"tasks={tasks}") as plan:
        assert (plan.harnesses, plan.settings.harness.name) == ([harness], [harness])
        assert (plan.settings.tasks.source, plan.rollouts.records_screens) == (tasks, harness == "gui")


def test_held_out_tasks_may_have_another_back_end(planned):
    with planned("train", "tasks=apps:train", "tasks.heldout=desktop:heldout") as plan:
        assert [each.kind for each in plan.rollouts.back_ends] == ["browser", "desktop"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tasks=apps:train harness=codex", "use harness=gui"),
        ("tasks=apps:train sampling.max_image_pixels=0", "hides every screenshot"),
        ("tasks=apps:train sampling.max_image_pixels=500000 gui.profile=ui-tars", "would shift the clicks"),
        ("tasks=apps:train harness=[gui,codex]", "use harness=gui"),
        ("tasks=shell:train harness=gui", "needs tasks on a device"),
        ("tasks=shell:train tasks.heldout=miniwob", "need different kinds of rollout"),
        ("tasks=apps:train devices.browser=/no/chromium", "/no/chromium"),
        ("tasks=apps:train gui.profile=qwen-vk", "qwen-vl"),
        ("tasks=apps:train gui.max_repeats=1", "gui.max_repeats"),
        ("tasks=apps:train verifier=mine.py:score", "scores workspaces"),
        ("tasks=apps:train gui.step_rewards=true", "algorithm=grpo would ignore"),
        ("tasks=apps:train gui.step_rewards=true algorithm=ppo", "algorithm=ppo would ignore"),
        ("tasks=apps:train gui.step_rewards=true algorithm=gigpo", "add judge=URL"),
        ("tasks=shell:train gui.step_rewards=true algorithm=gigpo", "needs tasks on a device"),
        ("tasks=phone.yaml", "must judge its screens"),
        ("tasks=phone:contacts devices.adb=127.0.0.1:{port}", "adb server"),
    ],
)
def test_a_mistake_is_named_before_ray_starts(planned, words, message):
    with pytest.raises(InputError, match=message), planned("train", *words.format(port=free_port()).split()):
        pass


def test_a_model_that_would_act_blind_is_refused(planned, tiny_model):
    words = "tasks=apps:train", f"model={tiny_model}"
    with pytest.raises(InputError, match="shown no screenshot"), planned("train", *words):
        pass
    with planned("collect", *words, "collect.replay=true") as plan:
        assert plan.replays


def test_a_folder_keeps_the_name_of_a_shipped_set(planned, tmp_path):
    (tmp_path / "apps").mkdir()
    (tmp_path / "apps" / "phone_tasks.yaml").write_text(PHONE)
    assert load_tasks("apps")[0].id == "tidy"


def test_tasks_with_no_reset_are_flagged(planned, caplog):
    assert ids_without_reset([load_tasks("phone.yaml")]) == ["look"] and "have no reset" in caplog.text
    with planned("eval", "tasks=miniwob") as plan:
        assert "no_reset" not in MetricsLogger(plan.folder, plan.no_reset).write_summary(BufferStatus())
        assert MetricsLogger(plan.folder, ["look"]).write_summary(BufferStatus())["no_reset"] == ["look"]


def test_a_task_with_no_reset_is_never_attempted_twice(tmp_path):
    (tmp_path / "phone.yaml").write_text(PHONE + UNRESET)
    tasks = load_tasks(str(tmp_path / "phone.yaml"))
    assert [task.id for task in repeatable_tasks(JOBS["train"], load_settings(None, []), tasks)] == ["tidy"]
    assert len(repeatable_tasks(JOBS["eval"], load_settings(None, []), tasks)) == 2
    with pytest.raises(InputError, match="1 of 2 tasks have no reset"):
        repeatable_tasks(JOBS["eval"], load_settings(None, ["tasks.attempts=2"]), tasks)


def test_equal_scores_have_zero_variance_only_where_no_step_gives_a_gradient():
    def group(*firsts):
        last = Step("", Action("wait"))
        return [make_rollout([make_call([1], [2], step=step) for step in (own, last)], score=0) for own in firsts]

    good, bad, invalid = Step("", Action("wait"), 1), Step("", Action("wait"), 0), Step("", None)
    gigpo = AlgorithmSettings("gigpo")
    assert gigpo.has_zero_variance(group(good, good))
    assert not gigpo.has_zero_variance(group(good, bad)) and not gigpo.has_zero_variance(group(bad, invalid))
    assert AlgorithmSettings("grpo").has_zero_variance(group(Step("", Action("wait")), invalid))


def test_overlap_is_by_the_start_state_where_goals_read_alike():
    training, heldout = load_tasks("miniwob:click-test:train", limit=5), load_tasks("miniwob:click-test", limit=5)
    assert not find_overlap(training, heldout, 0, 5)[0]
    assert len(find_overlap(heldout, heldout, 0, 5)[0]) == 5


@pytest.mark.parametrize("name", ["mai-ui-2b-mobileworld", "qwen3.5-9b-mobileworld", "mock-app-to-phone"])
def test_a_gui_recipe_keeps_its_evaluation_out_of_training(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # It must not need the checkout.
    settings = load_settings(name)
    assert load_profile(settings.gui.profile).name == "mai-ui"
    training, heldout = (load_tasks(source, limit=200) for source in (settings.tasks.source, settings.tasks.heldout))
    assert len(heldout) >= 5 and find_overlap(training, heldout, 0, len(training)) == ({}, len(training))
    assert settings.harness.max_turns is None or heldout[0].device.max_steps <= settings.harness.max_turns
