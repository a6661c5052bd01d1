import os
import subprocess
import sys
from dataclasses import replace

import pytest

from clawtree.actors.sandbox.bubblewrap import kind as bubblewrap
from clawtree.actors.sandbox.docker import kind as docker
from clawtree.actors.sandbox.selection import choose_kind, require_kind
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import InputError, require


@pytest.mark.parametrize(
    ("settings", "needs", "kind"),
    [
        ({}, {"mcp": "a"}, "bubblewrap"),
        ({"network": True}, {}, "bubblewrap"),
        ({"name": "Docker"}, {}, "docker"),
        ({"image": "debian", "cpus": 1}, {}, "bubblewrap"),
        ({"network": True}, {"image": "a", "live": "a", "service": "a", "network": "a"}, "bubblewrap"),
        ({"network": False}, {"network": "a"}, "bubblewrap"),
    ],
)
async def test_the_kind_follows_what_the_run_needs(settings, needs, kind):
    assert await choose_kind(SandboxSettings(**settings), needs) == kind


async def test_a_task_that_asks_for_a_network_needs_the_users_word():
    with pytest.raises(InputError, match=r"tasks/a asks for a network.*sandbox\.network=true.*sandbox\.network=false"):
        await choose_kind(SandboxSettings(), {"network": "tasks/a"})


@pytest.mark.parametrize(("host", "message"), [("unix://{}/none", "no Docker engine"), ("tcp://127.0.0.1:1", "local")])
async def test_an_unusable_engine_is_named(monkeypatch, tmp_path, host, message):
    monkeypatch.setenv("DOCKER_HOST", host.format(tmp_path))
    with pytest.raises(InputError, match=message):
        await require_kind("docker")


@pytest.mark.slow
def test_images_go_to_docker_where_bubblewrap_cannot_run_them(docker_host):
    """The filter refuses `unshare`, which a live container needs and bubblewrap itself does not."""
    code = """if True:
        import asyncio
        from clawtree.actors.sandbox.selection import *
        async def main():
            print(await choose_kind(SandboxSettings(), {"live": "a"}))
            await require_kind("bubblewrap", {"live": "a"})
        asyncio.run(main())"""
    refusal = "import pyseccomp as s; f = s.SyscallFilter(s.ALLOW); f.add_rule(s.ERRNO(1), 'unshare'); f.load()\n"
    env = os.environ | {"DOCKER_HOST": docker_host}
    result = subprocess.run(
        [sys.executable, "-c", refusal + code], env=env, capture_output=True, text=True, check=False
    )
    assert result.stdout == "docker\n"
    assert "new namespaces are refused" in result.stderr and "use sandbox=docker" in result.stderr


@pytest.mark.parametrize(("docker_works", "chosen"), [(True, "docker"), (False, "bubblewrap")])
async def test_a_kind_with_a_drawback_gives_way_to_one_that_works(monkeypatch, caplog, docker_works, chosen):
    async def check_docker():
        require(docker_works, "no engine")

    async def check_live():
        return ["Its users are emulated"]

    monkeypatch.setattr(bubblewrap, "KIND", replace(bubblewrap.KIND, check_live=check_live))
    monkeypatch.setattr(docker, "KIND", replace(docker.KIND, check=check_docker))
    assert await choose_kind(SandboxSettings(), {}) == "bubblewrap"
    assert await choose_kind(SandboxSettings(), {"live": "a"}) == chosen
    await require_kind(chosen, {"live": "a"})
    assert ("emulated" in caplog.text) != docker_works


async def test_only_a_probe_that_worked_is_remembered(monkeypatch):
    outcomes = [InputError("not yet"), None, InputError("probed again")]

    async def probe():
        if error := outcomes.pop(0):
            raise error

    monkeypatch.setattr(bubblewrap, "_working_programs", set())
    monkeypatch.setattr(bubblewrap, "_start_one", probe)
    with pytest.raises(InputError, match="not yet"):
        await require_kind("bubblewrap")
    await require_kind(await choose_kind(SandboxSettings(), {}))
