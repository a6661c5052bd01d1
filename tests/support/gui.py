"""A keypad as a device, and the GUI rollout path without Ray."""

import asyncio
import io
from contextlib import asynccontextmanager

from PIL import Image

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.device.pool import DevicePool
from clawtree.actors.device.settings import DeviceSettings
from clawtree.actors.rollout.gui.device_rollout import DeviceRolloutWorker, GuiPlan
from clawtree.actors.rollout.gui.pools import DevicePools
from clawtree.actors.rollout.gui.settings import GuiSettings
from clawtree.bench.scoring.settings import VerifierSettings
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.task import device_task
from clawtree.core.devices import Action, DeviceTask, Effect, Outcome, Screen
from clawtree.core.storage.images import from_data_url
from clawtree.gui_agent.agent import load_profile
from clawtree.proxy.backends.endpoint import Endpoint, EndpointBackend
from clawtree.proxy.sessions.session import Limits
from clawtree.proxy.settings import SamplingSettings
from tests.support.judge import JUDGE_KEY, running_judge
from tests.support.proxy import running_proxy


def png_of(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def images_in(request):
    parts = [
        part for message in request["messages"] if isinstance(message["content"], list) for part in message["content"]
    ]
    urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    return [Image.open(io.BytesIO(from_data_url(url))).convert("RGB") for url in urls]


def texts_in(request):
    contents = [message["content"] or "" for message in request["messages"]]
    return "\n".join(own if isinstance(own, str) else "".join(p.get("text", "") for p in own) for own in contents)


class Keypad:
    """It wants two clicks, each of which turns it greener. It is its own source."""

    capacity = 1

    def __init__(self, failing=""):
        self.failing = failing
        self.scored = asyncio.Event()

    async def start(self, slot):
        return self

    async def reset(self, task):
        self.task, self.clicks = task, 0
        return "Click twice."

    async def observe(self):
        assert self.failing != "observe" or not self.clicks
        return Screen(png_of(Image.new("RGB", (100, 100), (0, 60 * self.clicks, 0))), 100, 100)

    async def act(self, action):
        assert self.failing != "act"
        if action.kind == "open":
            return Effect(refused="there are no apps")
        self.clicks += action.kind == "click"
        return Effect(done=action.kind == "button", reply="Twice, please." if action.kind == "ask" else "")

    async def score(self, ending):
        assert self.failing != "score"
        self.ending = ending
        self.scored.set()
        return None if self.task.judged else Outcome(float(self.clicks == 2), {"clicks": self.clicks})

    async def solve(self):
        self.clicks = 2
        return None if self.failing == "solve" else [*[Action("click", (55, 55))] * 2, Action("finish", text="success")]

    async def health(self):
        return True

    async def close(self):
        pass


@asynccontextmanager
async def scripted_model(*replies):
    """With the requests that it gets."""
    with running_judge(*replies) as server:
        backend = EndpointBackend(Endpoint(server.url, JUDGE_KEY), "scripted", SamplingSettings(), 8192)
        try:
            yield backend, server.requests
        finally:
            await backend.close()


async def run_episode(backend, keypad, judge=None, phase="train", task=None, gui=None, limits=None, **plan):
    settings = GuiSettings("compact", **gui or {})
    plan = GuiPlan(
        settings, load_profile("compact"), limits or Limits(10), **{"timeout_s": 600} | plan, reply_timeout_s=60
    )
    scoring = (
        Scoring(VerifierSettings(judge=judge.url, judge_model="wise"), judge_key=JUDGE_KEY) if judge else Scoring()
    )
    pool = DevicePool(DeviceSettings(), lambda kind, settings: keypad)
    assigned = device_task("twice", "", DeviceTask("keypad", **task or {}), "")
    try:
        async with running_proxy(backend) as proxy:
            runner = DeviceRolloutWorker(plan, DevicePools({"keypad": [pool]}, "worker"), proxy.admin, scoring)
            rollout = await runner.run(Assignment(assigned, "gui", phase, 0, 0, 0, 0))
        assert (await pool.counts())["leased"] == 0
        assert (rollout.score is None) != (rollout.fault is None)
        return rollout
    finally:
        await pool.close()
