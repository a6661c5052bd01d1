"""The ways in which a checker's folder, mounted in the workspace, can cost correct work its score."""

import posixpath
import re
from pathlib import PurePosixPath

from clawtree.bench.scoring.checker import script_text
from clawtree.bench.tasks.task import Task
from clawtree.core.records.rollout import Changes
from clawtree.core.strings import abbreviate

_WALKS_WORKSPACE = re.compile(
    r"\b(?:grep\b[^\n|;&]* -(?:\w*[rR]|-recursive)|rg\b|ls\b|du\b|diff -\w*r)[^\n|;&]*\s(?:\./?|\*)(?=[\s;|&)]|$)"
    r"|\bfind \./?\s|\$\(ls(?: -\w+)*\s*[|)]|\bos\.(?:walk|listdir|scandir)\(|\.rglob\(|\.iterdir\(|\*\*/"
)


def hidden_work(task: Task, changes: Changes) -> str:
    """Say which paths, written or asked for, the checker's folder covers. Empty if there are none."""
    folder = _folder(task)
    if not folder:
        return ""
    prompt = task.prompt.replace(f"{task.workdir}/", "")
    named = re.findall(rf"(?<![\w/-]){re.escape(folder)}/[\w./-]*\w", prompt)
    written = [path for path, file in changes.written.items() if file and PurePosixPath(path).is_relative_to(folder)]
    if not (named or written):
        return ""
    paths = abbreviate(dict.fromkeys([*written, *named]))
    return f"the checker cannot see {paths}, as its own folder is mounted at {folder}/; ask for another path"


def reads_itself(task: Task) -> str:
    """Say that the checker seems to search the whole workspace, and so its own files. Empty if it does not."""
    folder = _folder(task)
    if not (folder and task.checker):
        return ""
    text = script_text(task.checker, (".sh", ".py"))
    if not _WALKS_WORKSPACE.search(text) or f"--exclude-dir={folder}" in text:
        return ""
    return (
        f"the checker seems to search the workspace, which then holds its own files in {folder}/; "
        f"skip that folder, as with `grep -r --exclude-dir={folder}`"
    )


def _folder(task: Task) -> str:
    """Return the checker's folder relative to the workspace, or the empty string if it lies outside."""
    if not (task.checker and PurePosixPath(task.checker.folder).is_relative_to(task.workdir)):
        return ""
    return posixpath.relpath(task.checker.folder, task.workdir)
