"""A task's reference solution as the shell commands of an agent, which is not shown the solution's folder."""

import base64
import posixpath
import re
import shlex

from clawtree.bench.scoring.workspace import workspace_of
from clawtree.bench.tasks.solving import solve
from clawtree.bench.tasks.task import Solution, Task
from clawtree.core.records.script import Script
from clawtree.core.sandboxing import File, Sandboxes

OWN_FOLDER = "/tmp/work"
"""Where the agent writes a solution of several files."""
SOLVE_TIMEOUT_S = 900


async def script_for(sandboxes: Sandboxes, task: Task) -> Script:
    """Return the script that replays a task's solution.

    What a solution prints is its final message, so it runs once beforehand, in a workspace of its own.
    """
    assert task.solution is not None
    script = Script(commands_of(task.solution))
    if _inline(task.solution):
        return script
    async with workspace_of(sandboxes, task) as sandbox_id:
        result = await solve(sandboxes, sandbox_id, task, task.solution, SOLVE_TIMEOUT_S)
    return Script(script.commands, result.stdout.strip() or script.farewell)


def commands_of(solution: Solution) -> list[str]:
    """Return shell commands that do what the solution does.

    A single script becomes one here-document. Several files are first written to `OWN_FOLDER`, and run from there.
    """
    if lines := _inline(solution):
        return lines
    files = {name: file for name, file in solution.files.items() if file}
    variables = [f"{name}={shlex.quote(value)}" for name, value in solution.env.items()]
    if len(files) == 1:
        ((name, file),) = files.items()
        text = _text(file)
        runs_it = list(solution.argv) == ["bash", f"{solution.folder}/{name}"]
        if runs_it and text is not None and solution.folder not in text:
            body = text.partition("\n")[2] if text.startswith("#!") else text
            # The script is not on standard input, where one of its commands could read the rest of it.
            return [_here_document(" ".join([*variables, "bash /dev/fd/3 3"]), body)]

    steps = [_write(f"{OWN_FOLDER}/{name}", file) for name, file in files.items()]
    steps.append(" ".join([*variables, shlex.join(solution.argv)]))
    solution_folder = re.compile(rf"(?<![\w./-]){re.escape(solution.folder)}(?![\w.-])")
    return [solution_folder.sub(OWN_FOLDER, step) for step in steps]


def _inline(solution: Solution) -> list[str]:
    """Return the lines of a `bash -c` solution, as the shipped shell tasks have. Any other has none."""
    is_inline = list(solution.argv[:2]) == ["bash", "-c"] and not solution.files and not solution.env
    return solution.argv[2].splitlines() if is_inline else []


def _write(path: str, file: File) -> str:
    """Return a shell command that creates this file, byte for byte."""
    target = shlex.quote(path)
    text = _text(file)
    start = f"mkdir -p {shlex.quote(posixpath.dirname(path))} && "
    if file.link:
        return f"{start}ln -s {shlex.quote(file.data.decode())} {target}"
    if file.executable:
        start += f"touch {target} && chmod +x {target} && "
    if text is None:
        return _here_document(f"{start}base64 -d > {target} ", base64.encodebytes(file.data).decode())
    writer = "cat" if text.endswith("\n") else "head -c -1"  # A here-document always ends in a newline.
    return _here_document(f"{start}{writer} > {target} ", text)


def _here_document(command: str, text: str) -> str:
    end = "END"
    while end in text:
        end += "_"
    body = text.removesuffix("\n")
    return f"{command}<<'{end}'\n{body}\n{end}"


def _text(file: File) -> str | None:
    """Return a file's text, or `None` for a link or binary data."""
    try:
        return None if b"\0" in file.data or file.link else file.data.decode()
    except UnicodeDecodeError:
        return None
