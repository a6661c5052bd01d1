import logging

import pytest

from clawtree.jobs.reporting import terminal
from tests.support.commands import wait_until


@pytest.fixture(autouse=True)
def quick(monkeypatch, caplog):
    monkeypatch.setattr(terminal, "MAX_SILENCE_S", 0.01)
    monkeypatch.setattr(terminal, "POLL_S", 0.01)
    monkeypatch.setattr(terminal, "BRIEF_S", 0.01)
    caplog.set_level(logging.INFO, "clawtree")


def test_a_blocked_caller_keeps_showing_its_innermost_line(caplog):
    def shown_after(line):
        wait_until(lambda: line in caplog.messages, 60)
        caplog.clear()
        wait_until(lambda: len(caplog.messages) >= 3, 60)
        return set(caplog.messages)

    with terminal.heartbeat(lambda: "reading"):
        with terminal.progress("starting") as show:
            assert shown_after("starting") == {"starting"}
            show("waiting")
            assert shown_after("waiting") == {"waiting"}
            caplog.clear()
        assert shown_after("reading") == {"reading"}
