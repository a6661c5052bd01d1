"""Finding held-out tasks that training also has. Ids say nothing here, since they collide between splits."""

import functools
import logging
import time
from collections import defaultdict

from clawtree.actors.training_groups import task_index
from clawtree.bench.task import TaskSet
from clawtree.core.errors import some
from clawtree.jobs.digests import inputs_digest, normalised_prompt
from clawtree.jobs.settings import Settings

ALL_TASKS_S = 3
"""How long the search goes on among tasks that the run is not expected to reach."""
USED_TASKS_S = 20

log = logging.getLogger(__name__)


def warn_of_overlap(training: TaskSet, heldout: TaskSet, settings: Settings) -> None:
    used = min(len(training), settings.steps * settings.algorithm.groups_per_step)
    twins, searched = find_overlap(training, heldout, settings.seed, used)
    if twins:
        log.warning(
            "%d of the %d held-out tasks overlap the training tasks, with the same prompt and inputs (%s), "
            "so the held-out score overstates what was learned",
            *(len(twins), len(heldout), some([f"{own} = {twin}" for own, twin in twins.items()])),
        )
    if searched < used:
        log.info(
            "Only the first %d of the %d tasks to be trained on were checked against held-out ones", searched, used
        )


def find_overlap(training: TaskSet, heldout: TaskSet, seed: int, used: int) -> tuple[dict[str, str], int]:
    """Each such held-out id with its twin's, and how many training tasks were searched, in the order of their use."""
    by_prompt = defaultdict(list)
    for index in range(len(heldout)):
        by_prompt[normalised_prompt(heldout.about(index).prompt)].append(index)

    @functools.cache
    def by_inputs(prompt: str) -> dict[str, list[str]]:
        ids = defaultdict(list)
        for task in map(heldout.__getitem__, by_prompt[prompt]):
            ids[inputs_digest(task)].append(task.id)
        return ids

    twins: dict[str, str] = {}
    started = time.monotonic()
    for number in range(len(training)):
        if time.monotonic() - started > (USED_TASKS_S if number < used else ALL_TASKS_S):
            return twins, number
        about = training.about(index := task_index(number, len(training), seed))
        if (prompt := normalised_prompt(about.prompt)) in by_prompt:
            for own in by_inputs(prompt).get(inputs_digest(training[index]), []):
                twins.setdefault(own, about.id)
    return twins, len(training)
