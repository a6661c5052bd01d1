"""`verifier=exact` and `verifier=math`, and finding the answers that they compare with."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from clawtree.bench.scoring.answers.extraction import matches_exactly
from clawtree.bench.scoring.answers.math_pool import CPU_S, math_graders
from clawtree.bench.scoring.verdict import Verdict
from clawtree.bench.tables.columns import ANSWER_COLUMNS, cell, find_column
from clawtree.core.errors import InputError, require


async def _exact(answer: str, reply: str, question: str) -> Verdict:
    return Verdict(float(matches_exactly(answer, reply)))


async def _math(answer: str, reply: str, question: str) -> Verdict:
    if matches_exactly(answer, reply) or not reply.strip():
        return await _exact(answer, reply, question)
    is_equivalent = await math_graders().is_equivalent(answer, reply, question)
    if is_equivalent is None:
        return Verdict(0.0, notes=f"The reply's answer could not be worked out in {CPU_S:g} s of CPU time.")
    return Verdict(float(is_equivalent))


ANSWER_VERIFIERS: dict[str, Callable[[str, str, str], Awaitable[Verdict]]] = {"exact": _exact, "math": _math}


@dataclass(frozen=True)
class AnswerVerifier:
    """One of `ANSWER_VERIFIERS`, with the column of the answers. Without a column, a usual name is looked for."""

    name: str
    column: str | None = None

    def __str__(self) -> str:
        return self.name

    def answers(self, where: str, metadata: Mapping[str, Any]) -> list[str]:
        """Return the answers that a task accepts. A list in its column holds several."""
        column = find_column(where, metadata, "answer", self.column, ANSWER_COLUMNS)
        value = cell(metadata, column)
        values = value if isinstance(value, list) else [value]
        require(
            not any(isinstance(each, dict | list) for each in values),
            f"{where}: `{column}` is nested; name the field that holds the answer, as tasks.answer={column}.FIELD",
        )
        answers = [text for text in map(_as_text, values) if text.strip()]
        require(answers, f"{where} has no answer in `{column}`; fill it in")
        return answers

    async def grade(self, task_id: str, metadata: Mapping[str, Any], reply: str, question: str = "") -> Verdict:
        """Score a reply by the best of the task's answers. The `question` tells which numbers a reply only repeats."""
        try:
            answers = self.answers(f"task {task_id}", metadata)
        except InputError as error:
            return Verdict(0.0, str(error))
        verdicts = [await ANSWER_VERIFIERS[self.name](answer, reply, question) for answer in answers]
        return max(verdicts, key=lambda verdict: verdict.score)


def _as_text(value: Any) -> str:
    """Write an answer as a person would: a table stores 3 as 3.0 beside 2.5, and a missing number as NaN."""
    if value is None or value != value:
        return ""
    if isinstance(value, float):
        return format(Decimal(repr(value)).normalize(), "f")
    return str(value)
