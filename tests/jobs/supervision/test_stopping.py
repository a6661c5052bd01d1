import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from signal import SIGINT, SIGTERM, SIGUSR1

import pytest

from clawtree.jobs.supervision import stopping
from clawtree.jobs.supervision.stopping import Stop

STUCK = """
import ctypes, sys, threading, time
from clawtree.jobs.supervision import stopping
stopping.CLEAN_UP_S = 0.1
stop = stopping.Stop()
stopping.ECHO_S = 0
with stop.listening(float(sys.argv[1])), stop.deferred():
    lock, library = ctypes.create_string_buffer(64), ctypes.CDLL(None)
    library.pthread_mutex_lock(lock)
    held = lock.raw

    def announce():
        while lock.raw == held:  # The mutex records a waiter, so the main thread has then left Python.
            time.sleep(0.001)
        print(flush=True)

    threading.Thread(target=announce, daemon=True).start()
    library.pthread_mutex_lock(lock)
"""


@pytest.mark.parametrize(
    ("orderly", "second"),
    [([SIGTERM], SIGTERM), ([SIGINT], SIGINT), ([SIGTERM], SIGINT), ([SIGUSR1, SIGTERM, SIGUSR1, SIGUSR1], SIGTERM)],
)
def test_the_second_sigint_or_sigterm_stops_at_once(monkeypatch, orderly, second):
    monkeypatch.setattr(stopping, "ECHO_S", 0)
    stop = Stop()
    before = list(map(signal.getsignal, stopping.SIGNALS))
    with stop.listening(600), stop.deferred():
        for number in orderly:
            signal.raise_signal(number)
        assert stop.requested and not stop.at_once
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(second)
    assert stop.at_once and list(map(signal.getsignal, stopping.SIGNALS)) == before


def test_one_sigterm_that_arrives_twice_is_one(monkeypatch):
    monkeypatch.setattr(stopping, "ECHO_S", 600)
    stop = Stop()
    with stop.listening(600), pytest.raises(KeyboardInterrupt):
        try:
            signal.raise_signal(SIGTERM)
        finally:
            signal.raise_signal(SIGTERM)
    assert not stop.at_once


def test_a_job_that_outlasts_its_timeout_is_interrupted(caplog):
    stop = Stop()
    with stop.listening(0.01), stop.deferred(), pytest.raises(KeyboardInterrupt):
        signal.raise_signal(SIGTERM)
        time.sleep(60)
    assert stop.at_once and "run.stop_timeout_s=0.01" in caplog.text


@contextmanager
def stuck_job(timeout_s):
    with subprocess.Popen([sys.executable, "-c", STUCK, str(timeout_s)], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(("timeout_s", "numbers"), [(0.1, [SIGTERM]), (600, [SIGINT, SIGTERM])])
def test_a_job_that_is_stuck_outside_python_still_ends(timeout_s, numbers):
    with stuck_job(timeout_s) as process:
        for number in numbers:
            process.send_signal(number)
        assert process.wait(60) == 130
