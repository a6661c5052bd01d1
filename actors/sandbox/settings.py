"""Settings of the sandbox."""

from dataclasses import dataclass

from clawtree.core.errors import chosen, require_positive

DEFAULT_IMAGE = "python:3.12-bookworm"


@dataclass
class SandboxSettings:
    name: str = "auto"
    image: str | None = None
    """For tasks that name none. Under Docker, the default is `DEFAULT_IMAGE`."""
    network: bool = False
    """Whether tasks that ask for a network may have one."""
    cpus: float | None = None
    """Cores per sandbox, under Docker."""
    memory_mb: int = 2048
    processes: int = 256
    """Processes and threads."""
    output_mb: int = 16
    """Standard output and error together."""
    file_mb: int = 1024
    """The largest file that a process may write."""
    disk_mb: int = 10240
    """What one command may add to the disk, in at most 64 files and folders per MB."""
    slots: int = 256
    """Sandboxes per actor. 1 gives each its own, at about 150 MB for the three actors that serve it."""

    def __post_init__(self) -> None:
        self.name = chosen("sandbox", self.name, ["auto", "bubblewrap", "docker"])
        require_positive("sandbox", self, "cpus", "memory_mb", "processes", "output_mb", "file_mb", "disk_mb", "slots")
