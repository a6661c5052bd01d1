"""What `clawtree grounding infer` is told."""

from dataclasses import dataclass
from pathlib import Path

from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.runtime.settings import RaySettings
from clawtree.core.errors import chosen, require
from clawtree.proxy.settings import EndpointSettings

_IN_FLIGHT = {"transformers": 2, "vllm": 32, "api": 16}


@dataclass
class Options:
    data: Path
    out: Path
    benchmark: str
    profile: str
    model: str | None = None
    images: Path | None = None
    engine: str | None = None
    endpoint: str | None = None
    workers: int | None = None
    gpus: int = 1
    concurrency: int | None = None
    zoom: float | None = None
    limit: int | None = None
    verbatim: bool = False
    vllm_python: str | None = None
    vllm_args: str | None = None
    ray_address: str | None = None

    def __post_init__(self) -> None:
        self.endpoint = EndpointSettings(self.endpoint).url
        for_vllm = self.vllm_python or self.vllm_args
        require(not (self.engine and self.endpoint), "--endpoint and --engine both say where the model runs; give one")
        usual = "vllm" if for_vllm else "transformers"
        self.engine = "api" if self.endpoint else chosen("--engine", self.engine or usual, ("transformers", "vllm"))
        require(self.engine == "vllm" or not for_vllm, "--vllm-python and --vllm-args need --engine vllm")
        for name in ("workers", "gpus", "concurrency", "limit"):
            value = getattr(self, name)
            require(value is None or value > 0, f"--{name} {value} is out of range; give a number above 0")
        require(0 <= (self.zoom or 0) <= 1, f"--zoom {self.zoom} is out of range; give a fraction, or 0 for no zoom")
        self.ray = RaySettings(self.ray_address, dashboard=False)
        self.vllm = EngineSettings("vllm", tensor_parallel=self.gpus, python=self.vllm_python, args=self.vllm_args)

    @property
    def in_flight(self) -> int:
        """For each worker. transformers answers one at a time, while the next screenshot is prepared."""
        usual = _IN_FLIGHT[str(self.engine)]
        return usual if self.engine == "transformers" else self.concurrency or usual
