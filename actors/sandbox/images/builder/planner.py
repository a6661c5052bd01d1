"""From a Dockerfile to the graph of its build. Planning pulls the base images, and runs nothing."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from clawtree.actors.sandbox.images.builder import actions
from clawtree.actors.sandbox.images.builder.configuration import CONFIGURING, StageState, declared_args
from clawtree.actors.sandbox.images.builder.context import without_ignored
from clawtree.actors.sandbox.images.builder.graph import Base, Node, derive
from clawtree.actors.sandbox.images.image import DEFAULT_PATH, variables_of
from clawtree.actors.sandbox.images.index import Entry
from clawtree.actors.sandbox.images.sources.names import node_platform
from clawtree.core.errors import InputError, require
from clawtree.core.reading.dockerfile import Instruction, parse, read_instructions
from clawtree.core.reading.dockerfile_words import expand
from clawtree.core.sandboxing import Environment, Files

Pull = Callable[[str, str], Awaitable[Entry]]
"""Return the base image of a name and a platform."""

_ACTING = {
    "RUN": actions.run_actions,
    "COPY": actions.copy_actions,
    "ADD": actions.copy_actions,
    "WORKDIR": actions.workdir_actions,
}


class Planner:
    """The plan of one build. As in BuildKit, a stage that the target does not need is left out."""

    def __init__(self, environment: Environment, pull: Pull) -> None:
        file = environment.build.get("Dockerfile")
        require(file, "its context has no Dockerfile; add one")
        assert file
        self._dockerfile = parse(file.data.decode(errors="replace"))
        self._context = without_ignored(environment.build)
        self._given = environment.build_args
        self._target = environment.build_target
        self._pull = pull
        self._planned: dict[int, StageState] = {}
        self._begun: set[int] = set()
        self._global_args = {name: self._given.get(name, value) for name, value in _platform_args().items()}
        for instruction in self._dockerfile.global_args:
            with _located(instruction):
                self._global_args |= self._declared(instruction, self._global_args)

    async def plan(self) -> StageState:
        """Return the target stage, or raise `InputError` for a mistake in the Dockerfile."""
        number = len(self._dockerfile.stages) - 1
        if self._target:
            found = self._number(self._target)
            require(found is not None, f"its Dockerfile has no stage {self._target}; correct the target")
            number = found or 0
        return await self._stage(number)

    async def _stage(self, number: int) -> StageState:
        if number in self._planned:
            return self._planned[number]
        stage = self._dockerfile.stages[number]
        require(number not in self._begun, f"{stage.start.where}: this stage needs itself; remove the cycle")
        self._begun.add(number)
        state = await self._start(number)
        triggers = "\n".join(state.config.pop("OnBuild", None) or [])
        for instruction in [*read_instructions(triggers, f"{stage.start.where}: ONBUILD"), *stage.instructions]:
            await self._apply(state, instruction)
        self._planned[number] = state
        return state

    async def _start(self, number: int) -> StageState:
        stage = self._dockerfile.stages[number]
        escape = self._dockerfile.escape
        with _located(stage.start):
            name = expand(stage.base, self._global_args, escape)
            platform = expand(stage.start.flag("platform"), self._global_args, escape) or node_platform()
        earlier = self._number(name)
        if earlier is not None and earlier < number:
            parent = await self._stage(earlier)
            return StageState(parent.node, copy.deepcopy(parent.config), dict(parent.variables), escape)
        entry = await self._pull(name, platform)
        config = copy.deepcopy(entry.data["config"])
        if "PATH" not in variables_of(config):
            config["Env"] = [*(config.get("Env") or []), f"PATH={DEFAULT_PATH}"]
        return StageState(Base(entry), config, variables_of(config), escape)

    async def _apply(self, state: StageState, instruction: Instruction) -> None:
        with _located(instruction):
            if instruction.name == "ARG":
                state.variables |= self._declared(instruction, state.variables)
                return
            if instruction.name in CONFIGURING:
                return CONFIGURING[instruction.name](state, instruction)
            require(instruction.name in _ACTING, f"ONBUILD cannot hold {instruction.name}; remove it")
            names = actions.origin_names(state, instruction)
        origins: dict[str, Node | Files] = {name: await self._origin(name) for name in names}
        origins[""] = self._context
        await asyncio.to_thread(_act, state, instruction, origins)  # It hashes files.

    async def _origin(self, name: str) -> Node:
        number = int(name) if name.isdecimal() else self._number(name)
        if number is None:
            return Base(await self._pull(name, node_platform()))
        require(number < len(self._dockerfile.stages), f"its Dockerfile has no stage {name}; correct --from")
        return (await self._stage(number)).node

    def _number(self, name: str) -> int | None:
        numbers = {stage.name: number for number, stage in enumerate(self._dockerfile.stages) if stage.name}
        return numbers.get(name.lower())

    def _declared(self, instruction: Instruction, known: dict[str, str]) -> dict[str, str]:
        return declared_args(instruction, known, self._given, self._global_args, self._dockerfile.escape)


def _act(state: StageState, instruction: Instruction, origins: actions.Origins) -> None:
    with _located(instruction):
        for action in _ACTING[instruction.name](state, instruction, origins):
            state.node = derive(state.node, action, instruction)


@contextmanager
def _located(instruction: Instruction) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{instruction.where}: {error}") from None


def _platform_args() -> dict[str, str]:
    system, architecture = node_platform().split("/")
    values = {"PLATFORM": node_platform(), "OS": system, "ARCH": architecture, "VARIANT": ""}
    return {side + name: value for side in ("BUILD", "TARGET") for name, value in values.items()}
