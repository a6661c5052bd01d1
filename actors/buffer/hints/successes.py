"""The known successes that hints are taken from."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from clawtree.bench.hacking.inspections import read_findings
from clawtree.bench.scoring.replies import prompt_messages
from clawtree.bench.tables.columns import cell
from clawtree.bench.tasks.task import Task
from clawtree.core.errors import InputError
from clawtree.core.records.hint import REFERENCE, Hint
from clawtree.core.records.messages import Message
from clawtree.core.records.outline import Outline
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.rollout_log import read_outlines, read_rollout

log = logging.getLogger(__name__)


class RunSuccesses:
    """One run's best unhinted success at each task in each harness. Their calls stay on the disk until needed."""

    def __init__(self, run_dir: Path, least_score: float, is_training: bool) -> None:
        """Read the stored rollouts, less two kinds.

        A training run's held-out tasks may have the ids of its training tasks. And once a task has been hacked, any
        stored success at it may be the same hack.
        """
        self.run_dir = run_dir
        self.best: dict[tuple[str, str], Outline] = {}
        self.least_score = least_score
        hacked = {finding.task for finding in read_findings(run_dir)}
        for outline in read_outlines(run_dir):
            if outline.task not in hacked and (outline.phase == "train" or not is_training):
                self.note(outline)

    def note(self, outline: Outline) -> None:
        """Keep a rollout if it is the best so far. Of equals the later wins, being more like the present model's."""
        if outline.hint or outline.score is None or "main" not in outline.labels:
            return
        key = (outline.task, outline.harness)
        earlier = self.best.get(key)
        to_beat = self.least_score if earlier is None or earlier.score is None else earlier.score
        if outline.score >= to_beat:
            self.best[key] = replace(outline, experts=[], notes="", detail="")

    def read(self, task: str, harness: str) -> Rollout | None:
        """Return the success, if there is one that can still be read."""
        outline = self.best.get((task, harness))
        try:
            return read_rollout(self.run_dir, outline) if outline else None
        except InputError as error:
            log.warning("The successes so far in %s no longer serve as hints: %s", self.run_dir, error)
            self.best.clear()
            return None


class Successes:
    """The sources of hints, in the order of preference: own rollouts, those of other runs, and reference solutions.

    `column` names the metadata that holds a worked reply, which is the reference solution of a task without a sandbox.
    """

    def __init__(self, own: RunSuccesses, teachers: Sequence[RunSuccesses], column: str | None, chat: str) -> None:
        """`chat` is the name of the harness that has no sandbox."""
        self.own = own
        self._teachers = teachers
        self._column = column
        self._chat = chat

    def hint(self, task: Task, source: str, harness: str, share: float) -> Hint | None:
        """Return a hint of this share, if any success at the task is known. `source` is that of a mixture's task."""
        if task.steps:  # Each step is a conversation of its own.
            return None
        for origin, rollout in self._rollouts(task.id, source, harness):
            if hint := hint_in(rollout, task, f"{origin}:{rollout.id}", share):
                return hint
        if harness == self._chat:
            reply = self._column and cell(task.metadata, self._column)
            if isinstance(reply, str) and reply.strip():
                return Hint(share, REFERENCE, [Message("assistant", reply)], only_agent=True)
        elif task.solution and not task.dynamic:  # A dynamic task's solution depends on when its events fire.
            return Hint(share, REFERENCE)
        return None

    def _rollouts(self, task: str, source: str, harness: str) -> Iterator[tuple[str, Rollout]]:
        if rollout := self.own.read(task, harness):
            yield "run", rollout
        for teacher in self._teachers:
            for name in dict.fromkeys([task, task.removeprefix(f"{source}/")]):
                if rollout := teacher.read(name, harness):
                    yield "teacher", rollout


def hint_in(rollout: Rollout, task: Task, source: str, share: float) -> Hint | None:
    """Return the hint in a rollout's main replies, up to its first compaction.

    An id may stand for another task in another run, or after an edit, so the rollout must have been given this prompt.
    """
    before_summary = takewhile(lambda call: call.label != "summary", rollout.calls)
    calls = [call for call in before_summary if call.label == "main"]
    shown = _squeezed("".join(message.content for call in rollout.calls for message in call.messages[:-1]))
    if not calls or not all(_squeezed(message.content) in shown for message in prompt_messages(task)):
        return None
    replies = [call.messages[-1] for call in calls]
    only_agent = len(calls) == len(rollout.calls) and not any(reply.tool_calls for reply in replies)
    return Hint(share, source, replies, only_agent=only_agent)


def _squeezed(text: str) -> str:
    return "".join(text.split())
