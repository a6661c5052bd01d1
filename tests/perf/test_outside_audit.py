import json

from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.rollout_log import RolloutLog
from perf.outside.audit import audit


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def test_the_audit_tells_a_step_that_a_kill_undid_from_a_reward_that_trained_twice(tmp_path):
    log = RolloutLog(tmp_path)
    for name in "abcd":
        log.append(Rollout(id=name, task="t", harness="external", score=1.0))
    log.close()
    steps = [(1, "ab"), (2, "cd"), (2, "cb")]
    write_lines(tmp_path / "rollouts/trained.jsonl", [{"step": step, "groups": [list(ids)]} for step, ids in steps])
    write_lines(tmp_path / "metrics.jsonl", [{"rollouts": 2, "reward": 1.0}, {"rollouts": 2, "reward": 0.5}])
    assert audit(tmp_path, [{"id": "a", "score": 1.0}, {"id": "e", "score": 1.0}]) == {
        "acknowledged": 2,
        "acknowledged_but_not_stored": 1,
        "stored_twice": 0,
        "trained": 3,
        "trained_twice": 1,
        "steps_unlike_the_learners": 1,
        "steps_undone_by_a_kill": 1,
        "rewarded_but_not_trained": 1,
    }
