"""The table of device back ends. A task names its back end in `DeviceTask.kind`.

To add one, define a `DeviceBackEnd` in its module, and give it a line in `BACK_ENDS`.
"""

from collections.abc import Callable
from dataclasses import dataclass

from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import DeviceSource
from clawtree.core.registry import Registry


@dataclass(frozen=True)
class DeviceBackEnd:
    """One kind of device: how to open its source, and where its devices can run."""

    open: Callable[[DeviceSettings], DeviceSource]
    """Return the source, without starting a device. Raises `InputError` for whatever this machine lacks."""
    per_node: bool = False
    """Whether its devices always start on demand beside the rollout workers, whatever the settings say.
    A cluster's head node then needs none of their programs, and does not open the source."""
    needs_kvm: Callable[[DeviceSettings], bool] = lambda settings: False
    """Whether, under these settings, its devices must run on nodes with the Ray resource `kvm`."""


BACK_ENDS = Registry[DeviceBackEnd](
    "device",
    {
        "android": "clawtree.actors.device.android.source:BACK_END",
        "androidworld": "clawtree.actors.device.benchmarks.androidworld:BACK_END",
        "browser": "clawtree.actors.device.browser.device:BACK_END",
        "desktop": "clawtree.actors.device.desktop.device:BACK_END",
        "harmony": "clawtree.actors.device.phone.harmony:BACK_END",
        "ios": "clawtree.actors.device.phone.ios:BACK_END",
        "live_web": "clawtree.actors.device.benchmarks.live_web:BACK_END",
        "macagentbench": "clawtree.actors.device.benchmarks.macagentbench:BACK_END",
        "mobilegym": "clawtree.actors.device.benchmarks.mobilegym:BACK_END",
        "mobileworld": "clawtree.actors.device.benchmarks.mobileworld:BACK_END",
        "mypcbench": "clawtree.actors.device.benchmarks.mypcbench:BACK_END",
        "osworld": "clawtree.actors.device.benchmarks.osworld:BACK_END",
        "webarena": "clawtree.actors.device.benchmarks.webarena:BACK_END",
    },
)


def back_end(kind: str) -> DeviceBackEnd:
    return BACK_ENDS.entry(BACK_ENDS.canonical(kind)).load()


def open_source(kind: str, settings: DeviceSettings) -> DeviceSource:
    """Return the source of a back end's devices. This starts nothing, so it also checks the settings before a run."""
    return back_end(kind).open(settings)
