"""Settings of the engine."""

import shlex
from dataclasses import dataclass

from clawtree.core.errors import InputError, chosen, require, require_positive


@dataclass
class EngineSettings:
    name: str = "embedded"
    """`embedded` or `vllm`."""
    count: int = 1
    tensor_parallel: int = 1
    """vLLM only: the GPUs of each engine, which lie on one node."""
    python: str | None = None
    """vLLM only: the Python of the environment that it is installed in. The default is Clawtree's own."""
    args: str | None = None
    """vLLM only: further arguments of `vllm serve`."""
    max_batch: int = 128
    """Requests that are decoded together."""
    cache_gb: float = 4.0
    """Memory for keys and values, of running requests and of the prefix cache."""

    def __post_init__(self) -> None:
        self.name = chosen("engine", self.name, ["embedded", "vllm"])
        require_positive("engine", self, "count", "tensor_parallel", "max_batch", "cache_gb")
        require(self.name == "vllm" or self.tensor_parallel == 1, "engine.tensor_parallel needs vLLM; add engine=vllm")
        try:
            shlex.split(self.args or "")
        except ValueError:
            raise InputError(f"engine.args={self.args} has an unclosed quote; close it") from None
