"""Profile files, for the agent and for grounding. A user's file may extend a shipped one."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

from clawtree.core.errors import require
from clawtree.core.reading import fields
from clawtree.core.reading.plain_yaml import read_plain_yaml
from clawtree.core.storage.disk import user_path

VERSION = "1"


def shipped_names(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.yaml"))


def read_profile(name: str, folder: Path, keys: Collection[str]) -> tuple[Path, fields.Fields]:
    """Return the file that `name` stands for, and its fields laid over those of the profile that it extends."""
    shipped = shipped_names(folder)
    key = name.strip().lower()
    path = folder / f"{key}.yaml" if key in shipped else user_path(name)
    require(path.is_file(), f"the profile {name} is not known; give a YAML file, or one of: {', '.join(shipped)}")
    given = fields.strict_table(path, "the profile", read_plain_yaml(path), ("version", "extends", *keys))
    require(given, f"{path} is empty; begin with `extends:` and one of: {', '.join(shipped)}")
    version = given.pop("version", VERSION)
    require(version == VERSION, f"{path} has version {version}, and this Clawtree reads {VERSION}; upgrade Clawtree")
    if "extends" not in given:
        return path, given
    parent = str(given.pop("extends")).lower()
    require(parent in shipped, f"{path} extends {parent}, which is not known; use one of: {', '.join(shipped)}")
    _, inherited = read_profile(parent, folder, keys)
    return path, overlaid(path, inherited, given)


def overlaid(where: object, base: fields.Fields, changes: fields.Fields) -> fields.Fields:
    """Return `base` with the changes applied. A table changes field by field, and any other value is replaced."""
    tables = [key for key, value in changes.items() if isinstance(value, dict) and isinstance(base.get(key), dict)]
    return base | changes | {key: base[key] | fields.table(where, key, changes[key]) for key in tables}


def profile_hash(profile: Any, *ignored: str) -> str:
    """Return a hash of the profile's content, which ignores its name and its file's layout."""
    content = {key: value for key, value in asdict(profile).items() if key not in ("name", *ignored)}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
