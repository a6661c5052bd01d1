"""Recording each launch of a run, and settling which of its earlier evaluation rollouts still count."""

import logging
from dataclasses import replace
from datetime import UTC, datetime

from clawtree.actors.buffer.resuming.cut_rollouts import keep_versions
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.errors import require
from clawtree.core.settings import OnResume
from clawtree.core.storage.disk import writing_to
from clawtree.core.storage.rollout_log import next_segment
from clawtree.core.storage.run_folder import LaunchRecord, evaluation_outlines, read_launches
from clawtree.core.strings import abbreviate
from clawtree.jobs.config.recipe import flat_settings
from clawtree.jobs.config.settings import RESUME_RULES
from clawtree.jobs.plan import provenance
from clawtree.jobs.plan.digests import task_digest
from clawtree.jobs.plan.plan import Plan

_SAMPLER_SETTINGS = [key for key, rule in RESUME_RULES.items() if rule is OnResume.RESAMPLES]
"""The settings whose change moves log-probabilities by more than the learner's check allows."""
_FIXED_SETTINGS = [key for key, rule in RESUME_RULES.items() if rule is OnResume.FIXED]

log = logging.getLogger(__name__)


def record_launch(plan: Plan, tasks: TaskSet | None, step: int = 0) -> LaunchRecord:
    """Append this launch's record to the run, before the buffer opens. `tasks` are those that it evaluates on."""
    digests = {}
    categories = {}
    if tasks:
        for index in range(len(tasks)):
            about = tasks.about(index)
            digests[about.id] = task_digest(tasks[index])
            categories[about.id] = about.category
    teacher = provenance.teacher(plan.settings) if plan.job.is_rl else {}
    launch = LaunchRecord(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        step=step,
        settings=flat_settings(plan.settings),
        software=provenance.software(plan.settings),
        model=provenance.model(plan.model, at_endpoint=not plan.samples) | teacher,
        harnesses=plan.rollouts.harness_versions() if plan.rollouts else {},
        verifier=provenance.verifier_digest(plan.settings),
        digests=digests,
        categories=categories,
        void=[],
        segment=next_segment(plan.folder.path),
    )
    _require_same_base_model(plan, launch)
    _require_same_teacher(plan, launch)
    if tasks:
        launch = replace(launch, void=_invalidated_rollouts(plan, launch))
    log.debug("Launching at step %d; %d evaluation rollouts are invalidated", step, len(launch.void))
    _drop_unusable_calls(plan, launch)
    plan.folder.append_launch(launch)
    return launch


def samples_alike(old: LaunchRecord, new: LaunchRecord) -> bool:
    """Return whether, from the same weights, one launch's rollouts may stand for the other's."""
    return (
        all(old.settings.get(key) == new.settings.get(key) for key in _SAMPLER_SETTINGS)
        and old.verifier == new.verifier
        and not changed_versions(old, new)
        and not changed_model_files(old, new)
    )


def changed_versions(old: LaunchRecord, new: LaunchRecord) -> dict[str, tuple[str, str]]:
    """Return the software and harnesses whose versions differ between two launches, with both versions."""
    before = _versions(old)
    after = _versions(new)
    return {name: (before[name], after[name]) for name in before if name in after and before[name] != after[name]}


def changed_model_files(old: LaunchRecord, new: LaunchRecord) -> list[str]:
    """Return the names of the model's files that differ between two launches."""
    return _changed_files(old.model["files"], new.model["files"])


def _changed_files(before: dict[str, str], after: dict[str, str]) -> list[str]:
    return sorted(name for name in {*before, *after} if before.get(name) != after.get(name))


def _drop_unusable_calls(plan: Plan, launch: LaunchRecord) -> None:
    """Remove the saved calls of cut-off rollouts that this launch cannot use.

    Every launch does so before it is recorded. So those that it finds were sampled as the last launch sampled, and by
    weights that led to that launch's.
    """
    versions = range(launch.step - plan.settings.algorithm.max_staleness, launch.step + 1)
    for last in read_launches(plan.folder.path)[-1:]:
        # A run that has no result yet may change even its fixed settings.
        is_same_run = all(last.settings.get(key) == launch.settings.get(key) for key in _FIXED_SETTINGS)
        may_reuse = last.segment and plan.settings.rollouts.resume != "off"
        if not (is_same_run and may_reuse and samples_alike(last, launch)):
            versions = range(0)
    with writing_to(plan.folder.path):
        keep_versions(plan.folder.path, versions)


def _versions(launch: LaunchRecord) -> dict[str, str]:
    return launch.software | {f"harness {name}": version for name, version in launch.harnesses.items()}


def _describe_model_change(plan: Plan, files: list[str]) -> str:
    return f"model={plan.model} has changed since {plan.folder.path} was started ({abbreviate(files)})"


def _require_same_base_model(plan: Plan, launch: LaunchRecord) -> None:
    """Refuse a changed starting model where a resume reads it again: under an adapter, or for a KL penalty."""
    reads_base = plan.settings.learner.lora_rank or plan.settings.algorithm.kl
    if not (launch.step and reads_base):
        return
    earlier = read_launches(plan.folder.path)
    if earlier:
        files = changed_model_files(earlier[-1], launch)
        require(not files, f"{_describe_model_change(plan, files)}; restore it, or name a new run.dir")


def _require_same_teacher(plan: Plan, launch: LaunchRecord) -> None:
    """Refuse a teacher that has changed under its name. A resume may name another, which is announced."""
    earlier = read_launches(plan.folder.path)
    before = earlier[-1].model.get("teacher") if earlier else None
    after = launch.model.get("teacher")
    if launch.step and before and after and before["name"] == after["name"]:
        files = _changed_files(before["files"], after["files"])
        require(
            not files,
            f"algorithm.teacher={after['name']} has changed since {plan.folder.path} was started "
            f"({abbreviate(files)}); restore it, or give the new teacher a folder of its own",
        )


def _invalidated_rollouts(plan: Plan, launch: LaunchRecord) -> list[str]:
    """Return the ids of the evaluation rollouts that no longer count.

    Those are all of later policy versions, which are about to be trained anew, and this version's of stale tasks.
    Earlier versions keep their scores, which nothing will reuse.
    """
    scored = [(rollout.id, rollout.version, rollout.task) for rollout in evaluation_outlines(plan.folder.path)]
    if not scored:
        return []
    stale = _stale_tasks(plan, launch, {task for _, version, task in scored if version == launch.step})
    return [
        rollout_id
        for rollout_id, version, task in scored
        if version > launch.step or (version == launch.step and task in stale)
    ]


def _stale_tasks(plan: Plan, launch: LaunchRecord, scored: set[str]) -> set[str]:
    """Return the tasks to score anew, and say why. `scored` are those that have a score at this launch's step."""
    earlier = [other for other in read_launches(plan.folder.path) if other.step <= launch.step]
    if not earlier:
        if scored:
            log.warning(
                "The scores so far were stored without digests, so their tasks and model are taken as unchanged"
            )
        return set()
    last = earlier[-1]
    versions = changed_versions(last, launch)
    for name, (old, new) in versions.items():
        log.warning("The last start had %s %s, and this one has %s", name, old, new)
    files = changed_model_files(last, launch)
    if files:
        change = _describe_model_change(plan, files)
        require(plan.job.is_rl, f"{change}; restore it, or name a new run.dir")
        log.warning("%s", change)
        if launch.step == 0:
            return scored
    if any(name.startswith("harness ") for name in versions):
        log.warning("A harness has changed, so the tasks are scored anew")
        return scored
    if last.verifier != launch.verifier:
        log.warning("verifier=%s has changed, so the tasks are scored anew", launch.settings["verifier.name"])
        return scored
    known = {task: digest for other in earlier for task, digest in other.digests.items()}
    changed = [task for task, digest in launch.digests.items() if known.get(task, digest) != digest]
    if changed:
        older = "; the scores of earlier steps stay as they were measured" if launch.step else ""
        log.warning(
            "%d of the tasks have changed, and are scored anew (%s)%s", len(changed), abbreviate(changed), older
        )
    return set(changed)
