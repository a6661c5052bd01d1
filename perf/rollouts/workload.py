"""The tasks, the harness and the mock engine. They are the same at every size."""

import asyncio
import json
from contextlib import suppress
from pathlib import Path

from tokenizers import Tokenizer

from clawtree.actors.engine.metered import MeteredEngine
from clawtree.actors.engine.protocol import Engine
from clawtree.core.records.rollout import Rollout
from clawtree.core.records.tokens import floats, ints
from clawtree.core.sampling import Sample, SampleRequest

HARNESS = Path(__file__).with_name("harness.yaml")
CLIENT = "light-client"
SETTINGS = ["rollouts.memory_mb=1.5", "rollouts.cpus=0.0002", "sandbox.slots=1000"]
"""What a rollout of the light client takes, and no more sandbox actors than two cores can use."""
GATHER_TIMEOUT_S = 2400
GROUP = 8
"""Rollouts per task, as in the recipes."""
REPLIES = [f"This is reply {turn}." + " The work goes on as planned." * 8 for turn in range(1, 6)]
_CHECKER = 'cmp -s replies.txt "$(dirname "$0")/expected.txt" && echo 1 || echo 0\n'


def write_tasks(folder: Path, count: int) -> None:
    for number in range(count):
        task = folder / f"task-{number}"
        (task / "reward").mkdir(parents=True)
        (task / "reward/reward.sh").write_text(_CHECKER)
        (task / "reward/expected.txt").write_text("".join(f"{reply}\n" for reply in REPLIES))
        (task / "data_entry.json").write_text(json.dumps({"task_id": task.name, "user_query": f"Do job {number}."}))


def key_of(rollout: Rollout) -> str:
    return rollout.calls[0].messages[1].content


class SlowEngine(Engine):
    """An engine that gives the reply that the prompt's turn calls for, after a fixed wait.

    The last reply also waits until a whole wave has asked for it, however long this machine takes to start one.
    """

    def __init__(self, model: Path) -> None:
        tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
        self._end = tokenizer.token_to_id("<|im_end|>")
        self._replies = [ints([*tokenizer.encode(reply).ids, self._end]) for reply in REPLIES]
        self._reply_s = 0.0
        self._missing = 0
        self._gathered = asyncio.Event()

    def pace(self, reply_s: float, wave: int) -> None:
        self._reply_s = reply_s
        self._missing = wave
        self._gathered = asyncio.Event()

    async def sample(self, request: SampleRequest) -> Sample:
        tokens = self._replies[request.prompt.count(self._end) // 2 - 1]
        if tokens is self._replies[-1]:
            self._missing -= 1
            if self._missing <= 0:
                self._gathered.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._gathered.wait(), GATHER_TIMEOUT_S)
        await asyncio.sleep(self._reply_s)
        return Sample(tokens, floats([-0.5] * len(tokens)), ints([0] * len(tokens)), "stop")


class PacedEngine(MeteredEngine):
    """A `SlowEngine` behind the usual meter, with the two calls by which the benchmark steers it."""

    def __init__(self, model: Path) -> None:
        self._slow = SlowEngine(model)
        super().__init__(lambda: self._slow)

    async def pace(self, reply_s: float, wave: int) -> None:
        self._slow.pace(reply_s, wave)

    async def rest(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
