"""One training run at a steady pace, with each process's CPU time between its first step and its last."""

import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import psutil

from clawtree import api
from clawtree.actors.learner.plan import LearnerPlan
from clawtree.actors.runtime import hosting
from clawtree.actors.runtime.hosting import Actor, submit
from clawtree.core.storage.index import search
from clawtree.core.storage.journal import Journal
from clawtree.core.storage.rollout_log import read_outlines
from clawtree.core.storage.run_folder import TRAINED_FILE, open_run
from clawtree.jobs.launch.run_actors import RunActors
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.train import job
from clawtree.jobs.train.actors import TrainingActors
from perf.buffer.nodes import FULL_RATE, HARNESS, Nodes
from perf.buffer.ranks import CountingRank, build_learner
from perf.rollouts.workload import GROUP, write_tasks

FULL_CONCURRENCY = 20_000
RANKS = 2
TASKS = 2000
SINGLE = ("driver", "Buffer", "LogWriter", "Learner", "LearnerWorker", "gcs_server")
"""The processes that more nodes do not relieve."""
_KEPT: list[Actor[object]] = []
"""Ray ends an actor whose handle is dropped."""


@dataclass(frozen=True)
class Load:
    """How hard the run is driven, and for how long."""

    fraction: float
    in_flight: int
    nodes: int
    batch: int
    steps: int


class _Measured(Exception):
    """Raised to end the run while its buffer is still full."""


@dataclass
class _Readings:
    """The clock, the CPU times, the scored rollouts and the metrics after each step."""

    run_dir: Path
    steps: int
    scored: list[int] = field(default_factory=list)
    clock: list[float] = field(default_factory=list)
    cpu_s: list[dict[tuple[str, int], float]] = field(default_factory=list)
    lines: list[dict[str, Any]] = field(default_factory=list)
    buffer_mb: int = 0

    def take(self, line: dict[str, Any]) -> None:
        processes = _processes()
        self.clock.append(time.monotonic())
        self.cpu_s.append({key: sum(process.cpu_times()[:2]) for key, process in processes.items()})
        self.lines.append(line)
        self.scored.append(open_run(self.run_dir).read_summary()["scored"])
        self.buffer_mb = max(each.memory_info().rss for key, each in processes.items() if key[0] == "Buffer") >> 20
        if len(self.lines) > 1:
            print("So far:", _figures(self), flush=True)
        if len(self.lines) > self.steps:
            raise _Measured


def measure(load: Load, overrides: list[str]) -> dict[str, Any]:
    start_actors = partial(_start_actors, load)
    with TemporaryDirectory() as folder:
        run_dir = Path(folder, "run")
        readings = _Readings(run_dir, load.steps)
        write_tasks(Path(folder, "tasks"), TASKS)
        words = [f"tasks={folder}/tasks", f"run.dir={run_dir}", f"harness={HARNESS}", "sandbox=bubblewrap"]
        words += [f"rollouts.concurrency={FULL_CONCURRENCY}", "steps=1000", "device=cpu", "ray.dashboard=false"]
        words += [f"algorithm.group_size={GROUP}", f"algorithm.groups_per_step={load.batch // GROUP}"]
        words += [f"algorithm.max_staleness={load.in_flight // load.batch + 3}"]
        with (
            patch.object(job, "start_training_actors", start_actors),
            patch.object(search, "CORE_SHARE", search.CORE_SHARE * load.fraction),
            suppress(_Measured),
        ):
            api.train(api.load_settings(None, [*words, *overrides]), on_step=readings.take)
        return _figures(readings) | _audit(run_dir)


def _figures(readings: _Readings) -> dict[str, Any]:
    lines = readings.lines[1:]
    trained = sum(line["rollouts"] for line in lines)
    finished = readings.scored[-1] - readings.scored[0]
    rollouts = min(trained, finished)  # They differ while the learner falls behind or catches up.
    rate = rollouts / (readings.clock[-1] - readings.clock[0])
    cpu_ms = Counter[str]()
    for key, seconds in readings.cpu_s[-1].items():
        cpu_ms[key[0]] = max(cpu_ms[key[0]], (seconds - readings.cpu_s[0].get(key, 0)) * 1000 / rollouts)
    cores = {role: round(cpu_ms[role] * FULL_RATE / 1000, 2) for role in SINGLE if role in cpu_ms}
    return {
        "busiest_cores": max(cores.values()),
        "cores": cores,
        "fraction": round(rate / FULL_RATE, 2),
        "rollouts": rollouts,
        "tokens_per_rollout": round(sum(line["tokens/trained"] for line in lines) / trained),
        "buffer_mb": readings.buffer_mb,
        "cpu_ms_per_rollout": {role: round(ms, 2) for role, ms in cpu_ms.most_common() if ms >= 0.01},
    }


def _audit(run_dir: Path) -> dict[str, Any]:
    """Check the trained rollouts against the log, and time the pass over it that a resume makes."""
    began = time.process_time()
    outlines = list(read_outlines(run_dir))
    reading_s = time.process_time() - began
    groups = [group for _, line in Journal(run_dir / TRAINED_FILE).read() for group in line["groups"]]
    trained = Counter(rollout for group in groups for rollout in group)
    stored = {outline.id for outline in outlines}
    return {
        "lost": len(groups) * GROUP - len(stored.intersection(trained)),
        "trained_twice": trained.total() - len(trained),
        "faulted": sum(bool(outline.fault) for outline in outlines),
        "kb_per_rollout": round(_bytes_in(run_dir / "rollouts/calls") / len(outlines) / 1000),
        "outline_bytes": round(_bytes_in(run_dir / "rollouts") / len(outlines)),
        "read_outline_us": round(reading_s * 1e6 / len(outlines), 1),
    }


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("*.msgpack"))


def _start_actors(load: Load, plan: Plan, run_actors: RunActors, *_: object) -> TrainingActors:
    """Stand in for `start_training_actors`."""
    settings = plan.settings
    supervisor = run_actors.supervisor
    compute = run_actors.hardware.compute
    learner_plan = LearnerPlan(plan.model, settings.algorithm, settings.learner, 1, 0, compute, plan.folder.path, None)
    buffer = run_actors.start_buffer()
    build_rank = partial(CountingRank, learner_plan)
    ranks = [Actor(hosting.LearnerWorker, "perf", build_rank, index=rank) for rank in range(RANKS)]
    learner = Actor(hosting.Learner, "perf", partial(build_learner, learner_plan, [rank.remote for rank in ranks]))
    build = partial(Nodes, load.nodes, load.in_flight, load.fraction)
    nodes = Actor(hosting.RolloutWorker, "perf", build)
    run_actors.wait_until_ready()
    for actor in (*ranks, learner, nodes):
        supervisor.get(actor.ready(), f"starting the {actor.boundary}")
    supervisor.buffer = buffer
    supervisor.watched.append(submit(nodes.remote.run, buffer.remote))
    _KEPT.extend([*ranks, nodes])
    return TrainingActors(supervisor, learner, buffer, first_logprob_gap=0.0)


def _processes() -> dict[tuple[str, int], psutil.Process]:
    """Return this process and its descendants, each under its role and its id."""
    driver = psutil.Process()
    found = {("driver", driver.pid): driver}
    for process in driver.children(recursive=True):
        with suppress(psutil.Error):
            actor = re.match(r"ray::([A-Za-z]+)", "".join(process.cmdline()))
            found[actor[1] if actor else process.name(), process.pid] = process
    return found
