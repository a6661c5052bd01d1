"""ClawGym's shape and Qwen3-8B's proportions. `scale` 1 is one eighth of their length and width."""

import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, Qwen3Config

from clawtree.core.records.rollout import Call, Rollout
from clawtree.core.records.tokens import floats, ints
from clawtree.trainer.forest.forest import Forest, build_forest

PREAMBLE = 1500
TASK = 90
ADDED = 740
TASKS = 4
ROLLOUTS = 8
TURNS = 13
VOCABULARY = 2048
REMINDER = 12
"""The message that OpenClaw appends to each request and then removes, which makes every turn a leaf."""
SHAPES = ("claude-code", "openclaw")


def _dense(scale: int) -> dict[str, Any]:
    return {"model_type": "qwen3", "num_attention_heads": 4 * scale, "num_key_value_heads": scale, "head_dim": 128}


def _hybrid(scale: int) -> dict[str, Any]:
    """Return Qwen3.5-9B's proportions: three layers of Gated DeltaNet, and then one of attention."""
    return {
        "model_type": "qwen3_5_text",
        "layer_types": ["linear_attention"] * 3 + ["full_attention"],
        "num_attention_heads": 2 * scale,
        "num_key_value_heads": math.gcd(scale, 4),
        "head_dim": 256,
        "linear_num_key_heads": 2 * scale,
        "linear_num_value_heads": 4 * scale,
    }


MODELS = {"dense": _dense, "hybrid": _hybrid}


def save_model(folder: Path, scale: int, kind: str = "dense") -> None:
    config = AutoConfig.for_model(
        **MODELS[kind](scale),
        vocab_size=VOCABULARY,
        hidden_size=512 * scale,
        intermediate_size=1536 * scale,
        num_hidden_layers=4,
        tie_word_embeddings=False,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def make_rollouts(
    scale: int, per_task: int = ROLLOUTS, shared: bool = True, shape: str = "claude-code"
) -> list[Rollout]:
    """Return a batch of rollouts. Half of what the turns add is sampled, and the other half is tool results.

    OpenClaw's first message holds a session id, so its rollouts share only the preamble.
    """
    draws = random.Random(0)

    def tokens(count: int) -> list[int]:
        return draws.choices(range(VOCABULARY), k=count)

    replies = _parts(ADDED * scale // 2, TURNS)
    results = [0, *_parts(ADDED * scale // 2, TURNS - 1)]
    reminder = REMINDER * scale if shape == "openclaw" else 0
    preamble = tokens(PREAMBLE * scale)
    rollouts = []
    for task in range(TASKS):
        prompt = preamble + tokens(TASK * scale)
        for _ in range(per_task):
            start = prompt if shared else [len(rollouts), *tokens(len(prompt) - 1)]
            if reminder and shared:
                start = [*preamble, len(rollouts), *prompt[len(preamble) + 1 :]]
            calls = []
            for reply, result in zip(replies, results, strict=True):
                rewritten = list(calls[-1].reply) if calls and reminder else []
                calls.append(
                    Call(
                        parent=len(calls) - 1 if calls else None,
                        shared=calls[-1].length - reminder - len(rewritten) if calls else 0,
                        added=ints(rewritten + (tokens(result) if calls else start) + tokens(reminder)),
                        reply=ints(tokens(reply)),
                        logprobs=floats([0.0] * reply),
                        versions=ints([0] * reply),
                    )
                )
            rollouts.append(Rollout(id="", task=str(task), harness="", calls=calls, score=draws.gauss()))
    return rollouts


def chains_of(rollout: Rollout) -> list[list[int]]:
    """Return the calls of each unbroken chain, which is as much as fits into one plain sequence."""
    chains: list[list[int]] = []
    for index, call in enumerate(rollout.calls):
        if not index or call.shared < rollout.calls[index - 1].length:
            chains.append([])
        chains[-1].append(index)
    return chains


def _parts(total: int, count: int) -> list[int]:
    return [(total + index) // count for index in range(count)]


def count_flops(config: Qwen3Config, tokens: int, pairs: int, targets: int, recomputed: bool = True) -> float:
    """Count the matrix products, forward and backward, where `pairs` of a query and a key are not masked.

    In the backward run, attention computes its scores again and the head its logits. `recomputed` counts those too.
    """
    queries, keys = (heads * config.head_dim for heads in (config.num_attention_heads, config.num_key_value_heads))
    weights = config.hidden_size * (2 * queries + 2 * keys + 3 * config.intermediate_size)
    again = 2 if recomputed else 0
    layer = 6 * weights * tokens + (12 + again) * queries * pairs
    return config.num_hidden_layers * layer + (6 + again) * config.hidden_size * config.vocab_size * targets


def forest_flops(config: Qwen3Config, forest: Forest, recomputed: bool = True) -> float:
    pairs = int((forest.depths + 1).sum())
    return count_flops(config, len(forest.tokens), pairs, len(forest.targets.rows.unique()), recomputed)


def flop_ratio(config: Qwen3Config, rollouts: Sequence[Rollout]) -> float:
    """Return the FLOPs of one sequence per chain, over those of the forest."""
    forest = build_forest(rollouts)
    lengths = [rollout.calls[chain[-1]].length - 1 for rollout in rollouts for chain in chains_of(rollout)]
    pairs = sum(length * (length + 1) // 2 for length in lengths)
    return count_flops(config, sum(lengths), pairs, len(forest.targets.rows)) / forest_flops(config, forest)
