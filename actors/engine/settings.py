"""Settings of the engine."""

import re
import shlex
from dataclasses import dataclass, field

from clawtree.core.errors import InputError, chosen, require, require_positive
from clawtree.core.settings import OnResume, setting

CPU_CACHE_GB = 4
_SWITCHES = {"yes": "true", "on": "true", "no": "false", "off": "false"}
_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d{1,5})?|unix:/.+", re.IGNORECASE)


@dataclass
class EngineSettings:
    name: str = setting("embedded", OnResume.RESAMPLES)
    """`embedded` or `vllm`: see [engines](engines.md)."""
    count: int = 1
    """The number of engines."""
    tensor_parallel: int = 1
    """vLLM only: the GPUs of each engine, which lie on one node."""
    python: str | None = None
    """vLLM only: the Python of the environment that it is installed in. The default is Clawtree's own."""
    args: str | None = None
    """vLLM only: further arguments of `vllm serve`. They cannot override those that exactness needs."""
    urls: list[str] = field(default_factory=list)
    """[Running vLLM servers](engines.md#servers-that-are-already-running) to use in place of new ones, each as
    `http://HOST:PORT` or `unix:PATH`. It sets `engine.name` and `engine.count`."""
    transfer: str = "auto"
    """vLLM only: how full weights reach it, `nccl` or `ray`. `auto` is NCCL wherever that can work."""
    colocate: str = "auto"
    """Whether engines and learner [take turns on the same GPUs](gpus.md#taking-turns): `true` or `false`.
    `auto` does so when there are too few GPUs for both."""
    max_batch: int = 128
    """Requests that are decoded together."""
    cache_gb: float | None = None
    """Each engine's KV cache, for running requests and the prefix cache, on each of its GPUs. The default is
    [what the GPU has room for](gpus.md#the-kv-cache), and 4 on a CPU. vLLM sizes its own on a GPU that it has alone."""

    def __post_init__(self) -> None:
        self.name = chosen("engine", self.name, ["embedded", "vllm"])
        self.transfer = chosen("engine.transfer", self.transfer, ["auto", "nccl", "ray"])
        self.colocate = _SWITCHES.get(self.colocate.lower(), self.colocate)
        self.colocate = chosen("engine.colocate", self.colocate, ["auto", "true", "false"])
        if urls := [url.removesuffix("/").removesuffix("/v1") for url in self.urls]:
            for url in urls:
                require(_URL.fullmatch(url), f"engine.urls has {url}; write each as http://HOST:PORT or unix:/PATH")
            require(len(set(urls)) == len(urls), "engine.urls has a server twice; keep one")
            self.name, self.count = "vllm", len(urls)
        self.urls = urls
        require(
            not (urls and self.colocate == "true"),
            "engine.colocate=true cannot put the servers of engine.urls to sleep; add engine.colocate=false",
        )
        require_positive("engine", self, "count", "tensor_parallel", "max_batch", "cache_gb")
        require(self.name == "vllm" or self.tensor_parallel == 1, "engine.tensor_parallel needs vLLM; add engine=vllm")
        try:
            shlex.split(self.args or "")
        except ValueError:
            raise InputError(f"engine.args={self.args} has an unclosed quote; close it") from None

    @property
    def started(self) -> int:
        """The engines that the run itself must find room for."""
        return 0 if self.urls else self.count
