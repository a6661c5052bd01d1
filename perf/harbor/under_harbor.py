"""Score tasks with Harbor's own `nop` and `oracle` agents. This file runs in Harbor's Python, which lacks Clawtree.

Its arguments are a folder for Harbor's logs, the number of tasks at once, and the tasks. It prints a line per task.
"""

import asyncio
import json
import statistics
import sys
from pathlib import Path

from harbor.models.trial.config import AgentConfig, TaskConfig, TrialConfig
from harbor.trial.trial import Trial

AGENTS = {"untouched": "nop", "solved": "oracle"}


async def attempt(task: Path, agent: str, logs: Path) -> dict[str, object]:
    try:
        trial = await Trial.create(
            TrialConfig(task=TaskConfig(path=task), agent=AgentConfig(name=agent), trials_dir=logs)
        )
        result = await trial.run()
    except Exception as error:
        return {"score": None, "detail": f"{type(error).__name__}: {error}"}
    problems = [f"{error.exception_type}: {error.exception_message[-600:]}" for error in result.recorded_exceptions()]
    detail = "; ".join([*problems, f"the logs are in {logs / result.trial_name}"])
    if not result.reward_valid:
        return {"score": None, "detail": detail}
    rewards = result.verifier_result.rewards
    # Harbor reports several rewards side by side. Where none is named `reward`, training takes their mean.
    return {"score": rewards.get("reward", statistics.fmean(rewards.values())), "detail": detail}


async def score_all(logs: Path, at_once: int, tasks: list[str]) -> None:
    slots = asyncio.Semaphore(at_once)

    async def score(task: str) -> None:
        async with slots:
            attempts = {state: await attempt(Path(task), agent, logs) for state, agent in AGENTS.items()}
        print(json.dumps({"task": task, "attempts": attempts}), flush=True)

    await asyncio.gather(*map(score, tasks))


if __name__ == "__main__":
    asyncio.run(score_all(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]))
