"""Reading settings from a recipe, the recipes that it extends, and `key=value` overrides.

Values stay text until OmegaConf converts each to its setting's type, so `model: 007` is a name and not the number 7.
A list setting takes a YAML list, or one of the short forms `a`, `a,b` and `[a, b]`. An item that holds a comma is
written as an item of a YAML list, or in quotes within brackets: `sft.data=["a,b.jsonl", c.jsonl]`.

`tasks` may be a list too, which sets `tasks.sources`. In a recipe, each of its items may be a section of its own.
"""

import csv
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from clawtree.bench.tasks.settings import SourceSettings
from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import read_yaml, user_path
from clawtree.core.strings import closest_match, split_list
from clawtree.jobs.config.overrides import RawValue, flatten_overrides
from clawtree.jobs.config.run_names import split_step
from clawtree.jobs.config.settings import SHORTHANDS, Settings, show_setting

RECIPES = Path(__file__).with_name("recipes")
EXTENDS = "extends"
NOT_INHERITED = ("run.name", "run.dir", "run.mirror")
"""The settings that a recipe does not take from its base, whose run it would otherwise resume."""
_SOURCE = "tasks.source"
_SOURCES = "tasks.sources"
_SOURCE_DEFAULTS = asdict(SourceSettings(source="any"))
_UNSET = ("", "null", "~")
_EXPECTED = {int: "a whole number", bool: "true or false", str: "a value", list: "numbers, as [3,1]"}
"""What to ask for, by the type of a setting's default. The other settings that can fail to convert are numbers."""
_ORIGIN = "run.from_"
_MIN_LIKENESS = 0.72
"""How alike two names must be for one to be suggested. A swap of two letters in a short name gives 0.75."""


def load_settings(
    recipe: str | os.PathLike[str] | None = None, overrides: Sequence[str] | Mapping[str, Any] = ()
) -> Settings:
    """Return the settings of `recipe`, a shipped name or a YAML file, with `key=value` overrides or a dict of them.

    Without a recipe, a branch has the settings of the run that `run.from` names.
    """
    require(not isinstance(recipe, Mapping), "the recipe is a dict; pass settings as load_settings(None, {...})")
    assignments = sorted(_read_overrides(overrides), key=lambda assignment: assignment[0] == "tasks.weights")
    config = OmegaConf.structured(Settings)
    if recipe is not None:
        path = _find_recipe(os.fspath(recipe))
        config.run.name = path.stem
        for source, values in _with_bases(path):
            for key, value in values.items():
                if source == path or key not in NOT_INHERITED:
                    _assign(config, key, value, where=f"{source}: ")
    elif origin := _parse(dict(assignments).get(_ORIGIN, ""), is_list=False):
        _inherit_from_run(config, str(origin))
    for key, value in assignments:
        _assign(config, key, value)
    return cast(Settings, OmegaConf.to_object(config))


def _read_overrides(overrides: Sequence[str] | Mapping[str, Any]) -> Iterator[tuple[str, RawValue]]:
    if isinstance(overrides, Mapping):
        for key, raw in flatten_overrides(overrides):
            key = _canonical(key)
            if isinstance(raw, list) and key == "tasks.heldout":
                raw = show_setting(raw) if raw else ""
            takes_list = key == _SOURCE or key not in _DEFAULTS or _is_list(key)
            require(takes_list or not isinstance(raw, list), f"`{key}` takes one value, not a list")
            require(key != EXTENDS, f"`{EXTENDS}` belongs in a recipe's file; pass the recipe itself, first")
            yield key, raw
        return
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = override.partition("=")
        require(equals, f"`{override}` is not a setting; write key=value, and give at most one recipe, first")
        require(_canonical(key) != EXTENDS, f"`{override}` belongs in a recipe's file; give the recipe itself, first")
        yield _canonical(key), value


def _inherit_from_run(config: Any, origin: str) -> None:
    name, step = split_step(origin)
    stored = user_path(name) / "config.yaml"
    require(
        stored.is_file(),
        f"run.from={origin} is no run folder; give RUN@STEP, or resume a branch with its own config.yaml as the recipe",
    )
    for key, value in _with_bases(stored)[0][1].items():
        if key not in NOT_INHERITED:
            _assign(config, key, value, where=f"{stored}: ")
    config.run.name = f"{stored.absolute().parent.name}-from-{step or 'last'}"


def overridden_keys(overrides: Sequence[str]) -> set[str]:
    """Return the dotted keys that some `key=value` overrides set."""
    return {_canonical(override.partition("=")[0]) for override in overrides}


def flat_settings(settings: Settings) -> dict[str, Any]:
    """Return every setting by its dotted key, such as `learner.lr`."""
    return dict(_flatten(asdict(settings)))


def read_recipe(path: Path) -> dict[str, RawValue]:
    """Return a file's own values by dotted key, without those of the recipes that it extends."""
    root = read_yaml(path)
    if root is None:
        return {}
    require(isinstance(root, yaml.MappingNode), f"{path} must hold `key: value` lines")
    values: dict[str, RawValue] = {}
    for key, node in _leaves(root):
        where = f"{path}, line {node.start_mark.line + 1}"
        require(key not in values, f"{where}: `{key}` is given twice; keep one")
        if isinstance(node, yaml.ScalarNode):
            values[key] = node.value
        elif key in (_SOURCE, _SOURCES) and isinstance(node, yaml.SequenceNode):
            values[key] = [_read_source(path, item) for item in node.value]
        elif key == "tasks.heldout" and _is_plain_list(node):
            values[key] = show_setting([item.value for item in node.value]) if node.value else ""
        elif _is_list(key) and _is_plain_list(node):
            values[key] = [item.value for item in node.value]
        else:
            raise InputError(f"{where}: `{key}` takes one value, not a list or a section")
    return values


def _is_plain_list(node: yaml.Node) -> bool:
    return isinstance(node, yaml.SequenceNode) and all(isinstance(item, yaml.ScalarNode) for item in node.value)


def _read_source(path: Path, node: yaml.Node) -> dict[str, Any]:
    """Return one item of a list of sources, which is a path or a section."""
    if isinstance(node, yaml.ScalarNode):
        return {"source": node.value}
    require(
        isinstance(node, yaml.MappingNode),
        f"{path}, line {node.start_mark.line + 1}: a source is a path, or a section with `source: PATH`",
    )
    fields: dict[str, Any] = {}
    for name, value in node.value:
        where = f"{path}, line {name.start_mark.line + 1}"
        key = str(name.value).strip().lower().replace("-", "_")
        require(key in _SOURCE_DEFAULTS, f"{where}: a source has no `{key}`; it takes {', '.join(_SOURCE_DEFAULTS)}")
        require(key not in fields, f"{where}: `{key}` is given twice; keep one")
        is_list = isinstance(_SOURCE_DEFAULTS[key], list)
        if isinstance(value, yaml.ScalarNode):
            fields[key] = _parse(value.value, is_list)
        else:
            require(is_list and _is_plain_list(value), f"{where}: `{key}` takes one value, not a list or a section")
            fields[key] = _parse([item.value for item in value.value], is_list)
    return fields


def _leaves(mapping: yaml.Node, prefix: str = "") -> Iterator[tuple[str, yaml.Node]]:
    """Yield each dotted key of a recipe with its YAML node, which knows its line."""
    for name, node in mapping.value:
        key = _canonical(f"{prefix}{name.value}")
        may_be_section = not prefix or any(known.startswith(f"{key}.") for known in _DEFAULTS)
        if isinstance(node, yaml.MappingNode) and may_be_section:
            yield from _leaves(node, f"{prefix}{name.value}.")
            continue
        is_empty_section = may_be_section and node.value == "" and key != EXTENDS  # Its keys may be commented out.
        if not is_empty_section:
            yield key, node


def _canonical(key: str) -> str:
    key = ".".join(part.strip() for part in key.lower().replace("-", "_").split("."))
    return SHORTHANDS.get(key, key)


def _shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(RECIPES.glob("*.yaml"))}


def _find_recipe(recipe: str) -> Path:
    path = _shipped().get(recipe.lower()) or user_path(recipe)
    require(path.is_file(), f"there is no recipe `{recipe}`; give a YAML file, or one of: {', '.join(_shipped())}")
    return path


def _with_bases(path: Path, children: Sequence[Path] = ()) -> list[tuple[Path, dict[str, RawValue]]]:
    """Return a recipe and all that it extends, each with its own values, the most basic first."""
    chain = [*children, path]
    require(
        path.resolve() not in [child.resolve() for child in children],
        f"recipes extend each other in a loop: {' -> '.join(map(str, chain))}; remove one `{EXTENDS}`",
    )
    values = read_recipe(path)
    weights = values.pop("tasks.weights", None)
    if weights is not None:  # They come last, since new sources drop the weights of the old.
        values["tasks.weights"] = weights
    if EXTENDS not in values:
        return [(path, values)]
    name = str(values.pop(EXTENDS)).strip()
    require(name, f"{path} has an empty `{EXTENDS}`; name a recipe, or remove the line")
    base = _shipped().get(name.lower()) or path.parent / user_path(name)
    require(
        base.is_file(),
        f"{path} extends `{name}`, and there is no {base}; "
        f"give a path from the recipe's folder, or one of: {', '.join(_shipped())}",
    )
    return [*_with_bases(base, chain), (path, values)]


def _flatten(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


_DEFAULTS = flat_settings(Settings())


def _is_list(key: str) -> bool:
    return isinstance(_DEFAULTS.get(key), list)


def _suggest(key: str) -> str:
    """Return the advice for an unknown key. A key without its section may be any section's."""
    name = key.rpartition(".")[2]
    same_name = [known for known in _DEFAULTS if known.endswith(f".{name}")]
    if same_name and "." not in key and len(same_name) <= 3:
        return f"did you mean `{'` or `'.join(sorted(same_name))}`?"
    alike = same_name or [
        known
        for known in [*SHORTHANDS, EXTENDS, *_DEFAULTS]
        if max(_likeness(name, known.rpartition(".")[2]), _likeness(name, known)) >= _MIN_LIKENESS
    ]
    return f"did you mean `{closest_match(key, alike)}`?" if alike else "docs/settings.md lists them all"


def _likeness(first: str, second: str) -> float:
    return SequenceMatcher(None, first, second).ratio()


def _assign(config: Any, key: str, raw: RawValue, where: str = "") -> None:
    """Set one key of the OmegaConf `config`. Messages begin with `where`."""
    if key not in _DEFAULTS:
        raise InputError(f"{where}there is no setting `{key}`; {_suggest(key)}")
    text = show_setting(raw).strip()
    written = f"{where}{key}={text}"
    require("${" not in text and text != "???", f"{written} holds a placeholder; write the value itself")
    if key == _SOURCE and (isinstance(raw, list) or (text.startswith("[") and text.endswith("]"))):
        key = _SOURCES
    parsed: Any = _parse(raw, _is_list(key))
    if key in (_SOURCE, _SOURCES) and parsed:
        _forget_sources(config)
    if key == _SOURCES:
        parsed = [item if isinstance(item, dict) else {"source": item} for item in parsed]
    try:
        OmegaConf.update(config, key, parsed)
    except OmegaConfBaseException:
        expected = _EXPECTED.get(type(_DEFAULTS[key]), "a number")
        if key == _SOURCES:
            expected = "numbers for each source's weight, limit and heldout_fraction"
        raise InputError(f"{written} is not valid; give {expected}") from None
    value = OmegaConf.select(config, key)
    require(not isinstance(value, float) or math.isfinite(value), f"{written} is not valid; give a number")


def _forget_sources(config: Any) -> None:
    """Drop the sources of a recipe that a later value replaces, with their weights."""
    if config.tasks.sources:
        config.tasks.weights = []
    config.tasks.source = None
    config.tasks.sources = []


def _parse(raw: RawValue, is_list: bool) -> Any:
    """Return a value in the shape of its setting: a list, a text, or `None` for one that is unset."""
    if isinstance(raw, list):
        return [item for item in raw if str(item).strip()]
    text = raw.strip()
    if text.lower() in _UNSET:
        return [] if is_list else None
    if is_list:
        return split_short_form(text)
    return text


def split_short_form(text: str) -> list[str]:
    """Return the items of `a`, `a,b` or `[a, b]`. It is not YAML, in which `[http://[::1]:80]` would be an error."""
    if not text.startswith("["):  # Quotes keep a comma only inside brackets, so `"a,b"` is two items.
        return split_list(text)
    inner = text.removeprefix("[").removesuffix("]").strip()
    quote = "'" if inner.startswith("'") or inner.endswith("'") else '"'
    rows = csv.reader(inner.splitlines(), quotechar=quote, skipinitialspace=True)
    return [item.strip(" '\"") for row in rows for item in row if item.strip()]
