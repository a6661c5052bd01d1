"""Android: the phones of an adb server, which may be on another machine, or else emulators."""

from clawtree.actors.device.addresses import AddressedSource
from clawtree.actors.device.android.adb import Adb, AdbServer
from clawtree.actors.device.android.device import Android
from clawtree.actors.device.catalogue import DeviceBackEnd
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import DeviceSource
from clawtree.core.errors import require


def source(settings: DeviceSettings) -> DeviceSource:
    if settings.emulator_image:
        from clawtree.actors.device.android.emulator import Emulators

        return Emulators(settings)
    return _phones(settings)


def _phones(settings: DeviceSettings) -> DeviceSource:
    server = AdbServer(settings.adb, settings.timeout_s)
    attached = server.states()
    serials = settings.address_list() or sorted(attached)
    found = ", ".join(f"{serial} ({state})" for serial, state in attached.items()) or "none"
    require(
        any(attached.get(serial) == "device" or ":" in serial for serial in serials),
        f"the adb server at {settings.adb} has no phone to use (it has {found}); attach one and allow USB "
        "debugging on it, correct devices.addresses, or set devices.emulator_image",
    )
    first_serial: dict[str, str] = {}  # By identity, since a phone on both USB and Wi-Fi has two serials.

    async def connect(serial: str) -> Android:
        phone = Android(Adb(server, serial), settings)
        try:
            await phone.attach()
            identity = await phone.identity()
            if identity and first_serial.setdefault(identity, serial) != serial:
                raise phone.fault(f"it is the same phone as {first_serial[identity]}")
        except BaseException:
            await phone.close()
            raise
        return phone

    return AddressedSource(settings, serials, connect)


BACK_END = DeviceBackEnd(source, needs_kvm=lambda settings: bool(settings.emulator_image))
