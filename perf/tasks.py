"""How long a large set of tasks takes to scan, as folders and as JSON Lines: `python -m perf.tasks`."""

import argparse
import json
import pickle
import tempfile
import time
from pathlib import Path

from clawtree.bench.tasks.sources import scan_tasks

# The sizes of the public ClawGym tasks.
PROMPT = "Reconcile the ledgers. " * 125
INPUTS = {f"input/ledger-{number}.csv": "2026-01-01,12.50\n" * 50 for number in range(3)}
CHECKER = "# one line of a checker, of a usual length\n" * 410 + "print(0)\n"


def write_folders(folder: Path, count: int) -> Path:
    files = {f"input_files/{name}": text for name, text in INPUTS.items()}
    files |= {"reward/check.py": CHECKER, "reward/reward.sh": "python3 reward/check.py\n"}
    for number in range(count):
        entry = json.dumps({"task_id": f"task-{number}", "user_query": PROMPT})
        for name, text in (files | {"data_entry.json": entry}).items():
            path = folder / f"tasks/{number:06d}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    return folder / "tasks"


def write_lines(folder: Path, count: int) -> Path:
    files = [{"file_path": name, "content": text} for name, text in (INPUTS | {"reward/test.py": CHECKER}).items()]
    line = json.dumps({"prompt": PROMPT, "hook_code": "python3 reward/test.py .", "input_files": files})
    with (folder / "tasks.jsonl").open("w") as file:
        file.writelines(f"{line}\n" for _ in range(count))
    return folder / "tasks.jsonl"


def measure(path: Path) -> dict[str, float]:
    started = time.perf_counter()
    cpu_before = time.process_time()
    tasks, bad = scan_tasks(str(path))
    wall_s = time.perf_counter() - started
    cpu_s = time.process_time() - cpu_before
    figures = {"tasks": len(tasks), "unreadable": len(bad), "wall_s": wall_s, "cpu_s": cpu_s}
    figures["pickled_mb"] = len(pickle.dumps(tasks)) / 1e6
    return {name: round(value, 2) for name, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=20_000)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    results = {}
    for name, write in {"folders": write_folders, "jsonl": write_lines}.items():
        with tempfile.TemporaryDirectory() as folder:
            results[name] = measure(write(Path(folder), options.tasks))
    lines = (f"{name}: " + ", ".join(f"{key} {value}" for key, value in row.items()) for name, row in results.items())
    print(json.dumps(results) if options.json else "\n".join(lines))


if __name__ == "__main__":
    main()
