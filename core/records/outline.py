"""A rollout without its calls: all that the buffer and a resume need to know of it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from clawtree.core.records.rollout import Call, Label, Phase, Rollout, leaves, sampled_tokens, sampled_versions
from clawtree.core.records.routed_experts import RoutedExperts


class Place(NamedTuple):
    """The place of a whole rollout in the log."""

    segment: int
    offset: int
    is_apart: bool = True
    """Whether the segment is one of `rollouts/calls/`. Before version 5 of the log, none was."""


@dataclass(kw_only=True)
class Outline:
    """A rollout's identity and outcome, with counts in place of its calls. The first fields are those of `Rollout`."""

    id: str
    task: str
    harness: str
    phase: Phase
    group: int
    member: int
    version: int
    score: float | None
    fault: str | None
    end: str
    detail: str
    wall_s: float
    notes: str
    hint: float = 0.0
    hint_source: str = ""
    replayed: int = 0
    mismatch: str = ""
    fork_of: str = ""

    call_count: int
    leaf_count: int
    reply_tokens: int
    labels: list[Label]
    """The distinct labels of its calls, but for those whose whole reply a hint gave."""
    sampled_versions: list[int]
    """The policy versions that sampled any of its tokens, in rising order."""
    is_cut: bool
    """Whether a reply reached its token limit."""
    has_steps: bool
    """Whether it has a GUI agent's steps."""
    media: list[str] = field(default_factory=list)
    """The hashes of the images that the model saw."""
    place: Place | None = None
    """The whole rollout's place, once it is on the disk."""
    experts: list[RoutedExperts] = field(default_factory=list)
    """The experts that a mixture of experts chose, call by call, or nothing if none were recorded.
    The log does not store them, so they wait here for the learner."""

    def stand_in(self) -> Rollout:
        """Return the rollout as far as the outline knows it: with one empty call, which counts all sampled tokens."""
        calls = [Call(reply_tokens=self.reply_tokens)]
        return Rollout(**{name: getattr(self, name) for name in _SHARED_FIELDS}, calls=calls)


_SHARED_FIELDS = [name for name in Outline.__dataclass_fields__ if name in Rollout.__dataclass_fields__]


def outline_of(rollout: Rollout, place: Place | None = None) -> Outline:
    calls = rollout.calls
    return Outline(
        **{name: getattr(rollout, name) for name in _SHARED_FIELDS},
        call_count=len(calls),
        leaf_count=len(leaves(calls)),
        reply_tokens=sampled_tokens(rollout),
        labels=sorted({call.label for call in calls if call.reply or not call.given}),
        sampled_versions=sampled_versions(rollout),
        is_cut=any(call.finish == "length" for call in calls),
        has_steps=any(call.step for call in calls),
        media=sorted({media.hash for call in calls for media in call.media}),
        place=place,
        experts=[call.experts for call in calls] if any(call.experts for call in calls) else [],
    )
