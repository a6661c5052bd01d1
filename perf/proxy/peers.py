"""The peer gateways: installed once into the cache, and started on loopback for each concurrency."""

import asyncio
import hashlib
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp
import orjson
import psutil

from clawtree.actors.harness.cache import install_once, run_installer
from clawtree.core.errors import ClawtreeError
from clawtree.core.storage.disk import cache_folder
from perf.proxy.load import measure
from perf.proxy.workload import MODEL, Script

PINS = Path(__file__).with_name("peers.txt")
START_TIMEOUT_S = 120


class Peer:
    """Another project's gateway. It keeps its rollouts to the end, so handing them to a trainer is not counted."""

    def __init__(self, client: aiohttp.ClientSession, engine: str, port: int) -> None:
        self.processes: dict[str, psutil.Process] = {}
        self.client = client
        self.engine = engine
        self.port = str(port)
        self.url = f"http://127.0.0.1:{port}"
        self.sessions: list[str] = []

    def command(self) -> list[str]:
        raise NotImplementedError

    async def prepare(self) -> None:
        """Make the gateway ready. This fails to connect until it listens."""
        await self.ask("GET", "/health")

    async def open(self, number: int) -> tuple[str, str]:
        raise NotImplementedError

    async def finish(self, number: int) -> None: ...

    async def recorded(self, session: str) -> Any:
        raise NotImplementedError

    async def ask(self, method: str, path: str, body: Any = None) -> Any:
        async with self.client.request(method, self.url + path, json=body, raise_for_status=True) as response:
            return await response.json()


class Rllm(Peer):
    def command(self) -> list[str]:
        options = ["--host", "127.0.0.1", "--port", self.port, "--store", "memory", "--worker", f"{self.engine}/v1"]
        return ["rllm_model_gateway.server", *options]

    async def open(self, number: int) -> tuple[str, str]:
        self.sessions.append(f"r{len(self.sessions)}")
        return f"{self.url}/sessions/{self.sessions[-1]}/v1/chat/completions", "unused"

    async def recorded(self, session: str) -> Any:
        return await self.ask("GET", f"/sessions/{session}/traces")


class AgentLightning(Peer):
    """Agent Lightning's server, which must be told of the model and of each rollout."""

    def command(self) -> list[str]:
        return ["agentlightning.server", "host=127.0.0.1", f"port={self.port}", f"default_proxy.model_name={MODEL}"]

    async def prepare(self) -> None:
        await self.ask("POST", "/api/models", [{"model": MODEL, "endpoint": f"{self.engine}/v1"}])

    async def open(self, number: int) -> tuple[str, str]:
        session = f"r{len(self.sessions)}"
        self.sessions.append(session)
        await self.ask("POST", "/api/rollouts", [{"input": {}, "rollout_id": session}])
        return f"{self.url}/proxy/rollout/{session}/attempt/0/mode/train/openai/v1/chat/completions", "unused"

    async def recorded(self, session: str) -> Any:
        return await self.ask("GET", f"/api/rollouts/{session}/events")


class OpenEnv(Peer):
    def command(self) -> list[str]:
        options = ["--host", "127.0.0.1", "--port", self.port, "--llm-url", self.engine, "--model", MODEL]
        return ["openenv.core.harness.capture.server", *options, "--capture-level", "tokens"]

    async def open(self, number: int) -> tuple[str, str]:
        session = (await self.ask("POST", "/sessions", {}))["session_id"]
        self.sessions.append(session)
        return f"{self.url}/v1/chat/completions", session

    async def recorded(self, session: str) -> Any:
        return await self.ask("GET", f"/sessions/{session}/rollout")


PEERS: dict[str, type[Peer]] = {"rllm-model-gateway": Rllm, "agentlightning": AgentLightning, "openenv": OpenEnv}


def install_peers() -> Path:
    """Install the peers, and return their Python.

    It has the same version as Clawtree's. Agent Lightning asks for 3.12, and runs on 3.11.
    """

    def fill(folder: Path) -> None:
        run_installer([sys.executable, "-m", "venv", "--without-pip", folder])
        pip = [sys.executable, "-m", "pip", "--python", f"{folder}/bin/python", "install"]
        run_installer([*pip, "--no-deps", "--ignore-requires-python", "--requirement", PINS])

    version = hashlib.sha256(PINS.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = cache_folder() / "perf" / f"gateways-{version}"
    install_once(folder, fill)
    return folder / "bin/python"


@asynccontextmanager
async def running_peer(name: str, python: Path, engine: str, warm_up: list[Script]) -> AsyncIterator[Peer]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=1)) as client:
        peer = PEERS[name](client, engine, port)
        with tempfile.TemporaryDirectory() as home, (Path(home) / "log").open("wb") as log:
            argv = [str(python), "-m", *peer.command()]
            process = psutil.Popen(argv, cwd=home, env={"HOME": home}, stdout=log, stderr=subprocess.STDOUT)
            try:
                await _started(name, peer, process, Path(log.name))
                peer.processes["gateway"] = process
                await measure(peer, warm_up, 1)
                yield peer
                _require_tokens(name, await peer.recorded(peer.sessions[0]), warm_up)
            finally:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
                process.wait()


async def _started(name: str, peer: Peer, process: psutil.Popen, log: Path) -> None:
    for _ in range(START_TIMEOUT_S * 5):
        if process.poll() is not None:
            break
        with suppress(aiohttp.ClientConnectionError):
            return await peer.prepare()
        await asyncio.sleep(0.2)
    raise ClawtreeError(f"{name} did not start: {log.read_text(errors='replace')[-500:]}")


def _require_tokens(name: str, recorded: Any, scripts: Sequence[Script]) -> None:
    if orjson.dumps(scripts[0].turns[-1].reply.tolist())[1:-1] not in orjson.dumps(recorded):
        raise ClawtreeError(f"{name} did not record the sampled tokens, so its cost does not compare")
