import random
import shutil

import pytest

from clawtree.api import InputError, read_rollouts
from clawtree.core.records.messages import Message
from clawtree.core.storage import rollout_index, rollout_rows
from clawtree.core.storage.packing import pack
from clawtree.core.storage.rollout_index import RolloutIndex
from clawtree.core.storage.rollout_log import FORMAT, RolloutLog
from clawtree.core.storage.rollout_rows import Row
from clawtree.core.storage.run_folder import RunFolder
from tests.support.paths import FIXTURES
from tests.support.records import make_call, make_rollout

KEYS = "¥score ¥calls ¥fault"
"""In UTF-8, these hold the very bytes of a record's keys."""


def write(folder, rollouts):
    log = RolloutLog(folder)
    for rollout in rollouts:
        log.append(rollout)
    log.close()
    return sorted((folder / "rollouts").glob("*.msgpack"))[-1]


def numbered(count, prefix="r"):
    return [make_rollout([make_call([1] * 20, [2])], id=f"{prefix}{n}", score=n / 10) for n in range(count)]


def indexed(folder):
    index = RolloutIndex(folder)
    index.refresh()
    return index


def assert_agrees_with_the_reader(index, folder):
    rollouts = list(read_rollouts(folder))
    assert rollouts and not index.problems
    assert [index.read(row) for row in index.rows] == rollouts
    for row, rollout in zip(index.rows, rollouts, strict=True):
        whole = vars(rollout) | {"calls": len(rollout.calls), "segment": row.segment, "offset": row.offset}
        assert row == Row(*(whole[name] for name in Row._fields))


@pytest.mark.parametrize("seed", range(3))
def test_records_of_any_size_and_text_give_the_rows_of_a_whole_reading(tmp_path, seed):
    draws = random.Random(seed)

    def text():
        return draws.choice(["", "a", KEYS, KEYS * 60, "長" * 7000])

    def rollout(number):
        calls = [make_call([7] * draws.choice([1, 20_000]), [2], messages=[Message("user", text())])]
        outcome = draws.choice([{"score": draws.random()}, {"score": 1}, {"fault": "sandbox"}, {}])
        fields = {"task": text(), "detail": text(), "notes": text(), "checks": {text(): 1.0}, "end": text()}
        count = draws.choice([0, 1, 17])
        return make_rollout(calls * count, id=str(number), group=draws.randrange(10**6), **outcome, **fields)

    for _ in range(2):
        write(tmp_path, map(rollout, range(25)))
    assert_agrees_with_the_reader(indexed(tmp_path), tmp_path)


@pytest.mark.parametrize("name", ["run-v1", "heldout-v1", "collect-v1", "rollouts-v2", "rollouts-v3"])
def test_every_released_version_is_indexed_without_reading_its_calls(name, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(rollout_rows, "read_rollout_at")
        index = indexed(FIXTURES / name)
    assert_agrees_with_the_reader(index, FIXTURES / name)


def test_a_log_that_grows_byte_by_byte_gives_each_rollout_once_it_is_whole(tmp_path):
    path = write(tmp_path, numbered(3))
    data, ends = path.read_bytes(), [row.offset for row in indexed(tmp_path).rows[1:]] + [path.stat().st_size]
    index = RolloutIndex(tmp_path)
    with path.open("wb", buffering=0) as file:
        for size in range(1, len(data) + 1):
            file.write(data[size - 1 : size])
            index.refresh()
            assert (len(index.rows), index.problems) == (sum(end <= size for end in ends), {})
    assert_agrees_with_the_reader(index, tmp_path)


def test_zeros_are_skipped_and_damage_is_named_while_other_segments_are_read(tmp_path):
    for prefix, ending in [("a", bytes(100)), ("b", b"junk" * 25), ("c", b"")]:
        with write(tmp_path, numbered(1, prefix)).open("ab") as file:
            file.write(ending)
    (tmp_path / "rollouts/000004.msgpack").write_bytes(pack({"format": FORMAT, "version": 99}))
    index = indexed(tmp_path)
    assert [row.id for row in index.rows] == ["a0", "b0", "c0"]
    damaged, newer = index.problems.values()
    assert "000002.msgpack is damaged" in damaged and "upgrade Clawtree" in newer


def test_a_changed_token_is_found_when_its_rollout_is_read(tmp_path):
    path = write(tmp_path, numbered(1))
    path.write_bytes(path.read_bytes().replace(b"\1\0\0\0\1", b"\1\0\0\0\2", 1))
    index = indexed(tmp_path)
    with pytest.raises(InputError, match="is damaged at byte"):
        index.read(index.rows[0])


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Two starts of 7 rollouts, with a summary after each, and stretches of 3."""
    monkeypatch.setattr(rollout_index, "STRETCH", 3)
    for prefix in "ab":
        write(tmp_path, numbered(7, prefix))
        RunFolder(tmp_path, "train").write_summary({})
    return sorted(tmp_path.glob("index/*/*"), key=lambda file: (file.parent, int(file.stem)))


def test_what_a_run_has_saved_is_not_scanned_again(tmp_path, saved, monkeypatch):
    def scan_rows(*place):
        for row, end in rollout_rows.scan_rows(*place):
            scanned.append(row.id)
            yield row, end

    scanned = []
    monkeypatch.setattr(rollout_index, "scan_rows", scan_rows)
    assert_agrees_with_the_reader(indexed(tmp_path), tmp_path)
    rollout_index.save_index(tmp_path)
    assert len(saved) == 4 and scanned == ["a6", "b6"] * 2


def test_rows_saved_by_version_1_are_read_without_a_scan(monkeypatch):
    monkeypatch.setattr(rollout_index, "scan_rows", lambda *place: iter(()))
    assert_agrees_with_the_reader(indexed(FIXTURES / "index-v1"), FIXTURES / "index-v1")


def test_saved_rows_that_are_damaged_or_outlive_their_log_are_not_believed(tmp_path, saved):
    whole = [file.read_bytes() for file in saved]
    saved[0].write_bytes(whole[0].replace(b"a1", b"z1"))
    saved[1].write_bytes(whole[1][:-9])
    assert_agrees_with_the_reader(indexed(tmp_path), tmp_path)
    rollout_index.save_index(tmp_path)
    assert [file.read_bytes() for file in saved] == whole

    first = tmp_path / "rollouts/000001.msgpack"
    first.write_bytes(first.read_bytes()[: indexed(tmp_path).rows[6].offset - 1])
    (tmp_path / "rollouts/000002.msgpack").unlink()
    write(tmp_path, numbered(7, "c"))
    assert_agrees_with_the_reader(indexed(tmp_path), tmp_path)


def test_a_new_run_in_the_same_folder_replaces_the_rows(tmp_path):
    write(tmp_path, numbered(2, "old"))
    index = indexed(tmp_path)
    shutil.rmtree(tmp_path / "rollouts")
    write(tmp_path, numbered(3, "new"))
    index.refresh()
    assert [row.id for row in index.rows] == ["new0", "new1", "new2"]
