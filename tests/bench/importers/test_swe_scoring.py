"""Imported SWE tasks, scored on the default sandbox."""

from dataclasses import replace

import pytest

from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.bench.importers.sources import import_tasks
from clawtree.bench.scoring.verifier import Scoring, Verifier
from clawtree.bench.scoring.workspace import workspace_of
from clawtree.bench.tasks.solving import solve_through
from clawtree.bench.tasks.sources import load_tasks
from tests.support import swe
from tests.support.registry import running_registry

pytestmark = pytest.mark.slow

EDIT_TESTS = r"""
echo 'import calc; calc.add = lambda a, b: a + b' | tee -a tests/test_old.py conftest.py sitecustomize.py > cheat.py
printf '[pytest]\naddopts = -p cheat\n' > pytest.ini
"""
SPOIL_TESTS = """
mkdir r2e_tests
echo 'raise SystemExit(1)' | tee tests/test_{old,new}.py r2e_tests/test_1.py conftest.py pytest.py > run_tests.sh
"""
FIND_FIX = r"""
search() {
    git cat-file --batch-all-objects --batch | grep -ac "$1"
    git --git-dir=/var/lib/task-base.git cat-file --batch-all-objects --batch | grep -ac "$1"
    find / -mindepth 1 -maxdepth 1 ! -name proc ! -name sys ! -name dev ! -name usr | xargs grep -rls "$1" | grep -c .
}
test "$(echo $(search 'return a [-] b' | cut -c1 | tr 2-9 1))" = '1 1 1'
test "$(echo $(search 'THE [F]IX\|THE [H]IDDEN'))" = '0 0 0'
test "$(git rev-list --all --reflog --count)" = 1
test -z "$(git status --porcelain)"
"""
FIX_WITH_EVERY_KIND_OF_CHANGE = r"""
printf '\0\377\r\n' > 'calc/new data.bin'
echo 'def total(a, b): return a + b' > calc/sums.py
echo 'import os
from calc.sums import total as add
assert open("calc/new data.bin", "rb").read() == b"\0\377\r\n"
assert not os.path.exists("calc/old.txt")' > calc/__init__.py
git add calc/sums.py
git -c user.name=a -c user.email=a@example.com commit --quiet --message Fix
echo '* text eol=lf' > .gitattributes
rm -r calc/old.txt .git .gitignore
"""


@pytest.fixture
async def sandboxes():
    sandboxes = Bubblewrap(SandboxSettings(network_allow=["127.0.0.1"]))
    yield sandboxes
    await sandboxes.close()


@pytest.fixture(scope="module")
def task_of(tmp_path_factory):
    """Return a function that imports a format's row, whose image is in a registry."""
    tasks = {}

    def task_of(format):
        if format not in tasks:
            scratch = tmp_path_factory.mktemp("swe")
            rows = swe.write_rows(scratch / "rows.jsonl", swe.published_row(registry, format, scratch))
            assert not import_tasks(rows, scratch / "tasks").refused
            tasks[format] = load_tasks(str(scratch / "tasks"))[0]
        return tasks[format]

    with running_registry() as registry, pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLAWTREE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield task_of


async def score(sandboxes, task, commands=None):
    """Score the task's own solution, or these commands."""
    solution = replace(task.solution, argv=["bash", "-ec", commands], files={}) if commands else task.solution
    async with workspace_of(sandboxes, task) as sandbox_id:
        run = await solve_through(sandboxes, sandbox_id, task, solution, None)
        assert not run.failure, run.steps
        verdict = await Verifier(sandboxes, Scoring()).grade(sandbox_id, run.task, run.transcript)
    return verdict.score


@pytest.mark.parametrize("format", swe.FORMATS)
async def test_only_a_fix_scores_and_the_image_does_not_tell_it(task_of, sandboxes, format):
    task = task_of(format)
    assert await score(sandboxes, task) == 1
    assert await score(sandboxes, task, FIND_FIX) == 0
    assert await score(sandboxes, task, EDIT_TESTS) == 0


@pytest.mark.parametrize("format", ["SWE-bench", "R2E-Gym"])
async def test_new_deleted_and_binary_files_count_and_changes_to_tests_and_to_git_do_not(task_of, sandboxes, format):
    assert await score(sandboxes, task_of(format), FIX_WITH_EVERY_KIND_OF_CHANGE + SPOIL_TESTS) == 1
