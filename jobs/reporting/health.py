"""Saying in plain words what is wrong with a run. Each check is a pure function of its metric lines so far."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from statistics import fmean, median
from typing import Any

Lines = Sequence[Mapping[str, Any]]
Findings = Iterator[tuple[str, str]]
"""What each is about, where a check has several subjects, and its text."""

WINDOW = 5
SHORT_WINDOW = 3
LONG_WINDOW = 10
MIN_SIGNAL = 0.1
GAP_GROWTH = 3
HARMLESS_GAP = 1e-4
"""Float32 rounding wanders below it."""
MAX_TRUNCATED = 0.25
MAX_PREFIX_LOST = 0.5
MAX_RECOMPUTED = 4
"""A push and the calls that do not train account for some."""
HARMLESS_TOKENS = 1_000_000
MAX_WAITING = 0.9
HARMLESS_WAIT_S = 60
QUIET_STEPS = 20
"""A trouble is told again only after it has been gone for so long."""


def no_reward_variance(lines: Lines) -> Findings:
    """Steps with few groups are often flat by chance, so it looks further back once it can."""
    if not (recent := _last(lines, min(max(len(lines), WINDOW), LONG_WINDOW), "signal_fraction")):
        return
    signal, reward = (fmean(line[key] for line in recent) for key in ("signal_fraction", "reward"))
    has_critic = any("value_loss" in line for line in recent)  # It compares across groups, too.
    if signal >= MIN_SIGNAL or (has_critic and len({line["reward"] for line in recent}) > 1):
        return
    if reward <= 0.1:
        fix = "The model almost never scores: read some rollouts, add easier tasks, or start with `clawtree sft`."
    elif 0.9 <= reward <= 1:
        fix = "The model has mastered these tasks: give it harder ones, or stop."
    else:
        fix = (
            "Each task keeps getting the same score. If `entropy` has collapsed, lower learner.lr or raise "
            "sampling.temperature; otherwise check that its verifier tells attempts apart."
        )
    found = f"In the last {len(recent)} steps, {1 - signal:.0%} of the groups gave all their rollouts the same score"
    yield "", f"{found}, so there is almost nothing to learn from. The mean score is {reward:.2f}. {fix}"


def rising_logprob_gap(lines: Lines) -> Findings:
    first = lines[: min(WINDOW, max(len(lines) - SHORT_WINDOW, 0))]
    if len(first) < SHORT_WINDOW:
        return
    before, now = (median(line["logprob_gap"] for line in part) for part in (first, lines[-SHORT_WINDOW:]))
    if now > max(GAP_GROWTH * before, HARMLESS_GAP):
        text = (
            f"The log-probability gap between engine and learner has risen from {before:.1e} to {now:.1e}, and the "
            "run stops at learner.max_logprob_gap. The policy may be diverging: lower learner.lr. "
            "With a mixture of experts, keep learner.replay_experts on."
        )
        yield "", text


def truncated_replies(lines: Lines) -> Findings:
    """A model often learns to be brief within its first steps."""
    shares = [line["truncated_fraction"] for line in _last(lines, WINDOW, "truncated_fraction")]
    if shares and min(shares) > MAX_TRUNCATED:
        text = (
            f"{fmean(shares):.0%} of the replies are cut off at a token limit, so their actions may be lost. Raise "
            "sampling.max_tokens or context in a new run.dir. If the replies repeat themselves, lower learner.lr."
        )
        yield "", text


def broken_prefix(lines: Lines) -> Findings:
    for key in lines[-1]:
        if key.startswith("harness/") and key.endswith("/prefix_lost"):
            harness, recent = key.removeprefix("harness/").rpartition("/")[0], _last(lines, SHORT_WINDOW, key)
            if recent and (share := median(line[key] for line in recent)) > MAX_PREFIX_LOST:
                text = (
                    f"The harness {harness} rewrites its history: {share:.0%} of a turn's tokens are not the start "
                    "of the next turn, so the engine and the learner compute them again. Training stays exact, but "
                    "is slower. Keep the system prompt, the tools and old messages unchanged; a time in the prompt "
                    "is the usual cause."
                )
                yield harness, text


def cache_misses(lines: Lines) -> Findings:
    """The forest holds each token once, so an engine with a large enough cache computes about as many."""
    if not (recent := _last(lines, SHORT_WINDOW, "cache_hit_rate")):
        return
    computed = median((1 - line["cache_hit_rate"]) * line["tokens/calls"] for line in recent)
    needed = median(line["tokens/forest"] for line in recent)
    if computed > max(MAX_RECOMPUTED * needed, HARMLESS_TOKENS):
        text = (
            f"Only {median(line['cache_hit_rate'] for line in recent):.0%} of the prompt tokens come from the engines' "
            f"prefix caches, so they compute each token {computed / needed:.0f} times. The KV cache is too small for "
            "the rollouts in flight: lower rollouts.concurrency, or raise engine.count or engine.cache_gb."
        )
        yield "", text


def starved_learner(lines: Lines) -> Findings:
    if not (recent := _last(lines, WINDOW, "time/wait_s")):
        return
    wait_s = median(line["time/wait_s"] for line in recent)
    work_s = median(line["time/train_s"] + line["time/push_s"] for line in recent)
    if wait_s > HARMLESS_WAIT_S and (share := wait_s / (wait_s + work_s)) > MAX_WAITING:
        text = (
            f"The learner waits for rollouts {share:.0%} of the time, {wait_s:.0f} s a step. Raise "
            "rollouts.concurrency, and algorithm.max_staleness so that more groups may run ahead. "
            "If the engines are what is busy, raise engine.count."
        )
        yield "", text


CHECKS: list[Callable[[Lines], Findings]] = [
    no_reward_variance,
    rising_logprob_gap,
    truncated_replies,
    broken_prefix,
    cache_misses,
    starved_learner,
]


class Health:
    """The same lines always give the same warnings, so a resumed run finds its earlier ones again."""

    def __init__(self) -> None:
        self._lines: list[Mapping[str, Any]] = []
        self._last_seen: dict[tuple[str, str], int] = {}

    def examine(self, line: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return the warnings that are new with this step's line."""
        self._lines.append(line)
        step, warnings = line["step"], []
        for check in CHECKS:
            for subject, text in check(self._lines):
                trouble = check.__name__, subject
                if trouble not in self._last_seen or step - self._last_seen[trouble] > QUIET_STEPS:
                    warnings.append({"name": check.__name__, "step": step, "text": text})
                self._last_seen[trouble] = step
        return warnings


def _last(lines: Lines, count: int, key: str) -> Lines:
    """The last `count` lines that have the key, or none while there are fewer."""
    found = list(islice((line for line in reversed(lines) if key in line), count))
    return found if len(found) == count else []
