"""One draft's way from its spec to a kept task or a rejection. Nothing but a verdict on the task ends it."""

import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np

from clawtree.bench.formats.clawgym.folder import read
from clawtree.bench.tasks.task import Task
from clawtree.core.errors import InputError
from clawtree.core.reading.fields import Fields
from clawtree.core.sandboxing import Files
from clawtree.jobs.plan.digests import digest
from clawtree.synth import prompts
from clawtree.synth.author import Author, Question, Rejected
from clawtree.synth.checks.audit import AuditResult, AuditsDrafts
from clawtree.synth.folders import write_files
from clawtree.synth.generators.base import Draft, TaskGenerator, TaskSpec
from clawtree.synth.journal import Stage, Value
from clawtree.synth.replies import flag
from clawtree.synth.runner import SynthesisRunner


class Pipeline:
    """Takes one task through drafting, the duplicate filter, the audit, the review and any repairs."""

    def __init__(self, runner: SynthesisRunner, generator: TaskGenerator, auditor: AuditsDrafts) -> None:
        self._runner = runner
        self._generator = generator
        self._auditor = auditor

    async def make(self, spec: TaskSpec, author: Author) -> Files:
        """Return the folder of a task that is kept. Raises `Rejected`."""
        spec = await self._first_spec(spec)
        draft = await self._generator.write(spec, author, self)
        draft = await self._audit_and_repair(draft, spec, author)
        # Nothing waits between the look-up and the adding, so no near-duplicate can be kept meanwhile.
        vector = await self.require_new(draft.prompt)
        self._runner.duplicates.kept.add(spec.id, vector)
        origin = {"route": self._generator.name, "model": self._runner.model.name, "repairs": author.repairs}
        return draft.folder(spec, origin | spec.origin)

    async def require_new(self, prompt: str) -> np.ndarray:
        """Return the prompt's embedding. Raises `Rejected` for a near-duplicate."""
        vector = await self._runner.duplicates.vector(prompt)
        if rejection := self._runner.duplicates.rejection(vector):
            raise Rejected(*rejection)
        return vector

    async def require_sound(self, draft: Draft, spec: TaskSpec) -> None:
        audited = await self._audit(draft, spec)
        if audited.problems:
            raise Rejected("audit", f"it fails before any change: {'; '.join(audited.problems)}")

    async def _first_spec(self, spec: TaskSpec) -> TaskSpec:
        """Return the spec with which the draft was begun, whatever seed or material the run now has."""

        async def record() -> Value:
            return asdict(spec)

        # The step's name is part of the journal's stored format.
        return TaskSpec(**await self._runner.journal.once(spec.id, "brief", record))

    async def _audit_and_repair(self, draft: Draft, spec: TaskSpec, author: Author) -> Draft:
        """Audit and review the draft, and have the model repair it, until it passes or its repairs run out."""
        while True:
            audited = await self._audit(draft, spec)
            if audited.leak:
                raise Rejected("leaks", audited.leak)
            outputs = f"The solution writes:\n\n{prompts.as_json(audited.outputs)}" if audited.outputs else ""
            stage: Stage = "audit" if audited.problems else "review"
            problems = audited.problems or await _review(draft, outputs, author)
            if not problems:
                return draft
            author.require_repairs_left(stage, "; ".join(problems))
            findings = f"What was found:\n{prompts.bullets(problems)}\n\n{outputs}"
            draft = await author.write(draft.repair(findings.strip()), stage)

    async def _audit(self, draft: Draft, spec: TaskSpec) -> AuditResult:
        files = draft.folder(spec, {})

        async def audit() -> Value:
            try:
                task = _load(files)
            except InputError as error:
                return asdict(AuditResult([f"invalid: {error}"]))
            return asdict(await self._auditor.audit(task))

        return AuditResult(**await self._runner.journal.once(spec.id, f"audit-{digest(files)}", audit))


async def _review(draft: Draft, outputs: str, author: Author) -> list[str]:
    def read_verdict(fields: Fields) -> tuple[bool, bool, str]:
        return flag(fields, "leak"), flag(fields, "flawed"), str(fields.get("reason", "no reason is given"))

    text = prompts.review(draft.shown(), outputs)
    leaks, flawed, reason = await author.consult(Question("review", text, ("leak", "flawed", "reason"), read_verdict))
    if leaks:
        raise Rejected("review", f"it leaks: {reason}")
    return [f"it is flawed: {reason}"] if flawed else []


def _load(files: Files) -> Task:
    """Load the files as a task. They go through the disk, so that what is audited is what a run will read."""
    with tempfile.TemporaryDirectory(prefix="clawtree-draft-") as folder:
        write_files(Path(folder), files)
        try:
            return read(Path(folder), contents=True)
        except InputError as error:
            raise InputError(str(error).replace(f"{folder}/", "")) from None
