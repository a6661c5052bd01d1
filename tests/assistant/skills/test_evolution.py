import json
from pathlib import Path

import pytest

from clawtree.assistant.skills.evolution import evolve
from clawtree.assistant.skills.library import write_snapshot
from clawtree.bench.scoring.settings import JUDGE_KEY_VARIABLE
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.errors import ClawtreeError, InputError
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Call, Rollout
from clawtree.core.storage.rollout_log import RolloutLog
from clawtree.gui_agent.skills import Skill, advice_for, read_skills
from clawtree.jobs.config.recipe import load_settings
from clawtree.proxy.backends.endpoint import KEY_VARIABLE
from tests.support.assistant import playing, solutions
from tests.support.commands import run_json
from tests.support.gui import images_in, texts_in
from tests.support.judge import JUDGE_KEY, running_judge

SETS = "tasks=apps:trains:train", "tasks.heldout=apps:trains:heldout"
HELPFUL, HARMFUL = "Read the Review screen.", "Finish at once."


def skill(step):
    return f"```markdown\n---\nname: Book a train\ndescription: Buy a train ticket.\n---\n1. {step}\n```"


def evaluate(settings, lost=0):
    """In place of `eval`: an agent that is as good as its advice."""
    tasks, log = load_tasks(settings.tasks.source, limit=2), RolloutLog(Path(settings.run.dir))
    for task in (tasks[index] for index in range(lost, 2)):
        advice = advice_for(settings.gui.skills, task.prompt)
        call = Call(messages=[Message("user", task.prompt), Message("assistant", "click")])
        score = 0.5 + (HELPFUL in advice) / 2 - (HARMFUL in advice) / 2
        log.append(Rollout(id=task.id, task=task.id, harness="gui", phase="eval", calls=[call], score=score))
    log.close()


def test_a_round_is_kept_rolled_back_or_left_undecided(tmp_path, monkeypatch):
    monkeypatch.setenv(JUDGE_KEY_VARIABLE, JUDGE_KEY)
    with running_judge(skill(HELPFUL), skill(HELPFUL), skill(HARMFUL), skill(HARMFUL), "Nothing.") as writer:
        settings = load_settings(None, [*SETS, "tasks.limit=2", f"judge={writer.url}"])
        kept = evolve(tmp_path, settings, evaluate)
        with pytest.raises(ClawtreeError, match="undecided"):
            evolve(tmp_path, settings, lambda own: evaluate(own, lost=own.run.dir.endswith("after")))
        undone, idle = evolve(tmp_path, settings, evaluate), evolve(tmp_path, settings, evaluate)
    outcomes = [(each["before"], each["after"], each["kept"]) for each in (kept, undone, idle)]
    assert outcomes == [(0.5, 1, True), (1, 0, False), (None, None, False)]
    assert HELPFUL in advice_for(str(tmp_path), "Buy a ticket") and idle["current"].endswith("round-0001")
    assert [(each.name, each.version) for each in read_skills(tmp_path / "round-0002")] == [("book-a-train", 2)]
    shown = "".join(map(texts_in, writer.requests))
    assert len(writer.requests) == 6 and "did harm" in shown
    assert load_tasks("apps:trains:heldout", limit=1)[0].prompt not in shown


def test_a_round_spares_its_parent_and_names_what_is_wrong(tmp_path, monkeypatch):
    monkeypatch.setenv(JUDGE_KEY_VARIABLE, JUDGE_KEY)
    write_snapshot(tmp_path / "round-0001", [Skill("../a", "b", "c"), Skill("a" * 300, "b", "c")])
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["skill_0", "skill_1"]
    (tmp_path / "mine").mkdir()
    with running_judge("Nothing.") as writer:
        settings = load_settings(None, [*SETS, "tasks.limit=2", f"judge={writer.url}"])
        for current, rounds, problem in [
            ("round-0001", [], "rename"),
            ("mine", [{}], "damaged"),
            ("mine", [], "fault"),
        ]:
            (tmp_path / "library.json").write_text(json.dumps({"current": current, "rounds": rounds}))
            with pytest.raises(ClawtreeError, match=problem):
                evolve(tmp_path, settings, lambda own: None)


def test_the_held_out_tasks_must_be_others(tmp_path):
    settings = load_settings(None, [SETS[0], "tasks.heldout=apps:trains:train", "tasks.limit=1"])
    with pytest.raises(InputError, match="hold out other tasks"):
        evolve(tmp_path, settings, evaluate)


@pytest.mark.long
async def test_a_harmful_skill_is_rolled_back_after_real_evaluations(tmp_path):
    replies = await solutions([load_tasks(source.partition("=")[2], limit=1)[0] for source in SETS])

    def agent(request):
        own = next(own for goal, own in replies.items() if goal in texts_in(request))
        return own[-1] if HARMFUL in texts_in(request) else playing(own)(request)

    with running_judge(agent) as model, running_judge(skill(HARMFUL)) as writer:
        words = *SETS, "tasks.limit=1", f"endpoint={model.url}", f"judge={writer.url}"
        keys = dict.fromkeys((KEY_VARIABLE, JUDGE_KEY_VARIABLE), JUDGE_KEY)
        outcome = run_json(tmp_path, "assistant", "evolve", "skills", *words, env=keys)
    assert [outcome[key] for key in ("written", "before", "after", "kept")] == [["book-a-train"], 1, 0, False]
    assert json.loads((tmp_path / "skills/library.json").read_text())["current"] == "round-0000"
    assert advice_for(str(tmp_path / "skills"), "Buy a train ticket") == ""
    assert images_in(writer.requests[0]) and "Score 1. Checks: train 1" in texts_in(writer.requests[0])
