"""The steps by which a hybrid model mixes tokens outside of attention, each as a function of inputs and a state.

All that a *recurrence* needs of the tokens before it is a state of fixed size. For a convolution that is its last few
inputs, and for a scan one matrix per head. So a sequence can be cut anywhere into *segments*, each of which starts from
the final state of the one before, and several branches can start from the same state. The arithmetic is transformers'.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

DELTA_CHUNK = 64
SEGMENTS_PER_PASS = 256
"""Each segment of the running layer holds several copies of a state, so a bushy forest gets smaller passes."""
REFERENCE_TOKENS = 512
"""The most tokens in one call of a scan's reference code, whose backward run takes time quadratic in the length."""


class Segment(NamedTuple):
    """Consecutive tokens of one path, with the state before them. A path's first segment has none."""

    inputs: Sequence[Tensor]
    """The recurrence's inputs for these tokens, each shaped [tokens, ...]."""
    state: Tensor | None


class Result(NamedTuple):
    """A segment's output, shaped [tokens, ...], and the state behind its last token."""

    output: Tensor
    state: Tensor


class Recur(Protocol):
    """What a caller gives to every recurrent layer: it knows how the row divides into segments, and their states."""

    def __call__(self, key: Hashable, recurrence: "Recurrence", inputs: Sequence[Tensor]) -> Tensor:
        """Return the output for the whole row. `key` names the layer's state. All tensors are [tokens, ...]."""


class Recurrence(ABC):
    """One layer's convolution or scan."""

    longest_call: int | None = None

    @abstractmethod
    def _first_state(self, inputs: Sequence[Tensor]) -> Tensor:
        """Return the state at the start of a path, given a segment's inputs."""

    @abstractmethod
    def _advance(self, inputs: Sequence[Tensor], states: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs and the final states of a batch. Inputs and outputs are [batch, tokens, ...]."""

    def run(self, segments: Sequence[Segment]) -> list[Result]:
        """Run segments that do not depend on each other. Those of equal length, as in decoding, make one batch."""
        by_length = defaultdict(list)
        for index, segment in enumerate(segments):
            by_length[len(segment.inputs[0])].append(index)
        results: dict[int, Result] = {}
        for indices in by_length.values():
            results.update(zip(indices, self._run_batch([segments[index] for index in indices]), strict=True))
        return [results[index] for index in range(len(segments))]

    def _run_batch(self, segments: Sequence[Segment]) -> list[Result]:
        inputs = [_stacked(parts) for parts in zip(*(segment.inputs for segment in segments), strict=True)]
        states = self._states(segments)
        length = self.longest_call or inputs[0].shape[1]
        outputs = []
        for piece in zip(*(each.split(length, dim=1) for each in inputs), strict=True):
            output, states = self._advance(piece, states)
            outputs.append(output)
        whole = outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)
        return list(map(Result, whole.unbind(), states.unbind()))

    def _states(self, segments: Sequence[Segment]) -> Tensor:
        return _stacked([self._first_state(each.inputs) if each.state is None else each.state for each in segments])


def _stacked(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0][None] if len(tensors) == 1 else torch.stack(list(tensors))


class Convolution(Recurrence):
    """A causal depthwise convolution, whose state is its last inputs. `convolve` takes [batch, channels, tokens]."""

    def __init__(self, layer: nn.Conv1d, convolve: Callable[[Tensor], Tensor]) -> None:
        self._tail = (layer.kernel_size[0] - 1) * layer.dilation[0]
        self._convolve = convolve

    def _first_state(self, inputs: Sequence[Tensor]) -> Tensor:
        return inputs[0].new_zeros(self._tail, inputs[0].shape[1])

    def _advance(self, inputs: Sequence[Tensor], states: Tensor) -> tuple[Tensor, Tensor]:
        (tokens,) = inputs
        joined = torch.cat([states.to(tokens.dtype), tokens], dim=1)
        output = self._convolve(joined.mT).mT
        return output[:, self._tail :], joined[:, tokens.shape[1] :]


class DeltaRule(Recurrence):
    """Gated DeltaNet's scan. Its inputs are the query, key, value, decay and beta.

    `chunked` and `stepwise` are transformers' two forms of it. With `packs`, they are flash-linear-attention's
    kernels, which take segments of any lengths in one call.
    """

    def __init__(self, chunked: Callable[..., Any], stepwise: Callable[..., Any], packs: bool) -> None:
        self._chunked = chunked
        self._stepwise = stepwise
        self._packs = packs
        self.longest_call = None if packs else REFERENCE_TOKENS

    def run(self, segments: Sequence[Segment]) -> list[Result]:
        lengths = [len(segment.inputs[0]) for segment in segments]
        if not self._packs or len(set(lengths)) == 1:
            return super().run(segments)
        inputs = [torch.cat(parts)[None] for parts in zip(*(segment.inputs for segment in segments), strict=True)]
        bounds = torch.tensor([0, *accumulate(lengths)])
        output, states = self._chunked(
            *inputs,
            initial_state=self._states(segments),
            output_final_state=True,
            cu_seqlens=bounds.to(inputs[0].device, non_blocking=True),
            cu_seqlens_cpu=bounds,
        )
        return list(map(Result, output[0].split(lengths), states.unbind()))

    def _first_state(self, inputs: Sequence[Tensor]) -> Tensor:
        _, key, value, *_ = inputs
        return value.new_zeros(value.shape[1], key.shape[2], value.shape[2], dtype=torch.float32)

    def _advance(self, inputs: Sequence[Tensor], states: Tensor) -> tuple[Tensor, Tensor]:
        length = inputs[0].shape[1]
        if length == 1 and not torch.is_grad_enabled():  # The stepwise kernel has no backward run.
            return self._stepwise(*inputs, initial_state=states, output_final_state=True)
        chunk = DELTA_CHUNK if self._packs else min(length, DELTA_CHUNK)  # The reference code pads to a whole chunk.
        return self._chunked(*inputs, chunk_size=chunk, initial_state=states, output_final_state=True)


class Mamba2Scan(Recurrence):
    """Mamba2's selective scan. Its inputs are the values, the time steps, and the projections B and C.

    `scan` is transformers' chunked form, and `mixer` the layer that has its weights.
    """

    longest_call = 4 * REFERENCE_TOKENS

    def __init__(self, mixer: Any, scan: Callable[..., Any]) -> None:
        self._mixer = mixer
        self._scan = scan

    def _first_state(self, inputs: Sequence[Tensor]) -> Tensor:
        mixer = self._mixer
        return inputs[0].new_zeros(mixer.num_heads, mixer.head_dim, mixer.ssm_state_size, dtype=torch.float32)

    def _advance(self, inputs: Sequence[Tensor], states: Tensor) -> tuple[Tensor, Tensor]:
        mixer = self._mixer
        values, steps, into_state, out_of_state = inputs
        # A short segment is padded to a whole chunk, and the GPU's kernel takes only powers of two from 16 on.
        chunk = min(mixer.chunk_size, max(1 << (values.shape[1] - 1).bit_length(), 16))
        output, states = self._scan(
            values.unflatten(2, (mixer.num_heads, -1)),
            steps,
            -mixer.A_log.float().exp(),
            into_state.unflatten(2, (mixer.n_groups, -1)),
            out_of_state.unflatten(2, (mixer.n_groups, -1)),
            chunk_size=chunk,
            D=mixer.D,
            dt_bias=mixer.dt_bias,
            dt_softplus=True,
            dt_limit=mixer.time_step_limit,
            initial_states=states,
            return_final_states=True,
        )
        return output.flatten(2), states
