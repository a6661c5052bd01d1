import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from clawtree.actors.runtime.forking.server import PRELOAD_VARIABLE, TITLE
from clawtree.actors.runtime.forking.starting import fork_server
from tests.support.commands import alive, wait_until

SETUP = "import runpy, sys; sys.argv = sys.argv[1:]; runpy.run_path(sys.argv[0])"
WORKER = """
import json, os, random, sys
import numpy.random

facts = {
    "pid": os.getpid(), "parent": os.getppid(), "group": os.getpgrp(), "arguments": sys.argv[2:],
    "modules": sorted({"ray", "wave", "sched"} & sys.modules.keys()), "env": dict(os.environ),
    "random": [random.random(), numpy.random.random()],
}
with open(sys.argv[1] + ".partial", "w") as file:
    json.dump(facts, file)
os.rename(file.name, sys.argv[1])
"""


@contextmanager
def launching(folder):
    """Yield a function that starts a worker as the raylet does, and returns what that saw."""
    (folder / "setup.py").write_text(SETUP)
    (folder / "worker.py").write_text(WORKER)
    count = 0

    with fork_server(folder, ["wave", "numpy.random"], {"OF_THE_JOB": "1"}) as launcher:

        def start(*arguments, **context):
            nonlocal count
            count += 1
            report = folder / f"{count}.json"
            command = [sys.executable, folder / "setup.py", folder / "worker.py", report, *arguments]
            command += [f"--serialized-runtime-env-context={json.dumps(context)}", "--language=PYTHON"]
            subprocess.run([*launcher, *command], env=os.environ | {"OF_THE_RAYLET": str(count)}, check=True)
            wait_until(report.exists, 60)
            return json.loads(report.read_text())

        yield start


def test_workers_are_forked_where_that_is_the_same_and_start_anyhow_where_not(tmp_path, subtests):
    with launching(tmp_path) as start:
        first = start("--flag=a b", env_vars={"OF_THE_JOB": "1"}, py_executable=sys.executable, command_prefix=[])
        second = start()
        server = psutil.Process(first["parent"])

        with subtests.test("a fork has the imports, and all else of its own"):
            assert server.cmdline()[0].startswith(TITLE.split()[0]) and second["parent"] == server.pid
            assert (first["modules"], first["arguments"]) == (["ray", "wave"], ["--flag=a b"])
            assert first["group"] == first["pid"]
            assert [each["env"]["OF_THE_RAYLET"] for each in (first, second)] == ["1", "2"]
            assert not set(first["random"]) & set(second["random"])

        with subtests.test("further imports are shared only by those that ask for them"):
            heavy = [start(env_vars={PRELOAD_VARIABLE: "sched"}) for _ in range(2)]
            other_server = psutil.Process(heavy[0]["parent"])
            assert heavy[1]["parent"] == other_server.pid and other_server.parent() == server
            assert heavy[0]["modules"] == ["ray", "sched", "wave"]
            assert start()["modules"] == ["ray", "wave"]

        with subtests.test("a worker with an environment of its own starts anew"):
            for context in ({"env_vars": {"OF_THE_JOB": "2"}}, {"py_executable": "other"}, {"command_prefix": ["cd"]}):
                assert start(**context)["modules"] == []

        with subtests.test("so does one whose server has failed"):
            assert start(env_vars={PRELOAD_VARIABLE: "no_such_module"})["modules"] == []
            server.send_signal(signal.SIGKILL)
            wait_until(lambda: not alive([server]))
            assert start()["modules"] == []
            assert alive([other_server])
    wait_until(lambda: not alive([other_server]), 60)


@pytest.mark.slow
def test_imports_start_no_thread_before_a_fork_and_only_those_that_compute_need_torch_or_transformers():
    script = """
import importlib, sys, psutil
from clawtree.jobs.launch.parts.preloads import COMPUTING_MODULES, ROLLOUT_MODULES

driver = ["clawtree.cli.main", "clawtree.api", "clawtree.jobs.train.job", "clawtree.jobs.sft.job"]
for modules in ROLLOUT_MODULES, driver, COMPUTING_MODULES:
    for module in modules:
        importlib.import_module(module)
    process = psutil.Process()
    heavy = sorted({"torch", "transformers"} & {*sys.modules})
    print(process.num_threads(), len(process.net_connections("all")), *heavy)
"""
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], env=env, stdin=subprocess.DEVNULL, text=True)
    assert output.splitlines() == ["1 0", "1 0", "1 0 torch transformers"]
