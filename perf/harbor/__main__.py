"""Score Harbor tasks, untouched and solved, under Harbor and under both sandboxes: `python -m perf.harbor PATH`.

A task is compared if Harbor gives its solution more than the untouched task. The command fails if any differs.
"""

import argparse
import json
import os
import sys
from pathlib import Path

from perf.harbor.comparison import as_text, compare, reason_to_leave_out
from perf.harbor.runners import clawtree_runner, harbor_runner, score

KINDS = ["bubblewrap", "docker"]


def find_tasks(root: Path) -> dict[str, Path]:
    """Return the task folders at or below `root` by name. A task's own files hold no further tasks."""
    tasks = {}
    for folder, children, files in os.walk(root):
        children.sort()
        if "task.toml" in files:
            children.clear()
            path = Path(folder)
            tasks[root.name if path == root else str(path.relative_to(root))] = path
    return tasks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="a Harbor task, or a folder of them")
    parser.add_argument("settings", nargs="*", help="settings of both sandboxes, as key=value")
    parser.add_argument("--python", default=sys.executable, help="the Python that has Harbor")
    parser.add_argument("--work", type=Path, default=Path("runs/perf-harbor"), help="where results and images stay")
    parser.add_argument("--kinds", nargs="*", choices=KINDS, default=KINDS, help="the sandboxes to compare")
    parser.add_argument("--only", nargs="+", metavar="TASK", help="the tasks to score; by default all")
    parser.add_argument("--user", help="the ordinary user who runs bubblewrap, when root runs this command")
    parser.add_argument("--at-once", type=int, default=4, help="tasks at once")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_intermixed_args()
    tasks = find_tasks(options.path.resolve())
    if not tasks:
        parser.error(f"{options.path} has no task.toml; `clawtree tasks import` converts other formats")
    if options.only:
        if unknown := set(options.only) - tasks.keys():
            parser.error(f"{options.path} has no task {min(unknown)}")
        tasks = {name: tasks[name] for name in options.only}
    work = options.work.resolve()
    work.mkdir(parents=True, exist_ok=True)

    harbor = score(harbor_runner(options.python, work), tasks, work, options.at_once)
    comparable = {name: path for name, path in tasks.items() if not reason_to_leave_out(harbor[name])}
    users = {"bubblewrap": options.user}
    ours = {
        kind: score(clawtree_runner(kind, options.settings, work, users.get(kind)), comparable, work, options.at_once)
        for kind in options.kinds
    }
    report = compare(harbor, ours)
    print(json.dumps(report) if options.json else as_text(report))
    sys.exit(0 if 0 < report["compared"] == report["equal"] else 1)


if __name__ == "__main__":
    main()
