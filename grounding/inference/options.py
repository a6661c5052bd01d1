"""The options of `clawtree grounding infer`."""

import re
from dataclasses import dataclass
from pathlib import Path

from clawtree.actors.engine.kinds import DEFAULT_ENGINE
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.runtime.settings import RaySettings
from clawtree.core.errors import InputError, require
from clawtree.proxy.settings import EndpointSettings

ENDPOINT_CONCURRENCY = 16
_ENGINE_NAMES = {"transformers": DEFAULT_ENGINE}
"""The names that only `--engine` takes."""
_ENGINE_OF_VLLM_FLAGS = "vllm"
_FLAGS = {
    "engine.python": "--vllm-python",
    "engine.args": "--vllm-args",
    "engine.tensor_parallel": "--gpus above 1",
    "engine=": "--engine ",
}
_MAX_MODEL_LEN = re.compile(r"--max[-_]model[-_]len[ =]+(\d+(?:\.\d+)?)([kK]?)(?!\S)")
_LENGTH_UNITS = {"": 1, "k": 1000, "K": 1024}


@dataclass
class Options:
    """The command's flags, checked. `engine_settings` and `ray` hold them as the shared code's settings."""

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
        require(not (self.engine and self.endpoint), "--endpoint and --engine both say where the model runs; give one")
        for name in ("workers", "gpus", "concurrency", "limit"):
            value = getattr(self, name)
            require(value is None or value > 0, f"--{name} {value} is out of range; give a number above 0")
        require(0 <= (self.zoom or 0) <= 1, f"--zoom {self.zoom} is out of range; give a fraction, or 0 for no zoom")
        self.ray = RaySettings(self.ray_address, dashboard=False)
        try:
            self.engine_settings = self._engine_settings()
        except InputError as error:
            raise in_flags(error) from None

    @property
    def in_flight(self) -> int:
        """The requests that each worker keeps in flight."""
        if self.endpoint:
            return self.concurrency or ENDPOINT_CONCURRENCY
        return self.engine_settings.max_batch

    @property
    def context(self) -> int | None:
        """The context that `--vllm-args` asks for. The engine's own argument would otherwise override it."""
        found = _MAX_MODEL_LEN.search(self.vllm_args or "")
        return round(float(found[1]) * _LENGTH_UNITS[found[2]]) if found else None

    def _engine_settings(self) -> EngineSettings:
        has_vllm_flags = self.vllm_python or self.vllm_args
        usual = _ENGINE_OF_VLLM_FLAGS if has_vllm_flags and not self.endpoint else DEFAULT_ENGINE
        name = self.engine or usual
        settings = EngineSettings(
            name=_ENGINE_NAMES.get(name.lower(), name),
            tensor_parallel=1 if self.endpoint else self.gpus,
            python=self.vllm_python,
            args=self.vllm_args,
        )
        kind = settings.kind
        require(kind.starts_server or not has_vllm_flags, "--vllm-python and --vllm-args need --engine vllm")
        settings.max_batch = self.concurrency or kind.usual_concurrency
        return settings


def in_flags(error: InputError) -> InputError:
    """Return an error about the engine's settings, with this command's flags in place of their keys."""
    message = str(error)
    for key, flag in _FLAGS.items():
        message = message.replace(key, flag)
    return InputError(message)
