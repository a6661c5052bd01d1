"""HarmonyOS phones, through hdc and the programs `uitest`, `aa` and `bm` on them."""

import json
import math
import re
import shlex
import string
from collections.abc import Iterator
from typing import Any

from clawtree.actors.device.addresses import AddressedSource
from clawtree.actors.device.catalogue import DeviceBackEnd
from clawtree.actors.device.deadlines import TRANSFER_TIMEOUTS
from clawtree.actors.device.phone.apps import installed_app
from clawtree.actors.device.phone.device import Display, key_codes
from clawtree.actors.device.phone.hdc import Hdc, find_hdc, list_targets
from clawtree.actors.device.phone.task_phone import SCRATCH, TaskPhone
from clawtree.actors.device.phone.trees import Node, Tree, corners
from clawtree.actors.device.refusals import Refused
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import DeviceSource, Point
from clawtree.core.errors import Fault, require

SYSTEM_BARS = ("com.ohos.sceneboard", "com.ohos.systemui")
_TOUCHES = {"click": "click", "double_click": "doubleClick", "long_press": "longClick"}
_BUTTONS = {"back": "Back", "home": "Home", "menu": 2210, "enter": 2054}
_KEYS = {name: code for code, name in enumerate(string.digits, 2000)}
_KEYS |= {name: code for code, name in enumerate(string.ascii_lowercase, 2017)}
_KEYS |= {"up": 2012, "down": 2013, "left": 2014, "right": 2015, "alt": 2045, "shift": 2047, "tab": 2049}
_KEYS |= {"space": 2050, "enter": 2054, "backspace": 2055, "pageup": 2068, "pagedown": 2069, "esc": 2070}
_KEYS |= {"delete": 2071, "ctrl": 2072, "meta": 2076, "home": 2081, "end": 2082}
_TRAITS = ("type", "id", "pagePath", "checked", "selected", "enabled", "focused")


def source(settings: DeviceSettings) -> DeviceSource:
    async def connect(target: str) -> Harmony:
        hdc = Hdc(program, target, settings.timeout_s)
        await hdc.attach()
        await hdc.shell("true")
        return Harmony(hdc, settings)

    program = find_hdc()
    targets = settings.address_list() or list_targets(program, settings.timeout_s)
    require(targets, "hdc has no phone; attach one and allow USB debugging on it, or set devices.addresses")
    return AddressedSource(settings, targets, connect)


class Harmony(TaskPhone):
    """A HarmonyOS phone. Text that has no keys is typed through its clipboard, and replaces what was there."""

    def __init__(self, hdc: Hdc, settings: DeviceSettings) -> None:
        super().__init__(hdc.target, settings)
        self._hdc = hdc

    async def health(self) -> bool:
        try:
            return (await self._shell("param get bootevent.boot.completed"))[1].strip() == "true"
        except Fault:
            return False

    async def close(self) -> None:
        pass

    async def _shell(self, script: str) -> tuple[int, str]:
        return await self._hdc.shell(script)

    async def _run_or_fault(self, script: str, success: str, timeouts: float = 1) -> str:
        """Run a script that must print `success`, since these programs exit with 0 after most failures."""
        code, output = await self._hdc.shell(script, timeouts)
        if code or success not in output:
            raise self.fault(f"`{' '.join(script.split()[:3])}` failed with exit code {code}: {output.strip()[:400]}")
        return output

    async def _input(self, *words: object) -> None:
        await self._run_or_fault(shlex.join(["uitest", "uiInput", *map(str, words)]), "No Error")

    async def _uitest_file(self, command: str, path: str, seconds: float | None = None) -> bytes:
        """Return the file that a `uitest` command writes.

        The old one is removed, since `uitest` would not shorten it.
        """
        limit = f"timeout {seconds:g} " if seconds else ""
        await self._run_or_fault(f"rm -f {path}; {limit}uitest {command} -p {path}", "saved to")
        return await self._hdc.receive(path)

    async def _start(self, arguments: list[str], refusal: str) -> None:
        _, output = await self._shell(shlex.join(["aa", "start", *arguments]))
        if "start ability successfully" not in output:
            if "10106102" in output or not await self.health():
                raise self.fault(f"it is locked or has failed: {output.strip()[:400]}")
            raise Refused(refusal)

    async def _display(self) -> Display:
        missions = (await self._shell("aa dump -l"))[1].split("Mission ID")
        front = next((mission for mission in missions if "state #FOREGROUND" in mission), "")
        return Display("".join(re.findall(r"bundle name \[(.*?)\]", front)[:1]))

    async def _screenshot(self) -> bytes:
        return await self._uitest_file("screenCap", f"{SCRATCH}.png")

    async def _tree(self, seconds: float | None) -> Tree:
        data = await self._uitest_file("dumpLayout", f"{SCRATCH}.json", seconds)
        try:
            root = json.loads(data.decode(errors="replace"), strict=False)
            height = corners(root["attributes"]["bounds"])[3]
            windows = [window for window in root["children"] if not _is_status_bar(window["attributes"], height)]
            return Tree([node for window in windows for node in _nodes(window)])
        except (ValueError, KeyError, TypeError):
            raise self.fault(f"its UI tree cannot be read: {data[:100]!r}") from None

    async def _touch(self, kind: str, at: Point) -> None:
        await self._input(_TOUCHES[kind], *_positive(at))

    async def _slide(self, kind: str, start: Point, end: Point) -> None:
        """Swipe at the speed that suits the gesture. uitest's own `drag` first holds the finger down, and picks things
        up.
        """
        speed = round(math.dist(start, end) / (1 if kind == "drag" else 0.4))
        await self._input("swipe", *_positive(start), *_positive(end), min(max(speed, 200), 40000))

    async def _type(self, text: str) -> None:
        await self._input("text", text)

    async def _keys(self, names: list[str]) -> None:
        await self._input("keyEvent", *key_codes(names, _KEYS))

    async def _button(self, name: str) -> None:
        await self._input("keyEvent", _BUTTONS[name])

    async def _open(self, name: str) -> None:
        app = installed_app(
            name, set(re.findall(r"^\s+([\w.]+)\s*$", await self._run_or_fault("bm dump -a", "ID"), re.M))
        )
        _, details = await self._shell(f"bm dump -n {app}")
        main = re.search(r'"(?:mainAbility|mainElementName)": *"([^"]+)"', details)
        await self._start(["-b", app, "-a", main[1] if main else "EntryAbility"], f"{app} does not start")

    async def _link(self, url: str) -> None:
        web = ["-A", "ohos.want.action.viewData"] if url.lower().startswith(("http:", "https:")) else []
        await self._start([*web, "-U", url], "no app opens that link")

    async def _wake(self) -> None:
        await self._shell("power-shell wakeup")

    async def _stop(self, app: str) -> None:
        await self._run_or_fault(f"aa force-stop {shlex.quote(app)}", "successfully")

    async def _clear(self, app: str) -> None:
        await self._run_or_fault(f"bm clean -d -n {shlex.quote(app)}", "successfully")

    async def _install(self, package: bytes) -> None:
        await self._hdc.send(package, f"{SCRATCH}.hap")
        await self._run_or_fault(f"bm install -p {SCRATCH}.hap; rm {SCRATCH}.hap", "successfully", TRANSFER_TIMEOUTS)

    async def _push(self, data: bytes, path: str) -> None:
        await self._run_or_fault(f"mkdir -p {shlex.quote(path.rpartition('/')[0] or '/')}", "")
        await self._hdc.send(data, path)


def _positive(point: Point) -> Point:
    """Move a point off the top and left edges, since uitest refuses a coordinate of 0."""
    return max(point[0], 1), max(point[1], 1)


def _is_status_bar(window: dict[str, Any], screen_height: int) -> bool:
    return window.get("bundleName") in SYSTEM_BARS and corners(window.get("bounds", ""))[3] <= screen_height / 10


def _nodes(widget: dict[str, Any]) -> Iterator[Node]:
    attributes = widget["attributes"]
    labels = [str(attributes.get(name) or "") for name in ("text", "description", "hint")]
    yield Node(labels, corners(attributes.get("bounds", "")), [attributes.get(name) for name in _TRAITS])
    for child in widget.get("children", ()):
        yield from _nodes(child)


BACK_END = DeviceBackEnd(source)
