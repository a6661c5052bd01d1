"""Small runs to look at, and a viewer on them."""

import io
import json
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from http.client import HTTPConnection
from urllib.parse import urlencode

from PIL import Image

from clawtree.actors.buffer.task_draws import DRAWS_FILE, Draw
from clawtree.actors.runtime.listening import bind
from clawtree.bench.hacking.inspections import INSPECTIONS_FILE, Inspection, hacking_warning
from clawtree.cli.viewer.runs import RunSet
from clawtree.cli.viewer.server import Viewer
from clawtree.core.devices import Action
from clawtree.core.records.messages import Message, ToolCall
from clawtree.core.records.rollout import Step
from clawtree.core.storage.images import image_hash
from clawtree.core.storage.journal import Journal
from clawtree.core.storage.rollout_log import RolloutLog
from clawtree.core.storage.run_folder import TRAINED_FILE, TRAINED_VERSION, RunFolder
from tests.support.commands import wait_until
from tests.support.records import make_call, make_rollout

MARKUP = "<script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'>"
ACTIONS = [
    Action("click", (90, 200)),
    Action("drag", (40, 60), (300, 500)),
    Action("swipe", text="up"),
    Action("type", text=MARKUP),
    None,
]


def append(path, rollouts):
    """As a new start."""
    with closing(RolloutLog(path)) as log:
        for rollout in rollouts:
            log.append(rollout)


def write_run(path, rollouts, job="train", model="missing/model", **algorithm):
    with RunFolder(path, job) as folder:
        folder.write_config({"model": str(model), "steps": 3, "algorithm": {"name": "grpo"} | algorithm})
    append(path, rollouts)
    return folder


def text_run(path, model, tokenizer):
    """Group 0 scores 1 and 0, after a fault. Its rollouts hand work to a subagent."""

    def call(asked, reply, **fields):
        added, sampled = (tokenizer.encode(text) for text in (asked[-1].content, reply.content + "<|im_end|>"))
        return make_call(added, sampled, messages=[*asked, reply], **fields)

    def rollout(member, answer):
        tool_call = ToolCall("call_1", "Bash", json.dumps({"command": f"echo '{MARKUP}'\nls"}))
        opening = [Message("system", "Be brief. " * 200), Message("user", f"Count the files. {MARKUP}")]
        first = call(opening, Message("assistant", "I will look.", MARKUP, [tool_call]))
        helper = call([Message("user", "List them.")], Message("assistant", "a, b"), parent=0, shared=3)
        helper.label = "subagent"
        output = Message("tool", MARKUP, tool_call_id="call_1")
        last = call([output], Message("assistant", answer), parent=0, shared=first.length)
        fields = {"score": 1.0 - member, "checks": {"counted": 1.0 - member, MARKUP: 0.5}, "notes": MARKUP}
        return make_rollout([first, helper, last], id=f"m{member}", member=member, **fields, **common)

    common = {"task": f"count {MARKUP}", "harness": "codex", "end": "finished"}
    fault = make_rollout(id="lost", member=1, fault="sandbox", detail=MARKUP, **common | {"end": "fault"})
    others = [
        make_rollout([make_call([5], [6])], id=f"o{n}", task=f"other-{n}", harness="shell", group=n, score=n / 100)
        for n in range(1, 61)
    ]
    rollouts = [rollout(0, f"Two: é 長 {MARKUP}"), fault, rollout(1, "Nine."), *others]
    folder = write_run(path, rollouts, model=model, group_size=2)
    for step in (1, 2):
        rewards = {"reward": step / 4, "harness/codex/reward": step / 8, "harness/shell/reward": 3 * step / 8}
        folder.append_metrics({"step": step, "kl": 0.1, **rewards})
    folder.write_summary({"warnings": [{"name": "no_reward_variance", "step": 2, "text": f"Flat. {MARKUP}"}]})
    return folder


def note_trained(path, step, *groups):
    Journal(path / TRAINED_FILE).append_record(TRAINED_VERSION, {"step": step, "groups": groups})


def marked_run(path):
    """Two sources, with a rollout that cheated, one with a hint, a fork and one that went on after a cut."""

    def rollout(name, task, given=0, **fields):
        call = make_call([1, 2], [3], given=given, messages=[Message("user", "Do it."), Message("assistant", "No.")])
        return make_rollout([call], id=name, task=task, phase="eval", **{"score": 0.0} | fields)

    rollouts = [
        replace(rollout("cheat", "code/fix", score=1.0), phase="train"),
        rollout("hinted", "maths/sum", given=1, score=1.0, hint=0.5, hint_source="run:cheat"),
        rollout("forked", "maths/sum", replayed=1, fork_of=f"{MARKUP}:old"),
        rollout("continued", "maths/sum", replayed=1, mismatch="it differs"),
    ]
    folder = write_run(path, rollouts)
    folder.write_config({"tasks": {"sources": [{"source": name, "name": name} for name in ("code", "maths")]}})
    folder.append_metrics({"step": 3, "source/code/reward": 1, "source/maths/reward": 0, "unearned_reward": 0.25})
    found = Inspection("code/fix", "cheat", "tests", [MARKUP, "\udcff"], 1.0, 0.0, "unearned", 1.0)
    Journal(path / INSPECTIONS_FILE).append_record(1, asdict(found))
    Journal(path / DRAWS_FILE).append_record(
        1, asdict(Draw("code/fix", "", set_aside="unearned_reward", detail=MARKUP))
    )
    early = {"name": "truncated_replies", "step": 1, "last_step": 2, "text": "Replies are cut off. Start a new run."}
    folder.write_summary({"steps": 3, "warnings": [early, hacking_warning([found], 2)]})
    return folder


def gui_run(path):
    """Two episodes of GiGPO on a screen of 360 by 640, which take all of `ACTIONS` and only the first."""

    def rollout(member, actions):
        images, calls = {}, []
        for turn, action in enumerate([*actions, None]):
            Image.new("RGB", (360, 640), (40 * turn, 150, 200)).save(file := io.BytesIO(), "PNG")
            images[name := image_hash(file.getvalue())] = file.getvalue()
            messages = [Message("user", "[image omitted]\nOpen Chat.", images=[name]), Message("assistant", "tap")]
            calls.append(make_call([3, 4], [5], messages=messages, anchor=name, step=Step(name, action)))
        fields = {"id": f"g{member}", "harness": "gui", "member": member, "score": 1.0 - member}
        return make_rollout(calls[:-1], last_screen=name, images=images, **fields)

    return write_run(path, [rollout(0, ACTIONS), rollout(1, ACTIONS[:1])], name="gigpo", group_size=2)


def request(port, path, host=None, method="GET"):
    with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request(method, path, headers={} if host is None else {"Host": host})
        response = connection.getresponse()
        return response.status, response.headers, response.read()


class Viewing:
    def __init__(self, viewer):
        self.port = viewer.port
        self.token = viewer.token
        self.url = viewer.url.removesuffix("/")

    def request(self, path, host=None):
        return request(self.port, f"/{self.token}{path}", host)

    def get(self, route, **query):
        status, _, body = self.request(f"/api/{route}?{urlencode(query)}")
        assert status == 200, body
        return json.loads(body)


@contextmanager
def viewing(*paths, trust_code=False):
    runs = RunSet(paths, trust_code)
    with Viewer(bind("127.0.0.1", 0), runs) as viewer:
        wait_until(lambda: all(runs.followed(name).search.complete for name in runs.all()))
        yield Viewing(viewer)
