"""`harness=chat`, through the real proxy."""

import asyncio
from dataclasses import replace

import pytest

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.rollout.chat_rollout import ChatPlan, ChatRolloutWorker
from clawtree.api import ClawtreeError
from clawtree.bench.scoring.answers.verifiers import AnswerVerifier
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tables.reader import rows_in_memory
from clawtree.bench.tables.tasks import TableTasks
from clawtree.core.errors import Fault
from clawtree.core.plugins import Plugin
from clawtree.jobs.plan.scoring import plan_scoring
from clawtree.proxy.sessions.session import Limits
from tests.support.proxy import ScriptedEngine, running_proxy, scripted_backend, text_of
from tests.support.rollouts import fenced, run_rollout
from tests.support.tables import planned, train, write_sums

SHOTS = [("system", "Add."), ("user", "1+1"), ("assistant", "2"), ("user", "2+2")]
ROW = {"prompt": [{"role": role, "content": text} for role, text in SHOTS], "answer": 4}
TASK = TableTasks("rows", rows_in_memory([ROW]))[0]
EXACT = Scoring(plugin=AnswerVerifier("exact"))


def own(expression):
    return Scoring(plugin=Plugin("/reward.py", "score", f"def score(attempt):\n    return {expression}\n"))


async def chat(renderer, engine, scoring=EXACT, context=1000, task=TASK, temperature=None):
    async with running_proxy(scripted_backend(renderer, engine, context)) as proxy:
        worker = ChatRolloutWorker(ChatPlan(Limits(None), 60, scoring), proxy.admin)
        return await worker.run(Assignment(task, "chat", "eval", 0, 0, 0, 0, temperature=temperature))


async def test_the_model_gets_the_rows_messages_and_nothing_else(renderer):
    engine = ScriptedEngine("4")
    rollout = await chat(renderer, engine)
    shown = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in SHOTS)
    assert text_of(engine.requests[0].prompt) == f"{shown}<|im_start|>assistant\n"
    assert (rollout.score, rollout.end, list(rollout.tokens(0))) == (1, "finished", engine.sampled[0])
    assert text_of(rollout.calls[0].reply) == "4<|im_end|>"


async def test_only_a_heldout_attempt_has_its_own_temperature(renderer):
    engine = ScriptedEngine("4")
    await chat(renderer, engine, temperature=0)
    await chat(renderer, engine)
    assert [request.temperature for request in engine.requests] == [0, 0.7]


@pytest.mark.parametrize(
    ("reply", "options", "outcome"),
    [
        ("5", {}, (0, None, "finished")),
        ("4" * 200, {"context": 100}, (0, None, "length")),
        ("4", {"context": 10}, (None, "harness", "fault")),
        (Fault("engine", "lost"), {}, (None, "engine", "fault")),
        ("four", {"scoring": own("int(attempt.final_message or 0)")}, (0, None, "checker")),
        ("4", {"scoring": own("attempt.metadata['typo']")}, (None, "checker", "fault")),
    ],
)
async def test_outcomes(renderer, reply, options, outcome):
    rollout = await chat(renderer, ScriptedEngine(reply), **options)
    assert (rollout.score, rollout.fault, rollout.end) == outcome


async def test_a_sources_own_verifier_scores_its_tasks(renderer):
    scoring = replace(EXACT, by_source={"b": own("attempt.metadata['answer'] / 16").plugin})
    rollout = await chat(renderer, ScriptedEngine("4"), scoring, task=replace(TASK, id="b/task_00000"))
    assert rollout.score == 0.25


async def test_a_harness_in_a_sandbox_can_work_on_a_row_too(renderer, sandboxes):
    engine = ScriptedEngine(fenced("echo $((2 + 2))"), "Answer: 4")
    rollout = await run_rollout(sandboxes, scripted_backend(renderer, engine), TASK, scoring=EXACT)
    assert (rollout.score, len(rollout.calls)) == (1, 2)
    assert "Assistant: 2\n\nUser: 2+2" in text_of(engine.requests[0].prompt)


async def test_training_sets_aside_rows_that_pay_for_junk(renderer, tmp_path):
    (tmp_path / "reward.py").write_text("def score(attempt):\n    return len(attempt.final_message) > 5\n")
    words = [f"tasks={write_sums(tmp_path / 'sums.jsonl', 2)}", f"verifier={tmp_path}/reward.py:score"]
    settings, sets = planned("train", *words)
    engine = ScriptedEngine("4")
    buffer = RolloutBuffer(tmp_path, {"chat": 1}, seed=0, retries=0)
    async with running_proxy(scripted_backend(renderer, engine)) as proxy:
        worker = ChatRolloutWorker(ChatPlan(Limits(None), 60, await plan_scoring(settings, "")), proxy.admin)
        worker._buffer = buffer

        async def work():
            while assignment := await buffer.assign():
                await buffer.report(assignment, await worker.run(assignment))

        working = asyncio.create_task(work())
        with pytest.raises(ClawtreeError, match="2 for junk_reward"):
            await train(buffer, tmp_path, settings, sets, steps=1)
        working.cancel()
    await buffer.close()
    assert not engine.requests
