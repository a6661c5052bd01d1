"""Whole runs of a tiny model: from a real Jupyter kernel, and along the how-to for branching."""

import json
import os

import pytest
from jupyter_client.manager import start_new_kernel
from safetensors.numpy import load_file

from clawtree.api import load_settings
from tests.support.commands import guarded_environment, metrics
from tests.support.manual import follow

pytestmark = pytest.mark.long
CELL = """
from clawtree.api import train

def reward(attempt):
    return sum(attempt.final_message.encode()) % attempt.metadata["modulus"]

rows = [{"prompt": f"Say {n}.", "modulus": 2} for n in range(12)]
seen = []
settings = {"model": MODEL, "steps": 2, "sampling.max_tokens": 4, "algorithm.groups_per_step": 1,
            "rollouts.probe_tasks": False, "ray.dashboard": False, "run": {"dir": "run", "eval_every": 1}}
summary = train(settings, tasks=rows[:8], heldout=rows[8:], verifier=reward, on_step=seen.append)
open("seen.json", "w").write(json.dumps(seen))
"""


def test_a_notebook_trains_on_its_own_rows_and_reward_under_a_progress_bar(tmp_path, tiny_model):
    outputs = []
    env = os.environ | guarded_environment(tmp_path / "outside.txt")
    manager, kernel = start_new_kernel(cwd=str(tmp_path), env=env)
    try:
        code = f"import json\nMODEL = {str(tiny_model)!r}\n{CELL}"
        reply = kernel.execute_interactive(code, output_hook=outputs.append, timeout=600)["content"]
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel()
    assert reply["status"] == "ok", "\n".join(reply["traceback"])
    assert not (tmp_path / "outside.txt").exists()
    seen = json.loads((tmp_path / "seen.json").read_text())
    assert seen == metrics(tmp_path / "run")
    assert [(line["step"], "heldout" in line) for line in seen] == [(1, True), (2, True)]
    assert any(0 < line["reward"] < 1 for line in seen)
    shown = [each for each in outputs if each["msg_type"].endswith("display_data")]
    assert [each["msg_type"] for each in shown].count("display_data") == 1
    bars = [each["content"]["data"]["text/html"] for each in shown]
    assert any('value="1" max="2"' in bar and "step 2/2" in bar for bar in bars)
    assert bars[-1] == '<progress value="2" max="2"></progress> finished'


def test_the_how_to_branches_a_run_with_its_optimiser(tmp_path, tiny_model):
    """The page's commands run as written, on a smaller recipe than its own."""
    follow("docs/how-to/branching.md", tmp_path, "1.")
    assert load_settings(tmp_path / "base.yaml").steps == 2
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps({"prompt": f"Say {n}."}) + "\n" for n in range(16)))
    (tmp_path / "coin.py").write_text("def score(attempt):\n    return sum(attempt.final_message.encode()) % 2\n")
    recipe = {"model": str(tiny_model), "tasks": "rows.jsonl", "tasks.heldout_fraction": 0.25, "steps": 2}
    recipe |= {"verifier": "coin.py:score", "rollouts.probe_tasks": False, "sampling.max_tokens": 4}
    recipe |= {"algorithm.groups_per_step": 2, "run.checkpoint_every": 1, "ray.dashboard": False}
    (tmp_path / "base.yaml").write_text(json.dumps(recipe))
    printed = follow("docs/how-to/branching.md", tmp_path, "2.", "3.")

    base = metrics(tmp_path / "runs/base")
    branch = metrics(tmp_path / "runs/faster")
    assert branch[0] == base[0] and [line["step"] for line in branch] == [1, 2]
    (state,) = (tmp_path / "runs/faster/checkpoints/step-000002").glob("optimi*.safetensors")
    assert {float(value) for name, value in load_file(state).items() if name.endswith("/step")} == {2}
    assert ["runs/faster@2", "0.0001"] in [line.split() for line in printed.splitlines()]
