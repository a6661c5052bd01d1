import re
import shlex
import subprocess
import sys

import pytest
import typer

from clawtree.assistant.gateways import GATEWAYS, TOKEN_VARIABLE
from clawtree.cli.arguments import report, settings_from
from clawtree.cli.main import app
from clawtree.core.encoders import DEFAULT_ENCODER
from clawtree.grounding.data.benchmarks import BENCHMARKS
from clawtree.synth.job import Options

ROOT = typer.main.get_command(app)
HEAVY = [
    "aiohttp",
    "asyncio",
    "clawtree.api",
    "clawtree.jobs.config.settings",
    "numpy",
    "omegaconf",
    "PIL",
    "ray",
    "torch",
]


def paths(command=ROOT, path=""):
    yield path
    for name, own in getattr(command, "commands", {}).items():
        yield from paths(own, f"{path} {name}".strip())


def help_of(path, capsys):
    app([*path.split(), "--help"], prog_name="clawtree", standalone_mode=False)
    return capsys.readouterr().out


def parse(words):
    """As the command would, short of running."""
    command = ROOT
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    context = command.make_context("clawtree", words)
    settings_from(context.params.get("words") or context.params.get("overrides"))
    if context.args:  # Only `connect` takes any, and passes them on.
        parse(["assistant", "serve", *context.args])


def test_all_help_comes_without_the_heavy_modules():
    code = f"""
import sys
from clawtree.cli.main import app
for path in {list(paths())}:
    app([*path.split(), "--help"], standalone_mode=False)
sys.exit(" ".join(set({HEAVY}) & set(sys.modules)) or None)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("path", list(paths()))
def test_each_help_has_an_example_of_its_command_and_all_examples_parse(path, capsys):
    text = help_of(path, capsys).replace("\\\n", "")
    examples = [shlex.split(line, comments=True) for line in re.findall(r"^ {4}(?:\w+=\S+ )*clawtree (.+)", text, re.M)]
    assert any(words[: len(path.split())] == path.split() for words in examples)
    for words in examples:
        parse(words)
    assert "..." not in text.partition("Commands:")[2], "a command's first sentence is cut off in the list"


@pytest.mark.parametrize(
    ("path", "facts"),
    [
        ("grounding infer", [", ".join(BENCHMARKS)]),
        ("tasks synth", [Options.embedder.split("/")[1], f"is {Options.similarity}.", f": {Options.drafts},"]),
        ("assistant serve", [DEFAULT_ENCODER.split("/")[1], TOKEN_VARIABLE]),
        ("assistant connect", ["|".join(GATEWAYS)]),
    ],
)
def test_what_help_says_of_the_heavy_modules_is_true(path, facts, capsys):
    text = " ".join(re.sub(r"-\n +", "-", help_of(path, capsys)).split())
    assert [fact for fact in facts if fact not in text] == []


def test_a_summarys_warnings_come_last_as_sentences(capsys):
    report({"warnings": [], "steps": 2}, as_json=False)
    report({"warnings": [{"name": "n", "step": 5, "text": "It\x1b waits."}], "a_rather_long_key": 0.5}, as_json=False)
    lines = ["steps           2", "a_rather_long_key 0.5", "", "Warning at step 5: It  waits."]
    assert capsys.readouterr().out.splitlines() == lines
