"""Checking and resolving how tasks will be scored."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from clawtree.bench.scoring.answers.verifiers import ANSWER_VERIFIERS, AnswerVerifier
from clawtree.bench.scoring.custom import OwnVerifier, require_verifier
from clawtree.bench.scoring.judge.client import JUDGE, USER, JudgeClient, Role
from clawtree.bench.scoring.settings import FUNCTION_PREFIX, JUDGE_KEY_VARIABLE, USER_KEY_VARIABLE, VerifierSettings
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.mixture import Mixture
from clawtree.bench.tasks.task import Need, TaskSet
from clawtree.core.chat.keys import require_plain_key
from clawtree.core.errors import require
from clawtree.core.plugins import Plugin, read_plugin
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


async def plan_scoring(
    settings: Settings, judge_key: str, *, with_agents: bool = True, function: Plugin | None = None
) -> Scoring:
    """Return how tasks are scored. The verifier's file and the models' names are resolved in `settings` too.

    `with_agents` is false where only solutions or stored workspaces are scored, which need no simulated user.
    `function` is a reward from memory, which the settings hold by its name.
    """
    verifier = settings.verifier
    plugin = _read_verifier(verifier.name, settings.tasks.answer, function)
    verifier.name = str(plugin) if plugin else None
    by_source = {}
    for entry in filter(lambda entry: entry.name, settings.tasks.entries):
        own = _read_verifier(entry.verifier, entry.answer or settings.tasks.answer, function)
        entry.verifier = str(own) if own else None
        by_source[str(entry.name)] = own
    if verifier.judge and (verifier.rubrics or settings.gui.step_rewards):
        verifier.judge_model = await _find_model(verifier, judge_key, JUDGE)
    user_key = os.environ.get(USER_KEY_VARIABLE, "").strip() if verifier.user else judge_key
    if verifier.user and with_agents:
        verifier.user_model = await _find_model(verifier, user_key, USER)
    return Scoring(verifier, settings.rollouts.checker_timeout_s, plugin, judge_key, user_key, by_source=by_source)


def _read_verifier(name: str | None, answer_column: str | None, function: Plugin | None) -> OwnVerifier | None:
    if name is None:
        return None
    if name in ANSWER_VERIFIERS:
        return AnswerVerifier(name, answer_column)
    if function and name == str(function):
        plugin = function
    else:
        require(
            not name.startswith(FUNCTION_PREFIX),
            f"verifier={name} was passed from Python, and is not stored; pass it again, or give verifier=FILE.py:NAME",
        )
        plugin = read_plugin(name)
    require_verifier(plugin)
    return plugin


async def _find_model(verifier: VerifierSettings, key: str, role: Role) -> str:
    require_plain_key(role.key_variable, key)
    return await JudgeClient(verifier, key, role).find_model()


def require_own_verifier(verifier: VerifierSettings, needs: Mapping[Need, str]) -> None:
    """Refuse tasks that have no checker, unless the user gives a verifier."""
    require(
        verifier.name or "chat" not in needs,
        f"{needs.get('chat')} is a table, which has nothing to score it by; add verifier=exact or verifier=math to "
        "compare replies with its answers, or score them with your own function: verifier=FILE.py:FUNCTION",
    )
    require(
        verifier.name or "verifier" not in needs,
        f"{needs.get('verifier')} has nothing to score it by; give it a checker (`hook_code`, or reward/reward.sh in a "
        "folder) or `rules`, or score it with your own function: verifier=FILE.py:FUNCTION",
    )


def require_scorable(verifier: VerifierSettings, tasks: TaskSet, *, with_agents: bool = True) -> None:
    """Refuse tasks that need a verifier, a simulated user or a judge which the settings do not give."""
    if isinstance(tasks, Mixture):  # Each source was checked with its own verifier, as it was loaded.
        return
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
            "add judge=URL instead, or leave the task out with tasks.exclude=ID",
        )
