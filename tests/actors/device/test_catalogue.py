import pytest

from clawtree.actors.device.catalogue import BACK_ENDS, back_end
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.errors import InputError


def test_each_back_end_states_where_its_devices_run():
    back_ends = {kind: back_end(kind) for kind in BACK_ENDS.shipped}
    emulators = DeviceSettings(emulator_image="image")
    assert {kind for kind, each in back_ends.items() if each.per_node} == {"browser", "desktop", "live_web", "webarena"}
    assert [kind for kind, each in back_ends.items() if each.needs_kvm(emulators)] == ["android"]
    assert not back_ends["android"].needs_kvm(DeviceSettings())


def test_an_unknown_back_end_is_refused():
    with pytest.raises(InputError, match="use one of: android"):
        back_end("tablet")
