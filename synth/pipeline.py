"""One draft's way from its brief to a kept task or a rejection. Nothing but a verdict on the task ends it."""

import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np

from clawtree.bench.formats.clawgym import folder as clawgym
from clawtree.bench.tasks.task import Task
from clawtree.core.errors import InputError
from clawtree.core.reading.fields import Fields
from clawtree.core.sandboxing import Files
from clawtree.jobs.plan.digests import digest
from clawtree.synth import prompts
from clawtree.synth.author import Author, Question, Rejected
from clawtree.synth.checks.inspection import Inspection, Inspects
from clawtree.synth.folders import write_files
from clawtree.synth.ledger import Stage, Value
from clawtree.synth.replies import flag
from clawtree.synth.routes.route import Brief, Draft, Route
from clawtree.synth.runner import SynthesisRunner


class Pipeline:
    def __init__(self, workshop: SynthesisRunner, route: Route, inspector: Inspects) -> None:
        self._workshop = workshop
        self._route = route
        self._inspector = inspector

    async def make(self, brief: Brief, author: Author) -> Files:
        workshop, route, brief = self._workshop, self._route, await self._first_brief(brief)
        draft = await self._perfect(await route.write(brief, author, self), brief, author)
        # Nothing waits between the look-up and the adding, so no twin can be kept meanwhile.
        workshop.novelty.kept.add(brief.id, await self.require_new(draft.prompt))
        origin = {"route": route.name, "model": workshop.model.name, "repairs": author.repairs, **brief.origin}
        return draft.folder(brief, origin)

    async def require_new(self, prompt: str) -> np.ndarray:
        vector = await self._workshop.novelty.vector(prompt)
        if objection := self._workshop.novelty.objection(vector):
            raise Rejected(*objection)
        return vector

    async def require_sound(self, draft: Draft, brief: Brief) -> None:
        if problems := (await self._inspect(draft, brief)).problems:
            raise Rejected("audit", f"it fails before any change: {'; '.join(problems)}")

    async def _first_brief(self, brief: Brief) -> Brief:
        """A draft that was begun keeps its brief, whatever seed or material the run now has."""

        async def record() -> Value:
            return asdict(brief)

        return Brief(**await self._workshop.ledger.once(brief.id, "brief", record))

    async def _perfect(self, draft: Draft, brief: Brief, author: Author) -> Draft:
        while True:
            inspection = await self._inspect(draft, brief)
            if inspection.leak:
                raise Rejected("leaks", inspection.leak)
            outputs = f"The solution writes:\n\n{prompts.as_json(inspection.outputs)}" if inspection.outputs else ""
            stage: Stage = "audit" if inspection.problems else "review"
            problems = inspection.problems or await _review(draft, outputs, author)
            if not problems:
                return draft
            author.require_repairs_left(stage, "; ".join(problems))
            findings = f"What was found:\n{prompts.bullets(problems)}\n\n{outputs}"
            draft = await author.write(draft.repair(findings.strip()), stage)

    async def _inspect(self, draft: Draft, brief: Brief) -> Inspection:
        files = draft.folder(brief, {})

        async def inspect() -> Value:
            try:
                task = _load(files)
            except InputError as error:
                return asdict(Inspection([f"invalid: {error}"]))
            return asdict(await self._inspector.inspect(task))

        return Inspection(**await self._workshop.ledger.once(brief.id, f"audit-{digest(files)}", inspect))


async def _review(draft: Draft, outputs: str, author: Author) -> list[str]:
    def read(fields: Fields) -> tuple[bool, bool, str]:
        return flag(fields, "leak"), flag(fields, "flawed"), str(fields.get("reason", "no reason is given"))

    text = prompts.review(draft.shown(), outputs)
    leaks, flawed, reason = await author.consult(Question("review", text, ("leak", "flawed", "reason"), read))
    if leaks:
        raise Rejected("review", f"it leaks: {reason}")
    return [f"it is flawed: {reason}"] if flawed else []


def _load(files: Files) -> Task:
    """Through the disk, so that what is audited is what a run will read."""
    with tempfile.TemporaryDirectory(prefix="clawtree-draft-") as folder:
        write_files(Path(folder), files)
        try:
            return clawgym.read(Path(folder), contents=True)
        except InputError as error:
            raise InputError(str(error).replace(f"{folder}/", "")) from None
