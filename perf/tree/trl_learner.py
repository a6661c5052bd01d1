"""TRL's tree learner on the same loss: its own packing, key gathering, model call and head.

Its attention kernel is for GPUs alone. On a CPU it gets the one that the forest uses, behind FlashAttention's
interface. Its release lies in a folder of its own, and shares PyTorch and transformers with the forest.
"""

import hashlib
import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from clawtree.actors.harness.cache import install_once, run_installer
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.disk import cache_folder
from clawtree.trainer.model.policy import Placement
from clawtree.trainer.torch_internals import cpu_flash_attention, cpu_flash_attention_backward
from perf.tree.workload import chains_of

PINS = Path(__file__).with_name("trl.txt")


def install_trl() -> Path:
    def fill(folder: Path) -> None:
        run_installer([sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, "--requirement", PINS])

    folder = cache_folder() / "perf" / f"trl-{hashlib.sha256(PINS.read_bytes()).hexdigest()[:12]}"
    install_once(folder, fill)
    return folder


class TrlLearner:
    """Forward and backward in rows of at most `budget` tokens. Make it in a process of its own."""

    def __init__(self, model: Path, placement: Placement, recompute: bool, budget: int) -> None:
        sys.path.insert(0, str(install_trl()))
        from trl.trainer import async_grpo_trainer
        from trl.trainer.utils import add_fused_lm_head

        self.budget = budget
        self._trl = async_grpo_trainer
        self._placement = placement
        if placement.device == "cpu":
            self._trl._flash_attn = lambda fa4: SimpleNamespace(flash_attn_varlen_func=_varlen_attention)
        self._trl.register_tree_attention()
        self.model = AutoModelForCausalLM.from_pretrained(model, attn_implementation=self._trl.TREE_ATTENTION)
        self.model.to(placement.device).train()
        if recompute:
            self.model.activation_checkpointing_enable()
        add_fused_lm_head(self.model, outputs=("log_probs", "entropy"))

    def rows(self, rollouts: Sequence[Rollout]) -> Iterator[Any]:
        samples = (sample for rollout in rollouts for sample in _samples(rollout))
        row = self._trl.TreeRow()
        for sample in samples:
            if row.samples and not row.fits(sample, self.budget):
                yield row
                row = self._trl.TreeRow()
            row.add(sample)
        yield row

    def train(self, rollouts: Sequence[Rollout]) -> None:
        for row in self.rows(rollouts):
            self.backward(row)

    def backward(self, row: Any) -> None:
        device = self._placement.device
        inputs = {name: tensor[None].to(device) for name, tensor in row.pack().items()}
        given = {name: inputs[name] for name in ("input_ids", "position_ids", "shift_labels")}
        with torch.autocast(device, torch.bfloat16, enabled=self._placement.dtype == "bfloat16"):
            outputs = self.model(**given, fused_lm_head=True, use_cache=False, **self._trl.unpad_tree(inputs))
        (outputs["log_probs"][0, inputs["token_index"][0]] * inputs["advantages"][0]).sum().backward()


def _samples(rollout: Rollout) -> Iterator[dict[str, Any]]:
    """Yield one sample for each unbroken chain of calls, as TRL's rollout loop makes them."""
    for chain in chains_of(rollout):
        tokens = np.array(rollout.tokens(chain[-1]), np.int64)
        trained = np.zeros(len(tokens), np.int64)
        for call in (rollout.calls[index] for index in chain):
            trained[call.length - len(call.reply) : call.length] = 1
        yield {
            "input_ids": tokens,
            "completion_mask": trained,
            "old_log_probs": np.zeros(len(tokens), np.float32),
            "sampling_mask": np.zeros(0, np.int64),
            "sampling_mask_counts": np.zeros(len(tokens), np.int64),
            "sampler_ids": np.zeros((len(tokens), 0), np.int64),
            "sampler_log_probs": np.zeros((len(tokens), 0), np.float32),
            "advantage": rollout.score,
            "group_id": rollout.task,
        }


def _varlen_attention(
    *tensors: Tensor, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor, softmax_scale: float, **unused: Any
) -> Tensor:
    chains = list(zip(pairwise(cu_seqlens_q.tolist()), pairwise(cu_seqlens_k.tolist()), strict=True))
    tiles = []
    for (first, last), (start, stop) in chains:
        own = stop - (last - first)
        tiles.append((slice(first, last), slice(own, stop), True))
        if own > start:
            tiles.append((slice(first, last), slice(start, own), False))
    heads_first = (tensor.transpose(0, 1)[None] for tensor in tensors)
    return _ChainAttention.apply(*heads_first, tiles, softmax_scale)[0].transpose(0, 1)


class _ChainAttention(torch.autograd.Function):
    """The attention of chains: causal on a chain's own keys and full on its ancestors', merged by log-sum-exp."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, tiles: list, scale: float) -> Tensor:
        output = torch.empty_like(query)
        lse = query.new_empty(query.shape[:3])
        for queries, keys, causal in tiles:
            at = np.s_[:, :, queries]
            part, part_lse = cpu_flash_attention(
                query[at], key[:, :, keys], value[:, :, keys], is_causal=causal, scale=scale
            )
            if causal:
                output[at] = part
                lse[at] = part_lse
            else:
                output[at].lerp_(part, (part_lse - lse[at]).sigmoid()[..., None])
                lse[at] = torch.logaddexp(lse[at], part_lse)
        ctx.save_for_backward(query, key, value, output, lse)
        ctx.layout = tiles, scale
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, output, lse = ctx.saved_tensors
        tiles, scale = ctx.layout
        totals = [torch.zeros_like(query), torch.empty_like(key), torch.empty_like(value)]
        for queries, keys, causal in tiles:
            at = np.s_[:, :, queries]
            tensors = grads[0][at], query[at], key[:, :, keys], value[:, :, keys], output[at], lse[at]
            parts = cpu_flash_attention_backward(*tensors, dropout_p=0.0, is_causal=causal, scale=scale)
            totals[0][at] += parts[0]
            totals[1][:, :, keys] = parts[1]
            totals[2][:, :, keys] = parts[2]
        return *totals, None, None
