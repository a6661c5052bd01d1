"""Print each run's outcome, and the curriculum's rollouts as a share of the plain order's."""

import argparse
import asyncio
import json
import tempfile
from dataclasses import asdict
from pathlib import Path

import torch
from transformers.utils.logging import disable_progress_bar

from perf import curriculum
from perf.curriculum.training import train
from perf.curriculum.workload import write_model, write_tables


def main() -> None:
    parser = argparse.ArgumentParser(description=curriculum.__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--lr", type=float, nargs="+", default=[3e-4], help="the default is the plain order's best")
    parser.add_argument("--target", type=float, default=0.55, help="the score starts near 0.42, and 0.6 is the most")
    parser.add_argument("--steps", type=int, default=600, help="where a run that misses the target ends")
    options = parser.parse_args()
    torch.set_num_threads(1)
    disable_progress_bar()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_tables(folder)
        write_model(folder)
        for lr in options.lr:
            rollouts = {False: 0, True: 0}
            for seed in options.seeds:
                for is_on in rollouts:
                    words = [f"seed={seed}", f"learner.lr={lr}", f"tasks.curriculum={is_on}", f"steps={options.steps}"]
                    outcome = asyncio.run(train(folder, words, options.target))
                    rollouts[is_on] += outcome.rollouts
                    print(json.dumps({"lr": lr, "seed": seed, "curriculum": is_on, **asdict(outcome)}), flush=True)
            print(json.dumps({"lr": lr, "share_of_rollouts": round(rollouts[True] / rollouts[False], 3)}), flush=True)


if __name__ == "__main__":
    main()
