"""Recording a start of a run, and settling which of its earlier evaluation rollouts still count."""

import logging
from dataclasses import replace
from datetime import UTC, datetime

from clawtree.bench.tasks.task import TaskSet
from clawtree.core.errors import require, some
from clawtree.core.storage.rollout_log import next_segment
from clawtree.core.storage.run_folder import LaunchRecord, RunFolder, evaluation_rollouts, read_launches
from clawtree.jobs.config.recipe import flat_settings
from clawtree.jobs.plan import provenance
from clawtree.jobs.plan.digests import digest, task_digest
from clawtree.jobs.plan.plan import Plan

log = logging.getLogger(__name__)


def record_launch(plan: Plan, tasks: TaskSet | None, step: int = 0) -> LaunchRecord:
    """`tasks` are those that it evaluates on. Call it before the buffer opens."""
    abouts = [tasks.about(index) for index in range(len(tasks))] if tasks else []
    skills = f", skills {digest(plan.skills)}" if plan.skills else ""
    start = LaunchRecord(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        step=step,
        settings=flat_settings(plan.settings),
        software=provenance.software(plan.settings),
        model=provenance.model(plan.model, not plan.samples),
        harnesses={name: provenance.harness_version(kind) + skills for name, kind in plan.harnesses.items()},
        verifier=provenance.verifier_digest(plan.settings),
        digests={about.id: task_digest(tasks[index]) for index, about in enumerate(abouts)} if tasks else {},
        categories={about.id: about.category for about in abouts},
        void=[],
        segment=next_segment(plan.folder.path),
    )
    _require_same_base(plan, start)
    start = replace(start, void=_find_void(plan.folder, start) if tasks else [])
    plan.folder.append_launch(start)
    return start


def changes(old: LaunchRecord, new: LaunchRecord) -> dict[str, tuple[str, str]]:
    """The software and harnesses whose versions differ between two starts."""
    before, after = (
        start.software | {f"harness {name}": own for name, own in start.harnesses.items()} for start in (old, new)
    )
    return {name: (before[name], after[name]) for name in before if name in after and before[name] != after[name]}


def changed_files(old: LaunchRecord, new: LaunchRecord) -> list[str]:
    """Of the model."""
    before, after = old.model["files"], new.model["files"]
    return sorted(name for name in {*before, *after} if before.get(name) != after.get(name))


def _require_same_base(plan: Plan, start: LaunchRecord) -> None:
    """An adapter and a KL penalty read the starting model's weights again at each resume."""
    if not (start.step and (plan.settings.learner.lora_rank or plan.settings.algorithm.kl)):
        return
    for earlier in read_launches(plan.folder.path)[-1:]:
        files = changed_files(earlier, start)
        change = f"model={plan.model} has changed since {plan.folder.path} was started ({some(files)})"
        require(not files, f"{change}; restore it, or name a new run.dir")


def _find_void(folder: RunFolder, start: LaunchRecord) -> list[str]:
    """Later versions are about to be trained anew. Earlier ones keep their scores, which nothing will reuse."""
    scored = [(rollout.id, rollout.version, rollout.task) for rollout in evaluation_rollouts(folder.path)]
    reusable = {task for _, version, task in scored if version == start.step}
    stale = _stale_tasks(folder, start, reusable) if scored else set()
    return [name for name, version, task in scored if version > start.step or (version == start.step and task in stale)]


def _stale_tasks(folder: RunFolder, start: LaunchRecord, reusable: set[str]) -> set[str]:
    earlier = [other for other in read_launches(folder.path) if other.step <= start.step]
    if not earlier:
        if reusable:
            log.warning(
                "The scores so far were stored without digests, so their tasks and model are taken as unchanged"
            )
        return set()
    for name, (old, new) in changes(earlier[-1], start).items():
        log.warning("The last start had %s %s, and this one has %s", name, old, new)
    if files := changed_files(earlier[-1], start):
        change = f"model={start.model['name']} has changed since {folder.path} was started ({some(files)})"
        require(folder.job == "train", f"{change}; restore it, or name a new run.dir")
        log.warning("%s", change)
        if start.step == 0:
            return reusable
    if any(name.startswith("harness ") for name in changes(earlier[-1], start)):
        log.warning("A harness has changed, so the tasks are scored anew")
        return reusable
    if earlier[-1].verifier != start.verifier:
        log.warning("verifier=%s has changed, so the tasks are scored anew", start.settings["verifier.name"])
        return reusable
    known = {task: own for other in earlier for task, own in other.digests.items()}
    changed = [task for task, own in start.digests.items() if known.get(task, own) != own]
    if changed:
        older = "; the scores of earlier steps stay as they were measured" if start.step else ""
        log.warning("%d of the tasks have changed, and are scored anew (%s)%s", len(changed), some(changed), older)
    return set(changed)
