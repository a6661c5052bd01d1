"""Skills: procedures in SKILL.md files, of which those nearest to a goal become the agent's advice."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from clawtree.core.encoders import encoder
from clawtree.core.errors import require
from clawtree.core.reading.fields import Fields, count, encodable, read_json, table, text
from clawtree.core.reading.front_matter import parse_front_matter
from clawtree.core.storage.disk import read_text, user_path

INDEX = "library.json"
VERSION = 1
MAX_RETRIEVED = 2
MIN_SIMILARITY = 0.3
MAX_CHARS = 4000
_ROUND_FIELDS = {"kept", "written", "snapshot"}


@dataclass(frozen=True)
class Skill:
    """A procedure for one kind of goal, as a SKILL.md file holds it."""

    name: str
    description: str
    """The situations in which the skill applies. Retrieval compares this with the goal."""
    procedure: str
    version: int = 1

    def as_file(self) -> str:
        head = {"name": self.name, "description": self.description, "metadata": {"version": self.version}}
        return f"---\n{yaml.safe_dump(head, sort_keys=False, allow_unicode=True, width=1000)}---\n\n{self.procedure}\n"


def parse_skill(where: object, content: str) -> Skill:
    """Check the text of a SKILL.md file."""
    head, body = parse_front_matter(where, content, "`name:` and `description:`", as_text=True)
    name = text(where, head, "name", "its name")
    description = text(where, head, "description", "when it applies")
    procedure = encodable(body).strip()
    require(procedure, f"{where} has no procedure; write the steps below the front matter")
    require(len(procedure) <= MAX_CHARS, f"{where} has {len(procedure)} characters; shorten it to {MAX_CHARS}")
    major = re.search(r"\d{1,9}", str(table(where, "`metadata`", head.get("metadata")).get("version")))
    version = int(major[0]) if major else 1
    return Skill(name.strip().lower(), " ".join(description.split()), procedure, version)


def read_index(library: Path) -> Fields:
    """Return a library's index, which names its current snapshot and lists its rounds of evolution."""
    path = library / INDEX
    index = table(path, "the file", read_json(path))
    require(count(path, index, "version", VERSION) <= VERSION, f"{path} has a later format version; upgrade Clawtree")
    whole = isinstance(index.get("current"), str) and isinstance(index.get("rounds"), list)
    whole = whole and all(isinstance(each, dict) and each.keys() >= _ROUND_FIELDS for each in index["rounds"])
    require(whole, f"{path} is damaged; restore it, or name one of the library's snapshots")
    return index


def snapshot_of(library: str) -> Path:
    """Return the folder of a library's current snapshot. A plain folder of skills is its own snapshot."""
    path = user_path(library).absolute()
    if (path / INDEX).exists():
        path = path / read_index(path)["current"]
    require(path.is_dir(), f"there are no skills at {path}; give a library, or a folder with NAME/SKILL.md files")
    return path


def read_skills(snapshot: Path) -> list[Skill]:
    skills: dict[str, Skill] = {}
    candidates = [*snapshot.glob("*"), *snapshot.glob("*/*")]
    for path in sorted(path for path in candidates if path.name.lower() == "skill.md"):
        skill = parse_skill(path, read_text(path))
        require(skill.name not in skills, f"{path}: another skill is named `{skill.name}` too; rename one")
        skills[skill.name] = skill
    return list(skills.values())


def nearest_skills(skills: Sequence[Skill], goal: str) -> list[Skill]:
    """Return the skills whose descriptions are most similar to the goal, by sentence embedding."""
    if not skills:
        return []
    scores = _embeddings(tuple(skill.description for skill in skills)) @ encoder()([goal])[0]
    best = np.argsort(-scores, kind="stable")[:MAX_RETRIEVED]
    return [skills[index] for index in best if scores[index] >= MIN_SIMILARITY]


def advice_for(library: str, goal: str) -> str:
    return advice_from(read_skills(snapshot_of(library)), goal)


def advice_from(skills: Sequence[Skill], goal: str) -> str:
    """Return the nearest skills as text for the prompt, or an empty string if none is near.

    The first call loads the encoder, so call this off the event loop.
    """
    near = nearest_skills(skills, goal)
    return "\n\n".join(f"A procedure that may help. {skill.description}\n{skill.procedure}" for skill in near)


@functools.lru_cache(8)
def _embeddings(descriptions: tuple[str, ...]) -> np.ndarray:
    return encoder()(descriptions)
