"""Which calls, and which rollouts, are trained on."""

from dataclasses import replace

from clawtree.core.records.rollout import Rollout, leaves
from clawtree.trainer.settings import AlgorithmSettings


def selected(rollout: Rollout, settings: AlgorithmSettings) -> list[bool]:
    labels = settings.labels
    return [call.label in labels for call in rollout.calls]


def is_trainable(rollout: Rollout, settings: AlgorithmSettings) -> bool:
    """One that is not must stay out of its group's baseline too."""
    too_bushy = settings.max_leaves is not None and len(leaves(rollout.calls)) > settings.max_leaves
    return any(selected(rollout, settings)) and not too_bushy


def with_selected_replies(rollout: Rollout, settings: AlgorithmSettings) -> Rollout:
    """The replies of the other calls become plain context, which later calls may still build on."""
    calls = [
        call
        if trained
        else replace(
            call,
            added=call.added + call.reply,
            reply=call.reply[:0],
            logprobs=call.logprobs[:0],
            versions=call.versions[:0],
            masks=None,
        )
        for call, trained in zip(rollout.calls, selected(rollout, settings), strict=True)
    ]
    return replace(rollout, calls=calls)
