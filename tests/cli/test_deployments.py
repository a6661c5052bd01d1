"""Clawtree outside its checkout, and on a cluster that it did not start."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import ray
import yaml

from clawtree.actors.runtime.cluster import ray_cluster
from clawtree.actors.runtime.settings import RaySettings
from tests.support.commands import run_json, wait_until
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow


def run(*command, cwd=None):
    subprocess.run(list(map(str, command)), cwd=cwd, check=True)


@pytest.mark.parametrize("route", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_an_installed_copy_trains_beside_a_users_own_modules(tmp_path, route, tiny_model):
    ignored = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    source, venv, work = (
        shutil.copytree(ROOT, tmp_path / "source", ignore=ignored),
        tmp_path / "venv",
        tmp_path / "work",
    )
    if route == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        for command in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
            run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *command, cwd=source)
        requirement = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", "--no-deps", requirement)
    shutil.rmtree(source)
    # The dependencies are borrowed. A plain path does not activate the editable install that lies among them.
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    work.mkdir()
    for name in ("trainer", "actors", "proxy", "core"):
        (work / f"{name}.py").write_text("raise SystemExit('a module of the user was imported')")
    run(venv / "bin/python", "-c", f"import clawtree.trainer as t; assert t.__file__.startswith('{venv}')", cwd=work)
    words = ["train", "demo", "steps=1", "tasks.limit=5", "algorithm.groups_per_step=1"]
    words += [f"model={tiny_model}", "algorithm.group_size=2", "ray.dashboard=false"]
    summary = run_json(work, *words, program=venv / "bin/clawtree")
    assert (summary["steps"], summary["faulted"]) == (1, 0)
    shutil.rmtree(work / "runs")


@pytest.mark.long
def test_the_mirror_passes_its_s3_tests_with_what_the_head_installs(tmp_path):
    cluster = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    for target, source in cluster["file_mounts"].items():
        mounted = tmp_path / target.removeprefix("~/")
        mounted.parent.mkdir(parents=True, exist_ok=True)
        run("cp", "-r", ROOT / source, mounted)
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", venv)
    (venv / "moto").symlink_to(Path(sys.prefix, "moto"))
    # What setup.sh would install is borrowed. The clients of AWS are not.
    borrowed = tmp_path / "borrowed"
    borrowed.mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith(("boto", "aiobotocore", "s3", "clawtree", "__editable__")):
            (borrowed / package.name).symlink_to(package)
    packages = next(venv.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(str(borrowed))

    (install,) = (command for command in cluster["head_setup_commands"] if command.startswith("pip "))
    head = os.environ | {"HOME": str(tmp_path), "PATH": f"{venv}/bin:{os.environ['PATH']}"}
    subprocess.run(["bash", "-c", install], env=head, check=True)
    installed = {path.stem.replace("-", "==") for path in packages.glob("*.dist-info")}
    pinned = set((ROOT / "constraints.txt").read_text().split())
    assert {pin.partition("==")[0] for pin in installed & pinned} >= {"aiobotocore", "boto3", "botocore", "s3fs"}
    run(
        venv / "bin/python",
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        "tests/core/storage/test_mirror.py",
        "-k",
        "s3",
        cwd=ROOT,
    )


@pytest.mark.long
def test_two_runs_on_an_existing_cluster_leave_it_running(tmp_path, recipe):
    with ray_cluster(RaySettings(dashboard=False)):
        address = f"ray.address={ray.get_runtime_context().gcs_address}"
        assert run_json(tmp_path, "train", recipe, address, "sandbox.slots=3")["steps"] == 2
        assert run_json(tmp_path, "eval", recipe, address)["scored"] == 3
        wait_until(lambda: not ray.util.list_named_actors(all_namespaces=True), 60)
        assert ray.get(ray.remote(lambda: "alive").remote()) == "alive"
