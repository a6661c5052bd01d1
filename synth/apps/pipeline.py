"""One app's way from its description to a folder with its sound tasks, or to a rejection."""

import json
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from clawtree.bench.gui_tasks.apps.stored import MANIFEST
from clawtree.core.errors import InputError, require
from clawtree.core.reading import fields
from clawtree.core.reading.fields import Fields
from clawtree.core.sandboxing import Files
from clawtree.jobs.plan.digests import digest
from clawtree.synth.apps import prompts
from clawtree.synth.apps.browser_audit import BrowserAuditor
from clawtree.synth.apps.draft import AppDraft
from clawtree.synth.author import MAX_REPAIRS, REPAIR, Author, Question, Rejected
from clawtree.synth.generators.base import TaskSpec
from clawtree.synth.journal import MAX_DETAIL_CHARS, Stage, SynthesisJournal, Value
from clawtree.synth.runner import SynthesisRunner

STAGES: tuple[Stage, ...] = ("format", "audit", "review", "duplicates", "overlap")
Dropped = dict[str, tuple[Stage, str]]


class AppPipeline:
    """Has the model write an app and its tasks, and drops the tasks that fail the audit, the review or the filter."""

    def __init__(self, runner: SynthesisRunner, auditor: BrowserAuditor) -> None:
        self._runner = runner
        self._journal = runner.journal
        self._auditor = auditor

    async def make(self, spec: TaskSpec, author: Author) -> Files:
        weaknesses = await _diagnose(spec, author)
        draft, dropped = await self._sound_app(spec, author, weaknesses)
        dropped |= await _review(_remaining(draft, dropped), author)
        dropped |= await self._drop_duplicates(spec, _remaining(draft, dropped))
        draft = _remaining(draft, dropped)
        origin = {
            "model": self._runner.model.name,
            "description": spec.text,
            "weaknesses": weaknesses,
            "repairs": author.repairs,
            "kept": len(draft.tasks),
            "dropped": [{"id": name, "stage": stage, "detail": detail} for name, (stage, detail) in dropped.items()],
        }
        return draft.folder(spec.id, origin)

    async def _sound_app(self, spec: TaskSpec, author: Author, weaknesses: Sequence[str]) -> tuple[AppDraft, Dropped]:
        """Write, audit and repair an app. Return the version with the most sound tasks, and its flawed ones."""
        text = prompts.app(spec.text, weaknesses, spec.origin["number"])
        draft = await author.write(Question("app", text, ("name", "html"), AppDraft().revised))
        opened = await self._open(spec, draft)
        while opened["problem"]:
            author.require_repairs_left("audit", f"the app does not start: {opened['problem']}")
            draft = await author.write(_repair(draft, [], [opened["problem"]]), "audit")
            opened = await self._open(spec, draft)
        text = prompts.tasks(draft.html, opened["state"], weaknesses)
        draft = await author.write(Question("tasks", text, ("tasks",), partial(_with_tasks, draft)))
        flaws = await self._audit(spec, draft)
        versions = [(draft, flaws)]
        while flaws and author.repairs < MAX_REPAIRS:
            findings = [f"{name}: {detail}" for name, (_, detail) in flaws.items()]
            try:
                draft = await author.write(_repair(draft, [draft.tasks[name] for name in flaws], findings), "audit")
            except Rejected:
                break
            flaws = await self._audit(spec, draft)
            versions.append((draft, flaws))
        return max(reversed(versions), key=lambda version: len(version[0].tasks) - len(version[1]))

    async def _open(self, spec: TaskSpec, draft: AppDraft) -> Value:
        opening = partial(self._auditor.open, draft.opening())
        return await self._journal.once(spec.id, f"open-{digest(draft.html)}", opening)

    async def _audit(self, spec: TaskSpec, draft: AppDraft) -> Dropped:
        broken = (await self._open(spec, draft))["problem"]
        flaws = Dropped()
        for name in draft.tasks:
            try:
                require(not broken, f"the app does not start: {broken}")
                task = draft.device_task(name)
            except InputError as error:
                problem = str(error)
            else:
                step = f"audit-{digest(json.dumps([draft.html, task.setup, task.max_steps]))}"
                audited = await self._journal.once(spec.id, step, partial(self._auditor.audit, task))
                problem = audited["problem"]
            if problem:
                flaws[name] = ("audit", problem)
        return flaws

    async def _drop_duplicates(self, spec: TaskSpec, draft: AppDraft) -> Dropped:
        duplicates = self._runner.duplicates
        dropped = Dropped()
        vectors = {name: await duplicates.vector(task["instruction"]) for name, task in draft.tasks.items()}
        for name, vector in vectors.items():
            if rejection := duplicates.rejection(vector):
                dropped[name] = rejection
            else:
                duplicates.kept.add(f"{spec.id}/{name}", vector)
        return dropped


def task_counts(folder: Path, journal: SynthesisJournal) -> dict[str, int]:
    """Count the kept and the dropped tasks of the apps that are still in the folder."""
    counts = Counter(tasks_kept=0)
    for path in filter(Path.is_file, (folder / name / MANIFEST for name in journal.outcomes)):
        origin = fields.table(path, "the file", fields.read_json(path)).get("synthesis", {})
        counts["tasks_kept"] += origin.get("kept", 0)
        counts.update(f"tasks_lost_at_{task['stage']}" for task in origin.get("dropped", ()))
    return dict(counts)


def _remaining(draft: AppDraft, dropped: Dropped) -> AppDraft:
    """Return the draft without its dropped tasks. Raises `Rejected` if none is left."""
    rest = draft.only(draft.tasks.keys() - dropped.keys())
    if not rest.tasks:
        stage = max((stage for stage, _ in dropped.values()), key=STAGES.index)
        raise Rejected(stage, "; ".join(f"{name}: {detail}" for name, (_, detail) in dropped.items()))
    return rest


def _with_tasks(draft: AppDraft, reply: Fields) -> AppDraft:
    require(reply.get("tasks"), "`tasks` is empty")
    return draft.revised(reply)


def _repair(draft: AppDraft, unsound: Sequence[Fields], findings: Sequence[str]) -> Question[AppDraft]:
    keys = ("html", "tasks") if unsound else ("html",)
    return Question(REPAIR, prompts.repair(draft.html, unsound, findings), keys, draft.revised)


async def _diagnose(spec: TaskSpec, author: Author) -> list[str]:
    """Have the model name the skills that the failed attempts lack.

    Only these general words reach the requests that write the app, and none of the evaluation's tasks.
    """

    def weaknesses(reply: Fields) -> list[str]:
        found = fields.texts("it", reply, "weaknesses")
        require(found, "`weaknesses` is empty")
        return [each[:300] for each in found[:5]]

    failures = spec.origin["failures"]
    if not failures:
        return []
    return await author.write(Question("diagnosis", prompts.diagnosis(failures), ("weaknesses",), weaknesses))


async def _review(draft: AppDraft, author: Author) -> Dropped:
    def flawed(reply: Fields) -> Dropped:
        reasons = fields.table("it", "`flawed`", reply["flawed"])
        require(reasons.keys() <= draft.tasks.keys(), f"`flawed` may name only these: {', '.join(draft.tasks)}")
        return {name: ("review", str(reason)[:MAX_DETAIL_CHARS]) for name, reason in reasons.items() if reason}

    text = prompts.review(draft.html, list(draft.tasks.values()))
    return await author.consult(Question("review", text, ("flawed",), flawed))
