"""The engines as samplers. Each is a script in a process of its own, which answers a line of JSON with another.

A request is a method's name followed by its arguments, and a reply is its tokens and their log-probabilities.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from clawtree.actors.harness.cache import run_installer
from clawtree.core.storage.disk import cache_folder
from perf.engine.gguf_file import write_gguf
from perf.engine.workload import CONTEXT, GROUP_SIZE, Reply, Sampler, Tokens
from tests.support import vllm

CONDA_PACKAGES = ("llama.cpp=9222=cpu_mkl*", "gperftools")
"""llama.cpp, and the TCMalloc that vLLM recommends on a CPU."""
VLLM_BLOCK_TOKENS = 32
"""The smallest block that vLLM's CPU back end is tuned for. Its default of 128 shares nothing of a short prompt."""
SCRIPTS = Path(__file__).parent


class Script:
    """The client of one script."""

    def __init__(self, process: subprocess.Popen[str], log: Path) -> None:
        self._process = process
        self._log = log

    def clear(self) -> None:
        self._ask("clear")

    def first_turn(self, prompts: Sequence[Tokens], reply_tokens: int) -> list[Reply]:
        return self._ask("first_turn", prompts, GROUP_SIZE, reply_tokens)

    def next_turn(self, prompts: dict[int, Tokens], reply_tokens: int) -> list[Reply]:
        return self._ask("next_turn", list(prompts), list(prompts.values()), reply_tokens)

    def _ask(self, *request: Any) -> list[Reply]:
        assert self._process.stdin and self._process.stdout
        print(json.dumps(request), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            raise RuntimeError(f"a script has ended: {self._log.read_text(errors='replace')[-3000:]}")
        return [Reply(*reply) for reply in json.loads(answer) or []]


@contextmanager
def running_embedded(model: Path, threads: int) -> Iterator[Sampler]:
    """Start the embedded engine. As in a Ray actor, only the engine's own thread has a team of OpenMP threads."""
    variables = {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    with _running([sys.executable, "-P", SCRIPTS / "embedded_script.py", model, threads], variables) as engine:
        yield engine


@contextmanager
def running_llama_cpp(model: Path, threads: int, unified: bool) -> Iterator[Sampler]:
    """Start llama.cpp, with one KV cache whose cells the sequences share, or else with one for each."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.gguf")
        write_gguf(model, path)
        arguments = [_conda_libraries() / "libllama.so", path, threads, "unified" if unified else "separate"]
        with _running([sys.executable, "-P", SCRIPTS / "llama_script.py", *arguments], {}) as peer:
            yield peer


@contextmanager
def running_vllm(model: Path, threads: int, compiled: bool) -> Iterator[Sampler]:
    """Start vLLM, with or without `torch.compile`. What it compiles is kept for the next run."""
    arguments = {
        "model": str(model),
        "dtype": "float32",
        "enforce_eager": not compiled,
        "max_model_len": CONTEXT,
        "max_num_batched_tokens": 1024,
        "block_size": VLLM_BLOCK_TOKENS,
        "enable_prefix_caching": True,
        "skip_tokenizer_init": True,
        "generation_config": "vllm",
    }
    libraries = [_conda_libraries() / "libtcmalloc_minimal.so", Path(vllm.PYTHON).parents[1] / "lib/libiomp5.so"]
    compiled_code = cache_folder() / "perf" / "vllm"
    variables = {
        "LD_PRELOAD": ":".join(map(str, libraries)),
        "OMP_NUM_THREADS": str(threads),
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_CACHE_ROOT": str(compiled_code),
        "TORCHINDUCTOR_CACHE_DIR": str(compiled_code / "inductor"),
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    with _running([vllm.PYTHON, "-P", SCRIPTS / "vllm_script.py", json.dumps(arguments)], variables) as peer:
        yield peer


@contextmanager
def _running(command: Sequence[object], variables: dict[str, str]) -> Iterator[Script]:
    """Start a script with none of the user's variables, so that its threads wait as they do by default."""
    with tempfile.TemporaryDirectory() as home, Path(home, "log").open("w") as log:
        env = {"HOME": home, "PATH": os.environ["PATH"]} | variables
        with subprocess.Popen(
            list(map(str, command)), env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
        ) as process:
            try:
                yield Script(process, Path(log.name))
            finally:
                process.kill()


def _conda_libraries() -> Path:
    """Return the folder of the packages' libraries, after installing them if need be."""
    prefix = cache_folder() / "perf" / "llama.cpp-9222"
    if not (prefix / "lib/libllama.so").exists():
        run_installer(
            ["micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", *CONDA_PACKAGES]
        )
    return prefix / "lib"
