"""A Dockerfile's syntax, BuildKit's included: stages, instructions, flags and here-documents."""

import json
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from clawtree.core.errors import InputError, require
from clawtree.core.reading.dockerfile_words import split_words

_FLAGS = {
    "FROM": {"platform"},
    "RUN": {"mount", "network", "security", "device"},
    "COPY": {"from", "chown", "chmod", "link", "parents", "exclude"},
    "ADD": {"chown", "chmod", "link", "exclude", "checksum", "keep-git-dir", "unpack"},
    "HEALTHCHECK": {"interval", "timeout", "start-period", "start-interval", "retries"},
}
_NAMES = {*_FLAGS, "ARG", "CMD", "ENTRYPOINT", "ENV", "EXPOSE", "LABEL", "MAINTAINER", "ONBUILD", "SHELL"}
_NAMES |= {"STOPSIGNAL", "USER", "VOLUME", "WORKDIR"}
_WITH_HEREDOCS = ("RUN", "COPY", "ADD")
_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(.+?)\s*", re.IGNORECASE)
_HEREDOC = re.compile(r"\d*<<(-?)([^<]*)")

_Lines = deque[tuple[int, str]]
"""The numbered lines that are still to be read."""


@dataclass(frozen=True)
class Heredoc:
    """A here-document, such as the one that `<<-"EOF"` opens."""

    name: str
    text: str
    """The lines, without their leading tabs if it was opened with `<<-`."""
    quoted: bool
    """Whether its name was in quotes, so that its variables stay as they are."""


@dataclass(frozen=True)
class Instruction:
    """One instruction, with its continued lines joined."""

    where: str
    name: str
    """The keyword, in capitals."""
    arguments: str
    """All that follows its flags."""
    flags: tuple[tuple[str, str], ...] = ()
    """Each flag's name and value, in order. One without a value has `true`."""
    heredocs: tuple[Heredoc, ...] = ()

    def flag(self, name: str) -> str:
        """Return a flag's value, which is empty if the flag is not given."""
        return dict(self.flags).get(name, "")

    def json_words(self) -> list[str] | None:
        """Return the arguments if they are in the JSON form, a list of strings. Docker ignores what follows it."""
        try:
            words, _ = json.JSONDecoder().raw_decode(self.arguments)
        except (ValueError, RecursionError):
            return None
        if isinstance(words, list) and all(isinstance(word, str) for word in words):
            return words
        return None


@dataclass(frozen=True)
class Stage:
    """A FROM, and the instructions up to the next."""

    start: Instruction
    base: str
    """The image or earlier stage that it builds on, with its variables not yet filled in."""
    name: str
    """The name after AS in lower case, or an empty one."""
    instructions: list[Instruction] = field(default_factory=list)


@dataclass(frozen=True)
class Dockerfile:
    """A parsed Dockerfile, which has at least one stage."""

    escape: str
    instructions: list[Instruction]
    global_args: list[Instruction]
    """The ARGs before the first FROM."""
    stages: list[Stage]


def parse(text: str, origin: str = "Dockerfile") -> Dockerfile:
    """Parse a Dockerfile, or raise an `InputError` that names `origin` and the line."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    escape = _escape_character(text, origin)
    instructions = read_instructions(text, origin, escape)
    global_args = []
    stages: list[Stage] = []
    for instruction in instructions:
        if instruction.name == "FROM":
            stages.append(_stage(instruction))
        elif stages:
            stages[-1].instructions.append(instruction)
        else:
            global_args.append(instruction)
    require(stages, f"{origin} has no FROM; start it with the image to build on")
    for instruction in global_args:
        require(instruction.name == "ARG", f"{instruction.where}: only ARG may come before FROM; move it down")
    return Dockerfile(escape, instructions, global_args, stages)


def read_instructions(text: str, origin: str, escape: str = "\\") -> list[Instruction]:
    """Return the instructions of a part of a Dockerfile, such as an ONBUILD trigger."""
    lines = deque(enumerate(text.split("\n"), 1))
    continued = re.compile(rf"{re.escape(escape)}[ \t]*$")
    instructions = []
    for number, line in _meaningful(lines):
        parts = [line]
        while continued.search(parts[-1]):
            parts[-1] = continued.sub("", parts[-1])
            parts.append(next(_meaningful(lines), (0, ""))[1])
        if joined := "".join(parts).strip():
            instructions.append(_instruction(joined, f"{origin}, line {number}", lines))
    return instructions


def _meaningful(lines: _Lines) -> Iterator[tuple[int, str]]:
    """Take lines, and yield those that are neither blank nor comments. Those do not end a continued instruction."""
    while lines:
        number, line = lines.popleft()
        if line.strip() and not line.lstrip().startswith("#"):
            yield number, line


def _escape_character(text: str, origin: str) -> str:
    for line in text.split("\n"):
        directive = _DIRECTIVE.fullmatch(line)
        if not directive:
            break
        if directive[1].lower() == "escape":
            require(directive[2] in ("\\", "`"), f"{origin}: its escape is {directive[2]}; use \\ or `")
            return directive[2]
    return "\\"


def _instruction(line: str, where: str, following: _Lines) -> Instruction:
    keyword, *rest = line.split(None, 1)
    name = keyword.upper()
    require(name in _NAMES, f"{where}: {name[:60]} is no Dockerfile instruction; correct it")
    arguments = "".join(rest)
    flags = []
    while name in _FLAGS and arguments.startswith("--"):
        word = split_words(arguments)[0]
        arguments = arguments.removeprefix(word).lstrip()
        if word == "--":
            break
        flag, has_value, value = word[2:].partition("=")
        require(flag in _FLAGS[name], f"{where}: {name} has no flag --{flag}; correct it")
        flags.append((flag, value if has_value else "true"))
    require(arguments or name in ("CMD", "ENTRYPOINT"), f"{where}: {name} lacks its arguments; add them")

    instruction = Instruction(where, name, arguments, tuple(flags))
    is_trigger = name == "ONBUILD" and arguments.split()[0].upper() in _WITH_HEREDOCS
    if (name in _WITH_HEREDOCS or is_trigger) and instruction.json_words() is None:
        return Instruction(where, name, arguments, tuple(flags), tuple(_heredocs(arguments, where, following)))
    return instruction


def _heredocs(arguments: str, where: str, following: _Lines) -> Iterator[Heredoc]:
    """Yield the here-documents that an instruction opens, and take their lines from those that follow it."""
    words = iter(split_words(arguments))
    for word in words:
        opening = _HEREDOC.fullmatch(word)
        if not opening:
            continue
        marker = opening[2] or next(words, "")
        name = re.sub(r"""["'\\]""", "", marker)
        indent = "\t" if opening[1] else ""
        length = next((count for count, (_, line) in enumerate(following) if line.lstrip(indent) == name), None)
        if length is None and not opening[2]:  # It is a shift, or the shell's own.
            continue
        if length is None:
            raise InputError(f"{where}: its here-document never ends; add a line with only {name}")
        *body, _ = (following.popleft()[1].lstrip(indent) for _ in range(length + 1))
        yield Heredoc(name, "".join(f"{line}\n" for line in body), quoted=name != marker)


def _stage(start: Instruction) -> Stage:
    base, *rest = start.arguments.split()
    is_named = len(rest) == 2 and rest[0].upper() == "AS"
    require(is_named or not rest, f"{start.where}: write it as FROM IMAGE, or FROM IMAGE AS NAME")
    return Stage(start, base, rest[1].lower() if is_named else "")
