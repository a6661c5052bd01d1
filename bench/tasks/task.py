"""A task, whatever format it came from. It carries its files, so it runs on any node.

The field names of `Task` and its parts go into task digests, which runs store. A new field needs a default.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from clawtree.bench.scoring.verdict import Verdict
from clawtree.core.devices import DeviceTask
from clawtree.core.records.messages import Message
from clawtree.core.sandboxing import MAIN, Environment, Files, HealthCheck, Network

MCP_FOLDER = "/opt/mcp"


@dataclass(frozen=True)
class Phase:
    """Who runs the agent or the checker on a `whole_root`, and with which network. `None` is the environment's."""

    user: str | None = None
    network: Network | None = None


@dataclass(frozen=True)
class Hook:
    """A command that saves some state of a container once the agent has ended. Its failure is ignored."""

    argv: Sequence[str]
    service: str = MAIN
    user: str | None = None
    timeout_s: float = 60.0


@dataclass(frozen=True)
class Artifact:
    """A file or folder that is copied from one of the agent's containers to the same path in the checker's."""

    path: str
    service: str = MAIN
    exclude: Sequence[str] = ()
    """Patterns of what to leave out of a folder, as for `tar --exclude`."""


@dataclass(frozen=True)
class Separate:
    """A clean sandbox for the checker, which gets nothing of the agent's work but the artifacts."""

    workdir: str
    environment: Environment
    files: Files = field(default_factory=dict)
    artifacts: Sequence[Artifact] = ()


@dataclass(frozen=True)
class Checker:
    """A command that prints a score, or a JSON object of checks. `files` appear at `folder` once the agent is gone.

    On a `whole_root` it may first print the output of its tests, and a zero byte. Without `files`, the folder is then
    the image's own.
    """

    argv: Sequence[str]
    folder: str
    files: Files
    env: Mapping[str, str] = field(default_factory=dict)
    writable: Sequence[str] = ()
    """Empty folders outside the workspace that it may write to."""
    timeout_s: float | None = None
    """The checker's own time limit, which replaces the run's."""
    phase: Phase = Phase()
    collect: Sequence[Hook] = ()
    separate: Separate | None = None


@dataclass(frozen=True)
class Solution:
    """A command that earns the full score. What it prints stands for the agent's final message."""

    argv: Sequence[str]
    folder: str = "/solution"
    files: Files = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Criterion:
    """One line of a rubric. A judge gives it one of its `levels`, or without any a score from 0 to 1."""

    name: str
    text: str
    levels: Mapping[float, str] = field(default_factory=dict)
    weight: float = 1.0
    file: str | None = None
    """The workspace file that it is about. Without that file it scores 0."""


@dataclass(frozen=True)
class McpServer:
    """A program that the harness starts in the sandbox, and speaks MCP to over its standard streams."""

    command: str
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RemoteMcpServer:
    """An MCP server that runs already, as one of the task's services does."""

    url: str
    transport: Literal["streamable-http", "sse"] = "streamable-http"
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Trigger:
    """The condition that fires an event. All of its parts must hold. Paths are relative to the workspace."""

    turn: int = 1
    """Replies of the agent since the start, or since the last of the events that must come first."""
    exists: str | None = None
    contains: str | None = None
    """Text in the file `exists`."""
    missing: str | None = None
    changed: str | None = None
    """A file that must differ from what the task, or the latest event, put there."""


@dataclass(frozen=True)
class Event:
    """Something that happens while the agent works, and what that changes in the task's checks."""

    id: str
    when: Trigger | None = None
    """The trigger. An event without one waits for the agent to stop."""
    after: Sequence[str] = ()
    optional: bool = False
    """Whether only the trigger fires it. Any other event fires at the latest when the agent stops."""
    message: str = ""
    files: Files = field(default_factory=dict)
    remove: Sequence[str] = ()
    checker: Checker | None = None
    rubric: Sequence[Criterion] = ()
    """The event's checks and criteria replace those of the same name, and are otherwise added."""
    drops: Sequence[str] = ()
    """The checks, and criteria as `rubric/NAME`, that no longer count."""
    solution: Solution | None = None
    """The reference solution's response to it."""


@dataclass(frozen=True)
class Answer:
    """One scripted answer of a simulated user."""

    match: Sequence[str]
    """A question that holds any of these texts gets the answer."""
    say: str


@dataclass(frozen=True)
class SimulatedUser:
    """A user who answers the agent's questions, from a script or through a model."""

    answers: Sequence[Answer] = ()
    brief: str = ""
    """What the user knows. A model with this brief answers where the script does not."""
    otherwise: str = ""
    """The reply to any other question, without a brief."""
    max_replies: int = 5
    questions: Sequence[str] = ()
    """What the reference solution asks before it starts."""


@dataclass(frozen=True)
class Step:
    """One of several prompts that are worked on in turn in one sandbox, each in a new conversation."""

    name: str
    prompt: str
    checker: Checker
    solution: Solution | None = None
    files: Files = field(default_factory=dict)
    """Files that are written into the workspace before the step. A `setup.sh` among them is then run."""
    health: HealthCheck | None = None
    phase: Phase = Phase()
    timeout_s: float | None = None
    min_scores: Mapping[str, float] = field(default_factory=dict)
    """The least value of each check, `reward` for a lone score, with which the next step is begun."""


@dataclass(frozen=True)
class Task:
    """A prompt with its workspace, and the checker or rubric that scores it. A GUI task has a `device` instead."""

    id: str
    prompt: str
    workdir: str
    files: Files
    checker: Checker | None
    metadata: dict[str, Any] = field(default_factory=dict)
    solution: Solution | None = None
    mcp_servers: Mapping[str, McpServer | RemoteMcpServer] = field(default_factory=dict)
    mcp_files: Files = field(default_factory=dict)
    """The MCP servers' files, which appear at `MCP_FOLDER`."""
    environment: Environment = field(default_factory=Environment)
    rubric: Sequence[Criterion] = ()
    code_weight: float | None = None
    """The checker's share of a mixed score, where the task states one."""
    timeout_s: float | None = None
    """The agent's time limit, where the task states one."""
    events: Sequence[Event] = ()
    user: SimulatedUser | None = None
    fired: Sequence[Event] = ()
    """The events that fired in an attempt, which amend the checks. `task_after` sets this."""
    device: DeviceTask | None = None
    editable: Sequence[str] | None = None
    """The inputs that the agent may change, as files, folders or glob patterns. `None` leaves it to the prompt."""
    phase: Phase = Phase()
    """The user and network of the agent, and of the reference solution."""
    health: HealthCheck | None = None
    """A command that must succeed in the sandbox before the agent starts."""
    steps: Sequence[Step] = ()
    """The steps of a task that has several. `prompt`, `checker` and `solution` are then those of the first."""
    final_step_scores: bool = False
    """Whether the score is that of the last step that ran, and not the mean of those that ran."""
    checked: Verdict | None = None
    """What the checkers of the steps gave in an attempt. `work_through` sets this."""
    messages: Sequence[Message] = ()
    """The prompt as chat messages, where a table gives it so. `prompt` then holds their text."""
    expected: Mapping[str, str | None] | None = None
    """The whole workspace that the checker asks for: each file's text, or `None` for a folder. A rollout's checks then
    name what was missed. They only explain its score, so this is no part of the task's digest."""

    @property
    def dynamic(self) -> bool:
        return bool(self.events or self.user)


@dataclass(frozen=True)
class About:
    """The summary of a task, which is known without reading its files."""

    id: str
    path: str
    """The task's folder or file, with `:LINE` for one line of a file."""
    format: str
    category: str
    prompt: str


@dataclass(frozen=True)
class Unreadable:
    """A task that could not be loaded, with the reason."""

    id: str
    path: str
    problem: Literal["invalid", "unsupported"]
    detail: str


Need = Literal["mcp", "image", "live", "service", "network", "judge", "user", "device", "reset", "verifier", "chat"]
"""Something that a task requires of the run. The less obvious ones are:

- `live`: a sandbox with a `whole_root`
- `service`: services or `requirements` in a sandbox without one
- `user`: a model that plays the simulated user
- `device`: a device, of the same back end for every task of the set
- `reset`: a reset of the device, which the task lacks
- `verifier`: the user's own verifier, since the task has no checker and no rubric
- `chat`: one model call and no workspace, unless a harness is named. The rows of a table need it
"""


def device_task(id: str, goal: str, device: DeviceTask, category: str) -> Task:
    """Return a GUI task, which has no workspace and no checker."""
    return Task(id, goal, workdir="", files={}, checker=None, metadata={"category": category}, device=device)


def environments_of(task: Task) -> list[Environment]:
    """Return the environment of the agent, and then those of the checkers that have their own."""
    return [task.environment, *(checker.separate.environment for checker in _checkers(task) if checker.separate)]


def _checkers(task: Task) -> list[Checker]:
    return [step.checker for step in task.steps] or ([task.checker] if task.checker else [])


def needs_of(task: Task, where: str) -> dict[Need, str]:
    """Return what a task requires of the run, each mapped to `where`, which names the task in errors."""
    environments = environments_of(task)
    phases = [task.phase, *(step.phase for step in task.steps), *(checker.phase for checker in _checkers(task))]
    containers = [container for one in environments for container in (one, *one.services.values())]
    wanted: dict[Need, object] = {
        "mcp": task.mcp_servers,
        "image": any(container.image or container.build for container in containers),
        "live": any(one.whole_root for one in environments),
        "service": any((one.services or one.requirements) and not one.whole_root for one in environments),
        "network": any(one.network for one in environments) or any(phase.network for phase in phases),
        "judge": task.rubric or any(event.rubric for event in task.events) or (task.device and task.device.judged),
        "user": task.user and task.user.brief,
        "device": task.device,
        "reset": task.device and not task.device.resets,
        "verifier": not (task.checker or task.rubric or task.device),
    }
    return {need: where for need, value in wanted.items() if value}


class TaskSet(Protocol):
    """A sequence of tasks, whose files may be read or generated only when one is indexed."""

    @property
    def needs(self) -> Mapping[Need, str]:
        """What the tasks need of a run, each with one task that does."""

    def about(self, index: int) -> About: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Task: ...
