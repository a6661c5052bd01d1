"""Unmodified agent frameworks against the real proxy and SmolLM2, and a training step on their rollouts."""

import asyncio
import json

import pytest

from clawtree.actors.engine.embedded.engine import EmbeddedEngine
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.model_files.local import fetch_model
from clawtree.jobs.config.settings import DEFAULT_MODEL
from clawtree.proxy.backends.token import TokenBackend
from clawtree.proxy.rendering.family_renderer import load_renderer
from clawtree.proxy.settings import SamplingSettings
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from tests.support.clients import post
from tests.support.paths import ROOT
from tests.support.proxy import ADMIN_KEY, running_proxy

pytestmark = pytest.mark.long
PYTHON = ROOT / ".venv/frameworks/bin/python"
NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}
GROUP_SIZE = 4
RIGHT = {"fruit": "pears", "count": 7}


async def run_group(proxy, framework):
    """The outcomes of one group of attempts, whose rollouts are rewarded and stored."""
    opened = [await post(proxy, "/admin/rollouts", {"task": framework}, ADMIN_KEY) for _ in range(GROUP_SIZE)]
    rollouts = [json.loads(text) for _, text in opened]
    argv = [PYTHON, "-I", ROOT / "tests/support/framework_agents.py", framework, f"{proxy.url}/v1"]
    keys = [rollout["key"] for rollout in rollouts]
    process = await asyncio.create_subprocess_exec(*argv, *keys, env=NO_TELEMETRY, stdout=asyncio.subprocess.PIPE)
    try:
        printed, _ = await asyncio.wait_for(process.communicate(), 240)
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0
    outcomes = [json.loads(line) for line in printed.splitlines()]
    for number, (rollout, outcome) in enumerate(zip(rollouts, outcomes, strict=True)):
        # The small share by number keeps a group of equal answers from having no gradient.
        reward = (outcome["answer"] == RIGHT) + number / 100
        await post(proxy, f"/admin/rollouts/{rollout['id']}/reward", {"reward": reward}, ADMIN_KEY)
    return outcomes


@pytest.mark.parametrize("framework", ["agents_sdk", "langgraph", "pydantic_ai"])
async def test_an_agent_calls_a_tool_gives_a_typed_result_and_is_trained_exactly(framework):
    assert PYTHON.exists(), "run `make .venv/frameworks/installed`"
    folder = fetch_model(DEFAULT_MODEL)
    engine = EmbeddedEngine(folder, EngineSettings(), "float32", "cpu")
    backend = TokenBackend(load_renderer(folder, DEFAULT_MODEL), engine, SamplingSettings(max_tokens=100), 4096)
    try:
        async with running_proxy(backend) as proxy:
            outcomes = await run_group(proxy, framework)
    finally:
        await engine.close()
    assert all(outcome["asked"] for outcome in outcomes)
    for rollout in proxy.stored:
        assert rollout.fault is None and len(rollout.calls) >= 2
        assert all(call.masks and call.label == "main" for call in rollout.calls)

    trainer = Trainer(folder, AlgorithmSettings(), LearnerSettings(), temperature=backend.sampling.temperature)
    step = trainer.step([proxy.stored])
    print(f"{framework}: gap {step.on_policy_gap:.1e}, outcomes {outcomes}")
    assert step.on_policy_gap < 1e-3 and step.metrics["grad_norm"] > 0
