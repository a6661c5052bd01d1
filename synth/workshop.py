"""Taking many drafts through the pipeline at once, until they are done or the work cannot go on."""

import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from rich.text import Text

from clawtree.core.errors import Fault
from clawtree.jobs.local_sandboxes import LOG_EVERY_S, MAX_FAULTS_IN_A_ROW
from clawtree.jobs.terminal import console
from clawtree.synth.client import Model
from clawtree.synth.lanes import in_lanes
from clawtree.synth.ledger import Ledger
from clawtree.synth.limits import BudgetSpent
from clawtree.synth.route import Brief, Briefs

log = logging.getLogger(__name__)


@dataclass
class Shift:
    """How one start ended."""

    unfinished: int
    budget_spent: bool = False
    faults: list[str] = field(default_factory=list)


async def work(
    route: Briefs,
    count: int,
    take: Callable[[Brief], Awaitable[None]],
    ledger: Ledger,
    model: Model,
    lanes: Callable[[], int],
) -> Shift:
    """A draft that meets a fault stays unfinished, for the next start."""
    shift, in_a_row, logged = Shift(count), 0, time.monotonic()

    async def run(brief: Brief) -> None:
        nonlocal in_a_row, logged
        try:
            await take(brief)
        except Fault as fault:
            if (in_a_row := in_a_row + 1) == MAX_FAULTS_IN_A_ROW:
                raise
            if str(fault) not in shift.faults:
                log.warning("%s is left unfinished: %s", brief.id, fault)
            shift.faults.append(str(fault))
            return
        in_a_row, shift.unfinished = 0, shift.unfinished - 1
        kept = sum(not outcome.rejected for outcome in ledger.outcomes.values())
        spinner.update(Text(line := f"Drafts: {shift.unfinished} to go; {kept} kept, {ledger.tokens:,} tokens so far"))
        if not console.is_terminal and time.monotonic() - logged > LOG_EVERY_S:
            logged = time.monotonic()
            log.info("%s", line)

    shift.unfinished = max(count - sum(name.startswith(f"{route.name}-") for name in ledger.outcomes), 0)
    with console.status("Drafting") as spinner:
        try:
            waiting = [
                each for each in await route.briefs(count, ledger, model, lanes()) if each.id not in ledger.outcomes
            ]
            shift.unfinished = len(waiting)
            log.info("Drafts: %d to go", len(waiting))
            await in_lanes(waiting, run, lanes)
        except BudgetSpent:
            shift.budget_spent = True
        except Fault as fault:
            shift.faults.append(str(fault))
    return shift
