"""The training rollouts that earlier starts finished, and that a resumed run can still use."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from clawtree.core.records.rollout import Rollout, sampled_versions
from clawtree.core.settings import OnResume
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.core.storage.rollout_log import read_segments
from clawtree.core.storage.run_folder import LaunchRecord, RunFolder, read_launches
from clawtree.jobs.config.settings import RESUME_RULES
from clawtree.jobs.resume.launches import changed_files, changes

_SAMPLER = [key for key, rule in RESUME_RULES.items() if rule is OnResume.RESAMPLES]
"""Under other values of these, log-probabilities differ by more than the learner's check allows."""


def find_reusable_rollouts(
    run_dir: Path, starts: Sequence[LaunchRecord], position: DataPosition, max_staleness: int
) -> list[Rollout]:
    """For the last of `starts`. Of two in the same place of a group, the later is kept."""
    oldest, untrained = starts[-1].step - max_staleness, set(position.untrained)
    found: dict[tuple[int, int], Rollout] = {}
    for segments, newest in reversed(list(_ancestry(starts, oldest))):
        for rollout in read_segments(run_dir, segments):
            waiting = rollout.group >= position.admitted or rollout.group in untrained
            if rollout.phase == "train" and rollout.score is not None and waiting:
                versions = sampled_versions(rollout)
                if versions and oldest <= min(versions) and max(versions) <= newest:
                    found[rollout.group, rollout.member] = rollout
    return list(found.values())


def rule_out_leftovers(folder: RunFolder) -> None:
    """Of all starts so far. They may be what failed the check of log-probabilities, and would fail it again."""
    folder.append_launch(replace(read_launches(folder.path)[-1], segment=0, void=[]))


def _ancestry(starts: Sequence[LaunchRecord], oldest: int) -> Iterator[tuple[range, int]]:
    """Latest first, each start's segments, and the last of its versions that leads to the present weights.

    A start from step s trains the later versions anew, so earlier starts' versions above s are other weights.
    """
    *earlier, present = starts
    newest, end = present.step, present.segment
    for start in reversed(earlier):
        if newest < oldest or not start.segment or not _samples_alike(start, present):
            return
        yield range(start.segment, end), newest
        newest, end = min(newest, start.step), start.segment


def _samples_alike(old: LaunchRecord, new: LaunchRecord) -> bool:
    same_settings = all(old.settings.get(key) == new.settings.get(key) for key in _SAMPLER)
    return same_settings and old.verifier == new.verifier and not changes(old, new) and not changed_files(old, new)
