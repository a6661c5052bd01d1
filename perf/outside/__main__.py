"""The command line of the measurement, which starts the agent and the trainer."""

import json
import os
import random
import secrets
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from perf.outside.audit import FAULTS, audit, read_lines

CLAWTREE = Path(sys.executable).with_name("clawtree")
AGENT_PYTHON = Path(sys.prefix) / "frameworks/bin/python"
NO_TELEMETRY = {"LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true"}
STEPS = 8
KILLED_AFTER = 5
"""One step past a checkpoint, so that the kill undoes a step."""
MIN_GAIN = 0.3
MAX_GAP = 1e-3
SETTINGS = [
    "harness=external",
    "tasks=train.jsonl",
    "tasks.heldout=heldout.jsonl",
    f"steps={STEPS}",
    "sampling.max_tokens=5",
    "algorithm.group_size=8",
    "algorithm.groups_per_step=3",
    "algorithm.max_staleness=1",
    "learner.lr=3e-5",
    "learner.recompute=false",
    "engine.cache_gb=1",
    "ray.dashboard=false",
    "run.dir=run",
    "run.checkpoint_every=2",
    "run.keep_checkpoints=1",
    "run.keep_best=0",
]
TRAINED_ITEMS = """apples pears nails pens cups hats socks lamps eggs books chairs spoons ropes bags coats maps boxes
bells kites forks drums shirts lemons towels"""
HELD_OUT_ITEMS = """plates flutes onions candles boots clocks bottles hammers pillows carrots gloves mirrors buckets
pencils blankets melons brooms jars stamps belts tents rugs baskets cakes rings dolls keys fans bowls ladders beds
tables bricks cards coins flags grapes helmets jackets magnets needles pans plums radios shoes tiles vases wheels"""


def write_shop(folder: Path) -> None:
    """Write the database and the two tables of questions. A count is in no prompt, so the agent must look it up."""
    draws = random.Random(0)
    with closing(sqlite3.connect(folder / "shop.sqlite")) as database, database:
        database.execute("CREATE TABLE stock (item TEXT, count INTEGER)")
        for name, items in (("train", TRAINED_ITEMS), ("heldout", HELD_OUT_ITEMS)):
            counts = {item: draws.randint(2, 9) for item in items.split()}
            database.executemany("INSERT INTO stock VALUES (?, ?)", counts.items())
            rows = (
                {"prompt": f"Do you have {item}?", "item": item, "answer": str(count)} for item, count in counts.items()
            )
            (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


@contextmanager
def running(argv: list[Any], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a program. When the context ends, it is killed with all its processes."""
    with subprocess.Popen(argv, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                root = psutil.Process(process.pid)
                for member in [root, *root.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


def train(folder: Path) -> None:
    """Run the agent throughout, and the trainer twice."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    key = {"CLAWTREE_ADMIN_KEY": secrets.token_hex()}
    agent_argv = [AGENT_PYTHON, Path(__file__).with_name("agent.py"), f"http://127.0.0.1:{port}", "shop.sqlite", "24"]
    agent_env = key | NO_TELEMETRY | {"PYTHONPATH": str(folder)}
    trainer_argv = [CLAWTREE, "train", *SETTINGS, f"port={port}"]
    metrics = folder / "run/metrics.jsonl"
    with (
        (folder / "receipts.jsonl").open("a") as receipts,
        running(agent_argv, cwd=folder, env=agent_env, stdout=receipts) as agent,
    ):
        kills = [KILLED_AFTER] if len(read_lines(metrics)) < KILLED_AFTER else []
        for last_step in [*kills, STEPS + 1]:
            with running(trainer_argv, cwd=folder, env=os.environ | key) as trainer:
                while trainer.poll() is None and len(read_lines(metrics)) < last_step:
                    if agent.poll():
                        sys.exit("the agent failed")
                    time.sleep(0.2)
                if trainer.returncode:
                    sys.exit("the trainer failed")
        if agent.wait(60):
            sys.exit("the agent failed")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(sys.argv[1]).absolute()
    if not folder.exists():
        folder.mkdir(parents=True)
        write_shop(folder)
        subprocess.run([CLAWTREE, "client", folder], check=True)
    train(folder)
    summary = json.loads((folder / "run/summary.json").read_text())
    counts = audit(folder / "run", read_lines(folder / "receipts.jsonl"))
    figures = {name: summary[name] for name in ("heldout_before", "heldout_after", "logprob_gap", "faults")}
    print(json.dumps(figures | counts, indent=2))
    has_learnt = summary["heldout_after"] - summary["heldout_before"] >= MIN_GAIN
    if not has_learnt or summary["logprob_gap"] >= MAX_GAP or any(counts[name] for name in FAULTS):
        sys.exit("a target is missed")


if __name__ == "__main__":
    main()
