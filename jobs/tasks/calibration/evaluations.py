"""The evaluations of a calibration's models. All are checked before the first one runs."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path

from clawtree.bench.tasks.task import TaskSet
from clawtree.core.errors import InputError
from clawtree.core.storage.run_folder import evaluation_rollouts
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.plan import Plan, prepare
from clawtree.jobs.resume.launches import record_launch
from clawtree.jobs.tasks.calibration.keys import VARIABLES, setting_variables, withholding_keys
from clawtree.proxy.backends.endpoint import KEY_VARIABLE

log = logging.getLogger(__name__)


def evaluate_models(models: Mapping[str, Settings], tasks: TaskSet, folder: Path) -> None:
    """Give each model an `eval` run in `folder`, under its side's name. No Ray starts if all are finished."""
    urls = {side: settings.endpoint.url for side, settings in models.items()}
    with withholding_keys(urls) as keys, ExitStack() as stack:
        unfinished = {}
        for side, settings in models.items():
            settings = replace(settings, run=replace(settings.run, dir=str(folder / side)))
            with _rewording_errors(side, folder / side), setting_variables(keys[side]):
                plan = stack.enter_context(prepare("eval", settings, only=tasks))
                if not _is_finished(plan):
                    unfinished[side] = plan
        log.debug("Models with attempts left: %s", list(unfinished))
        if unfinished:
            _run(unfinished)


def _run(plans: Mapping[str, Plan]) -> None:
    from clawtree.actors.runtime.cluster import ray_cluster
    from clawtree.jobs.evaluate.job import run_evaluation

    with ray_cluster(next(iter(plans.values())).settings.ray):
        for side, plan in plans.items():
            log.info("Scoring the %s model, %s", side, plan.model)
            run_evaluation(plan)


def _is_finished(plan: Plan) -> bool:
    """Return whether every attempt has a score.

    It records a launch, since that is what invalidates the scores of changed tasks and refuses changed weights.
    """
    if not plan.folder.has_scores():
        return False
    launch = record_launch(plan, plan.tasks)
    wanted = product(plan.harnesses, launch.digests, range(plan.settings.tasks.attempts))
    scored = {(rollout.harness, rollout.task, rollout.member) for rollout in evaluation_rollouts(plan.folder.path)}
    return set(wanted) <= scored


@contextmanager
def _rewording_errors(side: str, run: Path) -> Iterator[None]:
    """Put the advice in an `InputError`, which was written for `eval`, in this command's terms."""
    try:
        yield
    except InputError as error:
        advice = {
            KEY_VARIABLE: VARIABLES[side],
            "add model=NAME": f"add --{side} NAME",
            "name a new run.dir": f"remove {run} to score this model anew",
        }
        message = str(error)
        for general, specific in advice.items():
            message = message.replace(general, specific)
        raise InputError(f"--{side}: {message}") from None
