"""GUI tasks through the commands, with real browsers and desktops."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from clawtree.api import load_settings, read_rollouts
from clawtree.bench.tasks.one_task import OneTask
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.devices import Action, Screen
from clawtree.core.storage.images import read_image
from clawtree.gui_agent.agent import load_profile, write_action
from clawtree.jobs.plan.plan import run_coroutine
from clawtree.jobs.tasks.auditing import audit_tasks, list_entries
from clawtree.jobs.tasks.device_checks import local_devices
from clawtree.jobs.tasks.trial import try_solution
from tests.support.commands import alive, metrics, named, run_json, started
from tests.support.gui import images_in, texts_in
from tests.support.judge import JUDGE_KEY, running_judge
from tests.support.models import save_vision_model

QUICK = "ray.dashboard=false", "devices.count=2", "run.dir=run"
GIVING_UP = Action("finish", text="failure")


def as_model(choose):
    def reply(request):
        image = images_in(request)[-1]
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        return write_action(load_profile("qwen-vl"), choose(texts_in(request), image, turn), Screen(b"", *image.size))

    return reply


def clicking_the_button(text, image, turn):
    """It finds MiniWoB's grey button in the pixels, and cannot read."""
    rows, columns = np.nonzero((np.asarray(image) == 239).all(axis=2))
    return Action("click", (int(columns.mean()), int(rows.mean()))) if "Click the button." in text else GIVING_UP


def imitating(source, pattern):
    """It has seen the solution of one training task, and puts in the words of its own goal."""
    tasks = load_tasks(source)
    trial = run_coroutine(try_solution(OneTask(tasks[0], tasks.about(0)), load_settings(), ""))
    assert trial.rollout.score == 1
    seen = re.search(pattern, tasks[0].prompt).groups()

    def choose(text, image, turn):
        if not (asked := re.search(pattern, text)):
            return GIVING_UP
        action, words = trial.steps[turn][0], dict(zip(seen, asked.groups(), strict=True))
        return replace(action, text=re.sub("|".join(map(re.escape, seen)), lambda old: words[old[0]], action.text))

    return choose


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tasks", "example", "pattern"),
    [
        pytest.param("miniwob:click-test,enter-text", None, None, marks=pytest.mark.long),
        ("apps:contacts", "apps:contacts:train", r"Add (.+) of (.+) to my contacts, with the number (.+)\."),
        pytest.param(
            "desktop:write,delete",
            "desktop:write:train",
            r"Create the file (\S+) with the text: (.+)",
            marks=pytest.mark.long,
        ),
    ],
    ids=["miniwob", "app", "desktop"],
)
def test_one_agent_is_evaluated_on_every_local_device(tmp_path, tasks, example, pattern, shared_ray):
    with running_judge(as_model(imitating(example, pattern) if example else clicking_the_button)) as model:
        words = f"tasks={tasks}", "tasks.limit=2", f"endpoint={model.url}", *QUICK
        summary = run_json(tmp_path, "eval", *words, env={"CLAWTREE_ENDPOINT_KEY": JUDGE_KEY}, ray=shared_ray)
    assert (list(summary["tasks"].values()), summary["faulted"], list(summary["harnesses"])) == ([1, 0], 0, ["gui"])
    for rollout in read_rollouts(tmp_path / "run"):
        screens = [*(call.step.screen for call in rollout.calls), rollout.last_screen]
        assert all(read_image(tmp_path / "run", screen).startswith(b"\x89PNG") for screen in screens)


@pytest.mark.slow
def test_training_with_step_rewards_outlives_its_device_actor_and_its_worker(tmp_path):
    model = save_vision_model(tmp_path / "model")
    words = f"model={model}", "tasks=miniwob:click-test:train", "gui.profile=compact", "sampling.max_tokens=4"
    words += "algorithm=gigpo", "algorithm.group_size=2", "algorithm.groups_per_step=1", "algorithm.max_staleness=0"
    words += "harness.max_turns=2", "steps=6", "gui.step_rewards=true", "rollouts.retries=5", *QUICK
    with (
        running_judge('{"score": 1}') as judge,
        started(tmp_path, "train", *words, f"judge={judge.url}", env={"CLAWTREE_JUDGE_KEY": JUDGE_KEY}) as run,
    ):
        family = []
        for step, title in [(1, "Device"), (3, "RolloutWorker")]:
            run.wait_until(lambda step=step: len(metrics(tmp_path / "run")) >= step)
            family += run.family()
            assert not named(family, "Sandbox")
            named(family, title)[0].kill()
        assert run.process.wait(600) == 0, run.errors
    lines, summary = metrics(tmp_path / "run"), json.loads((tmp_path / "run/summary.json").read_text())
    assert (summary["steps"], summary["scored"]) == (6, 12) and summary["logprob_gap"] < 1e-3
    assert all(line["anchors/max_size"] >= 2 for line in lines)
    assert all(each.calls[0].step.reward is not None for each in read_rollouts(tmp_path / "run") if not each.fault)
    assert not alive(family)


async def test_an_audit_scores_a_task_untouched_solved_and_reset():
    tasks, settings = load_tasks("apps:contacts", limit=1), load_settings()
    await audit_tasks(tasks, entries := list_entries(tasks, []), settings, "", 0)
    assert (entries[0].problems, entries[0].findings.scores) == ([], {"untouched": 0, "solution": 1, "reset": 0})
    task = tasks[0]
    short = replace(task.device, setup=task.device.setup | {"solution": task.device.setup["solution"][:1]})
    async with local_devices(settings.devices, task) as devices:
        assert list((await devices.audit(replace(task, device=short))).problems) == ["solution_fails"]
        unreset = replace(task, device=replace(task.device, resets=False))
        assert list((await devices.audit(unreset)).problems) == ["reset_fails"]
        unsolved = await devices.audit(load_tasks("miniwob:click-test")[0])
    assert (unsolved.problems, unsolved.scores) == ({}, {"untouched": 0}) and "no solution" in unsolved.notes[0]
