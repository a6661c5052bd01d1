"""iPhones and iPads, each through the WebDriverAgent that runs on it. It takes touches in points, not pixels."""

from collections.abc import Iterator
from typing import Any

from clawtree.actors.device.addresses import AddressedSource, server_urls
from clawtree.actors.device.catalogue import DeviceBackEnd
from clawtree.actors.device.phone.apps import ios_app
from clawtree.actors.device.phone.device import Display, key_codes
from clawtree.actors.device.phone.task_phone import TaskPhone
from clawtree.actors.device.phone.trees import Node, Tree
from clawtree.actors.device.refusals import Refused
from clawtree.actors.device.server import Rejected, Server
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import DeviceSource, Point
from clawtree.core.errors import Fault

_KEYS = {"enter": "\n", "tab": "\t", "backspace": "\b", "space": " "}
_COSTLY_ATTRIBUTES = "visible,accessible"


def source(settings: DeviceSettings) -> DeviceSource:
    async def connect(url: str) -> Ios:
        server = Server(url, settings.timeout_s)
        reply = await server.call("POST", "/session", {"capabilities": {"alwaysMatch": {}, "firstMatch": [{}]}})
        return Ios(server, server.field(reply, "sessionId", str), settings)

    return AddressedSource(settings, server_urls(settings, "WebDriverAgent", "http://127.0.0.1:8100"), connect)


class Ios(TaskPhone):
    """An iOS device, through one WebDriverAgent session. Opening it ends any other client's session."""

    def __init__(self, server: Server, session: str, settings: DeviceSettings) -> None:
        super().__init__(server.name, settings)
        self._server = server
        self._session = f"/session/{session}"
        self._timeout_s = settings.timeout_s

    async def health(self) -> bool:
        """Check that the session is still ours. It is gone after a restart, or once another client has connected."""
        try:
            await self._get("/wda/locked", bool)
        except Fault:
            return False
        return True

    async def close(self) -> None:
        await self._server.call("DELETE", self._session)

    async def _get(self, path: str, kind: type, **options: Any) -> Any:
        return self._server.field(await self._server.call("GET", self._session + path, **options), "value", kind)

    async def _post(self, path: str, **body: Any) -> None:
        await self._server.call("POST", self._session + path, body)

    async def _post_or_refuse(self, path: str, refusal: str, **body: Any) -> None:
        """Send a request whose rejection by a healthy phone is the agent's mistake."""
        try:
            await self._post(path, **body)
        except Rejected:
            if not await self.health():
                raise
            raise Refused(refusal) from None

    async def _gesture(self, *steps: dict[str, Any]) -> None:
        finger = {"type": "pointer", "id": "finger", "parameters": {"pointerType": "touch"}, "actions": steps}
        await self._post("/actions", actions=[finger])

    async def _display(self) -> Display:
        if await self._get("/wda/locked", bool):
            raise self.fault("it is locked; set its Auto-Lock to Never")
        size = await self._get("/window/size", dict)
        screen = await self._get("/wda/screen", dict)
        app = self._server.field(await self._get("/wda/activeAppInfo", dict), "bundleId", str)
        long_side = max(self._server.field(size, side, int | float) for side in ("width", "height"))
        return Display(app, long_side, screen.get("statusBarSize", {}).get("height"))

    async def _screenshot(self) -> bytes:
        return self._server.image(await self._server.call("GET", f"{self._session}/screenshot"), "value")

    async def _tree(self, seconds: float | None) -> Tree:
        timeouts = seconds / self._timeout_s if seconds else 1
        root = await self._get(
            "/source", dict, timeouts=timeouts, format="json", excluded_attributes=_COSTLY_ATTRIBUTES
        )
        try:
            return Tree(list(_nodes(root, _box(root))))
        except (KeyError, TypeError):
            raise self.fault(f"its UI tree cannot be read: {str(root)[:100]}") from None

    async def _touch(self, kind: str, at: Point) -> None:
        tap = [_move(at), _DOWN, _pause(1000 if kind == "long_press" else 50), _UP]
        if kind == "double_click":
            await self._gesture(*tap, _pause(100), *tap)
        else:
            await self._gesture(*tap)

    async def _slide(self, kind: str, start: Point, end: Point) -> None:
        await self._gesture(_move(start), _DOWN, _pause(50), _move(end, 1000 if kind == "drag" else 300), _UP)

    async def _type(self, text: str) -> None:
        await self._post_or_refuse("/wda/keys", "no field has the focus; tap one first", value=[text])

    async def _keys(self, names: list[str]) -> None:
        await self._type(key_codes(["+".join(names)], _KEYS)[0])

    async def _button(self, name: str) -> None:
        if name == "home":
            await self._server.call("POST", "/wda/homescreen", {})
        elif name == "enter":
            await self._type("\n")
        elif name == "back":
            across, middle = self._touch_units(await self._centre())
            await self._slide("swipe", (0, middle), (across * 3 // 2, middle))
        else:
            raise Refused(f"this phone has no {name} button")

    async def _open(self, name: str) -> None:
        app = ios_app(name)
        await self._post_or_refuse("/wda/apps/launch", f"{app} does not start", bundleId=app)

    async def _link(self, url: str) -> None:
        await self._post_or_refuse("/url", "no app opens that link", url=url)

    async def _wake(self) -> None:
        if await self._get("/wda/locked", bool):
            await self._post("/wda/unlock")

    async def _stop(self, app: str) -> None:
        await self._post("/wda/apps/terminate", bundleId=app)


_DOWN = {"type": "pointerDown", "button": 0}
_UP = {"type": "pointerUp", "button": 0}


def _move(to: Point, milliseconds: int = 0) -> dict[str, Any]:
    return {"type": "pointerMove", "duration": milliseconds, "x": to[0], "y": to[1]}


def _pause(milliseconds: int) -> dict[str, Any]:
    return {"type": "pause", "duration": milliseconds}


def _box(element: dict[str, Any]) -> list[float]:
    rect = element["rect"]
    return [rect["x"], rect["y"], rect["x"] + rect["width"], rect["y"] + rect["height"]]


def _nodes(element: dict[str, Any], screen: list[float]) -> Iterator[Node]:
    """Yield the elements that are in sight, clipped to the screen. The tree also holds what has scrolled away."""
    if element.get("type") == "StatusBar":
        return
    box = _box(element)
    left, top = map(max, box[:2], screen[:2])
    right, bottom = map(min, box[2:], screen[2:])
    if left < right and top < bottom:
        labels = [str(element.get(name) or "") for name in ("label", "value", "placeholderValue")]
        traits = [element.get(name) for name in ("type", "rawIdentifier", "isEnabled", "isFocused", "traits")]
        yield Node(labels, [left, top, right, bottom], traits)
    for child in element.get("children", ()):
        yield from _nodes(child, screen)


BACK_END = DeviceBackEnd(source)
