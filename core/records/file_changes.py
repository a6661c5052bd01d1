"""What an agent changed in its workspace, in short, for people to read."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["added", "changed", "removed", "unread"]


@dataclass(frozen=True)
class FileChange:
    """One path of a workspace that differs from the task's files. An `unread` path was too large to compare."""

    path: str
    """The path, with `/` after a folder. It is `...` for the changes that did not fit, which `diff` counts."""
    kind: Kind
    diff: str = ""
    """The start of a unified diff without headers, or a note such as `binary, 120 bytes`."""
