"""Run in the guest, as `python -m tests.support.guest.probe CHECK`. Prints what real sandboxes did there, as JSON."""

import asyncio
import json
import os
import sys
from dataclasses import replace
from pathlib import Path

from clawtree.actors.runtime.temp_folders import owner_prefix
from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.actors.sandbox.limits.limiter import writable_cgroups
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.sandboxing import PYTHON, Command
from tests.support.oom import outcome_beside

SETTINGS = SandboxSettings(memory_mb=64, processes=16)
RAY_NICENESS = 15


async def place(sandboxes):
    """Where a running sandbox's cgroup is, and what it is set to."""
    parents = writable_cgroups()
    if not parents:
        return {"parent": None}
    sandbox_id = await sandboxes.create("/workspace", {})
    running = asyncio.create_task(sandboxes.run(sandbox_id, Command(["sh", "-c", "touch ready; sleep 600"])))
    while not running.done() and not await sandboxes.peek(sandbox_id, ["ready"], 1):
        await asyncio.sleep(0.05)
    (cgroup,) = parents.memory.glob(f"{owner_prefix()}*")
    assert (cgroup / "cgroup.procs").read_text()
    files = [cgroup / name for name in ("memory.max", "pids.max", "cpu.weight")]
    found = {file.name: file.read_text().strip() for file in files if file.exists()}
    await sandboxes.interrupt(sandbox_id)
    await running
    assert not cgroup.exists()
    return {"parent": str(parents.memory).removeprefix("/sys/fs/cgroup"), **found}


async def limits(sandboxes):
    found = await place(sandboxes)
    scripts = {
        "hog": "head -c 300M /dev/zero | tail | sleep 600",
        "forks": "for n in $(seq 40); do sleep 600 & done; wait",
        "modest": "sleep 0.2 & wait",
    }
    for name, script in scripts.items():
        sandbox_id = await sandboxes.create("/workspace", {})
        found[name] = (await sandboxes.run(sandbox_id, Command(["bash", "-c", script], timeout_s=120))).limit
    return found


async def kills(sandboxes):
    """The further arguments are a command that makes the kernel kill for memory."""
    watchdog = Bubblewrap(SETTINGS, use_cgroups=False)
    hog = sys.argv[2:]
    found = {"default": await outcome_beside(sandboxes, hog), "watchdog": await outcome_beside(watchdog, hog)}
    await watchdog.close()
    return found | await place(sandboxes)


async def container(_):
    """An agent tries to become a worse victim than the first process, and takes memory that counts for no process."""
    from clawtree.actors.sandbox.docker.sandboxes import Docker

    code = """if True:
        import os
        try:
            os.write(os.open("/proc/self/oom_score_adj", os.O_WRONLY), b"0")
        except PermissionError:
            print("refused", flush=True)
        while True:
            os.write(os.memfd_create("held"), bytes(1 << 20))"""
    sandboxes = Docker(replace(SETTINGS, image="links"))
    result = await sandboxes.run(await sandboxes.create("/workspace", {}), Command([PYTHON, "-I", "-S", "-c", code]))
    await sandboxes.close()
    return {"limit": result.limit, "stdout": result.stdout}


def own_cgroup():
    return Path("/proc/self/cgroup").read_text().strip().removeprefix("0::")


async def main():
    os.nice(RAY_NICENESS)
    started_in = own_cgroup()
    sandboxes = Bubblewrap(SETTINGS)
    found = await {"place": place, "limits": limits, "kills": kills, "container": container}[sys.argv[1]](sandboxes)
    await sandboxes.close()
    sys.stdout.write(json.dumps({"started_in": started_in, "ended_in": own_cgroup(), **found}) + "\n")


if __name__ == "__main__":
    asyncio.run(main())
