"""The table of engine kinds, and the traits in which they differ.

To add an engine, write one file with a class that follows `protocol.Engine`, and an entry for it:

    KIND = EngineKind(build=MyEngine)

`engine=my_engine.py:KIND` then runs it, and one line in `ENGINES` ships it. The driver and the command line load the
entry to read its traits, so its module should import PyTorch only inside `build`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from clawtree.core.errors import require
from clawtree.core.registry import Entry, Registry

if TYPE_CHECKING:
    from clawtree.actors.engine.protocol import Engine, EngineSpec
    from clawtree.actors.engine.settings import EngineSettings


@dataclass(frozen=True)
class EngineKind:
    """How to build one kind of engine, and what the rest of Clawtree must know about it."""

    build: Callable[[EngineSpec], Engine]
    """Builds an engine, in its actor's process."""
    check: Callable[[EngineSettings, int | None], None] | None = None
    """Raises `InputError` if the engine cannot run on this node with these settings and this LoRA rank."""
    versions: Callable[[EngineSettings], dict[str, str]] | None = None
    """Returns the versions of the engine's own software, for the run's record."""
    published_weights: bool = False
    """Whether weights arrive named and shaped as in the model's files, and not as in transformers' modules."""
    takes_adapters: bool = False
    """Whether LoRA arrives as an adapter, and not merged into the weights. This needs `published_weights`."""
    nccl: bool = False
    """Whether the engine follows `protocol.NcclEngine`."""
    starts_server: bool = False
    """Whether it starts a server with `engine.python` and `engine.args`."""
    tensor_parallel: bool = False
    """Whether one engine can span several GPUs."""
    compact_kv_cache: bool = False
    """Whether its KV cache is compact, as `core.kv_size` defines that."""
    fixed_kv_cache: bool = False
    """Whether its KV cache cannot grow, and so must hold one request of full length."""
    sizes_own_kv_cache: bool = False
    """Whether it sizes its own KV cache on a GPU that it has alone."""
    sleeping_gpu_bytes: float = 0
    """The GPU memory that it keeps while it sleeps, beside a colocated learner."""
    probe_prompt_tokens: int = 32
    """The prompt length of the probe after a weight sync. It must exceed a KV block, to test the prefix cache."""
    usual_concurrency: int = 32
    """The requests with a screenshot that a grounding worker keeps in flight."""
    needs_close: bool = True
    """Whether `close` must be called before its actor is killed."""


ENGINES: Registry[EngineKind] = Registry(
    "engine",
    {
        "embedded": "clawtree.actors.engine.embedded.kind:KIND",
        "vllm": "clawtree.actors.engine.vllm.kind:KIND",
    },
)
DEFAULT_ENGINE = "embedded"
ATTACHED_ENGINE = "vllm"
"""The kind of the servers that `engine.urls` names."""


def load_kind(entry: Entry[EngineKind]) -> EngineKind:
    """Load an entry of the table, and refuse an object of any other type."""
    kind = entry.load()
    require(isinstance(kind, EngineKind), f"engine={entry.source} is no EngineKind; name one, as docs/engines.md shows")
    return kind
