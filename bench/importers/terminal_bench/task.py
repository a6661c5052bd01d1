"""Converting one Terminal-Bench 1 task."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from clawtree.bench.formats.files import Folder, TaskFiles, Tree
from clawtree.bench.formats.task_ref import Unsupported
from clawtree.bench.importers.draft import Draft, Entry, below, inside, script, shipped, text_file, toml_file
from clawtree.bench.importers.terminal_bench.compose import convert_environment
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, items, number, table, text
from clawtree.core.reading.plain_yaml import read_plain_yaml
from clawtree.core.sandboxing import File
from clawtree.core.storage.disk import read_text

MARKER = "task.yaml"
AGENT_TIMEOUT_S = 360.0
TEST_TIMEOUT_S = 60.0
_METADATA = ("author_name", "author_email", "difficulty", "category", "tags")
_PARSERS = {
    "pytest": "pytest_passed",
    "swebench": "results_are SWEBench PASSED",
    "sweperf": "results_are SWE-Perf PASSED",
    "mlebench": "results_are MLEBench 'ALL TESTS PASSED'",
}
"""The command of test.sh that succeeds if the tests' output shows a pass, by `parser_name`."""
_IN_TERMINAL = """bash -lic 'PATH=$PATH:$0 exec bash "$1"' "$PATH\""""
"""The command that runs a script as tmux does, from an interactive login shell. The image's PATH stays at the end."""
_KEY = re.compile(r"[CM]-.|Enter|Escape|Tab|Space|BSpace|Up|Down|Left|Right")
_RELATIVE_TEST = re.compile(r"(?<![^\s\"'=])(?:\./)?(tests/[\w./-]+)")


def find_entries(path: Path) -> Iterator[Entry]:
    """Yield the task at `path`, or those in it, or those in the `tasks/` of a checkout."""
    for top in (path, path / "tasks", path / "original-tasks"):
        children = [top / name for name in Folder(top).names if not name.startswith(".")]
        candidates = [top.resolve()] if MARKER in Folder(top) else children
        if folders := [folder for folder in candidates if MARKER in Folder(folder)]:
            yield from (Entry(folder.name, partial(convert, folder)) for folder in folders)
            return


def convert(path: Path) -> Draft:
    """Make a Harbor task of a Terminal-Bench 1 folder."""
    folder = Folder(path)
    disk = TaskFiles(path, contents=True)
    where = disk.within(_required(folder, MARKER))
    stated = table(where, MARKER, read_plain_yaml(where, allow_repeats=True))
    stated = {key: value for key, value in stated.items() if value not in ("", "null", "~")}
    instruction = text(where, stated, "instruction", "the task's prompt")
    parser = str(stated.get("parser_name", "pytest")).lower()
    if parser not in _PARSERS:
        raise Unsupported(where, f"parser_name: {parser}")

    tree = disk.tree(path)
    environment = convert_environment(disk.within(_required(folder, "docker-compose.yaml")), tree)
    same_shell = _is_true(stated.get("run_tests_in_same_shell"))
    settings: Fields = {
        "schema_version": "1.0",
        "metadata": {key: stated[key] for key in _METADATA if key in stated},
        "agent": {"timeout_sec": number(where, stated, "max_agent_timeout_sec") or AGENT_TIMEOUT_S},
        "verifier": {"timeout_sec": number(where, stated, "max_test_timeout_sec") or TEST_TIMEOUT_S},
        "environment": environment.settings,
    }
    notes = []
    if same_shell:
        notes.append("its tests ask for the agent's shell, and get a new one")
    else:
        settings["verifier"]["user"] = "root"
    solution = _solution(folder, disk)
    if solution is None:
        notes.append("it has no solution that a script can run")
    tests = inside("tests", tree)
    run_tests = read_text(disk.within(_required(folder, "run-tests.sh")))
    require("test.sh" not in tests, f"{path}/tests/test.sh has the name that Harbor's test script needs; rename it")
    tests["run-tests.sh"] = script(_with_hidden_tests(run_tests, tree, environment.withheld))
    tests["test.sh"] = _test_script(parser)
    files: Tree = {"task.toml": toml_file(settings), "instruction.md": text_file(f"{instruction.rstrip()}\n")}
    files |= below("environment", environment.files) | below("tests", tests) | below("solution", solution or {})
    return Draft(files, notes)


def _required(folder: Folder, name: str) -> Path:
    if found := folder.find(name):
        return found
    raise InputError(f"{folder.path} has no {name}, which a Terminal-Bench 1 task needs; add it")


def _is_true(value: object) -> bool:
    return str(value).lower() in ("true", "yes", "on", "1")


def _test_script(parser: str) -> File:
    template = shipped(__package__, "test.sh").data.decode()
    return script(template.replace("@IN_TERMINAL@", _IN_TERMINAL).replace("@PASSED@", _PARSERS[parser]))


def _with_hidden_tests(run_tests: str, tree: Tree, withheld: set[str]) -> str:
    """Point a script at /tests wherever it relied on `COPY .` to put a test file into the workspace."""
    return _RELATIVE_TEST.sub(
        lambda path: f"/{path[1]}" if path[1] in withheld and tree[path[1]] else path[0], run_tests
    )


def _solution(folder: Folder, disk: TaskFiles) -> Tree | None:
    if found := folder.find("solution.sh"):
        commands = disk.file(found)
    elif (found := folder.find("solution.yaml")) and (typed := _typed_commands(disk.within(found))):
        commands = script(typed)
    else:
        return None
    return {"solution.sh": commands, "solve.sh": script(f"#!/bin/bash\n{_IN_TERMINAL} /solution/solution.sh\n")}


def _typed_commands(path: Path) -> str | None:
    """Return a script with the commands of a solution.yaml, or `None` if they include single keys."""
    steps: list[Fields] = [table(path, "each command", step) for step in items(path, "it", read_plain_yaml(path))]
    lines = []
    for step in steps:
        command = str(step.get("command", ""))
        if _KEY.fullmatch(command) or not _is_true(step.get("append_enter", True)):
            return None
        lines.append(f"{command}\n")
    return "".join(lines)
