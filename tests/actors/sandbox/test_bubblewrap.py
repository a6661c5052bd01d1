"""The shared checks run with cgroups (where writable), with the watchdog, and as an ordinary user."""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from clawtree.actors.sandbox import layout, limits, scratch
from clawtree.actors.sandbox.bubblewrap import Bubblewrap
from clawtree.core.errors import Fault
from tests.support.commands import wait_until
from tests.support.sandbox_suite import (
    CHECKS,
    SETTINGS,
    bash,
    check_the_proxy_is_the_only_thing_reachable,
    is_running,
    unique_sleep,
)

ROOT = Path(__file__).parents[3]


async def run_check(check, use_cgroups=True):
    sandboxes = Bubblewrap(SETTINGS, use_cgroups=use_cgroups)
    try:
        await check(sandboxes)
    finally:
        await sandboxes.close()
    cgroups = limits.writable_cgroups()
    for parent in [Path(tempfile.gettempdir()), *(vars(cgroups).values() if cgroups else [])]:
        assert not list(parent.glob(f"{scratch.owner_prefix()}*"))


@pytest.mark.parametrize("use_cgroups", [True, False])
@pytest.mark.parametrize("check", CHECKS)
async def test_sandbox(check, use_cgroups):
    await run_check(check, use_cgroups)


async def test_the_hosts_devices_are_not_described(sandboxes):
    assert (await bash(sandboxes, "test -e /sys")).code == 1


def check_all_as_an_ordinary_user():
    asyncio.run(run_check(check_the_proxy_is_the_only_thing_reachable))  # Imports what that user may not read.
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(54321)
        os.setuid(54321)
    layout.drops_root.cache_clear()
    limits.writable_cgroups.cache_clear()
    for check in CHECKS:
        asyncio.run(run_check(check))


def test_as_an_ordinary_user():
    code = "from tests.actors.sandbox.test_bubblewrap import *; check_all_as_an_ordinary_user()"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0


async def test_a_sandbox_dies_with_its_owner_and_its_folder_is_swept():
    sleep = unique_sleep()
    code = f"from tests.actors.sandbox.test_bubblewrap import *; asyncio.run(bash(Bubblewrap(SETTINGS), {sleep!r}))"
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT) as owner:
        wait_until(lambda: is_running(sleep))
        owner.kill()
    wait_until(lambda: not is_running(sleep), timeout_s=10)
    assert scratch.orphans(Path(tempfile.gettempdir()))
    await Bubblewrap(SETTINGS).close()
    assert not scratch.orphans(Path(tempfile.gettempdir()))


@pytest.mark.parametrize(("events", "verdict"), [("oom 0\noom_kill 0", None), ("oom 1\noom_kill 1", "memory")])
def test_cgroup_v2_files(tmp_path, events, verdict):
    limiter = limits.CgroupLimiter(limits.CgroupParents(tmp_path, tmp_path), SETTINGS)
    (cgroup,) = tmp_path.iterdir()
    assert {path.name: path.read_text() for path in cgroup.iterdir()} == {
        "memory.max": str(128 << 20),
        "pids.max": "32",
    }
    (cgroup / "pids.events").write_text("max 0")
    (cgroup / "memory.events").write_text(events)
    assert limiter.exceeded(0) == verdict
    (cgroup / "memory.events").write_text("oom 0\noom_kill 1")
    with pytest.raises(Fault, match="short of memory"):
        limiter.exceeded(0)
    (cgroup / "pids.events").write_text("max 1")
    (cgroup / "pids.peak").write_text("5")
    with pytest.raises(Fault, match="no room for more processes"):
        limiter.exceeded(0)
