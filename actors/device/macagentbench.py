"""MacAgentBench. An address is one of its configuration files, which names a container and its SSH port."""

from pathlib import Path
from typing import Any

from clawtree.actors.device.benchmarks.driven import DrivenDevice
from clawtree.actors.device.benchmarks.pyautogui_code import pyautogui_code
from clawtree.actors.device.benchmarks.sources import AddressedSource
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action, DeviceSource
from clawtree.core.errors import require

SETTLE_S = 2
KEYS_PER_S = 10


def source(settings: DeviceSettings) -> DeviceSource:
    def translate(action: Action, size: tuple[int, int]) -> dict[str, Any]:
        return {"code": pyautogui_code(action, size, int(KEYS_PER_S * settings.timeout_s / 2), mac=True)}

    files = [str(Path(address).expanduser().absolute()) for address in settings.address_list()]
    fix = "give devices.addresses=FOLDER/config/default_config_linux.yaml, or a file like it for each container"
    require(files, f"MacAgentBench has no configuration file; {fix}")
    for file in files:
        require(Path(file).is_file(), f"{file} does not exist; {fix}")
    return AddressedSource(
        settings, files, lambda file: DrivenDevice("macagentbench", file, settings, SETTLE_S, translate)
    )
