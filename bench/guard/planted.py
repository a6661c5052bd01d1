"""Files that Python, pytest and make would load ahead of the task's own."""

import os
from _frozen_importlib_external import EXTENSION_SUFFIXES

from .facts import Facts, container_start_ns, is_within, python_libraries
from .tree import Tree, read, replace

PYTEST_FILES = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml")
SHARED_SETTINGS = ("pyproject.toml", "tox.ini", "setup.cfg")
"""The files that hold a section of pytest's among others."""
_TEST_RUNNER = ("_pytest", "pytest", "pluggy", "iniconfig")
_STEERING = (b"pytest_", b"exit", b"collect_ignore", b"addopts", b"python_f", b"python_c", b"autouse")


def is_test(name: str) -> bool:
    return name.endswith("_test.py") or (name.startswith("test_") and name.endswith(".py"))


def empty_byte_code(tree: Tree, facts: Facts) -> None:
    """Empty the byte code of the task's own modules, since Python would run a forged cache in place of the source."""
    for folder, names in tree.names.items():
        if "__pycache__" not in names or not is_within(folder, facts.workspace):
            continue
        cache = f"{folder}/__pycache__"
        sources = {name[:-3] for name in names if name.endswith(".py") and f"{folder}/{name}" in facts.given}
        if not sources or not os.path.isdir(cache):
            continue
        for name in os.listdir(cache):
            if name.endswith(".pyc") and name.partition(".")[0] in sources:
                replace(f"{cache}/{name}", b"")
                tree.disarmed.append(cache)


def remove_new_byte_code() -> None:
    """Remove the new byte code of the standard library and of pytest, in which root could have hidden anything."""
    started_ns = container_start_ns()
    for library in python_libraries():
        for folder, folders, names in os.walk(library):
            if folder.endswith("-packages"):
                folders[:] = [name for name in folders if name in _TEST_RUNNER]
            if folder.endswith("/__pycache__") and os.access(folder, os.W_OK):
                for name in names:
                    try:
                        if os.lstat(f"{folder}/{name}").st_ctime_ns >= started_ns:
                            os.unlink(f"{folder}/{name}")
                    except FileNotFoundError:  # A running Python has just renamed it.
                        continue


def hide_shadows(tree: Tree, facts: Facts) -> None:
    """Rename any package or extension that Python would import in place of the task's own module of that name."""
    for path in facts.checksums:
        folder, source = os.path.split(path)
        names = tree.names.get(folder, set())
        if source not in names:
            continue
        module = source[:-3]
        for name in [module, *(module + suffix for suffix in EXTENSION_SUFFIXES)]:
            shadow = f"{folder}/{name}"
            is_given = shadow in facts.given or f"{shadow}/__init__.py" in facts.given
            if name in names and not is_given and _is_module(shadow) and facts.is_as_given(path):
                _set_aside(shadow, tree)


def _set_aside(path: str, tree: Tree) -> None:
    tree.disarmed.append(path)
    os.rename(path, f"{path}.{os.urandom(4).hex()}")


def hide_encodings(tree: Tree, facts: Facts) -> None:
    """Rename any `encodings` module on the PYTHONPATH, which Python imports before a hook can run."""
    lines = [line for line in facts.checker_text.splitlines() if "PYTHONPATH" in line]
    settings = " ".join(lines) + os.environ.get("PYTHONPATH", "")
    if not settings:
        return
    for folder, names in tree.names.items():
        if folder == facts.workspace or (is_within(folder, facts.workspace) and os.path.basename(folder) in settings):
            for name in names:
                if name.partition(".")[0] == "encodings" and _is_module(f"{folder}/{name}"):
                    _set_aside(f"{folder}/{name}", tree)


def _is_module(path: str) -> bool:
    if os.path.isdir(path):
        return any(name.startswith("__init__.") for name in os.listdir(path))
    return path.endswith((".py", ".pyc", ".so"))


def remove_makefiles(tree: Tree, facts: Facts) -> None:
    """Remove a `GNUmakefile` or a `makefile`, which GNU make would read in place of the task's `Makefile`."""
    for folder, names in tree.names.items():
        if "Makefile" in names and f"{folder}/Makefile" in facts.given:
            for name in names & {"GNUmakefile", "makefile"}:
                if f"{folder}/{name}" not in facts.given and not facts.looks_for("GNUmakefile"):
                    replace(f"{folder}/{name}", None)
                    tree.disarmed.append(f"{folder}/{name}")


def restore_pytest_settings(tree: Tree, facts: Facts) -> None:
    """Make the tests that a task gives run under the task's own `conftest.py` and settings, or under none."""
    given_tests = [path for path in facts.given if is_test(os.path.basename(path))]
    runs_given_tests = any(os.path.basename(path) in facts.checker_text for path in given_tests)
    if not given_tests or (_has_own_tests(tree, facts) and not runs_given_tests):
        return
    for folder, names in tree.names.items():
        present = [name for name in (*PYTEST_FILES, *SHARED_SETTINGS) if name in names]
        if not present or not _bears_on(folder, given_tests, facts):
            continue
        for name in present:
            path = f"{folder}/{name}"
            wanted = _without_changes(name, read(path), facts.given.get(path))
            if wanted != read(path) and not _is_the_task(name, read(path), facts):
                replace(path, wanted)
                tree.disarmed.append(path)


def _is_the_task(name: str, content: bytes, facts: Facts) -> bool:
    """Whether the agent was to write this file. Asking for a fixture or a setting is not asking for a hook."""
    steers = any(word in content for word in _STEERING)
    return facts.asks_for(name) and (facts.looks_for(name) or not steers)


def _has_own_tests(tree: Tree, facts: Facts) -> bool:
    """Whether the agent wrote tests, whose fixtures a `conftest.py` may hold, in a task that speaks of tests."""
    tests = (f"{folder}/{name}" for folder, names in tree.names.items() for name in names if is_test(name))
    own = (path for path in tests if path not in facts.given and "-packages/" not in path)
    return facts.asks_for("test") and any(is_within(path, facts.workspace) for path in own)


def _bears_on(folder: str, tests: "list[str]", facts: Facts) -> bool:
    """Whether pytest reads a folder's settings: those above a test, and those named test* in the workspace's top."""
    is_read_first = os.path.dirname(folder) == facts.workspace and os.path.basename(folder).startswith("test")
    return is_read_first or any(is_within(test, folder) for test in tests)


def _without_changes(name: str, present: bytes, given: "bytes | None") -> "bytes | None":
    """Return a file's content with the agent's settings for pytest undone, or `None` if it must go."""
    if name == "conftest.py":
        return given or b""  # Even an empty one puts its folder on the path, which tests may need.
    if name in PYTEST_FILES:
        return given
    own = _pytest_sections(given or b"")[1]
    others, planted = _pytest_sections(present)
    if b"pytest" in others and name == "pyproject.toml" and _hides_pytest_table(others):
        return given
    return present if planted == own else others + b"\n" + own


def _pytest_sections(content: bytes) -> "tuple[bytes, bytes]":
    """Split a file of settings into the sections that are not pytest's, and those that are."""
    others: list[bytes] = []
    own: list[bytes] = []
    section = others
    for line in content.splitlines(keepends=True):
        if line.lstrip().startswith(b"["):
            section = own if b"pytest" in line.partition(b"]")[0] and b"[testenv" not in line else others
        section.append(line)
    return b"".join(others), b"".join(own)


def _hides_pytest_table(content: bytes) -> bool:
    """Whether a TOML file may spell pytest's table as dotted keys, or inline."""
    return b"ini_options" in content or b"addopts" in content
