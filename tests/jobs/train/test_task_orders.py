"""Which tasks the buffer draws: from large tables, from several sources, and under the curriculum."""

from collections import Counter

import pytest

from clawtree.actors.buffer.curriculum import Curriculum
from clawtree.actors.buffer.task_draws import read_draws
from clawtree.actors.buffer.task_order import GroupResult, RowOrder
from clawtree.api import ClawtreeError, InputError
from clawtree.jobs.evaluate.job import summarise_scores
from tests.bench.formats.samples import jsonl
from tests.support.evaluations import working_buffer
from tests.support.rollouts import write_task
from tests.support.tables import planned, tasks_of, train, write_sums

SMALL = ["verifier=exact", "algorithm.group_size=2", "algorithm.groups_per_step=4", "algorithm.max_staleness=0"]
CURRICULUM = [*SMALL, "tasks.curriculum=true"]


class EndlessRows:
    """Stands for a `datasets.Dataset` that is too large to walk. Every seventh row past the first 1,000 is broken."""

    def __init__(self):
        self.read = 0

    def with_format(self, name):
        return self

    def __len__(self):
        return 10**9

    def __getitem__(self, index):
        self.read += 1
        assert self.read < 3000
        return {"question": f"{index} + 1?", "answer": None if index > 2000 and index % 7 == 0 else index + 1}


def kind_of(task):
    return ["teaches", "solved", "solved", "hopeless", "hopeless"][int(task[-1]) % 5]


def one_in_five_teaches(assignment):
    return {"teaches": float(assignment.member), "solved": 1.0, "hopeless": 0.0}[kind_of(assignment.task.id)]


@pytest.mark.parametrize("count", [1, 2, 3, 16, 17, 100])
def test_each_epoch_is_a_new_shuffle_of_the_rows(count):
    epochs = [[RowOrder(count, 0).index(epoch * count + place) for place in range(count)] for epoch in range(2)]
    assert all(sorted(epoch) == list(range(count)) for epoch in epochs)
    assert count < 16 or sorted(epochs[0]) != epochs[0] != epochs[1]


async def test_a_huge_table_is_not_walked_and_its_broken_rows_are_set_aside(tmp_path):
    words = ["tasks=huge", "tasks.heldout_fraction=2e-9", *CURRICULUM]
    settings, sets = planned("train", *words, rows={"huge": EndlessRows()})
    async with working_buffer(tmp_path, lambda a: 0.0, {"chat": 1}) as buffer:
        trained = tasks_of(await train(buffer, tmp_path, settings, sets, steps=8))
        status = await buffer.status()
    broken = [draw for draw in read_draws(tmp_path) if draw.set_aside]
    assert len(set(trained)) == 32 and all(int(task[5:]) % 7 for task in trained)
    assert broken and all(int(draw.task[5:]) % 7 == 0 and "no answer" in draw.detail for draw in broken)
    assert status.set_aside == {"unreadable": len(broken)}


async def test_each_source_has_its_share_harness_curves_and_heldout_score(tmp_path):
    write_sums(tmp_path / "sums.jsonl", 10)
    (tmp_path / "mix.yaml").write_text(f"""
        tasks:
          - {{source: {tmp_path}/sums.jsonl, weight: 3, heldout_fraction: 0.2}}
          - {{source: "shell:train", heldout: "shell:heldout", limit: 3}}
    """)
    settings, sets = planned("train", *SMALL, recipe=tmp_path / "mix.yaml")
    async with working_buffer(tmp_path, lambda a: float(a.harness == "chat"), {"chat": 1, "shell": 1}) as buffer:
        scores = await buffer.evaluate(sets.heldout, 1, 0)
        batches = await train(buffer, tmp_path, settings, sets, steps=3)
    for batch in batches:
        drawn = Counter((group[0].task.partition("/")[0], group[0].harness) for group in batch.groups)
        assert drawn == {("sums", "chat"): 3, ("shell", "shell"): 1}
        assert [batch.metrics[f"source/{name}/reward"] for name in ("sums", "shell")] == [1, 0]
    assert len(set(tasks_of(batches))) == 8 + 3
    report = summarise_scores(scores, {}, {}, 1, settings.tasks.names)["by_source"]
    assert {name: (own["tasks"], own["mean_score"]["value"]) for name, own in report.items()} == {
        "sums": (2, 1),
        "shell": (3, 0),
    }


async def test_a_run_stops_when_one_source_has_nothing_left(tmp_path):
    sources = f"[{write_sums(tmp_path / 'a.jsonl', 9)},{write_sums(tmp_path / 'b.jsonl', 2, first=50)}]"
    heldout = write_sums(tmp_path / "test.jsonl", 2, first=50)
    settings, sets = planned("train", f"tasks={sources}", f"tasks.heldout={heldout}", *SMALL)
    async with working_buffer(tmp_path, lambda a: 0.0, {"chat": 1}) as buffer:
        with pytest.raises(ClawtreeError, match=r"all 2 b training tasks are set aside \(2 for held_out"):
            await train(buffer, tmp_path, settings, sets, steps=3)


async def test_a_heldout_share_never_takes_in_trained_tasks(tmp_path):
    words = [f"tasks={write_sums(tmp_path / 'sums.jsonl', 12)}", "tasks.heldout_fraction=0.3", *SMALL]
    async with working_buffer(tmp_path, lambda a: 0.0) as buffer:
        await train(buffer, tmp_path, *planned("train", *words), steps=3)
        write_sums(tmp_path / "sums.jsonl", 20)
        await train(buffer, tmp_path, *planned("train", *words), steps=0)
        write_sums(tmp_path / "sums.jsonl", 20, first=1)
        with pytest.raises(InputError, match="that were trained on"):
            await train(buffer, tmp_path, *planned("train", *words), steps=0)


async def test_the_curriculum_favours_tasks_with_a_gradient_and_still_tries_the_others(tmp_path):
    settings, sets = planned("train", f"tasks={write_sums(tmp_path / 'sums.jsonl', 40)}", *CURRICULUM)
    async with working_buffer(tmp_path, one_in_five_teaches) as buffer:
        batches = await train(buffer, tmp_path, settings, sets, steps=30)
    assert len(set(tasks_of(batches[:10]))) == 40
    late = Counter(kind_of(task) for task in tasks_of(batches[10:]))
    assert late["teaches"] > 40 and late["hopeless"] > late["solved"]
    assert all(len(set(tasks_of([batch]))) == 4 for batch in batches)
    assert batches[-1].metrics["curriculum/live_tasks"] == 8


@pytest.mark.parametrize(("one_in", "least", "most"), [(1, 0, 0), (5, 200, 1000)])
def test_a_large_set_has_repeats_only_of_tasks_that_beat_a_new_one(tmp_path, one_in, least, most):
    curriculum = Curriculum(10**6, 0, tmp_path / "curriculum.jsonl")
    drawn = Counter()
    for group in range(2000):
        index = curriculum.index(group)
        drawn[index] += 1
        teaches = index % one_in == 0
        curriculum.observe(group, GroupResult([0, 0, 0, teaches], teaches))
        if group % 50 == 49:
            curriculum.finish_step(group // 50 + 1)
    assert least <= drawn.total() - len(drawn) <= most
    assert all(index % one_in == 0 for index, count in drawn.items() if count > 1)


@pytest.mark.parametrize("more", [[], ["algorithm.max_staleness=1", "algorithm.replace_flat=1"]])
async def test_the_curriculum_resumes_exactly(tmp_path, more):
    """The run is killed after step 9, and resumes from its checkpoint at step 5."""
    for number in range(10, 15):
        write_task(tmp_path / f"chores/t{number}", user_query=f"Do {number}.")
    sources = f"[{write_sums(tmp_path / 'sums.jsonl', 10)},{tmp_path}/chores]"
    words = [f"tasks={sources}", "tasks.weights=[2,1]", "rollouts.probe_tasks=false", *CURRICULUM, *more]
    run_dir = tmp_path / "run"
    async with working_buffer(run_dir, one_in_five_teaches) as buffer:
        whole = await train(buffer, run_dir, *planned("train", *words), steps=9)
    async with working_buffer(run_dir, one_in_five_teaches) as buffer:
        resumed = await train(buffer, run_dir, *planned("train", *words), steps=9, step=5, position=whole[4].position)
    assert sum(batch.metrics["curriculum/repeats"] for batch in resumed) > 3
    assert tasks_of(resumed) == tasks_of(whole[5:])
    assert [batch.metrics for batch in resumed] == [batch.metrics for batch in whole[5:]]


async def test_the_curriculum_follows_tasks_by_id_when_others_are_removed(tmp_path):
    rows = [{"task_id": f"t{number}", "prompt": "a", "hook_code": "echo 0"} for number in range(10, 20)]
    words = [f"tasks={jsonl(tmp_path / 'tasks.jsonl', *rows)}", "tasks.curriculum=true", *SMALL[1:]]
    async with working_buffer(tmp_path, one_in_five_teaches) as buffer:
        position = (await train(buffer, tmp_path, *planned("train", *words), steps=4))[-1].position
    jsonl(tmp_path / "tasks.jsonl", *rows[2:])
    async with working_buffer(tmp_path, one_in_five_teaches) as buffer:
        batches = await train(buffer, tmp_path, *planned("train", *words), steps=8, step=4, position=position)
    assert Counter(tasks_of(batches)).most_common(1)[0][0] == "t15"
    assert {batch.metrics["curriculum/live_tasks"] for batch in batches} == {1}
