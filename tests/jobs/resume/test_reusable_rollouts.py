from dataclasses import replace

import pytest

from clawtree.core.storage.checkpoints import DataPosition
from clawtree.core.storage.rollout_log import RolloutLog, next_segment
from clawtree.core.storage.run_folder import LaunchRecord, RunFolder, read_launches
from clawtree.jobs.resume.reusable_rollouts import find_reusable_rollouts, forbid_reuse
from tests.support.records import make_call, make_rollout

POSITION = DataPosition(10, [8])


def rollout(name, *versions, **fields):
    calls = [make_call([1], [2], version) for version in versions]
    return make_rollout(calls, **{"id": name, "group": 10, "member": hash(name) % 10**9, "score": 1.0} | fields)


def start(folder, step, *rollouts):
    begun = LaunchRecord(
        "", step, {"dtype": "auto"}, {}, {"files": {}}, {"h": "1"}, None, {}, {}, [], next_segment(folder)
    )
    log = RolloutLog(folder)
    for each in rollouts:
        log.append(each)
    log.close()
    return begun


def found(folder, *starts, staleness=1):
    return {each.id for each in find_reusable_rollouts(folder, starts, POSITION, staleness)}


def test_only_scored_untrained_rollouts_of_the_checkpoints_last_versions_are_kept(tmp_path):
    kept = [rollout("old", 4, 5), rollout("new", 5), rollout("passed over", 4, group=8)]
    others = [rollout("stale", 3, 4), rollout("undone", 5, 6), rollout("trained", 4, group=9), rollout("empty")]
    others += [rollout("faulted", 5, score=None, fault="proxy"), rollout("held out", 5, phase="eval")]
    starts = start(tmp_path, 0, *kept, *others), start(tmp_path, 5)
    assert found(tmp_path, *starts) == {"old", "new", "passed over"}
    assert found(tmp_path, *starts, staleness=0) == {"new"}


def test_versions_that_were_trained_anew_are_other_weights(tmp_path):
    first = start(tmp_path, 0, rollout("shared past", 4), rollout("undone", 5), rollout("replaced", 4, member=0))
    second = start(tmp_path, 4, rollout("present", 5), rollout("later", 4, member=0))
    assert found(tmp_path, first, second, start(tmp_path, 5), start(tmp_path, 5)) == {"shared past", "present", "later"}


@pytest.mark.parametrize(
    "change",
    [
        {"settings": {"dtype": "bfloat16"}},
        {"model": {"files": {"model.safetensors": "other"}}},
        {"harnesses": {"h": "2"}},
        {"verifier": "other"},
        {"segment": 0},
    ],
)
def test_nothing_is_kept_from_a_launch_that_sampled_or_scored_otherwise(tmp_path, change):
    first, second = start(tmp_path, 0, rollout("r", 0)), start(tmp_path, 0)
    assert found(tmp_path, first, second) == {"r"} and not found(tmp_path, replace(first, **change), second)


def test_a_failed_check_rules_out_all_so_far_and_nothing_later(tmp_path):
    folder = RunFolder(tmp_path, "train")
    folder.append_launch(start(tmp_path, 0, rollout("suspect", 0)))
    forbid_reuse(folder)
    folder.append_launch(start(tmp_path, 0, rollout("sound", 0)))
    assert found(tmp_path, *read_launches(tmp_path), start(tmp_path, 0)) == {"sound"}


def test_a_rollout_whose_tokens_are_damaged_or_gone_is_sampled_again(tmp_path, caplog):
    starts = [start(tmp_path, 0, rollout(name, 0)) for name in ("sound", "damaged", "gone")]
    starts.append(start(tmp_path, 0))
    damaged = tmp_path / "rollouts/calls/000002.msgpack"
    damaged.write_bytes(damaged.read_bytes().replace(b"damaged", b"Damaged"))
    (tmp_path / "rollouts/calls/000003.msgpack").unlink()
    assert found(tmp_path, *starts) == {"sound"}
    assert "2 finished rollouts cannot be read" in caplog.text
