"""Saying in plain words what is wrong with a run. Each check is a pure function of its metric lines so far."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from statistics import fmean, median
from typing import Any

Lines = Sequence[Mapping[str, Any]]
Findings = Iterator[tuple[str, str]]
"""Each finding's subject, which is empty where a check has only one, and its text."""

WINDOW = 5
SHORT_WINDOW = 3
LONG_WINDOW = 10
MIN_SIGNAL = 0.1
"""The least share of groups that should have any reward variance."""
GAP_GROWTH = 3
HARMLESS_GAP = 1e-4
"""The log-probability gap that float32 rounding alone can reach."""
MAX_TRUNCATED = 0.25
MIN_GAIN = 0.1
"""The rise in the mean score by which a run counts as learning."""
MAX_PREFIX_LOST = 0.5
MAX_RECOMPUTED = 4
"""How often the engines may compute each token. Weight syncs and untrained calls account for some of it."""
HARMLESS_TOKENS = 1_000_000
MAX_WAITING = 0.9
HARMLESS_WAIT_S = 60
QUIET_STEPS = 20
"""How long a problem must be gone before it is reported again."""


def no_reward_variance(lines: Lines) -> Findings:
    """Find that nearly all groups have zero variance. A few steps may by chance, so the window grows with the run."""
    window = min(max(len(lines), WINDOW), LONG_WINDOW)
    recent = _last(lines, window, "signal_fraction")
    if not recent:
        return
    signal = fmean(line["signal_fraction"] for line in recent)
    rewards = [line["reward"] for line in recent if "reward" in line] or [0.0]  # A wholly hinted step has none.
    reward = fmean(rewards)
    has_critic = any("value_loss" in line for line in recent)  # It compares across groups, too.
    if signal >= MIN_SIGNAL or (has_critic and len(set(rewards)) > 1):
        return
    if reward <= 0.1:
        hints = "" if any("hints/fraction" in line for line in recent) else "set rollouts.hints=true, "
        fix = (
            f"The model almost never scores: read some rollouts, add easier tasks, {hints}or start with `clawtree sft`."
        )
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
    """Find that the engine's and the learner's log-probabilities have drifted apart since the first steps."""
    first = lines[: min(WINDOW, max(len(lines) - SHORT_WINDOW, 0))]
    if len(first) < SHORT_WINDOW:
        return
    before = median(line["logprob_gap"] for line in first)
    now = median(line["logprob_gap"] for line in lines[-SHORT_WINDOW:])
    if now > max(GAP_GROWTH * before, HARMLESS_GAP):
        text = (
            f"The log-probability gap between engine and learner has risen from {before:.1e} to {now:.1e}, and the "
            "run stops at learner.max_logprob_gap. The policy may be diverging: lower learner.lr. "
            "With a mixture of experts, keep learner.replay_experts on."
        )
        yield "", text


def truncated_replies(lines: Lines) -> Findings:
    """Find that many replies keep being cut off. One step proves nothing, since a model may soon learn to be brief."""
    shares = [line["truncated_fraction"] for line in _last(lines, WINDOW, "truncated_fraction")]
    if shares and min(shares) > MAX_TRUNCATED and not _learns_despite_truncation(lines):
        text = (
            f"{fmean(shares):.0%} of the replies are cut off at a token limit, so their actions may be lost. Raise "
            "sampling.max_tokens or context in a new run.dir. If the replies repeat themselves, lower learner.lr."
        )
        yield "", text


def _learns_despite_truncation(lines: Lines) -> bool:
    """Tell whether the cuts do no harm, as with an untrained model that rambles on behind its action.

    Replies were cut off from the start, their rollouts still score, and the score rises once it has had time to.
    """
    first = lines[:WINDOW]
    recent = lines[-WINDOW:]
    from_the_start = all(line.get("truncated_fraction", 0) > MAX_TRUNCATED for line in first)
    still_score = any(line.get("truncated_reward", 0) > 0 for line in recent)
    gain = fmean(line.get("reward", 0) for line in recent) - fmean(line.get("reward", 0) for line in first)
    return from_the_start and still_score and (len(lines) < 2 * WINDOW or gain > MIN_GAIN)


def broken_prefix(lines: Lines) -> Findings:
    """Find each harness that rewrites its history, so that its turns share no prefix."""
    for key in lines[-1]:
        if not (key.startswith("harness/") and key.endswith("/prefix_lost")):
            continue
        recent = _last(lines, SHORT_WINDOW, key)
        if not recent:
            continue
        share = median(line[key] for line in recent)
        if share > MAX_PREFIX_LOST:
            harness = key.removeprefix("harness/").removesuffix("/prefix_lost")
            text = (
                f"The harness {harness} rewrites its history: {share:.0%} of a turn's tokens are not the start "
                "of the next turn, so the engine and the learner compute them again. Training stays exact, but "
                "is slower. Keep the system prompt, the tools and old messages unchanged; a time in the prompt "
                "is the usual cause."
            )
            yield harness, text


def cache_misses(lines: Lines) -> Findings:
    """Find a KV cache that is too small. With a large one, engines compute about as many tokens as the forest has."""
    recent = _last(lines, SHORT_WINDOW, "cache_hit_rate")
    if not recent:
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
    """Find that the learner spends nearly all its time waiting for rollouts."""
    recent = _last(lines, WINDOW, "time/wait_s")
    if not recent:
        return
    wait_s = median(line["time/wait_s"] for line in recent)
    work_s = median(line["time/train_s"] + line["time/push_s"] for line in recent)
    if wait_s <= HARMLESS_WAIT_S:
        return
    share = wait_s / (wait_s + work_s)
    if share > MAX_WAITING:
        text = (
            f"The learner waits for rollouts {share:.0%} of the time, {wait_s:.0f} s a step. Raise "
            "rollouts.concurrency, and algorithm.max_staleness so that more groups may run ahead. "
            "If the engines are what is busy, raise engine.count."
        )
        yield "", text


def useless_hints(lines: Lines) -> Findings:
    """Find that hinted groups fail even with most of a success given, or that their hints are not played."""
    recent = _last(lines, WINDOW, "hints/reward")
    if not recent:
        return
    unplayed = fmean(line["hints/unplayed_fraction"] for line in recent)
    if unplayed > 0.5:
        text = (
            f"{unplayed:.0%} of the hinted rollouts were given no token, since their hints do not fit the harness's "
            "requests. Take rollouts.hints_from from a run with the same tools, or set rollouts.hints=false."
        )
        yield "", text
    elif all(line["hints/share"] > 0.75 and line["hints/reward"] <= 0.1 for line in recent):
        text = (
            "Rollouts fail even when most of a known success is given. Check that the successes fit within "
            "harness.max_turns and sampling.max_tokens, and that the verifier accepts them."
        )
        yield "", text


CHECKS: list[Callable[[Lines], Findings]] = [
    no_reward_variance,
    rising_logprob_gap,
    truncated_replies,
    broken_prefix,
    cache_misses,
    starved_learner,
    useless_hints,
]


class Health:
    """The checks over one run. The same lines always give the same warnings, so a resume finds its earlier ones."""

    def __init__(self) -> None:
        self._lines: list[Mapping[str, Any]] = []
        self._latest: dict[tuple[str, str], dict[str, Any]] = {}
        """The latest warning of each check and subject."""

    def examine(self, line: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return the warnings that are new with this step's line. Each one's `last_step` moves on while it holds."""
        self._lines.append(line)
        step = line["step"]
        warnings = []
        for check in CHECKS:
            for subject, text in check(self._lines):
                problem = (check.__name__, subject)
                if problem not in self._latest or step - self._latest[problem]["last_step"] > QUIET_STEPS:
                    self._latest[problem] = {"name": check.__name__, "step": step, "text": text}
                    warnings.append(self._latest[problem])
                self._latest[problem]["last_step"] = step
        return warnings


def _last(lines: Lines, count: int, key: str) -> Lines:
    """Return the last `count` lines that have the key, or none while there are fewer."""
    found = list(islice((line for line in reversed(lines) if key in line), count))
    return found if len(found) == count else []
