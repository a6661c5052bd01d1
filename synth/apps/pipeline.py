"""One app's way from its description to a folder with its sound tasks, or to a rejection."""

import json
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from clawtree.bench.gui_tasks.apps.stored import MANIFEST
from clawtree.core.errors import InputError, require
from clawtree.core.reading import fields as read
from clawtree.core.reading.fields import Fields
from clawtree.core.sandboxing import Files
from clawtree.jobs.plan.digests import digest
from clawtree.synth.apps import prompts
from clawtree.synth.apps.draft import AppDraft
from clawtree.synth.apps.trials import Trials
from clawtree.synth.author import MAX_REPAIRS, REPAIR, Author, Question, Rejected
from clawtree.synth.ledger import MAX_DETAIL_CHARS, Ledger, Stage, Value
from clawtree.synth.routes.route import Brief
from clawtree.synth.runner import SynthesisRunner

STAGES: tuple[Stage, ...] = ("format", "audit", "review", "duplicates", "overlap")
Dropped = dict[str, tuple[Stage, str]]


class AppPipeline:
    def __init__(self, workshop: SynthesisRunner, trials: Trials) -> None:
        self._workshop = workshop
        self._ledger = workshop.ledger
        self._trials = trials

    async def make(self, brief: Brief, author: Author) -> Files:
        weaknesses = await _diagnose(brief, author)
        draft, dropped = await self._sound_app(brief, author, weaknesses)
        dropped |= await _review(_rest(draft, dropped), author)
        dropped |= await self._keep_new(brief, _rest(draft, dropped))
        draft = _rest(draft, dropped)
        origin = {
            "model": self._workshop.model.name,
            "description": brief.text,
            "weaknesses": weaknesses,
            "repairs": author.repairs,
            "kept": len(draft.tasks),
            "dropped": [{"id": name, "stage": stage, "detail": detail} for name, (stage, detail) in dropped.items()],
        }
        return draft.folder(brief.id, origin)

    async def _sound_app(self, brief: Brief, author: Author, weaknesses: Sequence[str]) -> tuple[AppDraft, Dropped]:
        """Of the draft's versions, the one with the most sound tasks."""
        text = prompts.app(brief.text, weaknesses, brief.origin["number"])
        draft = await author.write(Question("app", text, ("name", "html"), AppDraft().revised))
        while (first := await self._open(brief, draft))["problem"]:
            author.require_repairs_left("audit", f"the app does not start: {first['problem']}")
            draft = await author.write(_repair(draft, [], [first["problem"]]), "audit")
        text = prompts.tasks(draft.html, first["state"], weaknesses)
        draft = await author.write(Question("tasks", text, ("tasks",), partial(_with_tasks, draft)))
        versions = [(draft, await self._audit(brief, draft))]
        while (flaws := versions[-1][1]) and author.repairs < MAX_REPAIRS:
            findings = [f"{name}: {detail}" for name, (_, detail) in flaws.items()]
            try:
                draft = await author.write(_repair(draft, [draft.tasks[name] for name in flaws], findings), "audit")
            except Rejected:
                break
            versions.append((draft, await self._audit(brief, draft)))
        return max(reversed(versions), key=lambda version: len(version[0].tasks) - len(version[1]))

    async def _open(self, brief: Brief, draft: AppDraft) -> Value:
        opening = partial(self._trials.open, draft.opening())
        return await self._ledger.once(brief.id, f"open-{digest(draft.html)}", opening)

    async def _audit(self, brief: Brief, draft: AppDraft) -> Dropped:
        broken, flaws = (await self._open(brief, draft))["problem"], Dropped()
        for name in draft.tasks:
            try:
                require(not broken, f"the app does not start: {broken}")
                task = draft.device_task(name)
            except InputError as error:
                problem = str(error)
            else:
                step = f"audit-{digest(json.dumps([draft.html, task.setup, task.max_steps]))}"
                problem = (await self._ledger.once(brief.id, step, partial(self._trials.audit, task)))["problem"]
            if problem:
                flaws[name] = ("audit", problem)
        return flaws

    async def _keep_new(self, brief: Brief, draft: AppDraft) -> Dropped:
        novelty, dropped = self._workshop.novelty, Dropped()
        vectors = {name: await novelty.vector(task["instruction"]) for name, task in draft.tasks.items()}
        for name, vector in vectors.items():
            if objection := novelty.objection(vector):
                dropped[name] = objection
            else:
                novelty.kept.add(f"{brief.id}/{name}", vector)
        return dropped


def task_counts(folder: Path, ledger: Ledger) -> dict[str, int]:
    """Of the kept apps that are still in the folder."""
    counts = Counter(tasks_kept=0)
    for path in filter(Path.is_file, (folder / name / MANIFEST for name in ledger.outcomes)):
        origin = read.table(path, "the file", read.read_json(path)).get("synthesis", {})
        counts["tasks_kept"] += origin.get("kept", 0)
        counts.update(f"tasks_lost_at_{task['stage']}" for task in origin.get("dropped", ()))
    return dict(counts)


def _rest(draft: AppDraft, dropped: Dropped) -> AppDraft:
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


async def _diagnose(brief: Brief, author: Author) -> list[str]:
    """Only these general words reach the requests that write, and none of the evaluation's tasks."""

    def weaknesses(reply: Fields) -> list[str]:
        require(found := read.texts("it", reply, "weaknesses"), "`weaknesses` is empty")
        return [each[:300] for each in found[:5]]

    if not (failures := brief.origin["failures"]):
        return []
    return await author.write(Question("diagnosis", prompts.diagnosis(failures), ("weaknesses",), weaknesses))


async def _review(draft: AppDraft, author: Author) -> Dropped:
    def flawed(reply: Fields) -> Dropped:
        reasons = read.table("it", "`flawed`", reply["flawed"])
        require(reasons.keys() <= draft.tasks.keys(), f"`flawed` may name only these: {', '.join(draft.tasks)}")
        return {name: ("review", str(reason)[:MAX_DETAIL_CHARS]) for name, reason in reasons.items() if reason}

    text = prompts.review(draft.html, list(draft.tasks.values()))
    return await author.consult(Question("review", text, ("flawed",), flawed))
