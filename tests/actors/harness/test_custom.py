import pytest

from clawtree.actors.harness.builtin import gemini_cli
from clawtree.actors.harness.custom import read_harness
from clawtree.actors.harness.runtimes import NodeProgram, PythonProgram
from clawtree.api import InputError
from clawtree.bench.tasks.sources import load_tasks
from tests.support.proxy import ScriptedEngine, scripted_backend
from tests.support.rollouts import run_rollout, write_task

DESCRIPTION = """\
command: python3 /opt/harness/agent.py {{ prompt }}
folder: agent
env:
  URL: "{{url}}/v1/responses"
files:
  .config/key: "{{key}}"
"""
AGENT = """
import json, os, sys, urllib.request
headers = {"x-api-key": open("/root/.config/key").read()}
request = urllib.request.Request(os.environ["URL"], json.dumps({"input": sys.argv[1]}).encode(), headers)
open(json.load(urllib.request.urlopen(request))["output"][0]["content"][0]["text"], "w")
"""


@pytest.mark.parametrize("saved", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
async def test_a_few_lines_of_yaml_add_a_harness(sandboxes, renderer, tmp_path, saved):
    (tmp_path / "mine.YML").write_text(DESCRIPTION, **saved)
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent/agent.py").write_text(AGENT)
    task = load_tasks(str(write_task(tmp_path / "task", user_query="$(touch x) 'a' {{key}}")))[0]
    backend = scripted_backend(renderer, ScriptedEngine("done"))
    rollout = await run_rollout(sandboxes, backend, task, name=str(tmp_path / "mine.YML"))
    assert (rollout.harness, rollout.score, rollout.calls[0].messages[0].content) == ("mine", 1, task.prompt)


@pytest.mark.parametrize(
    ("line", "source"),
    [('npm: "@a/b@1.2.3"', NodeProgram("@a/b", "1.2.3")), ("pip: a-b==1.0", PythonProgram("a-b", "1.0"))],
)
def test_a_pinned_package(tmp_path, line, source):
    (tmp_path / "h.yaml").write_text(f"command: [run]\n{line}")
    assert read_harness(tmp_path / "h.yaml").source == source


def test_a_key_that_is_given_twice_keeps_its_last_value_with_a_warning(tmp_path, caplog):
    (path := tmp_path / "own.yaml").write_text("command: a\nenv: {A: b}\nenv: {C: d}")
    assert read_harness(path).env == {"C": "d"}
    assert "line 3: `env` is given twice" in caplog.text


def test_packages_that_differ_only_in_scope_installer_or_pins_are_installed_apart():
    programs = [NodeProgram(f"{scope}gemini-cli", gemini_cli.VERSION) for scope in ("@google/", "@mine/")]
    programs += [PythonProgram("gemini-cli", gemini_cli.VERSION, pins) for pins in ((), ("a==1",))]
    programs.append(NodeProgram("gemini-cli", gemini_cli.VERSION))
    assert len({each.folder for each in [*programs, gemini_cli.package()]}) == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "at least `command`"),
        ("comand: a", "did you mean `command`"),
        ("env: {A: b}", "needs a `command`"),
        ("command: a 'b", "quotes"),
        ("command: a {{ulr}}", "no placeholder `ulr`"),
        ("command: sh -c 'run {{prompt}}'", "whole argument"),
        ("command: a\nenv:\n  KEY: {{key}}", "line 3.* in quotes"),
        ("command: a\nenv: [A]", "`name: text` lines"),
        ("command: a\nfiles: {../x: y}", "relative to the home folder"),
        ("command: a\ncallers: all", "use `harness` or `any`"),
        ("command: a\nnpm: tool", "exact version"),
        ("command: a\nnpm: a@1\npip: a==1", "only one of"),
        ("command: a\npip: {a: 1}", "takes a list of packages"),
        ("command: a\npip: [--index-url=x]", "no package of an index"),
        ("command: a\nfolder: b\npip: requirements.txt", "there is no .*b/requirements.txt"),
    ],
)
def test_a_wrong_description_names_its_file_and_the_fix(tmp_path, text, message):
    (tmp_path / "h.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"h\.yaml.*{message}"):
        read_harness(tmp_path / "h.yaml")
