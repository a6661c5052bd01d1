"""The command line of the forest's benchmark."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import torch
from transformers.utils import logging as transformers_logging

from clawtree.trainer.model.policy import Placement
from clawtree.trainer.settings import LearnerSettings
from perf.tree.measure import compare, growth
from perf.tree.workload import save_model


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m perf.tree", description="The forest against plainer layouts.")
    parser.add_argument("--json", action="store_true", help="print only JSON")
    parser.add_argument("--scale", type=int, choices=range(1, 9), default=1, help="8 is full length and width")
    parser.add_argument("--pass-tokens", type=int, help="as learner.pass_tokens")
    parser.add_argument("--recompute", action="store_true", help="as learner.recompute, in all layouts")
    options = parser.parse_args()
    if options.pass_tokens is not None and options.pass_tokens < 1:
        parser.error("--pass-tokens must be above 0")
    transformers_logging.disable_progress_bar()
    placement = Placement("cuda", "bfloat16") if torch.cuda.is_available() else Placement()
    settings = LearnerSettings(pass_tokens=options.pass_tokens, recompute=options.recompute)
    with tempfile.TemporaryDirectory() as folder:
        save_model(Path(folder), options.scale)
        print("Timing the three layouts", file=sys.stderr)
        figures = compare(Path(folder), placement, settings, options.scale)
        torch.cuda.empty_cache()
        print("Measuring ten times the rollouts", file=sys.stderr)
        figures |= growth(Path(folder), placement, settings, options.scale)
    figures = {name: float(f"{value:.4g}") if isinstance(value, float) else value for name, value in figures.items()}
    figures |= {"device": placement.device, "dtype": placement.dtype, "scale": options.scale}
    print(json.dumps(figures) if options.json else "\n".join(f"{name:22}{value}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
