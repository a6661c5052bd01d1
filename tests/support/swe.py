"""A small repository with a bug, as a row of each SWE format and as the images that those rows name."""

import difflib
import functools
import importlib.util
import io
import json
import os
import subprocess
import tarfile
from pathlib import Path

from tests.support.registry import entry, layer, shell_layer

BROKEN = "def add(a, b):\n    return a - b\n"
FIXED = "def add(a, b):\n    return a + b  # THE FIX\n"
OLD_TEST = "from calc import add\n\n\ndef test_zero():\n    assert add(1, 0) == 1\n"
NEW_TEST = "from calc import add\n\n\ndef test_sum():\n    assert add(2, 3) == 5  # THE HIDDEN TEST\n"
ISSUE = "`add` subtracts."
SOURCE = "calc/__init__.py"
FORMATS = ("SWE-bench", "SWE-Gym", "SWE-smith", "R2E-Gym")
_PYTEST = ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py")
_UNUSED = {"test", "idlelib", "tkinter", "lib2to3", "ensurepip", "distutils", "pydoc_data", "turtledemo"}


def diff(path, old, new):
    source = f"a/{path}" if old else "/dev/null"
    lines = difflib.unified_diff(old.splitlines(True), new.splitlines(True), source, f"b/{path}")
    return f"diff --git a/{path} b/{path}\n" + ("" if old else "new file mode 100644\n") + "".join(lines)


def row(format, image="registry.test/calc:1", base_commit="0" * 40):
    """Return a row with the columns, and the types, of that format's data set."""
    tests = {"FAIL_TO_PASS": ["tests/test_new.py::test_sum"], "PASS_TO_PASS": ["tests/test_old.py::test_zero"]}
    if format == "SWE-smith":
        return tests | {
            "instance_id": "mewwts__addict.75284f95.func_basic__1",
            "repo": "swesmith/mewwts__addict.75284f95",
            "image_name": image,
            "problem_statement": ISSUE,
            "patch": diff(SOURCE, FIXED, BROKEN),
        }
    if format == "R2E-Gym":
        changes = [_parsed_change(SOURCE, BROKEN, FIXED), _parsed_change("tests/test_new.py", "pass\n", NEW_TEST)]
        return {
            "repo_name": "calc",
            "commit_hash": "ab" * 20,
            "docker_image": image,
            "problem_statement": f"[ISSUE]\n{ISSUE}\n[/ISSUE]",
            "expected_output_json": json.dumps({"\x1b[1mtest_sum\x1b[0m": "PASSED", "test_never": "FAILED"}),
            "parsed_commit_content": json.dumps({"file_diffs": changes}),
        }
    is_gym = format == "SWE-Gym"
    return {
        "instance_id": "iterative__dvc-1" if is_gym else "pallets__flask-1",
        "repo": "iterative/dvc" if is_gym else "pallets/flask",
        "version": "2.3",
        "image": image,
        "base_commit": base_commit,
        "problem_statement": ISSUE,
        "patch": diff(SOURCE, BROKEN, FIXED),
        "test_patch": diff("tests/test_new.py", "", NEW_TEST) + diff("tests/test_old.py", OLD_TEST, f"{OLD_TEST}#\n"),
        **{key: names if is_gym else json.dumps(names) for key, names in tests.items()},
    }


def write_rows(path, *rows):
    path.write_text("".join(f"{json.dumps(each)}\n" for each in rows))
    return str(path)


def _parsed_change(path, old, new):
    lines = [{"type": "deleted", "content": line} for line in old.splitlines()]
    lines += [{"type": "added", "content": line} for line in new.splitlines()]
    ranges = {f"{side}_range": {"start": 1, "length": text.count("\n")} for side, text in (("old", old), ("new", new))}
    return {
        "header": {"file": {"path": path}},
        "minus_file": {"path": f"a/{path}"},
        "plus_file": {"path": f"b/{path}"},
        "hunks": [{"descriptor": ranges, "line_group": {"all_lines": lines}}],
    }


def git(folder, *arguments):
    identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True).strip()


def commit(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "Change")
    return git(folder, "rev-parse", "HEAD")


def published_row(registry, format, scratch):
    """Push the format's image, which tells the fix in each way that real ones do, and return the row that names it."""
    root = scratch / "root"
    repository = root / "testbed"
    repository.mkdir(parents=True)
    git(repository, "init", "--quiet")
    files = {"tests/test_old.py": OLD_TEST, "calc/old.txt": "old\n", ".gitignore": "build/\n"}
    fix = {SOURCE: FIXED, "tests/test_new.py": NEW_TEST}
    if format == "SWE-smith":
        base_commit = commit(repository, files | fix)
        more = {f"testbed/build/lib/{SOURCE}": FIXED, "testbed/calc/__pycache__/old.pyc": FIXED}
    else:
        base_commit = commit(repository, files | {SOURCE: BROKEN})
        git(repository, "tag", "v1")
        commit(repository, fix)
        git(repository, "tag", "v2")
        git(repository, "gc", "--quiet")
        git(repository, "checkout", "--quiet", base_commit)
        more = {}
    if format == "R2E-Gym":
        more["r2e_tests/test_1.py"] = f"{NEW_TEST}\n\ndef test_never():\n    assert False\n"
        more["testbed/run_tests.sh"] = "python3 -m pytest -rA r2e_tests\n"
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(repository, "testbed", filter=lambda member: member.replace(uid=0, gid=0, deep=False))
    tools = shell_layer("dirname git python3 sed tee xargs")
    layers = [tools, _python_layer(), archive.getvalue(), layer(more | {"var/lib": None})]
    return row(format, registry.push(f"{format.lower()}:1", layers, WorkingDir="/testbed"), base_commit)


@functools.cache
def _python_layer():
    """Return the system's standard library, pytest, and a `conda` that does nothing."""
    query = "import sysconfig; print(sysconfig.get_path('stdlib'))"
    stdlib = Path(subprocess.check_output(["/usr/bin/python3", "-c", query], text=True).strip())
    files = _files(stdlib, str(stdlib)[1:])
    for name in _PYTEST:
        module = Path(importlib.util.find_spec(name).origin)
        if module.name == "__init__.py":
            files |= _files(module.parent, f"usr/lib/python3/dist-packages/{name}")
        else:
            files[f"usr/lib/python3/dist-packages/{module.name}"] = module.read_bytes()
    files["usr/lib/python3/dist-packages/pluggy-1.dist-info/METADATA"] = "Name: pluggy\nVersion: 1\n"
    files[entry("usr/bin/pytest", mode=0o755)] = '#!/bin/bash\nexec python3 -m pytest "$@"\n'
    files["opt/miniconda3/bin/activate"] = "conda() { :; }\n"
    return layer(files)


def _files(top, target):
    files = {}
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name not in _UNUSED and not name.startswith("config-")]
        for path in (Path(folder, name) for name in names):
            if path.is_file() and "-pytest-" not in path.name and ".opt-" not in path.name:
                data = path.read_bytes()
                # Byte code with this flag is used whatever the date of its source, which saves seconds in each run.
                files[f"{target}/{path.relative_to(top)}"] = (
                    data[:4] + b"\1" + data[5:] if path.suffix == ".pyc" else data
                )
    return files
