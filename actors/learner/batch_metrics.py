"""What a line of metrics.jsonl says about a batch's rollouts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress, pairwise
from statistics import fmean
from typing import get_args

from clawtree.actors.learner.hint_metrics import describe_hints
from clawtree.core.records.outcomes import SCORED_ENDS
from clawtree.core.records.rollout import Call, Group, Label, Rollout, anchor_groups, call_media, call_tokens
from clawtree.core.records.tokens import common_prefix
from clawtree.trainer.settings import AlgorithmSettings


def describe_batch(groups: Sequence[Group], algorithm: AlgorithmSettings) -> dict[str, float]:
    """Return the metrics of a batch's rollouts. `signal_fraction` is the share of groups that give a gradient."""
    return {
        **_describe(groups),
        "signal_fraction": fmean(not algorithm.has_zero_variance(group) for group in groups),
        **_describe_harnesses(groups),
        **_describe_anchors(groups),
        **describe_hints(groups),
    }


def prefix_lost(rollouts: Sequence[Rollout]) -> float:
    """Return the share of a turn's tokens that the main agent's next turn does not begin with."""
    lost = 0
    total = 0
    for rollout in rollouts:
        for before, after in _successive_turns(rollout.calls):
            lost += _lost_between(rollout.calls, before, after)
            total += rollout.calls[before].length
    return lost / total if total else 0.0


def _successive_turns(calls: Sequence[Call]) -> Iterator[tuple[int, int]]:
    """Yield the indices of each two successive turns of the main agent.

    Pairs across a compaction are left out, as are those of a GUI agent, whose history is a sliding window.
    """
    for before, after in pairwise(index for index, call in enumerate(calls) if call.label in ("main", "summary")):
        if calls[before].label == calls[after].label == "main" and not calls[after].step:
            yield before, after


def _lost_between(calls: Sequence[Call], before: int, after: int) -> int:
    """Count the tokens of one call that a later one does not begin with. Dropping an old image counts as 0."""
    kept = calls[after].shared
    if calls[after].parent != before:
        kept = common_prefix(call_tokens(calls, before), call_tokens(calls, after))
    lost = calls[before].length - kept
    if lost and any(image.start + image.length > kept for image in call_media(calls, before)):
        return 0
    return lost


def _describe(groups: Sequence[Group]) -> dict[str, float]:
    rollouts = [rollout for group in groups for rollout in group]
    labels = Counter(call.label for rollout in rollouts for call in rollout.calls)
    cuts = [sum(call.label == "main" and call.finish == "length" for call in each.calls) for each in rollouts]
    cut_scores = [rollout.score or 0.0 for rollout in compress(rollouts, cuts)]
    ends = Counter(rollout.end for rollout in rollouts)
    own_scores = [rollout.score or 0.0 for rollout in rollouts if not rollout.hint]
    return {
        **({"reward": fmean(own_scores)} if own_scores else {}),
        "rollouts": len(rollouts),
        "reply_length": fmean(len(call.reply) for rollout in rollouts for call in rollout.calls),
        "truncated_fraction": sum(cuts) / max(labels["main"], 1),
        **({"truncated_reward": fmean(cut_scores)} if cut_scores else {}),
        "turns": fmean(len(rollout.calls) for rollout in rollouts),
        **{f"calls/{label}": labels[label] for label in get_args(Label)},
        **{f"end/{reason}": ends[reason] / len(rollouts) for reason in SCORED_ENDS},
    }


def _describe_anchors(groups: Sequence[Group]) -> dict[str, float]:
    sizes = [len(same_anchor) for group in groups for same_anchor in anchor_groups(group)]
    if not sizes:
        return {}
    turns = sum(call.label == "main" for group in groups for rollout in group for call in rollout.calls)
    return {
        "anchors/mean_size": fmean(sizes),
        "anchors/max_size": max(sizes),
        "anchors/matched_fraction": sum(size for size in sizes if size > 1) / turns,
    }


def _describe_harnesses(groups: Sequence[Group]) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for harness in sorted({group[0].harness for group in groups}):
        its_groups = [group for group in groups if group[0].harness == harness]
        own = _describe(its_groups)
        names = [name for name in ("reward", "rollouts", "turns", "reply_length") if name in own]
        metrics |= {f"harness/{harness}/{name}": own[name] for name in names}
        metrics[f"harness/{harness}/prefix_lost"] = prefix_lost([rollout for group in its_groups for rollout in group])
    return metrics
