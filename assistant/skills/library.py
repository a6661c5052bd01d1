"""A skill library: snapshots that are never rewritten, and an index that names the current one."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from clawtree.core.errors import require
from clawtree.core.storage.disk import atomic_folder, write_atomically
from clawtree.gui_agent.skills import INDEX, VERSION, Skill, read_index, read_skills, snapshot_of

FIRST = "round-0000"


class Library:
    """A library's folder, which is created if it is new. Each snapshot is `round-NNNN/`, whether kept or not."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / INDEX).exists():
            others = path.is_file() or any(entry.name != FIRST for entry in path.glob("[!.]*"))
            require(not others, f"{path} holds other files, and no {INDEX}; name a library, or a new folder")
            (path / FIRST).mkdir(parents=True, exist_ok=True)
            self._write_index(FIRST, [])

    @property
    def current(self) -> Path:
        return snapshot_of(str(self.path))

    @property
    def rounds(self) -> list[dict[str, Any]]:
        return read_index(self.path)["rounds"]

    def rolled_back(self) -> list[Skill]:
        """Return the skills that were new in a round that was not kept."""
        undone = [entry for entry in self.rounds if not entry["kept"] and entry["written"]]
        return [
            skill
            for entry in undone
            for skill in read_skills(self.path / entry["snapshot"])
            if skill.name in entry["written"]
        ]

    def record(self, entry: dict[str, Any]) -> None:
        """Add a round to the index, and make its snapshot the current one if it was kept."""
        self._write_index(entry["snapshot"] if entry["kept"] else entry["parent"], [*self.rounds, entry])

    def _write_index(self, current: str, rounds: list[dict[str, Any]]) -> None:
        index = {"version": VERSION, "current": current, "rounds": rounds}
        write_atomically(self.path / INDEX, json.dumps(index, indent=2) + "\n")


def write_snapshot(path: Path, skills: Sequence[Skill]) -> None:
    with atomic_folder(path) as folder:
        for number, skill in enumerate(skills):
            own = folder / (skill.name if re.fullmatch(r"[a-z0-9-]{1,64}", skill.name) else f"skill_{number}")
            own.mkdir()
            (own / "SKILL.md").write_text(skill.as_file(), encoding="utf-8")
