"""A user's copy of a benchmark, with the tasks of a test.

Its code is a stand-in written from the benchmark's source. Where CLAWTREE_BENCHMARKS names a folder with the real
repositories and a `.venv` for them, it is the real code, and only the emulator or virtual machine is replaced.
"""

import json
import os
import shlex
import sys
from pathlib import Path

from tests.support.online.machine import Machine

REAL = {
    "osworld": ("OSWorld", ["desktop_env"]),
    "macagentbench": ("MacAgentBench", ["controllers", "evaluators", "launcher", "utils"]),
    "androidworld": ("android_world", ["android_world", "server"]),
    "mobileworld": ("MobileWorld/src", ["mobile_world"]),
    "webarena": ("webarena", ["browser_env", "evaluation_harness", "llms"]),
}


class Copy:
    def __init__(self, folder, benchmark):
        self.folder, self.machine = folder / "copy", Machine(folder / "machine")
        self.python = self.folder / ".venv/bin/python"
        self.python.parent.mkdir(parents=True)
        root = os.environ.get("CLAWTREE_BENCHMARKS")
        python, mode = Path(sys.executable), "stand_in"
        if root and benchmark in REAL:
            (repository, parts), python, mode = REAL[benchmark], Path(root, ".venv/bin/python"), "real"
            for part in parts:
                (self.folder / part).symlink_to(Path(root, repository, part).resolve(strict=True))
        launch = [python, "-I", Path(__file__).with_name("launch.py"), benchmark, mode]
        words = shlex.join(map(str, ["env", f"MACHINE={self.machine.folder}", *launch]))
        self.python.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
        self.python.chmod(0o700)

    def write(self, name, value):
        path = self.folder / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(value if isinstance(value, str) else json.dumps(value, indent=1))
        return path


GOAL = "Save a file called hello."


def osworld_tasks(machine):
    listing = {"type": "vm_command_line", "command": ["ls", str(machine.disk)]}
    evaluator = {
        "func": "exact_match",
        "result": listing,
        "expected": {"type": "rule", "rules": {"expected": "hello\n"}},
    }
    evaluators = {
        "save": evaluator,
        "broken": evaluator | {"expected": {"type": "rule"}},
        "unreadable": evaluator | {"func": "check_direct_json_object"},
        "impossible": {"func": "infeasible"},
    }
    return {id: {"id": id, "instruction": GOAL, "evaluator": each} for id, each in evaluators.items()}


def osworld_verified(folder):
    copy = Copy(folder, "osworld")
    tasks = osworld_tasks(copy.machine)
    copy.write("evaluation_examples/test_nogdrive.json", {"os": list(tasks)})
    for id, task in tasks.items():
        copy.write(f"evaluation_examples/examples/os/{id}.json", task)
    return copy


def macagentbench(folder):
    copy = Copy(folder, "macagentbench")
    copy.write("controllers/env.py", "")
    copy.write("config.yaml", "mode: docker\nplatform: linux\nhost_ip: 127.0.0.1\n")
    expected = [{"type": "common", "rules": {"func": "is_true", "parameters": []}}]
    getters = {
        "terminal_check_files_in_directory": {"folder_path": str(copy.machine.disk), "required_files": ["hello"]},
        "nonesuch": {},
        "keynote_test_table_insertion": {"rows": 1, "cols": 1, "row": 1, "col": 1, "content": "hello"},
    }
    for number, (getter, parameters) in enumerate(getters.items(), 1):
        evaluator = {"func": [getter], "parameters": [parameters], "expected": expected}
        copy.write(f"task/finder/{number}_1.json", "\ufeff" + json.dumps({"instruction": GOAL, "evaluator": evaluator}))
    return copy


def mypcbench(folder):
    copy = Copy(folder, "mypcbench")
    steps = [("R1", "type 'hello'", 0.75), ("R2", "button 'enter'", 0.25)]
    sound = [{"rubric_id": id, "requirement": words, "weight": weight} for id, words, weight in steps]
    rubrics = {"save": sound, "broken": [{"rubric_id": "R1", "weight": 1}]}
    tasks = [{"id": id, "instruction": GOAL, "grading": {"rubrics": each}} for id, each in rubrics.items()]
    copy.write("tasks/final/all_tasks_with_grading.json", tasks)
    return copy


def mobilegym(folder):
    copy = Copy(folder, "mobilegym")
    copy.write("bench_env/splits/test.txt", "\ufeff# The test set\r\nnotes.Create\r\n\r\nnotes.Broken\r\n")
    copy.write("bench_env/splits/train.txt", "notes.Count\n")
    return copy
