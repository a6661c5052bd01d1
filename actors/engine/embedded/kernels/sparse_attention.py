"""Attention of single queries to their own slots of the KV cache, as two sparse products on a CPU.

Each pair of a query head and a key is one entry of a sparse matrix over the whole cache. So a step takes as many calls
for a hundred sequences as for one, and no key or value is copied.
"""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


class SparseAttention:
    """The attention of a fixed list of queries, of which each sees one range of slots."""

    def __init__(self, seen: Sequence[range], query_heads: int, key_heads: int, slots: int) -> None:
        starts = torch.tensor([each.start for each in seen])
        counts = torch.tensor([len(each) for each in seen]).repeat(query_heads)
        key_head = torch.arange(query_heads) // (query_heads // key_heads)
        offsets = torch.arange(int(counts.max()))
        is_seen = offsets < counts[:, None]
        self._columns = ((key_head[:, None] * slots + starts).reshape(-1, 1) + offsets)[is_seen]
        self._bounds = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        self._places = is_seen.flatten().nonzero()[:, 0]
        """Where each entry lies in `_logits`."""
        self._logits = torch.full(is_seen.shape, -torch.inf)
        """One row for each head's query, padded to the longest."""
        with warnings.catch_warnings(action="ignore"):  # PyTorch calls its CSR layout a beta.
            self._pattern = torch.sparse_csr_tensor(
                self._bounds,
                self._columns,
                torch.zeros(len(self._columns)),
                size=(len(counts), key_heads * slots),
                check_invariants=False,
            )

    def __call__(self, query: Tensor, cached: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        """Return the output and the log-sum-exp. `query` is [1, heads, queries, size], and `cached` a cache layer."""
        keys, values = cached.flatten(1, 2)
        scores = torch.sparse.sampled_addmm(self._pattern, query.flatten(0, 2), keys.T, alpha=scale).values()
        logits = self._logits.put_(self._places, scores)
        weights = logits.softmax(-1)
        lse = logits.amax(-1) - weights.amax(-1).log()  # `logsumexp` is slow on the padding's -inf.
        output = embedding_bag(
            self._columns, values, self._bounds[:-1], mode="sum", per_sample_weights=weights.take(self._places)
        )
        return output.view(query.shape), lse.view(query.shape[:3])
