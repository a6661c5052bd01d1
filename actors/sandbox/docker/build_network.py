"""The network of a build's steps: an idle container on a gateway, whose namespace they join."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from clawtree.actors.runtime import temp_folders
from clawtree.actors.sandbox.docker.containers import Blueprint, Containers
from clawtree.actors.sandbox.docker.daemon import Daemon
from clawtree.actors.sandbox.network.gateway import Gateway
from clawtree.actors.sandbox.network.policy import Policy
from clawtree.actors.sandbox.settings import SandboxSettings


@asynccontextmanager
async def build_network(daemon: Daemon, settings: SandboxSettings) -> AsyncIterator[str]:
    """Yield a `network_mode` that reaches the public internet and what the run lists, whatever `sandbox.network` is."""
    async with AsyncExitStack() as stack:
        folder = temp_folders.private_folder()
        stack.push_async_callback(asyncio.to_thread, temp_folders.remove, folder)
        gateway = await stack.enter_async_context(Gateway(Policy.of(settings)))
        blueprint = Blueprint(await daemon.call(daemon.empty_image), memory_mb=64, processes=16, networked=True)
        holder = await stack.enter_async_context(Containers(daemon, folder / "containers").running(blueprint))
        await gateway.attach_with(holder.container.open_device)
        yield f"container:{holder.name}"
        gateway.require_alive()
