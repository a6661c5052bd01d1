"""Settings of the engine."""

from dataclasses import dataclass

from clawtree.core.errors import chosen, require_positive


@dataclass
class EngineSettings:
    name: str = "embedded"
    max_batch: int = 128
    """Requests that are decoded together."""
    cache_gb: float = 4.0
    """Memory for keys and values, of running requests and of the prefix cache."""

    def __post_init__(self) -> None:
        self.name = chosen("engine", self.name, ["embedded"])
        require_positive("engine", self, "max_batch", "cache_gb")
