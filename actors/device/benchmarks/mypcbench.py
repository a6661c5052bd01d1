"""MyPCBench. The address is `docker`, `docker:IMAGE`, or `qemu:FILE` for one guest on fixed ports."""

from typing import Any

from clawtree.actors.device.addresses import machines
from clawtree.actors.device.benchmarks.driven import driven_source
from clawtree.actors.device.benchmarks.pyautogui_code import pyautogui_code
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action, DeviceSource
from clawtree.core.errors import require

SETTLE_S = 1
LONGEST_TEXT = 5000


def source(settings: DeviceSettings) -> DeviceSource:
    addresses = machines(settings, ("docker", "qemu"), with_files=("qemu",))
    require(len(addresses) == 1, "devices.addresses has several entries, but MyPCBench takes one; use devices.count")
    shared = addresses[0].startswith("docker")
    return driven_source("mypcbench", addresses, settings, SETTLE_S, _translate, shared)


def _translate(action: Action, size: tuple[int, int]) -> dict[str, Any]:
    """The judge reads the summary, since it could not read the code's text."""
    parts = action.kind, action.at, action.to, action.text and repr(action.text)
    return {"code": pyautogui_code(action, size, LONGEST_TEXT), "summary": " ".join(map(str, filter(None, parts)))}
