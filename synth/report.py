"""The yield of each stage, over all that a folder's journal holds."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from clawtree.synth.author import MAX_REPAIRS
from clawtree.synth.journal import STAGES, Stage, SynthesisJournal
from clawtree.synth.runner import RunResult


def summarise(
    journal: SynthesisJournal, result: RunResult, material: dict[str, int], order: Sequence[Stage] = STAGES
) -> dict[str, Any]:
    """Return the summary that `--json` prints. `material` is the generator's own, and `order` lists the stages."""
    outcomes = dict(sorted(journal.outcomes.items()))
    lost = Counter(outcome.rejected for outcome in outcomes.values())
    repairs = Counter(outcome.repairs for outcome in outcomes.values() if not outcome.rejected)
    stages = []
    left = len(outcomes)
    for stage in order:
        entered = left
        left = left - lost[stage]
        stages.append({"stage": stage, "entered": entered, "passed": left, "yield": _share(left, entered)})
    return {
        "drafts": len(outcomes),
        "kept": left,
        "yield": _share(left, len(outcomes)),
        "stages": stages,
        "kept_by_repairs": [repairs[count] for count in range(MAX_REPAIRS + 1)],
        "rejected": [
            {"id": name, "stage": outcome.rejected, "detail": outcome.detail}
            for name, outcome in outcomes.items()
            if outcome.rejected
        ],
        "usage": dict(journal.usage),
        "material": material,
        "unfinished": result.unfinished,
        "budget_spent": result.budget_spent,
        "fault": result.faults[-1] if result.faults else None,
    }


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
