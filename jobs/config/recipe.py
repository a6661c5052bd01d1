"""Reading settings from a recipe, the recipes that it extends, and `key=value` overrides."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from clawtree.core.errors import InputError, listed, nearest, require
from clawtree.core.storage.disk import read_yaml, user_path
from clawtree.jobs.config.settings import SHORTHANDS, Settings

RECIPES = Path(__file__).with_name("recipes")
EXTENDS = "extends"
NOT_INHERITED = ("run.name", "run.dir", "run.mirror")
"""With its base's values of these, a new experiment would resume the base's run."""


def load_settings(recipe: str | os.PathLike[str] | None = None, overrides: Sequence[str] = ()) -> Settings:
    """`recipe` is a shipped name or a YAML file, and each override is `key=value`."""
    config = OmegaConf.structured(Settings)
    if recipe is not None:
        path = _find_recipe(os.fspath(recipe))
        config.run.name = path.stem
        for source, values in _with_bases(path):
            for key, value in values.items():
                if source == path or key not in NOT_INHERITED:
                    _assign(config, key, value, f"{source}: ")
    for override in overrides:
        key, equals, value = override.partition("=")
        require(equals, f"`{override}` is not a setting; write key=value, and give at most one recipe, first")
        require(_canonical(key) != EXTENDS, f"`{override}` belongs in a recipe's file; give the recipe itself, first")
        _assign(config, _canonical(key), value, "")
    return cast(Settings, OmegaConf.to_object(config))


def flat_settings(settings: Settings) -> dict[str, Any]:
    return dict(_flatten(asdict(settings), ""))


def read_recipe(path: Path) -> dict[str, str]:
    """Return the file's own values by dotted key, as they would be written on the command line."""
    root = read_yaml(path)
    require(root is None or isinstance(root, yaml.MappingNode), f"{path} must hold `key: value` lines")
    values: dict[str, str] = {}
    for key, node in _leaves(root, "") if root else ():
        where = f"{path}, line {node.start_mark.line + 1}"
        items = node.value if isinstance(node, yaml.SequenceNode) and _is_list(key) else [node]
        plain = all(isinstance(item, yaml.ScalarNode) for item in items)
        require(plain, f"{where}: `{key}` takes one value, not a list or a section")
        require(key not in values, f"{where}: `{key}` is given twice; keep one")
        values[key] = ",".join(item.value for item in items)
    return values


def _leaves(mapping: yaml.Node, prefix: str) -> Iterator[tuple[str, yaml.Node]]:
    for name, node in mapping.value:
        if isinstance(node, yaml.MappingNode) and not prefix:
            yield from _leaves(node, f"{name.value}.")
        # A bare `section:` line, whose keys are all commented out, sets nothing.
        elif prefix or node.value != "" or _canonical(name.value) == EXTENDS:
            yield _canonical(f"{prefix}{name.value}"), node


def _canonical(key: str) -> str:
    key = ".".join(part.strip() for part in key.lower().replace("-", "_").split("."))
    return SHORTHANDS.get(key, key)


def _shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(RECIPES.glob("*.yaml"))}


def _find_recipe(recipe: str) -> Path:
    path = _shipped().get(recipe.lower()) or user_path(recipe)
    require(path.is_file(), f"there is no recipe `{recipe}`; give a YAML file, or one of: {', '.join(_shipped())}")
    return path


def _with_bases(path: Path, children: Sequence[Path] = ()) -> list[tuple[Path, dict[str, str]]]:
    """Return a recipe and all that it extends, each with its own values, the most basic first."""
    chain = [*children, path]
    require(
        path.resolve() not in [child.resolve() for child in children],
        f"recipes extend each other in a loop: {' -> '.join(map(str, chain))}; remove one `{EXTENDS}`",
    )
    values = read_recipe(path)
    if EXTENDS not in values:
        return [(path, values)]
    name = values.pop(EXTENDS).strip()
    require(name, f"{path} has an empty `{EXTENDS}`; name a recipe, or remove the line")
    base = _shipped().get(name.lower()) or path.parent / user_path(name)
    require(
        base.is_file(),
        f"{path} extends `{name}`, and there is no {base}; "
        f"give a path from the recipe's folder, or one of: {', '.join(_shipped())}",
    )
    return [*_with_bases(base, chain), (path, values)]


def _flatten(section: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        yield from _flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


_DEFAULTS = flat_settings(Settings())


def _is_list(key: str) -> bool:
    return isinstance(_DEFAULTS.get(key), list)


def _suggest(key: str) -> str:
    """A key without its section may be any section's."""
    same_name = [known for known in _DEFAULTS if known.endswith(f".{key.rpartition('.')[2]}")]
    if same_name and "." not in key and len(same_name) <= 3:
        return "` or `".join(sorted(same_name))
    return nearest(key, same_name or [*_DEFAULTS, *SHORTHANDS, EXTENDS])


def _assign(config: Any, key: str, text: str, where: str) -> None:
    if key not in _DEFAULTS:
        raise InputError(f"{where}there is no setting `{key}`; did you mean `{_suggest(key)}`?")
    text = text.strip()
    value: str | list[str] | None = None if text.lower() in ("", "null", "~") else text
    if _is_list(key):
        value = listed(text) if value else []
    require("${" not in text and text != "???", f"{where}{key}={text} holds a placeholder; write the value itself")
    try:
        OmegaConf.update(config, key, value)
    except OmegaConfBaseException:
        kinds = {
            int: "a whole number",
            float: "a number",
            bool: "true or false",
            str: "a value",
            list: "numbers, as [3,1]",
        }
        raise InputError(
            f"{where}{key}={text} is not valid; give {kinds.get(type(_DEFAULTS[key]), 'a number')}"
        ) from None
    number = OmegaConf.select(config, key)
    require(not isinstance(number, float) or math.isfinite(number), f"{where}{key}={text} is not valid; give a number")
