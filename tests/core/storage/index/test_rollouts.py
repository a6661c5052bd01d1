import random
import shutil
import threading

import pytest

from clawtree.api import InputError, read_rollouts
from clawtree.core.records.messages import Message
from clawtree.core.storage.index import rollouts as rollout_index
from clawtree.core.storage.index.rollouts import RolloutIndex
from clawtree.core.storage.index.rows import RolloutSummary
from clawtree.core.storage.packing import pack
from clawtree.core.storage.rollout_log import FORMAT, RolloutLog
from tests.support.paths import FIXTURES
from tests.support.records import make_call, make_rollout


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(rollout_index, "BATCH_ROWS", 3)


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
        whole = vars(rollout) | {"calls": len(rollout.calls)}
        assert row[:-3] == tuple(whole[name] for name in RolloutSummary._fields[:-3])


@pytest.mark.parametrize("seed", range(3))
def test_records_of_any_size_and_text_give_the_rows_of_a_whole_reading(tmp_path, seed):
    draws = random.Random(seed)

    def text():
        return draws.choice(["", "a", "007", "\ud800", "長" * 7000])

    def rollout(number):
        calls = [make_call([7] * draws.choice([1, 20_000]), [2], messages=[Message("user", text())])]
        outcome = draws.choice([{"score": draws.random()}, {"score": 1}, {"fault": "sandbox"}, {}])
        fields = {"task": text(), "detail": text(), "notes": text(), "checks": {text(): 1.0}, "end": text()}
        count = draws.choice([0, 1, 17])
        return make_rollout(calls * count, id=str(number), group=draws.randrange(10**6), **outcome, **fields)

    for _ in range(2):
        write(tmp_path, map(rollout, range(25)))
    assert_agrees_with_the_reader(indexed(tmp_path), tmp_path)


@pytest.mark.parametrize(
    "name", ["run-v1", "heldout-v1", "collect-v1", "rollouts-v2", "rollouts-v3", "rollouts-v4", "index-v1", "index-v2"]
)
def test_every_released_version_is_indexed(name):
    assert_agrees_with_the_reader(indexed(FIXTURES / name), FIXTURES / name)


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
    write(tmp_path, numbered(2))
    path = tmp_path / "rollouts/calls/000001.msgpack"
    path.write_bytes(path.read_bytes().replace(b"\1\0\0\0\1", b"\1\0\0\0\2", 1))
    index = indexed(tmp_path)
    with pytest.raises(InputError, match="is damaged at byte"):
        index.read(index.rows[0])


def test_a_run_that_is_opened_while_it_writes_shows_each_rollout_once(tmp_path):
    writer = threading.Thread(target=write, args=[tmp_path, numbered(300)])
    writer.start()
    while writer.is_alive():
        index = indexed(tmp_path)
        assert [row.id for row in index.rows] == [f"r{n}" for n in range(len(index.rows))] and not index.problems
    assert len(indexed(tmp_path).rows) == 300


def test_a_new_run_in_the_same_folder_replaces_the_rows(tmp_path):
    write(tmp_path, numbered(2, "old"))
    index = indexed(tmp_path)
    shutil.rmtree(tmp_path / "rollouts")
    write(tmp_path, numbered(3, "new"))
    index.refresh()
    assert [row.id for row in index.rows] == ["new0", "new1", "new2"]
