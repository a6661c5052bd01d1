"""The `tasks synth` job for apps. It needs a browser, and neither Ray nor a sandbox."""

from functools import partial
from typing import Any

from clawtree.core.disk import writing_to
from clawtree.jobs.local_sandboxes import run_interruptibly
from clawtree.jobs.plan import resolve_endpoint
from clawtree.jobs.settings import Settings
from clawtree.synth import job
from clawtree.synth.apps.failures import Evaluation, read_evaluation
from clawtree.synth.apps.pipeline import STAGES, AppPipeline, AppRoute, task_counts
from clawtree.synth.apps.trials import Trials
from clawtree.synth.client import ModelClient
from clawtree.synth.ledger import open_ledger
from clawtree.synth.limits import Budget, Pace
from clawtree.synth.novelty import Novelty
from clawtree.synth.report import summarise
from clawtree.synth.workshop import Shift, work


def synthesise_apps(options: job.Options, settings: Settings) -> dict[str, Any]:
    endpoint, trials = job.writing_endpoint(settings), Trials(settings.devices)
    evaluation = read_evaluation(options.failures) if options.failures else Evaluation([], [])
    avoided = [*evaluation.prompts, *job.prompts_of(options.avoid, settings.seed)]
    route = AppRoute(options.apps, evaluation.failures, settings.seed)
    name, _ = resolve_endpoint(endpoint, settings)
    novelty = Novelty(job.load_embedder(options.embedder), options.similarity)
    with writing_to(options.folder), open_ledger(options.folder) as ledger:
        job.learn_prompts(novelty, options, avoided, settings.seed)
        budget = Budget(options.token_budget, ledger.tokens)
        model = ModelClient(endpoint, name, settings.sampling, Pace(options.rpm), budget)
        pipeline = AppPipeline(options.folder, ledger, model, novelty, trials)
        lanes = partial(budget.lanes, settings.rollouts.concurrency, job.REQUESTS * settings.sampling.max_tokens)

        async def shift() -> Shift:
            try:
                return await work(route, options.drafts, pipeline.run, ledger, model, lanes)
            finally:
                await trials.close()

        ended = run_interruptibly(shift())
        return summarise(ledger, ended, task_counts(options.folder, ledger), STAGES)
