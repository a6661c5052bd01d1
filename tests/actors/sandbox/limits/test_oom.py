"""Real out-of-memory kills that are not a sandbox's own doing. test_cgroup_v2.py repeats them on that kernel."""

import asyncio
import os
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.actors.sandbox.limits.cgroups import cgroups_of
from clawtree.actors.sandbox.limits.limiter import CgroupLimiter, CgroupParents
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.sandboxing import PYTHON, Command
from tests.support.commands import wait_until
from tests.support.oom import HOG, outcome_beside
from tests.support.paths import ROOT
from tests.support.sandbox_suite import SETTINGS, bash, is_running, unique_sleep

FILL_THE_CACHE = "head -c 100M /dev/zero > cached"
"""Cached files take a sandbox of 64 MB to its limit, and do it no harm."""
OWNER = f"""
import asyncio, sys
from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap, SandboxSettings
from tests.support.oom import HOG, outcome_beside

async def main():
    sandboxes = Bubblewrap(SandboxSettings(memory_mb=64), use_cgroups=sys.argv[1] == "True")
    print(await outcome_beside(sandboxes, HOG, {FILL_THE_CACHE!r}))
    await sandboxes.close()

asyncio.run(main())
"""


@contextmanager
def job(cgroups, memory_mb):
    """A cgroup with a limit, as Slurm or Kubernetes would make."""
    limiter = CgroupLimiter(cgroups, SandboxSettings(memory_mb=memory_mb))
    try:
        yield limiter
    finally:
        wait_until(limiter.close, 30)


@pytest.mark.parametrize("use_cgroups", [True, False])
async def test_a_kill_in_another_cgroup_harms_no_sandbox(cgroups, use_cgroups):
    sandboxes = Bubblewrap(SETTINGS, use_cgroups=use_cgroups)
    with job(cgroups, 32) as other:
        outcome = await outcome_beside(sandboxes, other.wrap(HOG))
    await sandboxes.close()
    assert outcome == "unharmed"


@pytest.mark.slow
async def test_a_kill_in_another_cgroup_harms_no_container(cgroups, open_docker):
    with job(cgroups, 32) as other:
        assert await outcome_beside(open_docker(), other.wrap(HOG)) == "unharmed"


@pytest.mark.parametrize("use_cgroups", [True, False])
def test_a_kill_at_the_limit_of_the_job_is_a_fault(cgroups, use_cgroups):
    on_disk = os.environ | {"TMPDIR": "/var/tmp"}
    with job(cgroups, 200) as around:
        owner = around.wrap([sys.executable, "-c", OWNER, str(use_cgroups)])
        outcome = subprocess.check_output(owner, cwd=ROOT, env=on_disk, text=True)
    assert outcome.startswith("node: it ran short of memory")


@pytest.mark.slow
async def test_a_container_whose_first_process_is_killed_at_its_limit_is_no_fault(open_docker):
    code = """if True:
        import os
        os.system("echo 0 > /proc/$PPID/oom_score_adj")
        held = " ".join(str(os.memfd_create("held", 0)) for _ in range(9))
        os.execlp("sh", "sh", "-c", f"for n in {held}; do head -c 20M /dev/zero > /proc/$$/fd/$n; done")"""
    sandboxes = open_docker(memory_mb=64, file_mb=32)
    result = await sandboxes.run(await sandboxes.create("/workspace", {}), Command([PYTHON, "-c", code]))
    assert result.limit == "memory", result


async def parents_of_containers(sandboxes):
    sleep = unique_sleep()
    running = asyncio.create_task(bash(sandboxes, sleep))
    await asyncio.to_thread(wait_until, lambda: is_running(sleep))
    (process,) = (each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == sleep.split())
    own = cgroups_of(process.pid)
    process.kill()
    await running
    return CgroupParents(own["memory"].parent, own["pids"].parent)


@pytest.mark.long
async def test_a_kill_at_the_limit_of_all_containers_is_a_fault(open_docker):
    sandboxes = open_docker(memory_mb=64, file_mb=128, disk_mb=128)
    parents = await parents_of_containers(sandboxes)
    assert parents.memory.name.startswith("clawtree-test-"), "this test limits root's private engine, on cgroup v1"
    limit = parents.memory / "memory.limit_in_bytes"
    limit.write_text("200M")
    try:
        with job(parents, 1024) as other:
            outcome = await outcome_beside(sandboxes, other.wrap(HOG), FILL_THE_CACHE)
    finally:
        limit.write_text("-1")
    assert outcome.startswith("node: it ran short of memory")
