"""Owns emulators from within their engine's network namespace, where their ports are. It ends by being killed."""

import asyncio
import json
import sys

import docker
import pytest

from clawtree.actors.device.android import emulator
from clawtree.actors.device.pool import DevicePool
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import DeviceTask
from clawtree.core.errors import Fault


async def main(image):
    emulator.KVM = "/dev/null"
    settings = DeviceSettings(emulator_image=image, count=1, recycle_after=1, settle_s=0, ui_tree=False)
    api, seen = docker.from_env().api, []

    def containers():
        return [each["Id"] for each in api.containers(all=True, filters={"label": emulator.LABEL})]

    async def episode(pool):
        lease = await pool.lease("android", "test")
        await pool.reset(lease, DeviceTask("android"))
        assert (await pool.observe(lease)).width == 360
        seen.append(api.inspect_container(*api.containers(quiet=True, filters={"label": emulator.LABEL})))
        return lease

    pool = DevicePool(settings)
    await pool.release(await episode(pool))
    lease = await episode(pool)
    api.kill(seen[-1])
    with pytest.raises(Fault):
        await pool.observe(lease)
    await episode(pool)
    counts = await pool.counts()
    await pool.close()
    while containers():
        await asyncio.sleep(0.1)
    await episode(pool := DevicePool(settings))
    print(json.dumps([seen, counts]), flush=True)
    await asyncio.sleep(600)


if __name__ == "__main__":
    asyncio.run(asyncio.wait_for(main(sys.argv[1]), 600))
