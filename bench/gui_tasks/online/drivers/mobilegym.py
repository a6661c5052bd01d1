"""MobileGym's `bench_env`: a phone simulated in a browser, and judges that compare its state before and after."""

import base64
import dataclasses
import json
import zlib
from importlib import import_module
from types import SimpleNamespace
from typing import Any


class Driver:
    """One simulated phone. The address is the URL of the simulator's web server.

    The score is MobileGym's strict success: the goal is reached, nothing else has changed, and the agent says that it
    is done. Answers go into its answer-sheet app.
    """

    def __init__(self, address: str, settle_s: float, ask: Any) -> None:
        self._config = import_module("bench_env.config").RunnerConfig(
            agent="clawtree",
            model_name="clawtree",
            env_url=address,
            headless=True,
            quiet=True,
            coord_space="physical",
            delay_after_action=settle_s,
        )
        self._registry = import_module("bench_env.task").TaskRegistry()
        self._env: Any = None
        self._task: Any = None
        self._start: Any = None

    def tasks(self, names: list[str]) -> list[int]:
        """Return the step limit of each named task."""
        return [self._config.get_max_steps(self._registry.create_task(name)) for name in names]

    async def reset(self, task: str, seed: int) -> str:
        self._env = self._env or await import_module("bench_env.factory").create_env(self._config)
        self._tear_down()
        self._task = self._registry.create_task(task, _seed=(seed ^ zlib.crc32(f"{task}:0".encode())) % 2**32)
        self._start, _ = await import_module("bench_env.runner.base").Controller.setup(self._env, self._task)
        return self._task.description

    async def screenshot(self) -> str:
        return base64.b64encode(await self._env.page.screenshot(type="png")).decode()

    async def act(self, kind: str, data: dict[str, Any]) -> None:
        actions = import_module("bench_env.env.base")
        await self._env.step(actions.Action(actions.ActionType(kind), data))

    async def score(self, ending: str, answer: str) -> dict[str, Any]:
        state = await self._env.get_state(required_apps=list(self._task.apps) or None)
        end = dataclasses.replace(await self._env.get_observation(), state=state)
        evaluator = import_module("bench_env.runner.base").Evaluator()
        verdict = await evaluator.evaluate(self._task, self._start, end, SimpleNamespace(agent_answer=answer or None))
        if verdict.judge_error:
            raise RuntimeError(verdict.judge_error)
        return {
            "score": float(ending == "success" and verdict.passed),
            "checks": {"goal": float(verdict.success), "clean": float(verdict.clean), "progress": verdict.progress},
            "detail": json.dumps([*verdict.issues, *verdict.warnings], ensure_ascii=False, default=str)[:1000],
        }

    async def close(self) -> None:
        if self._env:
            self._tear_down()
            await self._env.close()

    def _tear_down(self) -> None:
        task = self._task
        self._task = None
        if task:
            task.teardown(self._env)
