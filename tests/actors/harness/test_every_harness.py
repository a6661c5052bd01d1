"""Each real harness, installed as for a user, in a sandbox, with scripted replies."""

from itertools import product

import pytest

from clawtree.bench.tasks.sources import load_tasks
from clawtree.trainer.batch import build_batch
from clawtree.trainer.settings import AlgorithmSettings
from tests.support.harnesses import SHELL_TOOLS, assert_exact, call, finish, shell_call
from tests.support.paths import ROOT
from tests.support.proxy import ScriptedEngine, scripted_backend, text_of
from tests.support.rollouts import run_rollout, write_task
from tests.support.tiers import long_except

pytestmark = pytest.mark.slow
CHECKER = '[ "$(cat out.txt | xargs)" = "one two three" ] && echo 1 || echo 0'
PROFILES = ["small", "full"]
MCP_TOOLS = {
    "claude-code": "mcp__notes__save",
    "codex": "mcp__notes__save",
    "openclaw": "notes__save",
    "opencode": "notes_save",
    "gemini-cli": "mcp_notes_save",
}


@pytest.mark.parametrize(
    ("harness", "profile"),
    long_except(list(product(SHELL_TOOLS, PROFILES)), ("claude-code", "full"), *product(SHELL_TOOLS, ["small"])),
)
async def test_five_turns_with_tools(sandboxes, renderer, tmp_path, harness, profile):
    def run(command):
        return shell_call(harness, command)

    engine = ScriptedEngine(
        "<think>A plan.</think>Let me look.  \n" + run("cat in.txt"),
        run("cp in.txt out.txt") + " \n" + run("echo '<|im_end|>'"),
        run("echo two >> out.txt"),
        run("echo three >> out.txt"),
        finish(harness),
    )
    write_task(tmp_path, CHECKER, {"in.txt": "one\n"}, user_query="--help me: 'do' $it, 世界 🙂")
    task = load_tasks(str(tmp_path))[0]
    rollout = await run_rollout(
        sandboxes, scripted_backend(renderer, engine), task, 200_000, name=harness, profile=profile
    )
    assert (rollout.score, rollout.end) == (1, "finished"), rollout.detail
    assert [captured.label for captured in rollout.calls] == ["main"] * 5
    assert_exact(rollout, engine)

    whole = rollout.tokens(4)
    assert task.prompt in text_of(whole)
    assert text_of(whole).count("<|im_end|>") > sum(token in renderer.stop_tokens for token in whole)
    assert all(bytes(captured.reply) in bytes(whole) for captured in rollout.calls)
    if (harness, profile) != ("openclaw", "full"):  # Its transient last message makes every turn a leaf.
        assert build_batch([[rollout]], AlgorithmSettings()).forest.tokens.tolist() == list(whole[:-1])


@pytest.mark.parametrize(
    ("harness", "profile"), long_except(list(product(MCP_TOOLS, PROFILES)), *product(["claude-code"], PROFILES))
)
async def test_a_tasks_mcp_server_runs_in_the_sandbox(sandboxes, renderer, tmp_path, harness, profile):
    servers = {"notes": {"command": "python3", "args": ["/opt/mcp/server.py"], "env": {"SUFFIX": " three"}}}
    (write_task(tmp_path, CHECKER, mcp_servers=servers) / "mcp").mkdir()
    (tmp_path / "mcp/server.py").write_text((ROOT / "tests/support/mcp_server.py").read_text())
    name, arguments = MCP_TOOLS[harness], {"text": "one two"}
    searching = {
        ("claude-code", "full"): [call("ToolSearch", query=f"select:{name}"), call(name, **arguments)],
        ("openclaw", "full"): [call("tool_search", query="note"), call("tool_call", id=name, args=arguments)],
    }
    engine = ScriptedEngine(*searching.get((harness, profile), [call(name, **arguments)]), "Done.")
    backend, task = scripted_backend(renderer, engine), load_tasks(str(tmp_path))[0]
    rollout = await run_rollout(sandboxes, backend, task, 200_000, name=harness, profile=profile)
    assert "Saves a note." in text_of(engine.sampled[-2])
    assert rollout.score == 1, rollout.calls[-1].messages


@pytest.mark.parametrize("harness", long_except(MCP_TOOLS, "claude-code"))
async def test_a_service_is_reached_as_an_mcp_server_over_http(sandboxes, renderer, tmp_path, harness):
    services = {"notes": {"command": "python3 server.py 8123", "port": 8123}}
    servers = {"notes": {"url": "http://127.0.0.1:8123/mcp", "headers": {"X-Suffix": "three"}}}
    fetch = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:8123/note').read().decode())"
    write_task(tmp_path, f'python3 -c "{fetch}" > out.txt\n{CHECKER}', services=services, mcp_servers=servers)
    (tmp_path / "services/notes").mkdir(parents=True)
    (tmp_path / "services/notes/server.py").write_text((ROOT / "tests/support/mcp_server.py").read_text())
    backend = scripted_backend(renderer, ScriptedEngine(call(MCP_TOOLS[harness], text="one two"), "Done."))
    task = load_tasks(str(tmp_path))[0]
    rollout = await run_rollout(sandboxes, backend, task, 200_000, name=harness, profile="small")
    assert rollout.score == 1, rollout.calls[-1].messages


@pytest.mark.parametrize("harness", long_except(SHELL_TOOLS, "claude-code", "codex"))
async def test_a_harness_survives_malformed_calls(sandboxes, renderer, tmp_path, harness):
    broken = '<tool_call>{"name": "x", "arguments": {"a": }}</tool_call>'
    engine = ScriptedEngine(broken + shell_call(harness, "touch done"), call("no_such_tool", a=1), finish(harness))
    task = load_tasks(str(write_task(tmp_path)))[0]
    rollout = await run_rollout(
        sandboxes, scripted_backend(renderer, engine), task, 200_000, name=harness, profile="small"
    )
    assert (rollout.score, rollout.end) == (1, "finished"), rollout.detail
    assert [captured.label for captured in rollout.calls] == ["main"] * 3
    assert_exact(rollout, engine)
