"""What `clawtree tasks import` prints."""

import logging
import shlex
from dataclasses import asdict
from pathlib import Path

from clawtree.bench.importers.writing import Outcome
from clawtree.cli.arguments import print_json, report
from clawtree.cli.commands.task_reports import show

log = logging.getLogger(__name__)


def print_outcome(outcome: Outcome, folder: Path, as_json: bool) -> None:
    if as_json:
        print_json(asdict(outcome))
        return
    show(*(f"note     {note.task}: {note.text}" for note in outcome.notes))
    show(*(f"kept     {name}: {folder / name} has other files; delete it to import it anew" for name in outcome.kept))
    show(*(f"refused  {refusal.task}: {refusal.text}" for refusal in outcome.refused))
    report({name: len(tasks) for name, tasks in vars(outcome).items() if name != "notes"}, as_json=False)
    if outcome.written or outcome.unchanged:
        log.info("Try one with: clawtree tasks try %s --solution", shlex.quote(str(folder)))
