import os
import random
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import msgpack
import pytest

from clawtree.api import InputError, read_rollouts
from clawtree.core.devices import Action
from clawtree.core.records.file_changes import FileChange
from clawtree.core.records.messages import Message, ToolCall
from clawtree.core.records.outline import outline_of
from clawtree.core.records.rollout import Changes, Media, Step
from clawtree.core.records.token_masks import FORCED, TokenMasks, allowed_tokens
from clawtree.core.records.tokens import ints
from clawtree.core.sandboxing import File
from clawtree.core.storage import segments
from clawtree.core.storage.images import image_hash, read_image
from clawtree.core.storage.rollout_log import (
    FORMAT,
    KeptWorkspaces,
    RolloutLog,
    RolloutWriter,
    pack_rollout,
    read_outlines,
    read_rollout,
)
from tests.support.paths import FIXTURES
from tests.support.records import make_rollout, random_rollout


def write(folder, count, seed=0):
    draws, log = random.Random(seed), RolloutLog(folder)
    rollouts = [random_rollout(draws, [2**31 - 1, 7]) for _ in range(count)]
    for rollout in rollouts:
        call = rollout.calls[0]
        text = "".join(chr(draws.randrange(0xD000)) for _ in range(8))
        call.messages = [Message("assistant", text, text, [ToolCall("id", "name", "{}")])]
        call.masks = TokenMasks([draws.randbytes(5)], ints(draws.choice([0, FORCED]) for _ in call.reply))
        call.media = [Media("abc", 0, 2, 1)]
        call.step = Step("abc", draws.choice([None, Action("drag", (1, 2), (3, 4), text)]), draws.random())
        call.positions = [ints(range(len(call.added + call.reply)))] * 3
        rollout.checks, rollout.notes = {text: draws.random()}, text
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


def test_an_image_is_stored_once_and_checked_when_it_is_read(tmp_path):
    log, name = RolloutLog(tmp_path), image_hash(b"pixels")
    for rollout in [make_rollout(images={name: b"pixels"}) for _ in range(2)]:
        log.append(rollout)
    (path,) = (path for path in (tmp_path / "rollouts/images").rglob("*") if path.is_file())
    assert read_image(tmp_path, name) == b"pixels"
    assert not any(b"pixels" in segment.read_bytes() for segment in tmp_path.rglob("*.msgpack"))
    path.write_bytes(b"pixel")
    for wanted, cause in [(name, "is damaged"), ("0" * 32, "cannot be read"), ("../../config.yaml", "not an image's")]:
        with pytest.raises(InputError, match=cause):
            read_image(tmp_path, wanted)


def test_a_workspace_is_stored_apart(tmp_path):
    odd = os.fsdecode(b"caf\xe9")
    kept = {
        "a": Changes({odd: File(b"\0\xff", executable=True), "d": None}, [f"{odd}2"], ["large"], "digest"),
        "b": Changes({"link": File(b"../x", link=True)}),
    }
    for name, changes in kept.items():
        log, rollout = RolloutLog(tmp_path), make_rollout(id=name, workspace=changes)
        log.append(make_rollout(id="none"))
        log.append(rollout)
        log.close()
    workspaces = KeptWorkspaces(tmp_path)
    assert [workspaces.get(rollout.id) for rollout in read_rollouts(tmp_path)] == [None, kept["a"], None, kept["b"]]


def test_stored_version_2_records_read_back():
    """The fixture is never regenerated."""
    folder = FIXTURES / "rollouts-v2"
    (rollout,) = read_rollouts(folder)
    assert (rollout.score, rollout.checks, rollout.notes) == (0.85, {"done": 1, "rubric/tone": 0.5}, "Curt.")
    assert list(rollout.tokens(0)) == [1, 2, 3]
    written = {"out": None, "out/a.txt": File(b"hi\n"), "b": File(b"out/a.txt", link=True)}
    assert KeptWorkspaces(folder).get(rollout.id) == Changes(written, ["old.txt"], ["large.bin"], "digest")


def test_nothing_is_appended_behind_a_write_that_failed_part_way(tmp_path):
    program = """if True:
        import pathlib, resource, signal, sys
        from clawtree.core.records.rollout import Rollout
        from clawtree.core.storage.rollout_log import RolloutLog
        log = RolloutLog(pathlib.Path(sys.argv[1]))
        for name, room in (("first", 9000), ("torn", 1500), ("no header", 5), ("last", 9000)):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, 9000))
            try:
                log.append(Rollout(id=name, task="t" * 1000, harness="h"))
            except OSError:
                pass"""
    subprocess.run([sys.executable, "-B", "-c", program, tmp_path], check=True)
    assert [rollout.id for rollout in read_rollouts(tmp_path)] == ["first", "last"]
    assert len(list(tmp_path.glob("rollouts/calls/*"))) == 2


def test_a_closed_log_stays_closed(tmp_path):
    log = RolloutLog(tmp_path)
    log.close()
    for _ in range(2):
        with pytest.raises(ValueError, match="closed"):
            log.append(make_rollout())


def test_version_3_opens_whole():
    folder = FIXTURES / "rollouts-v3"
    (rollout,) = read_rollouts(folder)
    (call,), name = rollout.calls, rollout.last_screen
    assert read_image(folder, name).startswith(b"\x89PNG") and call.messages[0].images == [name]
    assert (call.media, call.step) == ([Media(name, 1, 2, 2)], Step(name, Action("click", (1, 1)), 1.0))
    assert list(call.positions[2]) == [0, 1, 2, 3, 4]


def test_version_4_opens_with_its_masks():
    (rollout,) = read_rollouts(FIXTURES / "rollouts-v4")
    (call,) = rollout.calls
    assert list(call.masks.indices) == [FORCED, 0]
    assert allowed_tokens(call.masks.table[0], 16).nonzero()[0].tolist() == [3, 9]


@pytest.mark.parametrize("name", ["run-v1", "rollouts-v2", "rollouts-v3", "rollouts-v4", "rollouts-v5"])
def test_a_log_of_any_version_goes_on_and_its_outlines_lead_to_its_rollouts(tmp_path, name):
    shutil.copytree(FIXTURES / name, tmp_path, dirs_exist_ok=True)
    rollouts = list(read_rollouts(tmp_path)) + write(tmp_path, 2)
    outlines = list(read_outlines(tmp_path))
    assert [read_rollout(tmp_path, outline) for outline in outlines] == rollouts
    assert [replace(outline, place=None) for outline in outlines] == list(map(outline_of, rollouts))


def test_version_5_opens_whole_and_without_the_record_that_has_no_outline():
    (outline,) = read_outlines(FIXTURES / "rollouts-v5")
    (rollout,) = read_rollouts(FIXTURES / "rollouts-v5")
    assert (outline.call_count, outline.reply_tokens, outline.sampled_versions, outline.hint) == (1, 2, [3, 4], 0.5)
    assert (list(rollout.calls[0].whole_reply), rollout.replayed, rollout.checker_output) == ([2, 7, 8], 1, "ok\n")
    assert rollout.changes == [FileChange("a.txt", "added", "+hi\n")]
    assert rollout.last_messages == [Message("tool", "done")]


@pytest.mark.parametrize("cause", ["is damaged at byte", "is missing", "holds other rollouts"])
def test_calls_that_are_not_as_they_were_written_are_reported_with_their_file(tmp_path, cause):
    for name in ("r", "s"):
        with closing(RolloutLog(tmp_path / name)) as log:
            log.append(make_rollout(id=name))
    path, other = (tmp_path / name / "rollouts/calls/000001.msgpack" for name in "rs")
    path.write_bytes(path.read_bytes()[:-1] if "damaged" in cause else other.read_bytes())
    if "missing" in cause:
        path.unlink()
    with pytest.raises(InputError, match=rf"calls/000001\.msgpack {cause}.*restore it"):
        list(read_rollouts(tmp_path / "r"))


def test_writers_that_start_together_get_segments_of_their_own(tmp_path, monkeypatch):
    first = RolloutWriter(tmp_path)
    numbers = iter([1, 2])  # The second has listed the folder before the first made its file.
    monkeypatch.setattr(segments, "next_segment_number", lambda folder: next(numbers))
    packed = pack_rollout(make_rollout())
    assert [writer.write(packed).segment for writer in (first, RolloutWriter(tmp_path))] == [1, 2]
