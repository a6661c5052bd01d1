"""Training on Harbor's tasks, each with an image of its own, as an ordinary user who has no Docker."""

import json
import shutil
import subprocess

import pytest

from clawtree.actors.harness.catalogue import HARNESSES
from clawtree.api import read_rollouts
from tests.support.commands import CLAWTREE, metrics, run_json
from tests.support.debian import debian_layer
from tests.support.ordinary_user import USERS, ordinary_user
from tests.support.registry import running_registry

DOCKERFILE = """FROM {base}
RUN useradd -m {name} && echo {name} > /etc/task && chown {name} /etc/task
WORKDIR /app
ENTRYPOINT ["sh", "-c", "sleep 1234 & echo $! > /run/server; exec \\"$@\\"", "--"]
"""
# The tiny model solves nothing. In the right image, with its server still up, an attempt scores 0.5 or 1 by chance.
TEST = """#!/bin/bash
set -e
[ "$(cat /etc/task) $(stat -c %U /etc/task)" = "{name} {name}" ]
kill -0 "$(cat /run/server)"
if [ ! -e ~/.claude.json ]; then echo 0; elif ((RANDOM % 2)); then echo 1; else echo 0.5; fi > /logs/verifier/reward.txt
"""
RECIPE = """
model: model
steps: 2
tasks: {source: tasks}
harness: {name: claude-code, max_turns: 2}
sampling: {max_tokens: 8}
algorithm: {group_size: 8, groups_per_step: 2}
learner: {lr: 1e-3}
rollouts: {concurrency: 4}
sandbox: {network_allow: [127.0.0.1]}
ray: {dashboard: false}
"""


def write_tasks(folder, base):
    for name in ("ada", "bob"):
        files = {
            "task.toml": 'version = "1.0"\n[environment]\nallow_internet = false\n',
            "instruction.md": f"Greet {name}.",
            "environment/Dockerfile": DOCKERFILE.format(base=base, name=name),
            "tests/test.sh": TEST.format(name=name),
        }
        for path, text in files.items():
            (folder / name / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / name / path).write_text(text)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_two_steps_through_claude_code(tiny_model):
    HARNESSES["claude-code"].install()
    with running_registry() as registry, ordinary_user(USERS[0]) as (prefix, home):
        write_tasks(home / "tasks", registry.push("debian:12", [debian_layer()]))
        shutil.copytree(tiny_model, home / "model")
        (home / "tiny.yaml").write_text(RECIPE)
        subprocess.run(["chown", "-hR", f"--reference={home}", home], check=True)
        nowhere = "DOCKER_HOST=unix:///nonexistent"
        summary = run_json(home, *prefix[1:], nowhere, CLAWTREE, "train", "tiny.yaml", program=prefix[0])

        run = home / "runs/tiny"
        assert (summary["steps"], summary["faulted"]) == (2, 0), json.dumps(summary)
        assert "name: bubblewrap" in (run / "config.yaml").read_text()
        assert {rollout.score for rollout in read_rollouts(run)} == {0.5, 1}
        assert all(line["grad_norm"] > 0 for line in metrics(run))
