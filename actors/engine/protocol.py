"""The protocol of an inference engine, and what one is built from. This module imports no PyTorch.

An engine takes prompt tokens and returns sampled tokens. In training, each weight sync calls it in this order:

    begin_sync(version, adapter_config)
    load(bucket), once for each bucket of tensors
    checksums()
    resume(version)

A bucket holds each tensor's bits as integers, which weights.py turns into tensors and checksums.

An engine that is trained also needs `wants_weights`, which the learner polls, and `discard`. Until its first `resume`,
and again after `discard`, `wants_weights` returns true and `sample` raises `EngineNotReady` at once. It must not wait,
since the learner samples just before each weight sync. embedded/engine.py is a short example.

An engine that shares the learner's GPUs is also told to `sleep()` before each training step.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from clawtree.core.errors import InputError
from clawtree.core.sampling import Sampler

if TYPE_CHECKING:
    from clawtree.actors.engine.settings import EngineSettings
    from clawtree.actors.engine.weights import Bucket, Checksums, Manifest
    from clawtree.actors.model_files.local import Compute


@dataclass(frozen=True)
class Colocation:
    """The terms on which an engine takes turns with the learner on the same GPUs."""

    learner_gb: float
    """What a learner worker keeps on the GPU between steps."""
    reply_timeout_s: float


@dataclass(frozen=True)
class EngineRole:
    """What a run asks of its engines."""

    context: int
    trained: bool = False
    """Whether the run trains. The engine then samples only from weights that the learner has sent."""
    adapter_rank: int | None = None
    record_experts: bool = False
    nccl: bool = False
    """Whether the learner may broadcast weights to it."""
    loopback: bool = True
    """Whether NCCL can stay on this machine."""
    colocation: Colocation | None = None
    """Set where it takes turns with the learner."""
    image_pixels: tuple[int, int] | None = None
    """The least and the most pixels of an image, in place of the limits in the model's files."""


@dataclass(frozen=True)
class Address:
    """A server of `engine.urls`, with its API key."""

    url: str
    key: str = field(default="", repr=False)


@dataclass(frozen=True)
class EngineSpec:
    """Everything that one engine is built from."""

    model: Path
    """The model's folder on this node."""
    settings: EngineSettings
    compute: Compute
    role: EngineRole
    address: Address | None = None
    """The running server to use, in place of a new one."""


class Engine(Sampler, Protocol):
    """An inference engine. A subclass that defines only `sample` can evaluate and serve, but cannot be trained."""

    async def start(self) -> None:
        """Load the model. A colocated engine that replaces a lost one leaves the GPU alone until this is called."""
        return

    async def pulse(self) -> str | None:
        """Return once the part that does the work has answered. The watchdog shows any text as a warning."""
        return None

    async def close(self) -> None:
        """Stop whatever the engine has started."""
        return

    async def begin_sync(self, version: int, adapter_config: str | None) -> None:
        """Begin a weight sync. Requests in flight survive it, and none may compute with half-loaded weights."""
        raise _cannot_train(self)

    async def load(self, bucket: Bucket, /) -> None:
        """Take one bucket of the new weights."""
        raise _cannot_train(self)

    async def checksums(self) -> Checksums:
        """Return the checksums of the tensors that the engine will compute with."""
        raise _cannot_train(self)

    async def resume(self, version: int) -> None:
        """End the weight sync, and sample as this policy version. No KV cache of an older version may be reused."""
        raise _cannot_train(self)

    async def sleep(self) -> None:
        """Hold all requests, and give the GPU's memory up. The next weight sync wakes the engine."""
        raise _cannot_train(self)

    async def wants_weights(self) -> bool:
        """Return whether the engine has replaced a lost one, and waits for a weight sync."""
        raise _cannot_train(self)

    async def discard(self) -> None:
        """Stop sampling from weights that could not be verified, and wait for a weight sync."""
        raise _cannot_train(self)


@dataclass(frozen=True)
class Member:
    """An engine's server, as a part of an NCCL group."""

    server: str
    """An id that changes when the server is replaced."""
    workers: int


@runtime_checkable
class NcclEngine(Engine, Protocol):
    """An engine whose workers can join an NCCL group with the learner, and take their weights from its broadcasts."""

    async def nccl_versions(self) -> set[int]:
        """Return the NCCL versions of the engine's workers."""

    async def member(self) -> Member:
        """Return the server's id and its number of workers."""

    async def join_group(self, unique_id: bytes, first_rank: int, size: int) -> None:
        """Have the workers join a group, with consecutive ranks."""

    async def leave_group(self) -> None:
        """Have the workers leave their group."""

    async def begin_broadcast(self) -> None:
        """Begin a weight sync over NCCL, in place of `begin_sync`."""

    async def load(self, part: Bucket | Manifest, /) -> None:
        """Take one bucket, or receive the broadcast tensors that a manifest lists."""

    async def abandon(self) -> None:
        """Give up a server that may be waiting in NCCL, so that it is replaced."""


def _cannot_train(engine: Engine) -> InputError:
    return InputError(f"{type(engine).__name__} takes no weights, so it cannot be trained; use another engine")
