"""MyPCBench. The address is `docker`, `docker:IMAGE`, or `qemu:FILE` for one guest on fixed ports."""

import os
from typing import Any

from clawtree.actors.device.addresses import machines
from clawtree.actors.device.benchmarks.driven import driven_source
from clawtree.actors.device.benchmarks.pyautogui_code import pyautogui_code
from clawtree.actors.device.catalogue import DeviceBackEnd
from clawtree.actors.device.settings import DeviceSettings
from clawtree.bench.gui_tasks.online.drivers.mypcbench import GUEST_KEY_VARIABLE
from clawtree.core.devices import Action, DeviceSource
from clawtree.core.errors import require

SETTLE_S = 1
LONGEST_TEXT = 5000


def source(settings: DeviceSettings) -> DeviceSource:
    addresses = machines(settings, ("docker", "qemu"), file_providers=("qemu",))
    require(len(addresses) == 1, "devices.addresses has several entries, but MyPCBench takes one; use devices.count")
    require(
        os.environ.get(GUEST_KEY_VARIABLE) or not os.environ.get("OPENAI_API_KEY"),
        "MyPCBench's chat apps need an OpenAI key inside the guest, where the agent can read it, so OPENAI_API_KEY "
        f"is kept out; set {GUEST_KEY_VARIABLE} to a key with a spending limit, or to `none` for apps that never reply",
    )
    shared = addresses[0].startswith("docker")
    return driven_source("mypcbench", addresses, settings, SETTLE_S, _translate, shared)


def _translate(action: Action, size: tuple[int, int]) -> dict[str, Any]:
    """Return an action's code, with a summary for the judge, which could not read the code's hexadecimal text."""
    parts = action.kind, action.at, action.to, action.text and repr(action.text)
    return {"code": pyautogui_code(action, size, LONGEST_TEXT), "summary": " ".join(map(str, filter(None, parts)))}


BACK_END = DeviceBackEnd(source)
