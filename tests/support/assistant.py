"""What the assistant's tests share: a scripted GUI model that books a ticket in the mock app."""

import io

from PIL import Image

from clawtree.actors.device.pool import DevicePool
from clawtree.actors.device.settings import DeviceSettings
from clawtree.bench.tasks.sources import load_tasks
from clawtree.gui_agent.agent import load_profile, write_action

PRACTICE = "apps:trains:heldout"
PROFILE = "qwen-vl"
Image.new("RGB", (100, 100), "white").save(_file := io.BytesIO(), "PNG")
WHITE = _file.getvalue()


async def solutions(tasks):
    """For each task, by its goal, the replies of a model that does it right."""
    pool, profile, found = DevicePool(DeviceSettings(count=1)), load_profile(PROFILE), {}
    try:
        lease = await pool.lease("browser", "test")
        for task in tasks:
            await pool.reset(lease, task.device)
            screen = await pool.observe(lease)
            found[task.prompt] = [write_action(profile, action, screen) for action in await pool.solve(lease)]
    finally:
        await pool.close()
    return found


async def booking():
    """The goal of `PRACTICE`, and its replies. The last but one touches Pay."""
    return next(iter((await solutions([load_tasks(PRACTICE, limit=1)[0]])).items()))


def playing(replies):
    """For `running_judge`. It tells the step by the replies that a request echoes."""
    return lambda request: replies[sum(message["role"] == "assistant" for message in request["messages"])]
