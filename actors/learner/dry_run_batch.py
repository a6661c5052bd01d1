"""The made-up batch of `train --check`, which takes every learner worker to its peak memory.

The planner holds at most the longest path and one pass. So each worker gets a trunk of nearly the whole context,
with short branches at its end that fill two passes. The second of these runs when every gradient exists.
"""

import math
import random

from clawtree.core.records.rollout import Call, Group, Rollout
from clawtree.core.records.tokens import floats, ints

BRANCHES_PER_PASS = 16


def dry_run_groups(
    context: int, pass_tokens: int, workers: int, vocabulary: int, version: int, chains: bool = False
) -> list[Group]:
    """Return one group, which no minibatch divides. Each rollout's last call fills the context.

    Set `chains` for a model that trains on merged chains, where each branch costs a pass of full length.
    """
    draws = random.Random(0)
    branch_rows = max(min(pass_tokens, context) // BRANCHES_PER_PASS, 1)
    branches = 1 if chains else max(pass_tokens // branch_rows, 1)
    trunk_tokens = context - branch_rows - 1  # A reply's last token takes no row.

    def sampled(call: Call, first: int, length: int) -> Call:
        """Give a call a reply, which its first token keeps from merging with its siblings'."""
        call.reply = ints([first % vocabulary, *draws.choices(range(vocabulary), k=length - 1)])
        call.logprobs = floats([-math.log(vocabulary)]) * length
        call.versions = ints([version]) * length
        return call

    group: Group = []
    for worker in range(workers):
        trunk = sampled(Call(added=ints([worker % vocabulary])), 0, trunk_tokens - 1)
        for score in (0, 1):  # Equal scores would give no gradient.
            firsts = range(score * branches, (score + 1) * branches)
            ends = [sampled(Call(parent=0, shared=trunk_tokens), first, branch_rows + 1) for first in firsts]
            group.append(Rollout(id=str(len(group)), task="dry-run", harness="", calls=[trunk, *ends], score=score))
    return [group]
