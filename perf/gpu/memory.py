"""The peak memory of a training step against the estimate that `train --check` uses, in full and with LoRA."""

import gc
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate

import torch
from torch.profiler import ProfilerActivity, profile

from clawtree.trainer.forest.forest import build_forest
from clawtree.trainer.forest.passes import PassBudget
from clawtree.trainer.memory import ModelSize, learner_memory, planned_loads
from clawtree.trainer.model.policy import Placement
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from perf.gpu.workload import Workload
from perf.tree.workload import make_rollouts

LORA_RANK = 32


def measure(workload: Workload) -> Iterator[dict]:
    for name, lora_rank in {"full": None, "lora": LORA_RANK}.items():
        gc.collect()
        yield {name: step_memory(workload, LearnerSettings(pass_tokens=workload.pass_tokens, lora_rank=lora_rank))}


def step_memory(workload: Workload, settings: LearnerSettings) -> dict:
    algorithm = AlgorithmSettings()
    group = make_rollouts(workload.scale, 2)
    trainer = Trainer(workload.folder, algorithm, settings, Placement(workload.device, workload.dtype))
    (plan,) = trainer.policy.plans(build_forest(group))
    loads = set(planned_loads(plan, PassBudget(workload.pass_tokens)))
    size = ModelSize.of(trainer.policy.network.model.config)
    estimate = max(learner_memory(size, settings, algorithm, workload.dtype, load).peak for load in loads)
    step = partial(trainer.step, [group])
    if workload.device == "cuda":
        measured = cuda_peaks(step)
    else:
        measured = {"measured_gb": (resting_bytes(trainer) + cpu_peak(step)) / 1e9}
    return measured | {
        "estimated_gb": estimate / 1e9,
        "measured_over_estimated": measured["measured_gb"] * 1e9 / estimate,
        "held_tokens": max(load.held_tokens for load in loads),
    }


def cuda_peaks(action: Callable[[], object]) -> dict:
    """Return the peak of live tensors, and that of all that the allocator took from the GPU."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    action()
    return {
        "measured_gb": torch.cuda.max_memory_allocated() / 1e9,
        "reserved_gb": torch.cuda.max_memory_reserved() / 1e9,
    }


def resting_bytes(trainer: Trainer) -> int:
    moments = [moment for pair in trainer.optimizer.moments.values() for moment in pair]
    return sum(tensor.nbytes for tensor in [*trainer.policy.network.parameters(), *moments])


def cpu_peak(action: Callable[[], object]) -> int:
    """Return the most bytes that the action's own tensors take at a time."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        action()
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))
