"""Android: the phones of an adb server, which may be on another machine, or else emulators."""

from clawtree.actors.device.android.adb import Adb, AdbServer
from clawtree.actors.device.android.device import Android
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import DeviceSource
from clawtree.core.errors import require


def source(settings: DeviceSettings) -> DeviceSource:
    if settings.emulator_image:
        from clawtree.actors.device.android.emulator import Emulators

        return Emulators(settings)
    return Phones(settings)


class Phones:
    def __init__(self, settings: DeviceSettings) -> None:
        self._settings = settings
        self._server = AdbServer(settings.adb, settings.timeout_s)
        attached = self._server.states()
        self._serials = settings.address_list() or sorted(attached)
        found = ", ".join(f"{serial} ({state})" for serial, state in attached.items()) or "none"
        require(
            any(attached.get(serial) == "device" or ":" in serial for serial in self._serials),
            f"the adb server at {settings.adb} has no phone to use (it has {found}); attach one and allow USB "
            "debugging on it, correct devices.addresses, or set devices.emulator_image",
        )
        self.capacity = len(self._serials)
        settings.require_more_than_spares(self.capacity)
        self._slots: dict[str, int] = {}
        """By the phone's own identity. One that is on both USB and Wi-Fi has two serials."""

    async def start(self, slot: int) -> Android:
        phone = Android(Adb(self._server, self._serials[slot]), self._settings)
        try:
            await phone.attach()
            if (identity := await phone.identity()) and self._slots.setdefault(identity, slot) != slot:
                raise phone.fault(f"it is the same phone as {self._serials[self._slots[identity]]}")
        except BaseException:
            await phone.close()
            raise
        return phone

    async def close(self) -> None:
        pass
