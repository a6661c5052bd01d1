"""PinchBench: one Markdown file for each task, with its settings in front matter.

`grade()` gets the transcript as OpenClaw's events, whatever the harness. Tool names stay the harness's own, so a
check for one particular tool can fail under another harness. `grading_weights` and `timeout_seconds` have
PinchBench's defaults.
"""

import json
import re
import shutil
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from clawtree.bench.formats.benchmarks.graders import GRADER_FOLDER, grader
from clawtree.bench.formats.clawgym.entry import WORKDIR
from clawtree.bench.formats.files import Folder, TaskFiles, Tree, read_editable, require_writable, workspace_path
from clawtree.bench.formats.format import FileFormat
from clawtree.bench.formats.task_ref import TaskRef, Unsupported
from clawtree.bench.formats.unread import as_metadata, one_of, refuse_requests
from clawtree.bench.tasks.task import Checker, Criterion, Task
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, encodable, items, number, strict_table, table, text
from clawtree.core.reading.front_matter import parse_front_matter
from clawtree.core.sandboxing import Environment, File
from clawtree.core.storage.disk import read_text

NAME = "pinchbench"
_FENCE = re.compile(r" {0,3}(`{3,}(?!.*`)|~{3,})")
_CODE = re.compile(r"^(`{3,})python[ \t]*\n(.*?)^\1[ \t]*$", re.DOTALL | re.MULTILINE | re.IGNORECASE)
_HEADING = re.compile(r"^### +(?:Criterion +\d+: *)?(.*?) *\(Weight: *(\d+(?:\.\d+)?) *%\)[ \t]*$", re.MULTILINE)
_LEVEL = re.compile(r"^\*\*Score +(0(?:\.\d+)?|1(?:\.0+)?)(?:\*\*:|:\*\*) *", re.MULTILINE)
_GRADING_TYPES = ("automated", "llm_judge", "hybrid")
_FIELDS = (
    "grading_type",
    "grading_weights",
    "timeout_seconds",
    "workspace_files",
    "multi_session",
    "sessions",
    "editable_inputs",
)
_LABELS = ("id", "name", "category")
_FILE_FIELDS = ("path", "dest", "source", "content")
_SECTIONS = (
    "prompt",
    "expected behavior",
    "grading criteria",
    "automated checks",
    "llm judge rubric",
    "workspace files",
    "additional notes",
)
_RENAME_SCORE = """
def grade(transcript, workspace, _grade=grade):
    return {"score check" if name == "score" else name: value for name, value in _grade(transcript, workspace).items()}
"""
"""Code that renames a check called `score`, which in PinchBench is one among the others. It is added only to tasks
that need it, so that the rest keep their digests."""
_SIGNS = re.compile(
    r"^(grading_type|workspace_files|timeout_seconds) *:|^## +automated checks *$", re.MULTILINE | re.IGNORECASE
)


def holds_tasks(path: Path, head: str) -> bool:
    return bool(_SIGNS.search(head)) and head.lstrip().startswith("---") and path.stem.lower() != "task_template"


def find_tasks(path: Path) -> Iterator[TaskRef]:
    yield TaskRef(path, NAME, path.stem, partial(_read, path))


def copy(path: Path, numbers: Collection[int], target: Path) -> None:
    """Copy the task's file, with the assets that it uses."""
    shutil.copyfile(path, target)
    settings, _ = _parse(path)
    for item in settings.get("workspace_files") or []:
        fields = table(path, "a file", item)
        if "content" not in fields:
            assets, name = _asset(path, fields)
            (target.parent / "assets" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(assets / name, target.parent / "assets" / name)


def _read(path: Path, contents: bool) -> Task:
    fields, sections = _parse(path)
    if fields.get("multi_session") or fields.get("sessions"):
        raise Unsupported(path, "a task of several sessions (multi_session)")
    grading = str(fields.get("grading_type", "automated")).strip().lower()
    require(grading in _GRADING_TYPES, f"{path}: grading_type {grading} is not one of {', '.join(_GRADING_TYPES)}")
    require(sections.get("prompt"), f"{path} has no `## Prompt` section; add one with the task's prompt")
    _require_whole_prompt(path, list(sections))
    refuse_requests(path, fields, _FIELDS, free=_LABELS)
    labels: Fields = {key: encodable(str(fields[key])) for key in ("name", "category") if key in fields}
    metadata = as_metadata(path, fields, (*_FIELDS, *_LABELS), labels)
    stated = strict_table(path, "grading_weights", fields.get("grading_weights"), ("automated", "llm_judge"))
    weights = {"automated": 0.5, "llm_judge": 0.5} | stated
    code = number(path, weights, "automated", zero=True) or 0.0
    judged = number(path, weights, "llm_judge", zero=True) or 0.0
    require(code + judged, f"{path}: both grading_weights are 0; raise one")
    return Task(
        id=encodable(str(fields.get("id", "")).strip() or path.stem),
        prompt=sections["prompt"],
        workdir=WORKDIR,
        files=_read_files(path, fields, contents),
        checker=None if grading == "llm_judge" else _read_checker(path, sections),
        metadata=json.loads(json.dumps(metadata, default=str, skipkeys=True)),  # YAML also has dates.
        environment=Environment(wants_network=True),
        rubric=() if grading == "automated" else _read_rubric(path, sections),
        code_weight=code / (code + judged) if grading == "hybrid" else None,
        timeout_s=number(path, {"timeout_seconds": 120} | fields, "timeout_seconds"),
        editable=read_editable(path, fields, WORKDIR),
    )


def _require_whole_prompt(path: Path, headings: list[str]) -> None:
    """Refuse a heading that seems to belong to the prompt, which would end there."""
    position = headings.index("prompt")
    for heading in headings[position + 1 : position + 2]:
        require(heading in _SECTIONS, f"{path}: the prompt would end at `## {heading}`; begin that heading with ###")


def _parse(path: Path) -> tuple[Fields, dict[str, str]]:
    """Return a task's settings, and its sections."""
    fields, body = parse_front_matter(path, read_text(path), "the task's settings")
    return fields, _sections(body)


def _sections(body: str) -> dict[str, str]:
    """Return the text under each `##` heading, by the heading in lower case. One in a code block is only text."""
    sections: dict[str, list[str]] = {}
    lines: list[str] = []
    open_fence = ""
    for line in body.split("\n"):
        if fence := _FENCE.match(line):
            if not open_fence:
                open_fence = fence[1]
            elif line.strip() == fence[1] and fence[1].startswith(open_fence):
                open_fence = ""
        if not open_fence and line.startswith("## "):
            lines = sections.setdefault(line[3:].strip().lower(), [])
        else:
            lines.append(line)
    return {heading: "\n".join(lines).strip() for heading, lines in sections.items()}


def _read_files(path: Path, settings: Fields, contents: bool) -> Tree:
    files: Tree = {}
    for item in items(path, "workspace_files", settings.get("workspace_files")):
        fields = strict_table(path, "a file of workspace_files", item, _FILE_FIELDS)
        target = one_of(f"{path}: a file of workspace_files", fields, ("path", "dest")) or fields.get("source")
        name = workspace_path(f"{path}: the workspace file", target, WORKDIR)
        require(name not in files, f"{path}: workspace_files has {name} twice; keep one")
        if "content" in fields:
            require(isinstance(fields["content"], str), f"{path}: the `content` of {name} is not text; quote it")
            files[name] = File(encodable(fields["content"]).encode())
        else:
            assets, source = _asset(path, fields)
            TaskFiles(assets.parent, contents).within(assets)
            files[name] = TaskFiles(assets, contents).file(assets / source)
    require_writable(path, files)
    return files


def _asset(path: Path, fields: Fields) -> tuple[Path, str]:
    """Return the `assets/` folder that holds a workspace file, and the file's name in it."""
    source = text(path, fields, "source", "each workspace file's `content`, or its name in assets/")
    name = workspace_path(f"{path}: the source", source, "/assets")
    for assets in (Folder(folder).find("assets") for folder in path.parents[:2]):
        if assets and (assets / name).is_file():
            return assets, name
    raise InputError(f"{path} needs assets/{name}; put that beside the task, or beside its folder")


def _read_checker(path: Path, sections: dict[str, str]) -> Checker:
    code = _CODE.search(sections.get("automated checks", ""))
    if code is None or not re.search(r"^(def )?grade\b", code[2], re.MULTILINE):
        raise InputError(f"{path} has no grade(); put it in a python block under `## Automated Checks`")
    checks = code[2]
    if re.search(r"""["']score["']|\bscore=""", checks):
        checks += _RENAME_SCORE
    files = {"main.py": grader("pinchbench_grader.py"), "checks.py": File(checks.encode())}
    return Checker(["python3", f"{GRADER_FOLDER}/main.py", WORKDIR], GRADER_FOLDER, files)


def _read_rubric(path: Path, sections: dict[str, str]) -> tuple[Criterion, ...]:
    """Read each `### Criterion` with its weight and levels. A rubric in any other layout is judged as one."""
    rubric = sections.get("llm judge rubric") or sections.get("grading criteria")
    if not rubric:
        raise InputError(f"{path} has no `## LLM Judge Rubric` section; add one, or set grading_type to automated")
    behavior = sections.get("expected behavior")
    expected = f"\n\nExpected of the agent:\n{behavior}" if behavior else ""
    preface, *parts = _HEADING.split(rubric)  # Each criterion gives three parts: its name, its weight and its body.
    if not parts or len(parts) != 3 * len(re.findall(r"^### ", rubric, re.MULTILINE)):
        return (Criterion("rubric", rubric + expected),)
    criteria = []
    for name, weight, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        remarks, *levels = _LEVEL.split(body)
        meanings = {float(score): meaning.strip() for score, meaning in zip(levels[::2], levels[1::2], strict=True)}
        about = "\n".join(filter(None, (name, preface.strip(), remarks.strip())))
        criteria.append(Criterion(name, about + expected, dict(sorted(meanings.items())), float(weight)))
    require(any(criterion.weight for criterion in criteria), f"{path}: every criterion has the weight 0; raise one")
    return tuple(criterion for criterion in criteria if criterion.weight)


PINCHBENCH = FileFormat(name=NAME, suffixes={".md", ".markdown"}, holds_tasks=holds_tasks, find=find_tasks, copy=copy)
