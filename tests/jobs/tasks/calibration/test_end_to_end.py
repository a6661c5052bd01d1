import asyncio
import os

import pytest

from tests.support.commands import run_json
from tests.support.judge import JUDGE_KEY, running_judge
from tests.support.proxy import KEY, ScriptedEngine, running_proxy, scripted_backend
from tests.support.rollouts import fenced, write_task
from tests.support.sheets import decide


@pytest.mark.long
async def test_two_endpoints_with_their_own_keys_and_then_a_review(tmp_path, renderer):
    for name in ("easy", "fair", "hard"):
        write_task(tmp_path / "tasks" / name, user_query=f"Level {name}.")
    engine = ScriptedEngine(lambda prompt: "No." if "Level hard" in prompt else fenced("touch done"))
    keys = {"CLAWTREE_STRONG_KEY": KEY, "CLAWTREE_SMALL_KEY": JUDGE_KEY}
    with running_judge(lambda request: fenced("touch done") if "Level easy" in str(request) else "No.") as small:
        async with running_proxy(scripted_backend(renderer, engine)) as strong:
            words = ["tasks", "calibrate", "tasks", "run.dir=cal", "harness.max_turns=1", "ray.dashboard=false"]
            words += ["--strong", f"{strong.url}/v1", "--small", small.url]
            result = await asyncio.to_thread(run_json, tmp_path, *words, env=keys)
            decide(tmp_path / "cal/review.xlsx", {"fair": "yes"})
            again = await asyncio.to_thread(run_json, tmp_path, *words, "--accepted", "good", env=keys)
    found = [[task[key] for key in ("id", "rule", "strong", "small")] for task in result["tasks"]]
    assert found == [["fair", "keep", 1, 0], ["easy", "drop", 1, 1], ["hard", "drop", 0, 0]]
    assert (len(engine.requests), len(small.requests)) == (12, 12)
    assert again["counts"]["keep"]["accept"] == 1 and os.listdir(tmp_path / "good") == ["fair"]
    assert "Starting the actors" not in (tmp_path / "errors.txt").read_text()
    stored = b"".join(path.read_bytes() for path in (tmp_path / "cal").rglob("*") if path.is_file())
    assert KEY.encode() not in stored and JUDGE_KEY.encode() not in stored
