"""One rank of the learner: it holds a shard of the model, trains it, and sends its weights out."""

import asyncio
import gc
import logging
import os
import socket
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta

import psutil
import torch
import torch.distributed as dist
from torch import Tensor
from transformers import AutoConfig, AutoTokenizer

from clawtree.actors.engine.kinds import load_kind
from clawtree.actors.engine.vllm.extension.clawtree_vllm_worker import digest
from clawtree.actors.engine.weights import Bucket, Checksums, Manifest, buckets, raw_bytes
from clawtree.actors.learner.batch_metrics import describe_batch
from clawtree.actors.learner.packed_batch import PackedBatch
from clawtree.actors.learner.plan import LearnerPlan, ModelFacts
from clawtree.actors.learner.weight_sync import nccl
from clawtree.actors.model_files.folder_transfer import Staging
from clawtree.actors.model_files.long_context import model_for_context
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.checkpoints import Checkpoint
from clawtree.trainer.forest.forest import Forest
from clawtree.trainer.forest.passes import PassBudget
from clawtree.trainer.memory import ModelSize
from clawtree.trainer.model.allocator import keep_freed_memory
from clawtree.trainer.model.loading import text_config
from clawtree.trainer.model.policy import Placement
from clawtree.trainer.model.ranks import Ranks
from clawtree.trainer.model.spare_cores import SpareCores
from clawtree.trainer.model.weight_files import adapter_json, published_adapter, published_weights
from clawtree.trainer.pass_budget import choose_budget, default_budget
from clawtree.trainer.snapshot import Snapshot
from clawtree.trainer.trainer import StepResult, Trainer
from clawtree.trainer.transformers_internals import lacks_gpu_kernels

log = logging.getLogger(__name__)

COLLECTIVE_TIMEOUT = timedelta(hours=1)
ALL_GATHER_BYTES = {"cuda": 512 << 20, "cpu": 16 << 20}
ALL_GATHER_TRIES = 5
Address = tuple[str, int]


class LearnerWorker(Staging):
    """One rank's `Trainer`, behind the calls that `WorkerGroup` makes on every rank.

    The methods that compute block this process, which has nothing else to do.
    """

    def __init__(self, plan: LearnerPlan, rank: int = 0, host: str = "127.0.0.1") -> None:
        torch.set_num_threads(plan.compute.threads())
        self._plan = plan
        self._ranks = Ranks(rank, plan.settings.workers)
        self._host = host
        self._engine_kind = load_kind(plan.engine)
        self._sends_adapter = self._engine_kind.takes_adapters and plan.settings.lora_rank is not None
        self._source = model_for_context(plan.model, plan.context)
        self._teacher = model_for_context(plan.teacher.here(), plan.context) if plan.teacher else None
        self._listener: socket.socket | None = None
        self._buckets: Iterator[dict[str, Tensor]] = iter(())
        self._outgoing: dict[int, dict[str, Tensor]] = {}
        self._snapshot: Snapshot | None = None
        self._broadcaster: nccl.Broadcaster | None = None
        if host.startswith("127."):
            os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        # Gloo would go by the host's name, which Debian and Ubuntu resolve to a loopback address.
        for interface, addresses in psutil.net_if_addrs().items():
            if any(each.address == host for each in addresses):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)

    def status_line(self) -> str:
        state = f"policy {self.trainer.version}" if hasattr(self, "trainer") else "loading the model"
        return f"{state} | one of {self._plan.settings.workers} ranks, on {self._plan.compute.device}"

    async def host(self) -> str:
        return self._host

    async def listen(self) -> Address:
        """Open the ranks' rendezvous port on the node's own address. PyTorch's store would listen on all."""
        self._listener = socket.create_server((self._host, 0))
        return self._listener.getsockname()

    async def start(self, rendezvous: Address | None, resume: Checkpoint | None = None) -> ModelFacts:
        """Join the other ranks, if there is a rendezvous address, and load the model."""
        plan = self._plan
        if rendezvous:
            self._join(rendezvous)
        budget = self._choose_budget()
        self.trainer = Trainer(
            model=self._source,
            algorithm=plan.algorithm,
            settings=plan.settings,
            placement=Placement(plan.compute.device, plan.compute.dtype, self._ranks),
            temperature=plan.temperature,
            seed=plan.seed,
            resume=resume,
            budget=budget,
            teacher=self._teacher,
            steps=plan.steps,
        )
        log.debug("Rank %d holds policy version %d", self._ranks.rank, self.trainer.version)
        network = self.trainer.policy.network
        if plan.compute.device == "cpu":
            keep_freed_memory()
            SpareCores(plan.compute.threads()).lend_to(network)
        adapter_config = adapter_json(network) if self._sends_adapter else None
        return ModelFacts(
            vocabulary=text_config(network.model).vocab_size,
            fallback_reason=network.fallback_reason,
            lacks_gpu_kernels=lacks_gpu_kernels(network.model),
            budget=budget,
            adapter_config=adapter_config,
        )

    async def step(self, batch: PackedBatch) -> StepResult:
        """Train on a batch. The result's metrics also describe its rollouts."""
        groups = batch.unpack()
        result = self.trainer.step(groups)
        return StepResult(describe_batch(groups, self._plan.algorithm) | result.metrics, result.on_policy_gap)

    async def sft_step(self, conversations: Sequence[Rollout], lr: float) -> dict[str, float]:
        return self.trainer.sft_step(conversations, lr)

    async def logprobs(self, forest: Forest) -> Tensor:
        return self.trainer.logprobs(forest).cpu()

    async def bucket(self, index: int) -> Bucket | None:
        """Gather the next bucket of weights. Rank 0 returns it, and the others `None`.

        Call it on every rank with 0, 1, 2 and so on, until rank 0 too returns `None`.
        """
        tensors = await asyncio.to_thread(self._gather, index)
        return {name: raw_bytes(tensor) for name, tensor in tensors.items()} or None

    async def stage(self, index: int) -> Manifest | None:
        """Gather the next bucket as `bucket` does, but keep it on the device for `broadcast`, and list it."""
        if index == 0:
            self._outgoing = {}
        tensors = await asyncio.to_thread(self._gather, index)
        self._outgoing[index] = tensors
        return [(name, self._plan.compute.dtype, list(tensor.shape)) for name, tensor in tensors.items()] or None

    async def broadcast(self, index: int) -> Checksums:
        """Send a staged bucket over NCCL, and return its checksums. The next one may be staged meanwhile."""
        assert self._broadcaster is not None
        tensors = self._outgoing.pop(index)
        digests = {name: digest(tensor) for name, tensor in tensors.items()}  # This also waits for them.
        await asyncio.to_thread(self._broadcaster.send, list(tensors.values()))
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
        leaving = self._broadcaster
        self._broadcaster = None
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

    async def snapshot(self) -> None:
        """Mark the present state as that of the next `save`. Nothing is copied yet."""
        self._snapshot = self.trainer.snapshot(self._plan.model)

    async def save(self, checkpoint: Checkpoint) -> None:
        """Write the snapshot. Call it on the side thread, while training goes on."""
        assert self._snapshot is not None
        await asyncio.to_thread(self._snapshot.write, checkpoint.path)
        if self._ranks.rank == 0:
            folder = checkpoint.model if self._plan.settings.lora_rank is None else checkpoint.adapter
            AutoTokenizer.from_pretrained(self._source).save_pretrained(folder)

    async def discard_snapshot(self) -> None:
        if self._snapshot:
            self._snapshot.discard()

    def _choose_budget(self) -> PassBudget:
        """Choose the passes that fit the rank with least memory, before the model takes any."""
        plan = self._plan
        device = plan.compute.device
        gpu_bytes = None
        if device == "cuda":
            free, total = torch.cuda.mem_get_info()
            during_a_step = total - self._engine_kind.sleeping_gpu_bytes if plan.colocated else free
            gpu_bytes = min(self._ranks.collect(during_a_step))
        if not plan.context or not (gpu_bytes or plan.settings.memory_gb):
            return default_budget(plan.settings, device)
        return choose_budget(
            ModelSize.of(AutoConfig.from_pretrained(self._source)),
            plan.settings,
            plan.algorithm,
            device=device,
            dtype=plan.compute.dtype,
            context=plan.context,
            gpu_bytes=gpu_bytes,
            teacher=ModelSize.of(AutoConfig.from_pretrained(self._teacher)) if self._teacher else None,
        )

    def _gather(self, index: int) -> dict[str, Tensor]:
        if index == 0:
            self._buckets = buckets(self._weights_for_engines(), self._plan.compute.dtype)
        bucket = next(self._buckets, {})
        return bucket if self._ranks.rank == 0 else {}

    def _weights_for_engines(self) -> Iterator[tuple[str, Tensor]]:
        network = self.trainer.policy.network
        if self._sends_adapter:
            return published_adapter(network, self._source)
        if self._engine_kind.published_weights:
            return published_weights(network, self._source)
        return self.trainer.weights()

    def _join(self, rendezvous: Address) -> None:
        ranks = self._ranks
        host, port = rendezvous
        log.debug("Rank %d of %d joins the others at %s:%d", ranks.rank, ranks.size, host, port)
        store = dist.TCPStore(
            host,
            port,
            world_size=ranks.size,
            is_master=ranks.rank == 0,
            timeout=COLLECTIVE_TIMEOUT,
            master_listen_fd=self._listener.detach() if self._listener else None,
        )
        cuda = self._plan.compute.device == "cuda"
        if cuda:
            torch.cuda.set_device(0)  # Ray shows each worker its own GPU alone.
        dist.init_process_group(
            "nccl" if cuda else "gloo", store=store, rank=ranks.rank, world_size=ranks.size, timeout=COLLECTIVE_TIMEOUT
        )
