"""Devices that are found at `devices.addresses`."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Device
from clawtree.core.errors import require
from clawtree.core.storage.disk import user_path


@dataclass(frozen=True)
class AddressedSource:
    """A `DeviceSource` whose devices exist already, and are connected to by address."""

    settings: DeviceSettings
    addresses: Sequence[str]
    connect: Callable[[str], Awaitable[Device]]
    shared: bool = False
    """Whether each address serves any number of devices, and not just one."""

    def __post_init__(self) -> None:
        if not self.shared:
            self.settings.require_more_than_spares(len(self.addresses))

    @property
    def capacity(self) -> int | None:
        return None if self.shared else len(self.addresses)

    async def start(self, slot: int) -> Device:
        return await self.connect(self.addresses[slot % len(self.addresses)])

    async def close(self) -> None:
        pass


def server_urls(settings: DeviceSettings, what: str, example: str) -> list[str]:
    """Return `devices.addresses` as server URLs. `what` and `example` go into the error messages."""
    urls = [(url if "://" in url else f"http://{url}").rstrip("/") for url in settings.address_list()]
    require(urls, f"devices.addresses names no server; give {what} as devices.addresses={example}, or several")
    for url in urls:
        require(_is_server(url), f"devices.addresses has {url}, which is no server's URL; give {what} as in {example}")
    return list(dict.fromkeys(urls))


def machines(settings: DeviceSettings, providers: Collection[str], file_providers: Collection[str]) -> list[str]:
    """Return `devices.addresses` as `PROVIDER:MACHINE`, where the machine may be empty.

    A machine that is a file gets its absolute path, since a driver runs in another folder.
    """
    found = []
    for address in settings.address_list() or ["docker"]:
        provider, _, machine = address.partition(":")
        provider = provider.lower()
        known = ", ".join(providers)
        require(provider in providers, f"devices.addresses has {address}; give PROVIDER[:MACHINE], with one of {known}")
        if machine and provider in file_providers:
            machine = str(user_path(machine).absolute())
        found.append(f"{provider}:{machine}")
    return list(dict.fromkeys(found))


def _is_server(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and " " not in url
    except ValueError:
        return False
