"""Training on replies that were sampled under token masks."""

import random

import numpy as np
import pytest

from clawtree.core.records.token_masks import FORCED, TokenMasks, compress_mask
from clawtree.core.records.tokens import ints
from clawtree.trainer.batch import build_batch
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from tests.support.models import VOCABULARY
from tests.support.objective import gradient_error
from tests.support.records import make_call, make_rollout, random_groups


def mask_of(tokens):
    return compress_mask(np.packbits(np.isin(np.arange(VOCABULARY), tokens), bitorder="little").tobytes())


def forced_call(added, reply, **fields):
    return make_call(added, reply, logprob=0.0, masks=TokenMasks([], ints([FORCED] * len(reply))), **fields)


@pytest.mark.parametrize(("seed", "name"), [(0, "grpo"), (1, "grpo"), (2, "gspo"), (3, "ppo")])
def test_the_gradient_is_that_of_the_masked_policy(tiny_model, seed, name):
    """Each group has two rollouts with equal tokens, so some rows are scored under several masks."""
    draws = random.Random(seed)
    groups = random_groups(draws)
    for call in (call for group in groups for rollout in group for call in rollout.calls if draws.random() < 0.7):
        table = [mask_of([2, 3, 4, *draws.sample(range(VOCABULARY), count)]) for count in (0, 5, 200)]
        call.masks = TokenMasks(table, ints(draws.randrange(FORCED, len(table)) for _ in call.reply))
    assert gradient_error(tiny_model, seed, name, groups=groups) < 1e-4


def test_forced_tokens_neither_hide_nor_dilute_a_rollouts_other_replies():
    honest = [make_call([1], [2, 3])]
    padded = [*honest, forced_call([4], [5] * 100, parent=0, shared=3)]
    group = [make_rollout(padded, score=0), make_rollout(honest, score=1)]
    batch = build_batch([group], AlgorithmSettings())
    assert batch.advantages_or_returns.tolist() == pytest.approx([-1, -1, 1, 1], abs=1e-4)
    assert batch.weights.tolist() == [0.25] * 4


def test_a_rollout_of_forced_tokens_alone_stays_in_its_groups_baseline():
    group = [make_rollout([forced_call([1], [2, 3])], score=0), make_rollout([make_call([1], [4])], score=1)]
    batch = build_batch([group], AlgorithmSettings())
    assert batch.forest.targets.tokens.tolist() == [4]
    assert batch.advantages_or_returns.tolist() == pytest.approx([1], abs=1e-4)


@pytest.mark.filterwarnings("ignore:var... degrees of freedom")
@pytest.mark.parametrize("name", ["grpo", "gspo", "ppo"])
def test_a_batch_of_forced_tokens_alone_is_counted_and_moves_no_weight(tiny_model, name):
    settings = LearnerSettings(epochs=2, weight_decay=0)
    trainer = Trainer(tiny_model, AlgorithmSettings(name, value_warmup=0), settings)
    before = {key: weight.clone() for key, weight in trainer.weights()}
    result = trainer.step([[make_rollout([forced_call([1], [2, 3])], score=score) for score in (0, 1)]])
    assert [result.metrics[f"tokens/{kind}"] for kind in ("forced", "masked", "trained")] == [4, 0, 0]
    assert all(weight.equal(before[key]) for key, weight in trainer.weights())
