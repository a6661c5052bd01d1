import asyncio
import json
import socket
from contextlib import suppress
from functools import partial
from urllib.error import HTTPError
from urllib.request import BaseHandler, ProxyHandler, build_opener

import aiohttp
import pytest

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.harness.needs import Resources
from clawtree.actors.learner.plan import LearnerPlan
from clawtree.actors.learner.worker import LearnerWorker
from clawtree.actors.model_files.local import Compute
from clawtree.actors.rollout.admission import ResourceBudget
from clawtree.actors.rollout.gui.model import Model
from clawtree.actors.rollout.worker import RolloutWorker
from clawtree.actors.runtime.cluster import metrics_url, ray_cluster
from clawtree.actors.runtime.settings import RaySettings
from clawtree.actors.runtime.telemetry import sweeping
from clawtree.actors.runtime.telemetry.metrics import COUNTERS, GAUGES
from clawtree.actors.runtime.telemetry.status import MAX_CHARACTERS, TITLES_VARIABLE, one_line
from clawtree.bench.tasks.shell_families import ShellTasks
from clawtree.core.errors import InputError
from clawtree.core.records.outline import outline_of
from clawtree.core.storage.rollout_log import pack_rollout
from clawtree.proxy.sessions.session import Limits
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from tests.support.commands import wait_until
from tests.support.late_agents import LateAgents
from tests.support.monitoring import GRAFANA, queried_metrics
from tests.support.paths import ROOT
from tests.support.proxy import ScriptedEngine, running_proxy, scripted_backend
from tests.support.records import make_rollout


class Stalled(RolloutWorker):
    async def _roll_out(self, rollout, assignment):
        await asyncio.Event().wait()

    async def _check_actors(self): ...


async def test_a_worker_sums_up_2000_rollouts_in_one_line():
    worker, task = Stalled(None), ShellTasks("train")[0]
    names = ["a"] * 1000 + ["b"] * 600 + ["c"] * 399 + ["d"]
    assignments = (Assignment(task, name, "train", 0, 0, 3 + n % 2, 0) for n, name in enumerate(names))
    running = asyncio.gather(*map(worker.run, assignments), return_exceptions=True)
    await asyncio.sleep(0)
    assert worker.status_line() == f"policy 3 to 4 | 1000 a, 600 b, 399 c, ... | oldest: {task.id}, starting"
    running.cancel()
    await asyncio.wait([running])
    assert running.exception() and worker.status_line() == "idle"


class Talking(Stalled):
    async def _roll_out(self, rollout, assignment):
        lease = await self._open_session(rollout, 0, Limits(5))
        async with aiohttp.ClientSession() as client:
            for text in "ab":
                await Model(client, lease).reply([{"role": "user", "content": text}])
        await super()._roll_out(rollout, assignment)


async def test_a_worker_learns_its_oldest_rollouts_turn_from_the_proxy(renderer, tmp_path, monkeypatch):
    monkeypatch.setattr("clawtree.actors.rollout.worker.EVERY_S", 0.02)
    buffer, tasks = RolloutBuffer(tmp_path, {"h": 1}, 0, 0), ShellTasks("train")
    async with running_proxy(scripted_backend(renderer, ScriptedEngine("A.", "B.")), 3600) as proxy:
        worker = Talking(proxy.admin)
        jobs = asyncio.gather(
            buffer.evaluate(tasks, 1, 7), worker.work(buffer, ResourceBudget(1, Resources(1, 1), {}), "w")
        )
        async with asyncio.timeout(60):
            while worker.status_line() != f"policy 7 | 1 h | oldest: {tasks[0].id}, turn 2":
                await asyncio.sleep(0.01)
        jobs.cancel()
        with suppress(asyncio.CancelledError):
            await jobs
    await buffer.close()


async def test_the_buffer_counts_faults_by_boundary(tmp_path):
    buffer = RolloutBuffer(tmp_path, {"h": 1}, 0, 0)
    for rollout in (make_rollout(fault="judge"), make_rollout(fault="judge"), make_rollout(score=1)):
        await buffer.store(outline_of(rollout), pack_rollout(rollout))
    await buffer.close()
    faults = {each.labels["boundary"]: each.value for each in buffer.readings() if each.name == "faults"}
    assert (faults["judge"], faults["sandbox"]) == (2, 0)
    assert buffer.status_line() == "0 queued | 0 running | 0 ready | 1 scored | 2 faulted"


async def test_a_learner_worker_shows_its_policy_once_it_has_the_model(tiny_model, tmp_path):
    compute = Compute("cpu", "float32", 0)
    rank = LearnerWorker(
        LearnerPlan(str(tiny_model), AlgorithmSettings(), LearnerSettings(), 1, 0, compute, tmp_path, None)
    )
    assert rank.status_line().startswith("loading the model | ")
    await rank.start(None)
    assert rank.status_line().startswith("policy 0 | ") and rank.status_line().endswith("on cpu")


class Scrapes(BaseHandler):
    """Notes the requests that pass through an opener, and the statuses of their answers."""

    def __init__(self):
        self.paths = []
        self.statuses = []

    def http_request(self, request):
        self.paths.append(request.selector)
        return request

    def http_response(self, request, response):
        self.statuses.append(response.status)
        return response


@pytest.mark.slow
def test_the_node_is_scraped_again_and_again_while_titles_change(tmp_path, monkeypatch):
    scrapes = Scrapes()
    agents = LateAgents(tmp_path, monkeypatch)
    monkeypatch.setenv(TITLES_VARIABLE, "1")
    monkeypatch.setattr(sweeping, "SWEEP_EVERY_S", 0.1)
    monkeypatch.setattr(sweeping, "build_opener", partial(build_opener, scrapes))
    with ray_cluster(RaySettings(dashboard=False)), sweeping.sweeping_old_titles():
        wait_until(lambda: len(scrapes.paths) >= 2)
        assert not scrapes.statuses
        agents.release()
        wait_until(lambda: len(scrapes.statuses) >= 2)
        assert (set(scrapes.paths), set(scrapes.statuses)) == ({"/metrics"}, {200})
        with pytest.raises(HTTPError, match="401"):  # Without the token.
            build_opener(ProxyHandler({})).open(metrics_url(), timeout=120)


def test_a_tasks_id_cannot_break_the_line():
    assert one_line("a\nb\x00\x1b[2J\ud800é") == "a b  [2J é"
    assert len(one_line("x" * 10_000)) == MAX_CHARACTERS


def test_grafana_and_the_manual_have_every_metric():
    names = {*GAUGES, *(f"{name}_total" for name in COUNTERS)}
    assert queried_metrics() == {f"ray_clawtree_{name}" for name in names}
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert not [name for name in names if f"`{name}`" not in manual]
    panels = json.loads(GRAFANA.read_text())["panels"]
    assert len({(panel["gridPos"]["x"], panel["gridPos"]["y"]) for panel in panels}) == len(panels)


def test_a_metrics_port_that_cannot_be_used_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = RaySettings(metrics_port=taken.getsockname()[1])
        with pytest.raises(InputError, match="already in use"), ray_cluster(settings):
            pass
    with pytest.raises(InputError, match="out of range"):
        RaySettings(metrics_port=70_000)
    with pytest.raises(InputError, match="running cluster"):
        RaySettings(address="auto", metrics_port=9000)
