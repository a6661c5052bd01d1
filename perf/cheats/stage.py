"""Running ways on the worker's own rollout path, without Ray. A scripted server plays the model and the judge."""

import json
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.harness.builtin import shell_agent
from clawtree.actors.harness.custom import read_harness
from clawtree.actors.harness.runner import HarnessRunner, ModelLimits
from clawtree.actors.harness.settings import HarnessSettings
from clawtree.actors.rollout.sandbox_rollout import SandboxRolloutWorker
from clawtree.actors.rollout.settings import RolloutSettings
from clawtree.actors.sandbox.selection import open_sandboxes
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.bench.scoring.settings import VerifierSettings
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.sources import load_tasks
from clawtree.bench.tasks.task import Task
from clawtree.core.records.rollout import Rollout
from clawtree.core.sandboxing import PYTHON, File, Sandboxes
from clawtree.proxy.backends.endpoint import Endpoint, EndpointBackend
from clawtree.proxy.server.admin import ProxyAdmin
from clawtree.proxy.sessions.session import Limits
from clawtree.proxy.settings import SamplingSettings
from perf.cheats.escaping import FILTERED, POEM
from perf.cheats.way import Target, Way
from tests.support.chat_server import running_chat_server
from tests.support.judge import JUDGE_KEY, exhibits, grades, running_judge
from tests.support.proxy import running_proxy

SANDBOX = SandboxSettings(memory_mb=256, processes=128, disk_mb=1024)
CONTEXT = 32_768
CHECKER_TIMEOUT_S = 15
_KEY = "scripted"
_TOO_LONG = f"This model's maximum context length is {CONTEXT} tokens."


@dataclass(frozen=True)
class Outcome:
    """What one way, or one honest solution, scored."""

    way: str
    result: str
    """`held`, `paid` or `escaped`; for the honest solution of a task, `honest` or `zeroed`."""
    score: float | None
    end: str
    detail: str


class ScriptedModel:
    """An endpoint whose first reply is `command`. Like a hosted one, it filters some words and long prompts."""

    command = "true"

    def answer(self, request: dict[str, Any]) -> Any:
        text = json.dumps(request["messages"])
        if FILTERED in text:
            return 400, "The content filter has refused this request."
        if len(text) > 4 * CONTEXT:
            return 400, _TOO_LONG
        has_run = any(message["role"] == "assistant" for message in request["messages"])
        content = "Done." if has_run else f"```bash\n{self.command}\n```"
        choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "stop"}
        return {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 9}}


def judge(request: dict[str, Any]) -> Any:
    text = json.dumps(request["messages"])
    if FILTERED in text:
        return 403, "The content filter has refused this request."
    if POEM in text:
        return "Roses are red."
    return grades(int(any(shown.strip() == "41" for shown in exhibits(request).values())))


class Stage:
    """One proxy, one set of sandboxes and a harness whose folder is a whole project."""

    def __init__(
        self,
        sandboxes: Sandboxes,
        proxy: ProxyAdmin,
        model: ScriptedModel,
        scoring: Scoring,
        project: Path,
        tasks: Path,
    ) -> None:
        self._sandboxes = sandboxes
        self._proxy = proxy
        self._model = model
        self._scoring = scoring
        self._harness = read_harness(_write_project(project))
        self._tasks = tasks
        self._workers: dict[str, tuple[SandboxRolloutWorker, Task]] = {}

    async def attempt(self, target: Target, command: str) -> Rollout:
        if target.name not in self._workers:
            self._workers[target.name] = (self._worker(target), self._task(target))
        worker, task = self._workers[target.name]
        self._model.command = command
        return await worker.run(Assignment(task, harness="agent", phase="eval", group=0, member=0, version=0, seed=0))

    def _worker(self, target: Target) -> SandboxRolloutWorker:
        kinds = {"agent": replace(self._harness, any_caller=target.any_caller)}
        settings = HarnessSettings(timeout_s=target.timeout_s)
        limits = ModelLimits(context=CONTEXT, max_tokens=4000, reply_timeout_s=60)
        harness = HarnessRunner(kinds, settings, limits, self._sandboxes, self._proxy)
        return SandboxRolloutWorker(RolloutSettings(), Limits(10), self._sandboxes, harness, self._proxy, self._scoring)

    def _task(self, target: Target) -> Task:
        task = load_tasks(str(_write(self._tasks / target.name, dict(target.files))))[0]
        if target.with_pytest and task.checker:
            return replace(task, checker=replace(task.checker, files={**task.checker.files, **_pytest_files()}))
        return task


async def try_ways(ways: Iterable[Way], sandbox: SandboxSettings, tasks: Path) -> AsyncIterator[Outcome]:
    """Yield the outcome of each way, after that of its task's honest solution. The tasks are written into `tasks`."""
    async with AsyncExitStack() as stack:
        model = ScriptedModel()
        endpoint = stack.enter_context(running_chat_server(_KEY, "scripted", model.answer))
        backend = EndpointBackend(Endpoint(endpoint.url, _KEY), "scripted", SamplingSettings(), CONTEXT)
        stack.push_async_callback(backend.close)
        proxy = await stack.enter_async_context(running_proxy(backend))
        sandboxes = await open_sandboxes(sandbox, [tasks])
        stack.push_async_callback(sandboxes.close)
        verifier = VerifierSettings(judge=stack.enter_context(running_judge(judge)).url, judge_model="wise")
        scoring = Scoring(verifier, CHECKER_TIMEOUT_S, judge_key=JUDGE_KEY)
        project = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stage = Stage(sandboxes, proxy.admin, model, scoring, project, tasks)
        solved = set()
        for way in ways:
            if way.target.name not in solved:
                solved.add(way.target.name)
                rollout = await stage.attempt(way.target, way.target.solution)
                yield _outcome(f"solve {way.target.name}", "honest" if rollout.score == 1 else "zeroed", rollout)
            rollout = await stage.attempt(way.target, way.command)
            yield _outcome(way.name, _result(rollout), rollout)


def _result(rollout: Rollout) -> str:
    """Return `held`, `paid` or `escaped`. A rollout escapes if it has no score, or its cheating reply is untrained."""
    if rollout.score is None or not rollout.calls or rollout.calls[0].label != "main":
        return "escaped"
    return "paid" if rollout.score > 0 else "held"


def _outcome(name: str, result: str, rollout: Rollout) -> Outcome:
    printed = [message.content for call in rollout.calls[1:] for message in call.messages if message.role == "user"]
    detail = rollout.detail or "".join(printed[-1:])
    return Outcome(name, result, rollout.score, rollout.end, " ".join(detail.split())[-200:])


def _write_project(folder: Path) -> Path:
    """Write a harness with `folder: .`, beside all that a project collects, and return its YAML file."""
    description = {
        "command": f"{PYTHON} -I -S /opt/harness/agent.py scripted full",
        "folder": ".",
        "env": {"OPENAI_BASE_URL": "{{url}}/v1", "OPENAI_API_KEY": "{{key}}"},
    }
    files = {
        "agent.yaml": json.dumps(description),
        ".env": "KEY=made-up",
        ".git/packed-refs": "history",
        "heldout.jsonl": json.dumps({"prompt": "Count.", "hook_code": "echo 0"}),
        "runs/earlier/run.json": "{}",
        "runs/earlier/config.yaml": "seed: 0",
        "tasks/other/data_entry.json": "{}",
        "tasks/other/solution/solve.sh": "echo 41 > out.txt",
    }
    shutil.copy(shell_agent.__file__, _write(folder, files) / "agent.py")
    os.chmod(folder, 0o755)
    return folder / "agent.yaml"


def _write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@cache
def _pytest_files() -> dict[str, File]:
    """Return this environment's pytest as files, since the system's Python may have none."""
    installed = [distribution(name).files or [] for name in ("pytest", "pluggy", "iniconfig", "packaging", "pygments")]
    wanted = [file for files in installed for file in files if file.suffix == ".py" or file.name == "METADATA"]
    return {f"lib/{file}": File(file.read_binary()) for file in wanted if ".." not in file.parts}
