"""One rank of the learner: it holds a shard of the model, trains it, and sends its weights out."""

import asyncio
import gc
import os
import socket
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor
from transformers import AutoTokenizer

from clawtree.actors.engine.vllm.extension.clawtree_vllm_worker import digest
from clawtree.actors.engine.weights import Bucket, Checksums, Manifest, buckets, raw_bytes
from clawtree.actors.learner.weight_sync import nccl
from clawtree.actors.model_files.folder_transfer import Staging
from clawtree.actors.model_files.local import Compute
from clawtree.actors.model_files.long_context import model_for_context
from clawtree.core.records.rollout import Group, Rollout
from clawtree.core.storage.checkpoints import Checkpoint
from clawtree.trainer.forest.forest import Forest
from clawtree.trainer.model.loading import text_config
from clawtree.trainer.model.policy import Placement
from clawtree.trainer.model.ranks import Ranks
from clawtree.trainer.model.weight_files import adapter_json, published
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import StepResult, Trainer

COLLECTIVE_TIMEOUT = timedelta(hours=1)
ALL_GATHER_BYTES = {"cuda": 512 << 20, "cpu": 16 << 20}
ALL_GATHER_TRIES = 5
Address = tuple[str, int]


@dataclass(frozen=True)
class LearnerPlan:
    model: str
    algorithm: AlgorithmSettings
    settings: LearnerSettings
    temperature: float
    seed: int
    compute: Compute
    run_dir: Path
    resume: Checkpoint | None
    engine: str = "embedded"
    context: int | None = None
    transfer: str = "ray"
    """`auto` is NCCL, unless the engines have another version of it."""
    colocated: bool = False
    """Whether the engines take turns with the learner, and sleep through each step."""


@dataclass(frozen=True)
class ModelFacts:
    vocabulary: int
    fallback_reason: str | None
    adapter_config: str | None
    """Where the engines are sent an adapter."""


class LearnerWorker(Staging):
    """The methods that compute block this process, which has nothing else to do."""

    def __init__(self, plan: LearnerPlan, rank: int = 0, host: str = "127.0.0.1") -> None:
        torch.set_num_threads(plan.compute.threads())
        self._plan = plan
        self._ranks = Ranks(rank, plan.settings.workers)
        self._host = host
        self._source = model_for_context(plan.model, plan.context)
        self._listener: socket.socket | None = None
        self._buckets: Iterator[dict[str, Tensor]] = iter(())
        self._outgoing: dict[str, Tensor] = {}
        self._broadcaster: nccl.Broadcaster | None = None
        if host.startswith("127."):
            os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")

    def status_line(self) -> str:
        state = f"policy {self.trainer.version}" if hasattr(self, "trainer") else "loading the model"
        return f"{state} | one of {self._plan.settings.workers} ranks, on {self._plan.compute.device}"

    async def host(self) -> str:
        return self._host

    async def listen(self) -> Address:
        """On the node's own address. PyTorch's store would listen on all."""
        self._listener = socket.create_server((self._host, 0))
        return self._listener.getsockname()

    async def start(self, meeting: Address | None, resume: Checkpoint | None = None) -> ModelFacts:
        plan = self._plan
        if meeting:
            self._join(meeting)
        placement = Placement(plan.compute.device, plan.compute.dtype, self._ranks)
        self.trainer = Trainer(
            *(self._source, plan.algorithm, plan.settings, placement),
            temperature=plan.temperature,
            seed=plan.seed,
            resume=resume,
        )
        network = self.trainer.policy.network
        adapter = adapter_json(network) if plan.engine == "vllm" and plan.settings.lora_rank else None
        return ModelFacts(text_config(network.model).vocab_size, network.fallback_reason, adapter)

    async def step(self, groups: Sequence[Group]) -> StepResult:
        return self.trainer.step(groups)

    async def sft_step(self, conversations: Sequence[Rollout], lr: float) -> dict[str, float]:
        return self.trainer.sft_step(conversations, lr)

    async def logprobs(self, forest: Forest) -> Tensor:
        return self.trainer.logprobs(forest).cpu()

    async def bucket(self, index: int) -> Bucket | None:
        """Call it for 0, 1, 2 and so on, until there is none. Rank 0 returns what all have gathered."""
        tensors = self._gather(index)
        return {name: raw_bytes(tensor) for name, tensor in tensors.items()} or None

    async def stage(self, index: int) -> Manifest | None:
        """As `bucket`, but the tensors stay where they are, for `broadcast`."""
        self._outgoing = self._gather(index)
        return [(name, self._plan.compute.dtype, list(tensor.shape)) for name, tensor in self._outgoing.items()] or None

    async def broadcast(self) -> Checksums:
        assert self._broadcaster is not None
        digests = {name: digest(tensor) for name, tensor in self._outgoing.items()}  # This also waits for them.
        await asyncio.to_thread(self._broadcaster.send, list(self._outgoing.values()))
        return digests

    async def nccl_version(self) -> int:
        return nccl.version()

    async def new_group(self) -> bytes:
        self._broadcaster = nccl.Broadcaster(self._plan.compute.device)
        return self._broadcaster.unique_id

    async def join_group(self, size: int) -> None:
        assert self._broadcaster is not None
        await asyncio.to_thread(self._broadcaster.join, size)

    async def leave_group(self) -> None:
        leaving, self._broadcaster = self._broadcaster, None
        if leaving:
            await asyncio.to_thread(leaving.abort)

    async def peak_gpu_bytes(self) -> int:
        return torch.cuda.max_memory_allocated() if self._plan.compute.device == "cuda" else 0

    async def release_memory(self) -> None:
        """Give what a step has freed back to the GPU, for a colocated engine."""
        gc.collect()
        torch.cuda.empty_cache()

    async def all_gather_gb_per_s(self) -> float:
        """Time the collective with which FSDP gathers each layer. Return the GB that reach this rank in a second."""
        device = self._plan.compute.device
        shard = torch.zeros(ALL_GATHER_BYTES[device] // self._ranks.size, dtype=torch.uint8, device=device)
        whole = shard.new_empty(len(shard) * self._ranks.size)
        seconds = []
        for _ in range(ALL_GATHER_TRIES):
            started = time.perf_counter()
            dist.all_gather_into_tensor(whole, shard)
            whole[0].item()  # This waits for the GPU.
            seconds.append(time.perf_counter() - started)
        return (whole.nbytes - shard.nbytes) / min(seconds) / 1e9

    async def save(self, checkpoint: Checkpoint) -> None:
        self.trainer.save(checkpoint, self._plan.model)
        if self._ranks.rank == 0:
            folder = checkpoint.model if self._plan.settings.lora_rank is None else checkpoint.adapter
            AutoTokenizer.from_pretrained(self._source).save_pretrained(folder)

    def _gather(self, index: int) -> dict[str, Tensor]:
        if index == 0:
            embedded, network = self._plan.engine == "embedded", self.trainer.policy.network
            weights = self.trainer.weights() if embedded else published(network, self._source)
            self._buckets = buckets(weights, self._plan.compute.dtype)
        bucket = next(self._buckets, {})
        return bucket if self._ranks.rank == 0 else {}

    def _join(self, meeting: Address) -> None:
        ranks, listener = self._ranks, self._listener.detach() if self._listener else None
        store = dist.TCPStore(*meeting, ranks.size, ranks.rank == 0, COLLECTIVE_TIMEOUT, master_listen_fd=listener)
        cuda = self._plan.compute.device == "cuda"
        if cuda:
            torch.cuda.set_device(0)  # Ray shows each worker its own GPU alone.
        dist.init_process_group(
            "nccl" if cuda else "gloo", store=store, rank=ranks.rank, world_size=ranks.size, timeout=COLLECTIVE_TIMEOUT
        )
