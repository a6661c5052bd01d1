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
from clawtree.synth.checks.novelty import Novelty
from clawtree.synth.client import Model
from clawtree.synth.concurrency import in_lanes
from clawtree.synth.folders import write_files
from clawtree.synth.ledger import MAX_DETAIL_CHARS, Ledger, Outcome
from clawtree.synth.limits import BudgetSpent
from clawtree.synth.routes.route import Brief, Briefs

Make = Callable[[Brief, Author], Awaitable[Files]]
"""Gives the folder of a draft that is kept, or raises `Rejected`."""

log = logging.getLogger(__name__)


@dataclass
class RunResult:
    """How one start ended."""

    unfinished: int
    budget_spent: bool = False
    faults: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class SynthesisRunner:
    folder: Path
    ledger: Ledger
    model: Model
    novelty: Novelty
    lanes: Callable[[], int]
    """How many drafts may be under way."""

    async def work(self, route: Briefs, count: int, make: Make) -> RunResult:
        """A draft that meets a fault stays unfinished, for the next start."""
        ledger, in_a_row = self.ledger, 0
        shift = RunResult(max(count - sum(name.startswith(f"{route.name}-") for name in ledger.outcomes), 0))

        async def run(brief: Brief) -> None:
            nonlocal in_a_row
            try:
                ledger.finish(brief.id, await self._outcome(brief, make))
            except Fault as fault:
                if (in_a_row := in_a_row + 1) == MAX_FAULTS_IN_A_ROW:
                    raise
                if str(fault) not in shift.faults:
                    log.warning("%s is left unfinished: %s", brief.id, fault)
                shift.faults.append(str(fault))
                return
            in_a_row, shift.unfinished = 0, shift.unfinished - 1
            kept = sum(not outcome.rejected for outcome in ledger.outcomes.values())
            show(f"Drafts: {shift.unfinished} to go; {kept} kept, {ledger.tokens:,} tokens so far")

        with progress() as show:
            show("Drafting")
            try:
                briefs = await route.briefs(count, ledger, self.model, self.lanes())
                waiting = [brief for brief in briefs if brief.id not in ledger.outcomes]
                shift.unfinished = len(waiting)
                log.info("Drafts: %d to go", len(waiting))
                await in_lanes(waiting, run, self.lanes)
            except BudgetSpent:
                shift.budget_spent = True
            except Fault as fault:
                shift.faults.append(str(fault))
        return shift

    async def _outcome(self, brief: Brief, make: Make) -> Outcome:
        if (self.folder / brief.id).exists():  # A kill came between writing it and recording that.
            return Outcome(repairs=count_repairs(self.ledger.steps(brief.id)))
        author = Author(brief.id, self.ledger, self.model)
        try:
            files = await make(brief, author)
        except Rejected as verdict:
            return Outcome(verdict.stage, verdict.detail[:MAX_DETAIL_CHARS], author.repairs)
        with atomic_folder(self.folder / brief.id) as partial:
            write_files(partial, files)
        return Outcome(repairs=author.repairs)
