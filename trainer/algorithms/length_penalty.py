"""The length penalty: what a rollout loses for the tokens that it sampled.

It is a share of the rollout's own score, so one that scores 0 loses nothing, and giving up early never pays.
"""

from clawtree.core.records.rollout import Group, sampled_tokens

PER_TOKENS = 1000


def length_penalties(group: Group, share: float) -> list[float]:
    """Return each rollout's penalty, where every `PER_TOKENS` tokens cost `share` of what is left of its score."""
    lengths = [sampled_tokens(rollout) for rollout in group]
    kept = [(1 - share) ** (length / PER_TOKENS) for length in lengths]
    return [abs(rollout.score or 0.0) * (1 - own) for rollout, own in zip(group, kept, strict=True)]
