"""Reading a record as an item. Its fields tell its format: the benchmark's own, MAI-UI's, ClawGUI's or Clawtree's."""

import math
from pathlib import PurePosixPath
from typing import Any

from clawtree.core.devices import DIRECTIONS
from clawtree.core.errors import InputError, chosen, require
from clawtree.core.reading import fields
from clawtree.grounding.data.benchmarks import ANDROID_CONTROL, OSWORLD_G, Benchmark
from clawtree.grounding.data.items import Box, Item, Target
from clawtree.grounding.data.rows import Row
from clawtree.grounding.data.screenshots import Screenshots
from clawtree.grounding.scoring.steps import ACTIONS, CLICKS
from clawtree.gui_agent.coordinates import Size

VERSION = 1
_CLAWGUI_PHONE = (1080, 2400)
_NUMBER_COUNTS = {"box": 4} | dict.fromkeys(CLICKS, 2)
_STEP_TEXT = {"type": "text", "open_app": "app", "scroll": "direction", "button_press": "type"}


def read_item(row: Row, benchmark: Benchmark, screenshots: Screenshots) -> Item:
    """Return the item that a record describes, with its target in pixels."""
    given = row.fields
    image = _text(row, "the screenshot's name", "image", "image_path", "img_filename").replace("\\", "/")
    if "grounding_type" in given and "image_path" in given and "/" not in image:  # MMBench-GUI's own layout.
        image = f"{given.get('platform', '')}/{image}".lstrip("/")
    blank = given.get("question", given.get("instruction")) == ""  # As in one item of the refined OSWorld-G.
    instruction = "" if blank else _text(row, "the instruction", "question", "prompt_to_evaluate", "instruction")
    size = read_size(row, given.get("image_size", given.get("img_size"))) or screenshots.size(image)
    source = str(given.get("dataset_source", row.path.name))
    if "target" in given:
        version = str(given.get("version", VERSION))
        require(version == str(VERSION), f"{row} has format version {version}, not {VERSION}; upgrade Clawtree")
        stored = fields.table(row, "`labels`", given.get("labels"))
        target = _stored(row)
        labels = {key: list(fields.texts(row, stored, key)) for key in stored}
    else:
        target = _step(row) if isinstance(given.get("answer"), dict) else _region(row, benchmark, size)
        labels = benchmark.labels(given, source, target)
    _check(row, target, benchmark)
    name = given.get("id", given.get("index", f"{PurePosixPath(source).stem}_{row.index}"))
    prompts = given.get("system_prompt", [])
    system = "\n".join(map(str, prompts)) if isinstance(prompts, list) else str(prompts)
    kept = {key: tuple(map(fields.encodable, values)) for key, values in labels.items() if values}
    return Item(
        id=fields.encodable(str(name)),
        instruction=instruction,
        image=image,
        size=size,
        target=target,
        labels=kept,
        system=fields.encodable(system) or None,
    )


def item_record(item: Item) -> fields.Fields:
    """Return an item as a record in Clawtree's format."""
    target = {key: value for key, value in vars(item.target).items() if value}
    named = {"version": VERSION, "id": item.id, "instruction": item.instruction, "image": item.image}
    return named | {"image_size": item.size, "target": target, "labels": item.labels}


def read_numbers(row: Row, name: str, value: Any, count: int | None = None) -> tuple[float, ...]:
    """Return a field's list of finite numbers, of which there must be `count` if that is given."""
    try:
        numbers = tuple(map(float, value)) if isinstance(value, list) else (math.nan,)
    except (TypeError, ValueError, OverflowError):
        numbers = (math.nan,)
    valid = all(abs(number) < 1e9 for number in numbers) and count in (None, len(numbers))
    wanted = f"{count} numbers" if count else "numbers"
    require(valid, f"{row}: `{name}` is {str(value)[:60]}; give a list of {wanted}")
    return numbers


def read_size(row: Row, value: Any) -> Size | None:
    if value is None:
        return None
    width, height = map(int, read_numbers(row, "image_size", value, 2))
    require(width > 0 and height > 0, f"{row}: the image's size is {value}; give its width and height in pixels")
    return width, height


def _text(row: Row, meaning: str, *keys: str) -> str:
    """Return the text under the first of the keys that the record has."""
    return fields.text(row, row.fields, next((key for key in keys if key in row.fields), keys[-1]), meaning)


def _region(row: Row, benchmark: Benchmark, size: Size) -> Target:
    """Return the box, polygon or refusal that a record of any format but Clawtree's asks for."""
    given = row.fields
    kind = str(given.get("box_type", "")).strip().lower()
    key = next((key for key in ("answer", "box_coordinates", "bbox") if key in given), None)
    if kind == "refusal":
        return Target("refusal")
    if key is None:
        raise InputError(f"{row} has no `bbox`, `box_coordinates` or `answer`; give the benchmark's annotations")
    numbers = read_numbers(row, key, given[key])
    if kind == "polygon" or len(numbers) > 4:
        # MAI-UI's conversion added the first vertex onto the second, as it did for boxes of x, y, width and height.
        repaired = _moved(numbers, -1) if key == "bbox" and not kind else numbers
        return Target("polygon", repaired)
    numbers = read_numbers(row, key, given[key], 4)
    if benchmark.name == OSWORLD_G and not kind and not any(numbers):
        return Target("refusal")
    if key == "bbox" and max(numbers) <= 1:  # Fractions, as in MMBench-GUI, where -1 stands for 0.
        return Target("box", tuple(max(number, 0) * side for number, side in zip(numbers, size * 2, strict=True)))
    screenspot = key == "bbox" and "data_source" in given and "img_size" not in given
    return Target("box", _moved(numbers, 1) if key == "box_coordinates" or screenspot else numbers)


def _moved(numbers: tuple[float, ...], sign: int) -> tuple[float, ...]:
    """Add the first pair of numbers onto the second, or with a `sign` of -1 subtract it."""
    second = (round(number + sign * first, 9) for first, number in zip(numbers[:2], numbers[2:4], strict=False))
    return (*numbers[:2], *second, *numbers[4:])


def _step(row: Row) -> Target:
    """Read ClawGUI's AndroidControl answer. Its points run to 1000, and its boxes are pixels of one fixed screen."""
    answer = fields.table(row, "`answer`", row.fields["answer"])
    action = chosen(f"{row}: action", str(answer.get("action", "")).strip(), ACTIONS)
    arguments = fields.table(row, "`arguments`", answer.get("arguments"))
    point: tuple[float, ...] = ()
    if action in CLICKS:
        points = fields.items(row, "`points`", arguments.get("points")) or [None]
        pairs = zip(read_numbers(row, "points", points[0], 2), _CLAWGUI_PHONE, strict=True)
        point = tuple(int(number * side / 1000) for number, side in pairs)
    text = str(arguments.get(_STEP_TEXT.get(action, ""), ""))
    text = text.strip().lower() if action in ("scroll", "button_press") else fields.encodable(text)
    return Target(action, point, text, boxes=_boxes(row, "candidate_bbox", answer), screen=_CLAWGUI_PHONE)


def _stored(row: Row) -> Target:
    """Read a target in Clawtree's format."""
    given = fields.table(row, "`target`", row.fields["target"])
    kind = chosen(f"{row}: kind", str(given.get("kind", "")).strip(), ("box", "polygon", "refusal", *ACTIONS))
    numbers = read_numbers(row, "numbers", given.get("numbers", []), _NUMBER_COUNTS.get(kind))
    text = fields.encodable(str(given.get("text", "")))
    return Target(kind, numbers, text, boxes=_boxes(row, "boxes", given), screen=read_size(row, given.get("screen")))


def _boxes(row: Row, key: str, given: fields.Fields) -> tuple[Box, ...]:
    boxes = (read_numbers(row, key, box, 4) for box in fields.items(row, f"`{key}`", given.get(key)))
    return tuple((left, top, right, bottom) for left, top, right, bottom in boxes)


def _check(row: Row, target: Target, benchmark: Benchmark) -> None:
    """Refuse a target that is malformed, or that the benchmark does not have."""
    kinds = {OSWORLD_G: ("box", "polygon", "refusal"), ANDROID_CONTROL: ACTIONS}.get(benchmark.name, ("box",))
    require(
        target.kind in kinds, f"{row} has a {target.kind} target, and {benchmark.name} has none; correct --benchmark"
    )
    count = len(target.numbers)
    require(
        count % 2 == 0 and (target.kind != "polygon" or count >= 6), f"{row} has a broken polygon; give 3 or more x, y"
    )
    ordered = target.kind != "box" or all(target.numbers[axis] <= target.numbers[axis + 2] for axis in (0, 1))
    require(ordered, f"{row} has a box that ends before it begins; give its left, top, right, bottom")
    known = target.kind != "scroll" or target.text in DIRECTIONS
    require(known, f"{row} scrolls {target.text[:20]!r}; give one of: {', '.join(DIRECTIONS)}")
