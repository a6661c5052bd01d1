"""Finding train/test contamination: held-out tasks that training also has.

Two tasks are twins when they have the same prompt and inputs. Ids say nothing, since they collide between splits.
"""

import logging
import time
from collections import defaultdict

from clawtree.actors.buffer.task_order import Order, RowOrder, TaskOrder
from clawtree.bench.tasks.choosing import is_table
from clawtree.bench.tasks.mixture import sources_of
from clawtree.bench.tasks.task import Task, TaskSet
from clawtree.core.errors import InputError
from clawtree.core.strings import abbreviate
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.digests import inputs_digest, normalised_prompt

ALL_TASKS_S = 3
"""How long the search goes on among tasks that the run is not expected to reach."""
USED_TASKS_S = 20
"""How long the search goes on among the tasks that the run will train on."""

log = logging.getLogger(__name__)


class HeldOut:
    """The held-out tasks by prompt. Their files are read only once a training task has the same prompt."""

    def __init__(self, tasks: TaskSet) -> None:
        self._tasks = tasks
        self._by_prompt: dict[str, list[int]] = defaultdict(list)
        self._by_inputs: dict[str, dict[str, list[str]]] = {}
        for index in range(len(tasks)):
            self._by_prompt[normalised_prompt(tasks.about(index).prompt)].append(index)

    def has_prompt(self, prompt: str) -> bool:
        return normalised_prompt(prompt) in self._by_prompt

    def twins(self, task: Task) -> list[str]:
        """Return the ids of the held-out tasks with this task's prompt and inputs."""
        prompt = normalised_prompt(task.prompt)
        if prompt not in self._by_prompt:
            return []
        if prompt not in self._by_inputs:
            ids = defaultdict(list)
            for index in self._by_prompt[prompt]:
                heldout = self._tasks[index]
                ids[inputs_digest(heldout)].append(heldout.id)
            self._by_inputs[prompt] = ids
        return self._by_inputs[prompt].get(inputs_digest(task), [])

    def first_twin(self, task: Task) -> str | None:
        return next(iter(self.twins(task)), None)


def warn_of_overlap(training: TaskSet, heldout: TaskSet, settings: Settings) -> None:
    """Warn a run that trains on held-out tasks. Any other sets them aside as it draws them."""
    if not settings.rollouts.train_on_heldout:
        return
    twins: dict[str, str] = {}
    used = 0
    searched = 0
    for source in sources_of(training):
        own_used = min(len(source.tasks), settings.steps * settings.algorithm.groups_per_step)
        own_twins, own_searched = find_overlap(source.tasks, heldout, source.seed(settings.seed), own_used)
        twins |= {heldout_id: source.full_id(twin) for heldout_id, twin in own_twins.items()}
        used += own_used
        searched += min(own_searched, own_used)
    if twins:
        log.warning(
            "%d of the %d held-out tasks overlap the training tasks, with the same prompt and inputs (%s), "
            "so the held-out score overstates what was learned",
            len(twins),
            len(heldout),
            abbreviate([f"{heldout_id} = {twin}" for heldout_id, twin in twins.items()]),
        )
    if searched < used:
        log.info(
            "Only the first %d of the %d tasks to be trained on were checked against held-out ones", searched, used
        )


def find_overlap(training: TaskSet, heldout: TaskSet, seed: int, used: int) -> tuple[dict[str, str], int]:
    """Return each contaminated held-out id with its twin's, and how many training tasks were searched.

    The training tasks are searched in the order of their use, of which the run reaches the first `used`. Of a
    table, only those are.
    """
    known = HeldOut(heldout)
    twins: dict[str, str] = {}
    started = time.monotonic()
    order: Order = RowOrder(len(training), seed) if is_table(training) else TaskOrder(len(training), seed)
    count = used if is_table(training) else len(training)
    for number in range(count):
        limit_s = USED_TASKS_S if number < used else ALL_TASKS_S
        if time.monotonic() - started > limit_s:
            return twins, number
        index = order.index(number) or 0
        try:
            about = training.about(index)
        except InputError:  # Training sets such a row aside.
            continue
        if known.has_prompt(about.prompt):
            for heldout_id in known.twins(training[index]):
                twins.setdefault(heldout_id, about.id)
    return twins, count
