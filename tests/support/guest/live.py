"""Run in the guest, as `python -m tests.support.guest.live`: the live checks that rest most on the kernel."""

import asyncio

import docker

from clawtree.actors.sandbox.docker.sandboxes import Docker
from clawtree.core.sandboxing import PYTHON, Command
from tests.support import live_suite
from tests.support.docker import ON_DOCKER, import_image


async def main():
    import_image(docker.APIClient())
    sandboxes = Docker(ON_DOCKER)
    await live_suite.check_the_tests_are_out_of_the_agents_reach(sandboxes)
    sandbox_id = await live_suite.live(sandboxes, memory_mb=48, cpus=1)
    hog = await sandboxes.run(sandbox_id, Command([PYTHON, "-I", "-S", "-c", "b'x' * (1 << 27)"]))
    print(hog.limit, *await live_suite.printed(sandboxes, "echo alive", sandbox_id))
    await sandboxes.close()


if __name__ == "__main__":
    asyncio.run(main())
