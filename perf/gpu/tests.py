"""The CUDA tests that need no Ray."""

import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import torch

from clawtree.core.errors import require
from perf.gpu.workload import Workload

ROOT = Path(__file__).resolve().parents[2]
WITHOUT_RAY = ["tests/trainer/**/test_*.py", "tests/actors/engine/embedded/test_*.py"]


def cuda_test_files() -> list[Path]:
    paths = [path for pattern in WITHOUT_RAY for path in sorted(ROOT.glob(pattern))]
    return [path for path in paths if "mark.gpu" in path.read_text()]


def measure(workload: Workload) -> Iterator[dict]:
    torch.cuda.empty_cache()
    report = workload.folder.with_name("tests.xml")
    command = [sys.executable, "-m", "pytest", "-m", "gpu", "-v", "--tb=short", "-p", "no:cacheprovider"]
    command += ["--continue-on-collection-errors", f"--junitxml={report}", f"--basetemp={report.with_suffix('')}"]
    code = subprocess.run([*command, *cuda_test_files()], cwd=ROOT, check=False).returncode
    figures = outcomes(report)
    yield figures
    require(code == 0, f"pytest ended with code {code}")
    require(figures["passed"] or workload.device == "cpu", "no test ran")


def outcomes(report: Path) -> dict:
    """Count the tests of a JUnit report."""
    counts = Counter(passed=0, failed=0, skipped=0)
    failures = []
    for case in ElementTree.parse(report).iter("testcase"):
        tags = {child.tag for child in case}
        if tags & {"failure", "error"}:
            counts["failed"] += 1
            failures.append(f"{case.get('classname')}::{case.get('name')}")
        else:
            counts["skipped" if "skipped" in tags else "passed"] += 1
    return {**counts, "failures": failures}
