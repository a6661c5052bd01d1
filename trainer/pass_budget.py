"""Choosing the pass size, and how much of a path stays on the GPU, from the memory that a worker has."""

from clawtree.trainer.forest.passes import PassBudget
from clawtree.trainer.memory import ModelSize, learner_memory, worst_load
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings

PASS_TOKENS = {"cpu": (4096, 2048, 1024), "cuda": (16384, 12288, 8192, 6144, 4096, 2048)}
"""The sizes of a pass, best first. Larger ones gain nothing, and make it harder to keep all ranks busy."""
SIZES_BEFORE_OFFLOADING = 4
"""Under FSDP each pass gathers all weights again, so still smaller passes would cost more than copies to the host."""
USABLE_SHARE = 0.85
"""The share of a GPU's memory that tensors may fill. The rest is for NCCL's buffers and the allocator's slack."""


def default_budget(settings: LearnerSettings, device: str) -> PassBudget:
    """Return the budget where memory sets no limit: passes of their set or largest size, all on the device."""
    return PassBudget(settings.pass_tokens or PASS_TOKENS[device][0])


def choose_budget(
    model: ModelSize,
    settings: LearnerSettings,
    algorithm: AlgorithmSettings,
    *,
    device: str,
    dtype: str,
    context: int,
    gpu_bytes: float | None,
    teacher: ModelSize | None = None,
) -> PassBudget:
    """Return the budget with which any batch fits into `learner.memory_gb`, or else into a GPU's free bytes.

    Passes shrink first, and then the deep part of a path goes to the host. If nothing fits, the budget is the one that
    needs least.
    """
    sizes = [settings.pass_tokens] if settings.pass_tokens else PASS_TOKENS[device]
    memory = settings.memory_gb * 1e9 if settings.memory_gb else gpu_bytes and gpu_bytes * USABLE_SHARE
    if not memory or model.trains_on_chains:
        return default_budget(settings, device)
    if settings.recompute:
        candidates = [PassBudget(size) for size in sizes[:SIZES_BEFORE_OFFLOADING]]
        candidates += [PassBudget(size, passes * size) for size in sizes for passes in range(context // size, -1, -1)]
    else:  # A pass then saves far more than its layers' inputs, and the weights too.
        candidates = [PassBudget(size) for size in sizes]

    def fits(budget: PassBudget) -> bool:
        load = worst_load(model, context, budget)
        return learner_memory(model, settings, algorithm, dtype, load, teacher).peak <= memory

    return next(filter(fits, candidates), candidates[-1])
