"""Running a task's reference solution in an agent's place."""

import itertools
from dataclasses import dataclass

from clawtree.bench.dynamic.after_events import task_after
from clawtree.bench.dynamic.scripted_answers import scripted_answers
from clawtree.bench.dynamic.timeline import Timeline, announcement
from clawtree.bench.scoring.steps import work_through
from clawtree.bench.tasks.task import MCP_FOLDER, Event, SimulatedUser, Solution, Task
from clawtree.bench.tasks.time_limit import time_limit_s
from clawtree.core.errors import module_advice
from clawtree.core.records.messages import Message
from clawtree.core.sandboxing import Command, Exit, Sandboxes


@dataclass(frozen=True)
class Solved:
    """The result of running a reference solution through a task and its events."""

    task: Task
    """The task as it stands after its events or its steps."""
    fired: dict[str, int]
    transcript: list[Message]
    steps: dict[str, Exit]
    """The exit of the solution of each event or later step. The task's own is under the empty name."""

    @property
    def failure(self) -> str:
        """A description of the steps that failed, or the empty string."""
        failures = []
        for name, result in self.steps.items():
            if failure := _failure_of(result):
                part = "step" if self.task.steps else "event"
                failures.append(f"for {part} {name}, {failure}" if name else failure)
        return "; ".join(failures)


async def solve_through(
    sandboxes: Sandboxes,
    sandbox_id: str,
    task: Task,
    solution: Solution,
    timeout_s: float | None,
    until: str | None = None,
) -> Solved:
    """Run the solution, and then each event's step as it fires. With `until`, stop once that event has fired."""
    if task.steps:
        return await _solve_steps(sandboxes, sandbox_id, task, timeout_s)
    timeline = Timeline(sandboxes, sandbox_id, task)
    steps = {"": await solve(sandboxes, sandbox_id, task, solution, timeout_s)}
    prompt, reply = exchange(task, steps[""].stdout)
    interview = _interview(task.user) if task.user else []
    transcript = [prompt, *interview, reply]
    waiting: list[Event] = []
    for turn in itertools.count(1):
        if not waiting:
            waiting = await timeline.due(turn, stopped=True)
        if not waiting:
            break
        event = waiting.pop(0)
        await timeline.fire(event, turn)
        if event.id == until:
            break
        transcript.append(Message("user", announcement([event], stopped=True)))
        if event.solution:
            steps[event.id] = await solve(sandboxes, sandbox_id, task, event.solution, timeout_s)
            transcript.append(Message("assistant", steps[event.id].stdout.strip()))
    return Solved(task_after(task, timeline.fired), timeline.fired, transcript, steps)


async def _solve_steps(sandboxes: Sandboxes, sandbox_id: str, task: Task, timeout_s: float | None) -> Solved:
    """Run the solution of each step that is reached. A step without one is left untouched."""
    names = iter(["", *(step.name for step in task.steps[1:])])
    exits: dict[str, Exit] = {}
    transcript: list[Message] = []

    async def work(step: Task) -> list[Message]:
        name = next(names)
        if step.solution is None:
            return []
        exits[name] = await solve(sandboxes, sandbox_id, step, step.solution, timeout_s)
        messages = exchange(step, exits[name].stdout)
        transcript.extend(messages)
        return messages

    return Solved(await work_through(sandboxes, sandbox_id, task, work), {}, transcript, exits)


async def solve(sandboxes: Sandboxes, sandbox_id: str, task: Task, solution: Solution, timeout_s: float | None) -> Exit:
    """Run one solution in a sandbox, under the agent's time limit."""
    folders = {solution.folder: solution.files, MCP_FOLDER: task.mcp_files}
    present = {path: files for path, files in folders.items() if files}
    command = Command(
        solution.argv,
        solution.env,
        folders=present,
        timeout_s=time_limit_s(task, timeout_s),
        user=task.phase.user,
        network=task.phase.network,
    )
    return await sandboxes.run(sandbox_id, command)


def exchange(task: Task, reply: str) -> list[Message]:
    """Return the transcript of an agent that gives one reply and calls no tool."""
    return [Message("user", task.prompt), Message("assistant", reply.strip())]


def _failure_of(result: Exit) -> str:
    if result.limit:
        return f"the solution reached its {result.limit} limit"
    if result.code:
        cause = result.stderr.strip()[-300:] + module_advice(result.stderr)
        return f"the solution exited with {result.code}: {cause}".strip(": ")
    return ""


def _interview(user: SimulatedUser) -> list[Message]:
    """Return the solution's questions with the user's scripted answers. No model is asked."""
    messages = []
    for question in user.questions:
        said = "\n".join(answer.say for answer in scripted_answers(user.answers, question))
        messages.append(Message("assistant", question))
        if said:
            messages.append(Message("user", said))
    return messages
