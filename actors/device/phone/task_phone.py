"""A phone that carries out the reset, verifier and reference solution of a task from `bench.gui_tasks.phone`."""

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
FIRST_SHELL_ERROR = 126
"""The lowest exit code which means that a command was not found, could not start or was killed."""

Step = Mapping[str, Any]


class TaskPhone(Phone):
    """The base class of Android, HarmonyOS and iOS, which adds the steps and checks of phone tasks to `Phone`."""

    def __init__(self, name: str, settings: DeviceSettings) -> None:
        super().__init__(settings)
        self.name = name
        self._setup: Step = {}
        self._installed: list[str] = []

    async def reset(self, task: DeviceTask) -> str:
        self._setup = task.setup
        self._size = None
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
        self._trees.invalidate()
        if task.setup.get("reset"):
            await asyncio.sleep(self._settle_s)
        return ""

    async def score(self, ending: Action | None) -> Outcome | None:
        """Score 1 if every check passes, and otherwise 0, so that a check which holds from the start pays nothing.

        The verifier fails if a check's command cannot run, if a check fails and the phone then proves unhealthy, or if
        a `screen` check would decide and the screen has no UI tree, as under a video.
        """
        if not (checks := self._setup.get("checks")):
            return None
        self._trees.invalidate()
        on_screen = [check for check in checks if "screen" in check]
        passed = {check["name"]: float(await self._passes(check, ending)) for check in checks if check not in on_screen}
        labels = set()
        try:
            if on_screen:
                labels = {_normalised(element.text) for element in await self.elements()}
        except Fault:
            # An agent that has failed another check must not escape its score on a screen without a tree.
            if all(passed.values()):
                raise
        passed |= {check["name"]: float(_normalised(check["screen"]) in labels) for check in on_screen}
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
        """Install the apps that the last task did not.

        An earlier task's may have been another version, and do not count.
        """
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
            effect = await self.act(action)
            if effect.refused:
                raise Refused(effect.refused)
        return action

    async def _find(self, label: str) -> Point:
        """Return the centre of the element with this label, waiting a little for it to appear."""
        for _ in range(LABEL_ATTEMPTS):
            for element in await self.elements():
                if _normalised(element.text) == _normalised(label):
                    left, top, right, bottom = element.box
                    return (left + right) // 2, (top + bottom) // 2
            self._trees.invalidate()
            await asyncio.sleep(self._settle_s)
        raise Refused(f"nothing on the screen is labelled `{label}`")

    async def _passes(self, check: Step, ending: Action | None) -> bool:
        if "answer" in check:
            return bool(
                ending and ending.kind == "answer" and _normalised(ending.text) in map(_normalised, check["answer"])
            )
        if "app" in check:
            return bool((await self._display()).app == check["app"])
        code, output = await self._shell(check["run"])
        if code >= FIRST_SHELL_ERROR:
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
        """Run a script, and return its exit code and output. Only a failure's output includes the standard error."""
        raise Refused("this phone runs no commands")

    async def _clear(self, app: str) -> None:
        raise Refused("this phone cannot clear an app's data")

    async def _install(self, package: bytes) -> None:
        raise self.fault("it cannot install apps")

    async def _push(self, data: bytes, path: str) -> None:
        raise self.fault("it cannot take files")


def _point(value: Sequence[int] | None) -> Point | None:
    return (value[0], value[1]) if value else None


def _normalised(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
