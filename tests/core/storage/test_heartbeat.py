import os
from contextlib import suppress

import pytest

from clawtree.core.errors import ClawtreeError, InputError
from clawtree.core.storage import heartbeat
from clawtree.core.storage.heartbeat import FILE, beating, read_liveness
from tests.support.commands import wait_until


@pytest.mark.parametrize(
    ("errors", "state", "detail"),
    [
        ([None], "finished", ""),
        ([KeyboardInterrupt()], "stopped", ""),
        ([None, ClawtreeError("it broke")], "failed", "it broke"),
        ([InputError("a bad row")], "failed", "a bad row"),
        ([None, InputError("it is already at its last step")], "finished", ""),
    ],
)
def test_a_run_records_how_its_last_launch_ended(tmp_path, errors, state, detail):
    assert read_liveness(tmp_path) is None
    for error in errors:
        with suppress(KeyboardInterrupt, ClawtreeError), beating(tmp_path):
            assert read_liveness(tmp_path).state == "live"
            if error:
                raise error
    assert read_liveness(tmp_path)[::2] == (state, detail)


def test_a_silent_run_is_dead_and_a_beat_revives_it(tmp_path, monkeypatch):
    with beating(tmp_path):
        left_by_a_kill = (tmp_path / FILE).read_bytes()
    (tmp_path / FILE).write_bytes(left_by_a_kill)
    os.utime(tmp_path / FILE, (5, 5))
    assert read_liveness(tmp_path)[:2] == ("dead", 5)
    monkeypatch.setattr(heartbeat, "EVERY_S", 0.01)
    with beating(tmp_path):
        os.utime(tmp_path / FILE, (5, 5))
        wait_until(lambda: read_liveness(tmp_path).state == "live")
