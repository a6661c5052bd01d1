"""AndroidControl's own shards. Their test episodes are unpacked once into the cache, as one item a step."""

import hashlib
import json
import logging
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from clawtree.core.errors import InputError, require
from clawtree.core.reading import fields
from clawtree.core.storage.disk import atomic_folder, cache_folder, locked
from clawtree.grounding.data.annotations import item_record
from clawtree.grounding.data.items import Box, Item, Target, in_box
from clawtree.grounding.data.tfrecords import examples, message
from clawtree.grounding.scoring.steps import CLICKS

STEPS_FILE = "steps.jsonl"
_SHARDS = "android_control-*-of-*"
_WORDED = {"input_text": ("type", "text"), "open_app": ("open_app", "app_name"), "scroll": ("scroll", "direction")}

log = logging.getLogger(__name__)


def shards_at(path: Path) -> list[Path]:
    return sorted(path.glob(_SHARDS)) if path.is_dir() else [path] * (path.match(_SHARDS) and path.is_file())


def unpacked(shard: Path) -> Path:
    """A folder with `STEPS_FILE`. Its items name their screenshots from the folder above."""
    splits = shard.with_name("splits.json")
    require(splits.is_file(), f"{splits} is missing; put it beside the shards, since it names the test episodes")
    test = fields.table(splits, "the file", fields.read_json(splits)).get("test")
    wanted = sorted(map(str, fields.items(splits, "`test`", test)))
    require(wanted, f"{splits} lists no `test` episodes; fetch it again")
    stamp = repr([shard.name, shard.stat().st_size, shard.stat().st_mtime_ns, wanted])
    folder = cache_folder() / "androidcontrol" / hashlib.sha256(stamp.encode()).hexdigest()[:16]
    with locked(folder):
        if not folder.exists():
            log.info("Unpacking %s into %s", shard.name, folder)
            with atomic_folder(folder, durable=False) as partial:
                _unpack(shard, set(wanted), partial, folder.name)
    return folder


def _unpack(shard: Path, wanted: set[str], folder: Path, folder_name: str) -> None:
    lines = []
    try:
        for episode in examples(shard):
            for item, png in _steps(episode) if str(episode["episode_id"][0]) in wanted else ():
                (folder / item.image).write_bytes(png)
                lines.append(json.dumps(item_record(replace(item, image=f"{folder_name}/{item.image}"))) + "\n")
    except (ValueError, LookupError, TypeError, EOFError, OSError, zlib.error) as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{shard} cannot be unpacked ({cause}); fetch it again, and check the cache's disk") from None
    (folder / STEPS_FILE).write_text("".join(lines))


def _steps(episode: dict[str, list[Any]]) -> Iterator[tuple[Item, bytes]]:
    goal = bytes(episode["goal"][0]).decode()
    said = [bytes(text).decode() for text in episode["step_instructions"]]
    for index, action in enumerate(episode["actions"]):
        # An instruction that takes two actions is repeated, and would give the second away.
        done = [text for text in dict.fromkeys(said[:index]) if text != said[index]]
        history = "".join(f"\n{number}. {text}" for number, text in enumerate(done, 1))
        target = _target(json.loads(bytes(action)), episode["accessibility_trees"][index])
        name = f"{int(episode['episode_id'][0])}_{index}"
        size = episode["screenshot_widths"][index], episode["screenshot_heights"][index]
        instruction = f"{goal}\nDone so far:{history}" if done else goal
        item = Item(name, instruction, f"{name}.png", size, target, {"action": (target.kind,)})
        yield item, bytes(episode["screenshots"][index])


def _target(action: dict[str, Any], forest: memoryview) -> Target:
    kind = action["action_type"]
    if kind in CLICKS:
        point = action["x"], action["y"]
        under = [box for box in _visible_boxes(forest) if in_box(point, box)]
        under.sort(key=lambda box: (box[2] - box[0]) * (box[3] - box[1]))
        return Target(kind, point, boxes=tuple(under[:1]))
    if kind in _WORDED:
        return Target(_WORDED[kind][0], text=action[_WORDED[kind][1]])
    return Target("button_press", text=kind.removeprefix("navigate_")) if kind.startswith("navigate_") else Target(kind)


def _visible_boxes(forest: memoryview) -> Iterator[Box]:
    """Those of the nodes without children. The numbers are the fields of android_env's accessibility protos."""
    windows, tree, nodes, bounds, visible, children = 1, 11, 1, 2, 23, 25
    for window in message(forest)[windows]:
        for node in (message(node) for each in message(window)[tree] for node in message(each)[nodes]):
            if any(node[visible]) and node[bounds] and not node[children]:
                edges = message(node[bounds][0])
                left, top, right, bottom = (sum(edges[number]) for number in (1, 2, 3, 4))
                yield left, top, right, bottom
