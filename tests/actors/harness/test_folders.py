import pickle
import shutil
import zipfile
from dataclasses import replace

import pytest

from clawtree.actors.harness import folders
from clawtree.actors.harness.custom import for_other_nodes, read_harness
from clawtree.actors.harness.launch import Launch
from clawtree.bench.scoring.verdict import read_verdict
from clawtree.core.errors import InputError
from clawtree.core.sandboxing import Command, Environment
from clawtree.jobs.plan.provenance import harness_version

LAUNCH = Launch("", "/work", {}, "", "", "full", 1, 1, 1)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAWTREE_CACHE", str(tmp_path / "cache"))


def write_harness(tmp_path, lines, files):
    for name, text in files.items():
        (tmp_path / "agent" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "agent" / name).write_text(text)
    (tmp_path / "h.yaml").write_text(f"folder: agent\n{lines}")
    return read_harness(tmp_path / "h.yaml")


def on_another_node(tmp_path, harness, private=()):
    """Return the harness as a node has it that has neither its folder nor this node's cache."""
    sent = pickle.dumps(for_other_nodes(harness, private))
    shutil.rmtree(tmp_path / "agent")
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    return pickle.loads(sent)


async def run(sandboxes, command):
    return await sandboxes.run(await sandboxes.create("/work", {}, Environment()), command)


async def test_a_folder_travels_without_its_secrets_tasks_and_runs(tmp_path, sandboxes):
    private = {".env": "KEY=1", ".git/config": "", "sums.jsonl": "{}", "runs/a/log": "", "task/data_entry.json": ""}
    files = {"start.sh": "#!/bin/sh\ncat /opt/harness/link; find /opt/harness ! -type d | sort", "lib/word": "hi\n"}
    harness = write_harness(tmp_path, "command: /opt/harness/start.sh", files | private)
    (tmp_path / "agent/start.sh").chmod(0o700)
    (tmp_path / "agent/link").symlink_to("lib/word")
    there = on_another_node(tmp_path, harness, [tmp_path / "agent/sums.jsonl", tmp_path / "agent/runs/a"])
    there.install()
    result = await run(sandboxes, there.command(LAUNCH))
    assert result.stdout.replace("/opt/harness/", "").split() == ["hi", "lib/word", "link", "start.sh"]


def test_an_edit_gives_another_folder_in_the_cache(tmp_path):
    versions = [for_other_nodes(write_harness(tmp_path, "command: a", {"a": text}), []) for text in ("1", "2")]
    assert versions[0].command(LAUNCH).mounts != versions[1].command(LAUNCH).mounts


def test_a_folder_that_is_too_large_to_send_must_be_on_the_node(tmp_path):
    harness = write_harness(tmp_path, "command: a", {"model": ""})
    with (tmp_path / "agent/model").open("wb") as file:
        file.truncate(folders.MAX_SENT_BYTES + 1)
    assert for_other_nodes(harness, []).command(LAUNCH).mounts == {"/opt/harness": str(tmp_path / "agent")}
    with pytest.raises(InputError, match="over 64 MB on every node"):
        on_another_node(tmp_path, harness).install()


def test_packages_count_in_a_harnesss_version(tmp_path):
    harnesses = [write_harness(tmp_path, f"command: a\n{line}", {"a": ""}) for line in ("", "pip: a==1", "npm: a@1")]
    assert len(set(map(harness_version, harnesses))) == 3
    assert harness_version(replace(harnesses[1], packages=None)) == harness_version(harnesses[0])


def write_wheel(folder, name, version):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"VERSION = {version}")
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.mark.slow
@pytest.mark.parametrize("pip", ["[greet, count==1]", "requirements.txt"])
async def test_a_folder_has_its_packages_in_the_same_versions_on_each_node(tmp_path, sandboxes, monkeypatch, pip):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    write_wheel(tmp_path, "greet", 1)
    write_wheel(tmp_path, "count", 1)
    files = {"agent.py": "import count, greet\nprint(greet.VERSION)", "requirements.txt": "# Mine\ngreet\ncount==1"}
    harness = write_harness(tmp_path, f"command: python3 /opt/harness/agent.py\npip: {pip}", files)
    harness.install()
    there = on_another_node(tmp_path, harness)
    write_wheel(tmp_path, "greet", 2)
    there.install()
    assert (await run(sandboxes, there.command(LAUNCH))).stdout == "1\n"


async def test_a_missing_package_says_where_to_list_it(sandboxes):
    verdict = read_verdict(await run(sandboxes, Command(["python3", "-c", "import absent"])))
    assert "No module named 'absent'; a sandbox has" in verdict.problem
    assert "requirements.txt" in verdict.problem
