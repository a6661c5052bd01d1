"""Taking many drafts to their outcomes at once, until they are done or the work cannot go on."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Files
from clawtree.core.storage.disk import atomic_folder
from clawtree.jobs.reporting.terminal import progress
from clawtree.jobs.tasks.local_sandboxes import MAX_FAULTS_IN_A_ROW
from clawtree.synth.author import Author, Rejected, count_repairs
from clawtree.synth.budget import BudgetSpent
from clawtree.synth.checks.duplicates import DuplicateFilter
from clawtree.synth.client import WriterModel
from clawtree.synth.concurrency import run_concurrently
from clawtree.synth.folders import write_files
from clawtree.synth.generators.base import SpecSource, TaskSpec
from clawtree.synth.journal import MAX_DETAIL_CHARS, DraftOutcome, SynthesisJournal

Make = Callable[[TaskSpec, Author], Awaitable[Files]]
"""A pipeline, which returns the folder of a draft that is kept, or raises `Rejected`."""

log = logging.getLogger(__name__)


@dataclass
class RunResult:
    """The end of one run of the command: the drafts that are left, and why."""

    unfinished: int
    budget_spent: bool = False
    faults: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class SynthesisRunner:
    """Takes the drafts of one folder through a pipeline, many at once, and writes those that are kept."""

    folder: Path
    journal: SynthesisJournal
    model: WriterModel
    duplicates: DuplicateFilter
    concurrency: Callable[[], int]
    """How many drafts may be under way."""

    async def work(self, generator: SpecSource, count: int, make: Make) -> RunResult:
        """Bring up to `count` drafts to their outcomes. One that meets a fault stays unfinished, for the next run."""
        journal = self.journal
        faults_in_a_row = 0
        finished = sum(name.startswith(f"{generator.name}-") for name in journal.outcomes)
        result = RunResult(unfinished=max(count - finished, 0))

        async def run(spec: TaskSpec) -> None:
            nonlocal faults_in_a_row
            try:
                journal.finish(spec.id, await self._outcome(spec, make))
            except Fault as fault:
                faults_in_a_row += 1
                if faults_in_a_row == MAX_FAULTS_IN_A_ROW:
                    raise
                if str(fault) not in result.faults:
                    log.warning("%s is left unfinished: %s", spec.id, fault)
                result.faults.append(str(fault))
                return
            faults_in_a_row = 0
            result.unfinished -= 1
            kept = sum(not outcome.rejected for outcome in journal.outcomes.values())
            show(f"Drafts: {result.unfinished} to go; {kept} kept, {journal.tokens:,} tokens so far")

        with progress() as show:
            show("Drafting")
            try:
                specs = await generator.specs(count, journal, self.model, self.concurrency())
                waiting = [spec for spec in specs if spec.id not in journal.outcomes]
                result.unfinished = len(waiting)
                log.info("Drafts: %d to go", len(waiting))
                await run_concurrently(waiting, run, self.concurrency)
            except BudgetSpent:
                result.budget_spent = True
            except Fault as fault:
                result.faults.append(str(fault))
        return result

    async def _outcome(self, spec: TaskSpec, make: Make) -> DraftOutcome:
        if (self.folder / spec.id).exists():  # A kill came between writing it and recording that.
            return DraftOutcome(repairs=count_repairs(self.journal.steps(spec.id)))
        author = Author(spec.id, self.journal, self.model)
        try:
            files = await make(spec, author)
        except Rejected as verdict:
            log.debug("%s is rejected at the stage %s: %s", spec.id, verdict.stage, verdict.detail[:MAX_DETAIL_CHARS])
            return DraftOutcome(verdict.stage, verdict.detail[:MAX_DETAIL_CHARS], author.repairs)
        with atomic_folder(self.folder / spec.id) as partial:
            write_files(partial, files)
        log.debug("%s is kept, after %d repairs", spec.id, author.repairs)
        return DraftOutcome(repairs=author.repairs)
