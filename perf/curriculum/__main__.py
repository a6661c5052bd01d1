"""Print each seed's figures as [plain, curriculum], and the curriculum's share of the rollouts."""

import argparse
import asyncio
import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers.utils.logging import disable_progress_bar

from perf import curriculum
from perf.curriculum.training import train
from perf.curriculum.workload import write_model, write_tables


def compare(folder: Path, words: list[str]) -> dict[str, Any]:
    """Train one seed in the plain order, and then with the curriculum until it has the plain order's best score."""
    plain = asyncio.run(train(folder, words))
    best = max(plain.scores.values())
    halfway = (plain.scores[0] + best) / 2
    curves = [plain, asyncio.run(train(folder, [*words, "tasks.curriculum=true"], best))]
    return {
        "heldout": [round(plain.scores[0], 3), round(best, 3)],
        "rollouts": [curve.rollouts_to(best) for curve in curves],
        "rollouts_to_halfway": [curve.rollouts_to(halfway) for curve in curves],
        "signal_fraction": [round(curve.signal_fraction, 2) for curve in curves],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=curriculum.__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--lr", type=float, default=2e-4, help="the default is the plain order's best")
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    torch.set_num_threads(1)
    disable_progress_bar()
    results = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_tables(folder)
        write_model(folder)
        for seed in options.seeds:
            results.append(compare(folder, [f"seed={seed}", f"learner.lr={options.lr}", f"steps={options.steps}"]))
            print(json.dumps({"seed": seed, **results[-1]}), flush=True)
    shares = {}
    for key in ("rollouts", "rollouts_to_halfway"):
        plain, own = zip(*(result[key] for result in results), strict=True)
        shares[key] = None if None in own else round(sum(own) / sum(plain), 3)
    print(json.dumps({"share": shares}))


if __name__ == "__main__":
    main()
