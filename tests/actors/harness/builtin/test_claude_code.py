"""The real Claude Code, from npm, in a sandbox, with scripted replies."""

import pytest

from clawtree.bench.formats.clawgym.entry import WORKDIR
from clawtree.bench.tasks.sources import load_tasks
from clawtree.trainer.forest.forest import build_forest
from tests.support.harnesses import call
from tests.support.proxy import ScriptedEngine, scripted_backend, spelled_out, text_of
from tests.support.rollouts import fenced, run_rollout, write_task

CHECKER = '[ "$(cat out.txt)" = "$(printf "one\\nthree")" ] && echo 1 || echo 0'


# Claude Code changes each of these before it echoes them: it strips the `cd`, reorders keys and adds defaults.
SCRIPTS = {
    "small": [
        "Let me look.  \n" + fenced(f"cd {WORKDIR} && cat in.txt"),
        call("Bash", description="Copy", command="cp in.txt out.txt") + " \n" + call("Bash", command="ls"),
        call("NoSuchTool", x=1),
        fenced("echo three >> out.txt; echo '<|im_end|>'"),
        "Done. ",
    ],
    "full": [
        "Let me look.  \n" + call("Bash", command=f"cd {WORKDIR} && ls"),
        call("Read", file_path=f"{WORKDIR}/in.txt") + call("Bash", command="echo '<|im_end|>'"),
        call("Write", content="one\ntwo\n", file_path=f"{WORKDIR}/out.txt"),
        call("Edit", new_string="three", old_string="two", file_path=f"{WORKDIR}/out.txt"),
        "Done. ",
    ],
}


@pytest.fixture
def attempt(sandboxes, renderer, tmp_path):
    task = load_tasks(str(write_task(tmp_path / "task", CHECKER, {"in.txt": "one\n"})))[0]

    async def attempt(*replies, profile="small", **harness):
        backend = scripted_backend(renderer, ScriptedEngine(*replies))
        return await run_rollout(sandboxes, backend, task, 200_000, name="claude-code", profile=profile, **harness)

    return attempt


@pytest.mark.parametrize("profile", SCRIPTS)
async def test_five_turns_are_one_unbroken_chain(attempt, renderer, profile):
    rollout = await attempt(*SCRIPTS[profile], profile=profile)
    assert (rollout.score, rollout.end, len(rollout.calls)) == (1, "finished", 5), rollout.detail
    for index, (captured, reply) in enumerate(zip(rollout.calls, SCRIPTS[profile], strict=True)):
        assert captured.reply[:-1] == spelled_out(reply)
        if index:
            assert (captured.parent, captured.shared) == (index - 1, len(rollout.tokens(index - 1)))
    whole, forest = rollout.tokens(4), build_forest([rollout])
    assert forest.tokens.tolist() == list(whole[:-1])
    assert text_of(whole).count("<|im_end|>") > sum(token in renderer.stop_tokens for token in whole)


async def test_the_turn_limit_ends_it(attempt):
    rollout = await attempt(fenced("printf 'one\\nthree' > out.txt"), max_turns=2)
    assert (rollout.score, rollout.end, len(rollout.calls)) == (1, "turns", 2)
