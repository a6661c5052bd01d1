"""What a line of metrics.jsonl says about a batch's hints."""

from collections.abc import Sequence
from statistics import fmean

from clawtree.core.records.rollout import Group


def describe_hints(groups: Sequence[Group]) -> dict[str, float]:
    """Return the metrics of the hinted rollouts, if there are any. No other metric counts their scores."""
    hinted = [rollout for group in groups for rollout in group if rollout.hint]
    if not hinted:
        return {}
    given = [sum(call.given for call in rollout.calls) for rollout in hinted]
    return {
        "hints/reward": fmean(rollout.score or 0.0 for rollout in hinted),
        "hints/share": fmean(rollout.hint for rollout in hinted),
        "hints/given_tokens": fmean(given),
        "hints/unplayed_fraction": fmean(not count for count in given),
    }
