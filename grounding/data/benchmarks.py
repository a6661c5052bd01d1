"""The six benchmarks: their sizes, the labels of their items, and the breakdowns that they publish."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from clawtree.core.errors import chosen
from clawtree.core.reading.fields import Fields
from clawtree.grounding.data.items import Target

OSWORLD_G = "osworld-g"
ANDROID_CONTROL = "androidcontrol"
_ABILITIES = {
    "text matching": "label",
    "element recognition": "icon, image, button",
    "layout understanding": "tab, banner/notification, accordion/collapsible panel, pagination control, toolbar, "
    "menu bar, dropdown menu, list, grid, tree view, dialog/modal, panel/container, sidebar, drawer, window hierarchy",
    "fine-grained manipulation": "slider, stepper, divider, toggle/switch, checkbox, radio button, color picker, "
    "date picker, table, text field/input box, search bar, text field, input box, window border",
}
Labels = dict[str, list[str]]


@dataclass(frozen=True)
class Benchmark:
    """A grounding benchmark. `size` is the number of items that its published scores cover."""

    name: str
    size: int
    labels: Callable[[Fields, str, Target], Labels]
    """A function that gives an item's labels from its record, the name of its original file, and its target."""
    breakdowns: tuple[str, ...]
    """The labels that scores are broken down by. A pair is joined by ` x `."""


def _first(row: Fields, *keys: str) -> list[str]:
    """Return the values under the first of the keys that has any, in lower case."""
    value: object = next((row[key] for key in keys if row.get(key)), [])
    return [str(each).strip().lower() for each in (value if isinstance(value, list) else [value])]


def _named(pattern: str, *texts: object) -> list[str]:
    """Return the first of the pattern's words that one of the texts holds, as a list of at most one."""
    found = (re.search(rf"(?<![a-z])({pattern})(?![a-z])", str(text).lower()) for text in texts)
    return [match[1] for match in found if match][:1]


def _screenspot_pro(row: Fields, source: str, target: Target) -> Labels:
    return {key: _first(row, key) for key in ("group", "ui_type", "platform", "application")}


def _screenspot_v2(row: Fields, source: str, target: Target) -> Labels:
    clues = (row.get("platform"), row.get("application"), source, row.get("img_filename"))
    platforms = [name.replace("pc", "desktop") for name in _named("mobile|desktop|web|pc", *clues)]
    return {"platform": platforms, "ui_type": _first(row, "ui_type", "data_type")}


def _ui_vision(row: Fields, source: str, target: Target) -> Labels:
    labels = {"task_type": _named("basic|functional|spatial", row.get("task_type"), row.get("id"), source)}
    return labels | {key: _first(row, key) for key in ("element_type", "category", "platform")}


def _mmbench_gui(row: Fields, source: str, target: Target) -> Labels:
    return {
        "grounding_type": _first(row, "grounding_type", "group"),
        "platform": [re.sub(r"^mac$", "macos", name.removeprefix("os_")) for name in _first(row, "platform")],
        "ui_type": _first(row, "ui_type", "data_type"),
    }


def _osworld_g(row: Fields, source: str, target: Target) -> Labels:
    elements = set(_first(row, "ui_type", "gui_types"))
    abilities = [name for name, members in _ABILITIES.items() if elements & set(members.split(", "))]
    return {
        "ability": ["refusal"] if target.kind == "refusal" else abilities,
        "target": [target.kind],
        "wording": _named("refined", source),
    }


def _android_control(row: Fields, source: str, target: Target) -> Labels:
    return {"action": [target.kind]}


BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        Benchmark(
            "screenspot-pro", 1581, _screenspot_pro, ("ui_type", "group", "group x ui_type", "platform", "application")
        ),
        Benchmark("screenspot-v2", 1272, _screenspot_v2, ("ui_type", "platform", "platform x ui_type")),
        Benchmark("ui-vision", 5479, _ui_vision, ("task_type", "element_type", "category", "platform")),
        Benchmark(
            "mmbench-gui", 3594, _mmbench_gui, ("grounding_type", "platform", "platform x grounding_type", "ui_type")
        ),
        Benchmark(OSWORLD_G, 564, _osworld_g, ("ability", "target")),
        Benchmark(ANDROID_CONTROL, 7708, _android_control, ("action",)),
    )
}


def benchmark_named(name: str) -> Benchmark:
    return BENCHMARKS[chosen("--benchmark", name.strip(), BENCHMARKS)]
