"""The `tasks synth` job for apps. It needs a browser, and neither Ray nor a sandbox."""

from typing import Any

from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.plan import resolve_endpoint
from clawtree.jobs.tasks.local_sandboxes import run_interruptibly
from clawtree.synth import job
from clawtree.synth.apps.browser_audit import BrowserAuditor
from clawtree.synth.apps.failures import Evaluation, read_evaluation
from clawtree.synth.apps.generator import AppGenerator
from clawtree.synth.apps.pipeline import STAGES, AppPipeline, task_counts
from clawtree.synth.report import summarise
from clawtree.synth.runner import RunResult


def synthesise_apps(options: job.Options, settings: Settings) -> dict[str, Any]:
    """Write apps into `options.folder`, and return the summary that `--json` prints."""
    endpoint = job.writing_endpoint(settings)
    auditor = BrowserAuditor(settings.devices)
    evaluation = read_evaluation(options.failures) if options.failures else Evaluation([], [])
    avoided = [*evaluation.prompts, *job.prompts_of(options.avoid, settings.seed)]
    generator = AppGenerator(options.apps, evaluation.failures, settings.seed)
    name, _ = resolve_endpoint(endpoint, settings)
    with job.open_runner(options, settings, endpoint, name, avoided) as runner:

        async def work() -> RunResult:
            try:
                return await runner.work(generator, options.drafts, AppPipeline(runner, auditor).make)
            finally:
                await auditor.close()

        result = run_interruptibly(work())
        return summarise(runner.journal, result, task_counts(options.folder, runner.journal), STAGES)
