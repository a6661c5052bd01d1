"""Deciding whether an episode made its device fail, as by shutting a guest VM down or tripping a verifier.

Were every such failure a fault, a policy could learn to break its device in place of taking a bad score.
"""

import logging
from collections.abc import Sequence
from functools import partial

from clawtree.actors.rollout.gui.episode import Episode
from clawtree.actors.rollout.gui.pools import DevicePools
from clawtree.core.chat.control import retry_after_control
from clawtree.core.devices import Action, DeviceTask
from clawtree.core.errors import AttemptFailed, Fault

HARMLESS_ACTIONS = (Action("swipe", text="up"),)
HARMLESS_ENDING = Action("finish", text="success")

log = logging.getLogger(__name__)


async def blame_device_failure(failure: Fault, pools: DevicePools, task: DeviceTask, episode: Episode) -> AttemptFailed:
    """Return the episode's failure if its actions fail again between two harmless episodes. Otherwise raise `Fault`.

    The episode's own lease must have ended, or a single device would be waited for in vain.
    """
    again = partial(_replay, pools, task, episode.sent, episode.ending)
    control = partial(_replay, pools, task, HARMLESS_ACTIONS, HARMLESS_ENDING)
    log.debug("Replaying %d actions to see whether they caused: %s", len(episode.sent), failure)
    try:
        await retry_after_control(failure, again, control)
    except AttemptFailed as blamed:
        return blamed
    raise failure


async def _replay(pools: DevicePools, task: DeviceTask, actions: Sequence[Action], ending: Action | None) -> None:
    """Take these actions from the task's start, without a model, and run its verifier."""
    async with pools.lease(task.kind) as (devices, lease):
        await devices.reset(lease, task)
        await devices.observe(lease)
        for step, action in enumerate(actions):
            await devices.act(lease, step, action)
            await devices.observe(lease)
        await devices.score(lease, ending)
