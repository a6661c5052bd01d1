"""Which calls, and which rollouts, are trained on."""

from dataclasses import replace

from clawtree.core.records.outline import Outline
from clawtree.core.records.rollout import Call, Rollout
from clawtree.trainer.settings import AlgorithmSettings


def selected(rollout: Rollout, settings: AlgorithmSettings) -> list[bool]:
    """Return, for each call, whether its label is one of `algorithm.labels`."""
    labels = settings.labels
    return [call.label in labels for call in rollout.calls]


def is_trainable(rollout: Outline, settings: AlgorithmSettings) -> bool:
    """Tell whether a rollout can be trained on. One that cannot must stay out of its group's baseline too."""
    has_too_many_leaves = settings.max_leaves is not None and rollout.leaf_count > settings.max_leaves
    return any(label in settings.labels for label in rollout.labels) and not has_too_many_leaves


def with_selected_replies(rollout: Rollout, settings: AlgorithmSettings) -> Rollout:
    """Return a copy of a rollout in which only the selected calls have replies."""
    calls = [
        call if is_selected else _as_context(call)
        for call, is_selected in zip(rollout.calls, selected(rollout, settings), strict=True)
    ]
    return replace(rollout, calls=calls)


def _as_context(call: Call) -> Call:
    """Move a call's reply into its prompt, where later calls may still build on it."""
    return replace(
        call,
        added=call.added + call.reply,
        reply=call.reply[:0],
        logprobs=call.logprobs[:0],
        versions=call.versions[:0],
        masks=None,
    )
