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
from perf.tree.footprint import against_trl, growth
from perf.tree.measure import Job, against_calls, against_chains, as_a_teacher, with_nothing_shared
from perf.tree.workload import MODELS, SHAPES, save_model

PARTS = {
    "chains": against_chains,
    "calls": against_calls,
    "unshared": with_nothing_shared,
    "teacher": as_a_teacher,
    "growth": growth,
    "trl": against_trl,
}


def _applies(part: str, options: argparse.Namespace) -> bool:
    """Tell whether a part is measured by default. TRL's recurrent layers have kernels for a GPU alone."""
    if part == "trl":
        return options.model == "dense"
    return options.shape == "claude-code" or part not in ("chains", "unshared", "teacher")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m perf.tree", description="The forest against plainer layouts.")
    parser.add_argument("--json", action="store_true", help="print only JSON")
    parser.add_argument("--scale", type=int, choices=range(1, 9), default=1, help="8 is full length and width")
    parser.add_argument("--pass-tokens", type=int, help="as learner.pass_tokens")
    parser.add_argument("--recompute", action="store_true", help="as learner.recompute, in all layouts")
    parser.add_argument("--shape", choices=SHAPES, default=SHAPES[0], help="the harness whose rollouts are imitated")
    parser.add_argument("--model", choices=MODELS, default="dense", help="Qwen3's layers, or Qwen3.5's")
    parser.add_argument("--only", nargs="+", choices=PARTS, help="measure only these")
    options = parser.parse_args()
    if options.pass_tokens is not None and options.pass_tokens < 1:
        parser.error("--pass-tokens must be above 0")
    if options.model != "dense" and "trl" in (options.only or []):
        parser.error("TRL is measured on --model dense alone")
    transformers_logging.disable_progress_bar()
    placement = Placement("cuda", "bfloat16") if torch.cuda.is_available() else Placement()
    settings = LearnerSettings(pass_tokens=options.pass_tokens, recompute=options.recompute)
    parts = options.only or [name for name in PARTS if _applies(name, options)]
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        save_model(Path(folder), options.scale, options.model)
        for name in parts:
            print(f"Measuring: {name}", file=sys.stderr)
            figures |= PARTS[name](Job(Path(folder), placement, settings, options.scale, options.shape))
            torch.cuda.empty_cache()
    figures = {name: float(f"{value:.4g}") if isinstance(value, float) else value for name, value in figures.items()}
    figures |= {"device": placement.device, "dtype": placement.dtype, "scale": options.scale}
    figures |= {"shape": options.shape, "model": options.model}
    print(json.dumps(figures) if options.json else "\n".join(f"{name:24}{value}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
