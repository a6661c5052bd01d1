import pytest

from clawtree.actors.runtime import temp_folders
from tests.support.images import images_for, settings_for
from tests.support.registry import running_registry, shell_layer, shown_to_engine


@pytest.fixture(scope="session")
def registry():
    with running_registry() as registry:
        yield registry


@pytest.fixture(scope="session")
def base(registry):
    return registry.push("base:1", [shell_layer()], Cmd=["bash"], Env=["FROM_BASE=yes"])


@pytest.fixture(scope="session")
def engine(registry, docker_host):
    with shown_to_engine(registry, docker_host):
        yield docker_host


@pytest.fixture(params=["bubblewrap", pytest.param("docker", marks=pytest.mark.long)])
def kind(request, monkeypatch):
    if request.param == "docker":
        monkeypatch.setenv("DOCKER_HOST", request.getfixturevalue("engine"))
    return request.param


@pytest.fixture
def folder(tmp_path):
    yield tmp_path / "images"
    temp_folders.remove(tmp_path / "images")


@pytest.fixture
def settings(kind, folder):
    return settings_for(kind, folder)


@pytest.fixture
async def open_images():
    opened = []

    def open_images(settings):
        opened.append(images_for(settings))
        return opened[-1]

    yield open_images
    for images in opened:
        await images.close()
