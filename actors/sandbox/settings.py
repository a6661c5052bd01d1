"""Settings of the sandbox."""

from dataclasses import dataclass, field

from clawtree.actors.sandbox.images.settings import ImageSettings
from clawtree.actors.sandbox.kinds import SANDBOX_KINDS
from clawtree.actors.sandbox.network.policy import Policy
from clawtree.core.errors import chosen, require_positive
from clawtree.core.settings import OnResume, setting

AUTO = "auto"
DEFAULT_IMAGE = "python:3.12-bookworm"


@dataclass
class SandboxSettings:
    name: str = AUTO
    """[`bubblewrap`, `docker` or `auto`](sandboxes.md), or [your own](sandboxes.md#your-own-sandbox) as
    `file.py:name` or `module:name`."""
    image: str | None = setting(None, OnResume.FIXED)
    """The image of tasks that name none. Without it, bubblewrap shows the node's programs, and Docker takes
    `python:3.12-bookworm`."""
    images: ImageSettings = field(default_factory=ImageSettings)
    network: bool | None = None
    """`true` gives a [network](networks.md) to tasks that ask for one or may use one, and `false` runs them without.
    Unset, no task has one, and those that ask for one are refused."""
    network_allow: list[str] = field(default_factory=list)
    """Private [addresses, ranges or names](networks.md) that a network may reach too, each with an optional port."""
    network_proxy: str | None = None
    """The URL of the site's HTTP proxy, which sandboxes and builds with a network then use."""
    cpus: float | None = None
    """Cores per sandbox, for tasks that state none."""
    memory_mb: int = 2048
    """The memory limit for all processes of one sandbox together, for tasks that state none."""
    processes: int = 256
    """The most processes and threads in one sandbox. A live container may have at least 4,096."""
    output_mb: int = 16
    """The most that a command may print, on standard output and error together."""
    file_mb: int = 1024
    """The largest file that a process may write, except in a live container."""
    disk_mb: int = 10240
    """What an agent, and then its checker, may add to the [disk](sandboxes.md#disk), in at most 64 files and folders
    per MB."""
    slots: int = 256
    """Sandboxes per actor. 1 gives each its own, at about 150 MB for the three actors that serve it."""

    def __post_init__(self) -> None:
        if ":" in self.name:
            self.name = SANDBOX_KINDS.canonical(self.name)
        else:
            self.name = chosen("sandbox", self.name, [AUTO, *SANDBOX_KINDS.shipped, "FILE.py:NAME", "MODULE:NAME"])
        require_positive("sandbox", self, "cpus", "memory_mb", "processes", "output_mb", "file_mb", "disk_mb", "slots")
        Policy.of(self)  # It refuses a bad `network_allow` or `network_proxy`.
