"""Prompt sizes, prefix reuse and costs of each real harness: `python -m perf.harnesses`.

Each harness runs the same scripted 5-turn task twice per profile, with SmolLM2's tokenizer. The small profile is
told of SmolLM2's 8,192-token window, and the full one of 131,072. Costs are those of the second run, which finds the
harness's files in the page cache.
"""

import argparse
import asyncio
import json
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from clawtree.actors.harness.catalogue import HARNESSES
from clawtree.actors.model_files.local import fetch_model
from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.bench.tasks.sources import load_tasks
from clawtree.bench.tasks.task import Task
from clawtree.core.records.rollout import Rollout, leaves
from clawtree.core.records.tokens import common_prefix
from clawtree.jobs.config.settings import DEFAULT_MODEL
from clawtree.proxy.rendering.family_renderer import load_renderer
from clawtree.trainer.forest.forest import build_forest
from tests.support.harnesses import SHELL_TOOLS, finish, shell_call
from tests.support.proxy import ScriptedEngine, scripted_backend
from tests.support.rollouts import fenced, run_rollout, write_task

CONTEXTS = {"small": 8192, "full": 131_072}
COMMANDS = ["ls -a", "seq 20 > n.txt", "cat n.txt", "touch done"]
SAMPLE_S = 0.05
SETTLE_S = 2
WAIT_S = 5
"""The last reply is held back for `SETTLE_S`, and then for this long, to measure what waiting for the model costs."""


class Meter:
    """Middleware in front of the proxy that measures this process's descendants, which are the one sandbox."""

    def __init__(self) -> None:
        self._peak = Counter[str]()
        self._waiting = Counter[str]()
        self._waiting_cores = 0.0
        self._cpu_at_calls: list[float] = []
        self._request_bytes = 0

    def wrap(self, app: Any) -> Any:
        async def metered(scope: dict[str, Any], receive: Any, send: Any) -> None:
            if scope.get("method") == "POST" and "/admin/" not in scope["path"] and "count" not in scope["path"]:
                self._cpu_at_calls.append(_cpu_s())
                self._request_bytes += int(dict(scope["headers"])[b"content-length"])
                if len(self._cpu_at_calls) > len(COMMANDS):
                    await self._hold()
            await app(scope, receive, send)

        return metered

    async def watch(self) -> None:
        while True:
            self._peak |= _memory_kb()
            await asyncio.sleep(SAMPLE_S)

    def costs(self) -> dict[str, float]:
        first, *_, last = self._cpu_at_calls
        return {
            "peak_mb": round(self._peak["own"] / 1024),
            "waiting_mb": round(self._waiting["own"] / 1024),
            "shared_mb": round(self._peak["shared"] / 1024),
            "peak_threads": self._peak["threads"],
            "start_cpu_s": round(first, 2),
            "turn_cpu_s": round((last - first) / len(COMMANDS), 3),
            "waiting_cores": round(self._waiting_cores, 4),
            "request_bytes": self._request_bytes // len(self._cpu_at_calls),
        }

    async def _hold(self) -> None:
        await asyncio.sleep(SETTLE_S)
        began = time.monotonic()
        used = _cpu_s()
        await asyncio.sleep(WAIT_S)
        self._waiting_cores = (_cpu_s() - used) / (time.monotonic() - began)
        self._waiting = _memory_kb()


def _cpu_s() -> float:
    """Return the sandbox's CPU time, including that of commands which have ended."""
    used = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            used += sum(process.cpu_times()[:4])
    return used


def _memory_kb() -> Counter[str]:
    """Return the sandbox's memory. Each copy of a harness needs `own`. A node holds the `shared` mapped files once."""
    fields = Counter[str]()
    for process in psutil.Process().children(recursive=True):
        for name in ("smaps_rollup", "status"):
            with suppress(OSError):
                lines = map(str.split, Path(f"/proc/{process.pid}/{name}").read_text().splitlines())
                fields.update({words[0]: int(words[1]) for words in lines if words[1:] and words[1].isdecimal()})
    own = fields["Pss_Anon:"] + fields["Pss_Shmem:"] + fields["VmPTE:"]
    return Counter(own=own, shared=fields["Pss_File:"], threads=fields["Threads:"])


async def attempt(sandboxes: Bubblewrap, task: Task, harness: str, profile: str, through: Any = None) -> Rollout:
    from transformers import AutoTokenizer

    folder = fetch_model(DEFAULT_MODEL)
    context = CONTEXTS[profile]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    calls = [fenced(command) if harness == "shell" else shell_call(harness, command) for command in COMMANDS]
    engine = ScriptedEngine(*calls, finish(harness), encode=tokenizer.encode, end=tokenizer.eos_token_id)
    backend = scripted_backend(load_renderer(folder, DEFAULT_MODEL), engine, context)
    rollout = await run_rollout(
        sandboxes, backend, task, context, through, max_reply=512, name=harness, profile=profile
    )
    if (rollout.score, len(rollout.calls)) != (1, len(calls) + 1):
        raise RuntimeError(
            f"{harness} ({profile}) made {len(rollout.calls)} calls and ended {rollout.end}: {rollout.detail}"
        )
    return rollout


async def measure_one(sandboxes: Bubblewrap, task: Task, harness: str, profile: str) -> dict[str, object]:
    first_run = await attempt(sandboxes, task, harness, profile)
    meter = Meter()
    watching = asyncio.create_task(meter.watch())
    try:
        second_run = await attempt(sandboxes, task, harness, profile, through=meter.wrap)
    finally:
        watching.cancel()
    first_prompt = first_run.calls[0].added
    forest = build_forest([first_run])
    return {
        "harness": harness,
        "profile": profile,
        "first_prompt": len(first_prompt),
        "leaves": len(leaves(first_run.calls)),
        "reuse_within": round(1 - len(forest.tokens) / forest.call_tokens, 3),
        "reuse_between": round(common_prefix(first_prompt, second_run.calls[0].added) / len(first_prompt), 3),
        **meter.costs(),
    }


async def measure(harnesses: list[str]) -> list[dict[str, object]]:
    for harness in harnesses:
        await asyncio.to_thread(HARNESSES[harness].install)
    sandboxes = Bubblewrap(SandboxSettings())
    try:
        with tempfile.TemporaryDirectory() as folder:
            task = load_tasks(str(write_task(Path(folder))))[0]
        return [await measure_one(sandboxes, task, harness, profile) for harness in harnesses for profile in CONTEXTS]
    finally:
        await sandboxes.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("harnesses", nargs="*", default=[*SHELL_TOOLS, "shell"])
    print(json.dumps(asyncio.run(measure(parser.parse_args().harnesses)), indent=1))
