"""Rollouts in the shape of Claude Code with a thinking model, as `perf.scale` has it. Their tokens are random."""

import itertools
import json
import math
import random
import string

from clawtree.core.records.messages import Message, ToolCall
from clawtree.core.records.rollout import Call
from clawtree.core.records.tokens import floats, ints

FIRST_PROMPT_TOKENS = 12_700
MEDIAN_TURNS = 20
TURNS_SIGMA = 0.5
REPLY_TOKENS = 800
RESULT_TOKENS = 400
VOCABULARY = 150_000
_WORDS = ["".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=3)]
_CUMULATIVE_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def record_calls(seed: int) -> list[Call]:
    draws = random.Random(seed)
    calls: list[Call] = []
    for turn in range(round(draws.lognormvariate(math.log(MEDIAN_TURNS), TURNS_SIGMA))):
        added = RESULT_TOKENS if turn else FIRST_PROMPT_TOKENS
        command = ToolCall(f"call{turn}", "Bash", json.dumps({"command": _text(draws, REPLY_TOKENS // 4)}))
        reply = Message("assistant", reasoning=_text(draws, REPLY_TOKENS * 3 // 4), tool_calls=[command])
        call = Call(
            parent=turn - 1 if turn else None,
            shared=calls[-1].length if turn else 0,
            added=ints(draws.choices(range(VOCABULARY), k=added)),
            reply=ints(draws.choices(range(VOCABULARY), k=REPLY_TOKENS)),
            logprobs=floats(-draws.random() for _ in range(REPLY_TOKENS)),
            versions=ints([0] * REPLY_TOKENS),
            reply_tokens=REPLY_TOKENS,
            messages=[Message("tool" if turn else "user", _text(draws, added)), reply],
        )
        calls.append(call)
    return calls


def _text(draws: random.Random, tokens: int) -> str:
    """Return a word for each token, drawn by Zipf's law."""
    return " ".join(draws.choices(_WORDS, cum_weights=_CUMULATIVE_WEIGHTS, k=tokens))
