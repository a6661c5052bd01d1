"""How the start of training grows with a table's rows: `python -m perf.tables`.

It times a new process from its start until the buffer has handed out a step's rollouts: imports, the plan, the launch
record, the task order and the draws. Starting Ray and loading the model take the same time for any table and are left
out, so a whole start grows by less. `datasets` converts a CSV or Parquet file once, so first starts are shown apart.
"""

import argparse
import asyncio
import json
import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FORMATS = ("jsonl", "csv", "parquet")
HELDOUT_ROWS = 100
STORY = "A baker sells some loaves in the morning, and half as many after noon. " * 3
"""The padding that makes a row as long as one of GSM8K's."""


def write_tables(folder: Path, count: int) -> None:
    import pyarrow
    from pyarrow import csv, parquet

    with (folder / "rows.jsonl").open("w") as lines:
        schema = pyarrow.schema({"question": pyarrow.string(), "answer": pyarrow.string()})
        with (
            csv.CSVWriter(folder / "rows.csv", schema) as cells,
            parquet.ParquetWriter(folder / "rows.parquet", schema) as groups,
        ):
            for start in range(0, count, 50_000):
                rows = [
                    {"question": f"{STORY}What is {number} + 1?", "answer": f"{STORY}\n#### {number + 1}"}
                    for number in range(start, min(start + 50_000, count))
                ]
                lines.writelines(json.dumps(row) + "\n" for row in rows)
                for writer in (cells, groups):
                    writer.write_table(pyarrow.Table.from_pylist(rows, schema))


async def start_training(table: str, count: int, run_dir: str) -> None:
    """Do all that a training run does with its tasks before its first step."""
    from clawtree.actors.buffer.buffer import RolloutBuffer
    from clawtree.actors.buffer.schedule import Schedule
    from clawtree.jobs.config.recipe import load_settings
    from clawtree.jobs.plan.overlap import warn_of_overlap
    from clawtree.jobs.plan.plan import prepare
    from clawtree.jobs.train.job import _load

    words = [f"tasks={table}", "verifier=math", f"tasks.heldout_fraction={HELDOUT_ROWS / count}", f"run.dir={run_dir}"]
    with prepare("train", load_settings(None, words)) as plan:
        assert plan.tasks and plan.heldout
        algorithm = plan.settings.algorithm
        warn_of_overlap(plan.tasks, plan.heldout, plan.settings)
        stored = _load(plan)
        stored.logger.close()
        tasks, order, screening = pickle.loads(pickle.dumps([plan.tasks, stored.tasks.order, stored.tasks.screening]))
        buffer = RolloutBuffer(plan.folder.path, {"chat": 1}, seed=0, retries=0)
        schedule = Schedule(algorithm.groups_per_step, 0, 0, plan.settings.steps, stored.position)
        await buffer.start_training(tasks, schedule, algorithm, order=order, screening=screening)
        for _ in range(algorithm.groups_per_step * algorithm.group_size):
            await buffer.assign()
        await buffer.close()


def time_start(table: Path, count: int) -> dict[str, float]:
    """Return the wall time and the CPU time of one start."""
    with tempfile.TemporaryDirectory() as run_dir:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "perf.tables", "--start", str(table), str(count), run_dir],
            env=os.environ | {"HF_DATASETS_CACHE": str(table.parent / f"cache{table.suffix}")},
            check=True,
        )
        wall_s = time.perf_counter() - started
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {"wall_s": wall_s, "cpu_s": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[1000, 1_000_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--start", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.start:
        table, count, run_dir = options.start
        asyncio.run(start_training(table, int(count), run_dir))
        return
    with tempfile.TemporaryDirectory() as name:
        folders = {count: Path(name, str(count)) for count in options.rows}
        for count, folder in folders.items():
            folder.mkdir()
            write_tables(folder, count)
        for suffix in options.formats:
            for start in ["first"] if suffix == "jsonl" else ["first", "later"]:
                small, large = (time_start(folder / f"rows.{suffix}", count) for count, folder in folders.items())
                figures = {key: [round(small[key], 2), round(large[key], 2)] for key in small}
                ratios = {f"{key[:-2]}_ratio": round(large[key] / small[key], 2) for key in small}
                print(json.dumps({"format": suffix, "start": start, **figures, **ratios}), flush=True)


if __name__ == "__main__":
    main()
