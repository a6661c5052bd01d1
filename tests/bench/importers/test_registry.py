import functools
import json
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from clawtree.bench.importers.sources import import_tasks
from clawtree.core.errors import InputError
from tests.support.swe import commit, git


def task_files(path, prompt):
    return {
        f"{path}/task.toml": '[environment]\ndocker_image = "debian:12"\n',
        f"{path}/instruction.md": prompt,
        f"{path}/tests/test.sh": "echo 1 > /logs/verifier/reward.txt\n",
    }


@pytest.fixture
def listed(tmp_path):
    """Return a function that lists a task of a repository with two commits."""
    repository = tmp_path / "repository"
    repository.mkdir()
    git(repository, "init", "--quiet")
    git(repository, "config", "uploadpack.allowFilter", "true")
    first = commit(repository, task_files("set/a", "Old") | task_files("set/[b]", "B"))
    (repository / "set/out").symlink_to(tmp_path)
    pointer = {"set/big/data": "version https://git-lfs.github.com/spec/v1\n"}
    commit(repository, task_files("set/a", "New") | task_files("set/big", "Big") | pointer)

    def listed(name, path, old=False):
        return {"name": name, "git_url": repository.as_uri(), "git_commit_id": first if old else None, "path": path}

    return listed


def write_registry(tmp_path, datasets):
    rows = [{"name": name, "version": version, "description": "", "tasks": tasks} for name, version, tasks in datasets]
    (tmp_path / "registry.json").write_text(json.dumps(rows, indent=2))
    return str(tmp_path / "registry.json")


def test_each_task_comes_from_its_own_commit(tmp_path, listed):
    tasks = [listed("old", "set/a", old=True), listed("team/new", "./set/a"), listed("b", "set/[b]", old=True)]
    local = {"name": "local", "path": "repository/set/a"}
    outcome = import_tasks(write_registry(tmp_path, [("set", "1.0", [*tasks, local])]), tmp_path / "out")
    prompts = {name: (tmp_path / "out" / name / "instruction.md").read_text() for name in outcome.written}
    assert prompts == {"old": "Old", "team__new": "New", "b": "B", "local": "New"}


def test_the_highest_version_is_the_default_and_a_wrong_name_lists_the_right_ones(tmp_path, listed):
    datasets = [("set", version, [listed(f"v{version}", "set/a")]) for version in ("1.9", "1.10")]
    registry = write_registry(tmp_path, [*datasets, ("other", "head", [])])
    assert import_tasks(registry, tmp_path / "out", "set").written == ["v1.10"]
    assert import_tasks(registry, tmp_path / "out", "set@1.9").written == ["v1.9"]
    with pytest.raises(InputError, match=r"no data set set@2; give --dataset one of: set@1\.10, set@1\.9$"):
        import_tasks(registry, tmp_path / "never", "set@2")
    with pytest.raises(InputError, match="has 3 data sets; give --dataset one of: other@head"):
        import_tasks(registry, tmp_path / "never")
    assert not (tmp_path / "never").exists()


def test_tasks_that_cannot_be_had_are_named(tmp_path, listed):
    tasks = [
        listed("sound", "set/a"),
        listed("sound", "set/[b]"),
        listed("..", "set/a"),
        listed("gone", "set/gone"),
        listed("up", "../repository/set/a"),
        listed("big", "set/big"),
        listed("lost", "set/a") | {"git_commit_id": "1" * 40},
        {"name": "pathless"},
    ]
    outcome = import_tasks(write_registry(tmp_path, [("set", "1", tasks)]), tmp_path / "out")
    causes = {
        "sound": "an earlier task has the same name",
        "..": "cannot be a folder's",
        "gone": "has no folder set/gone",
        "up": "leads out of its repository",
        "big": "data is kept in Git LFS",
        "lost": "cannot be fetched",
        "task 8": "has no `path`",
    }
    assert outcome.written == ["sound"]
    assert {each.task: causes[each.task] in each.text for each in outcome.refused} == dict.fromkeys(causes, True)


def test_a_downloaded_registry_cannot_name_this_machines_folders(tmp_path, listed):
    local = {"name": "local", "path": str(tmp_path / "repository/set/a")}
    write_registry(tmp_path, [("set", "1", [listed("a", "set/a"), local])])
    with HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            outcome = import_tasks(f"{url}/registry.json", tmp_path / "out")
            with pytest.raises(InputError, match=r"cannot be downloaded .*404"):
                import_tasks(f"{url}/missing.json", tmp_path / "out")
        finally:
            server.shutdown()
    assert (outcome.written, [each.task for each in outcome.refused]) == (["a"], ["local"])
