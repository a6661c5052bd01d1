"""One draft's way from its brief to a kept task or a rejection. Nothing but a verdict on the task ends it."""

import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np

from clawtree.bench.formats import clawgym
from clawtree.bench.formats.fields import Fields
from clawtree.bench.task import Task
from clawtree.core.disk import atomic_folder
from clawtree.core.errors import InputError
from clawtree.core.sandboxing import Files
from clawtree.jobs.digests import digest
from clawtree.synth import prompts
from clawtree.synth.author import Author, Question, Rejected, count_repairs
from clawtree.synth.client import Model
from clawtree.synth.inspection import Inspection, Inspects
from clawtree.synth.ledger import Ledger, Outcome, Stage, Value
from clawtree.synth.novelty import Novelty
from clawtree.synth.replies import flag
from clawtree.synth.route import Brief, Draft, Route

MAX_DETAIL_CHARS = 1000


class Pipeline:
    def __init__(self, folder: Path, ledger: Ledger, model: Model, novelty: Novelty, inspector: Inspects) -> None:
        self._folder = folder
        self._ledger = ledger
        self._model = model
        self._novelty = novelty
        self._inspector = inspector

    async def run(self, route: Route, brief: Brief) -> None:
        if (self._folder / brief.id).exists():  # A kill came between writing it and recording that.
            self._ledger.finish(brief.id, Outcome(repairs=count_repairs(self._ledger.steps(brief.id))))
            return
        brief, author = await self._first_brief(brief), Author(brief.id, self._ledger, self._model)
        try:
            draft = await self._perfect(await route.write(brief, author, self), brief, author)
            vector = await self.require_new(draft.prompt)
        except Rejected as verdict:
            self._ledger.finish(brief.id, Outcome(verdict.stage, verdict.detail[:MAX_DETAIL_CHARS], author.repairs))
            return
        # Nothing has waited since the look-up, so no twin can have been kept meanwhile.
        self._novelty.kept.add(brief.id, vector)
        origin = {"route": route.name, "model": self._model.name, "repairs": author.repairs, **brief.origin}
        with atomic_folder(self._folder / brief.id) as partial:
            _write(partial, draft.folder(brief, origin))
        self._ledger.finish(brief.id, Outcome(repairs=author.repairs))

    async def require_new(self, prompt: str) -> np.ndarray:
        vector = await self._novelty.vector(prompt)
        if twin := self._novelty.twin(self._novelty.kept, vector):
            raise Rejected("duplicates", twin)
        if twin := self._novelty.twin(self._novelty.avoided, vector):
            raise Rejected("overlap", twin)
        return vector

    async def require_sound(self, draft: Draft, brief: Brief) -> None:
        if problems := (await self._inspect(draft, brief)).problems:
            raise Rejected("audit", f"it fails before any change: {'; '.join(problems)}")

    async def _first_brief(self, brief: Brief) -> Brief:
        """A draft that was begun keeps its brief, whatever seed or material the run now has."""

        async def record() -> Value:
            return asdict(brief)

        return Brief(**await self._ledger.once(brief.id, "brief", record))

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
            findings = "\n".join(["What was found:", *(f"- {problem}" for problem in problems), "", outputs])
            draft = await author.write(draft.repair(findings.strip()), stage)

    async def _inspect(self, draft: Draft, brief: Brief) -> Inspection:
        files = draft.folder(brief, {})

        async def inspect() -> Value:
            try:
                task = _load(files)
            except InputError as error:
                return asdict(Inspection([f"invalid: {error}"]))
            return asdict(await self._inspector.inspect(task))

        return Inspection(**await self._ledger.once(brief.id, f"audit-{digest(files)}", inspect))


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
        _write(Path(folder), files)
        try:
            return clawgym.read(Path(folder), contents=True)
        except InputError as error:
            raise InputError(str(error).replace(f"{folder}/", "")) from None


def _write(folder: Path, files: Files) -> None:
    for name, file in files.items():
        (folder / name if file is None else (folder / name).parent).mkdir(parents=True, exist_ok=True)
        if file:
            (folder / name).write_bytes(file.data)
            if file.executable:
                (folder / name).chmod(0o755)
