"""The command and the environment of a vLLM server."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from clawtree.actors.engine.protocol import EngineRole
from clawtree.actors.engine.settings import CPU_CACHE_GB, GPU_UTILISATION, EngineSettings
from clawtree.actors.model_files.local import Compute, expert_count, has_tower
from clawtree.core.errors import InputError, require
from clawtree.core.records.image_layout import image_layout
from clawtree.core.sampling import MAX_TOP_LOGPROBS
from clawtree.core.storage.disk import user_path

OLDEST = (0, 32)
MODEL_NAME = "policy"
EXTENSION = "clawtree_vllm_worker.Extension"
EXTENSION_FOLDER = Path(__file__).with_name("extension")
ADAPTER_SLOTS = 3
HELD_ADAPTERS = 64
"""The most adapters that vLLM holds. An old one stays loaded only while it has requests in flight."""
_ADAPTER_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_CONTROL = {"VLLM_SERVER_DEV_MODE": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
_KEY = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD)(_|$)")


def interpreter(settings: EngineSettings) -> str:
    return str(user_path(settings.python).absolute()) if settings.python else sys.executable


def installed_version(python: str) -> str:
    """Return the version of vLLM in a Python, or an empty text. Raises `OSError` if that cannot be run."""
    code = "import importlib.metadata as m; print(m.version('vllm'))"
    return subprocess.run([python, "-I", "-c", code], capture_output=True, text=True, check=False).stdout.strip()


def require_vllm(settings: EngineSettings, adapter_rank: int | None = None) -> None:
    """Refuse a missing or old vLLM, and a LoRA rank that it does not take."""
    if settings.urls:
        return
    python = interpreter(settings)
    try:
        version = installed_version(python)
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


def command(model: Path, socket: Path, settings: EngineSettings, compute: Compute, role: EngineRole) -> list[str]:
    """Return a server's command. The user's arguments come before those for exactness, and so cannot undo them."""
    tuning = ["--max-num-seqs", settings.max_batch, "--tensor-parallel-size", settings.tensor_parallel]
    if compute.device == "cpu":
        tuning += ["--enforce-eager"]
    elif role.colocation:  # vLLM's own measurement would count the learner's memory as its own.
        assert settings.cache_gb is not None
        tuning += ["--enable-sleep-mode", "--kv-cache-memory-bytes", int(settings.cache_gb * 2**30)]
        tuning += ["--gpu-memory-utilization", 0.1]
    elif role.trained:  # From 0.35 on, vLLM would take the whole GPU, and leave a weight sync no room.
        tuning += ["--gpu-memory-utilization", GPU_UTILISATION]
    own: list[object] = ["--uds", socket, "--served-model-name", MODEL_NAME, "--disable-uvicorn-access-log"]
    if starts_random(model, role):
        own += ["--load-format", "dummy"]
    program = [interpreter(settings), "-m", "vllm.entrypoints.cli.main", "serve", model]
    arguments = [
        *program,
        *tuning,
        *shlex.split(settings.args or ""),
        *own,
        *_exactness_arguments(model, compute, role),
    ]
    return list(map(str, arguments))


def attachable_command(model: Path, compute: Compute, role: EngineRole) -> str:
    """Return the shell command of a server that a run can attach to."""
    variables = _CONTROL | {"PYTHONPATH": str(EXTENSION_FOLDER)}
    arguments = [
        "env",
        *map("=".join, variables.items()),
        "vllm",
        "serve",
        model,
        *_exactness_arguments(model, compute, role),
    ]
    return shlex.join(map(str, arguments))


def starts_random(model: Path, role: EngineRole) -> bool:
    """Return whether a server starts with random weights, so that the first weight sync must change every one.

    A model that sees images does not, since vLLM would also draw the constants that normalise pixels.
    """
    return role.trained and not role.adapter_rank and not image_layout(model)


def reports_experts(model: Path, compute: Compute, role: EngineRole) -> bool:
    """Return whether the server reports its routed experts. The CPU back end cannot."""
    return role.record_experts and expert_count(model) > 0 and compute.device == "cuda"


def _exactness_arguments(model: Path, compute: Compute, role: EngineRole) -> list[object]:
    """Return the arguments that make vLLM report what it sampled from, and take the learner's weights."""
    arguments: list[object] = ["--dtype", compute.dtype, "--max-model-len", role.context]
    arguments += ["--worker-extension-cls", EXTENSION, "--enable-prompt-tokens-details"]
    arguments += ["--logprobs-mode", "processed_logprobs", "--generation-config", "vllm"]
    arguments += ["--enable-scale-out", "--max-logprobs", MAX_TOP_LOGPROBS + 1]
    arguments += ["--structured-outputs-config", '{"backend":"guidance"}']
    if layout := image_layout(model):
        arguments += ["--limit-mm-per-prompt", '{"video":0}']
        if layout.square:
            whole = {"do_image_splitting": False, "size": {"longest_edge": layout.side}}
            arguments += ["--mm-processor-kwargs", json.dumps(whole)]
        elif role.image_pixels:
            least, most = role.image_pixels
            limits = {"size": {"shortest_edge": least, "longest_edge": most}}
            arguments += ["--mm-processor-kwargs", json.dumps(limits)]
    elif has_tower(model):
        arguments += ["--language-model-only"]
    if role.adapter_rank:
        rank = min(rank for rank in _ADAPTER_RANKS if rank >= role.adapter_rank)
        arguments += ["--enable-lora", "--max-lora-rank", rank, "--max-loras", ADAPTER_SLOTS]
        arguments += ["--max-cpu-loras", HELD_ADAPTERS]
    if reports_experts(model, compute, role):
        arguments += ["--enable-return-routed-experts"]
    if role.nccl:
        arguments += ["--weight-transfer-config", '{"backend":"nccl"}']
    return arguments


def environment(folder: Path, settings: EngineSettings, compute: Compute, role: EngineRole) -> dict[str, str]:
    """Return a server's environment. It has no keys or passwords, since the server reads only local files."""
    inherited = {name: value for name, value in os.environ.items() if not _KEY.search(name)}
    own = {
        "PATH": os.pathsep.join([os.path.dirname(interpreter(settings)), os.environ.get("PATH", os.defpath)]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(EXTENSION_FOLDER), os.environ.get("PYTHONPATH")])),
        **_CONTROL,
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_RPC_BASE_PATH": str(folder),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    if role.loopback or not role.nccl:
        own["NCCL_SOCKET_IFNAME"] = "lo"
    if compute.device == "cpu":
        own["VLLM_CPU_KVCACHE_SPACE"] = str(max(round(settings.cache_gb or CPU_CACHE_GB), 1))
        own["VLLM_CPU_OMP_THREADS_BIND"] = "nobind"
        own["OMP_NUM_THREADS"] = str(compute.threads())
        # With no threads to bind, a single worker needs no process of its own, which would be slow to start and spin.
        own["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    return inherited | own
