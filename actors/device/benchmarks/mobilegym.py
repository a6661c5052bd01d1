"""MobileGym. An address is a server of the simulator's pages, and each device is a browser that shows them."""

from typing import Any

from clawtree.actors.device.addresses import server_urls
from clawtree.actors.device.benchmarks.driven import driven_source
from clawtree.actors.device.catalogue import DeviceBackEnd
from clawtree.actors.device.refusals import Refused, unsupported
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action, DeviceSource
from clawtree.gui_agent.coordinates import HEADINGS

SETTLE_S = 1
TAPS = {"click": "CLICK", "double_click": "DOUBLE_TAP", "long_press": "LONG_PRESS"}
BUTTONS = {"back": "BACK", "home": "HOME", "menu": "RECENT", "enter": "ENTER"}
SWIPE_SHARE = 0.35
LONGEST_TEXT = 1000


def source(settings: DeviceSettings) -> DeviceSource:
    urls = server_urls(settings, "MobileGym's simulator", "http://127.0.0.1:4173")
    return driven_source("mobilegym", urls, settings, SETTLE_S, _translate, shared=True)


def _translate(action: Action, size: tuple[int, int]) -> dict[str, Any]:
    """Return MobileGym's form of an action. MobileGym itself keeps points on the screen."""
    at = action.at or (size[0] // 2, size[1] // 2)
    x, y = at
    match action.kind:
        case "click" | "double_click" | "long_press":
            return {"kind": TAPS[action.kind], "data": {"point": at}}
        case "drag" if action.to:
            return {"kind": "DRAG", "data": {"point1": at, "point2": action.to}}
        case "swipe" if action.text in HEADINGS:
            dx, dy = (round(sign * side * SWIPE_SHARE) for sign, side in zip(HEADINGS[action.text], size, strict=True))
            return {"kind": "SWIPE", "data": {"point1": at, "point2": (x + dx, y + dy)}}
        case "type" if len(action.text) > LONGEST_TEXT:
            raise Refused(f"type at most {LONGEST_TEXT} characters at a time")
        case "type":
            return {"kind": "TYPE", "data": {"value": action.text}}
        case "open":
            return {"kind": "AWAKE", "data": {"value": action.text}}
        case "button" if action.text in BUTTONS:
            return {"kind": BUTTONS[action.text], "data": {}}
        case "wait":
            return {"kind": "WAIT", "data": {}}
    raise Refused(unsupported("phone", action))


BACK_END = DeviceBackEnd(source)
