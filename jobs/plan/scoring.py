"""Checking and resolving how tasks will be scored."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from clawtree.bench.scoring.custom import require_verifier
from clawtree.bench.scoring.judge.client import JUDGE, USER, JudgeClient, Role
from clawtree.bench.scoring.settings import JUDGE_KEY_VARIABLE, USER_KEY_VARIABLE, VerifierSettings
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.task import Need, TaskSet
from clawtree.core.chat.keys import require_plain_key
from clawtree.core.errors import require
from clawtree.core.plugins import read_plugin
from clawtree.jobs.config.settings import Settings


@contextmanager
def taking_judge_key() -> Iterator[str]:
    """Yield the judge's key, and keep it out of the environment meanwhile, so that no child process inherits it."""
    key = os.environ.pop(JUDGE_KEY_VARIABLE, None)
    try:
        yield (key or "").strip()
    finally:
        if key is not None:
            os.environ[JUDGE_KEY_VARIABLE] = key


async def plan_scoring(settings: Settings, judge_key: str, *, with_agents: bool = True) -> Scoring:
    """Return how tasks are scored. The verifier's file and the models' names are resolved in `settings` too.

    `with_agents` is false where only solutions or stored workspaces are scored, which need no simulated user.
    """
    verifier = settings.verifier
    plugin = read_plugin(verifier.name) if verifier.name else None
    if plugin:
        require_verifier(plugin)
        verifier.name = str(plugin)
    if verifier.judge and (verifier.rubrics or settings.gui.step_rewards):
        verifier.judge_model = await _find_model(verifier, judge_key, JUDGE)
    user_key = os.environ.get(USER_KEY_VARIABLE, "").strip() if verifier.user else judge_key
    if verifier.user and with_agents:
        verifier.user_model = await _find_model(verifier, user_key, USER)
    return Scoring(verifier, settings.rollouts.checker_timeout_s, plugin, judge_key, user_key)


async def _find_model(verifier: VerifierSettings, key: str, role: Role) -> str:
    require_plain_key(role.key_variable, key)
    return await JudgeClient(verifier, key, role).find_model()


def require_own_verifier(verifier: VerifierSettings, needs: Mapping[Need, str]) -> None:
    """Refuse tasks that have no checker, unless the user gives a verifier."""
    require(
        verifier.name or "verifier" not in needs,
        f"{needs.get('verifier')} has nothing to score it by; give it a checker (`hook_code`, or reward/reward.sh in a "
        "folder) or `rules`, or score it with your own function: verifier=FILE.py:FUNCTION",
    )


def require_scorable(verifier: VerifierSettings, tasks: TaskSet, *, with_agents: bool = True) -> None:
    """Refuse tasks that need a verifier, a simulated user or a judge which the settings do not give."""
    require_own_verifier(verifier, tasks.needs)
    if with_agents and "user" in tasks.needs:
        require(
            verifier.user or (verifier.judge and (verifier.rubrics or verifier.judge_model or verifier.user_model)),
            f"{tasks.needs['user']} has a simulated user with a brief, which needs a model; "
            "add verifier.user=URL and verifier.user_model=NAME",
        )
    if "judge" not in tasks.needs:
        return
    require(
        verifier.judge or not verifier.rubrics,
        f"{tasks.needs['judge']} has a rubric, which needs a judge; add judge=URL and verifier.judge_model=NAME, "
        "or score by code alone with verifier.rubrics=false",
    )
    if verifier.rubrics or verifier.name:
        return
    for index in range(len(tasks)):
        require(
            tasks[index].checker,
            f"{tasks.about(index).path} has only a rubric, so verifier.rubrics=false leaves nothing to score it by; "
            "add judge=URL instead, or leave the task out",
        )
