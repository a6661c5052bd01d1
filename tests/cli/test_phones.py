"""Phone tasks through the commands, on a real adb server with real adbd processes."""

import json
import threading

import pytest

from clawtree.api import read_rollouts
from clawtree.core.devices import Action, Screen
from clawtree.gui_agent.agent import load_profile, write_action
from tests.support.adb import running_rig
from tests.support.commands import started
from tests.support.judge import JUDGE_KEY, running_judge
from tests.support.phones.suite import FIXTURES

MOVES = [
    Action("click", (90, 90)),
    Action("type", text="milk"),
    Action("click", (270, 180)),
    Action("finish", text="success"),
]


@pytest.mark.slow
def test_when_two_of_eight_phones_die_in_mid_episode_spares_step_in_and_no_fault_is_scored(tmp_path):
    go_on = threading.Event()

    def model(request):
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        assert turn == 0 or go_on.wait(300)
        return write_action(load_profile("qwen-vl"), MOVES[turn], Screen(b"", 360, 780))

    with running_rig() as rig, running_judge(model) as endpoint:
        serials = [rig.plug(number) for number in range(8)]
        words = f"tasks={FIXTURES}/android.yaml", "tasks.limit=1", "tasks.attempts=6", "harness=gui"
        words += f"endpoint={endpoint.url}", f"devices.adb={rig.address}", "devices.spares=2", "devices.settle_s=0"
        words += "ray.dashboard=false", "run.dir=run", "--json"
        with started(tmp_path, "eval", *words, env={"CLAWTREE_ENDPOINT_KEY": JUDGE_KEY}) as run:
            run.wait_until(lambda: len(endpoint.requests) == 12)
            busy = [serial for serial in serials if rig.phones[serial].events("tap")]
            assert len(busy) == 6
            rig.unplug(*busy[:2])
            go_on.set()
            output = run.process.communicate()[0]
            assert run.process.returncode == 0, run.errors
        spares = [rig.phones[serial] for serial in serials if serial not in busy]
        assert all(spare.events("tap") or spare.events("swipe") for spare in spares)  # An episode, or a control.
    summary, rollouts = json.loads(output), list(read_rollouts(tmp_path / "run"))
    assert (summary["scored"], summary["faulted"], summary["mean_score"]) == (6, 2, 1)
    assert [(each.score, each.fault.startswith("device")) for each in rollouts if each.fault] == [(None, True)] * 2
