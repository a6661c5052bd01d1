import random

import msgpack
import pytest

from clawtree.api import InputError, read_rollouts
from clawtree.core.messages import Message, ToolCall
from clawtree.core.records import Media
from clawtree.core.rollout_log import FORMAT, RolloutLog
from clawtree.core.tokens import ints
from tests.support.records import random_rollout


def write(folder, count, seed=0):
    draws, log = random.Random(seed), RolloutLog(folder)
    rollouts = [random_rollout(draws, [2**31 - 1, 7]) for _ in range(count)]
    for rollout in rollouts:
        call = rollout.calls[0]
        text = "".join(chr(draws.randrange(0xD000)) for _ in range(8))
        call.messages = [Message("assistant", text, text, [ToolCall("id", "name", "{}")])]
        call.media = [Media("abc", 0, 2)]
        call.positions = [ints(range(len(call.added + call.reply)))] * 3
        log.append(rollout)
    log.close()
    return rollouts


@pytest.mark.parametrize("seed", range(10))
def test_rollouts_read_back_equal_across_restarts(tmp_path, seed):
    written = write(tmp_path, 5, seed) + write(tmp_path, 3, seed + 1)
    assert list(read_rollouts(tmp_path)) == written


def test_a_log_cut_at_any_byte_gives_its_whole_records(tmp_path, caplog):
    written = write(tmp_path, 2)
    path = tmp_path / "rollouts" / "000001.msgpack"
    data, counts = path.read_bytes(), []
    for size in range(len(data)):
        path.write_bytes(data[:size])
        found = list(read_rollouts(tmp_path))
        assert found == written[: len(found)]
        counts.append(len(found))
    assert counts == sorted(counts) and counts[-1] == 1
    assert "unfinished record" in caplog.text


def test_zeros_left_by_a_power_cut_are_skipped(tmp_path):
    written = write(tmp_path, 2)
    with (tmp_path / "rollouts" / "000001.msgpack").open("ab") as file:
        file.write(bytes(100))
    assert list(read_rollouts(tmp_path)) == written


def test_a_changed_byte_is_reported_with_its_file(tmp_path):
    write(tmp_path, 3)
    path = tmp_path / "rollouts" / "000001.msgpack"
    data = bytearray(path.read_bytes())
    data[100] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match=r"000001\.msgpack is damaged at byte"):
        list(read_rollouts(tmp_path))


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "rollouts").mkdir()
    (tmp_path / "rollouts" / "000001.msgpack").write_bytes(msgpack.packb({"format": FORMAT, "version": 99}))
    with pytest.raises(InputError, match="upgrade Clawtree"):
        list(read_rollouts(tmp_path))
