"""A healthy sandbox beside a process that takes memory until the kernel kills it."""

import asyncio

from clawtree.actors.sandbox.limits.alarms import node_oom_kills
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Command

HOG = ["sh", "-c", "head -c 4G /dev/zero | tail"]
"""Run this only under a limit below 4 GB."""


async def outcome_beside(sandboxes, hog, first="true"):
    """The sandbox's limit or fault, or else "unharmed". It runs the script `first` before `hog` starts."""
    sandbox_id = await sandboxes.create("/workspace", {})
    script = f"{first}; touch ready; until [ -e last ]; do sleep 0.05; done"
    running = asyncio.create_task(sandboxes.run(sandbox_id, Command(["bash", "-c", script], timeout_s=120)))
    while not running.done() and not await sandboxes.peek(sandbox_id, ["ready"], 1):
        await asyncio.sleep(0.02)
    kills = node_oom_kills()
    process = await asyncio.create_subprocess_exec(*hog)
    async with asyncio.timeout(120):
        await process.wait()
        while node_oom_kills() == kills:
            await asyncio.sleep(0.02)
    await sandboxes.edit(sandbox_id, [], {"last": None})
    try:
        result = await running
    except Fault as fault:
        return str(fault)
    return result.limit or ("unharmed" if result.code == 0 else f"exit {result.code}")
