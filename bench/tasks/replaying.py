"""A task's reference solution as the shell commands of an agent, which is not shown the solution's folder."""

import base64
import posixpath
import re
import shlex

from clawtree.bench.scoring.workspace import workspace_of
from clawtree.bench.tasks.solving import solve
from clawtree.bench.tasks.task import Solution, Task
from clawtree.core.sandboxing import File, Sandboxes
from clawtree.core.scripts import Script

OWN_FOLDER = "/tmp/work"
"""Where the agent writes a solution of several files."""
SOLVE_TIMEOUT_S = 900


async def script_for(sandboxes: Sandboxes, task: Task) -> Script:
    """What a solution prints is its final message, so it runs once beforehand, in a workspace of its own."""
    assert task.solution is not None
    script = Script(commands_of(task.solution))
    if _inline(task.solution):
        return script
    async with workspace_of(sandboxes, task) as box:
        result = await solve(sandboxes, box, task, task.solution, SOLVE_TIMEOUT_S)
    return Script(script.commands, result.stdout.strip() or script.farewell)


def commands_of(solution: Solution) -> list[str]:
    if lines := _inline(solution):
        return lines
    files = {name: file for name, file in solution.files.items() if file}
    variables = [f"{name}={shlex.quote(value)}" for name, value in solution.env.items()]
    if len(files) == 1 and list(solution.argv) == ["bash", f"{solution.folder}/{next(iter(files))}"]:
        text = _text(*files.values())
        if text is not None and solution.folder not in text:
            body = text.partition("\n")[2] if text.startswith("#!") else text
            # Not on standard input, of which a command in the script could eat the rest.
            return [_here_document(" ".join([*variables, "bash /dev/fd/3 3"]), body)]

    writes = [_write(f"{OWN_FOLDER}/{name}", file) for name, file in files.items()]
    steps = [*writes, " ".join([*variables, shlex.join(solution.argv)])]
    return [re.sub(rf"(?<![\w./-]){re.escape(solution.folder)}(?![\w.-])", OWN_FOLDER, step) for step in steps]


def _inline(solution: Solution) -> list[str]:
    """The shipped shell tasks give one command on each line."""
    is_inline = list(solution.argv[:2]) == ["bash", "-c"] and not solution.files and not solution.env
    return solution.argv[2].splitlines() if is_inline else []


def _write(path: str, file: File) -> str:
    target, text = shlex.quote(path), _text(file)
    start = f"mkdir -p {shlex.quote(posixpath.dirname(path))} && "
    if file.link:
        return f"{start}ln -s {shlex.quote(file.data.decode())} {target}"
    if file.executable:
        start += f"touch {target} && chmod +x {target} && "
    if text is None:
        return _here_document(f"{start}base64 -d > {target} ", base64.encodebytes(file.data).decode())
    return _here_document(f"{start}{'cat' if text.endswith(chr(10)) else 'head -c -1'} > {target} ", text)


def _here_document(command: str, text: str) -> str:
    end = "END"
    while end in text:
        end += "_"
    return f"{command}<<'{end}'\n{text.removesuffix(chr(10))}\n{end}"


def _text(file: File) -> str | None:
    try:
        return None if b"\0" in file.data or file.link else file.data.decode()
    except UnicodeDecodeError:
        return None
