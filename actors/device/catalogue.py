"""A back end is the module of its name. It offers `source(settings)`, and raises `InputError` for what is missing."""

import importlib

from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import DeviceSource


def open_source(kind: str, settings: DeviceSettings) -> DeviceSource:
    """It starts nothing, so it also serves to check the settings before a run."""
    return importlib.import_module(f"clawtree.actors.device.{kind}").source(settings)
