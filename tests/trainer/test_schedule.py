import pytest

from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from tests.support.records import make_call, make_rollout


@pytest.mark.parametrize(
    ("name", "schedule", "expected"),
    [
        ("grpo", "constant", [0.5, 1, 1, 1, 1, 1]),
        ("grpo", "linear", [0.5, 1, 1, 0.7, 0.4, 0.1]),
        ("grpo", "Cosine", [0.5, 1, 1, 0.775, 0.325, 0.1]),
        ("ppo", "linear", [0, 0.5, 1, 1, 0.55, 0.1]),
    ],
)
def test_each_steps_learning_rate(tiny_model, name, schedule, expected):
    learner = LearnerSettings(lr=1e-3, warmup_steps=2, schedule=schedule)
    trainer = Trainer(tiny_model, AlgorithmSettings(name, max_staleness=9, value_warmup=1), learner, steps=6)
    group = [make_rollout([make_call([5, 6], [token])], score=9.0 - token) for token in (8, 9)]
    assert [trainer.step([group]).metrics["lr"] * 1e3 for _ in range(6)] == pytest.approx(expected)
