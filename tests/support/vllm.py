"""vLLM's CPU build, which `make test-slow` installs into an environment of its own."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

PYTHON = str(Path(sys.prefix) / "vllm/bin/python")
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
}


def servers(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [process] * (process.cmdline()[1:3] == ["-m", "vllm.entrypoints.cli.main"])
    return found
