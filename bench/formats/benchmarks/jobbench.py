"""JobBench: `task_folder/` for the agent, and `RUBRICS.json` for a judge.

The prompt is `TASK_INSTRUCTIONS.txt` with a line on where to save the work, and the category is the profession.
`files_required_to_search/` is not given to the agent: such a task gets a network where the run allows one.
"""

from pathlib import Path
from typing import Any

from clawtree.bench.formats.files import Folder, TaskFiles
from clawtree.bench.formats.format import FolderFormat
from clawtree.bench.formats.unread import one_of, refuse_requests
from clawtree.bench.tasks.task import Criterion, Task
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import encodable, items, number, read_json, strict_table, table, text
from clawtree.core.sandboxing import Environment, File
from clawtree.core.storage.disk import read_text

MARKER = "rubrics.json"
WORKDIR = "/workspace"
_DELIVERY = f"The task's files are in {WORKDIR}. Save what you deliver there."
_RUBRIC_LISTS = ("rubrics", "evaluation_rubrics")
_RUBRIC_FIELDS = ("rubric", "weight", "criterion", "criteria", "id", "name", "category")
_LEVELS = {0.0: "At least one of its conditions is not met.", 1.0: "All of its conditions are met."}


def read(path: Path, contents: bool) -> Task:
    folder = Folder(path)
    disk = TaskFiles(path, contents)
    where = folder.find(MARKER)
    instructions = Folder(folder.find("task_folder")).find("task_instructions.txt")
    if where is None or instructions is None:
        missing = "task_folder/TASK_INSTRUCTIONS.txt" if where else "RUBRICS.json"
        raise InputError(f"{path} has no {missing}, which a JobBench task needs; add it")
    fields = table(where, "the whole file", read_json(disk.within(where), unique=True))
    refuse_requests(where, fields, _RUBRIC_LISTS)
    rubrics = items(where, "`rubrics`", one_of(where, fields, _RUBRIC_LISTS))
    criteria = (_read_rubric(where, f"rubric {position}", item) for position, item in enumerate(rubrics, 1))
    rubric = tuple(criterion for criterion in criteria if criterion.weight)
    require(rubric, f"{where} has no `rubrics` with a weight; list what the work is judged by")
    files = disk.tree(disk.within(instructions.parent))
    prompt = read_text(instructions).strip()
    require(prompt, f"{instructions} is empty; write the task's prompt in it")
    files[instructions.name] = File(f"{prompt}\n".encode())
    return Task(
        id=path.name,
        prompt=f"{prompt}\n\n{_DELIVERY}",
        workdir=WORKDIR,
        files=files,
        checker=None,
        metadata={"category": encodable(path.parent.name)},
        environment=Environment(wants_network="files_required_to_search" in folder),
        rubric=rubric,
    )


def _read_rubric(path: Path, name: str, item: Any) -> Criterion:
    """Read one rubric as a criterion that earns its weight only if all of its conditions hold."""
    where = f"{path}: {name}"
    fields = strict_table(path, name, item, _RUBRIC_FIELDS)
    stated = one_of(where, fields, ("criterion", "criteria")) or []
    conditions = [stated] if isinstance(stated, str) else items(where, "`criterion`", stated)
    lines = [text(where, fields, "rubric", "what to judge"), *(encodable(f"- {line}") for line in conditions)]
    weight = number(where, fields, "weight", zero=True)
    return Criterion(name, "\n".join(lines), _LEVELS, 1.0 if weight is None else weight)


JOBBENCH = FolderFormat(name="jobbench", marker=MARKER, parts={"task_folder"}, read=read, common_marker=True)
