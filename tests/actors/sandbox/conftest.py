from contextlib import closing
from dataclasses import replace

import docker
import pytest

from clawtree.actors.sandbox.docker.sandboxes import Docker
from clawtree.actors.sandbox.limits.limiter import writable_cgroups
from tests.support.commands import wait_until
from tests.support.docker import ON_DOCKER, containers


@pytest.fixture
def cgroups():
    parents = writable_cgroups()
    assert parents, "this test needs cgroups; `clawtree doctor` says how to get them"
    return parents


@pytest.fixture
def api(docker_host, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", docker_host)
    with closing(docker.APIClient(docker_host)) as api:
        yield api
        wait_until(lambda: not containers(api), 30)


@pytest.fixture
async def open_docker(api):
    opened = []

    def open_docker(**settings):
        opened.append(Docker(replace(ON_DOCKER, **settings)))
        return opened[-1]

    yield open_docker
    for sandboxes in opened:
        await sandboxes.close()
