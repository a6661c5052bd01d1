"""The command and the environment of a vLLM server."""

import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.models import Compute, expert_count
from clawtree.core.disk import user_path
from clawtree.core.errors import InputError, require

OLDEST = (0, 32)
MODEL_NAME = "policy"
WORKER_MODULE = "clawtree_vllm_worker"
ADAPTER_SLOTS = 3
HELD_ADAPTERS = 64
"""Only those with requests in flight stay loaded."""
_ADAPTER_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_KEY = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD)(_|$)")


@dataclass(frozen=True)
class Duty:
    """What a run asks of its engines."""

    context: int
    trained: bool = False
    """It then samples only from weights that were pushed to it."""
    adapter_rank: int | None = None
    record_experts: bool = False


def interpreter(settings: EngineSettings) -> str:
    return str(user_path(settings.python).absolute()) if settings.python else sys.executable


def require_vllm(settings: EngineSettings, adapter_rank: int | None = None) -> None:
    python, code = interpreter(settings), "import importlib.metadata as m; print(m.version('vllm'))"
    try:
        version = subprocess.run([python, "-I", "-c", code], capture_output=True, text=True, check=False).stdout.strip()
    except OSError as error:
        raise InputError(f"engine.python={python} cannot be run ({error.strerror}); give a Python program") from None
    found = tuple(map(int, re.findall(r"\d+", version)[:2]))
    require(
        found >= OLDEST,
        f"engine=vllm needs vLLM {OLDEST[0]}.{OLDEST[1]} or later, and {python} has {version or 'none'}; "
        "`pip install vllm` in an environment of its own, and give its Python as engine.python",
    )
    require(
        (adapter_rank or 0) <= _ADAPTER_RANKS[-1], f"vLLM takes adapters up to learner.lora_rank={_ADAPTER_RANKS[-1]}"
    )


def command(model: Path, socket: Path, settings: EngineSettings, compute: Compute, duty: Duty) -> list[str]:
    """The user's own arguments come before those that exactness needs, so they cannot undo them."""
    tuning = ["--max-num-seqs", settings.max_batch, "--tensor-parallel-size", settings.tensor_parallel]
    if compute.device == "cpu":
        tuning += ["--enforce-eager"]
    elif compute.share < 1:  # vLLM's own measurement would count the learner's memory as its own.
        tuning += ["--kv-cache-memory-bytes", int(settings.cache_gb * 2**30), "--gpu-memory-utilization", 0.1]
    exact: list[object] = ["--uds", socket, "--served-model-name", MODEL_NAME, "--dtype", compute.dtype]
    exact += ["--max-model-len", duty.context, "--tokens-only", "--enable-prompt-tokens-details"]
    exact += ["--logprobs-mode", "processed_logprobs", "--generation-config", "vllm"]
    exact += ["--worker-extension-cls", f"{WORKER_MODULE}.Extension", "--disable-uvicorn-access-log"]
    if duty.adapter_rank:
        rank = min(rank for rank in _ADAPTER_RANKS if rank >= duty.adapter_rank)
        exact += ["--enable-lora", "--max-lora-rank", rank, "--max-loras", ADAPTER_SLOTS]
        exact += ["--max-cpu-loras", HELD_ADAPTERS]
    elif duty.trained:  # Every weight must then change at the first push.
        exact += ["--load-format", "dummy"]
    if duty.record_experts and expert_count(model) and compute.device == "cuda":
        exact += ["--enable-return-routed-experts"]
    program = [interpreter(settings), "-m", "vllm.entrypoints.cli.main", "serve", model]
    return [str(word) for word in [*program, *tuning, *shlex.split(settings.args or ""), *exact]]


def environment(folder: Path, settings: EngineSettings, compute: Compute) -> dict[str, str]:
    """Without keys: the server reads only local files."""
    inherited = {name: value for name, value in os.environ.items() if not _KEY.search(name)}
    own = {
        "PATH": os.pathsep.join([os.path.dirname(interpreter(settings)), os.environ.get("PATH", os.defpath)]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")])),
        "VLLM_SERVER_DEV_MODE": "1",
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_RPC_BASE_PATH": str(folder),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    if compute.device == "cpu":
        own |= {"VLLM_CPU_KVCACHE_SPACE": str(max(round(settings.cache_gb), 1)), "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
        own |= {"OMP_NUM_THREADS": str(compute.threads())}
    return inherited | own
