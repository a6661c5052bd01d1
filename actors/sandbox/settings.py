"""Settings of the sandbox."""

from dataclasses import dataclass

from clawtree.core.errors import chosen, require_positive


@dataclass
class SandboxSettings:
    name: str = "bubblewrap"
    memory_mb: int = 2048
    processes: int = 256
    """Processes and threads."""
    output_mb: int = 16
    """Standard output and error together."""
    file_mb: int = 1024
    """The largest file that a process may write."""
    slots: int = 256
    """Sandboxes per actor. 1 gives each its own, at about 150 MB for the three actors that serve it."""

    def __post_init__(self) -> None:
        self.name = chosen("sandbox", self.name, ["bubblewrap"])
        require_positive("sandbox", self, "memory_mb", "processes", "output_mb", "file_mb", "slots")
