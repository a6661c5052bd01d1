"""A stage while it is planned, and the instructions that change only its configuration."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from clawtree.actors.sandbox.images.builder.graph import Node
from clawtree.actors.sandbox.images.image import Config, shell_of, variables_of
from clawtree.core.errors import require
from clawtree.core.reading.dockerfile import Instruction
from clawtree.core.reading.dockerfile_words import expand, split_words

_DURATION = r"(\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h)"
_NANOSECONDS = {"ns": 1, "us": 1e3, "µs": 1e3, "ms": 1e6, "s": 1e9, "m": 60e9, "h": 3600e9}


@dataclass
class StageState:
    """A stage after some of its instructions."""

    node: Node
    config: Config
    variables: dict[str, str]
    """The values of ENV and ARG together."""
    escape: str
    has_own_command: bool = False

    def expand(self, word: str) -> str:
        return expand(word, self.variables, self.escape)

    def paths(self, instruction: Instruction) -> list[str]:
        """Return an instruction's words, in JSON or plain form, with their variables filled in."""
        return [self.expand(word) for word in instruction.json_words() or split_words(instruction.arguments)]

    def argv(self, instruction: Instruction) -> list[str]:
        words = instruction.json_words()
        if words is None and instruction.arguments:
            return [*shell_of(self.config), instruction.arguments]
        return words or []


def declared_args(
    instruction: Instruction, known: Mapping[str, str], given: Mapping[str, str], outer: Mapping[str, str], escape: str
) -> dict[str, str]:
    """Return the values of an ARG: those `given` to the build, else its defaults, else those of `outer` ARGs."""
    values: dict[str, str] = {}
    for word in split_words(instruction.arguments, escape):
        name, has_default, default = word.partition("=")
        if name in given:
            values[name] = given[name]
        elif has_default:
            values[name] = expand(default, {**known, **values}, escape)
        elif name in outer:
            values[name] = outer[name]
    return values


def _env(stage: StageState, instruction: Instruction) -> None:
    words = split_words(instruction.arguments, stage.escape)
    if "=" in words[0]:
        require(all(word.find("=") > 0 for word in words), "each word of this ENV must be NAME=VALUE; quote its spaces")
        pairs = [word.split("=", 1) for word in words]
    else:
        require(len(words) > 1, "this ENV has no value; write it as NAME=VALUE")
        pairs = [instruction.arguments.split(None, 1)]
    values = {stage.expand(name): stage.expand(value) for name, value in pairs}
    stage.variables |= values
    stage.config["Env"] = [f"{name}={value}" for name, value in (variables_of(stage.config) | values).items()]


def _user(stage: StageState, instruction: Instruction) -> None:
    stage.config["User"] = stage.expand(instruction.arguments)


def _shell(stage: StageState, instruction: Instruction) -> None:
    require(instruction.json_words(), 'SHELL takes a JSON list; write it as ["/bin/bash", "-c"]')
    stage.config["Shell"] = instruction.json_words()


def _command(stage: StageState, instruction: Instruction) -> None:
    stage.config["Cmd"] = stage.argv(instruction)
    stage.has_own_command = True


def _entrypoint(stage: StageState, instruction: Instruction) -> None:
    stage.config["Entrypoint"] = stage.argv(instruction)
    if not stage.has_own_command:
        stage.config["Cmd"] = []


def _volume(stage: StageState, instruction: Instruction) -> None:
    stage.config["Volumes"] = (stage.config.get("Volumes") or {}) | {path: {} for path in stage.paths(instruction)}


def _health_check(stage: StageState, instruction: Instruction) -> None:
    form, *rest = instruction.arguments.split(None, 1)
    if form.upper() == "NONE":
        stage.config["Healthcheck"] = {"Test": ["NONE"]}
        return
    require(form.upper() == "CMD" and rest, "write it as HEALTHCHECK CMD COMMAND, or HEALTHCHECK NONE")
    words = Instruction(instruction.where, "CMD", rest[0]).json_words()
    check: Config = {"Test": ["CMD", *words] if words else ["CMD-SHELL", *rest]}
    for flag, value in instruction.flags:
        if flag == "retries":
            require(value.isdecimal(), f"--retries={value} is no count; correct it")
            check["Retries"] = int(value)
        else:
            check[flag.title().replace("-", "")] = _nanoseconds(value)
    stage.config["Healthcheck"] = check


def _nanoseconds(duration: str) -> int:
    require(re.fullmatch(f"0|(?:{_DURATION})+", duration), f"{duration} is no duration; write it as 30s or 1m30s")
    return int(sum(float(number) * _NANOSECONDS[unit] for number, unit in re.findall(_DURATION, duration)))


def _on_build(stage: StageState, instruction: Instruction) -> None:
    documents = "".join(f"\n{heredoc.text}{heredoc.name}" for heredoc in instruction.heredocs)
    stage.config["OnBuild"] = [*(stage.config.get("OnBuild") or []), instruction.arguments + documents]


def _without_effect(stage: StageState, instruction: Instruction) -> None:
    """A sandbox publishes no port, reads no label, and is killed rather than stopped."""


CONFIGURING: dict[str, Callable[[StageState, Instruction], None]] = {
    "ENV": _env,
    "USER": _user,
    "SHELL": _shell,
    "CMD": _command,
    "ENTRYPOINT": _entrypoint,
    "VOLUME": _volume,
    "HEALTHCHECK": _health_check,
    "ONBUILD": _on_build,
    **dict.fromkeys(("EXPOSE", "LABEL", "MAINTAINER", "STOPSIGNAL"), _without_effect),
}
