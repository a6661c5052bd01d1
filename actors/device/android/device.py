"""An Android phone or emulator, driven by the programs of its own shell."""

import logging
import re
import shlex
import string

from clawtree.actors.device.android.adb import Adb
from clawtree.actors.device.android.keyboard import KEYBOARD, NO_KEYBOARD, as_key_presses, through_keyboard
from clawtree.actors.device.deadlines import TRANSFER_TIMEOUTS
from clawtree.actors.device.phone.apps import installed_app
from clawtree.actors.device.phone.device import Display, key_codes
from clawtree.actors.device.phone.task_phone import SCRATCH, TaskPhone
from clawtree.actors.device.phone.trees import Tree, android_tree
from clawtree.actors.device.refusals import Refused
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Point
from clawtree.core.errors import Fault

TREE_ATTEMPTS = 3
_LAUNCHER = "-a android.intent.action.MAIN -c android.intent.category.LAUNCHER"
_NEW_TASK_AS_FROM_AN_ICON = "0x10200000"
_WINDOW_FACTS = "Display: mDisplayId=|mCurrentFocus=|mFocusedApp=| cur=|mAwake=|type=(statusBars|ITYPE_STATUS_BAR) "
_BUTTONS = {"back": "BACK", "home": "HOME", "menu": "APP_SWITCH", "enter": "ENTER"}
_KEYS = {name: name.upper() for name in [*string.ascii_lowercase, *string.digits, "enter", "tab", "space"]}
_KEYS |= {name: f"{name.upper()}_LEFT" for name in ("ctrl", "shift", "alt", "meta")}
_KEYS |= {name: f"DPAD_{name.upper()}" for name in ("up", "down", "left", "right")}
_KEYS |= {"backspace": "DEL", "delete": "FORWARD_DEL", "esc": "ESCAPE", "home": "MOVE_HOME", "end": "MOVE_END"}
_KEYS |= {"pageup": "PAGE_UP", "pagedown": "PAGE_DOWN", "volumeup": "VOLUME_UP", "volumedown": "VOLUME_DOWN"}
_ERROR_LINE = re.compile(r"^(Error|Exception|Failure|Failed|Unknown command|java\.\S+Exception)", re.MULTILINE)
"""A printed error. Before Android 11, several programs exit with 0 after printing one."""

log = logging.getLogger(__name__)


class Android(TaskPhone):
    """An Android device of version 7 or later, reached through adb."""

    def __init__(self, adb: Adb, settings: DeviceSettings) -> None:
        super().__init__(adb.serial, settings)
        self._adb = adb
        self._warned = False

    async def attach(self) -> None:
        await self._adb.attach()
        if not await self.health():
            raise self.fault("it has not finished starting")

    async def identity(self) -> str:
        """Return a key that all of a phone's serials share, or "" for an emulator, whose copies would share it too."""
        _, output = await self._shell("getprop ro.serialno; cat /proc/sys/kernel/random/boot_id; true")
        facts = output.split()
        return "" if len(facts) != 2 or facts[0].startswith("EMULATOR") else " ".join(facts)

    async def health(self) -> bool:
        """Check the window service as well as `sys.boot_completed`, which stays set when the services have crashed."""
        try:
            code, output = await self._shell("getprop sys.boot_completed && service check window")
        except Fault:
            return False
        return code == 0 and output.split() == ["1", "Service", "window:", "found"]

    async def close(self) -> None:
        self._adb.close()

    async def _shell(self, script: str, timeouts: float = 1) -> tuple[int, str]:
        result = await self._adb.run(script, timeouts)
        output = result.output if result.returncode else result.stdout
        return result.returncode, output.decode(errors="replace")

    async def _error_of(self, script: str, timeouts: float = 1) -> str:
        """Run a script, and return what went wrong, or "" if nothing did."""
        code, output = await self._shell(f"{{ {script}; }} 2>&1", timeouts)
        return f"exit code {code}: {output.strip()[:400]}" if code or _ERROR_LINE.search(output) else ""

    async def _run_or_fault(self, script: str, timeouts: float = 1) -> None:
        if problem := await self._error_of(script, timeouts):
            raise self.fault(f"`{' '.join(script.split()[:2])}` failed with {problem}")

    async def _run_or_refuse(self, script: str, refusal: str) -> None:
        """Run a script whose failure on a healthy phone is the agent's mistake."""
        if problem := await self._error_of(script):
            if await self.health():
                raise Refused(refusal)
            raise self.fault(problem)

    async def _display(self) -> Display:
        _, facts = await self._shell(f"dumpsys window | grep -E '{_WINDOW_FACTS}'")
        if "mAwake=false" in facts and "mAwake=true" not in facts:
            raise self.fault("its screen is off; turn on Stay awake in its developer options")
        # A second display, as for casting, can come first. Screenshots and touches are those of display 0.
        facts = re.split(r"Display: mDisplayId=0\b", facts, maxsplit=1)[-1]
        app = re.search(r"mCurrentFocus=.* ([\w.]+)/", facts) or re.search(r"mFocusedApp=.* ([\w.]+)/", facts)
        size = re.search(r" cur=(\d+)x(\d+)", facts)
        bar = re.search(r"(?:statusBars|STATUS_BAR) frame=\[0,0\]\[\d+,(\d+)\] visible=(\w+)", facts)
        bar_height = None
        if bar:
            bar_height = int(bar[1]) if bar[2] == "true" else 0
        return Display(
            app=app[1] if app else "",
            long_side=max(map(int, size.groups())) if size else None,
            status_bar=bar_height,
        )

    async def _screenshot(self) -> bytes:
        result = await self._adb.run("screencap -p")
        if result.returncode or not result.stdout:
            raise self.fault(f"the screenshot failed with exit code {result.returncode}: {result.stderr[:200]!r}")
        return bytes(result.stdout)

    async def _tree(self, seconds: float | None) -> Tree:
        """Dump the UI tree. The old file is removed first, since uiautomator exits with 0 when it fails."""
        limit = f"timeout {seconds:g} " if seconds else ""
        dump = f"rm -f {SCRATCH}.xml; {limit}uiautomator dump {SCRATCH}.xml"
        for _ in range(1 if seconds else TREE_ATTEMPTS):
            code, output = await self._shell(f"{dump} >&2 && cat {SCRATCH}.xml && rm {SCRATCH}.xml")
            if code == 0:
                break
        return android_tree(output)

    async def _touch(self, kind: str, at: Point) -> None:
        tap = "input tap {} {}".format(*at)
        if kind == "long_press":
            await self._run_or_fault("input swipe {0} {1} {0} {1} 1000".format(*at))
        elif kind == "double_click":  # In turn they would come too far apart, as `input` is slow to start.
            await self._run_or_fault(f"{tap} & sleep 0.12; {tap} && wait $!")
        else:
            await self._run_or_fault(tap)

    async def _slide(self, kind: str, start: Point, end: Point) -> None:
        milliseconds = 1000 if kind == "drag" else 400
        await self._run_or_fault(f"input swipe {start[0]} {start[1]} {end[0]} {end[1]} {milliseconds}")

    async def _type(self, text: str) -> None:
        code, output = await self._shell(through_keyboard(text))
        if code == NO_KEYBOARD:
            if presses := as_key_presses(text):
                await self._run_or_fault(presses)
                return
            # Not a fault, or an agent could escape any score by typing one such character.
            if not self._warned:
                log.warning("phone %s refused a text; install ADB Keyboard (%s) and enable it", self.name, KEYBOARD)
            self._warned = True
            raise Refused("without ADB Keyboard, this phone types only a few lines of ASCII at a time")
        elif code:
            raise self.fault(f"typing failed with exit code {code}: {output}")

    async def _keys(self, names: list[str]) -> None:
        codes = " ".join(f"KEYCODE_{code}" for code in key_codes(names, _KEYS))
        if len(names) == 1:
            await self._run_or_fault(f"input keyevent {codes}")
        else:
            await self._run_or_refuse(
                f"input keycombination {codes}", "this phone's Android is too old to press keys together"
            )

    async def _button(self, name: str) -> None:
        await self._run_or_fault(f"input keyevent KEYCODE_{_BUTTONS[name]}")

    async def _open(self, name: str) -> None:
        """Start an app's launcher activity. `monkey` is avoided, since it also turns on auto-rotation."""
        code, listing = await self._shell(f"cmd package query-activities --brief {_LAUNCHER}")
        if code:
            raise self.fault(f"its apps cannot be listed: {listing}")
        activities = dict(reversed(re.findall(r"^\s*([\w.]+)/(\S+)\s*$", listing, re.MULTILINE)))
        app = installed_app(name, activities)
        start = f"am start {_LAUNCHER} -f {_NEW_TASK_AS_FROM_AN_ICON} -n {shlex.quote(f'{app}/{activities[app]}')}"
        await self._run_or_refuse(start, f"{app} does not start")

    async def _link(self, url: str) -> None:
        await self._run_or_refuse(
            f"am start -a android.intent.action.VIEW -d {shlex.quote(url)}", "no app opens that link"
        )

    async def _wake(self) -> None:
        await self._run_or_fault("input keyevent KEYCODE_WAKEUP")

    async def _stop(self, app: str) -> None:
        await self._run_or_fault(f"am force-stop {shlex.quote(app)}")

    async def _clear(self, app: str) -> None:
        await self._run_or_fault(f"pm clear {shlex.quote(app)}")

    async def _install(self, package: bytes) -> None:
        await self._adb.push(package, f"{SCRATCH}.apk")
        install = f"pm install -r -t -d -g {SCRATCH}.apk; code=$?; rm {SCRATCH}.apk; exit $code"
        await self._run_or_fault(install, TRANSFER_TIMEOUTS)

    async def _push(self, data: bytes, path: str) -> None:
        await self._adb.push(data, path)
