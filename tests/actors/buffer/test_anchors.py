import os
from dataclasses import replace

import pytest

from clawtree.actors.sandbox import live_files
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.records.rollout import leaves
from tests.support.dynamic import SOLVE, fixture_task
from tests.support.harnesses import assert_exact, shell_call
from tests.support.proxy import ScriptedEngine, scripted_backend
from tests.support.rollouts import fenced, run_rollout, steps

NOTE = load_tasks("notes:train")[0]


@pytest.fixture
def attempt(sandboxes, renderer):
    async def attempt(task, *lines, name="shell", anchors=True):
        engine = ScriptedEngine(*(fenced(line) if name == "shell" else shell_call(name, line) for line in lines), "Ok.")
        backend = scripted_backend(renderer, engine)
        rollout = await run_rollout(sandboxes, backend, task, 200_000, anchors=anchors, name=name, profile="small")
        assert_exact(rollout, engine)
        assert len(leaves(rollout.calls)) == 1
        return rollout.score, [call.anchor for call in rollout.calls]

    return attempt


@pytest.mark.parametrize("name", ["shell", "claude-code"])
async def test_turns_that_begin_with_equal_workspaces_have_equal_anchors(attempt, name):
    read, make = steps(NOTE)
    score, (start, after_reading, done) = await attempt(NOTE, read, make, name=name)
    assert score == 1 and "" != start == after_reading != done
    score, anchors = await attempt(NOTE, "echo 1 > wrong", "rm wrong; touch *", make, name=name)
    assert score == 1 and anchors == [start, anchors[1], start, done] and anchors[1] not in (start, done, "")


async def test_other_algorithms_take_none(attempt):
    assert await attempt(NOTE, *steps(NOTE), anchors=False) == (1, ["", "", ""])


async def test_an_anchor_is_taken_after_the_events_of_its_turn(attempt):
    task = fixture_task("orders")
    (_, dynamic), (_, static) = await attempt(task, SOLVE), await attempt(replace(task, events=()), SOLVE)
    assert dynamic[0] == static[0] and len({dynamic[1], static[1]} - {""}) == 2


def test_the_digest_tells_workspaces_apart_and_follows_no_link(tmp_path):
    workspace, outside = tmp_path / "workspace", tmp_path / "outside"
    workspace.mkdir()
    outside.mkdir()
    changes = [
        lambda: (workspace / "a").mkdir(),
        lambda: (workspace / "a/b").write_text("1"),
        lambda: (workspace / "a/b").write_text("2"),
        lambda: (workspace / "a/b").chmod(0o755),
        lambda: (workspace / "a/b").rename(workspace / os.fsdecode(b"\xff")),
        lambda: os.mkfifo(workspace / "pipe"),
        lambda: (workspace / "link").symlink_to("a"),
        lambda: (workspace / "link").unlink() or (workspace / "link").symlink_to(outside),
    ]
    digests = [live_files.digest(workspace)]
    for change in changes:
        change()
        digests.append(live_files.digest(workspace))
    assert len(set(digests) - {""}) == len(changes) + 1
    (outside / "secret").touch()
    (workspace / ".git").mkdir()
    assert live_files.digest(workspace) == digests[-1]


@pytest.mark.parametrize("limit", ["DIGEST_ENTRIES", "DIGEST_BYTES", "DIGEST_DEPTH"])
def test_a_workspace_past_a_limit_has_no_digest(tmp_path, monkeypatch, limit):
    (tmp_path / "a/b/c").mkdir(parents=True)
    (tmp_path / "a/b/c/d").write_text("long")
    assert live_files.digest(tmp_path)
    monkeypatch.setattr(live_files, limit, 2)
    assert live_files.digest(tmp_path) == ""
