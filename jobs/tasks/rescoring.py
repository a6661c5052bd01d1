"""Scoring a run's kept workspaces again. The run's own records stay as they are."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from clawtree.bench.dynamic.after_events import could_end_with, task_after
from clawtree.bench.scoring.changes import apply_changes, digest
from clawtree.bench.scoring.verdict import Verdict
from clawtree.bench.scoring.verifier import Scoring, Verifier
from clawtree.bench.scoring.workspace import workspace_of
from clawtree.bench.tasks.task import Task, TaskSet
from clawtree.core.errors import AttemptFailed, Fault, InputError, require
from clawtree.core.records.rollout import Changes, Rollout
from clawtree.core.records.transcript import main_transcript
from clawtree.core.sandboxing import BREAKING_LIMITS, Sandboxes
from clawtree.core.storage.disk import locked, next_number, write_atomically
from clawtree.core.storage.rollout_log import KeptWorkspaces, read_rollouts
from clawtree.core.storage.run_folder import is_run, open_run
from clawtree.jobs.config.job_table import JOBS
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.scoring import plan_scoring, require_scorable
from clawtree.jobs.plan.task_sets import load_task_sets
from clawtree.jobs.tasks.local_sandboxes import LocalSandboxes, Unavailable, local_sandboxes

VERSION = 1


@dataclass
class Rescored:
    """One rollout's old and new score, as the result's file holds it."""

    id: str
    task: str
    harness: str
    phase: str
    version: int
    old_score: float
    score: float | None = None
    checks: dict[str, float] = field(default_factory=dict)
    notes: str = ""
    detail: str = ""
    """The reason why there is no new score, or why it is 0."""
    fault: str | None = None


class _Source:
    """The tasks as they are now."""

    def __init__(self, tasks: TaskSet) -> None:
        self.tasks = tasks
        self._indices = {self.tasks.about(index).id: index for index in range(len(self.tasks))}

    def find(self, name: str) -> Task | None:
        return self.tasks[self._indices[name]] if name in self._indices else None


async def rescore(run_dir: Path, overrides: Sequence[str], judge_key: str) -> dict[str, Any]:
    """Score a run's rollouts again, and return the result, which is also written to a new file under `rescored/`."""
    known = is_run(run_dir) and (run_dir / "config.yaml").is_file()
    require(known, f"{run_dir} is not a run folder; give the run.dir of `clawtree eval` or `clawtree train`")
    settings = load_settings(run_dir / "config.yaml", overrides)
    workspaces = KeptWorkspaces(run_dir)
    require(len(workspaces), f"{run_dir} kept no workspaces; run it anew with rollouts.keep_workspaces=true")
    sources = _sources(run_dir, settings)
    scoring = await plan_scoring(settings, judge_key, with_agents=False)
    rows: list[Rescored] = []
    hinted: set[str] = set()

    async def work(rollout: Rollout) -> None:
        if rollout.score is not None:
            row = _row(rollout, rollout.score)
            rows.append(row)
            if rollout.hint:
                hinted.add(rollout.id)
            task = await asyncio.to_thread(sources[rollout.phase].find, rollout.task)
            await scorer.rescore(row, rollout, task, await asyncio.to_thread(workspaces.get, rollout.id))

    total = sum(1 for _ in read_rollouts(run_dir))
    async with local_sandboxes(settings) as local:
        scorer = _Scorer(local, scoring)
        await local.each(read_rollouts(run_dir), work, doing="Scoring rollouts", total=total)
    return _write(run_dir, settings, rows, hinted)


class _Scorer:
    """Rebuilds a rollout's final workspace in a sandbox, and runs today's verifier on it."""

    def __init__(self, local: LocalSandboxes, scoring: Scoring) -> None:
        self._local = local
        self._scoring = scoring
        self._verifiers: dict[Sandboxes, Verifier] = {}

    async def rescore(self, row: Rescored, rollout: Rollout, task: Task | None, changes: Changes | None) -> None:
        """Fill in `row` with the new score, or with the reason why there is none."""

        async def score(task: Task, changes: Changes, sandboxes: Sandboxes) -> None:
            if sandboxes not in self._verifiers:
                self._verifiers[sandboxes] = Verifier(sandboxes, self._scoring)
            async with workspace_of(sandboxes, task, apply_changes(task, changes)) as sandbox_id:
                try:
                    verdict = await self._verifiers[sandboxes].score(sandbox_id, task, main_transcript(rollout.calls))
                except AttemptFailed as failure:
                    verdict = Verdict(0.0, str(failure))
            row.score = verdict.score
            row.checks = verdict.checks
            row.notes = verdict.notes
            row.detail = verdict.problem

        if rollout.end in (*BREAKING_LIMITS, "endpoint", "renderer", "harness"):  # The verifier had no say in these.
            row.score = rollout.score
            row.detail = rollout.detail
        elif task is None:
            row.detail = "its task is no longer in the set"
        elif task.environment.whole_root:
            row.detail = "its task is checked on the agent's whole container, which is not kept"
        elif task.environment.services:
            row.detail = "its checker may ask a service, whose state is not kept"
        elif changes is None:
            row.detail = "its workspace was not kept"
        elif changes.left_out:
            row.detail = "its workspace was kept only in part"
        elif not could_end_with(task, rollout.events):
            row.detail = "its task's events have changed"
        else:
            final_task = task_after(task, rollout.events)
            if changes.inputs != digest(final_task.files):
                row.detail = "its task's input files have changed"
                return
            try:
                await self._local.attempt(final_task, lambda sandboxes: score(final_task, changes, sandboxes))
            except (Fault, Unavailable) as fault:
                row.fault = getattr(fault, "boundary", "sandbox")
                row.detail = str(fault)


def _sources(run_dir: Path, settings: Settings) -> dict[str, _Source]:
    """Return the tasks of each phase. A training run evaluates its held-out tasks, whose ids may clash with others."""
    sets = load_task_sets(JOBS[open_run(run_dir).job], settings)
    main = _Source(sets.tasks)
    heldout = _Source(sets.heldout) if sets.heldout else main
    for source in {main, heldout}:
        require_scorable(settings.verifier, source.tasks, with_agents=False)
    return {"train": main, "eval": heldout}


def _row(rollout: Rollout, score: float) -> Rescored:
    return Rescored(
        id=rollout.id,
        task=rollout.task,
        harness=rollout.harness,
        phase=rollout.phase,
        version=rollout.version,
        old_score=score,
    )


def _write(run_dir: Path, settings: Settings, rows: list[Rescored], hinted: set[str]) -> dict[str, Any]:
    """Write the result, and return it. The means leave out the `hinted` rollouts."""
    pairs = [(row.old_score, row.score) for row in rows if row.score is not None]
    own = [(row.old_score, row.score) for row in rows if row.score is not None and row.id not in hinted]
    result = {
        "version": VERSION,
        "rescored": len(pairs),
        "changed": sum(abs(old - new) > 1e-9 for old, new in pairs),
        "skipped": sum(row.score is None and not row.fault for row in rows),
        "faulted": sum(row.fault is not None for row in rows),
        "old_mean": fmean(old for old, _ in own) if own else None,
        "new_mean": fmean(new for _, new in own) if own else None,
        "settings": {"tasks": asdict(settings.tasks), "verifier": asdict(settings.verifier)},
        "rollouts": list(map(asdict, rows)),
    }
    folder = run_dir / "rescored"
    try:
        with locked(folder / "number"):
            number = next_number(folder, ".json")
            path = folder / f"{number:03d}.json"
            write_atomically(path, json.dumps(result, indent=2) + "\n")
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}; copy the run to a folder of yours") from None
    return result | {"file": str(path)}
