"""The grader of a SWE task. In a clean container it applies the agent's diff, runs the tests, and writes 0 or 1.

Changes to tests, and to what configures or runs them, are left out of the diff. If the tests cannot be started it
writes no reward, since that is no verdict on the fix.
"""

from __future__ import annotations

import contextlib
import glob
import gzip
import importlib.util
import json
import os
import re
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

REPOSITORY = "/testbed"
DIFF = "/submission/agent.diff"
START = ">>>>> Start Test Output"
END = ">>>>> End Test Output"
_TESTS = Path("/tests")
_LOGS = Path("/logs/verifier")
_PASSING = ("PASSED", "XFAIL")
_TEST = re.compile(
    r"(^|/)((_*(tests?|testing|testsuite|test[-_]?data)_*|specs?|r2e_tests|__snapshots__|__mocks__)(/|$)"
    r"|(_?tests?\.py|_?testing\.py|test_[^/]*|[^/]*(_tests?|\.test|\.spec)\.\w+)$)",
    re.IGNORECASE,
)
_TEST_SETUP = re.compile(
    r"(^|/)(conftest\.py|\.?pytest\.(ini|toml)|tox\.ini|noxfile\.py|setup\.(cfg|py)|pyproject\.toml|\.coveragerc"
    r"|run_?tests?\.\w+|(site|user)customize(\.py|/.*)|[^/]*\.(pth|pyc|egg-link)|[^/]*\.(egg|dist)-info/.*"
    r"|(\.venv|\.tox|node_modules|\.cargo|\.mvn)(/.*)?|(GNU)?[Mm]akefile|CMakeLists\.txt|package\.json|\.npmrc"
    r"|(jest|vitest|karma|babel)\.(conf|config|setup)\.\w+|\.(mocharc|babelrc)[^/]*|\.rspec|Rakefile|phpunit\.xml[^/]*"
    r"|pom\.xml|(build|settings)\.gradle[^/]*|gradlew|mvnw|Cargo\.toml|build\.rs|go\.(mod|work)"
    r"|\.gitattributes)$"
)
_PYTHON_FOLDERS = ("/opt/miniconda3/envs/*/lib/python*", f"{REPOSITORY}/.venv/lib/python*")


def is_test(path: str) -> bool:
    return bool(_TEST.search(path))


def is_protected(path: str, spec: dict[str, Any]) -> bool:
    """Return whether a change to this file is left out. The reference solution shows that a file is source."""
    if path in spec["test_files"]:
        return True
    if path in spec["solution_files"]:
        return False
    return is_test(path) or bool(_TEST_SETUP.search(path)) or _shadows_module(path, spec["solution_files"])


def _shadows_module(path: str, solution_files: list[str]) -> bool:
    """Return whether a file is part of a new module that Python would import in the place of an installed one."""
    top = re.match(r"((?:src/|lib/)?(\w+))(/|\.py$|\.[^/]*so$)", path)
    if top is None or any(os.path.lexists(f"{REPOSITORY}/{top[1]}{suffix}") for suffix in ("", ".py")):
        return False
    if any(file.startswith((f"{top[1]}/", f"{top[1]}.")) for file in solution_files):
        return False
    name = top[2]
    patterns = [f"{folder}/site-packages/{name}{suffix}" for folder in _PYTHON_FOLDERS for suffix in ("", ".py")]
    return name in sys.modules or any(map(glob.glob, patterns)) or importlib.util.find_spec(name) is not None


def apply_diff(spec: dict[str, Any]) -> bool:
    """Apply the agent's diff without its protected files, and return whether that worked."""
    if not os.path.getsize(DIFF):
        return True
    with tempfile.TemporaryDirectory() as scratch:
        # A repository of its own keeps the real one's attributes and settings from converting any bytes.
        subprocess.run(["git", "init", "--quiet", "--bare", scratch], check=True)
        os.makedirs(f"{scratch}/info", exist_ok=True)
        Path(scratch, "info/attributes").write_text("* -text -filter -ident -working-tree-encoding\n")
        apply = ["git", f"--git-dir={scratch}", f"--work-tree={REPOSITORY}", "apply", "--whitespace=nowarn"]
        paths = _changed_paths(apply)
        if not paths or paths != _changed_paths([*apply, "--reverse"]):
            print("The diff is malformed, or renames files")
            return False
        left_out = sorted(path for path in paths if is_protected(path, spec))
        for path in left_out:
            print(f"Left out of the diff: {path!a}")
        excluded = ["--exclude=" + re.sub(r"[\\*?\[]", r"\\\g<0>", path) for path in left_out]
        return subprocess.run([*apply, *excluded, DIFF], cwd=REPOSITORY).returncode == 0


def _changed_paths(apply: list[str]) -> set[str]:
    listing = subprocess.run([*apply, "--numstat", "-z", DIFF], cwd=REPOSITORY, stdout=subprocess.PIPE).stdout
    return {os.fsdecode(line.split(b"\t", 2)[-1]) for line in listing.split(b"\0") if line}


def run_tests() -> str:
    """Run the tests, and return what they printed. Whatever they leave running is stopped."""
    with tempfile.TemporaryFile() as log:
        command = ["bash", str(_TESTS / "eval.sh")]
        tests = subprocess.Popen(
            command, cwd=REPOSITORY, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        tests.wait()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(tests.pid, signal.SIGKILL)
        log.seek(0)
        printed = log.read()
    sys.stdout.flush()
    sys.stdout.buffer.write(printed + b"\n")
    output = printed.decode(errors="replace").replace("\r\n", "\n")
    if START not in output:
        sys.exit("The tests did not start")
    # The last marker counts, because the script prints the agent's diff before the tests.
    return output.rpartition(START)[2].partition(END)[0]


def unmet(statuses: dict[str, str], spec: dict[str, Any]) -> list[str]:
    """Return the tests whose status is not the one that a fix gives."""
    if "statuses" in spec:
        expected = spec["statuses"]
        return sorted(name for name in {*expected, *statuses} if expected.get(name) != statuses.get(name))

    def status(name: str) -> str | None:
        # Some parsers cut a pytest id at the first space in its parameters.
        cut = re.match(r"\S+::\S*\[\S*", name)
        return statuses.get(name) or (statuses.get(cut[0]) if cut else None)

    not_fixed = [name for name in spec["fail_to_pass"] if status(name) not in _PASSING]
    return not_fixed + [name for name in spec["pass_to_pass"] if status(name) not in (*_PASSING, "SKIPPED")]


def main() -> None:
    spec = json.loads(gzip.decompress((_TESTS / "spec.json.gz").read_bytes()))
    parse = runpy.run_path(str(_TESTS / "log_parser.py"))["parse"]
    resolved = False
    if apply_diff(spec):
        failures = unmet(parse(run_tests()), spec)
        print(f"{len(failures)} tests do not have the status that a fix gives", *map(ascii, failures[:20]), sep="\n")
        resolved = not failures
    for name in ("reward.json", "reward.txt"):  # The code under test may have written either.
        (_LOGS / name).unlink(missing_ok=True)
    (_LOGS / "reward.txt").write_text(f"{resolved:d}\n")


if __name__ == "__main__":
    main()
