"""OSWorld-Verified. An address is one of OSWorld's providers, and optionally its machine."""

from typing import Any

from clawtree.actors.device.addresses import machines
from clawtree.actors.device.benchmarks.driven import driven_source
from clawtree.actors.device.benchmarks.pyautogui_code import pyautogui_code
from clawtree.actors.device.catalogue import DeviceBackEnd
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action, DeviceSource

PROVIDERS = ("docker", "vmware", "virtualbox")
"""The supported providers. A hypervisor's machine is run in place, so it is one device."""
SETTLE_S = 2
LONGEST_TEXT = 5000


def source(settings: DeviceSettings) -> DeviceSource:
    addresses = machines(settings, PROVIDERS, file_providers=PROVIDERS)
    shared = all(address.endswith(":") or address.startswith("docker:") for address in addresses)
    return driven_source("osworld", addresses, settings, SETTLE_S, _translate, shared)


def _translate(action: Action, size: tuple[int, int]) -> dict[str, Any]:
    return {"code": pyautogui_code(action, size, LONGEST_TEXT)}


BACK_END = DeviceBackEnd(source)
