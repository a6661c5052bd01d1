"""The buffer and the logs of a run without Ray, around scripted scores."""

import asyncio
import secrets
from contextlib import asynccontextmanager, closing

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.evaluate.job import summarise_scores
from clawtree.jobs.plan.plan import prepare
from clawtree.jobs.reporting.metrics_logger import TrainingLogger
from clawtree.jobs.resume.launches import record_launch
from tests.support.records import make_call, make_rollout


@asynccontextmanager
async def working_buffer(folder, score_of, harnesses=None, label_of=lambda a: "main", **options):
    """`score_of` gives an assignment's score, or None for a fault."""
    buffer = RolloutBuffer(folder, harnesses or {"h": 1}, seed=0, retries=1, retry_wait_s=0, **options)

    async def work():
        while True:
            a = await buffer.assign()
            score = score_of(a)
            place = {"task": a.task.id, "phase": a.phase, "group": a.group, "member": a.member, "version": a.version}
            await buffer.report(
                a,
                make_rollout(
                    [make_call([1], [2], label=label_of(a))],
                    id=secrets.token_hex(8),
                    harness=a.harness,
                    score=score,
                    fault="engine" if score is None else None,
                    **place,
                ),
            )

    worker = asyncio.create_task(work())
    try:
        async with asyncio.timeout(60):
            yield buffer
    finally:
        worker.cancel()
        await asyncio.gather(worker, return_exceptions=True)
        await buffer.close()


async def score_run(job, words, score_of, step=0, versions=(0,)):
    """Start the run at `step`, evaluate these versions, and return the last one's scores."""
    words = [*words, "sandbox=bubblewrap", "ray.address=unused"]  # Then no sandbox is tried, which takes time.
    with prepare(job, load_settings(None, words)) as plan:
        tasks, attempts = plan.heldout or plan.tasks, plan.settings.tasks.attempts
        start, evaluations = record_launch(plan, tasks, step), {}
        async with working_buffer(plan.folder.path, score_of, dict.fromkeys(plan.harnesses, 1)) as buffer:
            for version in versions:
                evaluations[version] = await buffer.evaluate(tasks, attempts, version)
            status, faults = await buffer.status(), await buffer.last_faults()
        if job == "train":
            with closing(TrainingLogger(plan.folder, step)) as logger:
                for version, scores in evaluations.items():
                    logger.record_heldout(version, summarise_scores(scores, faults, start.categories, attempts), status)
                logger.write_summary(status, steps=max([step, *versions]))
    return evaluations[versions[-1]] if versions else None
