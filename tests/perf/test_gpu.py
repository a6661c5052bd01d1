"""`python -m perf.gpu` in its small form, and its way with parts that fail."""

import json
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from perf.gpu.__main__ import PARTS
from perf.gpu.tests import outcomes
from perf.gpu.worker import Worker
from tests.support.paths import ROOT

ABSENT = ["ray", "omegaconf", "vllm", "msgpack", "aiohttp", "renderers", "tensorboard", "uvicorn"]


def run_benchmark(folder, *arguments):
    """From a copy of the checkout that is not installed, with no package that a GPU image lacks."""
    checkout = folder / "checkout"
    for name in ("actors", "core", "perf", "proxy", "tests", "trainer"):
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("__pycache__", "fixtures"))
    shutil.copy(ROOT / "pyproject.toml", checkout)
    (folder / "sitecustomize.py").write_text(
        "import sys\n"
        f"sys.modules.update(dict.fromkeys({ABSENT}))\n"
        "sys.meta_path[:] = [finder for finder in sys.meta_path if 'Editable' not in str(finder)]\n"
    )
    command = [sys.executable, "-m", "perf.gpu", "--json", *arguments]
    environment = os.environ | {"PYTHONPATH": str(folder), "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=checkout, env=environment, stdout=subprocess.PIPE, timeout=300, check=False)
    return done.returncode, json.loads(done.stdout)


@pytest.mark.slow
def test_the_small_form_runs_every_part(tmp_path):
    code, report = run_benchmark(tmp_path, "--device", "cpu")
    assert (code, report["failed"]) == (0, []) and report.keys() >= set(PARTS)
    assert 0 < report["forest"]["gradient_error"] < 1e-4 and report["forest"]["flop_ratio"] > 1.5
    assert report["attention"]["CpuFlash"]["batch_error"] < 1e-4
    assert all(0.5 < report["memory"][name]["measured_over_estimated"] < 2 for name in ("full", "lora"))
    assert report["engine"]["held_tokens"] < report["engine"]["prompt_tokens"] / 4
    assert 1e-5 < report["gap"]["mean"] < 0.05
    assert report["tests"]["skipped"] > 30 and report["tests"]["passed"] == report["tests"]["failed"] == 0


@pytest.mark.long
def test_with_no_gpu_it_says_so(tmp_path):
    code, report = run_benchmark(tmp_path)
    assert (code, report["failed"]) == (1, ["setup"]) and "--device cpu" in report["setup"]["error"]


PART = """
import os, subprocess, time

def measure(ending):
    yield {"pid": os.getpid()}
    if ending == "raise":
        raise ValueError("no good")
    if ending == "crash":
        os._exit(7)
    if ending == "hang":
        yield {"child": subprocess.Popen(["sleep", "60"]).pid}
        time.sleep(60)
"""


@pytest.mark.parametrize(
    ("ending", "error"), [("raise", "ValueError: no good"), ("crash", "ended with code 7"), ("hang", "took over 1 s")]
)
def test_a_failed_part_keeps_its_figures_and_the_next_gets_a_new_process(tmp_path, monkeypatch, ending, error):
    (tmp_path / "part.py").write_text(PART)
    monkeypatch.syspath_prepend(tmp_path)
    with Worker() as worker:
        before = worker.run("part", "return", 60)
        failed = worker.run("part", ending, 1 if ending == "hang" else 60)
        after = worker.run("part", "return", 60)
    assert error in failed["error"] and "error" not in before | after
    assert before["pid"] == failed["pid"] != after["pid"]
    assert not psutil.pid_exists(after["pid"])
    if ending == "hang":
        assert not psutil.pid_exists(failed["child"]) or psutil.Process(failed["child"]).status() == "zombie"


def test_pytests_outcomes_are_counted(tmp_path):
    (tmp_path / "test_some.py").write_text(
        "import pytest\ndef test_a(): pass\ndef test_b(): assert 0\ndef test_c(): pytest.skip()\ndef test_d(no): pass\n"
    )
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "--junitxml=report.xml"]
    subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, timeout=60, check=False)
    failures = ["test_some::test_b", "test_some::test_d"]
    assert outcomes(tmp_path / "report.xml") == {"passed": 1, "failed": 2, "skipped": 1, "failures": failures}
