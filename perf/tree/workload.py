"""ClawGym's shape and Qwen3-8B's proportions. `scale` 1 is one eighth of their length and width."""

import random
from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, Qwen3Config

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


def save_model(folder: Path, scale: int) -> None:
    config = Qwen3Config(
        vocab_size=VOCABULARY,
        hidden_size=512 * scale,
        intermediate_size=1536 * scale,
        num_hidden_layers=4,
        num_attention_heads=4 * scale,
        num_key_value_heads=scale,
        head_dim=128,
        tie_word_embeddings=False,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def make_rollouts(scale: int, per_task: int = ROLLOUTS, shared: bool = True) -> list[Rollout]:
    """Return a batch of rollouts. Half of what the turns add is sampled, and the other half is tool results."""
    draws = random.Random(0)

    def tokens(count: int) -> list[int]:
        return draws.choices(range(VOCABULARY), k=count)

    replies = _parts(ADDED * scale // 2, TURNS)
    results = [0, *_parts(ADDED * scale // 2, TURNS - 1)]
    preamble = tokens(PREAMBLE * scale)
    rollouts = []
    for task in range(TASKS):
        prompt = preamble + tokens(TASK * scale)
        for _ in range(per_task):
            start = prompt if shared else [len(rollouts), *tokens(len(prompt) - 1)]
            calls = []
            for reply, result in zip(replies, results, strict=True):
                calls.append(
                    Call(
                        parent=len(calls) - 1 if calls else None,
                        shared=calls[-1].length if calls else 0,
                        added=ints(tokens(result) if calls else start),
                        reply=ints(tokens(reply)),
                        logprobs=floats([0.0] * reply),
                        versions=ints([0] * reply),
                    )
                )
            rollouts.append(Rollout(id="", task=str(task), harness="", calls=calls, score=draws.gauss()))
    return rollouts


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
    """Return the FLOPs of one chain per rollout, over those of the forest."""
    forest = build_forest(rollouts)
    lengths = [rollout.calls[-1].length - 1 for rollout in rollouts]
    pairs = sum(length * (length + 1) // 2 for length in lengths)
    return count_flops(config, sum(lengths), pairs, len(forest.targets.rows)) / forest_flops(config, forest)
