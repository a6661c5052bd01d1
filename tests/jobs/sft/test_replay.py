"""Reference solutions as a real harness's own tool calls, and the tokens that `sft` builds from them."""

import json
from dataclasses import replace

import pytest

from clawtree.bench.tasks.scaffold import write_scaffold
from clawtree.bench.tasks.sources import load_tasks
from clawtree.bench.tasks.task import Solution
from clawtree.core.sandboxing import File
from clawtree.proxy.rendering.demonstrations import demonstrations_of, tokenize_demonstrations
from clawtree.trainer.forest.forest import build_forest
from tests.support.harnesses import SHELL_TOOLS
from tests.support.models import make_tokenizer
from tests.support.proxy import ScriptedEngine, scripted_backend
from tests.support.rollouts import fenced, run_rollout, steps, write_task
from tests.support.teaching import collect_one, targets
from tests.support.tiers import long_except

NOTE = load_tasks("shell:train")[4]


@pytest.mark.parametrize("harness", ["shell", "claude-code"])
async def test_sft_tokens_are_those_of_a_student_who_gives_the_same_replies(sandboxes, renderer, harness):
    teacher = await collect_one(sandboxes, NOTE, harness)
    engine = ScriptedEngine(*map(fenced, steps(NOTE)), "Done.", encode=make_tokenizer().encode)
    backend = scripted_backend(renderer, engine)
    student = await run_rollout(sandboxes, backend, NOTE, 200_000, name=harness, profile="small")
    assert (teacher.score, student.score, len(student.calls)) == (1, 1, 3)

    taught = replace(
        teacher, calls=tokenize_demonstrations(renderer, demonstrations_of(teacher.calls, ["main"]), 200_000).calls
    )
    assert targets(taught.calls) == targets(student.calls)
    ours, theirs = build_forest([taught]), build_forest([student])
    assert ours.tokens.tolist() == theirs.tokens.tolist() == engine.sampled[-1][:-1]
    assert ours.targets.rows.tolist() == theirs.targets.rows.tolist()


@pytest.mark.parametrize("harness", long_except([name for name in SHELL_TOOLS if name != "openclaw"], "claude-code"))
async def test_a_solution_becomes_the_harnesss_own_call(sandboxes, tmp_path, harness):
    write_scaffold(tmp_path)
    rollout = await collect_one(sandboxes, load_tasks(str(tmp_path))[0], harness)
    assert (rollout.score, rollout.end) == (1, "finished"), rollout.detail
    (call,), (name, parameter) = rollout.calls[0].messages[-1].tool_calls, SHELL_TOOLS[harness]
    assert call.name == name
    assert 'open("orders.csv")' in json.loads(call.arguments)[parameter]
    assert "/solution" not in call.arguments
    if harness != "mini-swe-agent":
        assert rollout.calls[-1].messages[-1].content == "The sums are in totals.json."


@pytest.mark.parametrize(
    ("files", "env"),
    [
        ({"solve.sh": File(b"#!/bin/bash\ncat > /dev/null\n# END\nprintf '\\0\\377' > done\nexit 0")}, {}),
        (
            {
                "solve.sh": File(
                    b"[ '```' = $'\\x60\\x60\\x60' ] && printf '\\0\\377' > done # FENCE\necho '```\nrm done\n```'"
                )
            },
            {},
        ),
        ({"solve.sh": File(b'printf "$BYTES" > done\n')}, {"BYTES": "\\0\\377"}),
        (
            {
                "solve.sh": File(b"/solution/bin/copy it\n"),
                "bin/copy": File(b'#!/bin/sh\ncp "/solution/$1" done', executable=True),
                "it": File(b"data", link=True),
                "data": File(b"\0\xff"),
            },
            {},
        ),
    ],
)
async def test_awkward_solutions(sandboxes, tmp_path, files, env):
    write_task(tmp_path, "printf '\\0\\377' | cmp -s - done && echo 1 || echo 0")
    solution = Solution(["bash", "/solution/solve.sh"], files=files, env=env)
    rollout = await collect_one(sandboxes, replace(load_tasks(str(tmp_path))[0], solution=solution), "shell")
    assert rollout.score == 1, [call.messages for call in rollout.calls]


async def test_a_benchmark_task(sandboxes):
    assert (await collect_one(sandboxes, load_tasks("clawtree-bench:train")[0], "claude-code")).score == 1


@pytest.mark.parametrize("index", range(5, 10))
async def test_a_chore_pays_for_its_solution_alone(sandboxes, index):
    task = load_tasks("chores:heldout")[index]
    scores = []
    for commands in (steps(task), ["true"], [*steps(task), "touch $(find . -name readme.txt -printf %h/).extra"]):
        solved = replace(task, solution=Solution(["bash", "-c", "\n".join(commands)]))
        scores.append((await collect_one(sandboxes, solved, "shell")).score)
    assert scores == [1, 0, 0]
