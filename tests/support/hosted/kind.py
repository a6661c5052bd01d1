"""An example of a hosted sandbox, as one file: `sandbox=kind.py:KIND`.

Its workspaces live with a service (service.py plays it), and Clawtree reaches them by requests alone.
"""

import asyncio
import os
import pickle
from dataclasses import replace
from pathlib import Path

from clawtree.actors.sandbox.hiding import HiddenPaths
from clawtree.actors.sandbox.kinds import SandboxKind
from clawtree.core.errors import Fault, require
from clawtree.core.sandboxing import MAIN, File


class HostedSandboxes:
    def __init__(self, settings, hidden):
        self._hidden = HiddenPaths(hidden)
        self._ids = set()

    async def create(self, workdir, files, environment=None):
        sandbox_id = await _request("create", workdir, files, environment)
        self._ids.add(sandbox_id)
        return sandbox_id

    async def run(self, sandbox_id, command):
        """The service has none of this node's folders, so the mounts are uploaded. It dials the proxy itself."""
        folders = dict(command.folders)
        for inside, outside in command.mounts.items():
            folders[inside] = await asyncio.to_thread(self._read_mount, Path(outside))
        return await _request("run", sandbox_id, replace(command, folders=folders, mounts={}))

    async def prefetch(self, environment):
        await _request("prefetch", environment)

    async def copy_out(self, sandbox_id, paths, max_bytes, service=MAIN):
        return await _request("copy_out", sandbox_id, paths, max_bytes, service)

    async def copy_in(self, sandbox_id, files):
        await _request("copy_in", sandbox_id, files)

    async def collect(self, sandbox_id, max_bytes):
        return await _request("collect", sandbox_id, max_bytes)

    async def peek(self, sandbox_id, paths, max_bytes):
        return await _request("peek", sandbox_id, paths, max_bytes)

    async def edit(self, sandbox_id, removed, written):
        await _request("edit", sandbox_id, removed, written)

    async def digest(self, sandbox_id):
        return await _request("digest", sandbox_id)

    async def running_s(self, sandbox_id):
        return await _request("running_s", sandbox_id)

    async def interrupt(self, sandbox_id):
        await _request("interrupt", sandbox_id)

    async def destroy(self, sandbox_id):
        self._ids.discard(sandbox_id)
        await _request("destroy", sandbox_id)

    async def close(self):
        await asyncio.gather(*map(self.destroy, list(self._ids)))

    def status_line(self):
        return f"{len(self._ids)} hosted sandboxes"

    def _read_mount(self, folder):
        hidden = self._hidden.within(folder)
        files = {}
        for path in folder.rglob("*"):
            name = path.relative_to(folder)
            if path.is_file() and not path.is_symlink() and not any(map(name.is_relative_to, hidden)):
                files[str(name)] = File(path.read_bytes(), executable=os.access(path, os.X_OK))
        return files


async def _request(method, *arguments):
    """Stands in for a provider's SDK."""
    try:
        reader, writer = await asyncio.open_unix_connection(os.environ["HOSTED_SOCKET"])
    except OSError as error:
        raise Fault("sandbox", f"the service does not answer: {error}") from None
    writer.write(pickle.dumps((method, arguments)))
    writer.write_eof()
    result, fault = pickle.loads(await reader.read())
    writer.close()
    if fault:
        raise Fault(*fault)
    return result


async def check():
    require("HOSTED_SOCKET" in os.environ, "the hosted sandbox has no address; set HOSTED_SOCKET")


KIND = SandboxKind(open=HostedSandboxes, check=check, identifies_callers=True)
