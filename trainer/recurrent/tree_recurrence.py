"""The recurrent layers in one pass over a forest: each branch starts from the state behind its parent.

A pass's rows are cut into segments wherever a branch starts, in this pass or in one below it. Take a pass that holds
`a a`, continued by both `b b` and `c`, while a later pass continues the first `b`:

    row      a a b b c
    segment  0 0 1 2 3
    level    0 0 1 2 1

A level's segments run together. As with keys and values (attention/tree_attention.py), autograd never links two
passes. This pass keeps the state behind segment 1 detached, the later pass adds its gradient to it, and this pass's
backward run starts from that sum.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clawtree.trainer.forest.forest import Forest
from clawtree.trainer.forest.offload import to_device, to_host
from clawtree.trainer.recurrent.recurrences import Recurrence, Segment


@dataclass(frozen=True)
class _Layout:
    """A pass's segments. Each list but `levels` has one entry per segment."""

    lengths: list[int]
    parents: list[int]
    """The row before each segment's first, or -1 at a root."""
    last_rows: list[int]
    levels: list[list[int]]
    continued: list[int]
    """The rows from which a later pass goes on."""


class TreeRecurrence:
    """The states of one pass, which every recurrent layer of the model calls.

    `above` are the open passes that hold the ancestors of its `rows`. `below` are the rows of the passes under it.
    """

    def __init__(
        self, forest: Forest, rows: np.ndarray, above: Sequence["TreeRecurrence"], below: Sequence[np.ndarray]
    ) -> None:
        self._forest = forest
        self._rows = rows
        self._above = list(above)
        self._below = below
        self._held: dict[Hashable, dict[int, _HeldState]] = {}
        """The state behind each continued row, by layer."""

    def __call__(self, key: Hashable, recurrence: Recurrence, inputs: Sequence[Tensor]) -> Tensor:
        layout = self._layout
        held = {row: state for source in self._above for row, state in source._held.get(key, {}).items()}
        states = {row: held[row].inherited() for row in sorted(held.keys() & layout.parents)}
        pieces = list(zip(*(each.split(layout.lengths) for each in inputs), strict=True))
        outputs = {}
        for level in layout.levels:
            parents = [layout.parents[index] for index in level]
            starts = [None if parent < 0 else states[parent] for parent in parents]
            segments = [Segment(pieces[index], start) for index, start in zip(level, starts, strict=True)]
            for index, result in zip(level, recurrence.run(segments), strict=True):
                outputs[index] = result.output
                states[layout.last_rows[index]] = result.state
        output = torch.cat([outputs[index] for index in range(len(pieces))])
        if not layout.continued:
            return output
        handed_on = [states[row] for row in layout.continued]
        if key not in self._held:  # Activation checkpointing runs a layer twice.
            self._held[key] = dict(zip(layout.continued, map(_HeldState, handed_on), strict=True))
        return _HandOver.apply(output, list(self._held[key].values()), *handed_on)

    @cached_property
    def _layout(self) -> _Layout:
        """Made on first use, since most models have no recurrent layer."""
        rows = self._rows
        all_parents = self._forest.parents
        parents = all_parents[rows]
        continued = np.intersect1d(rows, all_parents[np.concatenate([rows[:0], *self._below])])
        follows = np.append(False, parents[1:] == rows[:-1])
        branches_off = np.isin(rows, np.concatenate([parents[~follows], continued]))
        starts = np.flatnonzero(~follows | np.roll(branches_off, 1))
        stops = np.append(starts[1:], len(rows))
        segment_parents = parents[starts].tolist()
        last_rows = rows[stops - 1].tolist()

        levels: list[list[int]] = []
        level_behind: dict[int, int] = {}
        for index, parent in enumerate(segment_parents):
            level = level_behind.get(parent, 0)
            if level == len(levels):
                levels.append([])
            levels[level].append(index)
            level_behind[last_rows[index]] = level + 1
        return _Layout((stops - starts).tolist(), segment_parents, last_rows, levels, continued.tolist())


class _HeldState:
    """A state from which later passes start, and the sum of their gradients.

    Both wait in the host's memory. A state is as large as thousands of tokens' keys and values, and a rollout in which
    every turn is a leaf holds one for each turn.
    """

    def __init__(self, state: Tensor) -> None:
        self.device = state.device
        self.value = to_host(state)
        self.grad: Tensor | None = None
        self._needs_grad = state.requires_grad

    def inherited(self) -> Tensor:
        return _Inherit.apply(torch.empty(0, device=self.device, requires_grad=self._needs_grad), self)


class _Inherit(torch.autograd.Function):
    """A held state on the device, whose gradient is added to its sum. `anchor` only makes autograd come by."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, held: _HeldState) -> Tensor:
        ctx.held = held
        return to_device(held.value, held.device)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, None]:
        held = ctx.held
        total = grads[0].float()
        if held.grad is not None:
            total = total + to_device(held.grad, held.device)
        held.grad = to_host(total)
        return None, None


class _HandOver(torch.autograd.Function):
    """The identity on a layer's output, whose backward run also gives the final states their summed gradients.

    As part of the output's own path, it runs while FSDP has the layer's weights gathered.
    """

    @staticmethod
    def forward(ctx: Any, output: Tensor, held: list[_HeldState], *states: Tensor) -> Tensor:
        ctx.held = held
        return output.view_as(output)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        sums = [None if held.grad is None else to_device(held.grad, held.device) for held in ctx.held]
        return grads[0], None, *sums
