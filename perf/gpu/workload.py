"""The sizes of the benchmark: real ones on a GPU, and small ones on a CPU."""

from dataclasses import dataclass, replace
from pathlib import Path

_QWEN3 = {
    "vocab_size": 151936,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": True,
    "max_position_embeddings": 40960,
}
_TINY = {"vocab_size": 2048, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32}
MODELS = {
    "qwen3-1.7b": _QWEN3 | {"hidden_size": 2048, "intermediate_size": 6144},
    "qwen3-0.6b": _QWEN3 | {"hidden_size": 1024, "intermediate_size": 3072},
    "tiny": _QWEN3 | _TINY | {"hidden_size": 64, "intermediate_size": 192},
}


@dataclass(frozen=True)
class Workload:
    """The model and the sizes that all parts of the benchmark use."""

    folder: Path
    """Where the model is saved."""
    model: str = "qwen3-1.7b"
    device: str = "cuda"
    dtype: str = "bfloat16"
    scale: int = 8
    """The length of the rollouts, as in `perf.tree`."""
    rollouts_per_task: int = 4
    pass_tokens: int = 16384
    requests: int = 64
    """The number of requests that are sampled at once."""
    reply_tokens: int = 128
    cache_gb: float = 12.0
    matrix_side: int = 8192
    """The size of the product that measures the device's peak rate."""


def make_workload(folder: Path, device: str, model: str | None) -> Workload:
    workload = Workload(folder)
    if device == "cpu":
        workload = Workload(
            folder,
            model="tiny",
            device="cpu",
            dtype="float32",
            scale=1,
            rollouts_per_task=2,
            pass_tokens=2048,
            requests=8,
            reply_tokens=16,
            cache_gb=0.1,
            matrix_side=1024,
        )
    return replace(workload, model=model or workload.model)
