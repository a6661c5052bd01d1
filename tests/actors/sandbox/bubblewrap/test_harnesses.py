"""Each real harness in a live container on Debian, as the image's own user, for a user who has the fewest ids."""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from clawtree.actors.harness.catalogue import HARNESSES
from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.bench.tasks.sources import load_tasks
from clawtree.proxy.rendering.renderer import Renderer
from tests.support.debian import debian_layer
from tests.support.harnesses import SHELL_TOOLS, finish, shell_call
from tests.support.models import make_tokenizer
from tests.support.ordinary_user import USERS, ordinary_user
from tests.support.paths import ROOT
from tests.support.proxy import ScriptedEngine, scripted_backend
from tests.support.rollouts import run_rollout
from tests.support.rootless_suite import save_image

TASK = {
    "task.toml": 'version = "1.0"\n',
    "instruction.md": "Say who you are.",
    "environment/Dockerfile": "FROM {image}\nRUN useradd -m ada\nUSER ada\nWORKDIR /home/ada/work\n",
    "tests/test.sh": "#!/bin/bash\ngrep -cx ada /tmp/who > /logs/verifier/reward.txt\n",
}


async def run_every_harness(image):
    for name, text in TASK.items():
        Path("task", name).parent.mkdir(parents=True, exist_ok=True)
        Path("task", name).write_text(text.format(image=image))
    (task,) = load_tasks("task")
    renderer = Renderer(make_tokenizer())
    sandboxes = Bubblewrap(SandboxSettings())
    endings = {}
    for harness in SHELL_TOOLS:
        backend = scripted_backend(renderer, ScriptedEngine(shell_call(harness, "whoami > /tmp/who"), finish(harness)))
        rollout = await run_rollout(sandboxes, backend, task, 200_000, name=harness, profile="small")
        endings[harness] = (rollout.score, rollout.end)
        print(harness, rollout.score, rollout.end, rollout.detail, flush=True)
    await sandboxes.close()
    assert endings == dict.fromkeys(SHELL_TOOLS, (1, "finished"))


@pytest.mark.long
@pytest.mark.timeout(900)
def test_every_harness_runs_as_the_images_user():
    for harness in SHELL_TOOLS:
        HARNESSES[harness].install()
    with tempfile.TemporaryDirectory() as folder, ordinary_user(USERS[0]) as (prefix, home):
        os.chmod(folder, 0o755)
        image = save_image(Path(folder, "debian.tar"), [debian_layer()])
        subprocess.run([*prefix, f"PYTHONPATH={ROOT}", sys.executable, "-P", __file__, image], cwd=home, check=True)


if __name__ == "__main__":
    asyncio.run(run_every_harness(sys.argv[1]))
