"""A reference solution's script, which grows by each event's step as that event fires."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from clawtree.bench.scoring.workspace import workspace_of
from clawtree.bench.tasks.replaying import SOLVE_TIMEOUT_S, commands_of, script_for
from clawtree.bench.tasks.solving import solve_through
from clawtree.bench.tasks.task import Event, Task
from clawtree.core.sandboxing import Sandboxes
from clawtree.core.scripts import Script


@dataclass
class Replay:
    script: Script
    printed: dict[str, str] = field(default_factory=dict)
    """By event, its step's final message."""

    def follow(self, turn: int, events: Sequence[Event]) -> Script:
        """What is left to do after `turn` replies, and then the steps of these events."""
        script, taken = self.script, turn - self.script.start
        left = script.commands[max(taken - len(script.questions), 0) :]
        steps = [command for event in events if event.solution for command in commands_of(event.solution)]
        farewell = self.printed.get(events[-1].id) or (script.farewell if left else Script.farewell)
        self.script = Script([*left, *steps], farewell, script.questions[taken:], start=turn)
        return self.script


async def plan_replay(sandboxes: Sandboxes, task: Task) -> Replay:
    """What each step prints is its final message, so all run once beforehand, in a workspace of their own."""
    if not task.dynamic:
        return Replay(await script_for(sandboxes, task))
    assert task.solution is not None
    async with workspace_of(sandboxes, task) as box:
        run = await solve_through(sandboxes, box, task, task.solution, SOLVE_TIMEOUT_S)
    printed = {name: result.stdout.strip() for name, result in run.steps.items()}
    questions = list(task.user.questions) if task.user else []
    return Replay(Script(commands_of(task.solution), printed[""] or Script.farewell, questions), printed)
