"""Noticing that faults or crashes have become the rule. Each watch returns the reason to stop the run, or `None`."""

from collections import Counter, defaultdict, deque

from clawtree.core.records.outcomes import CRASHES
from clawtree.core.records.outline import Outline
from clawtree.core.records.rollout import Phase

MAX_LOST_TASKS = 16
MIN_WINDOW = 100
BAD_WINDOWS = 3
MIN_CRASHES = 16
MIN_CRASHED_TASKS = 8
_NOTHING_TO_TRAIN = "gave nothing to train on; see algorithm.labels and algorithm.max_leaves"


class LostTasks:
    """Tasks in a row whose rollouts used up their retries, or were of no use."""

    def __init__(self) -> None:
        self._groups: defaultdict[Phase, set[int]] = defaultdict(set)

    def clear(self) -> None:
        self._groups.clear()

    def settle(self, rollout: Outline, usable: bool) -> str | None:
        if rollout.fault == "worker":  # One death can take many groups at once.
            return None
        lost = self._groups[rollout.phase]
        if usable:
            lost.clear()
        else:
            lost.add(rollout.group)
        if len(lost) < MAX_LOST_TASKS:
            return None
        cause = f"faulted; {rollout.fault}: {rollout.detail}" if rollout.fault else _NOTHING_TO_TRAIN
        return f"{len(lost)} tasks in a row {cause}"


class FaultRate:
    """The share of training rollouts that fault, which must stay high for `BAD_WINDOWS` windows to stop a run.

    A window is twice the rollouts in flight, so that losing them all at once is not yet a rate.
    """

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._window = MIN_WINDOW
        self._tries = 0
        self._bad_windows = 0
        self._faults = Counter[str]()
        self._details: dict[str, str] = {}

    def count(self, rollout: Outline, in_flight: int) -> str | None:
        self._window = max(self._window, 2 * in_flight)
        self._tries += 1
        if rollout.fault:
            self._faults[rollout.fault] += 1
            self._details[rollout.fault] = rollout.detail
        if self._tries < self._window:
            return None
        tries = self._tries
        faults = self._faults
        self._tries = 0
        self._faults = Counter()
        if faults.total() > self._limit * tries:
            self._bad_windows += 1
        else:
            self._bad_windows = 0
        if self._bad_windows < BAD_WINDOWS:
            return None
        ((boundary, count),) = faults.most_common(1)
        return (
            f"the fault rate stays above rollouts.max_fault_rate={self._limit:g}: {faults.total()} of the last "
            f"{tries} rollouts faulted, {count} of them at {boundary}: {self._details[boundary]}"
        )


class CrashRate:
    """The share of the latest scored rollouts on which a checker, a reward or another part crashed.

    A few fragile checkers fill the first groups easily, so a run stops before the window is full only for most tasks.
    """

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._latest: deque[tuple[str, bool]] = deque(maxlen=MIN_WINDOW)
        """The latest scored rollouts, as their task and whether they crashed."""

    def count(self, rollout: Outline) -> str | None:
        if rollout.score is None:
            return None
        self._latest.append((rollout.task, rollout.end in CRASHES))
        if rollout.end not in CRASHES:
            return None
        scored = len(self._latest)
        crashed = [task for task, has_crashed in self._latest if has_crashed]
        least_tasks = max(MIN_CRASHED_TASKS, self._limit * len({task for task, _ in self._latest}))
        widespread = len(crashed) >= MIN_CRASHES and len(set(crashed)) >= least_tasks
        if len(crashed) <= self._limit * scored or not (widespread or scored == MIN_WINDOW):
            return None
        return (
            f"{len(crashed)} of the last {scored} rollouts scored 0 because of a crash, which is above "
            f"rollouts.max_crash_rate={self._limit:g}; mend it, and run the same command. "
            f"The last: {describe_crash(rollout)}"
        )


def describe_crash(rollout: Outline) -> str:
    return f"{rollout.end}, on task {rollout.task}: {rollout.detail}"
