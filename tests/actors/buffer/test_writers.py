"""A rollout's way from its worker, past the buffer, to the learner."""

import asyncio
import io
import pickle
import random
import shutil
from dataclasses import replace

import pytest
from PIL import Image

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.buffer.placement import Placement
from clawtree.actors.buffer.resuming.call_files import CallFiles, Piece
from clawtree.actors.buffer.schedule import Schedule
from clawtree.actors.buffer.writers import LogWriter, hand_in
from clawtree.actors.learner.packed_batch import PackedBatch
from clawtree.actors.runtime.channel import Channel
from clawtree.actors.runtime.channel_calls import ChannelStub
from clawtree.api import read_rollouts
from clawtree.bench.tasks.shell_families import ShellTasks
from clawtree.core.devices import Screen
from clawtree.core.errors import Fault
from clawtree.core.records.rollout import Media, Step
from clawtree.core.records.routed_experts import RoutedExperts
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.core.storage.images import image_hash
from clawtree.core.storage.journal import Journal
from clawtree.core.storage.rollout_log import CALLS_FOLDER, read_outlines
from clawtree.core.storage.run_folder import TRAINED_FILE
from clawtree.gui_agent.anchors import anchor_of
from clawtree.trainer.settings import AlgorithmSettings
from tests.support.evaluations import working_buffer
from tests.support.records import make_call, random_rollout

TASKS = ShellTasks("train", limit=4)


@pytest.fixture
async def buffer(tmp_path):
    buffer = RolloutBuffer(tmp_path, {"h": 1}, seed=0, retries=1, writers=[LogWriter(tmp_path) for _ in range(2)])
    yield buffer
    await buffer.close()


async def start(buffer, groups=1, **algorithm):
    schedule = Schedule(groups, 0, 0, 5, DataPosition())
    await buffer.start_training(TASKS, schedule, AlgorithmSettings(group_size=2, **algorithm))


async def play(buffer, calls, score, writer=None, worker="", **fields):
    assignment = await buffer.assign(worker)
    rollout = replace(assignment.new_rollout(), calls=calls, score=score, **fields)
    await hand_in(rollout, assignment.ticket, buffer, writer)
    return rollout


def trained(run_dir, batch):
    """The groups as a rank gets them."""
    return pickle.loads(pickle.dumps(PackedBatch.read(run_dir, batch.groups))).unpack()


def segments_of(run_dir):
    return [outline.place.segment for outline in read_outlines(run_dir)]


async def test_tokens_go_through_the_writers_and_reach_the_learner_whole(buffer, tmp_path):
    draws = random.Random(0)
    await start(buffer, groups=3)
    played = []
    for _ in range(6):
        calls = random_rollout(draws, [5, 6]).calls
        calls[-1].experts = RoutedExperts.of([draws.randbytes(3)])
        played.append(await play(buffer, calls, draws.random(), await buffer.next_writer()))
    batch = await buffer.take()
    assert trained(tmp_path, batch) == [played[:2], played[2:4], played[4:]]
    assert segments_of(tmp_path) == [1, 2] * 3
    assert [rollout.id for rollout in read_rollouts(tmp_path)] == [rollout.id for rollout in played]
    ((_, line),) = Journal(tmp_path / TRAINED_FILE).read()
    assert (line["step"], line["groups"][2]) == (1, [played[4].id, played[5].id])


@pytest.mark.parametrize("error", [Fault("logwriter", "it died"), OSError("no room")])
@pytest.mark.parametrize("has_written", [False, True])
async def test_a_writer_that_fails_costs_no_rollout_and_doubles_none(buffer, tmp_path, error, has_written):
    class Failing(LogWriter):
        async def write(self, packed):
            if has_written:
                await super().write(packed)
            raise error

    await start(buffer)
    played = [await play(buffer, [make_call([1], [n])], n, Failing(tmp_path)) for n in range(2)]
    assert trained(tmp_path, await buffer.take()) == [played] == [list(read_rollouts(tmp_path))]
    assert segments_of(tmp_path) == [3, 3]


async def test_what_was_written_for_a_worker_that_was_then_lost_never_counts(buffer, tmp_path):
    class Overtaken(LogWriter):
        async def write(self, packed):
            place = await super().write(packed)
            await buffer.mark_dead("lost", "killed")
            return place

    await start(buffer)
    await play(buffer, [make_call([1], [9])], 9, Overtaken(tmp_path), worker="lost")
    played = [await play(buffer, [make_call([1], [n])], n) for n in range(2)]
    assert trained(tmp_path, await buffer.take()) == [played]
    assert [rollout.score for rollout in read_rollouts(tmp_path)] == [None, 0, 1]


async def test_the_ranks_get_a_groups_images_and_one_anchor_for_screens_that_look_alike(buffer, tmp_path):
    await start(buffer, name="gigpo")
    played = []
    for shade in (100, 102):
        png = io.BytesIO()
        Image.new("RGB", (64, 64), (shade, 0, 0)).save(png, "PNG")
        name = image_hash(png.getvalue())
        call = make_call([1], [2], media=[Media(name, 0, 1)], anchor=anchor_of(Screen(png.getvalue(), 64, 64)))
        played.append(await play(buffer, [call], shade, await buffer.next_writer(), images={name: png.getvalue()}))
    (group,) = trained(tmp_path, await buffer.take())
    assert [rollout.images for rollout in group] == [rollout.images for rollout in played]
    assert group[0].calls[0].anchor == group[1].calls[0].anchor != played[1].calls[0].anchor


@pytest.mark.parametrize("outcome", ["scored", "faulted", "marked dead"])
async def test_saved_calls_are_removed_by_the_writer_unless_another_attempt_needs_them(buffer, tmp_path, outcome):
    await start(buffer)
    writer = await buffer.next_writer()
    assignment = await buffer.assign("w")
    await writer.save_pieces([Piece(assignment.ticket, 0, b"calls")])
    if outcome == "marked dead":
        await buffer.mark_dead("w", "killed")
    fields = {"fault": "worker"} if outcome == "faulted" else {"score": 1}
    await hand_in(replace(assignment.new_rollout(), **fields), assignment.ticket, buffer, writer)
    assert CallFiles(tmp_path).names() == ([] if outcome == "scored" else [assignment.ticket])


async def test_a_resumed_buffer_reads_no_tokens(tmp_path):
    async with working_buffer(tmp_path, lambda a: 0.25) as buffer:
        scores = await buffer.evaluate(TASKS, 2, 0)
    shutil.rmtree(tmp_path / CALLS_FOLDER)
    async with working_buffer(tmp_path, lambda a: 1.0) as buffer:
        assert await buffer.evaluate(TASKS, 2, 0) == scores
        assert (await buffer.status()).score_sum == 2


@pytest.mark.parametrize("reason", ["step reward", "length penalty", "own test"])
async def test_dynamic_sampling_sees_what_tells_equal_scores_apart(buffer, tmp_path, reason):
    (tmp_path / "mine.py").write_text(
        "from clawtree.trainer.algorithms.algorithm import Algorithm\n"
        "def alike(group, settings): return group[0].tokens(0) == group[1].tokens(0)\n"
        "MINE = Algorithm(lambda group, settings: [0, 1], has_zero_variance=alike)\n"
    )
    algorithm, other = {
        "step reward": ({}, make_call([1], [2], step=Step("", None, 0.5), reply_tokens=1)),
        "length penalty": ({"length_penalty": 0.1}, make_call([1], [2, 2], reply_tokens=2)),
        "own test": ({"name": f"{tmp_path}/mine.py:MINE"}, make_call([1], [3], reply_tokens=1)),
    }[reason]
    await start(buffer, replace_flat=5, **algorithm)
    usual = make_call([1], [2], reply_tokens=1)
    for call in (usual, usual, usual, other):
        await play(buffer, [call], 1.0)
    (group,) = (await asyncio.wait_for(buffer.take(), 60)).groups
    assert (group[0].group, (await buffer.status()).flat_groups) == (1, 1)


async def test_a_change_wakes_one_waiting_worker_and_all_are_served_in_turn(buffer, monkeypatch):
    asked = []
    take = Placement.take
    monkeypatch.setattr(Placement, "take", lambda self, *given: asked.append(given[1]) or take(self, *given))
    waiting = [asyncio.create_task(buffer.assign(node, node)) for node in "abcdef"]
    await asyncio.sleep(0)
    await buffer.mark_dead("another", "killed")
    await asyncio.sleep(0)
    assert set(asked) == {"a"}
    await start(buffer, groups=3)
    assert [assignment.group for assignment in await asyncio.gather(*waiting)] == [0, 0, 1, 1, 2, 2]


async def test_over_a_channel_the_buffer_answers_cancels_and_fails_as_it_does_in_place(buffer, tmp_path):
    stub = ChannelStub(Channel(buffer.serve_channel, "127.0.0.1", "buffer"))
    given_up = asyncio.create_task(stub.assign("early"))
    await asyncio.sleep(0)
    await stub.status()
    given_up.cancel()
    await asyncio.gather(given_up, return_exceptions=True)
    await stub.status()
    await start(buffer)
    experts = RoutedExperts.of([b"abc"])
    played = [await play(stub, [make_call([1], [n], experts=experts)], n, LogWriter(tmp_path)) for n in range(2)]
    assert trained(tmp_path, await buffer.take()) == [played]
    await buffer.mark_dead("lost", "killed")
    with pytest.raises(Fault, match="it has been replaced"):
        await stub.assign(worker="lost")
