"""Harbor tasks with their own images, which are built on a base image from a real registry."""

import pytest

from clawtree.actors.sandbox.kinds import load_kind
from tests.bench.formats.harbor.test_scoring import graded, task
from tests.bench.formats.samples import write
from tests.support.images import settings_for
from tests.support.registry import running_registry, shell_layer

pytestmark = pytest.mark.slow
COMPOSE = """
services:
  main:
    depends_on: {log: {condition: service_healthy}}
    volumes: ["spool:/spool"]
  log:
    image: BASE
    command: bash /spool/serve.sh
    volumes: ["spool:/spool", "./serve.sh:/spool/serve.sh"]
    healthcheck: {test: test -e /ready}
"""
SEPARATE = """
artifacts = [{source = "/kept", service = "log"}]
[verifier]
environment_mode = "separate"
collect = [{service = "log", command = "cp /spool/message /kept"}]
"""


@pytest.fixture(scope="module")
def base():
    with running_registry() as registry:
        yield registry.push("base:1", [shell_layer()])


@pytest.fixture
async def on_images(tmp_path_factory):
    sandboxes = load_kind("bubblewrap").open(settings_for("bubblewrap", tmp_path_factory.mktemp("images")), ())
    yield sandboxes
    await sandboxes.close()


async def scores(sandboxes, folder):
    return [(await graded(sandboxes, folder, solved)).score for solved in (False, True)]


async def test_the_images_user_entry_point_and_own_tests_hold(on_images, base, tmp_path):
    dockerfile = f"""FROM {base}
COPY <<END /tests/wanted
ada
END
WORKDIR /home/ada
USER ada
ENTRYPOINT ["bash", "-c", "touch started; exec \\"$@\\"", "--"]
"""
    test = "[[ $(< who) == $(< /tests/wanted) && -e started ]]"
    toml = '[environment.healthcheck]\ncommand = "test -e started"'
    task(tmp_path, f"test -s who && {test}", "whoami > who", toml, **{"environment/Dockerfile": dockerfile})
    assert await scores(on_images, tmp_path) == [0, 1]


async def test_a_separate_verifier_reads_what_a_side_service_has_seen(on_images, base, tmp_path):
    files = {
        "environment/Dockerfile": f"FROM {base}",
        "environment/docker-compose.yaml": COMPOSE.replace("BASE", base),
        "environment/serve.sh": "touch /ready; sleep 600",
        "tests/Dockerfile": f"FROM {base}\nCOPY --chmod=644 test.sh /tests/",
    }
    task(tmp_path, "[[ $(cat /kept) == hello ]]", "echo hello > /spool/message", SEPARATE, **files)
    assert await scores(on_images, tmp_path) == [0, 1]


async def test_a_start_up_without_a_health_check_is_waited_for(on_images, base, tmp_path):
    late = "bash -c 'sleep 0.5; for ((n = 0; n < 300000; n++)); do :; done; touch /spool/$0; sleep infinity'"
    services = {
        name: {"image": base, "command": f"{late} {name}".replace("$", "$$"), "volumes": ["spool:/spool"]}
        for name in ("main", "side")
    }
    task(tmp_path, "test -e seen", "ls /spool/main /spool/side && touch seen")
    write(tmp_path, {"environment/docker-compose.yaml": {"services": services}})
    assert (await graded(on_images, tmp_path)).score == 1
