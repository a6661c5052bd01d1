"""The training rollouts that earlier launches finished, and that a resumed run can still use.

A rollout is reusable if its group has not trained, it is within the staleness bound, and the weights that sampled it
lead to the present ones. For example, a run is killed at step 13, with its last checkpoint at step 10. With
max_staleness=1 the resume reuses rollouts of versions 9 and 10. Those of versions 11 to 13 were sampled by weights
that are lost.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from clawtree.core.errors import InputError
from clawtree.core.records.outline import Outline
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.core.storage.rollout_log import read_outlines, read_rollout
from clawtree.core.storage.run_folder import LaunchRecord, RunFolder, read_launches
from clawtree.jobs.resume.launches import samples_alike

log = logging.getLogger(__name__)


def find_reusable_rollouts(
    run_dir: Path, launches: Sequence[LaunchRecord], position: DataPosition, max_staleness: int
) -> list[Outline]:
    """Return the rollouts that the last of `launches` can reuse. Of two for one member of a group, the later wins."""
    oldest = launches[-1].step - max_staleness
    untrained = set(position.untrained)
    found: dict[tuple[int, int], Outline] = {}
    for segments, newest in reversed(list(_ancestry(launches, oldest))):
        for rollout in read_outlines(run_dir, segments):
            is_waiting = rollout.group >= position.admitted or rollout.group in untrained
            if rollout.phase == "train" and rollout.score is not None and is_waiting:
                versions = rollout.sampled_versions
                if versions and oldest <= min(versions) and max(versions) <= newest:
                    found[rollout.group, rollout.member] = rollout
    return _intact(run_dir, found.values())


def forbid_reuse(folder: RunFolder) -> None:
    """Keep every rollout so far from being reused. They may be what failed the check of log-probabilities."""
    folder.append_launch(replace(read_launches(folder.path)[-1], segment=0, void=[]))


def _intact(run_dir: Path, rollouts: Iterable[Outline]) -> list[Outline]:
    """Return the rollouts whose tokens can be read. Any other would fail the same step at every resume."""
    intact = []
    errors = []
    for rollout in rollouts:
        try:
            read_rollout(run_dir, rollout)
            intact.append(rollout)
        except InputError as error:
            errors.append(error)
    if errors:
        log.warning("%d finished rollouts cannot be read, and are sampled again: %s", len(errors), errors[0])
    return intact


def _ancestry(launches: Sequence[LaunchRecord], oldest: int) -> Iterator[tuple[range, int]]:
    """Yield each earlier launch's segments, latest first, with its last version that leads to the present weights.

    A launch from step s trains the later versions anew, so earlier launches' versions above s are other weights.
    """
    *earlier, present = launches
    newest = present.step
    end = present.segment
    for launch in reversed(earlier):
        if newest < oldest or not launch.segment or not samples_alike(launch, present):
            return
        yield range(launch.segment, end), newest
        newest = min(newest, launch.step)
        end = launch.segment
