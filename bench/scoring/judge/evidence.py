"""What a judge is shown of an attempt, and how that is cut to a size.

Each piece is an `Exhibit`. By falling weight, they are the final message and the files that criteria name, other
files that the agent wrote, its tool calls, and the unchanged inputs. When not everything fits, long exhibits lose
their middle, and those of less weight lose more.
"""

import json
import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass

from clawtree.bench.scoring.changes import apply_changes
from clawtree.bench.scoring.checker import final_message
from clawtree.bench.scoring.judge.file_text import document_text, is_document, plain_text
from clawtree.bench.tasks.task import Task
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Changes
from clawtree.core.sandboxing import Files

MAX_FILES = 200
MAX_DOCUMENTS = 16
_MAX_LINKS = 16
_CHARS_PER_EXHIBIT = 400
"""The least that is worth showing, with its title and frame."""
# The weights of exhibits.
_GRADED = 16
_WRITTEN = 6
_STEPS = 3
_BACKGROUND = 1
_CLUTTER = re.compile(r"(^|/)(\.git|\.?venv|node_modules|__pycache__|\.\w+_cache)/")


@dataclass(frozen=True)
class Exhibit:
    """One titled piece of an attempt, such as a file."""

    title: str
    text: str
    weight: int
    """The exhibit's share of the room, relative to the others', when not everything fits."""


def locate(path: str, workdir: str, files: Files) -> str | None:
    """Return where a path leads through any links, whether or not something is there.

    The result is relative to the workspace, and `None` for a path that leaves it or has too many links.
    """
    parts = posixpath.join(workdir, path).split("/")
    reached = "/"
    links = 0
    while parts:
        step = posixpath.normpath(posixpath.join(reached, parts.pop(0)))
        file = files.get(posixpath.relpath(step, workdir))
        if not (file and file.link):
            reached = step
            continue
        links += 1
        if links > _MAX_LINKS:
            return None
        parts = posixpath.join(reached, os.fsdecode(file.data)).split("/") + parts
        reached = "/"
    name = posixpath.relpath(reached, workdir)
    return None if name.split("/")[0] == ".." else name


async def gather(task: Task, changes: Changes, transcript: Sequence[Message], graded: Sequence[str]) -> list[Exhibit]:
    """Return an attempt's exhibits, by falling weight. `graded` are the files and folders that criteria name."""
    files = apply_changes(task, changes)
    folders = tuple(f"{name}/" for name in graded)

    def weight(name: str) -> int:
        if name in graded:
            return _GRADED
        wanted = name in changes.written or name.startswith(folders)
        return _WRITTEN if wanted and not _CLUTTER.search(name) else _BACKGROUND

    shown = [(name, file) for name, file in files.items() if file and (name in graded or not _CLUTTER.search(name))]
    shown.sort(key=lambda item: (-weight(item[0]), item[0].count("/"), item[0]))
    exhibits = [Exhibit("the agent's final message", final_message(transcript) or "[none]", _GRADED)]
    documents = 0
    for name, file in shown[:MAX_FILES]:
        if is_document(name, file) and documents < MAX_DOCUMENTS:
            documents += 1
            text = await document_text(file)
        else:
            text = plain_text(file)
        quoted_name = json.dumps(name[-150:], ensure_ascii=False)[:200]
        origin = "written by the agent" if name in changes.written else "an input, unchanged"
        exhibits.append(Exhibit(f"file {quoted_name}, {origin}", text, weight(name)))
    lists = {
        "inputs that the agent removed": changes.removed,
        "paths that are too large or unreadable": changes.left_out,
        "further files": [name for name, _ in shown[MAX_FILES:]],
    }
    exhibits += [Exhibit(title, "\n".join(names), _STEPS) for title, names in lists.items() if names]
    if any(message.tool_calls for message in transcript) or sum(m.role == "assistant" for m in transcript) > 1:
        exhibits.append(Exhibit("the agent's steps", _steps(transcript), _STEPS))
    return sorted(exhibits, key=lambda exhibit: -exhibit.weight)


def fit(exhibits: Sequence[Exhibit], chars: int) -> list[Exhibit]:
    """Cut the exhibits to about `chars` characters in all.

    Short ones stay whole, and the others share the rest by weight, so that no file can crowd another out.
    """
    kept = list(exhibits[: chars // _CHARS_PER_EXHIBIT])
    room = chars - sum(len(each.title) for each in kept)
    weights = sum(each.weight for each in kept)
    for index in sorted(range(len(kept)), key=lambda index: len(kept[index].text) / kept[index].weight):
        exhibit = kept[index]
        share = min(room * exhibit.weight // weights, len(exhibit.text))
        kept[index] = Exhibit(exhibit.title, _clip(exhibit.text, share), exhibit.weight)
        room -= share
        weights -= exhibit.weight
    return kept


def size(exhibits: Sequence[Exhibit]) -> int:
    """Return the `chars` at which `fit` would cut nothing."""
    return sum(max(len(exhibit.title) + len(exhibit.text), _CHARS_PER_EXHIBIT) for exhibit in exhibits)


def _clip(text: str, chars: int) -> str:
    if len(text) <= chars:
        return text
    tail = chars // 4
    return f"{text[: chars - tail]}\n[{len(text) - chars} characters are not shown]\n{text[len(text) - tail :]}"


def _steps(transcript: Sequence[Message]) -> str:
    """Write the transcript from the first reply on. What comes before is the harness's preamble and the task."""
    first = next((index for index, message in enumerate(transcript) if message.role == "assistant"), 0)
    lines = []
    for message in transcript[first:]:
        if message.content:
            lines.append(f"{message.role}: {_clip(message.content, 2000)}")
        lines += [f"call {call.name}: {_clip(call.arguments, 2000)}" for call in message.tool_calls]
    return "\n".join(lines)
