"""A reference solution's script, which grows by each event's step as that event fires."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from clawtree.bench.scoring.workspace import workspace_of
from clawtree.bench.tasks.replaying import SOLVE_TIMEOUT_S, commands_of, script_for
from clawtree.bench.tasks.solving import solve_through
from clawtree.bench.tasks.task import Event, Task
from clawtree.core.records.script import Script
from clawtree.core.sandboxing import Sandboxes


@dataclass
class Replay:
    """The state of one replay of a reference solution."""

    script: Script
    printed: dict[str, str] = field(default_factory=dict)
    """The final message of each event's step."""

    def follow(self, turn: int, events: Sequence[Event]) -> Script:
        """Return the new script: what is left to do after `turn` replies, and then the steps of these events."""
        script = self.script
        played = turn - script.start
        commands_played = max(played - len(script.questions), 0)
        left = script.commands[commands_played:]
        steps = [command for event in events if event.solution for command in commands_of(event.solution)]
        fallback = script.farewell if left else Script.farewell
        final_message = self.printed.get(events[-1].id) or fallback
        self.script = Script([*left, *steps], final_message, script.questions[played:], start=turn)
        return self.script


async def plan_replay(sandboxes: Sandboxes, task: Task) -> Replay:
    """Prepare the replay of a task's solution.

    What each step prints is its final message, so all of them run once beforehand, in a workspace of their own.
    """
    if not task.dynamic:
        return Replay(await script_for(sandboxes, task))
    assert task.solution is not None
    async with workspace_of(sandboxes, task) as sandbox_id:
        run = await solve_through(sandboxes, sandbox_id, task, task.solution, SOLVE_TIMEOUT_S)
    printed = {name: result.stdout.strip() for name, result in run.steps.items()}
    questions = list(task.user.questions) if task.user else []
    return Replay(Script(commands_of(task.solution), printed[""] or Script.farewell, questions), printed)
