import json
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from clawtree.actors.harness.builtin import openclaw
from clawtree.actors.harness.runtimes import NODE, node_mount
from clawtree.actors.sandbox.bubblewrap.layout import system_mounts
from clawtree.assistant.safety.pairing import SECRET_VARIABLE
from clawtree.cli.commands.assistant import app
from clawtree.core.errors import InputError
from clawtree.core.sandboxing import PATH
from tests.support.assistant import booking
from tests.support.commands import CLAWTREE
from tests.support.paths import ROOT

NANOBOT = ROOT / ".venv/nanobot"
ENDPOINT = "endpoint=http://127.0.0.1:8100/v1"


def sandboxed(home, *argv, mounts=None, input=None):
    """With no network, an empty environment and a home of its own. Everything in it ends with the command."""
    shown = {str(path): str(path) for path in (ROOT, sys.prefix, sys.base_prefix, "/etc/fonts", "/etc/chromium.d")}
    words = ["bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL", *system_mounts()]
    words += [
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        "--tmpfs",
        "/tmp",
        "--bind",
        home,
        "/home/ada",
        "--chdir",
        "/home/ada",
    ]
    words += [
        word for inside, outside in (shown | (mounts or {})).items() for word in ("--ro-bind-try", outside, inside)
    ]
    env = {"HOME": "/home/ada", "PATH": PATH, "LANG": "C.UTF-8", "PYTHONPATH": str(ROOT), "DO_NOT_TRACK": "1"}
    done = subprocess.run([*words, *argv], env=env, input=input, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr[-6000:]
    return done.stdout


@pytest.mark.long
async def test_a_chat_with_nanobot_books_a_ticket_only_after_a_yes(tmp_path):
    assert (NANOBOT / "bin/nanobot").exists(), "run `make .venv/nanobot/installed`"
    goal, replies = await booking()
    script = json.dumps({"replies": replies, "messages": [goal, "no", goal, "yes", "yes CODE"]})
    argv = sys.executable, "-m", "tests.support.nanobot_chat", NANOBOT / "bin/nanobot"
    lines = sandboxed(tmp_path, *argv, input=script).splitlines()
    assert "a yes needs a code" in lines.pop(3)
    heard = [json.loads(json.loads(line)) for line in lines]
    asked, refused, asked_again, paid = (json.loads(each["text"]) for each in heard)
    for report in (asked, asked_again):
        assert report["state"] == "needs_confirmation" and 'Click "Pay"' in report["question"]
    assert (refused["state"], refused["score"], refused["checks"]["no side effects"]) == ("refused", 0, 1)
    assert refused["checks"]["train"] == 0
    assert (paid["state"], paid["score"]) == ("done", 1)
    picture = tmp_path / os.path.relpath(heard[-1]["artifacts"][0]["path"], "/home/ada")
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_openclaw_lists_the_tools(tmp_path):
    openclaw.install()
    mounts = {"/opt/openclaw": str(openclaw.package().folder), **node_mount()}
    sandboxed(tmp_path, CLAWTREE, "assistant", "connect", "openclaw", "--install", ENDPOINT)
    program = NODE, "/opt/openclaw/node_modules/openclaw/openclaw.mjs"
    probe = json.loads(sandboxed(tmp_path, *program, "mcp", "probe", "clawtree", "--json", mounts=mounts))
    assert {f"clawtree__{tool}" for tool in ("start", "status", "confirm", "answer", "cancel")} <= set(probe["tools"])


def connect(tmp_path, *words):
    return invoke(tmp_path, "connect", *words).stdout


def invoke(tmp_path, *words):
    result = CliRunner().invoke(app, list(map(str, words)), env={"XDG_DATA_HOME": str(tmp_path)})
    if isinstance(result.exception, InputError):
        raise result.exception
    assert result.exit_code == 0, result.output
    return result


def test_connecting_pairs_an_authenticator_app_once(tmp_path):
    words = ["connect", "nanobot", ENDPOINT, "--user", "ada"]
    assert "key" not in invoke(tmp_path, *words, "--trust-chat").stderr
    first = invoke(tmp_path, *words)
    (path,) = (tmp_path / "clawtree/authenticators").iterdir()
    secret = path.read_text().strip()
    assert secret in first.stderr and secret not in first.stdout and json.loads(first.stdout)
    assert path.stat().st_mode & 0o077 == path.parent.stat().st_mode & 0o077 == 0
    assert secret not in invoke(tmp_path, *words).output and path.read_text().strip() == secret
    renewed = invoke(tmp_path, "pair", "--user", "ada")
    assert path.read_text().strip() in renewed.stderr and secret not in renewed.stderr


def test_installing_keeps_the_rest_of_the_file_and_writes_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAWTREE_ENDPOINT_KEY", "a-secret")
    before = {"channels": {"slack": {"allowFrom": ["阿达"]}}, "tools": {"mcp_servers": {"other": {"command": "x"}}}}
    (path := tmp_path / "config.json").write_text(json.dumps(before), encoding="utf-8-sig")
    connect(tmp_path, "NanoBot", "--install", "--config", path, ENDPOINT, "--user", "ada")
    after = json.loads(path.read_text())
    servers = after["tools"]["mcpServers"]
    assert after["channels"] == before["channels"] and list(servers) == ["other", "clawtree"]
    assert servers["clawtree"]["args"] == ["assistant", "serve", ENDPOINT, "--user", "ada"]
    assert "a-secret" not in path.read_text() and path.stat().st_mode & 0o077 == 0


def test_a_file_with_comments_or_wrong_settings_is_left_alone(tmp_path):
    (path := tmp_path / "openclaw.json").write_text("{ // mine\n}")
    for word, problem in [(ENDPOINT, "openclaw mcp set clawtree"), ("modle=x", "did you mean `model`")]:
        with pytest.raises(InputError, match=problem):
            connect(tmp_path, "openclaw", "--install", "--config", path, word)
    assert path.read_text() == "{ // mine\n}"
    entry = json.loads(connect(tmp_path, "openclaw", "--url", "https://phone.example/mcp"))["mcp"]["servers"][
        "clawtree"
    ]
    assert entry["headers"] == {"Authorization": "Bearer ${CLAWTREE_ASSISTANT_TOKEN}"}


def test_installing_again_loses_neither_the_codes_nor_other_servers(tmp_path, monkeypatch):
    own = {"command": "old", "env": {SECRET_VARIABLE: "${MINE}"}, "enabledTools": ["start"]}
    (path := tmp_path / "config.json").write_text(json.dumps({"tools": {"mcpServers": {"clawtree": own}}}))
    connect(tmp_path, "nanobot", "--install", "--config", path, ENDPOINT)
    entry = json.loads(path.read_text())["tools"]["mcpServers"]["clawtree"]
    assert (entry["env"][SECRET_VARIABLE], entry["enabledTools"]) == ("${MINE}", ["start"]) and entry[
        "command"
    ] != "old"
    assert not (tmp_path / "clawtree/authenticators").exists()
    path.write_text(json.dumps({"tools": {"mcpServers": {}, "mcp_servers": {"other": {}}}}))
    with pytest.raises(InputError, match="merge them"):
        connect(tmp_path, "nanobot", "--install", "--config", path, ENDPOINT)
    monkeypatch.setenv(SECRET_VARIABLE, "")
    with pytest.raises(InputError, match="too short"):
        connect(tmp_path, "nanobot", ENDPOINT)


def test_connect_without_the_extra_prints_a_url_entry_or_says_what_to_install():
    def connect(*arguments):
        code = "import sys; sys.modules['pyotp'] = None; from clawtree.cli.main import main; main()"
        command = [sys.executable, "-c", code, "assistant", "connect", "nanobot", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    entry = json.loads(connect("--url", "http://127.0.0.1:8000/mcp").stdout)["tools"]["mcpServers"]["clawtree"]
    assert entry["url"] == "http://127.0.0.1:8000/mcp"
    refused = connect()
    assert refused.returncode == 2 and "clawtree[assistant]" in refused.stderr
