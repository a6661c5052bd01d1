import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from clawtree.actors.learner.weight_sync.sync import DEFAULT_MAX_GAP
from clawtree.actors.model_files.local import fetch_model
from perf import engine
from perf.engine.contenders import running_embedded, running_llama_cpp, running_vllm
from perf.engine.workload import MODEL, Reference, Sampler, workloads

WORKLOADS = ("demo", "preamble")
OURS = "embedded"


@dataclass(frozen=True)
class Contender:
    """An engine under one set of settings."""

    running: Callable[[Path, int], AbstractContextManager[Sampler]]
    """Starts it, given the model and the number of threads."""
    workloads: Sequence[str] = WORKLOADS


CONTENDERS = {
    OURS: Contender(running_embedded),
    "llama.cpp-unified": Contender(partial(running_llama_cpp, unified=True)),
    # A copy of the preamble in each slot would take 7 GB.
    "llama.cpp-separate": Contender(partial(running_llama_cpp, unified=False), ["demo"]),
    "vllm-eager": Contender(partial(running_vllm, compiled=False)),
    "vllm-compiled": Contender(partial(running_vllm, compiled=True)),
}


def measure(names: Sequence[str], contenders: Sequence[str], repeats: int) -> dict[str, Any]:
    """Return each contender's best time and its log-probability gap, by workload."""
    model = fetch_model(MODEL)
    known = workloads(model)
    references = {name: Reference(model, known[name]) for name in names}
    figures: dict[str, Any] = {name: {} for name in names}
    for contender in contenders:
        with CONTENDERS[contender].running(model, len(os.sched_getaffinity(0))) as sampler:
            known["warm_up"].run(sampler)
            for name in [name for name in names if name in CONTENDERS[contender].workloads]:
                seconds = []
                for _ in range(repeats):
                    sampler.clear()
                    started = time.perf_counter()
                    rollouts = known[name].run(sampler)
                    seconds.append(time.perf_counter() - started)
                gap = references[name].largest_gap(rollouts)
                figures[name][contender] = {"seconds": round(min(seconds), 2), "logprob_gap": float(f"{gap:.2g}")}
                print(f"{name}, {contender}: {figures[name][contender]}", file=sys.stderr)
    return figures


def summarise(figures: dict[str, Any]) -> dict[str, Any]:
    """Add the speed-up on each workload that a peer has run, and whether the embedded engine was exact on all."""
    speedups = {}
    for name, own in figures.items():
        if peers := [each["seconds"] for contender, each in own.items() if contender != OURS]:
            speedups[name] = round(min(peers) / own[OURS]["seconds"], 2)
    exact = all(own[OURS]["logprob_gap"] <= DEFAULT_MAX_GAP["float32"] for own in figures.values())
    return {"speedup_vs_best_peer": speedups, "exact": exact} | figures


def main() -> None:
    peers = [name for name in CONTENDERS if name != OURS]
    parser = argparse.ArgumentParser(description=engine.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--repeats", type=int, default=2, help="how often each workload is timed")
    parser.add_argument("--json", action="store_true", help="print one line of JSON")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be 1 or more")
    report = summarise(measure(options.only, [OURS, *options.peers], options.repeats))
    print(json.dumps(report, indent=None if options.json else 2))
    if not report["exact"]:
        sys.exit("the embedded engine's log-probabilities differ from transformers'")


if __name__ == "__main__":
    main()
