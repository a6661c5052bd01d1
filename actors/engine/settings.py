"""Settings of the engine."""

import copy
import re
import shlex
from dataclasses import dataclass, field

from clawtree.actors.engine.kinds import ATTACHED_ENGINE, DEFAULT_ENGINE, ENGINES, EngineKind, load_kind
from clawtree.core.errors import InputError, chosen, require, require_positive
from clawtree.core.registry import Entry
from clawtree.core.settings import OnResume, setting

CPU_CACHE_GB = 4
GPU_UTILISATION = 0.9
"""The share of a GPU that is planned with. The rest is for CUDA's contexts, NCCL and a weight sync."""
_SWITCHES = {"yes": "true", "on": "true", "no": "false", "off": "false"}
_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d{1,5})?|unix:/.+", re.IGNORECASE)


@dataclass
class EngineSettings:
    """The `engine` section: which inference engine samples, how many there are, and on which GPUs."""

    name: str = setting(DEFAULT_ENGINE, OnResume.RESAMPLES)
    """The [inference engine](engines.md): `embedded`, `vllm`, or your own as `FILE.py:NAME` or `MODULE:NAME`."""
    count: int = 1
    """The number of engines."""
    tensor_parallel: int = 1
    """vLLM only: tensor parallelism, as the number of GPUs of each engine, which lie on one node."""
    python: str | None = None
    """vLLM only: the Python of the environment that it is installed in. The default is Clawtree's own."""
    args: str | None = None
    """vLLM only: further arguments of `vllm serve`. They cannot override those that exactness needs."""
    urls: list[str] = field(default_factory=list)
    """[Running vLLM servers](engines.md#servers-that-are-already-running) to use in place of new ones, each as
    `http://HOST:PORT` or `unix:PATH`. It sets `engine.name` and `engine.count`."""
    transfer: str = "auto"
    """vLLM only: the weight sync's transport for full weights, `nccl` or `ray`. `auto` is NCCL where that can work."""
    colocate: str = "auto"
    """Whether engines and learner [take turns on the same GPUs](gpus.md#taking-turns): `true` or `false`.
    `auto` does so when there are too few GPUs for both."""
    max_batch: int = 128
    """The most requests that an engine decodes together, in continuous batching."""
    cache_gb: float | None = None
    """An engine's KV cache on each of its GPUs, for running requests and the prefix cache. The default is
    [what the GPU has room for](gpus.md#the-kv-cache), and 4 on a CPU. vLLM sizes its own on a GPU that it has alone."""

    def __post_init__(self) -> None:
        self.name = ENGINES.canonical(self.name)
        self.transfer = chosen("engine.transfer", self.transfer, ["auto", "nccl", "ray"])
        self.colocate = _SWITCHES.get(self.colocate.lower(), self.colocate)
        self.colocate = chosen("engine.colocate", self.colocate, ["auto", "true", "false"])
        if urls := [url.removesuffix("/").removesuffix("/v1") for url in self.urls]:
            for url in urls:
                require(_URL.fullmatch(url), f"engine.urls has {url}; write each as http://HOST:PORT or unix:/PATH")
            require(len(set(urls)) == len(urls), "engine.urls has a server twice; keep one")
            self.name = ATTACHED_ENGINE
            self.count = len(urls)
        self.urls = urls
        require(
            not (urls and self.colocate == "true"),
            "engine.colocate=true cannot put the servers of engine.urls to sleep; add engine.colocate=false",
        )
        require_positive("engine", self, "count", "tensor_parallel", "max_batch", "cache_gb")
        require(
            self.tensor_parallel == 1 or self.kind.tensor_parallel, "engine.tensor_parallel needs vLLM; add engine=vllm"
        )
        try:
            shlex.split(self.args or "")
        except ValueError:
            raise InputError(f"engine.args={self.args} has an unclosed quote; close it") from None

    @property
    def entry(self) -> Entry[EngineKind]:
        """The reference to the engine's kind. A user's file is read here, so take it on the driver and send it on."""
        return ENGINES.entry(self.name)

    @property
    def kind(self) -> EngineKind:
        """The engine's traits, for the driver. An actor loads them from the `entry` that it was sent."""
        return load_kind(self.entry)

    def with_cache(self, cache_gb: float | None) -> "EngineSettings":
        """Return a copy with this KV cache size. Unlike `replace`, this does not read a user's file again."""
        sized = copy.copy(self)
        sized.cache_gb = cache_gb
        return sized

    @property
    def started(self) -> int:
        """The number of engines that the run itself must find room for."""
        return 0 if self.urls else self.count
