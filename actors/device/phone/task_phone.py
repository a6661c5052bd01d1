"""A phone that carries out the tasks of `bench.gui.phone_tasks`: their reset, verifier and reference solution."""

import asyncio
import hashlib
import re
import shlex
import unicodedata
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from clawtree.actors.device.phone.device import Phone
from clawtree.actors.device.refusals import Refused
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import ENDING_KINDS, Action, DeviceTask, Outcome, Point
from clawtree.core.errors import Fault

SCRATCH = "/data/local/tmp/clawtree"
LABEL_ATTEMPTS = 5
NOT_RUN = 126
"""From this exit code up, a command was not found, could not start or was killed."""

Step = Mapping[str, Any]


class TaskPhone(Phone):
    def __init__(self, name: str, settings: DeviceSettings) -> None:
        super().__init__(settings)
        self.name = name
        self._setup: Step = {}
        self._installed: list[str] = []

    async def reset(self, task: DeviceTask) -> str:
        self._setup, self._size = task.setup, None
        files = {name: file.data for name, file in task.files.items() if file}
        await self._wake()
        await self._install_new([files[name] for name in task.setup.get("install", ())])
        for path, name in task.setup.get("push", {}).items():
            await self._push(files[name], path)
        for number, step in enumerate(task.setup.get("reset", ()), 1):
            try:
                await self._reset_step(step)
            except Refused as refusal:
                raise self.fault(f"step {number} of the task's reset failed: {refusal}") from None
        self._trees.outdate()
        if task.setup.get("reset"):
            await asyncio.sleep(self._settle_s)
        return ""

    async def score(self, ending: Action | None) -> Outcome | None:
        """All checks must pass, so that none which holds from the start pays for doing nothing."""
        if not (checks := self._setup.get("checks")):
            return None
        self._trees.outdate()
        on_screen = [check for check in checks if "screen" in check]
        passed = {check["name"]: float(await self._passes(check, ending)) for check in checks if check not in on_screen}
        try:
            labels = {_plain(element.text) for element in await self.elements()} if on_screen else set()
        except Fault:
            if all(passed.values()):
                raise
            labels = set()  # An agent that has failed must not escape its score on a screen without a tree.
        passed |= {check["name"]: float(_plain(check["screen"]) in labels) for check in on_screen}
        failed = [name for name, value in passed.items() if not value]
        if failed and not await self.health():
            raise self.fault("it failed while its verifier ran")
        return Outcome(float(not failed), passed, f"failed: {', '.join(failed)}" if failed else "")

    async def solve(self) -> Sequence[Action] | None:
        actions = []
        for number, step in enumerate(self._setup.get("solution", ()), 1):
            try:
                actions.append(await self._play(step))
            except Refused as refusal:
                raise self.fault(f"step {number} of the reference solution failed: {refusal}") from None
        if actions and actions[-1].kind not in ENDING_KINDS:
            actions.append(Action("finish", text="success"))
        return actions or None

    def fault(self, detail: str) -> Fault:
        return Fault("device", f"phone {self.name}: {detail}"[:1000])

    async def _install_new(self, packages: list[bytes]) -> None:
        """Only the latest task's are known to be there: an earlier one may have been another version of its app."""
        wanted = await asyncio.to_thread(lambda: [hashlib.sha256(data).hexdigest() for data in packages])
        for count, data in enumerate(packages, 1):
            if self._installed[:count] != wanted[:count]:
                await self._install(data)
                self._installed = wanted[:count]

    async def _reset_step(self, step: Step) -> None:
        match step["kind"]:
            case "run":
                code, output = await self._shell(step["text"])
                if code:
                    raise Refused(f"`{step['text']}` exited with {code}: {output}")
            case "stop":
                await self._stop(step["text"])
            case "clear":
                await self._clear(step["text"])
            case _:
                await self._play(step)

    async def _play(self, step: Step) -> Action:
        at = await self._find(step["label"]) if "label" in step else _point(step.get("at"))
        action = Action(step["kind"], at, _point(step.get("to")), step.get("text", ""))
        if action.kind not in ENDING_KINDS:
            if action.at or action.kind == "swipe":
                await self.observe()  # An earlier step may have turned the screen.
            if refusal := (await self.act(action)).refused:
                raise Refused(refusal)
        return action

    async def _find(self, label: str) -> Point:
        for _ in range(LABEL_ATTEMPTS):
            for element in await self.elements():
                if _plain(element.text) == _plain(label):
                    left, top, right, bottom = element.box
                    return (left + right) // 2, (top + bottom) // 2
            self._trees.outdate()
            await asyncio.sleep(self._settle_s)
        raise Refused(f"nothing on the screen is labelled `{label}`")

    async def _passes(self, check: Step, ending: Action | None) -> bool:
        if "answer" in check:
            return bool(ending and ending.kind == "answer" and _plain(ending.text) in map(_plain, check["answer"]))
        if "app" in check:
            return bool((await self._display()).app == check["app"])
        code, output = await self._shell(check["run"])
        if code >= NOT_RUN:
            raise self.fault(f"the check `{check['name']}` could not run (exit code {code}): {output}")
        return bool(
            code == 0
            and output.strip() == check.get("equals", output).strip()
            and check.get("contains", "") in output
            and re.search(check.get("matches", ""), output, re.MULTILINE)
        )

    async def _command(self, argv: list[str]) -> str:
        # With `exec`, the first word is a program, never one of the shell's own such as `eval`.
        code, output = await self._shell(f"exec {shlex.join(argv)} 2>&1")
        return f"exit code {code}\n{output}".strip() if code else output.strip()

    # Primitives

    @abstractmethod
    async def _wake(self) -> None: ...

    @abstractmethod
    async def _stop(self, app: str) -> None: ...

    async def _shell(self, script: str) -> tuple[int, str]:
        """Its exit code and output. Only a failure's output includes the standard error."""
        raise Refused("this phone runs no commands")

    async def _clear(self, app: str) -> None:
        raise Refused("this phone cannot clear an app's data")

    async def _install(self, package: bytes) -> None:
        raise self.fault("it cannot install apps")

    async def _push(self, data: bytes, path: str) -> None:
        raise self.fault("it cannot take files")


def _point(value: Sequence[int] | None) -> Point | None:
    return (value[0], value[1]) if value else None


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
