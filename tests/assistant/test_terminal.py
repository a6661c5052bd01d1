import asyncio
import json
import os
import subprocess

import pytest

from clawtree.actors.device.settings import DeviceSettings
from clawtree.assistant.device_lock import Busy, holding
from clawtree.assistant.device_session import DeviceSession
from clawtree.assistant.options import Options
from clawtree.core.storage.rollout_log import read_rollouts
from clawtree.proxy.backends.endpoint import KEY_VARIABLE
from tests.support.assistant import playing
from tests.support.commands import CLAWTREE, alive, run_json, started
from tests.support.judge import JUDGE_KEY, running_judge
from tests.support.models import save_vision_model
from tests.support.phones.model import Phone
from tests.support.phones.servers import WebDriverAgent

SHORTCUTS = "shortcuts: {text: {about: Sends a note., link: 'notes:send?to={number}&body={words}'}}"


async def run(tmp_path, url, typed):
    """On a phone, with a model that takes a shortcut which sends."""
    (tmp_path / "list.yaml").write_text(SHORTCUTS)
    with running_judge(playing(["open text: 555; On my way", "answer Sent"])) as model:
        words = "--device", "ios", f"devices.addresses={url}", "devices.settle_s=0", "--shortcuts", "list.yaml"
        words += f"endpoint={model.url}", "gui.profile=compact", "--store", "m", "--record", "run", "--json"
        argv, env = [CLAWTREE, "assistant", "run", "Tell Bo", *words], os.environ | {KEY_VARIABLE: JUDGE_KEY}
        options = {"cwd": tmp_path, "env": env, "input": typed, "capture_output": True, "text": True, "timeout": 300}
        return await asyncio.to_thread(subprocess.run, argv, **options)


@pytest.fixture
def phone(tmp_path):
    (tmp_path / "phone").mkdir()
    (phone := Phone(tmp_path / "phone")).wipe()
    return phone


async def test_a_held_phone_is_refused_and_silence_is_a_no(tmp_path, phone):
    async with WebDriverAgent(phone).serving() as url:
        with holding("ios", url + "/"), pytest.raises(Busy):
            async with DeviceSession(Options("ios"), DeviceSettings(addresses=[url])).use():
                pass
        silent = await run(tmp_path, url, "")
    assert (silent.returncode, json.loads(silent.stdout)["state"]) == (1, "refused")
    assert "notes:send" in silent.stderr and not phone.events("link")


@pytest.mark.long
async def test_a_recorded_task_is_fine_tuned_on_and_the_result_is_deployed(tmp_path, phone):
    async with WebDriverAgent(phone).serving() as url:
        done = await run(tmp_path, url, "Y\n")
        assert (done.returncode, json.loads(done.stdout)["result"]) == (0, "Sent"), done.stderr
        assert phone.events("link") == [["link", "notes:send?to=555&body=On%20my%20way"]]
        base = save_vision_model(tmp_path / "base")
        words = f"model={base}", "sft.data=run", "sft.epochs=1", "run.dir=sft", "context=2048"
        assert run_json(tmp_path, "sft", *words)["steps"] == 1

        words = "model=sft", "gui.profile=compact", "--device", "ios", f"devices.addresses={url}", "--store", "m"
        words += "harness.max_turns=1", "sampling.max_tokens=4", "--record", "own", "--json"
        with started(tmp_path, "assistant", "run", "Tell Bo", *words) as running:
            await asyncio.to_thread(running.wait_until, lambda: (tmp_path / "own/rollouts/images").exists())
            family = running.family()
            report = json.loads((await asyncio.to_thread(running.process.communicate))[0])
    assert (report["state"], report["result"]) == ("failed", "The agent used up its steps.")
    assert next(read_rollouts(tmp_path / "own")).calls[0].reply_tokens and family and not alive(family)
