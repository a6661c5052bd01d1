"""How long a checkpoint holds up training, over the time that writing it takes: `python -m perf.checkpoint`.

A random Qwen3 of 60M weights is saved with its optimiser, its checksums and a flush to the disk, as in a run.

- `held_up` is the wait when the next step, of 2 rollouts of `perf.tree`, starts at once.
- `held_up_at_worst` is the wait when that step's update comes before any tensor is written, so that all are copied.
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, Qwen3Config

from clawtree.core.records.rollout import Group
from clawtree.core.storage.checkpoints import DataPosition, new_checkpoint
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.snapshot import Snapshot
from clawtree.trainer.trainer import Trainer
from perf.tree.measure import seconds
from perf.tree.workload import make_rollouts

ROUNDS = 3


def measure(folder: Path) -> dict[str, float]:
    sizes = {"hidden_size": 512, "intermediate_size": 1536, "num_attention_heads": 4, "num_key_value_heads": 1}
    config = Qwen3Config(vocab_size=49_152, num_hidden_layers=3, **sizes)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder / "model")
    trainer = Trainer(folder / "model", AlgorithmSettings(max_staleness=2 * ROUNDS), LearnerSettings())
    group = make_rollouts(1)[:2]
    trainer.step([group])
    steps = iter(range(1, 3 * ROUNDS))

    def write(snapshot: Snapshot) -> None:
        with new_checkpoint(folder, next(steps), DataPosition(), keep=1) as checkpoint:
            snapshot.write(checkpoint.path)

    writing_s = []
    waits = []
    worst_waits = []
    for _ in range(ROUNDS):
        writing_s.append(seconds(lambda: write(trainer.snapshot())))
        worst_waits.append(seconds(lambda: trainer.snapshot().release_live_tensors()))
        with ThreadPoolExecutor(1) as thread:
            waits.append(_wait_in_a_step(trainer, group, lambda snapshot: thread.submit(write, snapshot)))
    writing = statistics.median(writing_s)
    return {
        "writing_s": writing,
        "held_up": statistics.median(waits) / writing,
        "held_up_at_worst": statistics.median(worst_waits) / writing,
    }


def _wait_in_a_step(trainer: Trainer, group: Group, start_writing: Callable[[Snapshot], object]) -> float:
    """Return the seconds for which a step stands still: to take the snapshot, and before its update."""
    snapshots = []
    waits = [seconds(lambda: snapshots.append(trainer.snapshot()))]
    (snapshot,) = snapshots
    release = snapshot.release_live_tensors
    snapshot.release_live_tensors = lambda: waits.append(seconds(release))
    start_writing(snapshot)
    trainer.step([group])
    return sum(waits)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m perf.checkpoint", description="The wait for a checkpoint.")
    parser.add_argument("--json", action="store_true", help="print only JSON")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        figures = {name: round(value, 3) for name, value in measure(Path(folder)).items()}
    print(json.dumps(figures) if options.json else "\n".join(f"{name:18}{value}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
