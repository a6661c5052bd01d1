"""What lets the code around CUDA's attention kernels run on a CPU."""

from contextlib import contextmanager
from itertools import pairwise

import pytest
import torch
from torch.nn.attention import flex_attention

from clawtree.trainer.attention import flex


def _attend(query, key, value, causal, scale, window_left=-1):
    """One sequence, as [tokens, heads, size]. The last query lines up with the last key."""
    key, value = (tensor.float().repeat_interleave(query.shape[1] // key.shape[1], dim=1) for tensor in (key, value))
    scores = torch.einsum("qhd,khd->hqk", query.float(), key) * scale
    distance = torch.arange(len(key) - len(query), len(key))[:, None] - torch.arange(len(key))
    if causal:
        scores = scores.masked_fill(distance < 0, -torch.inf)
    if window_left >= 0:
        scores = scores.masked_fill(distance > window_left, -torch.inf)
    return scores, key, value


def _sequences(query, key, value, bounds_q, bounds_k, longest_q, longest_k, used=None):
    """Check what `mha_varlen_fwd` does, and return each sequence's queries and keys."""
    indices = [bounds_q, bounds_k] + ([] if used is None else [used])
    assert all(each.dtype == torch.int32 and each.is_contiguous() for each in indices)
    assert all(each.dim() == 3 and each.stride(-1) == 1 and each.dtype == query.dtype for each in (query, key, value))
    lengths = bounds_k.diff() if used is None else used
    assert len(bounds_q) == len(bounds_k) == len(lengths) + 1 and bounds_q[-1] == len(query)
    assert (longest_q, longest_k) == (bounds_q.diff().max(), lengths.max())
    keys = [slice(start, start + length) for start, length in zip(bounds_k.tolist(), lengths.tolist(), strict=False)]
    return [(slice(*queries), each) for queries, each in zip(pairwise(bounds_q.tolist()), keys, strict=True)]


def _forward(query, key, value, bounds_q, bounds_k, longest_q, longest_k, dropout, causal, debug, *, scale, **options):
    assert options.keys() <= {"seqused_k", "window_size_left", "window_size_right"} and not dropout
    left, right = options.get("window_size_left", -1), options.get("window_size_right", -1)
    assert right <= 0
    output, lse = torch.empty_like(query), torch.empty(query.shape[1], len(query))
    for at, keys in _sequences(query, key, value, bounds_q, bounds_k, longest_q, longest_k, options.get("seqused_k")):
        scores, _, values = _attend(query[at], key[keys], value[keys], causal or right == 0, scale, left)
        output[at] = torch.einsum("hqk,khd->qhd", scores.softmax(-1), values)
        lse[:, at] = scores.logsumexp(-1)
    return output, lse, *(torch.empty(0) for _ in range(3))


def _backward(grad, query, key, value, output, lse, *arguments, scale):
    *lengths, dropout, causal, _, _ = arguments
    assert lse.is_contiguous() and lse.shape == (query.shape[1], len(query)) and not dropout
    query_grad, key_grad, value_grad = map(torch.empty_like, (query, key, value))
    for at, keys in _sequences(query, key, value, *lengths):
        scores, all_keys, values = _attend(query[at], key[keys], value[keys], causal, scale)
        weights, given = (scores - lse[:, at, None]).exp(), grad[at].float()
        centred = torch.einsum("qhd,khd->hqk", given, values) - (given * output[at]).sum(-1).T[..., None]
        score_grad = weights * centred * scale
        query_grad[at] = torch.einsum("hqk,khd->qhd", score_grad, all_keys)
        for total, left, right in ((key_grad, score_grad, query[at].float()), (value_grad, weights, given)):
            total[keys] = torch.einsum("hqk,qhd->khd", left, right).unflatten(1, (key.shape[1], -1)).sum(2)
    return query_grad, key_grad, value_grad


@contextmanager
def flash_on_the_cpu(forward=_forward, backward=_backward):
    """Register plain products as the CPU kernels of FlashAttention's operators, under PyTorch's own schemas."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", forward, "CPU")
        library.impl("_flash_attention_backward", backward, "CPU")
        yield


@contextmanager
def flex_on_the_cpu(queries=32, keys=64, block=8):
    """Run the real FlexAttention, traced as for a GPU, on PyTorch's reference operators. Yield the traced graphs.

    Those operators hold all scores, so the tiles are small. They have a backward run, unlike the compiled CPU kernel,
    for whose sake PyTorch refuses CPU tensors that need a gradient.
    """
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compile = torch.compile
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(flex_attention, "_validate_device", lambda *_: None)
        patch.setattr(flex, "TILE_QUERIES", queries)
        patch.setattr(flex, "TILE_KEYS", keys)
        patch.setattr(flex, "BLOCK", block)
        with pytest.MonkeyPatch.context() as briefly:
            briefly.setattr(torch, "compile", lambda function, **options: compile(function, backend=backend, **options))
            traced = flex.compiled_attention.__wrapped__()
        patch.setattr(flex, "compiled_attention", lambda: traced)
        torch.compiler.reset()
        yield graphs
    torch.compiler.reset()
