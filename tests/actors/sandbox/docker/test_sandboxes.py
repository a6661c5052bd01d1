"""The shared checks and what only Docker does, on a real engine."""

import asyncio
import subprocess
import sys
import time

import pytest

from clawtree.actors.sandbox.docker.containers import Containers
from clawtree.actors.sandbox.docker.daemon import EXPIRY_LABEL
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import PATH, PYTHON, Command, Environment, File
from tests.support.commands import wait_until
from tests.support.docker import IMAGE, containers
from tests.support.harnesses import assert_exact, call
from tests.support.paths import ROOT
from tests.support.proxy import ScriptedEngine, scripted_backend
from tests.support.rollouts import fenced, run_rollout, write_task
from tests.support.sandbox_suite import CHECKS, WORKDIR, bash, is_running, unique_sleep

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("check", CHECKS)
async def test_sandbox(open_docker, check):
    await check(open_docker())


async def test_the_first_process_is_out_of_the_agents_reach(open_docker):
    result = await bash(open_docker(), "ls /proc/self/fd | xargs; ls /proc/1/fd || echo no; kill -INT 1; sleep 0.2")
    assert (result.code, result.stdout) == (0, "0 1 2 3\nno\n")
    sandboxes = open_docker()
    limit = Command([PYTHON, "-c", "import resource; resource.prlimit(1, resource.RLIMIT_CPU, (0, 0))"])
    assert "PermissionError" in (await sandboxes.run(await sandboxes.create(WORKDIR, {}), limit)).stderr
    assert (await bash(sandboxes, "cat /proc/self/oom_score_adj")).stdout == "1000\n"


async def test_the_wait_for_a_container_is_not_the_agents_time(open_docker, renderer, tmp_path, monkeypatch):
    start = Containers._start
    monkeypatch.setattr(Containers, "_start", lambda *arguments: time.sleep(4) or start(*arguments))
    backend = scripted_backend(renderer, ScriptedEngine(fenced("touch done"), "Done."))
    rollout = await run_rollout(open_docker(), backend, load_tasks(str(write_task(tmp_path)))[0], timeout_s=4)
    assert (rollout.score, rollout.end) == (1, "finished")


async def test_an_image_that_cannot_hold_a_sandbox_is_named(open_docker):
    sandboxes = open_docker()
    build = {"Dockerfile": File(f"FROM {IMAGE}\nVOLUME /root/.m2/repository".encode())}
    with pytest.raises(Fault, match="VOLUME /root/"):
        await bash(sandboxes, "true", await sandboxes.create(WORKDIR, {}, Environment(build=build)))
    (sandboxes._root / "containers/own/init/start.py").write_text("")
    with pytest.raises(Fault, match="ended as it started"):
        await bash(sandboxes, "true")


async def test_a_dockerfiles_variables_apply_and_its_entry_point_does_not(open_docker):
    lines = f'FROM {IMAGE}\nCOPY tool /opt/bin/\nRUN echo built > /note\nENV PATH=/opt/bin:{PATH}\nENTRYPOINT ["true"]'
    build = Environment(build={"Dockerfile": File(lines.encode()), "tool": File(b"#!/bin/sh\ncat /note", True)})
    sandboxes = open_docker()
    sandbox_id = await sandboxes.create(WORKDIR, {}, build)
    for env in ({}, {"PATH": f"/opt/node/bin:{PATH}"}):
        assert (await bash(sandboxes, "tool", sandbox_id, env=env)).stdout == "built\n"


async def test_an_image_that_cannot_be_had_is_a_fault(open_docker):
    broken = {"Dockerfile": File(f"FROM {IMAGE}\nRUN exit 7".encode())}
    with pytest.raises(Fault, match=r"Dockerfile could not be built.*7"):
        await open_docker().create(WORKDIR, {}, Environment(build=broken))
    with pytest.raises(Fault, match=r"127\.0\.0\.1:1/none could not be pulled"):
        await open_docker().create(WORKDIR, {}, Environment("127.0.0.1:1/none"))


async def test_cores_are_limited(open_docker):
    quota = "cat /sys/fs/cgroup/cpu.max || cat /sys/fs/cgroup/cpu/cpu.cfs_{quota,period}_us"
    assert (await bash(open_docker(cpus=0.5), quota)).stdout.split() == ["50000", "100000"]


async def test_the_key_is_unknown_to_docker_and_a_killed_container_is_a_fault(open_docker, api):
    sleep = unique_sleep()
    running = asyncio.create_task(bash(open_docker(), sleep, env={"KEY": "rollout-secret"}))
    await asyncio.to_thread(wait_until, lambda: is_running(sleep))
    (container,) = containers(api)
    assert "rollout-secret" not in str(api.inspect_container(container))
    api.kill(container)
    with pytest.raises(Fault, match="container was killed"):
        await running


def test_a_container_ends_with_its_owner_before_its_expiry(api):
    sleep = unique_sleep()
    code = "from tests.actors.sandbox.docker.test_sandboxes import *; from tests.support.docker import ON_DOCKER\n"
    code += "from clawtree.actors.sandbox.docker.sandboxes import Docker\n"
    code += f"asyncio.run(bash(Docker(ON_DOCKER), {sleep!r}))"
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT) as owner:
        wait_until(lambda: is_running(sleep))
        (container,) = containers(api)
        owner.kill()
    wait_until(lambda: not containers(api), 30)
    assert not is_running(sleep) and time.time() < int(container["Labels"][EXPIRY_LABEL])


async def test_only_expired_containers_that_never_started_are_swept(open_docker, api):
    past, future = ({EXPIRY_LABEL: str(int(time.time()) + offset)} for offset in (-1, 600))
    made = [api.create_container(IMAGE, "sleep 600", labels=labels)["Id"] for labels in (past, past, future, {})]
    api.start(made[1])
    await open_docker().create(WORKDIR, {})
    left = {container["Id"] for container in api.containers(all=True)} & set(made)
    for container in left:
        api.remove_container(container, force=True)
    assert left == set(made[1:])


@pytest.mark.parametrize(
    ("harness", "solve"), [("shell", fenced("cp in done")), ("claude-code", call("Bash", command="cp in done"))]
)
async def test_a_rollout(open_docker, renderer, tmp_path, harness, solve):
    (task,) = load_tasks(str(write_task(tmp_path, inputs={"in": ""})))
    engine = ScriptedEngine(solve, "Done. ")
    sandboxes = open_docker(memory_mb=2048, processes=256, file_mb=64, disk_mb=1024)
    rollout = await run_rollout(sandboxes, scripted_backend(renderer, engine), task, name=harness)
    assert (rollout.score, rollout.end, len(rollout.calls)) == (1, "finished", 2), rollout.detail
    assert_exact(rollout, engine)
