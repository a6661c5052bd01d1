"""Which saved calls a resumed run goes on from."""

from dataclasses import replace

import pytest

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.buffer.resuming.call_files import CallFiles, Header, Piece, Record
from clawtree.actors.buffer.resuming.cut_rollouts import CutRollouts, keep_versions
from clawtree.actors.buffer.schedule import Schedule
from clawtree.bench.tasks.shell_families import ShellTasks
from clawtree.core.records.hint import Hint
from clawtree.core.sandboxing import File
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.plan.plan import prepare
from clawtree.jobs.resume.launches import record_launch
from clawtree.jobs.resume.reusable_rollouts import forbid_reuse
from clawtree.proxy.sessions.saved_calls import PackedCall
from clawtree.trainer.settings import AlgorithmSettings
from tests.support.chat_server import running_chat_server
from tests.support.records import make_call


def record(*versions, slot="slot"):
    return Record(Header(slot), [PackedCall(b"call", *span) for span in versions])


def test_only_calls_of_weights_that_lead_to_the_present_ones_are_kept(tmp_path):
    files = CallFiles(tmp_path)
    files.store("partly", record((None, None), (9, 10), (10, 11), (10, 10)))
    files.store("stale", record((8, 9), (9, 9)))
    files.store("lost", record((11, 11)))
    keep_versions(tmp_path, range(9, 11))
    assert files.names() == ["partly"]
    assert files.read(["partly"]) == record((None, None), (9, 10))


def test_a_damaged_file_gives_its_intact_start(tmp_path):
    files = CallFiles(tmp_path)
    whole = record((0, 0), (1, 1), (2, 2))
    files.store("a", whole)
    data = (tmp_path / "running/a.msgpack").read_bytes()
    for place in range(len(data)):
        for damaged in (data[:place], data[:place] + bytes([data[place] ^ 0x41]) + data[place + 1 :]):
            files.write([Piece("a", 0, damaged)])
            found = files.read(["missing", "a"])
            assert found is None or found in (record((0, 0)), record((0, 0), (1, 1)))


async def training_at_step_five(folder):
    buffer = RolloutBuffer(folder, {"h": 1}, seed=0, retries=1, retry_wait_s=0)
    schedule = Schedule(1, max_staleness=1, step=5, steps=9, position=DataPosition())
    await buffer.start_training(ShellTasks("train", limit=4), schedule, AlgorithmSettings(group_size=2))
    return buffer, schedule, [await buffer.assign() for _ in range(4)]


async def test_saved_tokens_train_within_the_staleness_bound_or_not_at_all(tmp_path):
    buffer, _, before = await training_at_step_five(tmp_path)
    await buffer.close()
    files = CallFiles(tmp_path)
    files.store("old", record((4, 4), slot=before[0].slot))
    files.store("hinted", record((5, 5), slot=replace(before[1], hint=Hint(0.5, "reference")).slot))
    files.store("one-too-many", record((4, 4), slot=before[2].slot))
    files.store("fresh", record((5, 5), slot=before[3].slot))

    buffer, schedule, after = await training_at_step_five(tmp_path)
    assert [each.resumes for each in after] == [("old",), (), (), ("fresh",)]
    for assignment in after[2:]:
        await buffer.report(assignment, replace(assignment.new_rollout(), calls=[make_call([1], [2])], score=1.0))
    assert schedule.take() is None  # Version 4 must train in this step, so the group that finished first waits.
    assert set(files.names()) == {"old", "hinted"}
    await buffer.close()


@pytest.mark.parametrize(
    ("prompt", "log", "resumes"),
    [("After 08:00", b"07:59", ("a",)), ("After 09:00", b"07:59", ()), ("After 08:00", b"08:01", ())],
)
def test_an_edited_task_does_not_go_on_from_the_calls_of_the_old_one(tmp_path, prompt, log, resumes):
    def assignment(prompt, log):
        task = replace(ShellTasks("train", limit=1)[0], prompt=prompt, files={"log": File(log)})
        return Assignment(task, "h", "eval", 0, 0, version=0, seed=0)

    files = CallFiles(tmp_path)
    files.store("a", record((0, 0), slot=assignment("After 08:00", b"07:59").slot))
    assert CutRollouts(files).attach(assignment(prompt, log), backdate=None).resumes == resumes


@pytest.mark.parametrize(
    ("change", "is_kept"),
    [("rollouts.retries=5", True), ("sampling.temperature=0.5", False), ("rollouts.resume=off", False), (None, False)],
)
def test_a_launch_that_samples_otherwise_starts_afresh(tmp_path, monkeypatch, change, is_kept):
    monkeypatch.setenv("CLAWTREE_ENDPOINT_KEY", "key")
    files = CallFiles(tmp_path / "run")
    with running_chat_server("key", "m", None) as server:
        words = ["tasks=shell:train", "tasks.limit=1", f"endpoint={server.url}", f"run.dir={tmp_path / 'run'}"]
        words += ["sandbox=bubblewrap", "ray.address=unused"]
        with prepare("eval", load_settings(None, words)) as plan:
            record_launch(plan, plan.tasks)
            files.store("a", record((None, None)))
            if change is None:
                forbid_reuse(plan.folder)
        with prepare("eval", load_settings(None, [*words, *filter(None, [change])])) as plan:
            record_launch(plan, plan.tasks)
    assert files.names() == ["a"] * is_kept
