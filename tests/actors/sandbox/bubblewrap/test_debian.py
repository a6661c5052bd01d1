"""Debian's own package manager and servers, built into an image and run by users who have no daemon and no root."""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.sandboxing import Command, Environment, File
from tests.support.debian import SERVERS, debian_layer, repository_layer
from tests.support.ordinary_user import USERS, ordinary_user
from tests.support.paths import ROOT
from tests.support.rootless_suite import save_image

DOCKERFILE = """FROM {image}
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends {packages}
RUN useradd -m -s /bin/bash ada && echo 'ada ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/ada
"""
GET = "exec 3<>/dev/tcp/127.0.0.1/80; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; head -1 <&3 | cut -d' ' -f2"
KEYS = "ssh-keygen -q -N '' -f ~/.ssh/id_ed25519 -t ed25519 && cp ~/.ssh/id_ed25519.pub ~/.ssh/authorized_keys"
STEPS = [
    ("root", "stat -c %U:%G /home/ada /var/lib/postgresql /etc/shadow", "ada:ada postgres:postgres root:shadow"),
    ("root", "su ada -c 'id -un; sudo id -un'; runuser -u nobody whoami", "ada root nobody"),
    ("ada", "whoami; sudo whoami; sudo -u postgres whoami", "ada root postgres"),
    ("root", "service nginx start >&2", ""),
    ("ada", GET, "200"),
    ("root", "service postgresql start >&2", ""),
    ("root", "su postgres -c \"psql -Atc 'select current_user'\"", "postgres"),
    ("root", "service ssh start >&2", ""),
    ("ada", f"{KEYS} && ssh -o StrictHostKeyChecking=no localhost whoami", "ada"),
    ("root", "service postgresql restart >&2 && service nginx stop >&2 && apt-get remove -y sudo >&2", ""),
]


async def run_steps(image):
    sandboxes = Bubblewrap(SandboxSettings())
    dockerfile = File(DOCKERFILE.format(image=image, packages=" ".join(SERVERS)).encode())
    environment = Environment(build={"Dockerfile": dockerfile}, whole_root=True, variables={"SUDO_FORCE_REMOVE": "yes"})
    wrong = []
    try:
        sandbox_id = await sandboxes.create("/app", {}, environment)
        for user, script, expected in STEPS:
            result = await sandboxes.run(sandbox_id, Command(["bash", "-ec", script], user=user, timeout_s=120))
            if (result.code, result.stdout.split()) != (0, expected.split()):
                wrong.append(f"{script}: {result}")
    finally:
        await sandboxes.close()
    assert not wrong, "\n".join(wrong)


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("user", USERS)
def test_apt_su_sudo_and_servers_that_drop_root_work(user):
    with tempfile.TemporaryDirectory() as folder, ordinary_user(user) as (prefix, _):
        os.chmod(folder, 0o755)
        image = save_image(Path(folder, "debian.tar"), [debian_layer(), repository_layer()])
        subprocess.run([*prefix, f"PYTHONPATH={ROOT}", sys.executable, __file__, image], check=True)


if __name__ == "__main__":
    asyncio.run(run_steps(sys.argv[1]))
