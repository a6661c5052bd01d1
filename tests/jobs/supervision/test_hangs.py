import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from clawtree.actors.runtime.vitals import Inspector, Suspect, Vitals, read_vitals
from clawtree.jobs.supervision.hangs import PATIENCE, Silence
from tests.support.commands import alive, wait_until

TIMEOUT_S = 60
LOOK_S = 3
LONG_S = PATIENCE * TIMEOUT_S
BEHAVIOURS = {
    "frozen": lambda time: Vitals(time, stopped=frozenset({(1, 0.0)})),
    "idle": lambda time: Vitals(time, cpu_s=time * 0.01, runnable=frozenset({time})),
    "dead": lambda time: Vitals(time, has_ended=True),
    "computing": lambda time: Vitals(time, cpu_s=time * 0.2),
    "reading": lambda time: Vitals(time, io_bytes=time << 20),
    "starved of cores": lambda time: Vitals(time, runnable=frozenset({7})),
    "throttled by SIGSTOP": lambda time: Vitals(time, cpu_s=time * 0.1, stopped=frozenset({(1, time * 0.1)})),
}


def named_and_replaced_at(behaviour, silence, others=()):
    named = None
    for time in range(0, 3600, LOOK_S):
        for member, its_behaviour in [(silence, behaviour), *others]:
            member.silent_s = time
            member.note(BEHAVIOURS[its_behaviour](time), 3 * LOOK_S)
        if verdict := silence.verdict(TIMEOUT_S, [member for member, _ in others]):
            named = named or time
            if verdict.replace:
                return named, time
    return named, None


@pytest.mark.parametrize(
    ("behaviour", "learner", "other", "starting"),
    [
        ("frozen", (TIMEOUT_S, TIMEOUT_S), (TIMEOUT_S, TIMEOUT_S), (TIMEOUT_S, TIMEOUT_S)),
        ("idle", (TIMEOUT_S, LONG_S), (TIMEOUT_S, TIMEOUT_S), (None, None)),
        ("dead", (None, None), (None, None), (None, None)),
        *((busy, (None, None), (TIMEOUT_S, LONG_S), (None, None)) for busy in list(BEHAVIOURS)[3:]),
    ],
)
def test_when_a_silent_part_is_named_and_replaced(behaviour, learner, other, starting):
    assert named_and_replaced_at(behaviour, Silence(computes=True)) == learner
    assert named_and_replaced_at(behaviour, Silence(computes=False)) == other
    assert named_and_replaced_at(behaviour, Silence(computes=False, starting=True)) == starting


def test_a_rank_may_wait_for_another_that_works():
    assert named_and_replaced_at("idle", Silence(True), [(Silence(True), "computing")]) == (None, None)
    assert named_and_replaced_at("idle", Silence(True), [(Silence(True), "idle")]) == (TIMEOUT_S, LONG_S)


def test_a_night_in_which_the_machine_slept_counts_as_one_look():
    silence = Silence(computes=True)
    silence.silent_s = LONG_S
    for time in (0, 40_000):
        silence.note(Vitals(time), 3 * LOOK_S)
    assert silence.verdict(TIMEOUT_S) is None


def test_real_processes_show_as_working_or_frozen_and_a_frozen_one_is_ended():
    with subprocess.Popen(["sh", "-c", f"{sys.executable} -S -c 'while True: pass' & wait"]) as shell:
        parent = psutil.Process(shell.pid)
        wait_until(parent.children, 30)
        (child,) = parent.children()
        try:
            whole = Suspect(shell.pid, with_children=True)
            alone = Suspect(shell.pid, with_children=False)
            wait_until(lambda: read_vitals(whole).cpu_s > 0.03 and child.pid in read_vitals(whole).runnable, 30)
            assert not read_vitals(whole).stopped and not read_vitals(alone).runnable
            child.suspend()
            wait_until(lambda: read_vitals(whole).stopped, 30)
            assert not read_vitals(alone).stopped
            Inspector().kill(whole)
            wait_until(lambda: not alive([parent, child]), 30)
            assert read_vitals(whole).has_ended
        finally:
            with suppress(psutil.NoSuchProcess):
                child.kill()
