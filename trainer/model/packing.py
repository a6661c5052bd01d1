"""Finding out, by running it, whether a model computes the same when many sequences share one row."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from clawtree.core.errors import require
from clawtree.trainer.attention.scores import Scores, dense_attention
from clawtree.trainer.model.loading import (
    PACKED,
    UnpackableError,
    decode,
    hidden_states,
    logits_of,
    set_attention,
    text_config,
)
from clawtree.trainer.recurrent.recurrences import Recurrence, Segment
from clawtree.trainer.transformers_internals import attention_implementation, route_recurrent_layers

ATTENTION_LAYERS = ("full_attention", "sliding_attention")
SCAN_LAYERS = ("linear_attention", "mamba", "hybrid")
"""The kinds of layer that convolve and then scan. A `hybrid` one also attends."""
PACKABLE_LAYERS = (*ATTENTION_LAYERS, *SCAN_LAYERS, "conv", "mlp", "moe")
_PROBE_TOKENS = 8
_PROBE_CUT = 5


def has_scans(config: Any) -> bool:
    """Tell whether a text model has layers whose state is a matrix per head."""
    return any(kind in SCAN_LAYERS for kind in getattr(config, "layer_types", None) or [])


@torch.no_grad()
def choose_attention(model: Any) -> str | None:
    """Switch to `PACKED` attention if the model then computes the same. Otherwise return why it does not.

    The test compares a sequence that is packed behind another with the model's own output for it alone. It fails for
    a scan that recurrences.py lacks, two attentions in one layer, and a window that the layers do not pass on.
    """
    config = text_config(model)
    if getattr(config, "attn_logit_softcapping", None):
        set_attention(model, "eager")  # The others leave the cap out.
    native = attention_implementation(config)
    row = _probe_row(model)
    alone = row[_PROBE_TOKENS:]
    positions = torch.arange(_PROBE_TOKENS)[None]
    expected = model(alone[None].to(model.device), use_cache=False).logits[0].float().log_softmax(-1)

    require(
        _agrees(model, hidden_states(model, alone, positions, None), expected),
        f"the model ({config.model_type}) changes its logits in a way that Clawtree does not know; use another family",
    )
    kinds = list(getattr(config, "layer_types", None) or [])
    if others := set(kinds) - set(PACKABLE_LAYERS):
        return f"it has {' and '.join(sorted(others))} layers"
    set_attention(model, PACKED)
    route_recurrent_layers(model)
    probe = _TwoSequences()
    try:
        hidden = hidden_states(model, row, positions.repeat(1, 2), probe, recur=probe.recur)
        same = _agrees(model, hidden[_PROBE_TOKENS:], expected)
    except UnpackableError:
        same = False
    windowed = "sliding_attention" in kinds if kinds else bool(getattr(config, "sliding_window", None))
    every_layer_attends = ["full_attention"] * config.num_hidden_layers
    if same and probe.windowed == windowed and probe.reached(kinds or every_layer_attends):
        return None
    set_attention(model, native)
    return "its layers compute something else on packed sequences"


@torch.no_grad()
def decodes_with_cache(model: Any) -> bool:
    """Tell whether the model computes the same with transformers' own KV cache as on a whole sequence."""
    row = _probe_row(model)
    positions = torch.arange(len(row))[None]
    expected = logits_of(model, hidden_states(model, row, positions, None)).log_softmax(-1)
    cache = None
    hidden = []
    try:
        for part in torch.arange(len(row)).split([len(row) - 4, 1, 1, 1, 1]):
            output = decode(model, row[part], positions[:, part], None, cache=cache, use_cache=True)
            cache = output.cache
            hidden.append(output.last_hidden_state[0, -1])
    except Exception:  # Each family that keeps its state otherwise fails in its own way.
        return False
    return _agrees(model, torch.stack(hidden), expected[-len(hidden) :])


def _probe_row(model: Any) -> Tensor:
    draws = torch.Generator().manual_seed(0)
    return torch.randint(text_config(model).vocab_size, (2 * _PROBE_TOKENS,), generator=draws)


def _agrees(model: Any, hidden: Tensor, logprobs: Tensor) -> bool:
    """Tell whether hidden states give these log-probabilities, to within rounding."""
    gap = (logits_of(model, hidden).log_softmax(-1) - logprobs).abs().mean()
    return bool(gap < (1e-3 if hidden.dtype == torch.float32 else 0.25))


class _TwoSequences:
    """Attention and states for one sequence packed behind another. A layer that mixes elsewhere lets the first leak."""

    def __init__(self) -> None:
        self._attending: list[int] = []
        self._states: list[Hashable] = []
        self.windowed = False

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scores: Scores) -> Tensor:
        self._attending.append(layer)
        self.windowed |= bool(scores.window)
        index = torch.arange(2 * _PROBE_TOKENS, device=query.device)
        distance = index[:, None] - index
        together = index[:, None] // _PROBE_TOKENS == index // _PROBE_TOKENS
        seen = together & (distance >= 0) & (distance < (scores.window or _PROBE_TOKENS))
        return dense_attention(query, key, value, seen, scores).to(value.dtype)

    def recur(self, key: Hashable, recurrence: Recurrence, inputs: Sequence[Tensor]) -> Tensor:
        """Run the second sequence in two segments, so that a state is handed on."""
        self._states.append(key)
        lengths = [_PROBE_TOKENS, _PROBE_CUT, _PROBE_TOKENS - _PROBE_CUT]
        other, head, tail = zip(*(each.split(lengths) for each in inputs), strict=True)
        results = recurrence.run([Segment(other, None), Segment(head, None)])
        results += recurrence.run([Segment(tail, results[-1].state)])
        return torch.cat([result.output for result in results])

    def reached(self, kinds: Sequence[str]) -> bool:
        """Tell whether each layer did here, once, all that its kind does.

        Keys and states are kept by the layer's index. And a scan that went its own way might leak too little to show
        beside the rounding of bfloat16.
        """
        attending = [layer for layer, kind in enumerate(kinds) if kind in (*ATTENTION_LAYERS, "hybrid")]
        states = [(layer, "convolution", 0) for layer, kind in enumerate(kinds) if kind in (*SCAN_LAYERS, "conv")]
        states += [(layer, "scan", 0) for layer, kind in enumerate(kinds) if kind in SCAN_LAYERS]
        return self._attending == attending and len(self._states) == len(states) and set(self._states) == set(states)
