"""The dynamic generator: a static task gets events, which follow each other while the agent works."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from clawtree.bench.dynamic.after_events import files_after
from clawtree.bench.formats.clawgym.entry import Entry
from clawtree.bench.formats.clawgym.folder import CLAWGYM_FOLDER, MARKER
from clawtree.bench.formats.files import Folder, TaskFiles, require_writable
from clawtree.bench.tasks.sources import load_tasks
from clawtree.bench.tasks.task import Event, Task, TaskSet, needs_of
from clawtree.core.errors import require
from clawtree.core.reading.fields import Fields, items, read_json, table, text, texts
from clawtree.core.sandboxing import File, Files
from clawtree.jobs.plan.digests import digest
from clawtree.synth import parts, prompts
from clawtree.synth.author import REPAIR, Author, Question
from clawtree.synth.client import WriterModel
from clawtree.synth.folders import as_files
from clawtree.synth.generators.base import Draft, EarlyChecks, TaskSpec
from clawtree.synth.journal import SynthesisJournal

MAX_EVENTS = 3
MAX_SOURCE_BYTES = 4 << 20
SHOWN_CHARS = 4000
_KEYS = ("events",)


@dataclass(frozen=True)
class Source:
    """The static task to which events are added."""

    task: Task
    entry: Fields
    tree: Files
    """The task's folder, without the entry."""

    def shown(self) -> Fields:
        checker = self.task.checker
        solution = self.task.solution
        assert checker and solution
        scripts = {name: file for name, file in checker.files.items() if not name.startswith("inputs/")}
        shown: Fields = {
            "prompt": self.task.prompt,
            "files": _excerpts(self.task.files, SHOWN_CHARS),
            "checker": _excerpts(scripts, parts.MAX_SCRIPT_CHARS),
            "solution": _excerpts(solution.files, parts.MAX_SCRIPT_CHARS),
        }
        if self.task.rubric:
            shown["rubric"] = list(map(asdict, self.task.rubric))
        return shown


@dataclass(frozen=True)
class DynamicDraft:
    """A static task with the events that the model has written for it."""

    source: Source
    events: list[Fields] = field(default_factory=list)

    @property
    def prompt(self) -> str:
        return self.source.task.prompt

    def shown(self) -> Fields:
        return self.source.shown() | {"events": self.events}

    def folder(self, spec: TaskSpec, origin: Fields) -> Files:
        tree = dict(self.source.tree)
        listed = list[Fields]()
        present = self.source.task.files
        for event in self.events:
            own = f"events/{event['id']}"
            files = as_files(event["files"])
            present = files_after(present, Event(event["id"], files=files, remove=event["remove"]))
            tree |= {f"{own}/input_files/{path}": file for path, file in files.items()}
            tree |= {f"{own}/reward/inputs/{path}": file for path, file in present.items()}
            tree |= as_files(
                {f"{own}/reward/check.py": event["checker"], f"{own}/solution/solve.sh": event["solution"]}
            )
            stated = event | {"after": [earlier["id"] for earlier in listed[-1:]]}
            listed.append(
                {key: stated[key] for key in ("id", "when", "after", "message", "remove", "drops") if stated[key]}
            )
        metadata = self.source.task.metadata | {"synthesis": origin}
        entry = self.source.entry | {"format_version": 2, "task_id": spec.id, "metadata": metadata, "events": listed}
        return tree | as_files({MARKER: prompts.as_json(entry) + "\n"})

    def repair(self, findings: str) -> Question[Draft]:
        return Question(REPAIR, prompts.repair_events(self.shown(), findings), _KEYS, self.revised)

    def revised(self, changes: Fields) -> "DynamicDraft":
        events = list(map(_read_event, items("the object", "`events`", changes["events"])))
        require(1 <= len(events) <= MAX_EVENTS, f"there are {len(events)} events; give 1 to {MAX_EVENTS}")
        require(len({event["id"] for event in events}) == len(events), "two events have the same `id`")
        written = {path: File(b"") for event in events for path in event["files"]}
        require_writable("the events", {**self.source.task.files, **written})
        folders = {path for path, file in self.source.task.files.items() if file is None}
        require(folders.isdisjoint(written), "an event puts a file in the place of a folder")
        return replace(self, events=events)


class DynamicGenerator:
    """Makes one spec for each static task that can get events."""

    name = "dynamic"

    def __init__(self, source: str) -> None:
        self._tasks = load_tasks(source)
        verdicts = [_verdict(self._tasks, index) for index in range(len(self._tasks))]
        self._verdicts = Counter(verdicts)
        self._usable = [index for index, verdict in enumerate(verdicts) if verdict == "usable"]
        self._chosen: dict[str, int] = {}
        require(
            self._usable,
            f"{source} has no task that can get events; give static ones in Clawtree's own folder format, "
            "each with a checker and a solution",
        )

    async def specs(
        self, count: int, journal: SynthesisJournal, model: WriterModel, concurrency: int
    ) -> Sequence[TaskSpec]:
        self._chosen = {_draft_id(_read_source(self._tasks, index)): index for index in self._usable[:count]}
        abouts = {name: self._tasks.about(index) for name, index in self._chosen.items()}
        return [TaskSpec(name, "", about.category, {"source": about.id}) for name, about in abouts.items()]

    async def write(self, spec: TaskSpec, author: Author, checks: EarlyChecks) -> Draft:
        bare = DynamicDraft(_read_source(self._tasks, self._chosen[spec.id]))
        await checks.require_new(bare.prompt)
        await checks.require_sound(bare, spec)
        return await author.write(Question("events", prompts.events(bare.source.shown()), _KEYS, bare.revised))

    def summary(self) -> dict[str, int]:
        kinds = ("usable", "no_solution", "already_dynamic", "unsupported")
        return {"tasks": len(self._tasks), **{kind: self._verdicts[kind] for kind in kinds}}


def _verdict(tasks: TaskSet, index: int) -> str:
    """Return `usable` for a task that can get events, and otherwise the reason why it cannot."""
    if tasks.about(index).format != CLAWGYM_FOLDER.name:
        return "unsupported"
    task = tasks[index]
    where, entry = _read_entry(tasks, index)
    if task.dynamic:
        return "already_dynamic"
    if not (task.checker and task.solution):
        return "no_solution"
    at_top = Entry(where, entry, "user_query").path("`input_mount_dir`", entry.get("input_mount_dir") or ".") == "."
    small = sum(len(file.data) for file in task.files.values() if file) <= MAX_SOURCE_BYTES
    return "usable" if at_top and small and needs_of(task, task.id).keys() <= {"judge", "mcp"} else "unsupported"


def _read_entry(tasks: TaskSet, index: int) -> tuple[Path, Fields]:
    path = Folder(Path(tasks.about(index).path)).find(MARKER)
    assert path
    return path, table(path, MARKER, read_json(path))


def _read_source(tasks: TaskSet, index: int) -> Source:
    path, entry = _read_entry(tasks, index)
    folder = Folder(path.parent)
    disk = TaskFiles(path.parent, contents=True)
    trees = {top: disk.tree(folder.find(top)) for top in ("input_files", "reward", "solution", "mcp")}
    return Source(tasks[index], entry, {f"{top}/{name}": file for top in trees for name, file in trees[top].items()})


def _read_event(value: object) -> Fields:
    fields = table("the object", "each of `events`", value)
    name = text("an event", fields, "id", "a short name").strip().lower()
    require(
        re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name), "an event's `id` takes up to 40 letters, digits and dashes"
    )
    where = f"event {name}"
    return {
        "id": name,
        "when": table(where, "`when`", fields.get("when")),
        "message": parts.bounded(where, text(where, fields, "message", "what the user says"), parts.MAX_PROMPT_CHARS),
        "files": parts.read_files(fields.get("files") or {}),
        "remove": list(map(parts.read_path, texts(where, fields, "remove"))),
        "drops": list(texts(where, fields, "drops")),
        "checker": parts.read_python(fields, "checker"),
        "solution": parts.read_shell(fields, "solution"),
    }


def _draft_id(source: Source) -> str:
    """Return an id that also depends on the source's content.

    Synthesised sets share their ids, and a source that is mended deserves another try.
    """
    plain = re.sub(r"[^A-Za-z0-9_-]+", "-", source.task.id)[:80]
    return f"dynamic-{plain}-{digest([source.task.id, prompts.as_json(source.entry), source.tree])[:8]}"


def _excerpts(files: Files, chars: int) -> dict[str, str]:
    def excerpt(data: bytes) -> str:
        start = "" if b"\0" in data else data[:chars].decode(errors="replace")
        return start if start and len(data) <= chars else f"{start}[{len(data)} bytes in all]"

    return dict([(path, excerpt(file.data)) for path, file in files.items() if file][: parts.MAX_FILES])
