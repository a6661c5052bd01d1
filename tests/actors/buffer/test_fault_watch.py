from clawtree.actors.buffer.fault_watch import CrashRate, FaultRate, LostTasks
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


def first_stop(rollouts, limit=0.5):
    rate = CrashRate(limit)
    reasons = [
        rate.count(make_rollout(task=task, score=0, end=end, detail="KeyError: 'answer'")) for task, end in rollouts
    ]
    return next(((index + 1, reason) for index, reason in enumerate(reasons) if reason), None)


def test_a_reward_that_keeps_crashing_stops_the_run_with_its_error():
    after, reason = first_stop([(f"t{n}", "checker") for n in range(100)])
    assert after == 16
    assert reason.endswith("checker, on task t15: KeyError: 'answer'")
    assert first_stop([("only", "checker")] * 200)[0] == 100


def test_a_few_fragile_checkers_stop_nothing():
    fragile = [(f"t{n // 8}", "checker") for n in range(24)]
    assert not first_stop(fragile + [(f"u{n}", "finished" if n % 4 else "checker") for n in range(500)])
    assert not first_stop([(f"t{n}", "checker") for n in range(500)], limit=1)
