"""The allow list: commands and deep links that the agent may take in place of the screen."""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from clawtree.assistant.safety.vocabulary import sensitive_effect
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
    """The agent gave wrong values for a shortcut. The message is worded for the agent."""


@dataclass(frozen=True)
class Shortcut:
    """One command or deep link of the allow list, with slots for the agent's values."""

    name: str
    about: str
    link: str
    command: Sequence[str]
    patterns: Mapping[str, str]
    """The regular expression for each value, in the order in which the agent gives them."""
    confirm: bool

    @property
    def usage(self) -> str:
        """The form in which the agent writes it, such as `navigate: PLACE`."""
        return ": ".join(filter(None, [self.name, "; ".join(name.upper() for name in self.patterns)]))

    def action(self, given: str) -> Action:
        """Fill in the agent's values, which `;` separates.

        A value becomes one argument, or is percent-encoded, and never starts with a dash. So it cannot choose the
        program or the host, or reach a shell.
        """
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
        argv = [_SLOT.sub(lambda slot: values[slot[1].lower()], word) for word in self.command]
        return Action("command", text=json.dumps(argv, ensure_ascii=False))

    def concern(self, action: Action) -> str | None:
        """Return why the user must be asked first, if so."""
        if effect := sensitive_effect(f"{self.name} {unquote(action.text)}"):
            return f"the shortcut `{self.name}` may {effect}"
        if self.confirm:
            return f"the shortcut `{self.name}` is marked for confirmation"
        return None


def find_shortcut(shortcuts: Sequence[Shortcut], action: Action) -> tuple[Shortcut, str] | None:
    """Return the shortcut that an action names, with the values after its colon.

    The agent opens a shortcut as it would an app, so that no model needs a new action.
    """
    name, _, given = action.text.partition(":")
    named = (each for each in shortcuts if action.kind in ("open", "link") and each.name == name.strip().lower())
    return next(((each, given) for each in named), None)


def describe_shortcuts(shortcuts: Sequence[Shortcut], profile: AgentProfile) -> str:
    """Return the list of shortcuts as advice for the agent, with an example in its own syntax."""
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
    return Shortcut(
        name=name,
        about=about,
        link=link,
        command=command,
        patterns=slots | patterns,
        confirm=confirm in ("true", "yes"),
    )


def _compiles(pattern: Any) -> bool:
    try:
        return bool(re.compile(pattern))
    except (re.error, TypeError):
        return False
