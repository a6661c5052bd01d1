"""The manual matches the code, and its first steps and how-tos work as written."""

import json
import re
import subprocess

import pytest
from typer.main import get_command

from clawtree.api import read_rollouts
from clawtree.cli.main import VERBOSE, app
from clawtree.jobs.config.recipe import flat_settings
from clawtree.jobs.config.settings import SHORTHANDS, Settings
from docs import generate_settings
from tests.support.commands import metrics
from tests.support.manual import ROOT, anchors, commands, follow, links, spans

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
KEYS = {*flat_settings(Settings()), *SHORTHANDS}
FOLDERS = {path.parent.name for path in ROOT.glob("*/__init__.py")} | {"clusters", "docs", "perf", "tests", ".ci"}


def wrong(find):
    return [f"{page.relative_to(ROOT)}: {mistake}" for page in PAGES for mistake in find(page)]


def reported(printed, key):
    return re.findall(rf"^{key} +(\S+)$", printed, re.MULTILINE)


def unknown_words(command, words):
    """Of a command line, in which `a|b` offers two subcommands, and brackets mark what may be left out."""
    if words and hasattr(command, "commands") and not words[0].startswith("-"):
        for name in words[0].split("|"):
            yield from unknown_words(command.commands[name], words[1:]) if name in command.commands else [name]
        return
    flags = {"--help", VERBOSE, *(flag for option in command.params for flag in [*option.opts, *option.secondary_opts])}
    passes_flags_on = command.context_settings.get("ignore_unknown_options")
    for name, equals, _ in (word.lstrip("[").rstrip("]").partition("=") for word in words):
        if name.startswith("--"):
            yield from [name] * (name not in flags and not passes_flags_on)
        elif equals and name.islower() and name not in KEYS:
            yield name


def test_the_settings_page_is_current():
    assert generate_settings.PAGE.read_text() == generate_settings.current_page(), "run `make docs`"


def test_commands_have_real_names_flags_and_settings():
    root = get_command(app)
    assert list(unknown_words(root, ["tasks", "list|lisp", "DIR", "[--jsn]", "sed=1"])) == ["--jsn", "sed", "lisp"]
    assert ["doctor"] in commands(ROOT / "README.md", "clawtree")
    assert not wrong(lambda page: [word for line in commands(page, "clawtree") for word in unknown_words(root, line)])


def test_the_manual_is_short():
    pages = set(ROOT.glob("docs/**/*.md")) - {generate_settings.PAGE}
    assert sum(len(page.read_text().split()) for page in pages) < 36_000


def test_make_targets_exist():
    def is_target(name):
        return subprocess.run(["make", "--dry-run", name], cwd=ROOT, capture_output=True, check=False).returncode == 0

    assert not is_target("test-short")
    assert not wrong(lambda page: [line[0] for line in commands(page, "make") if not is_target(line[0])])


def test_links_resolve():
    def broken(page):
        for link in links(page):
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            if "://" not in link and not (target.exists() and (not anchor or anchor in anchors(target))):
                yield link

    assert not wrong(broken)
    assert not list(broken(ROOT / "CHANGELOG.md"))


def test_source_paths_exist():
    def missing(page):
        paths = (span for span in spans(page) if re.fullmatch(r"[\w.]+/[\w./*-]*", span))
        return [path for path in paths if path.split("/")[0] in FOLDERS and not any(ROOT.glob(path))]

    assert not wrong(missing)


def test_the_readmes_first_task(tmp_path):
    printed = follow("README.md", tmp_path, "Your first task")
    assert reported(printed, "score") == reported(printed, "clean") == ["1"]


def test_own_tasks_pass_their_audit(tmp_path):
    printed = follow("docs/how-to/tasks.md", tmp_path, "1.", "2.")
    assert (reported(printed, "score"), reported(printed, "clean")) == (["1"], ["24"])


def test_own_reward_passes_its_audit(tmp_path):
    printed = follow("docs/how-to/reward.md", tmp_path, "1.", "2.")
    assert (reported(printed, "score"), reported(printed, "clean")) == (["1"], ["5"])
    assert "well_formed" in printed


@pytest.mark.long
def test_training_on_own_tasks(tmp_path):
    printed = follow("docs/how-to/tasks.md", tmp_path, "1.", "3.", online=True)
    assert [line["rollouts"] for line in metrics(tmp_path / "runs/my-chores")] == [16, 16]
    assert re.findall(r"^category (\w+) +(\d+)", printed, re.MULTILINE) == [("chmod", "4"), ("mkdir", "4")]


@pytest.mark.long
def test_training_through_own_harness(tmp_path):
    printed = follow("docs/how-to/harness.md", tmp_path, "1.", "2.", "3.", "4.", online=True)
    assert "user: 'Files here: " in printed
    assert re.search(r"^user: .That failed: ", printed, re.MULTILINE)
    (step,) = metrics(tmp_path / "runs/my-agent")
    assert (step["harness/my-agent/rollouts"], step["faulted"]) == (8, 0)


@pytest.mark.long
def test_training_with_own_reward(tmp_path):
    follow("docs/how-to/reward.md", tmp_path, "1.", "3.", "4.", online=True)
    rollouts = list(read_rollouts(tmp_path / "runs/my-reward"))
    failures = {(each.checks["well_formed"], each.score) for each in rollouts if not each.checks["solved"]}
    assert failures and failures <= {(1, 0.1), (0, 0)}
    rescored = json.loads((tmp_path / "runs/my-reward/rescored/001.json").read_text())["rollouts"]
    assert {each["id"]: each["score"] for each in rescored} == {each.id: each.checks["solved"] for each in rollouts}


@pytest.mark.long
def test_training_with_own_algorithm(tmp_path):
    """Its last section, two whole runs of the demo, is too long for a test."""
    printed = follow("docs/how-to/algorithm.md", tmp_path, "1.", "2.", "3.", online=True)
    assert float(printed.rpartition('"loss":')[2]) == pytest.approx(-0.05, abs=1e-4)
