"""Running a network over a forest, pass by pass: its outputs at the targets, and the gradient of a loss over them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clawtree.trainer.attention.tree_attention import TreeAttention
from clawtree.trainer.forest.forest import Forest
from clawtree.trainer.forest.partition import plan_chains, plan_forest
from clawtree.trainer.forest.passes import Pass, agree, traverse
from clawtree.trainer.model.head import Head
from clawtree.trainer.model.image_features import ImageFeatures
from clawtree.trainer.model.loading import hidden_states, text_config
from clawtree.trainer.model.policy import PolicyModel

PASS_TOKENS = {"cpu": 4096, "cuda": 16384}
PARITY_WIDTHS = 6
"""Attention costs a token as much as its other work at a depth of about this many times the model's width."""

Loss = Callable[[Tensor, Tensor], Tensor]
"""From the indices of some targets and the head's outputs for them, to their share of the loss."""


@dataclass(frozen=True)
class _Open:
    rows: np.ndarray
    attend: TreeAttention | None
    targets: Tensor
    outputs: Tensor


class ForestExecutor:
    """Every rank is given the whole forest, computes its own part, and returns the outputs of all."""

    def __init__(
        self,
        network: PolicyModel,
        head: Head,
        pass_tokens: int | None = None,
        replay: bool = False,
        features: ImageFeatures | None = None,
    ) -> None:
        self.network = network
        self._features = features
        self.passes = 0
        """Forward runs so far, the empty ones included."""
        self._head = head
        self._pass_tokens = pass_tokens or PASS_TOKENS[network.placement.device]
        self._replay = replay

    @torch.no_grad()
    def evaluate(self, forest: Forest) -> Tensor:
        return self._walk(forest, None)

    def backward(self, forest: Forest, loss: Loss) -> Tensor:
        """Add the gradient of the loss to the weights'. Return what `evaluate` would."""
        # Autocast keeps its cast weights until its outermost context ends, so the open passes share one copy.
        with torch.autocast(self.network.placement.device, enabled=False):
            return self._walk(forest, loss)

    def plans(self, forest: Forest) -> list[list[Pass]]:
        """One for each rank."""
        depths, ends, ranks = forest.depths.numpy(), forest.subtree_end.numpy(), self.network.placement.ranks.size
        if self.network.fallback_reason:
            return plan_chains(depths, ranks)
        parity = PARITY_WIDTHS * text_config(self.network.model).hidden_size
        return plan_forest(depths, ends, ranks, self._pass_tokens, parity)

    def _walk(self, forest: Forest, loss: Loss | None) -> Tensor:
        if forest.media and not self._features:
            raise ValueError("the forest holds media, and this model reads only text")
        ranks = self.network.placement.ranks
        stack: list[_Open] = []
        results: Tensor | None = None
        for current, forward in traverse(agree(self.plans(forest))[ranks.rank]):
            if forward:
                stack.append(self._forward(forest, current, stack))
                if results is None:
                    results = stack[-1].outputs.new_zeros(len(forest.targets.rows), stack[-1].outputs.shape[1])
                results[stack[-1].targets] = stack[-1].outputs.detach()
                continue
            if loss:
                self._route(forest, stack[-1].rows)  # Layers that recompute route again.
                loss(stack[-1].targets, stack[-1].outputs).backward()
            stack.pop()
        assert results is not None
        return ranks.sum(results)

    def _forward(self, forest: Forest, current: Pass, above: list[_Open]) -> _Open:
        self.passes += 1
        model, target_rows = self.network.model, forest.targets.rows.numpy()
        owned = np.zeros(len(forest.tokens), bool)
        owned[current.rows[current.rows >= current.first_own]] = True
        targets = np.flatnonzero(owned[target_rows])
        # An empty pass computes the forest's first token, for no target.
        rows, above = (current.rows, above) if len(current.rows) else (np.zeros(1, np.int64), [])
        attend = None
        if not self.network.fallback_reason:
            attend = TreeAttention(
                forest.depths.numpy(),
                forest.subtree_end.numpy(),
                rows,
                above=[each.attend for each in above if each.attend],
                keep=bool(current.children),
                kernels=self.network.kernels,
            )
        sight = self._features.at(rows, forest.media, forest.images) if self._features else None

        def compute() -> Tensor:
            hidden = hidden_states(model, forest.tokens[rows], forest.positions[:, rows], attend, sight)
            places = torch.from_numpy(np.searchsorted(rows, target_rows[targets]))
            masks = forest.targets.masks and forest.targets.masks.at(targets)
            return self._head(model, hidden, places, forest.targets.tokens[targets], masks)

        self._route(forest, rows)
        outputs = self.network(compute)
        return _Open(rows, attend if len(current.rows) else None, torch.from_numpy(targets).to(outputs.device), outputs)

    def _route(self, forest: Forest, rows: np.ndarray) -> None:
        routing = forest.routing.of(rows) if self._replay and forest.routing else None
        self.network.routers.replay(routing, self.network.placement.device)
