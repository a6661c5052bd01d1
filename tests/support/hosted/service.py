"""A stand-in for a sandbox hosting service: a process of its own, which keeps its workspaces to itself."""

import asyncio
import pickle
import sys

from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault


async def serve(path):
    sandboxes = Bubblewrap(SandboxSettings())

    async def answer(reader, writer):
        method, arguments = pickle.loads(await reader.read())
        try:
            if method == "run" and arguments[1].mounts:
                raise Fault("sandbox", "the service cannot mount a client's folder")
            reply = (await getattr(sandboxes, method)(*arguments), None)
        except Fault as fault:
            reply = (None, (fault.boundary, fault.detail))
        writer.write(pickle.dumps(reply))
        writer.close()

    async with await asyncio.start_unix_server(answer, path):
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)  # It ends with its owner.
    await sandboxes.close()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
