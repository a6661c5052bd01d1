"""Running a task's reference solution in an agent's place."""

from dataclasses import dataclass

from clawtree.bench.dynamic.after_events import task_after
from clawtree.bench.dynamic.script import scripted_answers
from clawtree.bench.dynamic.timeline import Timeline, announcement
from clawtree.bench.tasks.task import MCP_FOLDER, Event, SimulatedUser, Solution, Task
from clawtree.bench.tasks.time_limit import time_limit_s
from clawtree.core.records.messages import Message
from clawtree.core.sandboxing import Command, Exit, Sandboxes


@dataclass(frozen=True)
class Solved:
    task: Task
    """As it stands after its events."""
    fired: dict[str, int]
    transcript: list[Message]
    steps: dict[str, Exit]
    """By event. The task's own solution is under the empty name."""

    @property
    def failure(self) -> str:
        failed = ((name, complaint(result)) for name, result in self.steps.items())
        return "; ".join(f"for event {name}, {how}" if name else how for name, how in failed if how)


async def solve_through(
    sandboxes: Sandboxes, box: str, task: Task, solution: Solution, timeout_s: float | None, until: str | None = None
) -> Solved:
    """The solution, and then each event's step as it fires. With `until`, it ends once that event has fired."""
    timeline, steps = Timeline(sandboxes, box, task), {"": await solve(sandboxes, box, task, solution, timeout_s)}
    transcript = exchange(task, steps[""].stdout)
    transcript[1:1] = _interview(task.user) if task.user else []
    waiting: list[Event] = []
    turn = 1
    while waiting := waiting or await timeline.due(turn, stopped=True):
        await timeline.fire(event := waiting.pop(0), turn)
        if event.id == until:
            break
        transcript.append(Message("user", announcement([event], stopped=True)))
        if event.solution:
            steps[event.id] = await solve(sandboxes, box, task, event.solution, timeout_s)
            transcript.append(Message("assistant", steps[event.id].stdout.strip()))
        turn += 1
    return Solved(task_after(task, timeline.fired), timeline.fired, transcript, steps)


async def solve(sandboxes: Sandboxes, box: str, task: Task, solution: Solution, timeout_s: float | None) -> Exit:
    folders = {solution.folder: solution.files, MCP_FOLDER: task.mcp_files}
    present = {path: files for path, files in folders.items() if files}
    timeout_s = time_limit_s(task, timeout_s)
    return await sandboxes.run(box, Command(solution.argv, solution.env, folders=present, timeout_s=timeout_s))


def exchange(task: Task, reply: str) -> list[Message]:
    """The transcript of an agent that only answers."""
    return [Message("user", task.prompt), Message("assistant", reply.strip())]


def complaint(result: Exit) -> str:
    """How a solution failed, if it did."""
    if result.limit:
        return f"the solution reached its {result.limit} limit"
    return f"the solution exited with {result.code}: {result.stderr.strip()[-300:]}".strip(": ") if result.code else ""


def _interview(user: SimulatedUser) -> list[Message]:
    """No model is asked, so only scripted answers appear."""
    messages = []
    for question in user.questions:
        said = "\n".join(answer.say for answer in scripted_answers(user.answers, question))
        messages += [Message("assistant", question), *[Message("user", said)] * bool(said)]
    return messages
