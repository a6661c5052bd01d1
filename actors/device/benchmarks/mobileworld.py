"""Running MobileWorld servers, each with one emulator. A task's setup is `{"task": NAME}`."""

import asyncio
from contextlib import suppress
from typing import Any

from clawtree.actors.device.addresses import AddressedSource, server_urls
from clawtree.actors.device.benchmarks.verdicts import outcome_of
from clawtree.actors.device.catalogue import DeviceBackEnd
from clawtree.actors.device.phone.device import Display, Phone
from clawtree.actors.device.phone.trees import Tree, android_tree
from clawtree.actors.device.refusals import Refused
from clawtree.actors.device.server import Rejected, Server
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action, DeviceSource, DeviceTask, Outcome, Point
from clawtree.core.errors import Fault

EMULATOR = "emulator-5554"
FILE_NAME = "clawtree"
"""The name of the server's temporary files. Without one, it keeps a new file for each screenshot."""
_TOUCHES = {"click": "click", "double_click": "double_tap", "long_press": "long_press"}
_BUTTONS = {"back": "navigate_back", "home": "navigate_home", "enter": "keyboard_enter"}


def source(settings: DeviceSettings) -> DeviceSource:
    async def connect(url: str) -> MobileWorld:
        server = Server(url, settings.timeout_s)
        await server.call("GET", "/health", timeouts=12)  # Within this request it restarts an emulator that has died.
        server.field(await server.call("POST", "/init", {"device": EMULATOR}), "viewport_size", list)
        return MobileWorld(server, settings)

    return AddressedSource(settings, server_urls(settings, "MobileWorld's server", "http://127.0.0.1:6800"), connect)


class MobileWorld(Phone):
    """A phone behind a MobileWorld server, which supplies the goal, the reset and the score.

    The server does not report a failed touch or key press, so a dead emulator shows only at the next screenshot. It
    restarts a dead emulator when its health is checked.
    """

    SETTLE_S = 2.0
    CHEAP_TREE = False  # On a screen that moves, the server goes on trying for over a minute.

    def __init__(self, server: Server, settings: DeviceSettings) -> None:
        super().__init__(settings)
        self._server = server
        self._task: str | None = None

    async def reset(self, task: DeviceTask) -> str:
        await self.close()
        self._size = None
        self._task = task.setup.get("task")
        if not self._task:
            return ""
        await self._task_request("POST", "init")
        goal = await self._server.call("GET", "/task/goal", task_name=self._task)
        if not (isinstance(goal, str) and goal.strip()):
            raise Fault("device", f"{self._server.name} has no goal for {self._task}")
        await asyncio.sleep(self._settle_s)
        return goal

    async def health(self) -> bool:
        try:
            return bool(self._server.field(await self._server.call("GET", "/health"), "ok", bool))
        except Fault:
            return False

    async def score(self, ending: Action | None) -> Outcome | None:
        if not self._task:
            return None
        if ending and ending.kind == "answer":
            await self._step("answer", text=ending.text)
        reply = await self._task_request("GET", "eval")
        score = self._server.field(reply, "score", int | float)
        return outcome_of({"score": score, "detail": str(reply.get("reason") or "")})

    async def solve(self) -> None:
        return None

    async def close(self) -> None:
        if self._task:
            await self._task_request("POST", "tear_down")
            self._task = None

    async def _task_request(self, method: str, route: str) -> Any:
        body = {"task_name": self._task, "req_device": EMULATOR}
        return await self._server.call(method, f"/task/{route}", body, timeouts=5)

    async def _step(self, kind: str, **fields: Any) -> str:
        """Send an action, and return what adb printed. An empty result is the only sign that adb failed."""
        reply = await self._server.call(
            "POST", "/step", {"device": EMULATOR, "action": {"action_type": kind, **fields}}
        )
        return str(self._server.field(reply, "result", str))

    async def _display(self) -> Display:
        app = (await self._server.call("GET", "/state", device=EMULATOR)).get("current_activity")
        return Display(app.split("\n")[0] if isinstance(app, str) else "")

    async def _screenshot(self) -> bytes:
        reply = await self._server.call("GET", "/screenshot", device=EMULATOR, prefix=FILE_NAME, return_b64="true")
        return self._server.image(reply, "b64_png")

    async def _tree(self, seconds: float | None) -> Tree:
        reply = await self._server.call("GET", "/xml", device=EMULATOR, prefix=FILE_NAME, return_content="true")
        return android_tree(self._server.field(reply, "content", str))

    async def _touch(self, kind: str, at: Point) -> None:
        await self._step(_TOUCHES[kind], x=at[0], y=at[1])

    async def _swipe(self, direction: str, at: Point) -> None:
        """Swipe by the server's own distance, as the benchmark does."""
        await self._step("swipe", direction=direction, x=at[0], y=at[1])

    async def _slide(self, kind: str, start: Point, end: Point) -> None:
        await self._step("drag", start_x=start[0], start_y=start[1], end_x=end[0], end_y=end[1])

    async def _type(self, text: str) -> None:
        if not await self._step("input_text", text=text):
            raise Fault("device", f"{self._server.name} could not type")

    async def _button(self, name: str) -> None:
        if name not in _BUTTONS:
            raise Refused(f"this phone has no {name} button")
        await self._step(_BUTTONS[name])

    async def _open(self, name: str) -> None:
        """Open an app by a name in the server's table. The server answers 500 for any other."""
        with suppress(Rejected):
            if await self._step("open_app", app_name=name):
                return
        await self._display()  # This raises a fault if the emulator was to blame.
        raise Refused(f"no app is known as `{name}`; tap its icon")

    async def _ask(self, question: str) -> str:
        return await self._step("ask_user", text=question)


BACK_END = DeviceBackEnd(source)
