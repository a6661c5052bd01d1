"""Grading an attempt against its task's rubric."""

import logging
from collections.abc import Sequence
from functools import partial

from clawtree.bench.scoring.changes import apply_changes
from clawtree.bench.scoring.judge.client import JudgeClient
from clawtree.bench.scoring.judge.evidence import Exhibit, fit, gather, locate, size
from clawtree.bench.scoring.judge.rubric import Grades, question, read_grades
from clawtree.bench.scoring.verdict import Verdict
from clawtree.bench.tasks.task import Criterion, Task
from clawtree.core.chat.control import with_control
from clawtree.core.chat.errors import Refused
from clawtree.core.errors import Fault
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Changes

log = logging.getLogger(__name__)

MAX_ANSWERS = 3
MIN_CHARS = 2000
_FILLER = "I did 0 of 9 steps. "


class Judge:
    """A model that grades attempts against their rubrics. It is shown up to `chars` characters of each."""

    def __init__(self, client: JudgeClient, chars: int) -> None:
        self._client = client
        self._chars = chars

    async def grade(self, task: Task, changes: Changes, transcript: Sequence[Message]) -> Verdict:
        """Return the weighted mean of the rubric's criteria. One whose file is missing scores 0, and is not asked.

        Raises `AttemptFailed` if the judge cannot grade this attempt, and can grade a harmless one.
        """
        files = apply_changes(task, changes)
        present = {".", *files, *changes.left_out}
        paths = [locate(criterion.file or ".", task.workdir, files) for criterion in task.rubric]
        asked = [criterion for criterion, path in zip(task.rubric, paths, strict=True) if path in present]
        grades = Grades([])
        if asked:
            exhibits = await gather(task, changes, transcript, [path for path in paths if path])
            attempt = partial(self._ask, task.prompt, asked, exhibits)
            grades = await with_control(attempt, partial(self._control, len(task.prompt), asked))

        scores = iter(grades.scores)
        checks: dict[str, float] = {}
        notes = [grades.notes]
        earned = 0.0
        for number, (criterion, path) in enumerate(zip(task.rubric, paths, strict=True), 1):
            if path in present:
                score = next(scores)
            else:
                score = 0.0
                notes.append(f"{criterion.file} is missing.")
            name = f"rubric/{criterion.name}"
            if name in checks:
                name = f"{name} ({number})"
            checks[name] = score
            earned += criterion.weight * score
        total = sum(criterion.weight for criterion in task.rubric)
        return Verdict(earned / total if total else 0.0, checks=checks, notes=" ".join(dict.fromkeys(notes)).strip())

    async def _control(self, prompt_chars: int, criteria: Sequence[Criterion]) -> None:
        """Grade harmless text by the real rubric. The text is as long as the prompt and the least that is shown."""
        attempt = Exhibit("the agent's final message", _filler(MIN_CHARS), 1)
        await self._ask(f"Say how far you got. {_filler(prompt_chars)}", criteria, [attempt], retry=False)

    async def _ask(
        self, prompt: str, criteria: Sequence[Criterion], exhibits: Sequence[Exhibit], retry: bool = True
    ) -> Grades:
        """Ask for grades. Halve what is shown until the judge takes it, so that long output is still graded."""
        chars = min(self._chars, size(exhibits))
        answers = 0
        reminder: list[dict[str, str]] = []
        while True:
            try:
                reply = await self._client.ask(question(prompt, criteria, fit(exhibits, chars)) + reminder, retry=retry)
            except Refused:
                if chars <= MIN_CHARS:
                    raise
                reply = None
            if reply is None and chars > MIN_CHARS:  # The question was too long, or left no room for the answer.
                chars = max(chars // 2, MIN_CHARS)
                log.debug("The judge took no request of that length; showing it %d characters", chars)
                continue
            try:
                return read_grades(reply or "", criteria)
            except ValueError as error:
                answers += 1
                log.debug("The judge's answer %d of %d is unusable, as %s", answers, MAX_ANSWERS, error)
                if answers == MAX_ANSWERS:
                    cause = "it is cut short" if reply is None else f"{error}: {reply[-200:]!r}"
                    raise Fault("judge", f"its answer is unusable {MAX_ANSWERS} times over, as {cause}") from None
                reminder = [
                    {"role": "assistant", "content": (reply or "...")[-500:]},
                    {"role": "user", "content": f"That cannot be used, as {error}. Give the whole JSON object."},
                ]
                if answers == MAX_ANSWERS - 1:  # Some servers drop what does not fit, and say nothing.
                    chars = min(chars, 4 * MIN_CHARS)


def _filler(chars: int) -> str:
    return _FILLER * (chars // len(_FILLER))
