"""Settings of devices."""

from dataclasses import dataclass, field

from clawtree.core.errors import require, require_positive


@dataclass
class DeviceSettings:
    addresses: list[str] = field(default_factory=list)
    """[Phones](devices.md) by serial, or servers by URL, as `[a,b]`.
    The default is every phone that the adb or hdc server has."""
    adb: str = "127.0.0.1:5037"
    """The adb server."""
    emulator_image: str | None = None
    """A Docker image of an Android emulator. With it, Clawtree starts emulators in place of using phones."""
    browser: str | None = None
    """The path of Chromium or Chrome. The default is the one on PATH, or Playwright's own."""
    count: int = 8
    """The number of browsers, desktops or emulators in use on each node."""
    spares: int = 0
    """The number of warm spare devices, which replace one that breaks."""
    recycle_after: int = 50
    """The number of episodes after which a device is started afresh."""
    settle_s: float | None = None
    """The pause after an action. The default is the back end's: 1 s for a phone, and 2 s for MobileWorld."""
    timeout_s: float = 60
    """The time limit of one action or screenshot. A reset, verifier or solution has 10 times this, and a start 15."""
    ui_tree: bool = True
    """Tell a phone's screens apart by their UI trees, which take seconds to read, and not only by their pixels.
    A run reads them only for GiGPO."""

    def __post_init__(self) -> None:
        require_positive("devices", self, "count", "recycle_after", "timeout_s")
        require(self.spares >= 0, f"devices.spares={self.spares} is negative; give 0 or more")
        require((self.settle_s or 0) >= 0, f"devices.settle_s={self.settle_s} is negative; give 0 or more")

    def address_list(self) -> list[str]:
        """Return the addresses without repeats, which would put two episodes on one device."""
        return list(dict.fromkeys(self.addresses))

    def require_more_than_spares(self, devices: int) -> None:
        require(devices > self.spares, f"devices.spares={self.spares} leaves none of {devices} in use; give fewer")
