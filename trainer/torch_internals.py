"""The private parts of PyTorch that Clawtree uses. No other module may name one.

Supported: torch>=2.11,<2.14, as pyproject.toml says. Before raising the bound, run tests/trainer/attention and
tests/actors/engine/embedded on a CPU and on a GPU.

The public attention functions neither return the log-sum-exp by which tiles are merged, nor run backward from a
merged one. These operators do both. A release could change their layout without an error, so the learner and the
embedded engine test them against a dense attention at start (trainer/attention/kernel_choice.py).

Each is looked up when it is called, so that one which a release lacks fails that test, and not the import.
"""

import copy
from typing import Any

import torch
from torch import Tensor


def cpu_flash_attention(*arguments: Any, **options: Any) -> tuple[Tensor, Tensor]:
    """Return the output and the log-sum-exp, for a query, key and value of [batch, heads, tokens, size]."""
    return torch._scaled_dot_product_flash_attention_for_cpu(*arguments, **options)


def cpu_flash_attention_backward(*arguments: Any, **options: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Return the three gradients, from the output's gradient, the query, key, value, output and log-sum-exp."""
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(*arguments, **options)


def flash_attention_forward(*arguments: Any, **options: Any) -> tuple[Tensor, ...]:
    """Run CUDA's variable-length FlashAttention. Its first two results are the output and the log-sum-exp.

    It takes a query, key and value of [tokens, heads, size], the bounds of the query and of the key sequences, and
    the length of the longest of each.
    """
    return torch.ops.aten._flash_attention_forward(*arguments, **options)


def flash_attention_backward(*arguments: Any, **options: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Return the three gradients of `flash_attention_forward`, which ran without dropout.

    It takes the output's gradient, the query, key, value, output and log-sum-exp, and then the bounds and lengths.
    """
    query = arguments[1]
    no_dropout_state = torch.zeros(2, dtype=torch.uint64, device=query.device)
    return torch.ops.aten._flash_attention_backward(
        *arguments, dropout_p=0.0, rng_state=no_dropout_state, unused=query.new_empty(0), **options
    )


def with_cast_parameters(module: torch.nn.Module, dtype: torch.dtype) -> torch.nn.Module:
    """Return a shallow copy of a module whose own parameters are casts, through which the gradient flows."""
    cast: Any = copy.copy(module)
    cast._parameters = {name: weight.to(dtype) for name, weight in module.named_parameters(recurse=False)}
    return cast
