"""The module of each kind of device. It offers `source(settings)`, and raises `InputError` for what is missing."""

import importlib

from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import DeviceSource

_MODULES = {
    "android": "android.source",
    "androidworld": "benchmarks.androidworld",
    "browser": "browser.device",
    "desktop": "desktop.device",
    "harmony": "phone.harmony",
    "ios": "phone.ios",
    "live_web": "benchmarks.live_web",
    "macagentbench": "benchmarks.macagentbench",
    "mobilegym": "benchmarks.mobilegym",
    "mobileworld": "benchmarks.mobileworld",
    "mypcbench": "benchmarks.mypcbench",
    "osworld": "benchmarks.osworld",
    "webarena": "benchmarks.webarena",
}


def open_source(kind: str, settings: DeviceSettings) -> DeviceSource:
    """It starts nothing, so it also serves to check the settings before a run."""
    return importlib.import_module(f"clawtree.actors.device.{_MODULES[kind]}").source(settings)
