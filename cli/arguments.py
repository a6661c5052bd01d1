"""What the commands share: settings from their arguments, and reports as text or JSON."""

import json
import os
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.cells import cell_len

from clawtree.jobs.reporting.terminal import printable

if TYPE_CHECKING:
    from clawtree.jobs.config.settings import Settings

_KEY_WIDTH = 16
_TEXT_WIDTH = 100

SettingsArgs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[RECIPE] [KEY=VALUE]...",
        help="A shipped recipe, such as `demo`, or a YAML file. Then any of the settings in docs/settings.md.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def settings_from(args: Sequence[str] | None) -> "Settings":
    """Load the settings that a command's arguments give: an optional recipe, then KEY=VALUE overrides."""
    from clawtree.jobs.config.recipe import load_settings

    if args and not is_override(args[0]):
        return load_settings(args[0], args[1:])
    return load_settings(None, args or ())


def is_override(arg: str) -> bool:
    """Return whether an argument is KEY=VALUE. A recipe's path may hold `=` too."""
    return "=" in arg and not os.path.isfile(arg)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def report(result: dict[str, Any], as_json: bool) -> None:
    """Print a result as JSON, or as one line for each key followed by its warnings."""
    if as_json:
        print_json(result)
        return
    for key, value in result.items():
        if key == "heldout":
            value = {f"step {entry['step']}:": entry["overall"]["mean_score"]["value"] for entry in value}
        if isinstance(value, dict):
            value = ", ".join(f"{name} {_formatted(count)}" for name, count in value.items())
        if key != "warnings" and value not in (None, ""):
            print(f"{key:{_KEY_WIDTH - 1}}", printable(_formatted(value)))
    for warning in result.get("warnings", ()):
        text = printable(f"Warning at step {warning['step']}: {warning['text']}")
        print(f"\n{textwrap.fill(text, _TEXT_WIDTH, subsequent_indent='  ', break_on_hyphens=False)}")


def _formatted(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def print_table(rows: Sequence[Sequence[object]], left: int = 1) -> None:
    """Print rows as plain text. The first `left` columns are aligned left, and the others right.

    Rich's own table takes 0.4 ms a row, which is 8 s for a list of 20,000 tasks.
    """
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = []
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            gap = " " * (width - cell_len(cell))
            padded.append(cell + gap if index < left else gap + cell)
        print("  ".join(padded).rstrip())
