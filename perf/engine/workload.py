"""The rollouts that every engine samples, and the check of their log-probabilities."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from clawtree.actors.harness.builtin.shell_agent import PROFILES
from clawtree.bench.tasks.sources import load_tasks
from tests.support.paths import ROOT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GROUP_SIZE = 8
REPLY_TOKENS = 32
CONTEXT = 4352
PREAMBLE_TOKENS = 4000
DEMO_SECOND_TURNS = 2
"""How many rollouts of a group take a second turn in the demo's first steps, since their command printed something."""
_OBSERVATION = (
    "<|im_end|>\n<|im_start|>user\nls: cannot access 'file{}': No such file or directory\n(exit code 2)<|im_end|>\n"
    "<|im_start|>assistant\n"
)

Tokens = list[int]


class Reply(NamedTuple):
    """The sampled tokens of one turn."""

    tokens: Tokens
    logprobs: list[float]


class Sampler(Protocol):
    """An engine under measurement."""

    def clear(self) -> None:
        """Empty the prefix cache."""

    def first_turn(self, prompts: Sequence[Tokens], reply_tokens: int) -> list[Reply]:
        """Sample `GROUP_SIZE` replies to each prompt. A reply's place in the result is its rollout's number."""

    def next_turn(self, prompts: dict[int, Tokens], reply_tokens: int) -> list[Reply]:
        """Sample one reply to each prompt, which continues the rollout whose number is its key."""


@dataclass(frozen=True)
class Turn:
    """A prompt, and what an engine sampled behind it."""

    prompt: Tokens
    reply: Reply


@dataclass(frozen=True)
class Workload:
    """One group of rollouts for each prompt."""

    prompts: list[Tokens]
    observations: dict[int, Tokens]
    """What follows the first reply of each rollout that takes a second turn."""
    reply_tokens: int = REPLY_TOKENS

    def run(self, sampler: Sampler) -> list[list[Turn]]:
        """Sample all turns, and return each rollout's."""
        replies = sampler.first_turn(self.prompts, self.reply_tokens)
        rollouts = [[Turn(self.prompts[number // GROUP_SIZE], reply)] for number, reply in enumerate(replies)]
        prompts = {
            number: rollouts[number][0].prompt + replies[number].tokens + observation
            for number, observation in self.observations.items()
        }
        for number, reply in zip(prompts, sampler.next_turn(prompts, self.reply_tokens), strict=True):
            rollouts[number].append(Turn(prompts[number], reply))
        lengths = {len(turn.reply.tokens) for rollout in rollouts for turn in rollout}
        if lengths != {self.reply_tokens}:
            raise RuntimeError(f"replies have {sorted(lengths)} tokens in place of {self.reply_tokens}")
        return rollouts


def workloads(model: Path) -> dict[str, Workload]:
    """Return the measured workloads by name, and a small one under `warm_up`."""
    tokenizer: Any = AutoTokenizer.from_pretrained(model)
    tasks = [task.prompt for task in load_tasks("shell:train", limit=5)]

    def workload(system: str, groups: int, second_turns: int, reply_tokens: int = REPLY_TOKENS) -> Workload:
        chats = [[{"role": "system", "content": system}, {"role": "user", "content": task}] for task in tasks[:groups]]
        prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
        going_on = [number for number in range(groups * GROUP_SIZE) if number % GROUP_SIZE < second_turns]
        observations = {number: tokenizer.encode(_OBSERVATION.format(number)) for number in going_on}
        return Workload(prompts, observations, reply_tokens)

    system = PROFILES["brief"].system
    prose = "\n".join(page.read_text() for page in sorted(ROOT.glob("docs/how-to/*.md")))
    preamble = tokenizer.decode(tokenizer.encode(prose, truncation=True, max_length=PREAMBLE_TOKENS))
    return {
        "warm_up": workload(system, 1, 1, reply_tokens=2),
        "demo": workload(system, 5, DEMO_SECOND_TURNS),
        "preamble": workload(f"{preamble}\n\n{system}", 4, GROUP_SIZE),
    }


class Reference:
    """transformers' own log-probabilities for a workload's rollouts. It computes their shared prefix once."""

    def __init__(self, model: Path, workload: Workload) -> None:
        self._model = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        self._prefix = os.path.commonprefix([prompt[:-1] for prompt in workload.prompts])  # noqa: RUF071

    @cached_property
    def _cache(self) -> Any:
        return self._model(torch.tensor([self._prefix]), use_cache=True, logits_to_keep=1).cache

    @torch.no_grad()
    def largest_gap(self, rollouts: Sequence[Sequence[Turn]]) -> float:
        """Return the largest difference in any token's log-probability, over the first rollout of each group."""
        gaps = []
        for turns in rollouts[::GROUP_SIZE]:
            row = (turns[-1].prompt + turns[-1].reply.tokens)[len(self._prefix) :]
            logits = self._model(torch.tensor([row]), cache=copy.deepcopy(self._cache)).logits[0]
            for turn in turns:
                rows = torch.arange(len(turn.reply.tokens)) + len(turn.prompt) - len(self._prefix) - 1
                expected = logits[rows].log_softmax(-1).gather(1, torch.tensor(turn.reply.tokens)[:, None])
                gaps.append((expected[:, 0] - torch.tensor(turn.reply.logprobs)).abs())
        return float(torch.cat(gaps).max())
