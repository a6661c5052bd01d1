"""Saving the random model, and naming the machine."""

import platform
from collections.abc import Iterator

import torch
import transformers
from transformers import AutoModelForCausalLM, Qwen3Config

from clawtree.core.errors import require
from perf.gpu.workload import MODELS, Workload


def measure(workload: Workload) -> Iterator[dict]:
    yield {"torch": str(torch.__version__), "transformers": transformers.__version__}
    if workload.device == "cuda":
        require(torch.cuda.is_available(), "PyTorch sees no GPU; add --device cpu for the small form")
        properties = torch.cuda.get_device_properties(0)
        yield {"device": properties.name, "device_gb": properties.total_memory / 1e9}
    else:
        yield {"device": f"CPU ({platform.machine()})"}
    torch.manual_seed(0)
    with torch.device(workload.device):
        model = AutoModelForCausalLM.from_config(Qwen3Config(**MODELS[workload.model]), dtype=torch.bfloat16)
    model.save_pretrained(workload.folder)
    yield {"model": workload.model, "parameters": model.num_parameters(), "dtype": workload.dtype}
