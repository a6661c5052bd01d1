"""Hinted rollouts of real harnesses in real sandboxes."""

import pytest

from clawtree.actors.buffer.hints.successes import hint_in
from clawtree.bench.tasks.shell_families import ShellTasks
from clawtree.core.records.hint import REFERENCE, Hint
from tests.support.harnesses import SHELL_TOOLS, finish, shell_call
from tests.support.proxy import ScriptedEngine, scripted_backend, text_of
from tests.support.rollouts import fenced, run_rollout, steps
from tests.support.tiers import long_except

NOTE = ShellTasks("train", name="notes")[0]


async def test_a_reference_solution_is_played_up_to_the_middle_of_a_command(sandboxes, renderer):
    whole = fenced(steps(NOTE)[1])
    engine = ScriptedEngine(lambda prompt: whole.removeprefix(prompt.rpartition("assistant\n")[2]), "Done.")
    rollout = await run_rollout(sandboxes, scripted_backend(renderer, engine), NOTE, hint=Hint(0.5, REFERENCE))
    assert (rollout.score, rollout.hint, rollout.hint_source) == (1, 0.5, REFERENCE)
    assert [(bool(call.given), bool(call.reply)) for call in rollout.calls] == [(1, 0), (1, 1), (0, 1)]
    assert text_of(rollout.calls[1].whole_reply) == f"{whole}<|im_end|>"


@pytest.mark.slow
@pytest.mark.parametrize("harness", long_except(SHELL_TOOLS, "codex"))
async def test_every_harness_starts_from_a_solution_and_from_an_earlier_rollout(sandboxes, renderer, harness):
    async def attempt(hint, *replies):
        engine = ScriptedEngine(*replies, finish(harness))
        backend = scripted_backend(renderer, engine)
        rollout = await run_rollout(sandboxes, backend, NOTE, 200_000, hint=hint, name=harness, profile="small")
        sampled = [list(rollout.tokens(index)) for index, call in enumerate(rollout.calls) if call.reply]
        assert sorted(sampled) == sorted(engine.sampled)
        return rollout

    turns = 4 if harness == "mini-swe-agent" else 3
    first = await attempt(Hint(1 / turns, REFERENCE), shell_call(harness, steps(NOTE)[1]))
    second = await attempt(hint_in(first, NOTE, "run:first", 2 / 3))
    given = [[bool(call.given) for call in each.calls if call.label == "main"] for each in (first, second)]
    assert given == [[True, False, False], [True, True, False]]
    assert (first.score, second.score) == (1, 1)
