"""Seeded random rollouts. A vocabulary of a few tokens makes shared prefixes and equal replies common."""

from copy import deepcopy

from clawtree.core.records.rollout import Call, Rollout, call_tokens
from clawtree.core.records.tokens import floats, ints
from clawtree.trainer.forest.forest import build_forest


def make_call(added, reply, version=0, logprob=-1.0, **fields):
    logprobs, versions = floats([logprob] * len(reply)), ints([version] * len(reply))
    return Call(added=ints(added), reply=ints(reply), logprobs=logprobs, versions=versions, **fields)


def make_rollout(calls=(), **fields):
    return Rollout(**{"id": "r", "task": "t", "harness": "h", "calls": list(calls)} | fields)


def random_rollout(draws, preamble):
    def tokens(least, most):
        return [draws.randrange(2, 5) for _ in range(draws.randint(least, most))]

    calls = [make_call(preamble + tokens(0, 3), tokens(1, 4))]
    for _ in range(draws.randint(0, 4)):
        parent = draws.randrange(len(calls))
        length = len(call_tokens(calls, parent))
        shared = length if draws.random() < 0.6 else draws.randint(1, length)
        calls.append(make_call(tokens(0, 5), tokens(1, 4), parent=parent, shared=shared))
    for call in calls:
        call.logprobs = floats(draws.uniform(-9, -3) for _ in call.reply)
    return make_rollout(calls, score=draws.random())


def forest_of_paths(paths):
    return build_forest([make_rollout([make_call(path, [0])]) for path in paths])


def random_forest(draws, stretch=1):
    """Deep, wide and lopsided trees. Each token is repeated `stretch` times."""
    paths = [[]]
    for _ in range(draws.randint(1, 25)):
        start = draws.choice([paths[-1], draws.choice(paths)])
        start = start[: draws.choice([len(start), max(len(start) - 2, 0), draws.randint(0, len(start))])]
        paths.append(start + [draws.randrange(3) for _ in range(draws.randint(1, 12))])
    return forest_of_paths([[token for token in path for _ in range(stretch)] for path in paths[1:]])


def random_groups(draws):
    preambles = [[draws.randrange(2, 300) for _ in range(draws.randint(1, 12))] for _ in range(2)]
    groups = []
    for _ in range(draws.randint(1, 3)):
        preamble = draws.choice(preambles)
        group = [random_rollout(draws, preamble) for _ in range(draws.randint(2, 3))]
        group.append(make_rollout(deepcopy(group[0].calls), score=draws.random()))
        groups.append(group)
    if draws.random() < 0.4:
        groups.append([make_rollout(random_rollout(draws, preambles[0]).calls, score=0.1) for _ in range(3)])
    return groups
