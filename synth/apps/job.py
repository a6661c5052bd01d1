"""The `tasks synth` job for apps. It needs a browser, and neither Ray nor a sandbox."""

from typing import Any

from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.plan import resolve_endpoint
from clawtree.jobs.tasks.local_sandboxes import run_interruptibly
from clawtree.synth import job
from clawtree.synth.apps.failures import Evaluation, read_evaluation
from clawtree.synth.apps.pipeline import STAGES, AppPipeline, task_counts
from clawtree.synth.apps.route import AppRoute
from clawtree.synth.apps.trials import Trials
from clawtree.synth.report import summarise
from clawtree.synth.runner import RunResult


def synthesise_apps(options: job.Options, settings: Settings) -> dict[str, Any]:
    endpoint, trials = job.writing_endpoint(settings), Trials(settings.devices)
    evaluation = read_evaluation(options.failures) if options.failures else Evaluation([], [])
    avoided = [*evaluation.prompts, *job.prompts_of(options.avoid, settings.seed)]
    route = AppRoute(options.apps, evaluation.failures, settings.seed)
    name, _ = resolve_endpoint(endpoint, settings)
    with job.open_workshop(options, settings, endpoint, name, avoided) as workshop:

        async def work() -> RunResult:
            try:
                return await workshop.work(route, options.drafts, AppPipeline(workshop, trials).make)
            finally:
                await trials.close()

        shift = run_interruptibly(work())
        return summarise(workshop.ledger, shift, task_counts(options.folder, workshop.ledger), STAGES)
