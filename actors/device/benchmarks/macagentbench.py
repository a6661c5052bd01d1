"""MacAgentBench. An address is one of its configuration files, which names a container and its SSH port."""

from pathlib import Path
from typing import Any

import yaml

from clawtree.actors.device.benchmarks.driven import driven_source
from clawtree.actors.device.benchmarks.pyautogui_code import pyautogui_code
from clawtree.actors.device.catalogue import DeviceBackEnd
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action, DeviceSource
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import table
from clawtree.core.storage.disk import read_text, user_path

SETTLE_S = 2
KEYS_PER_S = 10


def source(settings: DeviceSettings) -> DeviceSource:
    def translate(action: Action, size: tuple[int, int]) -> dict[str, Any]:
        return {"code": pyautogui_code(action, size, int(KEYS_PER_S * settings.timeout_s / 2), mac=True)}

    files = [str(user_path(address).absolute()) for address in settings.address_list()]
    fix = "give devices.addresses=FOLDER/config/default_config_linux.yaml, or a file like it for each container"
    require(files, f"MacAgentBench has no configuration file; {fix}")
    owners: dict[str, str] = {}
    for file in files:
        require(Path(file).is_file(), f"{file} does not exist; {fix}")
        for resource in _exclusive_resources(file):
            first = owners.setdefault(resource, file)
            require(
                first == file, f"{first} and {file} both have {resource}; give each its own `docker_name` and `port`"
            )
    return driven_source("macagentbench", files, settings, SETTLE_S, translate, shared=False)


def _exclusive_resources(file: str) -> tuple[str, str]:
    """Return the container and the port of a configuration file, which no two devices can share."""
    try:
        config = table(file, "the configuration", yaml.safe_load(read_text(Path(file))))
    except yaml.YAMLError as error:
        raise InputError(f"{file} cannot be read as YAML ({' '.join(str(error).split())}); correct it") from None
    return f"the container {config.get('docker_name', 'evalkit_macos')}", f"the port {config.get('port', 50922)}"


BACK_END = DeviceBackEnd(source)
