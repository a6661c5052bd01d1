"""Training on tables without Ray: the plan's tasks and the real buffer, around scripted scores."""

from clawtree.actors.buffer.schedule import Schedule
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.jobs.config.job_table import JOBS
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.plan.task_sets import load_task_sets
from clawtree.jobs.train.tasks import plan_training_tasks
from tests.bench.formats.samples import jsonl


def write_sums(path, count, first=0):
    return jsonl(path, *({"question": f"{n} + 1?", "answer": n + 1} for n in range(first, first + count)))


def planned(job, *words, recipe=None, rows=None):
    settings = load_settings(recipe, words)
    return settings, load_task_sets(JOBS[job], settings, rows=rows)


async def train(buffer, run_dir, settings, sets, steps, step=0, position=None):
    """Return the batches of the steps after `step`, up to `steps`."""
    position = position or DataPosition()
    algorithm = settings.algorithm
    tasks = plan_training_tasks(run_dir, settings, sets.tasks, sets.heldout, position, [], step)
    schedule = Schedule(algorithm.groups_per_step, algorithm.max_staleness, step, settings.steps, position)
    await buffer.start_training(sets.tasks, schedule, algorithm, order=tasks.order, screening=tasks.screening)
    batches = []
    for version in range(step + 1, steps + 1):
        batches.append(await buffer.take())
        await buffer.set_version(version)
    return batches


def tasks_of(batches):
    return [group[0].task for batch in batches for group in batch.groups]
