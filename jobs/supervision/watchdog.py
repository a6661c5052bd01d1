"""The watchdog: a thread of the driver that finds the actors which hang, and kills their processes.

A hang thereby becomes a death, from which every part recovers, and which ends every wait for that part.

Each poll pings every actor of the run. One that stays silent has its processes read by an `Inspector` on its node,
and hangs.py decides from those readings whether it hangs or is busy.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from clawtree.actors.runtime.ray_internals import actor_record
from clawtree.actors.runtime.vitals import Inspector, Suspect
from clawtree.jobs.supervision.hangs import PATIENCE, Silence, Verdict
from clawtree.jobs.supervision.stopping import Stop
from clawtree.proxy.server import deployment
from clawtree.proxy.server.serve_internals import CONTROLLER, REPLICA_PREFIX

POLLS_PER_TIMEOUT = 20
STOPPING_TIMEOUT_S = 4
"""The timeout for frozen parts once the run must stop."""
WAKE_S = 0.25
END_TIMEOUT_S = 5
_RANKS = ("Learner", "LearnerWorker")
_COMPUTING = ("Engine", *_RANKS)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Process:
    """The process in which an actor runs."""

    node: str
    host: str
    pid: int
    starting: bool


class _Part:
    """One named actor, through all its restarts."""

    def __init__(self, name: str, namespace: str) -> None:
        self.name = name
        self.handle: Any = ray.get_actor(name, namespace)
        self.is_replica = name.startswith(REPLICA_PREFIX)
        self._belongs_to_serve = self.is_replica or name == CONTROLLER
        self.label = name.rpartition("/")[2]
        if self._belongs_to_serve:
            self.label = "A proxy replica" if self.is_replica else "Ray Serve's controller"
        self.kind = self.label.partition("-")[0]
        self.silence = Silence(self.kind in _COMPUTING)
        self.process: _Process | None = None
        self.announced: Verdict | None = None
        self._ping: ray.ObjectRef | None = None

    @property
    def suspect(self) -> Suspect:
        assert self.process is not None
        return Suspect(self.process.pid, self.silence.computes)

    def ping(self, passed_s: float) -> None:
        """Collect the last ping's answer, and send another if that one has ended."""
        if self._ping and not ray.wait([self._ping], timeout=0)[0]:
            self.silence.silent_s += passed_s
            return
        try:
            notice = ray.get(self._ping, timeout=END_TIMEOUT_S) if self._ping else None
            if notice and not self._belongs_to_serve:
                log.warning("%s: %s", self.label, notice)
            self._reset()
        except RayTaskError:  # An error is an answer too.
            self._reset()
        except RayError:  # Calls to an actor that is restarting fail at once.
            self.silence.silent_s += passed_s
        method = self.handle.__ray_ready__ if self._belongs_to_serve else self.handle.pulse
        self._ping = method.options(enable_task_events=False).remote()

    def locate(self, serving: set[str]) -> None:
        """Ask Ray for its process. `serving` are the replicas that have finished starting."""
        record = actor_record(self.handle)
        process = None
        if record and record["Pid"] and record["Address"]["IPAddress"] and record["State"] != "DEAD":
            starting = record["State"] != "ALIVE" or (self._belongs_to_serve and self.name not in serving)
            process = _Process(record["Address"]["NodeID"], record["Address"]["IPAddress"], record["Pid"], starting)
        if self.process and process != self.process:
            self._reset()
            return
        self.process = process
        self.silence.starting = not process or process.starting

    def _reset(self) -> None:
        self.silence = Silence(self.silence.computes)
        self.process = None
        self.announced = None


class _Node:
    """A node's inspector, and the inspection that it is making."""

    def __init__(self, node: str) -> None:
        here = NodeAffinitySchedulingStrategy(node, soft=False)
        options = {"num_cpus": 0, "enable_task_events": False, "scheduling_strategy": here}
        self.inspector: Any = ray.remote(Inspector).options(**options).remote()
        self.waited_s = 0.0
        self._inspection: ray.ObjectRef | None = None
        self._silences: list[Silence] = []

    def inspect(self, parts: list[_Part], passed_s: float, longest_gap_s: float) -> None:
        """Collect the last inspection, and start another of these parts if that one has ended."""
        if self._inspection and not ray.wait([self._inspection], timeout=0)[0]:
            self.waited_s += passed_s
            return
        if self._inspection:
            for silence, vitals in zip(self._silences, ray.get(self._inspection, timeout=END_TIMEOUT_S), strict=True):
                silence.note(vitals, longest_gap_s)
        self.waited_s = 0.0
        self._silences = [part.silence for part in parts]
        self._inspection = self.inspector.look.remote([part.suspect for part in parts]) if parts else None


class Watchdog:
    """The finder of hung actors in one run. `run` begins the names of its actors and of its applications in Serve."""

    def __init__(self, run: str, timeout_s: float, stop: Stop, owns_serve: bool) -> None:
        self._prefixes: tuple[str, ...] = (run, REPLICA_PREFIX + run)
        if owns_serve:
            self._prefixes += (CONTROLLER,)
        self._timeout_s = timeout_s
        self._stop = stop
        self._parts: dict[str, _Part] = {}
        self._nodes: dict[str, _Node] = {}
        self._ended = threading.Event()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Run the watchdog's thread while the context lasts."""
        thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._ended.set()
            thread.join(END_TIMEOUT_S)
            for node in list(self._nodes.values()):
                ray.kill(node.inspector)

    @property
    def _frozen_timeout_s(self) -> float:
        return min(self._timeout_s, STOPPING_TIMEOUT_S) if self._stop.requested else self._timeout_s

    def _watch(self) -> None:
        polled_at = time.monotonic()
        while not self._ended.wait(WAKE_S):
            period_s = max(self._frozen_timeout_s / POLLS_PER_TIMEOUT, WAKE_S)
            passed_s = time.monotonic() - polled_at
            if passed_s < period_s:
                continue
            polled_at += passed_s
            longest_gap_s = 3 * period_s  # In a longer one, the driver itself stood still.
            try:
                self._poll(min(passed_s, longest_gap_s), longest_gap_s)
            except Exception:  # Ray's head may be slow to answer, and the next poll tries again.
                log.debug("The watchdog could not poll", exc_info=True)

    def _poll(self, passed_s: float, longest_gap_s: float) -> None:
        self._find_parts()
        for part in self._parts.values():
            part.ping(passed_s)
        silent = [part for part in self._parts.values() if part.silence.silent_s >= self._frozen_timeout_s / 3]
        serving = deployment.serving_replicas() if any(part.is_replica for part in silent) else set()
        by_node: defaultdict[str, list[_Part]] = defaultdict(list)
        for part in silent:
            part.locate(serving)
            if part.process:
                by_node[part.process.node].append(part)
        for node in {*by_node, *self._nodes}:
            self._inspect(node, by_node[node], passed_s, longest_gap_s)
        ranks = [part.silence for part in silent if part.kind in _RANKS]
        for part in silent:
            verdict = part.silence.verdict(self._timeout_s, ranks if part.kind in _RANKS else ())
            if part.silence.frozen_s:
                verdict = part.silence.verdict(self._frozen_timeout_s)
            if verdict:
                self._act(part, verdict)

    def _find_parts(self) -> None:
        actors: Any = ray.util.list_named_actors(all_namespaces=True)
        own = {actor["name"]: actor["namespace"] for actor in actors if actor["name"].startswith(self._prefixes)}
        self._parts = {name: part for name, part in self._parts.items() if name in own}
        for name in own.keys() - self._parts.keys():
            with suppress(ValueError):  # It has just ended.
                self._parts[name] = _Part(name, own[name])

    def _inspect(self, node: str, parts: list[_Part], passed_s: float, longest_gap_s: float) -> None:
        """Inspect a node's silent parts. An inspector that dies or hangs gives no evidence, and is replaced."""
        if node not in self._nodes:
            log.debug("Inspecting node %.8s, where these are silent: %s", node, [part.label for part in parts])
            self._nodes[node] = _Node(node)
        with suppress(RayError):
            self._nodes[node].inspect(parts, passed_s, longest_gap_s)
            if self._nodes[node].waited_s < max(self._timeout_s, 60):
                return
        ray.kill(self._nodes.pop(node).inspector)

    def _act(self, part: _Part, verdict: Verdict) -> None:
        """Kill a part if the verdict says so, and warn once of each verdict."""
        if not part.process or part.process.node not in self._nodes:
            return
        if verdict.replace:
            self._nodes[part.process.node].inspector.kill.remote(part.suspect)
        if part.announced and (part.announced.replace or part.announced == verdict):
            return
        part.announced = verdict
        outcome = "it is killed"
        if not verdict.replace:
            outcome = f"it is replaced if that lasts {PATIENCE * self._timeout_s:g} s (see run.hang_timeout_s)"
        log.warning(
            "%s on %s has not answered for %.0f s, and %s; %s",
            part.label,
            part.process.host,
            part.silence.silent_s,
            verdict.symptom,
            outcome,
        )
