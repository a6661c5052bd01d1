import pytest

from clawtree.actors.sandbox.bubblewrap import kind as bubblewrap
from clawtree.actors.sandbox.selection import choose_kind, require_kind
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import InputError


@pytest.mark.parametrize(
    ("settings", "needs", "kind"),
    [
        ({}, {"mcp": "a"}, "bubblewrap"),
        ({"network": True}, {}, "bubblewrap"),
        ({"name": "Docker"}, {}, "docker"),
        ({"image": "debian"}, {}, "docker"),
        ({"cpus": 1}, {}, "docker"),
        ({}, {"image": "a"}, "docker"),
        ({"network": True}, {"network": "a"}, "docker"),
    ],
)
async def test_the_kind_follows_what_the_run_needs(settings, needs, kind):
    assert await choose_kind(SandboxSettings(**settings), needs) == kind


async def test_what_cannot_be_given_is_refused():
    with pytest.raises(InputError, match=r"tasks/a asks for a network.*sandbox\.network=true"):
        await choose_kind(SandboxSettings(), {"network": "tasks/a"})
    with pytest.raises(InputError, match="cannot provide the image of tasks/a; use sandbox=docker"):
        await choose_kind(SandboxSettings("bubblewrap"), {"image": "tasks/a"})


@pytest.mark.parametrize(("host", "message"), [("unix://{}/none", "no Docker engine"), ("tcp://127.0.0.1:1", "local")])
async def test_an_unusable_engine_is_named(monkeypatch, tmp_path, host, message):
    monkeypatch.setenv("DOCKER_HOST", host.format(tmp_path))
    with pytest.raises(InputError, match=message):
        await require_kind("docker")


async def test_an_optional_image_gives_way_to_bubblewrap_with_a_notice(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    needs = {"optional_image": "tasks/a"}
    for name in ("auto", "bubblewrap"):
        assert await choose_kind(SandboxSettings(name), needs) == "bubblewrap"
    assert caplog.text.count("tasks/a run on this machine's programs") == 2


@pytest.mark.slow
async def test_an_optional_image_gets_docker_where_that_works(api):
    assert await choose_kind(SandboxSettings(), {"optional_image": "tasks/a"}) == "docker"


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
