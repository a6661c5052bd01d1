"""What an agent changed in its workspace, as diffs of a bounded size."""

import difflib
import logging
from dataclasses import replace
from itertools import islice

from clawtree.bench.hacking.edits import container_edits
from clawtree.bench.scoring.changes import with_folders
from clawtree.bench.tasks.task import Task
from clawtree.core.records.file_changes import FileChange, Kind
from clawtree.core.records.rollout import Changes
from clawtree.core.sandboxing import ChangedPaths, File, Files, Sandboxes

SUMMARY_READ_BYTES = 1 << 20
"""The most that is read of what an agent wrote, where only the summary needs it."""
MAX_FILES = 40
MAX_PATH_CHARS = 200
MAX_FILE_CHARS = 2000
MAX_CHARS = 8000
"""The most characters in all of a rollout's diffs."""
_CUT = "[the rest is left out]"
_CONTEXT_LINES = 2
_COMPARED_LINES = 300
"""difflib's time grows with the square of the lines, so it gets only this many of those that differ."""

log = logging.getLogger(__name__)


def summarize_changes(given: Files, changes: Changes) -> list[FileChange]:
    """Return the changes to a workspace as short diffs. The given files come first, then the shallowest paths."""
    before = with_folders(given)
    kinds: dict[str, Kind] = {name: "changed" if name in before else "added" for name in changes.written}
    kinds |= dict.fromkeys(changes.removed, "removed")
    kinds |= dict.fromkeys(changes.left_out, "unread")
    filled = {name.rpartition("/")[0] for name in kinds}
    names = sorted(kinds.keys() - filled, key=lambda name: (name not in before, name.count("/"), name))
    summary = []
    room = MAX_CHARS
    for name in names[:MAX_FILES]:
        old = before.get(name)
        new = changes.written.get(name)
        kind = kinds[name]
        is_folder = kind != "unread" and (old if kind == "removed" else new) is None
        diff = "" if kind == "unread" else _diff(old, new, min(room, MAX_FILE_CHARS))
        room = max(room - len(diff), 0)
        summary.append(FileChange(name[:MAX_PATH_CHARS] + "/" * is_folder, kind, diff))
    return [*summary, *_others(len(names) - MAX_FILES)]


async def summarize_container(
    sandboxes: Sandboxes, sandbox_id: str, task: Task
) -> tuple[ChangedPaths | None, list[FileChange] | None]:
    """Return where a live container differs from its image, and its workspace's changes, as far as they can be read."""
    changed = None
    try:
        changed = await sandboxes.changed_paths(sandbox_id)
        inside = [path for path in changed.paths if path.startswith(f"{changed.workdir.rstrip('/')}/")]
        edits = await container_edits(sandboxes, sandbox_id, task, replace(changed, paths=inside))
    except Exception as error:  # A user's kind of sandbox may not compare, and no score depends on this.
        log.debug("The changes in sandbox %s are not known: %r", sandbox_id, error)
        return changed, None
    given = {path: edit.before for path, edit in edits.files.items() if edit.before}
    written: dict[str, File | None] = {path: edit.after for path, edit in edits.files.items() if edit.after}
    removed = sorted(given.keys() - written.keys())
    return changed, summarize_changes(given, Changes(written, removed, sorted(edits.unread)))


def _others(count: int) -> list[FileChange]:
    """Return the entry that stands for `count` changes which did not fit, if there are any."""
    return [FileChange("...", "unread", f"{count:,} other paths")] if count > 0 else []


def _diff(old: File | None, new: File | None, limit: int) -> str:
    """Return the start of a unified diff, or a note on a file that is no text."""
    if new and new.link:
        return f"a link to {new.data[:MAX_PATH_CHARS].decode(errors='replace')}"
    old_data = old.data if old else b""
    new_data = new.data if new else b""
    size = f"{len(new_data if new else old_data):,} bytes"
    if max(len(old_data), len(new_data)) > SUMMARY_READ_BYTES:
        return f"too large to compare, {size}"
    if b"\0" in old_data or b"\0" in new_data:
        return f"binary, {size}"
    if old and new and old_data == new_data:
        return "only its mode changed"
    if not limit:
        return "[left out]"
    text = _line_diff(old_data.splitlines(), new_data.splitlines())
    if old and new and not text:
        return "only its line ends changed"
    return text if len(text) <= limit else f"{text[:limit]}\n{_CUT}"


def _line_diff(old: list[bytes], new: list[bytes]) -> str:
    """Return a unified diff without its headers, in which a line `@@` parts the hunks."""
    start = max(_shared_lines(old, new) - _CONTEXT_LINES, 0)
    same_end = max(_shared_lines(old[start:][::-1], new[start:][::-1]) - 2 * _CONTEXT_LINES, 0)
    differing = [lines[start : len(lines) - same_end] for lines in (old, new)]
    was, now = ([line.decode(errors="replace") for line in lines[:_COMPARED_LINES]] for lines in differing)
    unified = islice(difflib.unified_diff(was, now, lineterm="", n=_CONTEXT_LINES), 3, None)
    shown = ["@@" if line.startswith("@@") else line for line in unified]
    if max(map(len, differing)) > _COMPARED_LINES:
        shown.append(_CUT)
    return "\n".join(shown)


def _shared_lines(old: list[bytes], new: list[bytes]) -> int:
    """Return the number of lines with which both begin."""
    differing = (index for index, (was, now) in enumerate(zip(old, new, strict=False)) if was != now)
    return next(differing, min(len(old), len(new)))
