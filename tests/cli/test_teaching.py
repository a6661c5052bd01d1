"""The whole life cycle through a real harness, with a tiny model."""

import json

import pytest

from clawtree.actors.harness.catalogue import HARNESSES
from clawtree.api import read_rollouts
from clawtree.core.storage.checkpoints import list_checkpoints
from tests.support.commands import metrics, run_json, started
from tests.support.harnesses import SHELL_TOOLS
from tests.support.models import save_model
from tests.support.rollouts import COIN_CHECKER, write_task
from tests.support.tiers import long_except


@pytest.mark.slow
@pytest.mark.parametrize("harness", long_except(["claude-code", "openclaw"], "claude-code"))
def test_collect_fine_tune_and_one_rl_step(tmp_path, harness, shared_ray):
    HARNESSES[harness].install()
    write_task(tmp_path / "tasks/unsolved")
    (write_task(tmp_path / "tasks/solved") / "solution").mkdir()
    (tmp_path / "tasks/solved/solution/solve.sh").write_text("touch done\n")
    write_task(tmp_path / "coin", COIN_CHECKER)
    model = save_model(tmp_path / "model", max_position_embeddings=16384)
    common = [f"harness={harness}", "harness.max_turns=2", "run.checkpoint_every=2"]

    collected = run_json(
        tmp_path,
        "collect",
        *common,
        f"model={model}",
        "tasks=tasks",
        "collect.replay=true",
        "run.dir=c",
        ray=shared_ray,
    )
    assert (collected["scored"], collected["kept"], collected["faulted"]) == (1, 1, 0)
    chat = json.loads((tmp_path / "c/chats.jsonl").read_text())
    called = [call["function"]["name"] for turn in chat["messages"] for call in turn.get("tool_calls", [])]
    assert called == [SHELL_TOOLS[harness][0]]

    words = ["sft", *common, f"model={model}", "sft.data=c", "sft.lr=3e-3", "run.dir=s"]
    with started(tmp_path, *words, "sft.epochs=1000", ray=shared_ray) as running:
        running.wait_until(lambda: len(metrics(tmp_path / "s")) >= 1)
        assert running.press_ctrl_c() == 130, running.errors
    before = metrics(tmp_path / "s")
    tuned = run_json(tmp_path, *words, f"sft.epochs={len(before) + 1}", ray=shared_ray)
    *same, last = metrics(tmp_path / "s")
    assert (same, last["step"], list_checkpoints(tmp_path / "s")[-1].step) == (before, tuned["steps"], len(before) + 1)
    assert tuned["loss"] == last["loss"] < before[0]["loss"]

    one_step = ["steps=1", "algorithm.group_size=2", "algorithm.groups_per_step=1", "sampling.max_tokens=8"]
    trained = run_json(tmp_path, "train", *common, "model=s", "tasks=coin", *one_step, "run.dir=r", ray=shared_ray)
    assert (trained["steps"], trained["scored"], trained["faulted"]) == (1, 2, 0)
    assert 0 < trained["logprob_gap"] < 1e-3
    assert str(list_checkpoints(tmp_path / "s")[-1].model) in (tmp_path / "r/config.yaml").read_text()
    assert {rollout.harness for rollout in read_rollouts(tmp_path / "r")} == {harness}
