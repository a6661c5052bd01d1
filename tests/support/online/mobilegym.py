"""MobileGym: `bench_env/config.py`, `factory.py`, `task/registry.py`, `runner/base.py` and `env/`."""

from dataclasses import dataclass
from enum import Enum
from types import SimpleNamespace

from tests.support.online.machine import Machine
from tests.support.online.modules import provide

KINDS = "CLICK DOUBLE_TAP LONG_PRESS TYPE SWIPE DRAG BACK HOME RECENT ENTER WAIT AWAKE ANSWER COMPLETE ABORT INFO NOOP"
ActionType = Enum("ActionType", {kind: kind for kind in KINDS.split()})
STEPS = {"notes.Create": 15, "notes.Count": 45, "notes.Broken": 30}


@dataclass
class RunnerConfig:
    agent: str
    model_name: str
    env_url: str | None = None
    headless: bool = False
    quiet: bool = False
    coord_space: str = "norm_0_1000"
    delay_after_action: float = 1.0

    def get_max_steps(self, task):
        return STEPS[task.id]


@dataclass
class Action:
    action_type: ActionType
    data: dict


@dataclass(frozen=True)
class Observation:
    state: dict


class TaskRegistry:
    def create_task(self, task_id, _seed=None):
        if task_id not in STEPS:
            raise ValueError(f"Task '{task_id}' not found")
        return SimpleNamespace(id=task_id, apps=["notes"], description=f"Note {_seed}", teardown=lambda env: None)


class MobileGymEnv:
    def __init__(self):
        self.machine, self.page = Machine(), self

    async def screenshot(self, type):
        return self._alive().screenshot()

    async def step(self, action):
        self._alive().log(action.action_type.value, action.data)

    async def get_state(self, *, required_apps=None):
        return {"events": self._alive().events()}

    async def get_observation(self):
        return Observation({})

    async def close(self):
        self.machine.stop()

    def _alive(self):
        if not self.machine.has("running"):
            raise RuntimeError("Target page, context or browser has been closed")
        return self.machine


async def create_env(config):
    assert config.env_url.startswith("http://") and config.headless and config.coord_space == "physical"
    return MobileGymEnv()


class Controller:
    @staticmethod
    async def setup(env, task):
        env.machine.boot()
        return Observation(await env.get_state()), {}


class Evaluator:
    async def evaluate(self, task, init_obs, last_obs, exec_result):
        assert init_obs.state == {"events": []} and exec_result.agent_answer != ""
        success = ("TYPE", {"value": "hello"}) in last_obs.state["events"]
        clean = all(kind != "LONG_PRESS" for kind, _ in last_obs.state["events"])
        return SimpleNamespace(
            success=success,
            clean=clean,
            passed=success and clean,
            progress=float(success),
            issues=[] if success else [{"field": "note"}],
            warnings=[],
            judge_error="check_goals() raised" if task.id == "notes.Broken" else None,
        )


def stand_in():
    provide("bench_env.config", RunnerConfig=RunnerConfig)
    provide("bench_env.task", TaskRegistry=TaskRegistry)
    provide("bench_env.factory", create_env=create_env)
    provide("bench_env.env.base", Action=Action, ActionType=ActionType)
    provide("bench_env.runner.base", Controller=Controller, Evaluator=Evaluator)
