"""The fields and files of a task that its reader has no use for.

Those that ask for something, or that look like a misspelt field, would change the result if they were skipped, and
are refused. Any other field is data for the checker.
"""

import difflib
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from clawtree.bench.formats.files import Folder
from clawtree.bench.formats.task_ref import Unsupported
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, encodable

_LIKENESS = 0.88
_USE_AN_IMAGE = "put it into the task's image"
_LIST_PACKAGES = "list Python packages in a ClawGym task's requirements.txt, and put the rest into its image"
_DECLARE_SERVICES = "give a ClawGym task `services`, or a Harbor task environment/docker-compose.yaml"
_REQUESTS = {
    "setup setup_script setup_commands setup_cmd pre_commands init_script install": _USE_AN_IMAGE,
    "requirements dependencies prerequisites packages pip npm apt": _LIST_PACKAGES,
    "services compose docker_compose healthcheck entrypoint": _DECLARE_SERVICES,
    "env environment environment_variables env_vars workdir cwd": _USE_AN_IMAGE,
    "sandbox image docker_image dockerfile network allow_internet gpus": "ask for it in the way of the task's format",
    "system system_prompt messages turns": "write it into the prompt",
    "tools mcp mcp_servers": "give the agent its tools in the way of the task's format",
    "files inputs input_files workspace_files attachments images": "give the files in the way of the task's format",
    "timeout timeout_s timeout_sec timeout_seconds time_limit": "state the limit in the way of the task's format",
    "max_turns max_steps max_tokens": "set the limit for the run",
    "checker verifier grader hook_code reward_files tolerance": "score the task in the way of its format",
    "events simulated_user": "write the task as a ClawGym folder",
    "disabled skip": "move the task out of the set",
}
_FIXES = {name.replace("_", ""): fix for names, fix in _REQUESTS.items() for name in names.split()}
_UNREAD_FILES = {
    r"requirements.+\.txt|pyproject\.toml|package\.json|environment\.ya?ml|pipfile": _LIST_PACKAGES,
    r"(setup|install)\.sh": _USE_AN_IMAGE,
    r"(docker-)?compose\.ya?ml": _DECLARE_SERVICES,
    r"dockerfile": "move it to environment/",
    r"inputs?|input[- ]?files?|input_file|files|workspace": "put the agent's files in input_files/",
    r"reward\.sh|check\.py|rewards": "put the checker in reward/",
    r"(rules|rubrics?)\.(json|ya?ml|md)": "give it as `rules` in data_entry.json",
}


def refuse_requests(where: object, fields: Fields, known: Collection[str], free: Collection[str] = ()) -> None:
    """Refuse each field outside `known` and `free` that asks for something, or is nearly one of `known`."""
    for key, value in fields.items():
        if key in known or key in free or not value:
            continue
        if meant := misspelling_of(key, frozenset(known)):
            raise InputError(f"{where}: `{key}` is not read; did you mean `{meant}`?")
        if fix := _FIXES.get(_letters(key)):
            raise Unsupported(where, f"the field `{key}`", f"{fix}, or rename the field if it is only a note")


def as_metadata(where: object, written: Fields, known: Collection[str], metadata: Fields) -> Fields:
    """Return `metadata` with the unknown fields added, under their names as they were written."""
    merged = dict(metadata)
    for name, value in written.items():
        key = encodable(str(name).strip())
        if key.lower() not in known and value is not None:
            same = key not in merged or merged[key] == value
            require(same, f"{where}: `{key}` is given both in `metadata` and beside it; keep one")
            merged[key] = value
    return merged


def refuse_unread_files(folder: Folder) -> None:
    """Refuse what lies in a ClawGym folder as if it were read, such as a setup.sh."""
    for name in folder.names:
        for pattern, fix in _UNREAD_FILES.items():
            if re.fullmatch(pattern, name, re.IGNORECASE):
                raise Unsupported(folder.path, f"{name} at this place", f"{fix}, or remove it")


def one_of(where: object, fields: Fields, names: Iterable[str]) -> Any:
    """Return the value of a field that has several names, or `None`."""
    given = [name for name in names if fields.get(name)]
    for other in given[1:]:
        require(fields[other] == fields[given[0]], f"{where} has both `{given[0]}` and `{other}`; keep one")
    return fields[given[0]] if given else None


@lru_cache(maxsize=1024)
def misspelling_of(key: str, known: frozenset[str]) -> str | None:
    """Return the known name that `key` seems meant as. An id, or a much longer name, is a field of its own."""
    if key.endswith("_id"):
        return None
    written = _letters(key)
    spellings = {_letters(name): name for name in sorted(known) if abs(len(_letters(name)) - len(written)) <= 1}
    matches = difflib.get_close_matches(written, spellings, n=1, cutoff=_LIKENESS)
    return spellings[matches[0]] if matches else None


def _letters(name: str) -> str:
    return re.sub(r"[ _-]", "", name)
