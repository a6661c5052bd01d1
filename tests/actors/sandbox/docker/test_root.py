"""Boxes that keep their whole root, as Harbor's tasks need, on a real engine."""

import os
import subprocess
import sys
import time

import pytest

from clawtree.actors.sandbox.docker.daemon import EXPIRY_LABEL, EXPIRY_S
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Environment, File
from tests.bench.formats.samples import harbor
from tests.support.commands import wait_until
from tests.support.docker import IMAGE, containers
from tests.support.harnesses import call
from tests.support.proxy import ScriptedEngine, scripted_backend
from tests.support.rollouts import run_rollout
from tests.support.sandbox_suite import bash, is_running, unique_sleep
from tests.support.scoring import verify

pytestmark = pytest.mark.slow
ROOT = Environment(whole_root=True)
DOCKERFILE = f"FROM {IMAGE}\nENV PLACE=/srv/work\nWORKDIR $PLACE\nRUN echo built > seed\n"
TEST = "[[ $(cat seed /etc/tool) == built*installed ]] && echo 1 > /logs/verifier/reward.txt"
TEST += " || echo 0 >> /logs/verifier/reward.txt"
OWNER = f"""
import asyncio
from clawtree.actors.sandbox.docker.sandboxes import Command, Docker, Environment, SandboxSettings

async def main():
    sandboxes = Docker(SandboxSettings(image="{IMAGE}"))
    sandbox_id = await sandboxes.create("/app", {{}}, Environment(whole_root=True))
    for _ in range(2):
        await sandboxes.run(sandbox_id, Command(["true"]))
    print("idle", flush=True)
    await asyncio.sleep(600)

asyncio.run(main())
"""


def snapshots(api):
    return api.images(all=True, filters={"label": EXPIRY_LABEL})


@pytest.fixture
def task(tmp_path):
    return load_tasks(str(harbor(tmp_path / "task", TEST, **{"environment/Dockerfile": DOCKERFILE})))[0]


async def test_the_root_outlives_a_command_and_nothing_outlives_the_box(open_docker, api, task):
    sandboxes, sleep = open_docker(), unique_sleep()
    sandbox_id = await sandboxes.create(task.workdir, {"given/a": File(b"a")}, task.environment)
    start = {"seed": File(b"built\n"), "given": None, "given/a": File(b"a")}
    assert await sandboxes.collect(sandbox_id, 100) == (start, [])
    first = f"""set -e; cat ~/hint; mkdir -p /tmp; echo 1 > /etc/tool; echo 2 > /tmp/t; chown 7 /tmp/t; kill -INT 1
        ln -s seed link; ln seed same; seq 99 > big; cat /proc/1/environ || echo " hidden"
        setsid {sleep} & sleep 0.2"""
    assert (await bash(sandboxes, first, sandbox_id, home={"hint": File(b"hello")})).stdout == "hello hidden\n"
    assert not is_running(sleep)
    made = {"link": File(b"seed", link=True), "same": File(b"built\n")}
    assert await sandboxes.collect(sandbox_id, 100) == (start | made, ["big"])
    result = await bash(
        sandboxes, "pwd; cat /etc/tool /tmp/t; stat -c %u /tmp/t; grep -c eth /proc/net/route", sandbox_id
    )
    assert result.stdout.split() == ["/srv/work", "1", "2", "7", "0"]
    assert (await bash(sandboxes, "head -c 300M /dev/zero | tail | sleep 30", sandbox_id)).limit == "memory"
    assert len(snapshots(api)) == 2
    await sandboxes.destroy(sandbox_id)
    assert (containers(api), snapshots(api)) == ([], [])


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        (
            "mkdir -p /tests /logs /mine; ln -s /mine /logs/verifier; echo 1 > /mine/reward.json; "
            "echo 'echo 1 > /logs/verifier/reward.txt' > /tests/test.sh",
            False,
        ),
        ("touch /tests", True),
    ],
)
async def test_what_an_agent_plants_earns_nothing_and_is_no_fault(open_docker, task, script, problem):
    sandboxes = open_docker()
    sandbox_id = await sandboxes.create(task.workdir, task.files, task.environment)
    assert (await bash(sandboxes, f"set -e; {script}", sandbox_id)).code == 0
    verdict = await verify(sandboxes, sandbox_id, task, [], 60)
    assert (verdict.score, bool(verdict.problem)) == (0, problem)


async def test_the_tests_get_the_images_tools_and_what_the_agent_installed(open_docker, tmp_path):
    test = "[[ $(mine) == installed ]] && ! grep -q wrong out && ! cat missing\n"
    test += "echo $(($? == 0)) > /logs/verifier/reward.txt"
    task = load_tasks(str(harbor(tmp_path, test)))[0]
    sandboxes = open_docker()
    sandbox_id = await sandboxes.create(task.workdir, task.files, task.environment)
    script = """set -e; echo right > out; mkdir -p /usr/local/bin; cd /usr/local/bin
        echo 'echo installed' > mine; chmod +x mine; cp /usr/bin/true cat; cp /usr/bin/true /usr/bin/grep"""
    assert (await bash(sandboxes, script, sandbox_id)).code == 0
    assert (await verify(sandboxes, sandbox_id, task, [], 60)).score == 1


@pytest.mark.parametrize("layer_is_readable", [True, False])
async def test_what_is_written_on_the_root_counts_as_disk(open_docker, monkeypatch, layer_is_readable):
    if not layer_is_readable:
        monkeypatch.setattr(os, "access", lambda *_: False)
    sandboxes = open_docker()
    sandbox_id = await sandboxes.create("/app", {f"given{n}": File(bytes(1 << 20)) for n in range(5)}, ROOT)
    assert (await bash(sandboxes, "cp given0 /etc", sandbox_id)).limit is None
    result = await bash(sandboxes, "for n in $(seq 200); do cp given0 /usr/$n; sleep 0.05; done; echo all", sandbox_id)
    assert (result.limit, result.stdout) == ("disk", "")


async def test_a_harbor_rollout(open_docker, renderer, task):
    engine = ScriptedEngine(call("Bash", command="echo installed > /etc/tool"), "Done. ")
    sandboxes = open_docker(memory_mb=2048, processes=256, file_mb=64, disk_mb=1024)
    rollout = await run_rollout(sandboxes, scripted_backend(renderer, engine), task, name="claude-code")
    assert (rollout.score, rollout.end) == (1, "finished"), rollout.detail


async def test_a_lost_root_is_a_fault_and_not_a_fresh_one(open_docker, api):
    sandboxes = open_docker(network=True)
    sandbox_id = await sandboxes.create("/app", {}, Environment(whole_root=True, wants_network=True))
    assert "eth0" in (await bash(sandboxes, "cat /proc/net/route", sandbox_id)).stdout
    api.remove_container(containers(api)[0], force=True)
    with pytest.raises(Fault):
        await sandboxes.collect(sandbox_id, 100)
    for _ in range(2):
        with pytest.raises(Fault):
            await bash(sandboxes, "true", sandbox_id)


async def test_an_idle_root_ends_with_its_owner_and_its_snapshot_expires(open_docker, api, monkeypatch):
    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE) as owner:
        try:
            assert owner.stdout.readline() == b"idle\n"
            assert len(containers(api)) == 1
        finally:
            owner.kill()
    wait_until(lambda: not containers(api), 30)
    await open_docker().create("/app", {}, ROOT)
    assert len(snapshots(api)) == 1
    later = time.time() + EXPIRY_S + 1
    monkeypatch.setattr(time, "time", lambda: later)
    await open_docker().create("/app", {}, ROOT)
    assert not snapshots(api)
