import random
from contextlib import closing

import pytest

from clawtree.actors.buffer.buffer import BufferStatus
from clawtree.core.storage.run_folder import RunFolder
from clawtree.jobs.reporting.health import Health
from clawtree.jobs.reporting.metrics_logger import TrainingLogger


def series(steps=60, **changes):
    """A noisy, healthy run. Each change is a function of the step, and `None` leaves its key out."""
    draws = random.Random(0)
    for step in range(1, steps + 1):
        line = {
            "step": step,
            "reward": draws.uniform(0.2, 0.8),
            "signal_fraction": draws.choice([0, 0.25, 0.5, 0.75, 1]),
            "logprob_gap": 10 ** draws.uniform(-7, -4.5),
            "truncated_fraction": draws.uniform(0, 0.2),
            "harness/a/prefix_lost": draws.uniform(0, 0.05),
            "time/wait_s": draws.uniform(10, 200),
            "time/train_s": 30,
            "time/push_s": 5,
            **{f"tokens/{layout}": 9 for layout in ("calls", "chains", "forest")},
        }
        line |= {key: change(step) for key, change in changes.items()}
        yield {key: value for key, value in line.items() if value is not None}


DEMO_REWARDS = [0.03, 0.12, 0.25, 0.12, 0.42, 0.42, 0.7, 0.47, 0.8, 0.7, 0.62, 0.75, 0.93, 0.8]
RAMBLES = {
    "truncated_fraction": lambda step: 0.85,
    "truncated_reward": lambda step: 0.1,
    "reward": lambda step: DEMO_REWARDS[min(step, 14) - 1],
}
LONG_CALLS = {"tokens/calls": lambda step: 100e6, "tokens/forest": lambda step: 6e6}


def warnings_of(lines):
    health = Health()
    return [warning for line in lines for warning in health.examine(line)]


def from_step(first, sick, healthy):
    return lambda step: sick if step >= first else healthy


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"logprob_gap": lambda step: 0.01 + 0.005 * (step % 3)},
        {"logprob_gap": lambda step: 5e-4 if step == 30 else 0.0},
        {"truncated_fraction": lambda step: 0.9 / step},
        RAMBLES,
        RAMBLES | {"reward": lambda step: step / 20 if step % 5 else None},
        {"time/wait_s": lambda step: 5000 if step % 10 == 1 else 20},
        {"time/wait_s": lambda step: 9, "time/train_s": lambda step: 0.1, "time/push_s": lambda step: 0.1},
        {"signal_fraction": lambda step: 0, "value_loss": lambda step: 0.2},
        {"cache_hit_rate": lambda step: 0},
        LONG_CALLS | {"cache_hit_rate": lambda step: 0.88},
        dict.fromkeys(["truncated_fraction", "harness/a/prefix_lost", "signal_fraction"], lambda step: None),
    ],
    ids=[
        *(
            "plain",
            "bfloat16",
            "spike",
            "learns-brevity",
            "rambles-and-learns",
            "hinted",
            "slow-starts",
            "quick-steps",
            "ppo",
        ),
        *("short-prompts", "cached", "older-format"),
    ],
)
def test_a_healthy_run_stays_quiet(changes):
    assert warnings_of(series(**changes)) == []


FLAT = {"signal_fraction": lambda step: 0}


@pytest.mark.parametrize(
    ("changes", "name", "step", "words"),
    [
        (FLAT | {"reward": lambda step: 0}, "no_reward_variance", 5, "easier tasks"),
        (FLAT | {"reward": lambda step: 1}, "no_reward_variance", 5, "harder ones"),
        ({"signal_fraction": from_step(20, 0, 1)}, "no_reward_variance", 29, "its verifier"),
        (FLAT | {"reward": lambda step: 0, "value_loss": lambda step: 0.1}, "no_reward_variance", 5, "never scores"),
        ({"logprob_gap": from_step(10, 5e-4, 2e-6)}, "rising_logprob_gap", 11, "from 2.0e-06 to 5.0e-04"),
        ({"logprob_gap": lambda step: 0.0115 + 0.002 * step}, "rising_logprob_gap", 22, "learner.lr"),
        ({"truncated_fraction": from_step(10, 0.4, 0)}, "truncated_replies", 14, "40% of the replies"),
        (RAMBLES | {"truncated_reward": lambda step: 0}, "truncated_replies", 5, "85% of the replies"),
        (RAMBLES | {"reward": lambda step: 0.2}, "truncated_replies", 10, "85% of the replies"),
        (RAMBLES | {"truncated_fraction": from_step(20, 0.4, 0)}, "truncated_replies", 24, "40% of the replies"),
        ({"harness/b/prefix_lost": lambda step: 0.9 if step % 4 == 0 else None}, "broken_prefix", 12, "harness b "),
        (LONG_CALLS | {"cache_hit_rate": from_step(10, 0.4, 0.9)}, "cache_misses", 11, "each token 10 times"),
        ({"time/wait_s": from_step(10, 665, 20)}, "starved_learner", 12, "95% of the time"),
    ],
)
def test_a_trouble_is_told_once_with_its_fix(changes, name, step, words):
    (warning,) = warnings_of(series(**changes))
    assert warning["name"] == name and words in warning["text"]
    assert warning["step"] == step


def test_a_trouble_is_told_again_only_after_a_long_absence():
    sick = {*range(1, 9), *range(12, 20), *range(50, 60)}
    found = warnings_of(series(truncated_fraction=lambda step: float(step in sick)))
    assert [(warning["step"], warning["last_step"]) for warning in found] == [(5, 19), (54, 59)]


def test_each_harness_is_told_of():
    found = warnings_of(series(**{f"harness/{name}/prefix_lost": lambda step: 1 for name in "ab"}))
    assert [warning["text"].split()[2] for warning in found] == ["a", "b"]


def test_warnings_are_logged_kept_and_rewound(tmp_path, monkeypatch):
    logged, lines = [], list(series(8, truncated_fraction=lambda step: 1))
    monkeypatch.setattr(
        "clawtree.jobs.reporting.metrics_logger.log.warning", lambda text, *values: logged.append(text % values)
    )

    def run_from(start):
        with RunFolder(tmp_path, "train") as folder, closing(TrainingLogger(folder, start)) as logger:
            earlier = [dict(warning) for warning in logger.summary["warnings"]]
            for line in lines[start:]:
                logger.record_step(line, BufferStatus())
            return earlier, folder.read_summary()["warnings"]

    _, (warning,) = run_from(0)
    assert logged == [f"Warning at step 5: {warning['text']}"] and set(warning) == {"name", "step", "last_step", "text"}
    assert run_from(6) == ([warning | {"last_step": 6}], [warning]) and len(logged) == 1
    assert run_from(4) == ([], [warning]) and len(logged) == 2
