"""ClawGym's shape and Qwen3-8B's proportions. `scale` 1 is one eighth of their length and width."""

import random
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, Qwen3Config

from clawtree.core.records import Call, Rollout
from clawtree.core.tokens import floats, ints

PREAMBLE, TASK, ADDED = 1500, 90, 740
TASKS, ROLLOUTS, TURNS = 4, 8, 13
VOCABULARY = 2048


def save_model(folder: Path, scale: int) -> Qwen3Config:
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
    return config


def make_rollouts(scale: int, per_task: int = ROLLOUTS, shared: bool = True) -> list[Rollout]:
    """Half of what the turns add is sampled. The other half lies between the replies."""
    draws = random.Random(0)

    def tokens(count: int) -> list[int]:
        return draws.choices(range(VOCABULARY), k=count)

    replies, results = _parts(ADDED * scale // 2, TURNS), [0, *_parts(ADDED * scale // 2, TURNS - 1)]
    preamble, rollouts = tokens(PREAMBLE * scale), []
    for task in range(TASKS):
        prompt = preamble + tokens(TASK * scale)
        for _ in range(per_task):
            start, calls = prompt if shared else [len(rollouts), *tokens(len(prompt) - 1)], []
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


def count_flops(config: Qwen3Config, tokens: int, pairs: int, targets: int) -> float:
    """Of the matrix products, forward and backward, where `pairs` of a query and a key are not masked.

    Attention computes its scores again in the backward run, and the head its logits.
    """
    queries, keys = (heads * config.head_dim for heads in (config.num_attention_heads, config.num_key_value_heads))
    weights = config.hidden_size * (2 * queries + 2 * keys + 3 * config.intermediate_size)
    layer = 6 * weights * tokens + 14 * queries * pairs
    return config.num_hidden_layers * layer + 8 * config.hidden_size * config.vocab_size * targets
