"""A run in which every undisturbed rollout has a score that follows from its replies, and that is never 0."""

import json
import zlib
from pathlib import Path
from typing import NamedTuple

from clawtree.core.records.rollout import Rollout
from clawtree.core.records.tokens import Ints
from tests.support.models import save_model
from tests.support.rollouts import write_task

CALLS = 3
GROUP_SIZE = 4
GROUPS_PER_STEP = 2
LEDGER = "ledger.jsonl"
SAMPLES = "samples.jsonl"
HANG_TIMEOUT_S = 6
"""The watchdog's timeout. It is far below the default, which saves time and makes a false alarm more likely."""

_AGENT = """
import json, os, time, urllib.request
messages, length = [{{"role": "user", "content": input()}}], 0
for _ in range({calls}):
    body = json.dumps({{"messages": messages}}).encode()
    request = urllib.request.Request(os.environ["URL"], body, {{"x-api-key": os.environ["KEY"]}})
    reply = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
    messages += [reply, {{"role": "user", "content": "Go on."}}]
    length += len(reply["content"])
    time.sleep(0.3)
open("length", "w").write(str(length))
"""
_HARNESS = """
command: python3 -I -S /opt/harness/agent.py
folder: agent
env: {URL: "{{url}}/v1/chat/completions", KEY: "{{key}}"}
"""
_CHECKER = "test -f length || { echo 0; exit; }\nsleep 0.2\n[ $(($(cat length) % 2)) = 1 ] && echo 1 || echo 0.5\n"
# The learner writes the groups that it is given to a ledger, independently of the run's own records.
_ALGORITHM = """
import json, os, time
def advantages(group):
    with open({ledger!r}, "a") as file:
        file.write(json.dumps([os.getpid(), time.time(), [rollout.id for rollout in group]]) + "\\n")
    mean = sum(rollout.score for rollout in group) / len(group)
    return [rollout.score - mean for rollout in group]
"""
# The engine keeps a ledger too, of each reply that it has sampled for a rollout.
_ENGINE = """
import dataclasses, json, time, zlib
from clawtree.actors.engine.embedded.kind import KIND as EMBEDDED
from clawtree.actors.engine.wrapper import EngineWrapper
class Noting(EngineWrapper):
    async def sample(self, request):
        sample = await super().sample(request)
        if request.conversation:
            checksum = zlib.crc32(request.prompt + sample.tokens)
            with open({samples!r}, "a") as file:
                file.write(json.dumps([time.time(), request.conversation, len(sample.tokens), checksum]) + "\\n")
        return sample
KIND = dataclasses.replace(EMBEDDED, build=lambda spec: Noting(EMBEDDED.build(spec)))
"""


class Sampled(NamedTuple):
    """One line of the engine's ledger."""

    time: float
    conversation: int
    tokens: int
    checksum: int


def checksum_of(prompt_and_reply: Ints) -> int:
    return zlib.crc32(prompt_and_reply)


def read_samples(folder: Path) -> list[Sampled]:
    *lines, _ = (folder / SAMPLES).read_text().split("\n")  # The last may be half written.
    return [Sampled(*json.loads(line)) for line in lines]


def is_undisturbed(rollout: Rollout, calls: int) -> bool:
    length = sum(len(call.messages[-1].content) for call in rollout.calls)
    return len(rollout.calls) == calls and rollout.score == (1 if length % 2 else 0.5)


def write_workload(folder: Path, seed: int, calls: int) -> list[str]:
    """Write the run's files, and return its settings. Each sandbox node has room for half of its rollouts."""
    for number in range(5):
        write_task(folder / "tasks" / str(number), _CHECKER, user_query=f"Say {number}.")
    (folder / "agent").mkdir()
    (folder / "agent/agent.py").write_text(_AGENT.format(calls=calls))
    (folder / "agent.yaml").write_text(_HARNESS)
    (folder / "noting.py").write_text(_ALGORITHM.format(ledger=str(folder / LEDGER)))
    (folder / "noting_engine.py").write_text(_ENGINE.format(samples=str(folder / SAMPLES)))
    (folder / SAMPLES).touch()
    settings = {
        "model": save_model(folder / "model"),
        "engine": f"{folder}/noting_engine.py:KIND",
        "device": "cpu",
        "seed": seed,
        "tasks": folder / "tasks",
        "harness": folder / "agent.yaml",
        "sandbox": "bubblewrap",
        "sampling.max_tokens": 8,
        "algorithm": f"{folder}/noting.py:advantages",
        "algorithm.group_size": GROUP_SIZE,
        "algorithm.groups_per_step": GROUPS_PER_STEP,
        "learner.lr": 1e-3,
        "rollouts.concurrency": 8,
        "rollouts.cpus": 0.5,
        "run.checkpoint_every": 2,
        "run.hang_timeout_s": HANG_TIMEOUT_S,
        "run.dir": folder / "run",
    }
    return [f"{key}={value}" for key, value in settings.items()]
