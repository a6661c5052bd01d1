"""Adding a sandbox takes one file, and one line to ship it. The example's workspaces are no folder of Clawtree's."""

import shutil
import subprocess
import sys
import tempfile
from unittest import mock

import pytest

from clawtree.actors.harness.builtin import shell_agent
from clawtree.actors.sandbox.kinds import SANDBOX_KINDS, SandboxKind
from clawtree.actors.sandbox.selection import choose_kind, open_sandboxes, require_kind
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.errors import InputError
from tests.support.paths import ROOT
from tests.support.proxy import ScriptedEngine, scripted_backend
from tests.support.rollouts import fenced, run_rollout, write_task

HOSTED = ROOT / "tests/support/hosted"
IMPORT_PATH = "tests.support.hosted.kind:KIND"
PLAIN = SandboxKind(open=lambda settings, hidden: None)
HARNESS = """
command: python3 /opt/harness/agent.py {{model}} small
folder: .
env: {OPENAI_BASE_URL: "{{url}}/v1", OPENAI_API_KEY: "{{key}}"}
"""


@pytest.fixture
def service(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("HOSTED_SOCKET", f"{folder}/socket")
        argv = [sys.executable, HOSTED / "service.py", f"{folder}/socket"]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"ready\n"
            yield


async def test_a_task_is_run_and_scored_in_a_hosted_sandbox(service, renderer, tmp_path):
    kind = shutil.copy(HOSTED / "kind.py", tmp_path / "mine.py")
    settings = SandboxSettings(f"{kind}:KIND")
    entry = SANDBOX_KINDS.entry(await choose_kind(settings, {}))
    kind.unlink()  # The actor's node does not have the file.
    sandboxes = await open_sandboxes(settings, entry=entry)

    project = tmp_path / "project"
    checker = 'test "$(cat out)" = 41 && echo 1 || echo 0'
    task = load_tasks(str(write_task(project / "task", checker, inputs={"in": "41"})))[0]
    shutil.copy(shell_agent.__file__, project / "agent.py")
    (project / "agent.yaml").write_text(HARNESS)
    (project / ".env").write_text("KEY=made-up")

    async def attempt(command):
        backend = scripted_backend(renderer, ScriptedEngine(fenced(command), "Done."))
        return await run_rollout(sandboxes, backend, task, name=str(project / "agent.yaml"))

    solved = await attempt("cp in out")
    unsolved = await attempt("ls -A /opt/harness")
    await sandboxes.close()
    assert (solved.score, solved.end) == (1, "finished")
    assert (unsolved.score, unsolved.end) == (0, "finished")
    assert unsolved.calls[1].messages[0].content.split() == ["agent.py", "agent.yaml"]


@pytest.fixture
def shipped():
    with mock.patch.dict(SANDBOX_KINDS.shipped):  # Unlike `monkeypatch`, it restores the order too.
        yield SANDBOX_KINDS.shipped


async def test_one_line_ships_a_kind_which_auto_leaves_alone(monkeypatch, shipped):
    shipped["hosted"] = IMPORT_PATH
    assert await choose_kind(SandboxSettings("Hosted"), {}) == "hosted"
    with pytest.raises(InputError, match="set HOSTED_SOCKET"):
        await require_kind("hosted")
    monkeypatch.setenv("HOSTED_SOCKET", "unused")
    del shipped["bubblewrap"]
    assert await choose_kind(SandboxSettings(), {}) == "docker"


async def test_a_kind_is_held_to_its_traits(caplog):
    with pytest.raises(InputError, match=r"cannot provide sandbox\.cpus; use sandbox=bubblewrap or use sandbox=docker"):
        await choose_kind(SandboxSettings(IMPORT_PATH, cpus=1), {})
    for need, words in {"image": "image", "live": "live container", "service": "service or the packages"}.items():
        with pytest.raises(InputError, match=f"cannot provide the {words} of tasks/a"):
            await choose_kind(SandboxSettings(IMPORT_PATH), {need: "tasks/a"})
    await choose_kind(SandboxSettings(IMPORT_PATH, network=False), {"network": "tasks/a"})
    await choose_kind(SandboxSettings(IMPORT_PATH), {})
    assert "call the model" not in caplog.text
    await choose_kind(SandboxSettings(f"{__file__}:PLAIN"), {})
    assert "call the model" in caplog.text


@pytest.mark.parametrize(
    ("name", "message"),
    [("dokcer", "docker"), ("no.such:KIND", "cannot be imported"), ("os:getcwd", "is not a `SandboxKind`")],
)
async def test_a_name_that_is_no_kind_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        await choose_kind(SandboxSettings(name), {})
