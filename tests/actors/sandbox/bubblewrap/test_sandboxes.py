"""The shared checks run with cgroups, with the watchdog, and as an ordinary user."""

import asyncio
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from clawtree.actors.runtime import temp_folders
from clawtree.actors.sandbox.bubblewrap import layout, process
from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.actors.sandbox.limits import limiter as limits
from clawtree.core.errors import Fault
from tests.support.commands import alive, wait_until
from tests.support.paths import ROOT
from tests.support.sandbox_suite import (
    CHECKS,
    SETTINGS,
    bash,
    check_the_proxy_is_the_only_thing_reachable,
    is_running,
    unique_sleep,
)


async def run_check(check, use_cgroups=True):
    sandboxes = Bubblewrap(SETTINGS, use_cgroups=use_cgroups)
    try:
        await check(sandboxes)
    finally:
        await sandboxes.close()
    cgroups = limits.writable_cgroups()
    for parent in [Path(tempfile.gettempdir()), *(cgroups.folders if cgroups else [])]:
        assert not list(parent.glob(f"{temp_folders.owner_prefix()}*"))


@pytest.mark.parametrize("use_cgroups", [True, False])
@pytest.mark.parametrize("check", CHECKS)
async def test_sandbox(check, use_cgroups):
    await run_check(check, use_cgroups)


async def test_the_hosts_devices_are_not_described(sandboxes):
    assert (await bash(sandboxes, "test -e /sys")).code == 1


async def test_a_sandbox_inherits_only_its_standard_streams(sandboxes):
    assert (await bash(sandboxes, "ls /proc/$$/fd; true")).stdout.split() == ["0", "1", "2"]


async def test_each_sandbox_has_one_share_of_the_cores(sandboxes, cgroups):
    sleep = unique_sleep()
    running = asyncio.create_task(bash(sandboxes, f"setsid {sleep} & wait"))
    await asyncio.to_thread(wait_until, lambda: is_running(sleep))
    (members,) = cgroups.cpu.glob(f"{temp_folders.owner_prefix()}*/cgroup.procs")
    assert sleep.split() in [psutil.Process(int(pid)).cmdline() for pid in members.read_text().split()]
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)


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
    code = "from tests.actors.sandbox.bubblewrap.test_sandboxes import *; check_all_as_an_ordinary_user()"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0


async def test_a_sandbox_dies_with_its_owner_and_its_folder_is_swept():
    sleep = unique_sleep()
    code = "from tests.actors.sandbox.bubblewrap.test_sandboxes import *\n"
    code += f"asyncio.run(bash(Bubblewrap(SETTINGS), {sleep!r}))"
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT) as owner:
        wait_until(lambda: is_running(sleep))
        owner.kill()
    wait_until(lambda: not is_running(sleep), timeout_s=10)
    assert temp_folders.orphans(Path(tempfile.gettempdir()))
    await Bubblewrap(SETTINGS).close()
    assert not temp_folders.orphans(Path(tempfile.gettempdir()))


@pytest.mark.parametrize("rounds", [6, pytest.param(200, marks=pytest.mark.long)])
@pytest.mark.parametrize("blow", ["cancel", "kill"])
async def test_a_sandbox_that_is_stopped_as_it_starts_leaves_nothing(blow, rounds, monkeypatch):
    monkeypatch.setattr(process, "START_TIMEOUT_S", 0.2)
    started = asyncio.Queue()
    popen = subprocess.Popen
    draws = random.Random(0)

    def noting(*arguments, **options):
        started.put_nowait(child := popen(*arguments, **options))
        return child

    async def check(sandboxes):
        monkeypatch.setattr(subprocess, "Popen", noting)
        for _ in range(rounds):
            running = asyncio.create_task(bash(sandboxes, unique_sleep()))
            bwrap = psutil.Process((await started.get()).pid)
            inside = []
            while not inside:
                inside = bwrap.children()
            time.sleep(draws.choice([0, 0, 0.002, 0.005, 0.02]))
            running.cancel() if blow == "cancel" else bwrap.kill()
            assert (await asyncio.wait([running], timeout=30))[0]
            assert running.cancelled() or isinstance(running.exception(), Fault)
            wait_until(lambda inside=inside: not alive(inside), 10)

    await run_check(check)


def test_a_process_in_a_dead_owners_cgroup_is_ended(cgroups):
    with subprocess.Popen(["sleep", "100"]) as owner, subprocess.Popen(["sleep", "100"]) as straggler:
        cgroup = cgroups.pids / temp_folders.owner_prefix().replace(f"-{os.getpid()}-", f"-{owner.pid}-0")
        cgroup.mkdir()
        (cgroup / "cgroup.procs").write_text(str(straggler.pid))
        limits.writable_cgroups.__wrapped__()
        assert straggler.poll() is None
        owner.kill()
        owner.wait()
        limits.writable_cgroups.__wrapped__()
        assert straggler.wait(10) == -9 and not cgroup.exists()
