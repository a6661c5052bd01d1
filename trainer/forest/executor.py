"""Running a model over a forest, pass by pass: its outputs at the targets, and the gradient of a loss over them.

A *pass* is one micro-batch: some rows of the forest, which run forward together and later backward together. Take a
prompt P with two replies, A and B, cut into three passes (passes.py):

    step          open passes  what happens
    P forward     P            P keeps its keys and values
    A forward     P A          A attends to P's keys and to its own
    A backward    P            the loss on A's targets adds to the weights' gradient, and to that of P's keys and values
    B forward     P B
    B backward    P            as for A
    P backward                 the loss on P's own targets, and all that A and B have added, flow back through P

So P is computed once, A and B are never in memory together, and the gradient is that of the two sequences P A and P B.
A recurrent layer's state is handed down, and its gradient back, as the keys and values are.
"""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clawtree.trainer.attention.tree_attention import TreeAttention
from clawtree.trainer.forest.forest import Forest
from clawtree.trainer.forest.offload import saving_on_host
from clawtree.trainer.forest.partition import plan_chains, plan_forest
from clawtree.trainer.forest.passes import Pass, PassBudget, scored_rows, traverse
from clawtree.trainer.model.head import Head
from clawtree.trainer.model.image_features import ImageFeatures
from clawtree.trainer.model.loading import hidden_states, text_config
from clawtree.trainer.model.packing import has_scans
from clawtree.trainer.model.policy import PolicyModel
from clawtree.trainer.recurrent.recurrences import SEGMENTS_PER_PASS
from clawtree.trainer.recurrent.tree_recurrence import TreeRecurrence

log = logging.getLogger(__name__)

BREAK_EVEN_WIDTHS = 6
"""The attention break-even length, as a multiple of the model's width. At about that depth, attention costs a token
as much as all its other work."""

Loss = Callable[[Tensor, Tensor], Tensor]
"""A function from the indices of some targets and the head's outputs for them to their share of the loss."""


@dataclass(frozen=True)
class _OpenPass:
    """A pass that has run forward, and not yet backward."""

    rows: np.ndarray
    attend: TreeAttention | None
    recur: TreeRecurrence | None
    resident_rows: int
    """How many rows it keeps on the device."""
    targets: Tensor
    outputs: Tensor


class ForestExecutor:
    """Runs one model, with one head, over forests.

    Every rank is given the whole forest, computes its own part, and returns the outputs of all.
    """

    def __init__(
        self,
        network: PolicyModel,
        head: Head,
        budget: PassBudget,
        replay: bool = False,
        features: ImageFeatures | None = None,
    ) -> None:
        self.network = network
        self._features = features
        self.passes = 0
        """The number of forward runs so far, the empty ones included."""
        self._head = head
        self._budget = budget
        self._replay = replay

    @torch.no_grad()
    def evaluate(self, forest: Forest) -> Tensor:
        """Return the head's outputs, shaped [targets, outputs]."""
        return self._run(forest, None)

    def backward(self, forest: Forest, loss: Loss) -> Tensor:
        """Add the gradient of the loss to the weights'. Return what `evaluate` would."""
        # Autocast keeps its cast weights until its outermost context ends, so the open passes share one copy.
        with torch.autocast(self.network.placement.device, enabled=False):
            return self._run(forest, loss)

    def plans(self, forest: Forest) -> list[list[Pass]]:
        """Return each rank's passes."""
        depths = forest.depths.numpy()
        ranks = self.network.placement.ranks.size
        if self.network.fallback_reason:
            return plan_chains(depths, ranks)
        break_even = BREAK_EVEN_WIDTHS * text_config(self.network.model).hidden_size
        return plan_forest(depths, forest.subtree_end.numpy(), ranks, self._pass_tokens(depths), break_even)

    def _pass_tokens(self, depths: np.ndarray) -> int:
        if not has_scans(text_config(self.network.model)):
            return self._budget.pass_tokens
        leaves = 1 + int(np.count_nonzero(np.diff(depths) != 1))
        return min(self._budget.pass_tokens, SEGMENTS_PER_PASS * len(depths) // (2 * leaves))

    def _run(self, forest: Forest, loss: Loss | None) -> Tensor:
        if forest.media and not self._features:
            raise ValueError("the forest holds media, and this model reads only text")
        ranks = self.network.placement.ranks
        passes_before = self.passes
        stack: list[_OpenPass] = []
        results: Tensor | None = None
        plans = self.plans(forest)
        scored = scored_rows(plans, len(forest.tokens))
        # No local variable names an open pass, so that popping one frees its activations at once.
        for current, forward in traverse(plans[ranks.rank]):
            if forward:
                stack.append(self._forward(forest, current, scored[current], stack))
                if results is None:
                    results = stack[-1].outputs.new_zeros(len(forest.targets.rows), stack[-1].outputs.shape[1])
                results[stack[-1].targets] = stack[-1].outputs.detach()
                continue
            if loss:
                self._replay_experts(forest, stack[-1].rows)  # Layers that recompute their activations route again.
                loss(stack[-1].targets, stack[-1].outputs).backward()
            stack.pop()
        assert results is not None
        log.debug("Rank %d ran %d passes over %d tokens", ranks.rank, self.passes - passes_before, len(forest.tokens))
        return ranks.sum(results)

    def _forward(self, forest: Forest, current: Pass, scored: np.ndarray, above: list[_OpenPass]) -> _OpenPass:
        self.passes += 1
        model = self.network.model
        target_rows = forest.targets.rows.numpy()
        owned = np.zeros(len(forest.tokens), bool)
        owned[scored] = True
        targets = np.flatnonzero(owned[target_rows])
        rows = current.rows
        if not len(rows):  # An empty pass computes the forest's first token, for no target.
            rows = np.zeros(1, np.int64)
            above = []
        below = current.rows_below() if len(current.rows) else []
        on_host = bool(below) and self._budget.offloads(len(rows), sum(each.resident_rows for each in above))
        attend = None
        recur = None
        if not self.network.fallback_reason:
            attend = TreeAttention(
                forest.depths.numpy(),
                forest.subtree_end.numpy(),
                rows,
                above=[each.attend for each in above if each.attend],
                keep=bool(below),
                kernels=self.network.kernels,
                on_host=on_host,
            )
            recur = TreeRecurrence(forest, rows, [each.recur for each in above if each.recur], below)
        images = self._features.at(rows, forest.media, forest.images) if self._features else None

        def compute() -> Tensor:
            hidden = hidden_states(model, forest.tokens[rows], forest.positions[:, rows], attend, images, recur)
            places = torch.from_numpy(np.searchsorted(rows, target_rows[targets]))
            masks = forest.targets.masks and forest.targets.masks.at(targets)
            return self._head(model, hidden, places, forest.targets.tokens[targets], masks, not current.children)

        self._replay_experts(forest, rows)
        with saving_on_host() if on_host else nullcontext():
            outputs = self.network(compute)
        return _OpenPass(
            rows=rows,
            attend=attend if below else None,
            recur=recur if below else None,
            resident_rows=0 if on_host else len(current.rows),
            targets=torch.from_numpy(targets).to(outputs.device),
            outputs=outputs,
        )

    def _replay_experts(self, forest: Forest, rows: np.ndarray) -> None:
        routing = forest.routing.of(rows) if self._replay and forest.routing else None
        self.network.routers.replay(routing, self.network.placement.device)
