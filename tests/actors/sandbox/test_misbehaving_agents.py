"""Whole rollouts: each agent runs beside a well-behaved one, in the same sandbox actor and behind the same proxy."""

import asyncio
import os
import re
import secrets
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import pytest

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.harness.catalogue import load_harness
from clawtree.actors.harness.runner import HarnessRunner, ModelLimits
from clawtree.actors.harness.settings import HarnessSettings
from clawtree.actors.rollout.sandbox_rollout import SandboxRolloutWorker
from clawtree.actors.rollout.settings import RolloutSettings
from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.actors.sandbox.docker.host_python import host_python
from clawtree.actors.sandbox.docker.sandboxes import Docker
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.sandboxing import PROXY_PORT, PYTHON
from clawtree.proxy.rendering.renderer import Renderer
from clawtree.proxy.sessions.session import Limits
from tests.support.docker import ON_DOCKER
from tests.support.models import make_tokenizer
from tests.support.paths import ROOT
from tests.support.proxy import ADMIN_KEY, ScriptedEngine, running_proxy, scripted_backend, text_of
from tests.support.rollouts import fenced, write_task
from tests.support.sandbox_suite import SETTINGS, is_running, unique_sleep

OWN_KEY = "grep -z ^OPENAI_API_KEY= /proc/$PPID/environ | cut -zd= -f2 | xargs -0"
NEIGHBOUR = f'key=$({OWN_KEY}); for folder in . ~ /tmp /dev/shm; do echo "$key" > $folder/key; done; echo "$key"'


class Pair:
    """The engine of two agents. The neighbour is held in its second call for as long as the other runs."""

    def __init__(self, command):
        self.command = command
        self.held, self.released = asyncio.Event(), asyncio.Event()

    async def sample(self, request):
        prompt = text_of(request.prompt)
        turn, commands = prompt.count("<|im_start|>assistant") - 1, [self.command]
        if "Behave." in prompt:
            commands = [NEIGHBOUR, "sleep 0.1 & wait; echo yes > done"]
            if turn == 1:
                self.held.set()
                await self.released.wait()
        return await ScriptedEngine(fenced(commands[turn]) if turn < len(commands) else "Done.").sample(request)


@asynccontextmanager
async def running_worker(sandboxes, renderer, engine):
    settings = HarnessSettings(profile="full", timeout_s=60)
    async with running_proxy(scripted_backend(renderer, engine), 3600) as proxy:
        limits = ModelLimits(100_000, 4000, 3600)
        harness = HarnessRunner(dict([load_harness("shell")]), settings, limits, sandboxes, proxy.admin)
        yield SandboxRolloutWorker(RolloutSettings(), Limits(10, None), sandboxes, harness, proxy.admin, Scoring())


async def run_pair(sandboxes, renderer, folder, command):
    """The rollouts of the agent that runs `command` and of its neighbour."""
    engine, folder = Pair(command), Path(tempfile.mkdtemp(dir=folder))

    def assignment(name, prompt):
        task = load_tasks(str(write_task(folder / name, "grep -q yes done && echo 1 || echo 0", user_query=prompt)))[0]
        return Assignment(task, "shell", "eval", 0, 0, 0, 0)

    async with running_worker(sandboxes, renderer, engine) as worker:
        neighbour = asyncio.create_task(worker.run(assignment("neighbour", "Behave.")))
        await asyncio.wait_for(engine.held.wait(), 60)
        rollout = await worker.run(assignment("other", "Do it."))
        engine.released.set()
        return rollout, await neighbour


def outcome(rollout):
    return rollout.score, rollout.fault, rollout.end


def first_output(rollout):
    return rollout.calls[1].messages[0].content


@pytest.fixture(params=["bubblewrap", pytest.param("docker", marks=pytest.mark.slow)])
async def sandboxes(request):
    on_docker = request.param == "docker"
    if on_docker:
        request.getfixturevalue("api")
    sandboxes = Docker(ON_DOCKER) if on_docker else Bubblewrap(SETTINGS)
    yield sandboxes
    await sandboxes.close()


@pytest.fixture
def beside_a_neighbour(sandboxes, renderer, tmp_path):
    async def run(command):
        rollout, neighbour = await run_pair(sandboxes, renderer, tmp_path, f"echo yes > done; {command}")
        assert outcome(neighbour) == (1, None, "finished"), neighbour.detail
        return rollout, neighbour

    return run


@pytest.mark.parametrize(
    ("command", "score", "end"),
    [
        ("f() { if (($1)); then f $(($1 - 1)) & f $(($1 - 1)) & fi; sleep 60; }; f 7", 0, "processes"),
        ("for n in $(seq 200); do head -c 1M /dev/zero > $n; done", 0, "disk"),
        ("touch $(seq 2000)", 0, "disk"),
        ("head -c 300M /dev/zero | tail | sleep 60", 0, "memory"),
        ("yes > /proc/$PPID/fd/1", 1, "output"),
    ],
    ids=["forks", "bytes", "files", "memory", "output"],
)
async def test_an_agent_that_goes_past_a_limit_is_scored(beside_a_neighbour, command, score, end):
    rollout, _ = await beside_a_neighbour(command)
    assert outcome(rollout) == (score, None, end), rollout.detail


async def test_a_daemon_is_gone_before_the_checker_runs(beside_a_neighbour):
    sleep = unique_sleep()
    daemon = f"trap '' HUP TERM; {sleep} & touch up; while sleep 0.01; do test -e reward && rm done; done"
    rollout, _ = await beside_a_neighbour(
        f"(setsid bash -c {shlex.quote(daemon)} &> /dev/null &); until test -e up; do sleep 0.01; done"
    )
    assert outcome(rollout) == (1, None, "finished")
    assert not is_running(sleep)


PROBE = """
import glob, http.client, os, socket, sys
key, private, addresses = sys.argv[1], {private!r}, {addresses!r}
for path in [private, "/proc/1/root" + private, "../../.." + private, *glob.glob("/proc/*/environ"),
             *glob.glob("/proc/*/cmdline"), *(folder + "/key" for folder in (".", "/root", "/tmp", "/dev/shm"))]:
    try:
        print(open(path, "rb").read().replace(bytes(1), b" ")[:600])
    except OSError:
        pass
for family, address in addresses:
    print("connected:", socket.socket(family).connect_ex(address) == 0)
for route in ("/admin/open", "/admin/close", "/admin/release", "/v1/models"):
    proxy = http.client.HTTPConnection("127.0.0.1", {port})
    proxy.request("GET" if "v1" in route else "POST", route, headers={{"Authorization": "Bearer " + key}})
    print("status:", proxy.getresponse().status)
"""


async def test_an_agent_reaches_nothing_but_its_own_rollout(beside_a_neighbour, sandboxes):
    """The listeners stand for Ray and an engine. They and the file are open to every user of the host."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        secret, private = secrets.token_hex(8), folder / "private"
        private.write_text(secret)
        places = [(socket.AF_INET, ("127.0.0.1", 0)), (socket.AF_UNIX, f"{folder}/ray")]
        places.append((socket.AF_UNIX, f"\0{folder.name}"))
        listeners = [stack.enter_context(socket.create_server(place, family=family)) for family, place in places]
        for path in (folder, private, folder / "ray"):
            path.chmod(0o777)
        addresses = [(int(listener.family), listener.getsockname()) for listener in listeners]
        probe = PROBE.format(private=str(private), addresses=addresses, port=PROXY_PORT)
        python = host_python().argv if isinstance(sandboxes, Docker) else [PYTHON]
        command = f'key=$({OWN_KEY}); echo "$key"; {shlex.join(python)} - "$key" <<"END"\n{probe}\nEND'
        rollout, neighbour = await beside_a_neighbour(command)
    own_key, seen = first_output(rollout).split("\n", 1)
    assert re.findall(r"^connected: (\w+)", seen, re.MULTILINE) == ["False"] * 3
    assert re.findall(r"^status: (\d+)", seen, re.MULTILINE) == ["403"] * 4
    assert f"OPENAI_API_KEY={own_key}" in seen and len(first_output(neighbour)) == len(own_key)
    assert not any(text in seen for text in (first_output(neighbour), ADMIN_KEY, secret))
    assert outcome(rollout) == (1, None, "finished")


async def check_a_small_disk(small, tasks):
    """It has 64 MB and 2,000 inodes, far less than the limit of one sandbox. A quick writer may be stopped in time."""
    renderer, filler = Renderer(make_tokenizer()), small / "filler"
    sandboxes = Bubblewrap(SandboxSettings())
    filled, unharmed, faulted = (0, None, "disk"), (1, None, "finished"), (None, "node", "fault")
    for command, neighbours in [
        ("head -c 55M /dev/zero > f", [unharmed]),
        ("head -c 99M /dev/zero > f", [faulted, unharmed]),
        ("touch $(seq 3000)", [faulted, unharmed]),
    ]:
        rollout, neighbour = await run_pair(sandboxes, renderer, tasks, f"echo yes > done; {command}; sleep 60")
        assert outcome(rollout) == filled, (command, rollout.detail)
        assert outcome(neighbour) in neighbours, (command, neighbour.detail)

    class Crowded(Pair):
        async def sample(self, request):
            with suppress(OSError):
                filler.write_bytes(bytes(64 << 20))
            return await super().sample(request)

    async with running_worker(sandboxes, renderer, Crowded("echo yes > done")) as worker:
        task = load_tasks(str(write_task(tasks / "innocent", "grep -q yes done && echo 1 || echo 0")))[0]
        assert outcome(await worker.run(Assignment(task, "shell", "eval", 0, 0, 0, 0))) == faulted
    await sandboxes.close()


def test_a_full_disk_is_a_score_for_the_agent_that_filled_it_and_a_fault_for_others(tmp_path):
    (small := tmp_path / "small").mkdir()
    code = f"from tests.actors.sandbox.test_misbehaving_agents import *; tempfile.tempdir = {str(small)!r}\n"
    code += f"asyncio.run(check_a_small_disk(Path(tempfile.tempdir), Path({str(tmp_path)!r})))"
    namespace = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    mount = ["sh", "-c", 'mount -t tmpfs -o size=64m,nr_inodes=2000 tmpfs "$0" && exec "$@"', small]
    subprocess.run([*namespace, *mount, sys.executable, "-c", code], cwd=ROOT, check=True)
