"""The command line of the GPU benchmark. It imports Clawtree only in its worker, so a bare checkout will do."""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

from perf.gpu.worker import Worker
from perf.gpu.workload import MODELS, Workload, make_workload

ROOT = Path(__file__).resolve().parents[2]
TIME_LIMIT_S = 470
PART_LIMIT_S = 200
PARTS = ["forest", "memory", "engine", "gap", "attention", "tests"]
"""The benchmark's parts, in order. Those that compile come last, as their time is the least certain."""


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m perf.gpu", description="The single-GPU benchmarks.")
    parser.add_argument("--json", action="store_true", help="print only JSON")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu runs a small form")
    parser.add_argument("--model", choices=MODELS, help="the shape: qwen3-1.7b, or on a CPU tiny, unless given")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="clawtree-gpu-") as folder:
        prepare_environment(Path(folder), options.device)
        report = run_parts(make_workload(Path(folder, "model"), options.device, options.model), options.only)
    print(json.dumps(report) if options.json else as_text(report))
    return 1 if report["failed"] else 0


def prepare_environment(folder: Path, device: str) -> None:
    """Make child processes import this checkout as `clawtree`, and stay offline."""
    (folder / "clawtree").symlink_to(ROOT)
    sys.path.insert(0, str(folder))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def run_parts(workload: Workload, parts: list[str]) -> dict:
    """Return each part's figures, and the names of the parts that have an `error` among them."""
    started = time.monotonic()
    report = {}
    with Worker() as worker:
        for part in ["setup", *parts]:
            print(f"Running {part}", file=sys.stderr)
            limit_s = min(PART_LIMIT_S, started + TIME_LIMIT_S - time.monotonic())
            report[part] = rounded(worker.run(f"perf.gpu.{part}", workload, limit_s))
            if "error" in report["setup"]:
                break
    failed = [part for part, figures in report.items() if "error" in figures]
    return report | {"failed": failed, "total_s": round(time.monotonic() - started)}


def rounded(figures: dict) -> dict:
    return json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.4g}"), parse_constant=str)


def as_text(figures: dict, prefix: str = "") -> str:
    lines = []
    for name, value in figures.items():
        if isinstance(value, dict):
            lines.append(as_text(value, f"{prefix}{name}."))
        else:
            lines.append(f"{prefix + name:44}{value}")
    return "\n".join(lines)


if __name__ == "__main__":
    sys.exit(main())
