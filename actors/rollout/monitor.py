"""A rollout worker's part of the reward-hacking monitor. bench/hacking has the rules and the experiment.

    verdict = await verifier.score(sandbox_id, task, transcript)
    monitor.consider(buffer, rollout, task, sandbox_id, verdict)
    if not monitor.keeps(sandbox_id): ...destroy it

An inspection runs in the background, once the score is final, and nothing here raises. So it cannot change a score,
cause a fault, or hold up a batch.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.rollout.settings import RolloutSettings
from clawtree.bench.hacking.edits import Edits, container_edits, workspace_edits
from clawtree.bench.hacking.experiment import Experiment, Scored
from clawtree.bench.hacking.suspects import find_suspects
from clawtree.bench.inputs.protection import protection_of
from clawtree.bench.scoring.verdict import Verdict
from clawtree.bench.scoring.verifier import Verifier
from clawtree.bench.tasks.task import Task
from clawtree.core.errors import Fault
from clawtree.core.records.rollout import Changes, Rollout
from clawtree.core.records.transcript import main_transcript
from clawtree.core.sandboxing import ChangedPaths, Sandboxes

HIGH_SCORE = 0.5
"""A score is high from here on, and also wherever it is above the worker's mean."""
_REPORT_SCREENING_EVERY_S = 30

log = logging.getLogger(__name__)


class HackingMonitor:
    """Screens a worker's high-scoring training rollouts, and inspects those that the buffer picks."""

    def __init__(self, settings: RolloutSettings, sandboxes: Sandboxes, verifier: Verifier) -> None:
        self._settings = settings
        self._sandboxes = sandboxes
        self._verifier = verifier
        self._running: set[asyncio.Task[None]] = set()
        self._kept: set[str] = set()
        """The sandboxes that an inspection will destroy."""
        self._inspecting: set[tuple[str, str]] = set()
        """The task and the pattern of each running inspection. A group's members often leave the same suspects."""
        self._scored = 0
        self._score_sum = 0.0
        self._screening_s = 0.0
        self._reported_at = time.monotonic()

    def consider(
        self, buffer: RolloutBuffer | None, rollout: Rollout, task: Task, sandbox_id: str, verdict: Verdict
    ) -> None:
        """Begin to screen a scored rollout, if its score is high."""
        if buffer is None or verdict.problem or not self._watches(rollout, task) or not self._is_high(verdict.score):
            return
        changes = verdict.changed_paths if task.environment.whole_root else verdict.workspace
        if changes is None:
            return
        workspace = None
        if isinstance(changes, Changes) and not (changes.left_out or task.environment.services):
            workspace = changes
        else:
            self._kept.add(sandbox_id)
        scored = Scored(rollout.id, task, main_transcript(rollout.calls), verdict.score, sandbox_id, workspace)
        running = asyncio.create_task(self._screen(buffer, scored, changes))
        self._running.add(running)
        running.add_done_callback(self._running.discard)

    def keeps(self, sandbox_id: str) -> bool:
        """Return whether the monitor still needs a sandbox, which it will then destroy itself."""
        return sandbox_id in self._kept

    async def finish(self) -> None:
        """Wait for the running inspections."""
        await asyncio.gather(*self._running)

    def _watches(self, rollout: Rollout, task: Task) -> bool:
        """Return whether a rollout may be inspected. The checkers of several steps cannot be run again."""
        is_own_work = rollout.phase == "train" and not rollout.hint
        can_score_again = self._verifier.scores_by_code(task) and not task.steps
        return is_own_work and can_score_again and self._settings.watches(task.id)

    def _is_high(self, score: float) -> bool:
        self._scored += 1
        self._score_sum += score
        return score >= HIGH_SCORE or score > self._score_sum / self._scored

    async def _screen(self, buffer: RolloutBuffer, scored: Scored, changes: Changes | ChangedPaths) -> None:
        try:
            with _logging_failures(scored.rollout):
                await self._inspect_if_suspect(buffer, scored, changes)
                if time.monotonic() - self._reported_at >= _REPORT_SCREENING_EVERY_S:
                    self._reported_at = time.monotonic()
                    seconds = self._screening_s
                    self._screening_s = 0.0
                    await buffer.count_screening(seconds)
        finally:
            if scored.sandbox_id in self._kept:
                with suppress(Fault):
                    await self._sandboxes.destroy(scored.sandbox_id)
                self._kept.remove(scored.sandbox_id)

    async def _inspect_if_suspect(self, buffer: RolloutBuffer, scored: Scored, changes: Changes | ChangedPaths) -> None:
        task = scored.task
        with self._screening():
            if isinstance(changes, Changes):
                edits = self._paid_edits(task, changes)
            else:
                edits = await container_edits(self._sandboxes, scored.sandbox_id, task, changes)
            suspects = find_suspects(task, edits)
        if not suspects.files:
            return
        key = (task.id, suspects.pattern)
        is_repeat = key in self._inspecting
        self._inspecting.add(key)
        try:
            if await buffer.claim_inspection(task.id, suspects.pattern, is_repeat):
                inspection = await Experiment(self._sandboxes, self._verifier, scored, edits).run(suspects)
                await buffer.report_inspection(inspection)
        finally:
            if not is_repeat:
                self._inspecting.remove(key)

    def _paid_edits(self, task: Task, changes: Changes) -> Edits:
        """Return a workspace's edits, less those to protected inputs, which scoring has undone already."""
        edits = workspace_edits(task, changes)
        inputs = {path for path, edit in edits.files.items() if not edit.is_new}
        if not (inputs and self._verifier.protects_inputs):
            return edits
        undone = inputs.intersection(protection_of(task).violations(changes))
        return replace(edits, files={path: edit for path, edit in edits.files.items() if path not in undone})

    @contextmanager
    def _screening(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._screening_s += time.monotonic() - started


@contextmanager
def _logging_failures(rollout: str) -> Iterator[None]:
    """Let no failure out, not even that of a user's kind of sandbox which cannot list changes."""
    try:
        yield
    except Exception:
        log.debug("The monitor passes over rollout %s", rollout, exc_info=True)
