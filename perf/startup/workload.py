"""The commands that are timed, and the copies of the code that run them."""

import compileall
import os
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.chat_server import running_chat_server
from tests.support.paths import ROOT

KEY = "dummy"
ROLLOUTS = 8
"""How many every case must have scored."""
_ANSWER = {
    "choices": [{"message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 100, "completion_tokens": 2},
}
_REWARD = "def score(attempt):\n    return int(attempt.final_message != '' and len(attempt.final_message) % 2 == 0)\n"
"""A coin toss for a random model, so that the step has a gradient."""
_RECIPE = """
model: {model}
steps: 1
tasks: {{source: "shell:train", limit: 4}}
verifier: {folder}/parity.py:score
harness: {{name: shell, profile: brief, max_turns: 2}}
sampling: {{max_tokens: 8}}
algorithm: {{group_size: 4, groups_per_step: 2}}
learner: {{lr: 1e-3}}
rollouts: {{concurrency: 8}}
"""


@dataclass(frozen=True)
class Case:
    """One command, which is timed to its end or, with `stops_at_step`, until its first step has ended."""

    words: list[str]
    run_dir: str
    stops_at_step: bool = False


@contextmanager
def cases(folder: Path) -> Iterator[dict[str, Case]]:
    """Write the model and the recipe into a folder, and yield the cases, whose endpoint is up meanwhile."""
    from tests.support.models import save_model

    (folder / "parity.py").write_text(_REWARD)
    recipe = folder / "tiny.yaml"
    recipe.write_text(_RECIPE.format(model=save_model(folder / "tiny"), folder=folder))
    train = ["train", str(recipe), "ray.dashboard=false"]
    with running_chat_server(KEY, "scripted", lambda request: _ANSWER) as server:
        yield {
            "train": Case(train, "train", stops_at_step=True),
            "train_dashboard": Case(["train", str(recipe)], "dashboard", stops_at_step=True),
            "eval": Case(["eval", "tasks=shell:heldout", "tasks.limit=8", f"endpoint={server.url}"], "eval"),
            "finished": Case(train, "train"),
        }


def install(folder: Path, commit: str | None) -> dict[str, str]:
    """Copy a commit's packages, or the working tree's, into a folder, and return the environment that runs them."""
    package = folder / "clawtree"
    package.mkdir(parents=True)
    if commit:
        archive = _git("archive", commit, *_packages(_git("show", f"{commit}:pyproject.toml").decode()))
        subprocess.run(["tar", "-x", "-C", package], input=archive, check=True)
    else:
        packages = _packages((ROOT / "pyproject.toml").read_text())
        subprocess.run(["cp", "-r", *packages, package], cwd=ROOT, check=True)
    compileall.compile_dir(package, quiet=1)
    return os.environ | {"PYTHONPATH": str(folder), "CLAWTREE_ENDPOINT_KEY": KEY}


def command(case: Case) -> list[str]:
    return [
        sys.executable,
        "-P",
        "-c",
        "from clawtree.cli.main import main; main()",
        *case.words,
        f"run.dir={case.run_dir}",
    ]


def _packages(pyproject: str) -> list[str]:
    return list(tomllib.loads(pyproject)["tool"]["setuptools"]["package-dir"].values())


def _git(*words: str) -> bytes:
    return subprocess.run(["git", *words], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
