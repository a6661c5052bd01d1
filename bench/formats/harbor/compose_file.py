"""The text of a Compose file as plain values, with its variables filled in."""

import io
import logging
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields
from clawtree.core.storage.disk import read_text

MAX_VALUES = 100_000
_REFERENCE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?:(:?[-+?])((?:[^{}]|\{[^{}]*\})*))?\})")
_DURATION = re.compile(r"(\d+(?:\.\d+)?)(us|ms|s|m|h)")
_SECONDS_PER_UNIT = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}

log = logging.getLogger(__name__)


class _Loader(yaml.SafeLoader):
    """A loader that keeps each scalar as its text, since Compose does not read `on` or `22:22` as YAML 1.1 does."""


def _untagged(loader: _Loader, node: Any) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    return node.value


for _tag in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _untagged)
_Loader.add_constructor("!override", _untagged)
_Loader.add_constructor("!reset", lambda loader, node: None)


def read_compose_file(path: Path, variables: Mapping[str, str]) -> Fields:
    """Parse a Compose file. A variable that `variables` lack is empty, as on a host that does not set it."""
    try:
        parsed = yaml.load(read_text(path), _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{where}: this is not YAML ({getattr(error, 'problem', error)}); correct it") from None
    require(isinstance(parsed, dict), f"{path} has no `services`; add them, or remove the file")
    left = MAX_VALUES

    def filled(value: Any) -> Any:
        nonlocal left
        left -= 1
        require(left >= 0, f"{path} expands to more than {MAX_VALUES:,} values; use fewer aliases")
        if isinstance(value, dict):
            return {str(key): filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(filled, value))
        return _interpolated(path, value, variables) if isinstance(value, str) else value

    return filled(parsed)


def read_env_file(path: Path) -> dict[str, str]:
    """Read a file of `NAME=value` lines. The host's variables are never filled in."""
    from dotenv import dotenv_values

    values = dotenv_values(stream=io.StringIO(read_text(path)), interpolate=False)
    return {name: value for name, value in values.items() if value is not None}


def seconds(where: str, duration: object, default: float) -> float:
    """Return a duration such as `1m30s` in seconds."""
    if duration is None:
        return default
    require(not _DURATION.sub("", str(duration)).strip("0"), f"{where} is {duration!r}; give a time such as 1m30s")
    return sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in _DURATION.findall(str(duration)))


def _interpolated(path: Path, text: str, variables: Mapping[str, str]) -> str:
    def value_of(reference: re.Match[str]) -> str:
        name = reference[1] or reference[2]
        if not name:
            return "$"
        operator = reference[3] or ""
        is_set = bool(variables.get(name)) if operator.startswith(":") else name in variables
        other = reference[4] or ""
        if operator.endswith("+"):
            return _interpolated(path, other, variables) if is_set else ""
        if is_set:
            return variables[name]
        if operator.endswith("?"):
            raise InputError(f"{path} needs the variable {name}; give it in task.toml, under [environment.env]")
        if not operator:
            _warn_of_unset(str(path), name)
        return _interpolated(path, other, variables)

    return _REFERENCE.sub(value_of, text)


@cache
def _warn_of_unset(path: str, name: str) -> None:
    log.warning("%s: the variable %s is empty, since none of the host's reaches a task", path, name)
