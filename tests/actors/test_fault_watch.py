from clawtree.actors.fault_watch import FaultRate, LostTasks
from tests.support.records import make_rollout


def reasons(faults, in_flight=8, limit=0.5):
    rate = FaultRate(limit)
    return [rate.count(make_rollout(fault=fault, detail="no reply"), in_flight) for fault in faults]


def test_a_rate_that_stays_high_is_named_with_its_main_cause():
    *before, last = reasons(["judge", None, "judge", "proxy"] * 75)
    assert not any(before)
    assert last.endswith("max_fault_rate=0.5: 75 of the last 100 rollouts faulted, 50 of them at judge: no reply")


def test_bursts_and_rates_within_the_limit_stop_nothing():
    assert not any(reasons((["worker"] * 2000 + [None] * 2500) * 5, in_flight=2000))
    assert not any(reasons((["proxy"] * 200 + [None] * 100) * 5))
    assert not any(reasons(["engine"] * 1000, limit=1))


def test_the_groups_of_one_lost_worker_are_no_row_of_lost_tasks():
    for fault, stops in (("worker", False), ("checker", True)):
        lost = LostTasks()
        assert any(lost.settle(make_rollout(fault=fault, group=group), False) for group in range(16)) == stops
