"""Only the harness reaches the model, though its commands can read its key. In real sandboxes."""

import shlex

import pytest

from clawtree.bench.tasks.sources import load_tasks
from tests.support.proxy import ScriptedEngine, scripted_backend
from tests.support.rollouts import fenced, run_rollout, write_task

CALL = """
import ctypes, glob, json, os, sys, urllib.error, urllib.request
found = dict(os.environ)
for path in glob.glob("/proc/[0-9]*/environ"):
    try:
        found |= dict(pair.split("=", 1) for pair in open(path).read().split("\\0") if pair.startswith("OPENAI"))
    except OSError:
        pass
if "hidden" in sys.argv:
    ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE
def call(text):
    body = json.dumps({"messages": [{"role": "user", "content": text}]}).encode()
    headers = {"x-api-key": found["OPENAI_API_KEY"]}
    try:
        return urllib.request.urlopen(urllib.request.Request(found["OPENAI_BASE_URL"] + "/chat/completions", body, headers)).status
    except urllib.error.HTTPError as error:
        return error.code
print(call(sys.argv[1]), flush=True)
if "nested" in sys.argv:
    os.system("python3 call.py inner")
    print(call("again"))
"""  # noqa: E501
ENV = "env: {OPENAI_BASE_URL: '{{url}}/v1', OPENAI_API_KEY: '{{key}}'}\n"


@pytest.fixture
def attempt(sandboxes, renderer, tmp_path):
    async def attempt(*replies, checker="echo 0", harness=None):
        folder = write_task(tmp_path / "task", checker, inputs={"call.py": CALL})
        options = {}
        if harness:
            (tmp_path / "own.yaml").write_text(ENV + harness)
            options["name"] = str(tmp_path / "own.yaml")
        backend = scripted_backend(renderer, ScriptedEngine(*replies))
        return await run_rollout(sandboxes, backend, load_tasks(str(folder))[0], **options)

    return attempt


@pytest.mark.parametrize(
    "command",
    ["python3 call.py x", "python3 call.py x hidden", "(setsid python3 call.py x &) | cat"],
    ids=["child", "hidden", "orphan"],
)
async def test_a_command_of_the_agent_is_refused(attempt, command):
    rollout = await attempt(fenced(command), "Done.")
    assert [call.label for call in rollout.calls] == ["main", "main"]
    assert rollout.calls[1].messages[0].content == "403"
    assert (rollout.end, "callers: any" in rollout.detail) == ("finished", True)


async def test_a_harness_that_fails_over_a_refused_call_is_shown_as_a_crash(attempt):
    rollout = await attempt("hi", checker="echo 1", harness="command: sh -c 'python3 call.py a nested; exit 1'")
    assert (rollout.score, rollout.end, "callers: any" in rollout.detail) == (0, "harness", True)


@pytest.mark.parametrize(
    ("script", "key", "statuses"),
    [
        ("python3 call.py a; python3 call.py b; echo $(python3 call.py c)", "", "200 200 200"),
        ("python3 call.py a nested", "", "200 403 200"),
        ("python3 call.py a hidden nested", "", "200 403 200"),
        ("python3 call.py a nested", "callers: any", "200 200 200"),
        ("python3 call.py a; (sh -c 'sleep 0.3; python3 call.py b' &) | cat", "", "200 403"),
    ],
    ids=["a program per call", "a child", "a child of a hidden harness", "any caller", "an orphan"],
)
async def test_the_processes_of_ones_own_harness(attempt, script, key, statuses):
    command = shlex.join(["sh", "-c", f"({script}) > statuses"])
    checker = f'[ "$(echo $(cat statuses))" = "{statuses}" ] && echo 1 || echo 0'
    rollout = await attempt("hi", checker=checker, harness=f"command: |\n  {command}\n{key}")
    assert (rollout.score, len(rollout.calls)) == (1, statuses.count("200"))
