"""The command that runs a task's checker, behind the guard of `bench/guard`.

The guard removes or disarms what the agent may have planted, and the checker then scores the rest of the work:

- Anything in the place of the checker's folder is replaced, and a link to or through its files is removed.
- A link into /proc, /dev, /tmp, the home folder or the checker's output is removed, unless the prompt names its
  target and the checker looks at links.
- Python looks in the workspace only after everything installed, so a `json.py` or `sitecustomize.py` there shadows
  nothing. It loads no byte code for the task's own modules. The system's programs come first on `PATH`.
- pytest ignores the agent's `conftest.py` and settings for tests in the checker's folder. For tests among the
  inputs, those files are put back as the task gave them, unless the task asks for them.
- Git hooks, and settings that name a command, are disabled unless the task gave them or is about them.
- A `GNUmakefile` beside the task's `Makefile` is removed.

From Linux 6.2, Landlock also confines the agent's Python and bash scripts that a checker runs, and any command of a
Python checker's `subprocess` that names a workspace file. They cannot write to the checker's output folder or open
its streams. Code that the checker imports, and other programs that a shell script starts directly, are not confined.
All of the agent's code can read the checker's files.

In a live container the work may lie anywhere and be of any kind, so fewer rules hold. Only links that are newer than
the container are looked at, and /tmp and the home folder are fair targets. Git is left alone. Python prefers an
installed module only if test runners rely on it, or if the standard library itself is importing it. In return, the
image's tools are put back (`Restore`), less what apt or pip has installed, and their new byte code is deleted.
"""

import functools
import io
import json
import marshal
import posixpath
import re
import shlex
import zipfile
from binascii import crc32
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import MAGIC_NUMBER
from pathlib import Path, PurePosixPath

from clawtree.bench import guard
from clawtree.bench.guard.facts import ARCHIVE, FILE, FOLDER, REPORT
from clawtree.bench.guard.git_settings import HOOKS_BY_COMMAND
from clawtree.bench.guard.main import SITE_CUSTOMIZE
from clawtree.bench.guard.planted import PYTEST_FILES, SHARED_SETTINGS, is_test
from clawtree.bench.scoring.workspace import CHORE_TIMEOUT_S, ROOT_USER
from clawtree.bench.tasks.task import Checker, Solution, Task
from clawtree.core.records.messages import Message
from clawtree.core.sandboxing import PYTHON, Command, Exit, File, Files, Restore

_PYTEST_SETTINGS = ("pytest.ini", *SHARED_SETTINGS)
_START = f"import sys; sys.path.insert(0, {ARCHIVE!r}); from clawtree_guard.main import main; main()\n"
_GUARD = [PYTHON, "-I", "-S", "-B", f"{FOLDER}/start.py"]
_UNCHECKED_BYTE_CODE = MAGIC_NUMBER + b"\1" + bytes(11)
"""The header of a .pyc file that is not compared with its source (PEP 552)."""
_MAX_SCRIPT_BYTES = 1 << 20
_MAX_REPORT_CHARS = 2500
_WORD = re.compile(r"[\w.+-]+")
_ABSOLUTE_PATH = re.compile(r"(?<![\w.:/<*)}-])(?:/[\w.+-]*[\w+-])+")
_RUNS_FIRST = re.compile(r"/s?bin/|preload|customize|conftest|\.pth$")
"""Paths of code that would run before the tests. One is spared from restoring only if the tests name it too."""
_USUAL_TOP = set("bin dev etc home lib lib64 logs media mnt opt proc root run sbin srv sys tests tmp usr var".split())  # noqa: SIM905


def final_message(transcript: Sequence[Message]) -> str:
    """Return the text of the agent's last reply."""
    return next((message.content for message in reversed(transcript) if message.role == "assistant"), "")


def checker_command(
    task: Task, checker: Checker, transcript: Sequence[Message], timeout_s: float | None, installed: Sequence[str] = ()
) -> Command:
    """Return the sandbox command that runs the guard and then the checker, with the files of both.

    `installed` are the paths that `survey_command` has found to be honest work.
    """
    own_files = {
        **_guard_files(),
        "payload.json": File(json.dumps(_payload(task, transcript), default=str).encode()),
        FILE: File(marshal.dumps(guard_facts(task, checker), 2)),
    }
    bare = unguarded_command(task, checker, timeout_s)
    return replace(
        bare,
        argv=[*_GUARD, "checker", *checker.argv],
        env=_environment(task, checker),
        folders={**bare.folders, FOLDER: own_files},
        restore=_restore(task, checker, installed),
    )


def unguarded_command(task: Task, checker: Checker, timeout_s: float | None) -> Command:
    """Return the sandbox command that runs the checker alone."""
    is_in_image = checker.separate and not checker.files
    return Command(
        checker.argv,
        env=checker.env,
        folders={} if is_in_image else {checker.folder: _hidden_from_git(task, checker)},
        writable=checker.writable,
        timeout_s=checker.timeout_s or timeout_s,
        whole_output=True,
        user=checker.phase.user,
        network=checker.phase.network,
    )


def survey_command(checker: Checker) -> Command:
    """Return the command that looks over a live container before its checker runs. See bench/guard/survey.py."""
    return Command(
        [*_GUARD, "survey", checker.folder],
        folders={FOLDER: _guard_files()},
        timeout_s=CHORE_TIMEOUT_S,
        whole_output=True,
        user=ROOT_USER,
    )


def split_report(result: Exit) -> tuple[str, Exit]:
    """Return a note on what the guard removed or disarmed, and the result without the guard's line."""
    if not result.stderr.startswith(REPORT):
        return "", result
    line, _, rest = result.stderr.removeprefix(REPORT).partition("\n")
    return f"Removed or disarmed before the checker ran: {line[:_MAX_REPORT_CHARS]}.", replace(result, stderr=rest)


def guard_facts(task: Task, checker: Checker) -> dict[str, object]:
    """Return what the guard must know of the task, as the attributes of its `Facts`."""
    given = {posixpath.join(task.workdir, name): file for name, file in task.files.items() if file}
    text = script_text(checker, (".sh", ".py"))
    top_names = {path.split("/")[1] for path in _ABSOLUTE_PATH.findall(text)}
    return {
        "workspace": task.workdir,
        "live": task.environment.whole_root,
        "clean": bool(checker.separate),
        "checker": checker.folder,
        "writable": list(checker.writable),
        "prompt": _request(task),
        "checker_text": text,
        "given": {path: file.data if _configures_a_tool(path) else b"" for path, file in given.items()},
        "checksums": {path: crc32(file.data) for path, file in given.items() if path.endswith(".py")},
        "given_links": {path: file.data.decode(errors="surrogateescape") for path, file in given.items() if file.link},
        "solution_hooks": _solution_hooks(task),
        "writes_to_top": task.environment.whole_root and bool(top_names - _USUAL_TOP - {task.workdir.split("/")[1]}),
    }


def _hidden_from_git(task: Task, checker: Checker) -> Files:
    """Return the checker's files with a .gitignore, so that `git status` does not list them as the agent's."""
    if not PurePosixPath(checker.folder).is_relative_to(task.workdir):
        return checker.files
    return {".gitignore": File(b"*\n"), **checker.files}


def _solution_hooks(task: Task) -> list[str]:
    """Return the Git hooks that the reference solution names, which the agent may then write too."""
    solutions = filter(None, [task.solution, *(event.solution for event in task.fired)])
    text = "\n".join(script_text(solution, (".sh", ".py")) for solution in solutions).lower()
    hooks = {hook for hooks in HOOKS_BY_COMMAND.values() for hook in hooks}
    return sorted(name for name in {*hooks, "hookspath"} if name in text)


def _payload(task: Task, transcript: Sequence[Message]) -> dict[str, object]:
    """Return the JSON that a checker finds at `OPENCLAW_REWARD_PAYLOAD`."""
    payload: dict[str, object] = {
        "task_id": task.id,
        "user_query": task.prompt,
        "metadata": task.metadata,
        "final_message": final_message(transcript),
        "transcript": [vars(message) | {"tool_calls": list(map(vars, message.tool_calls))} for message in transcript],
    }
    if task.fired:
        payload["events"] = [event.id for event in task.fired]
    return payload


def _environment(task: Task, checker: Checker) -> dict[str, str]:
    env = {**checker.env, "OPENCLAW_REWARD_PAYLOAD": f"{FOLDER}/payload.json"}
    if not task.environment.whole_root:  # The guard puts its own folder in front.
        env.setdefault("PYTHONPATH", task.environment.variables.get("PYTHONPATH", ""))
    has_tests = any(is_test(posixpath.basename(name)) for name in checker.files)
    if has_tests and PurePosixPath(checker.folder).is_relative_to(task.workdir):
        # pytest looks for its settings and a conftest.py in the folders above the tests, which are the agent's.
        own = (f"{checker.folder}/{name}" for name in _PYTEST_SETTINGS if name in checker.files)
        options = ["-c", next(own, f"{FOLDER}/pytest.ini"), "--rootdir", task.workdir, "--confcutdir", checker.folder]
        env["PYTEST_ADDOPTS"] = f"{shlex.join(options)} {env.get('PYTEST_ADDOPTS', '')}"
    return env


def _restore(task: Task, checker: Checker, installed: Sequence[str]) -> Restore | None:
    """Return what to restore from the image in the agent's live container.

    That is the programs which the checker's scripts name, less those that the task is about.
    """
    if checker.separate or not task.environment.whole_root:
        return None
    request = _request(task)
    asked_for = {word.rstrip(".") for word in _WORD.findall(request)}
    programs = set(_WORD.findall(script_text(checker, (".sh",)))) - asked_for
    tests = script_text(checker, (".sh", ".py"))
    spared = {path for path in _ABSOLUTE_PATH.findall(request) if path in tests or not _RUNS_FIRST.search(path)}
    return Restore(frozenset(programs), frozenset([*spared, *installed]))


def _request(task: Task) -> str:
    return "\n".join([task.prompt, *(event.message for event in task.fired)])


def script_text(program: Checker | Solution, suffixes: tuple[str, ...]) -> str:
    """Return the text of a command, and of the scripts at the top of its folder."""
    scripts = [file for name, file in program.files.items() if file and "/" not in name and name.endswith(suffixes)]
    return "\n".join([*program.argv, *(file.data[:_MAX_SCRIPT_BYTES].decode(errors="replace") for file in scripts)])


def _configures_a_tool(path: str) -> bool:
    folder, name = posixpath.split(path)
    return name in (*PYTEST_FILES, *SHARED_SETTINGS, "config", "config.worktree") or folder.endswith("/hooks")


@functools.cache
def _guard_files() -> dict[str, File]:
    source = Path(guard.__file__).parent
    return {
        posixpath.basename(ARCHIVE): File(_zipped(source)),
        "bash_env.sh": File((source / "bash_env.sh").read_bytes()),
        "start.py": File(_START.encode()),
        "sitecustomize.py": File(SITE_CUSTOMIZE.encode()),
        "pytest.ini": File(b"[pytest]\n"),
    }


def _zipped(source: Path) -> bytes:
    """Zip the guard's modules with their byte code, which spares a Python of this version most of its start."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in source.glob("*.py"):
            name = f"clawtree_guard/{path.name}"
            code = compile(path.read_bytes(), f"{ARCHIVE}/{name}", "exec", dont_inherit=True)
            archive.writestr(name, path.read_bytes())
            archive.writestr(f"{name}c", _UNCHECKED_BYTE_CODE + marshal.dumps(code))
    return buffer.getvalue()
