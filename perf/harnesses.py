"""Prompt sizes and prefix reuse of each real harness: `python -m perf.harnesses`.

Each harness runs the same scripted 5-turn task twice per profile, with SmolLM2's tokenizer. The small profile is
told of SmolLM2's 8,192-token window, and the full one of 131,072.
"""

import argparse
import asyncio
import json
import tempfile
from pathlib import Path

from clawtree.actors.models import fetch_model
from clawtree.actors.sandbox.bubblewrap import Bubblewrap
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.bench.clawgym import ClawGymTasks
from clawtree.bench.task import Task
from clawtree.core.records import Rollout, leaves
from clawtree.core.tokens import common_prefix
from clawtree.jobs.settings import DEFAULT_MODEL
from clawtree.proxy.family_renderer import load_renderer
from clawtree.trainer.forest import build_forest
from tests.support.harnesses import SHELL_TOOLS, finish, shell_call
from tests.support.proxy import ScriptedEngine, scripted_backend
from tests.support.rollouts import run_rollout, write_task

CONTEXTS = {"small": 8192, "full": 131_072}
COMMANDS = ["ls -a", "seq 20 > n.txt", "cat n.txt", "touch done"]


async def attempt(sandboxes: Bubblewrap, task: Task, harness: str, profile: str) -> Rollout:
    from transformers import AutoTokenizer

    folder, context = fetch_model(DEFAULT_MODEL), CONTEXTS[profile]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    replies = [*(shell_call(harness, command) for command in COMMANDS), finish(harness)]
    engine = ScriptedEngine(*replies, encode=tokenizer.encode, end=tokenizer.eos_token_id)
    backend = scripted_backend(load_renderer(folder, DEFAULT_MODEL), engine, context)
    rollout = await run_rollout(sandboxes, backend, task, context, max_reply=512, name=harness, profile=profile)
    if (rollout.score, len(rollout.calls)) != (1, len(replies)):
        raise RuntimeError(
            f"{harness} ({profile}) made {len(rollout.calls)} calls and ended {rollout.end}: {rollout.detail}"
        )
    return rollout


async def measure(harnesses: list[str]) -> list[dict[str, object]]:
    sandboxes, rows = Bubblewrap(SandboxSettings()), []
    try:
        with tempfile.TemporaryDirectory() as folder:
            task = ClawGymTasks(write_task(Path(folder)))[0]
        for harness in harnesses:
            for profile in CONTEXTS:
                one, other = [await attempt(sandboxes, task, harness, profile) for _ in range(2)]
                first, forest = one.calls[0].added, build_forest([one])
                row: dict[str, object] = {
                    "harness": harness,
                    "profile": profile,
                    "first_prompt": len(first),
                    "leaves": len(leaves(one.calls)),
                    "reuse_within": round(1 - len(forest.tokens) / forest.call_tokens, 3),
                    "reuse_between": round(common_prefix(first, other.calls[0].added) / len(first), 3),
                }
                rows.append(row)
    finally:
        await sandboxes.close()
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("harnesses", nargs="*", default=list(SHELL_TOOLS))
    print(json.dumps(asyncio.run(measure(parser.parse_args().harnesses)), indent=1))
