"""AndroidControl's episodes, read from its TFRecord shards as one item for each step.

This module needs the extra `androidcontrol`, which holds the TFRecord reader and Android's protocol buffers.
"""

import json
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from android_env.proto.a11y.android_accessibility_forest_pb2 import AndroidAccessibilityForest
from google.protobuf.message import DecodeError
from tfrecord.example_pb2 import Example
from tfrecord.reader import tfrecord_iterator

from clawtree.grounding.data.items import Box, Item, Target, in_box
from clawtree.grounding.scoring.steps import CLICKS

READ_ERRORS = (DecodeError, RuntimeError, ValueError, LookupError, TypeError, EOFError, OSError, zlib.error)
"""What `read_steps` raises for a damaged shard."""
_TEXT_ACTIONS = {
    "input_text": ("type", "text"),
    "open_app": ("open_app", "app_name"),
    "scroll": ("scroll", "direction"),
}
"""Each action's kind as a target, and the field that holds its text."""


def read_steps(shard: Path, episode_ids: Collection[str]) -> Iterator[tuple[Item, bytes]]:
    """Yield each step of the named episodes, with its screenshot as a PNG."""
    for record in tfrecord_iterator(str(shard), compression_type="gzip"):
        features = Example.FromString(bytes(record)).features.feature
        episode_id = features["episode_id"].int64_list.value[0]
        if str(episode_id) in episode_ids:
            yield from _steps(episode_id, features)


def _steps(episode_id: int, features: Any) -> Iterator[tuple[Item, bytes]]:
    goal = features["goal"].bytes_list.value[0].decode()
    instructions = [text.decode() for text in features["step_instructions"].bytes_list.value]
    forests = features["accessibility_trees"].bytes_list.value
    screenshots = features["screenshots"].bytes_list.value
    widths = features["screenshot_widths"].int64_list.value
    heights = features["screenshot_heights"].int64_list.value
    for index, action in enumerate(features["actions"].bytes_list.value):
        # An instruction that takes two actions is repeated, and would give the second away.
        done = [text for text in dict.fromkeys(instructions[:index]) if text != instructions[index]]
        history = "".join(f"\n{number}. {text}" for number, text in enumerate(done, 1))
        target = _target(json.loads(action), forests[index])
        item = Item(
            id=f"{episode_id}_{index}",
            instruction=f"{goal}\nDone so far:{history}" if done else goal,
            image=f"{episode_id}_{index}.png",
            size=(widths[index], heights[index]),
            target=target,
            labels={"action": (target.kind,)},
        )
        yield item, screenshots[index]


def _target(action: dict[str, Any], forest: bytes) -> Target:
    """Return an action as a target. A click's candidate box is the smallest visible leaf node under its point."""
    kind = action["action_type"]
    if kind in CLICKS:
        point = action["x"], action["y"]
        under = [box for box in _visible_leaves(forest) if in_box(point, box)]
        under.sort(key=lambda box: (box[2] - box[0]) * (box[3] - box[1]))
        return Target(kind, point, boxes=tuple(under[:1]))
    if kind in _TEXT_ACTIONS:
        target_kind, text_field = _TEXT_ACTIONS[kind]
        return Target(target_kind, text=action[text_field])
    if kind.startswith("navigate_"):
        return Target("button_press", text=kind.removeprefix("navigate_"))
    return Target(kind)


def _visible_leaves(forest: bytes) -> Iterator[Box]:
    """Yield the boxes of the accessibility tree's visible nodes that have no children."""
    for window in AndroidAccessibilityForest.FromString(forest).windows:
        for node in window.tree.nodes:
            if node.is_visible_to_user and node.HasField("bounds_in_screen") and not node.child_ids:
                bounds = node.bounds_in_screen
                yield bounds.left, bounds.top, bounds.right, bounds.bottom
