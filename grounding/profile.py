"""A grounding profile pins all that moves a score: prompt, order, resize rule, coordinates, rounding and sampling."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from clawtree.core.errors import chosen, require
from clawtree.core.reading import fields
from clawtree.grounding.data.benchmarks import ANDROID_CONTROL, BENCHMARKS
from clawtree.grounding.readers import Reader, read_reader
from clawtree.gui_agent.coordinates import Coordinates, Size, read_coordinates
from clawtree.gui_agent.profiles.files import overlaid, profile_hash, read_profile
from clawtree.gui_agent.profiles.profile import AgentProfile, load_profile
from clawtree.gui_agent.profiles.templates import fill, names_in, read_template

SHIPPED = Path(__file__).with_name("profiles")
_PROMPT = ("system", "user")
_RULES = (*_PROMPT, "stand_in", "coordinates", "resize", "read", "refuses", "sampling", "zoom", "processor")
_VALUES = ("instruction", "width", "height")


@dataclass(frozen=True)
class Sampling:
    """How a model's reply is sampled. A `top_p` or `top_k` of `None` is not sent."""

    max_tokens: int
    temperature: float
    top_p: float | None
    top_k: int | None


@dataclass(frozen=True)
class Zoom:
    """A second request on a crop around the first answer, which may be enlarged to a fixed size."""

    fraction: float
    """The crop's share of the width and of the height. With 0 there is no second request."""
    enlarge: Size | None


@dataclass(frozen=True)
class GroundingProfile:
    """How one model is asked, and how its replies are read. The fields' names go into `hash`, which rows store."""

    name: str
    """What loads it again: a shipped name or an absolute path."""
    model: str
    """The checkpoint that it was pinned for."""
    missing_prompt: str
    """Where the model's own prompt is, while Clawtree's stands in for it."""
    system: str
    user: str
    coordinates: Coordinates
    readers: tuple[Reader, ...]
    refuses: bool
    sampling: Sampling
    zoom: Zoom
    processor: dict[str, Any]
    agent: AgentProfile | None
    """The agent profile that reads a reply as an action, on AndroidControl."""

    @property
    def hash(self) -> str:
        return profile_hash(replace(self, agent=self.agent and replace(self.agent, name="")), "model", "missing_prompt")


def load_grounding_profile(name: str, benchmark: str) -> GroundingProfile:
    """Load a shipped profile or a YAML file, with its rules for one benchmark laid over the others."""
    path, given = read_profile(name, SHIPPED, (*_RULES, "model", "agent", "benchmarks"))
    stand_in = fields.strict_table(path, "`stand_in`", given.get("stand_in"), (*_PROMPT, "original"))
    agent = None
    if benchmark == ANDROID_CONTROL:
        hint = "use a profile such as qwen3vl, or add `agent:` with the name of an agent profile"
        require("agent" in given, f"the profile {name} reads no actions, which {benchmark} needs; {hint}")
        agent = load_profile(str(given["agent"]))
        stand_in = {"system": _as_instruction(agent.system), "user": _as_instruction(agent.first)}
        given = {key: value for key, value in given.items() if key not in (*_PROMPT, "stand_in", "zoom")}
    special = fields.strict_table(path, "`benchmarks`", given.get("benchmarks"), BENCHMARKS).get(benchmark)
    given = overlaid(path, given, fields.strict_table(path, f"`{benchmark}`", special, _RULES))
    prompts = stand_in | fields.table(path, "`stand_in`", given.get("stand_in")) | given
    profile = GroundingProfile(
        name=path.stem if path.parent == SHIPPED else str(path.absolute()),
        model=str(given.get("model", "")),
        missing_prompt=str(stand_in.get("original", "its authors' agent code")) if _stands_in(prompts, given) else "",
        system=read_template(path, prompts, "system", _VALUES),
        user=read_template(path, prompts, "user", (*_VALUES, "image"), "{{image}}{{instruction}}"),
        coordinates=read_coordinates(path, given.get("coordinates"), given.get("resize")),
        readers=tuple(read_reader(path, each) for each in fields.items(path, "`read`", given.get("read", ["numbers"]))),
        refuses=chosen(f"{path}: refuses", str(given.get("refuses", "true")), ("true", "false")) == "true",
        sampling=_sampling(path, given.get("sampling")),
        zoom=_zoom(path, given.get("zoom")),
        processor={
            key: _typed(value) for key, value in fields.table(path, "`processor`", given.get("processor")).items()
        },
        agent=agent,
    )
    stated = "instruction" in names_in(profile.system + profile.user)
    require(stated, f"{path} never states the instruction; add {{{{instruction}}}} to `user`")
    return profile


def _as_instruction(template: str) -> str:
    """Return an agent's prompt template with the item's instruction in the place of its goal."""
    same = {name: "{{" + name + "}}" for name in names_in(template)}
    return fill(template, same | {"goal": "{{instruction}}", "app": "unknown"}).strip()


def _stands_in(prompts: fields.Fields, given: fields.Fields) -> bool:
    """Return whether any of Clawtree's stand-in words are left in the messages."""
    ours = "".join(str(prompts.get(key, "")) for key in _PROMPT if key not in given)
    return bool(fill(ours, dict.fromkeys(names_in(ours), "")).strip())


def _sampling(path: Path, value: Any) -> Sampling:
    given = fields.strict_table(path, "`sampling`", value, ("max_tokens", "temperature", "top_p", "top_k"))
    return Sampling(
        max_tokens=fields.count(path, given, "max_tokens", 512),
        temperature=fields.number(path, given, "temperature", zero=True) or 0.0,
        top_p=fields.number(path, given, "top_p", top=1),
        top_k=fields.count(path, given, "top_k", 0) or None,
    )


def _zoom(path: Path, value: Any) -> Zoom:
    given = fields.strict_table(path, "`zoom`", value, ("fraction", "width", "height"))
    width, height = (fields.count(path, given, key, 0) for key in ("width", "height"))
    require(bool(width) == bool(height), f"{path}: `zoom` has only one of width and height; give both, or neither")
    return Zoom(fields.number(path, given, "fraction", zero=True, top=1) or 0.0, (width, height) if width else None)


def _typed(value: Any) -> Any:
    """Return a YAML value, which was read as text, with its numbers and booleans as such."""
    if isinstance(value, dict):
        return {key: _typed(each) for key, each in value.items()}
    with suppress(ValueError, TypeError):
        return json.loads(str(value).lower())
    return value
