"""Pulling, building and evicting without root, and in a container whose own root is an overlay."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.ordinary_user import UID, USERS, ordinary_user
from tests.support.paths import ROOT
from tests.support.registry import entry, layer, shell_layer

_BUILD = """
import asyncio, os, sys
from tests.support.images import built, images_for, printed, settings_for

async def main(base, folder, kind):
    settings = settings_for(kind, folder)
    dockerfile = f'''
        FROM {base} AS first
        RUN --mount=type=cache,target=/c mkdir -m 700 /c/d && touch /c/d/a && chown ada /c/d && rm /etc/group
        FROM first
        COPY --from=first /locked /copied
        USER ada
        WORKDIR /work
        RUN touch made
    '''
    script = "stat -c '%n %u %a' /locked/file /copied/file /work; ls /etc/group /gone 2> /dev/null || true"
    print(await printed(settings, built(dockerfile), script), end="")
    images = images_for(settings_for(kind, folder, cache_gb=1e-6))
    await images.acquire(built("FROM scratch"))
    await images.close()
    print(*os.listdir(images.cache.folder / "entries"))

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def build(registry):
    locked = {entry("locked", tarfile.DIRTYPE, mode=0): None, entry("locked/file", uid=7, mode=0): "", ".wh.gone": ""}
    base = registry.push("locked:1", [shell_layer(), layer({"gone": ""}), layer(locked)])

    def build(prefix, folder, kind="bubblewrap"):
        command = [*prefix, sys.executable, "-c", _BUILD, base, folder, kind]
        result = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
        assert result.stdout == "/locked/file 7 0\n/copied/file 7 0\n/work 1000 755\nscratch\n", result.stderr

    return build


@pytest.mark.parametrize(
    "user",
    [pytest.param(user, marks=pytest.mark.long if user == "subordinate" else pytest.mark.slow) for user in USERS],
)
def test_as_an_ordinary_user(build, user):
    with ordinary_user(user) as (prefix, home):
        build(prefix, home / "images")


@pytest.mark.long
def test_as_an_ordinary_user_of_docker(build, engine):
    if os.geteuid() == 0:  # The engine is the tests' own.
        socket = Path(engine.removeprefix("unix://"))
        socket.parent.chmod(0o711)
        os.chown(socket, UID, -1)
    with ordinary_user(USERS[0]) as (prefix, home):
        build([*prefix, "env", f"DOCKER_HOST={engine}"], home / "images", "docker")


@pytest.mark.long
def test_on_a_disk_that_is_itself_an_overlay(build, tmp_path):
    for name in ("lower", "upper", "work", "merged"):
        (tmp_path / name).mkdir()
    mount = 'cd "$0"; mount -t overlay none -o lowerdir=lower,upperdir=upper,workdir=work merged; exec "$@"'
    prefix = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []), "sh", "-ec", mount, tmp_path]
    build([*prefix, "env", f"TMPDIR={tmp_path}/merged"], tmp_path / "merged/images")
