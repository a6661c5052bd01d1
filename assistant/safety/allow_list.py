"""The allow list: commands and deep links that the agent may take in place of the screen."""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from clawtree.assistant.safety.vocabulary import deed_of
from clawtree.core.devices import Action, Screen
from clawtree.core.errors import InputError, chosen, require
from clawtree.core.reading.fields import count, strict_table, table, text, texts
from clawtree.core.reading.plain_yaml import read_plain_yaml
from clawtree.gui_agent.agent import AgentProfile, Unreadable, write_action

VERSION = 1
MAX_VALUE_CHARS = 300
_SLOT = re.compile(r"\{(\w+)\}")
_FIXED_TARGET = re.compile(r"[a-zA-Z][\w+.-]*:(//[^/?#{]*([/?#]|$)|(?!//))")
_INTERPRETER = re.compile(r"(ba|z|da|k|mk|a|fi|pw|s)?sh|su|eval|python[\d.]*|perl|ruby|node|osascript|awk")


class BadValues(Exception):
    """Worded for the agent."""


@dataclass(frozen=True)
class Shortcut:
    name: str
    about: str
    link: str
    command: Sequence[str]
    patterns: Mapping[str, str]
    """For each value, in the order in which the agent gives them."""
    confirm: bool

    @property
    def usage(self) -> str:
        return ": ".join(filter(None, [self.name, "; ".join(name.upper() for name in self.patterns)]))

    def action(self, given: str) -> Action:
        parts = [part.strip() for part in given.split(";", len(self.patterns) - 1)] if given.strip() else []
        if len(parts) != len(self.patterns):
            raise BadValues(f"write it as `{self.usage}`")
        values = dict(zip(self.patterns, parts, strict=True))
        for name, value in values.items():
            plain = value.isprintable() and len(value) <= MAX_VALUE_CHARS and not value.startswith("-")
            if not (plain and value.strip(".") and re.fullmatch(self.patterns[name], value)):
                raise BadValues(f"{name.upper()} must match `{self.patterns[name]}`, and not start with a dash")
        if self.link:
            return Action("link", text=_SLOT.sub(lambda slot: quote(values[slot[1].lower()], safe=""), self.link))
        words = [_SLOT.sub(lambda slot: values[slot[1].lower()], word) for word in self.command]
        return Action("command", text=json.dumps(words, ensure_ascii=False))

    def concern(self, action: Action) -> str | None:
        if deed := deed_of(f"{self.name} {unquote(action.text)}"):
            return f"the shortcut `{self.name}` may {deed}"
        return f"the shortcut `{self.name}` is marked for confirmation" if self.confirm else None


def find_shortcut(shortcuts: Sequence[Shortcut], action: Action) -> tuple[Shortcut, str] | None:
    """The agent opens a shortcut as it would an app, so that no model needs a new action. Its values follow a colon."""
    name, _, given = action.text.partition(":")
    named = (each for each in shortcuts if action.kind in ("open", "link") and each.name == name.strip().lower())
    return next(((each, given) for each in named), None)


def describe_shortcuts(shortcuts: Sequence[Shortcut], profile: AgentProfile) -> str:
    """As advice for the agent."""
    if not shortcuts:
        return ""
    try:
        example = write_action(profile, Action("open", text=shortcuts[0].usage), Screen(b"", 1000, 1000))
    except Unreadable:
        raise InputError(
            f"gui.profile={profile.name} has no action that opens an app, by which shortcuts are taken; "
            "extend it with one of `kind: open`, or leave --shortcuts out"
        ) from None
    heading = "Where one of these shortcuts does the job, open it as you would an app, with values for the capitals:"
    return "\n".join([heading, *(f"- `{each.usage}` {each.about}" for each in shortcuts), f"For example:\n{example}"])


def read_shortcuts(path: Path) -> list[Shortcut]:
    top = strict_table(path, "the file", read_plain_yaml(path), ("version", "shortcuts"))
    require(count(path, top, "version", VERSION) <= VERSION, f"{path} has a later format version; upgrade Clawtree")
    entries = table(path, "`shortcuts`", top.get("shortcuts"))
    require(entries, f"{path} lists no shortcuts; add some under `shortcuts:`, or leave --shortcuts out")
    return [_read(f"{path}, shortcut `{name}`", name, entry) for name, entry in entries.items()]


def _read(where: str, name: str, entry: Any) -> Shortcut:
    fields = strict_table(where, "it", entry, ("about", "link", "command", "values", "confirm"))
    require(re.fullmatch(r"[\w-]+", name), f"{where}: a name has only letters, digits and dashes; rename it")
    require(("link" in fields) != ("command" in fields), f"{where} needs either `link` or `command`; give one")
    link = text(where, fields, "link", "a URL").strip() if "link" in fields else ""
    command = texts(where, fields, "command")
    slots = dict.fromkeys((slot.lower() for word in (link, *command) for slot in _SLOT.findall(word)), ".+")
    if link:
        require(_FIXED_TARGET.match(link), f"{where}: the link must start with a fixed scheme and host; write them out")
    else:
        listed = command and isinstance(fields["command"], list) and not _SLOT.search(command[0])
        require(listed, f"{where}: `command` is a list that starts with a fixed program, as in [svc, wifi, enable]")
        interprets = any(_INTERPRETER.fullmatch(posixpath.basename(word)) for word in command)
        require(not (slots and interprets), f"{where} would run the agent's values as code; call the program itself")
    patterns = strict_table(where, "`values`", fields.get("values"), list(slots) or ["none"])
    for slot in patterns:
        require(slot in slots and _compiles(patterns[slot]), f"{where}: `{slot}` is no regular expression; correct it")
    confirm = chosen(f"{where}: confirm", str(fields.get("confirm", "false")), ("true", "false", "yes", "no"))
    about = text(where, fields, "about", "what it does").strip()
    return Shortcut(name, about, link, command, slots | patterns, confirm in ("true", "yes"))


def _compiles(pattern: Any) -> bool:
    try:
        return bool(re.compile(pattern))
    except (re.error, TypeError):
        return False
