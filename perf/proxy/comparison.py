"""The gateways take turns at the same rollouts, so that a change in the machine's speed affects all of them."""

import asyncio
import sys
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from pathlib import Path

from clawtree.actors.model_files.local import fetch_model
from clawtree.proxy.rendering.family_renderer import load_renderer
from perf.proxy.load import cpu_s, measure
from perf.proxy.mock_engines import chat_engine
from perf.proxy.ours import ClawtreeGateway, running_clawtree
from perf.proxy.peers import install_peers, running_peer
from perf.proxy.tenth_turn import tenth_turn
from perf.proxy.workload import GROWTH, MODEL, TURNS, Json, Script, Writer

ROLLOUTS = 30
ROUNDS = 5
"""The number of rounds of `ROLLOUTS` rollouts. A higher concurrency has one, with as many rollouts as run at once."""
IDLE_S = 3
LONG_PROMPT = 64_000
OURS = "clawtree"
UNSHARED = "clawtree, no shared preamble"

Rounds = list[list[Script]]


def compare(levels: list[int], peers: list[str]) -> Json:
    """Measure every gateway. The headline CPU figures are those of the concurrency at which Clawtree fares worst."""
    _say("Installing the peers, and writing the conversations")
    python = install_peers()
    folder = fetch_model(MODEL, weights=False)
    writer = Writer(folder, load_renderer(folder, MODEL))
    warm_up = writer.rollouts(2, shared=False)
    unshared = writer.rollouts(ROLLOUTS if 1 in levels else 0, shared=False)
    work = {n: [writer.rollouts(max(n, ROLLOUTS)) for _ in range(ROUNDS if n <= ROLLOUTS else 1)] for n in levels}
    (long,) = writer.rollouts(1, first=LONG_PROMPT - 9 * GROWTH)
    scripts = [*warm_up, *unshared, *(script for rounds in work.values() for each in rounds for script in each)]

    async def play(ours: ClawtreeGateway) -> tuple[dict[int, Json], float]:
        await measure(ours, warm_up, 1)
        detail = {}
        for level, rounds in work.items():
            async with chat_engine(scripts) as engine:
                detail[level] = await _take_turns(ours, peers, python, engine, warm_up, rounds, level)
            if level == 1:
                detail[1][UNSHARED] = await _measure_ours(ours, unshared, 1)
        spent = cpu_s(*ours.daemons)
        started = time.monotonic()
        await asyncio.sleep(IDLE_S)
        return detail, (cpu_s(*ours.daemons) - spent) / (time.monotonic() - started)

    _say("Starting Ray")
    with running_clawtree(scripts) as running:
        detail, idle = asyncio.run(play(running))
    ours = {level: detail[level][OURS]["cpu_ms_per_call"] for level in levels}
    best = {level: min(detail[level][name]["cpu_ms_per_call"] for name in peers) for level in levels}
    worst = max(levels, key=lambda level: ours[level] / best[level])
    return {
        "cpu_ms_per_call": ours[worst],
        "best_peer_cpu_ms_per_call": best[worst],
        "cpu_ratio": ours[worst] / best[worst],
        "at_concurrency": worst,
        "unshared_cpu_ratio": detail[1][UNSHARED]["cpu_ms_per_call"] / best[1] if unshared else None,
        "mb_per_rollout": max(detail[level][OURS]["mb_per_rollout"] for level in levels),
        "ray_daemons_idle_cores": idle,
        **asyncio.run(tenth_turn(folder, long)),
        "by_concurrency": detail,
    }


async def _take_turns(
    ours: ClawtreeGateway,
    names: list[str],
    python: Path,
    engine: str,
    warm_up: list[Script],
    rounds: Rounds,
    concurrency: int,
) -> Json:
    results: defaultdict[str, list[Json]] = defaultdict(list)
    async with AsyncExitStack() as stack:
        peers = {name: await stack.enter_async_context(running_peer(name, python, engine, warm_up)) for name in names}
        for number, scripts in enumerate(rounds, 1):
            _say(f"Concurrency {concurrency}, round {number} of {len(rounds)}")
            results[OURS].append(await _measure_ours(ours, scripts, concurrency))
            for name, peer in peers.items():
                ours.raise_if_stopping()
                results[name].append(await measure(peer, scripts, concurrency))
    return {name: _median(figures) for name, figures in results.items()}


async def _measure_ours(ours: ClawtreeGateway, scripts: list[Script], concurrency: int) -> Json:
    spent = cpu_s(*ours.daemons)
    figures = await measure(ours, scripts, concurrency)
    return figures | {"ray_daemons_ms_per_call": (cpu_s(*ours.daemons) - spent) * 1000 / (len(scripts) * TURNS)}


def _median(rounds: list[Json]) -> Json:
    """Return the round with the median CPU, and the memory of the round that took the most."""
    median = sorted(rounds, key=lambda figures: figures["cpu_ms_per_call"])[len(rounds) // 2]
    memory = max(figures["mb_per_rollout"] for figures in rounds)
    return median | {"mb_per_rollout": memory, "cpu_ms_by_round": [figures["cpu_ms_per_call"] for figures in rounds]}


def _say(text: str) -> None:
    print(text, file=sys.stderr)
