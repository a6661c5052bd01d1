"""Playing scripts against a gateway, and reading what its processes spent."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Protocol

import aiohttp
import orjson
import psutil

from clawtree.core.errors import ClawtreeError
from perf.proxy.workload import TURNS, Json, Script, opening_request

CALL_TIMEOUT_S = 300


class Gateway(Protocol):
    """A proxy under measurement."""

    processes: dict[str, psutil.Process]
    """The processes that are counted, by their part."""

    async def open(self, number: int) -> tuple[str, str]:
        """Return a new rollout's Chat Completions URL and key."""

    async def finish(self, number: int) -> None: ...


async def measure(gateway: Gateway, scripts: Sequence[Script], concurrency: int) -> Json:
    """Play the scripts, and return their cost. Memory is read after all calls, and before any rollout is finished."""
    before = _cpu_by_part(gateway)
    resident = _resident_mb(gateway)
    started = time.monotonic()
    await _each(len(scripts), concurrency, lambda number: _play(gateway, number, scripts[number]))
    held = _resident_mb(gateway) - resident
    await _each(len(scripts), concurrency, gateway.finish)
    calls = len(scripts) * TURNS
    wall_s = time.monotonic() - started
    parts = {part: (spent - before[part]) * 1000 / calls for part, spent in _cpu_by_part(gateway).items()}
    figures: Json = {"cpu_ms_per_call": sum(parts.values()), "mb_per_rollout": held / len(scripts), "wall_s": wall_s}
    return figures | ({"cpu_ms_by_part": parts} if len(parts) > 1 else {})


def cpu_s(*processes: psutil.Process) -> float:
    """Return the user and system time of all threads."""
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def _cpu_by_part(gateway: Gateway) -> dict[str, float]:
    return {part: sum(process.cpu_times()[:2]) for part, process in gateway.processes.items()}


def _resident_mb(gateway: Gateway) -> float:
    return sum(process.memory_info().rss for process in gateway.processes.values()) / 1e6


async def _each(count: int, concurrency: int, work: Callable[[int], Awaitable[None]]) -> None:
    numbers = iter(range(count))

    async def in_turn() -> None:
        for number in numbers:
            await work(number)

    await asyncio.gather(*(in_turn() for _ in range(concurrency)))


async def _play(gateway: Gateway, number: int, script: Script) -> None:
    url, key = await gateway.open(number)
    request = opening_request(script)
    headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
    async with aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(CALL_TIMEOUT_S)) as client:
        for turn in script.turns:
            async with client.post(url, data=orjson.dumps(request)) as response:
                body = await response.read()
            if response.status != 200:
                raise ClawtreeError(f"{url} answered {response.status}: {body[:300].decode(errors='replace')}")
            reply = orjson.loads(body)["choices"][0]["message"]
            result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": turn.result}
            request["messages"] += [reply, result]
