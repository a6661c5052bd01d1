"""Settings of the sandbox."""

from dataclasses import dataclass

from clawtree.actors.sandbox.kinds import SANDBOX_KINDS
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
    """The Docker image of tasks that name none. The default is `python:3.12-bookworm`."""
    network: bool = False
    """Whether tasks that ask for a network may have one.
    Under Docker, it also gives one to Harbor, PinchBench and JobBench tasks that may use one."""
    cpus: float | None = None
    """Cores per sandbox. Of the shipped sandboxes, only Docker can limit them."""
    memory_mb: int = 2048
    """The memory limit for all processes of one sandbox together."""
    processes: int = 256
    """The most processes and threads in one sandbox."""
    output_mb: int = 16
    """The most that a command may print, on standard output and error together."""
    file_mb: int = 1024
    """The largest file that a process may write."""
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
