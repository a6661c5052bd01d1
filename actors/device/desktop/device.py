"""A Linux desktop on Xvfb, with a file manager and a terminal in a sandbox. The verifier reads only its files."""

import asyncio
import io
import json
import logging
import os
import shutil
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from clawtree.actors.device.catalogue import DeviceBackEnd
from clawtree.actors.device.desktop.display import SIZE, DesktopSandboxes, Display
from clawtree.actors.device.desktop.xdotool import refusal, xdotool_words
from clawtree.actors.device.settings import DeviceSettings
from clawtree.actors.sandbox import live_files
from clawtree.actors.sandbox.selection import require_kind
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.bench.gui_tasks.apps.verifier import Snapshot, Verifier
from clawtree.bench.gui_tasks.desktop.tasks import FILE_MANAGER
from clawtree.core.devices import Action, DeviceTask, Effect, Element, Outcome, Screen
from clawtree.core.errors import Fault, require
from clawtree.core.sandboxing import PATH, PYTHON, Command, Exit, File
from clawtree.core.storage.images import image_hash

_FILE_MANAGER_AT = (20, 20)
_TERMINAL = Element("Terminal", (450, 20, 1250, 780))
_BOXES = "boxes.json"
_XTERM = "xterm -fa 'DejaVu Sans Mono' -fs 12 -b 0 -xrm '*allowWindowOps: false'"
_SESSION = f"""
keep() {{ while :; do {_XTERM} "$@"; sleep 0.5; done; }}
keep -geometry 40x40+{_FILE_MANAGER_AT[0]}+{_FILE_MANAGER_AT[1]} -bg '#f2f3f7' -fg black \\
  -e {PYTHON} -I /opt/files/main.py /tmp/{_BOXES} &
keep -geometry 80x40+{_TERMINAL.box[0]}+{_TERMINAL.box[1]} -bg '#1b1f2a' -fg white -e bash
"""
_BASHRC = File(b"PS1='\\w\\$ '; PROMPT_COMMAND='unset PROMPT_COMMAND; : > /tmp/ready'\n")
_QUIET_S = 0.15
_LONGEST_SETTLE_S = 10
_MAX_BYTES = 8 << 20

log = logging.getLogger(__name__)


class Desktops:
    """The `DeviceSource` of one node's desktops."""

    capacity = None

    def __init__(self, settings: DeviceSettings) -> None:
        for program in ("Xvfb", "xdotool", "xterm", "bwrap"):
            found = shutil.which(program, path=None if program == "bwrap" else PATH)
            require(found, f"a desktop needs {program}; run `python -m clawtree.cli.provision gui`")
        self._settings = settings
        self._sandboxes: DesktopSandboxes | None = None

    async def start(self, slot: int) -> "Desktop":
        await require_kind("bubblewrap")
        self._sandboxes = self._sandboxes or DesktopSandboxes(SandboxSettings())
        desktop = Desktop(self._sandboxes, self._settings)
        try:
            await desktop.open(DeviceTask("desktop"))
        except BaseException:
            await desktop.close()
            raise
        return desktop

    async def close(self) -> None:
        sandboxes = self._sandboxes
        self._sandboxes = None
        if sandboxes:
            await sandboxes.close()


class Desktop:
    """A `Device` that is an X display and a sandbox for the agent's programs.

    A session is the pair of xterms, one with the file manager and one with a shell. There is no window manager, so keys
    go to the window under the pointer. An agent that passes a sandbox limit scores 0.
    """

    def __init__(self, sandboxes: DesktopSandboxes, settings: DeviceSettings) -> None:
        self._sandboxes = sandboxes
        self._settings = settings
        self._display = Display(sandboxes, settings.timeout_s)
        self._sandbox_id = ""
        self._limit_passed = ""
        self._session: asyncio.Task[Exit] | None = None
        self._task = DeviceTask("desktop")
        self._verifier: Verifier | None = None

    async def reset(self, task: DeviceTask) -> str:
        self._task = task
        self._verifier = None
        if task.setup or task.files:
            await self.close()
            await self.open(task)
        return ""

    async def open(self, task: DeviceTask) -> None:
        async with self._deadline("the desktop's start"):
            await self._display.start()
            self._sandbox_id = await self._sandboxes.create("/workspace", task.files)
            self._limit_passed = ""
            if "goal" in task.setup:
                self._verifier = Verifier(task.setup["goal"], task.setup.get("changes"), await self._snapshot())
            await self._ensure_session()

    async def observe(self) -> Screen:
        async with self._deadline("a screenshot"):
            await self._ensure_session()
            png = io.BytesIO()
            await asyncio.to_thread(lambda: self._display.grab().save(png, "PNG", compress_level=3))
            await self._display.xdotool("getmouselocation")  # A dead server leaves its last frame behind.
            state = image_hash(png.getvalue() + (await self._sandboxes.digest(self._sandbox_id)).encode())
        return Screen(png.getvalue(), *SIZE, state=state, app="desktop")

    async def act(self, action: Action) -> Effect:
        if refused := refusal(action):
            return Effect(refused=refused)
        async with self._deadline(f"the action {action.kind}"):
            await self._ensure_session()
            if action.kind == "type":
                await self._display.type(action.text)
            elif action.kind == "wait":
                await asyncio.sleep(1)
            else:
                await self._display.xdotool(*xdotool_words(action))
            await self._settle()
            await self._ensure_session()
        return Effect(done=bool(self._limit_passed))

    async def health(self) -> bool:
        with suppress(Fault):
            return bool(await self._display.xdotool("getmouselocation"))
        return False

    async def score(self, ending: Action | None) -> Outcome | None:
        """End all of the agent's processes, and then verify the files. A later action finds new windows."""
        if not self._verifier:
            return None
        async with self._deadline("the verifier"):
            self._display.require_running()
            await self._end_session()
            if self._limit_passed:
                return Outcome(0.0, detail=f"the agent passed the sandbox's limit on {self._limit_passed}")
            answer = ending.text if ending and ending.kind == "answer" else None
            return self._verifier.score(await self._snapshot(), answer)

    async def elements(self) -> Sequence[Element]:
        async with self._deadline("listing the elements"):
            await self._ensure_session()
        found = [_TERMINAL]
        (left, top) = _FILE_MANAGER_AT
        with suppress(ValueError, TypeError):  # The agent can write to that file.
            for text, (x0, y0, x1, y1) in json.loads(self._session_file(_BOXES) or b""):
                found.append(Element(str(text), (int(x0) + left, int(y0) + top, int(x1) + left, int(y1) + top)))
        return [element for element in found if element.text]

    async def solve(self) -> Sequence[Action] | None:
        if "solution" not in self._task.setup:
            return None
        taken: list[Action] = []
        for step in self._task.setup["solution"]:
            if step["action"] == "finish":
                return [*taken, Action("answer", text=step["answer"])]
            if step["action"] == "tap":
                box = next((each.box for each in await self.elements() if each.text == step["id"]), None)
                if box is None:
                    raise Fault("device", f"the solution needs `{step['id']}`, which the screen does not offer")
                taken.append(Action("click", ((box[0] + box[2]) // 2, (box[1] + box[3]) // 2)))
            elif "text" in step:
                taken.append(Action("type", text=step["text"]))
            else:
                taken.append(Action("button", text="enter"))
            await self.act(taken[-1])
        return [*taken, Action("finish", text="success")]

    async def close(self) -> None:
        with suppress(Fault):
            await self._end_session()
        await self._sandboxes.destroy(self._sandbox_id)
        await self._display.close()

    async def _ensure_session(self) -> None:
        """Start the windows if they are not running, unless the agent has passed a sandbox limit."""
        if self._session and self._session.done():
            await self._end_session()
        if self._session or self._limit_passed:
            return
        for name in ("ready", _BOXES):
            with suppress(OSError):
                live_files.edit(self._sandboxes.folder(self._sandbox_id) / "root/tmp", [name], {})
        fonts = {path: path for path in ("/etc/fonts", "/var/cache/fontconfig") if os.path.isdir(path)}
        command = Command(
            ["sh", "-c", _SESSION],
            {"DISPLAY": ":0"},
            home={".bashrc": _BASHRC},
            folders={"/opt/files": {"main.py": File(FILE_MANAGER.read_bytes())}},
            mounts=self._display.socket | fonts,
        )
        log.debug("Starting the desktop's windows in sandbox %s", self._sandbox_id)
        self._session = asyncio.create_task(self._sandboxes.run(self._sandbox_id, command))
        while self._session_file("ready") is None or self._session_file(_BOXES) is None:
            if self._session.done():
                raise Fault("device", f"the desktop did not start: {self._session.result().stderr[-300:]}")
            await asyncio.sleep(0.03)
        await self._settle()

    async def _end_session(self) -> None:
        session = self._session
        self._session = None
        if session:
            await self._sandboxes.interrupt(self._sandbox_id)
            limit = (await session).limit
            self._limit_passed = limit if limit and limit != "time" else ""

    async def _settle(self) -> None:
        """Wait until no program has run, and no pixel has changed, for a moment."""
        await asyncio.sleep(self._settings.settle_s or 0)
        began = time.monotonic()
        quiet_since = began
        shown = b""
        quiet_polls = 0
        while time.monotonic() < began + _LONGEST_SETTLE_S:
            if quiet_polls >= 3 and time.monotonic() >= quiet_since + _QUIET_S:
                return
            await asyncio.sleep(0.04)
            busy = any(map(self._sandboxes.busy, (self._sandbox_id, self._display.sandbox_id)))
            frame = self._display.frame()
            quiet_polls += 1
            if busy or frame != shown:
                shown = frame
                quiet_since = time.monotonic()
                quiet_polls = 0

    async def _snapshot(self) -> Snapshot:
        files, unread = await self._sandboxes.collect(self._sandbox_id, _MAX_BYTES)
        texts = {
            name: file.data.decode(errors="replace").strip() if file and not file.link else None
            for name, file in files.items()
        }
        entries = sorted((texts | dict.fromkeys(unread)).items())
        return Snapshot({"files": [{"id": name, "text": text} for name, text in entries]})

    def _session_file(self, name: str) -> bytes | None:
        """Return a file that the session's programs leave in its /tmp, or `None` if it is not there."""
        with suppress(OSError):
            file = live_files.peek(self._sandboxes.folder(self._sandbox_id) / "root/tmp", [name], 1 << 16).get(name)
            return file.data if file else None
        return None

    @asynccontextmanager
    async def _deadline(self, doing: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._settings.timeout_s):
                yield
        except TimeoutError:
            raise Fault("device", f"{doing} took over {self._settings.timeout_s:g} s") from None
        except Fault as fault:
            raise Fault("device", fault.detail) from None


def source(settings: DeviceSettings) -> Desktops:
    return Desktops(settings)


BACK_END = DeviceBackEnd(source, per_node=True)
