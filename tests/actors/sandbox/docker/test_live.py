"""Live containers, as Harbor's tasks need them, on a real engine."""

import glob
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from clawtree.actors.sandbox.docker.archives import unpack
from clawtree.actors.sandbox.docker.daemon import EXPIRY_LABEL, EXPIRY_S
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import PYTHON, Command, File, Startup
from tests.bench.formats.samples import harbor
from tests.support import live_suite as suite
from tests.support.commands import wait_until
from tests.support.debian import debian_layer, repository_layer
from tests.support.docker import IMAGE, containers
from tests.support.harnesses import call
from tests.support.live_suite import LIVE, live, printed
from tests.support.ordinary_user import UID, USERS, ordinary_user
from tests.support.paths import ROOT
from tests.support.proxy import ScriptedEngine, scripted_backend
from tests.support.rollouts import run_rollout
from tests.support.sandbox_suite import bash

pytestmark = pytest.mark.slow
IN_CI = [
    suite.check_the_root_and_its_processes_outlive_a_command,
    suite.check_root_has_dockers_capabilities,
    suite.check_the_tests_are_out_of_the_agents_reach,
    suite.check_a_checker_gets_the_images_tools_back,
    suite.check_services_start_in_order_and_share_volumes,
]
"""The checks that rest most on Docker. CI runs the others on bubblewrap alone."""
DOCKERFILE = f"FROM {IMAGE}\nENV PLACE=/srv/work\nWORKDIR $PLACE\nRUN echo built > seed\n"
TEST = "[[ $(cat seed /etc/tool) == built*installed ]] && echo 1 > /logs/verifier/reward.txt"
TEST += " || echo 0 >> /logs/verifier/reward.txt"
OWNER = f"""
import asyncio
from clawtree.actors.sandbox.docker.sandboxes import Docker, Environment, SandboxSettings, Startup

async def main():
    startup = Startup(entrypoint=["sleep", "600"], volumes={{"/data": "data"}})
    environment = Environment(whole_root=True, startup=startup, services={{"db": Environment(startup=startup)}})
    await Docker(SandboxSettings(image="{IMAGE}")).create("/app", {{}}, environment)
    print("idle", flush=True)
    await asyncio.sleep(600)

asyncio.run(main())
"""
MEMBER = """
import asyncio
from clawtree.actors.sandbox.docker.sandboxes import Docker
from tests.support import live_suite as suite
from tests.support.docker import ON_DOCKER

async def main():
    sandboxes = Docker(ON_DOCKER)
    await suite.check_services_start_in_order_and_share_volumes(sandboxes)
    await suite.check_a_light_tasks_service_shares_only_its_loopback(sandboxes)
    await suite.check_a_task_has_its_own_memory_and_outlives_a_killed_child(sandboxes)
    await suite.check_only_the_harness_calls_the_model(sandboxes)
    await sandboxes.close()

asyncio.run(main())
"""


def volumes(api):
    return api.volumes({"label": EXPIRY_LABEL})["Volumes"] or []


def built_from(*lines):
    return {"Dockerfile": File("\n".join([f"FROM {IMAGE}", *lines]).encode())}


@pytest.mark.parametrize(
    "check", [each if each in IN_CI else pytest.param(each, marks=pytest.mark.long) for each in suite.LIVE_CHECKS]
)
async def test_a_live_container(open_docker, api, check):
    sandboxes = open_docker()
    await check(sandboxes)
    await sandboxes.close()
    assert (containers(api), volumes(api)) == ([], [])


@pytest.mark.long
async def test_an_images_own_settings_hold(open_docker):
    build = built_from(
        "RUN mkdir -p /srv/data && echo kept > /srv/data/a && chmod 777 /srv",
        "RUN echo no.so > /etc/ld.so.preload",
        "VOLUME /srv/data",
        "ENV WHO=image LD_PRELOAD=none.so",
        "WORKDIR /srv",
        "USER 7",
        'ENTRYPOINT ["bash", "-c", "sleep 0.2; echo $0 $WHO $UID > started; sleep 600"]',
        'CMD ["argument"]',
        "HEALTHCHECK CMD [ -s started ]",
    )
    sandboxes = open_docker()
    sandbox_id = await live(sandboxes, build=build, image_workdir=True, startup=Startup())
    script = "cat started data/a /etc/ld.so.preload; echo $UID $LD_PRELOAD"
    assert await printed(sandboxes, script, sandbox_id) == ["argument", "image", "7", "kept", "no.so", "7", "none.so"]


async def test_process_1_loads_nothing_from_volumes_that_links_lead_over_its_files(open_docker):
    """Docker mounts the deepest paths last. Process 1 would end at once with this program, or with half a library."""
    deep = "/a/b/c/d/e/f/g/h"
    build = built_from(f"RUN mkdir -p {deep} && ln -s /opt/clawtree/init {deep}/init && ln -s /etc {deep}/etc")
    library = File(Path(glob.glob("/usr/lib/*/libz.so.1")[0]).read_bytes()[:4096])
    contents = {"init": {"start.py": File(b"")}, "etc": {"ld.so.preload": File(b"/etc/own.so"), "own.so": library}}
    startup = Startup(entrypoint=[], volumes={f"{deep}/{name}": name for name in contents})
    sandboxes = open_docker()
    sandbox_id = await live(sandboxes, build=build, startup=startup, volumes=contents)
    planted = {"/opt/clawtree/init/start.py": File(b""), "/etc/ld.so.preload": File(b"/etc/own.so")}
    assert await sandboxes.copy_out(sandbox_id, list(planted), 100) == (planted, [])


@pytest.mark.long
@pytest.mark.parametrize(("layer_is_readable", "folder"), [(False, "/usr"), (False, "/data"), (True, "/data")])
async def test_the_root_and_its_volumes_count_as_disk(open_docker, monkeypatch, layer_is_readable, folder):
    if not layer_is_readable:
        monkeypatch.setattr(os, "access", lambda *_: False)
    sandboxes = open_docker()
    sandbox_id = await live(sandboxes, startup=Startup(entrypoint=[], volumes={"/data": "data"}))
    script = f"for n in $(seq 600); do head -c 1M /dev/zero > {folder}/$n; sleep 0.05; done; echo all"
    result = await bash(sandboxes, script, sandbox_id)
    assert (result.limit, result.stdout) == ("disk", "")


async def test_an_agent_that_has_process_1_killed_for_memory_causes_no_fault(open_docker):
    sandboxes = open_docker()
    sandbox_id = await live(sandboxes)
    code = """if True:
        import os
        os.write(os.open("/proc/1/oom_score_adj", os.O_WRONLY), b"1000")
        os.execlp("bash", "bash", "-c", f"exec cat /dev/zero >&{os.memfd_create('held', 0)}")"""
    assert (await sandboxes.run(sandbox_id, Command([PYTHON, "-c", code]))).limit == "memory"
    assert await sandboxes.collect(sandbox_id, 100) == ({}, ["."])
    assert (await bash(sandboxes, "true", sandbox_id)).limit == "memory"


@pytest.mark.long
async def test_debians_sudo_and_sshd_work(open_docker, api):
    api.import_image_from_data(debian_layer(), "clawtree-test", "debian")
    sandboxes = open_docker(image="clawtree-test:debian", memory_mb=1024, disk_mb=1024)
    repository = unpack(iter([repository_layer()]), "/")
    sandbox_id = await live(sandboxes, startup=Startup(entrypoint=[], files=repository))
    script = """set -e; exec >&2; apt-get update; apt-get install -y --no-install-recommends sudo openssh-server
        useradd -m -s /bin/bash ada; echo 'ada ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/ada; service ssh start"""
    await printed(sandboxes, script, sandbox_id, timeout_s=600)
    script = """set -e; ssh-keygen -q -N '' -f ~/.ssh/id_ed25519 -t ed25519; cp ~/.ssh/{id_ed25519.pub,authorized_keys}
        ssh -o StrictHostKeyChecking=no localhost 'whoami; sudo whoami'; sudo cat /tests/a"""
    tests = {"/tests": {"a": File(b"seen")}}
    assert await printed(sandboxes, script, sandbox_id, user="ada", folders=tests) == ["ada", "root", "seen"]


async def test_a_harbor_rollout(open_docker, renderer, tmp_path):
    (task,) = load_tasks(str(harbor(tmp_path / "task", TEST, **{"environment/Dockerfile": DOCKERFILE})))
    engine = ScriptedEngine(call("Bash", command="echo installed > /etc/tool"), "Done. ")
    sandboxes = open_docker(memory_mb=2048, processes=256, file_mb=64, disk_mb=1024)
    rollout = await run_rollout(sandboxes, scripted_backend(renderer, engine), task, name="claude-code")
    assert (rollout.score, rollout.end) == (1, "finished"), rollout.detail


async def test_a_lost_container_is_a_fault_and_not_a_fresh_one(open_docker, api):
    sandboxes = open_docker()
    sandbox_id = await live(sandboxes)
    await printed(sandboxes, "true", sandbox_id)
    api.remove_container(containers(api)[0], force=True)
    with pytest.raises(Fault, match="container was killed"):
        await sandboxes.collect(sandbox_id, 100)
    with pytest.raises(Fault, match="container was killed"):
        await bash(sandboxes, "true", sandbox_id)


async def test_a_killed_owner_leaves_only_volumes_which_expire(open_docker, api, monkeypatch):
    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE) as owner:
        try:
            assert owner.stdout.readline() == b"idle\n"
            assert len(containers(api)) == 2
        finally:
            owner.kill()
        assert owner.stdout.read() == b""
    wait_until(lambda: not containers(api), 30)
    assert len(volumes(api)) == 1
    later = time.time() + EXPIRY_S + 1
    monkeypatch.setattr(time, "time", lambda: later)
    await open_docker().create("/app", {}, LIVE)
    assert not volumes(api)


@pytest.mark.long
def test_as_a_member_of_the_docker_group(api, docker_host):
    """Such a user can read neither the engine's folders nor the namespaces of its containers."""
    if os.geteuid() == 0:
        path = Path(docker_host.removeprefix("unix://"))
        path.parent.chmod(0o711)
        os.chown(path, -1, UID)
    with ordinary_user(USERS[0]) as (prefix, _):
        variables = [f"DOCKER_HOST={docker_host}", f"PYTHONPATH={ROOT}"]
        subprocess.run([*prefix, *variables, sys.executable, "-c", MEMBER], check=True)
