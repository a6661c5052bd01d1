"""What the commands share: settings from their words, a port to serve on, and reports as text or JSON."""

import json
import os
import socket
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.cells import cell_len

from clawtree.core.errors import InputError
from clawtree.jobs.reporting.terminal import printable

if TYPE_CHECKING:
    from clawtree.jobs.config.settings import Settings

_KEY_WIDTH = 16
_TEXT_WIDTH = 100

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[RECIPE] [KEY=VALUE]...",
        help="A shipped recipe, such as `demo`, or a YAML file. Then any of the settings in docs/settings.md.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def settings_from(words: Sequence[str] | None) -> "Settings":
    from clawtree.jobs.config.recipe import load_settings

    if words and not is_override(words[0]):
        return load_settings(words[0], words[1:])
    return load_settings(None, words or ())


def is_override(word: str) -> bool:
    """A recipe's path may hold `=` too."""
    return "=" in word and not os.path.isfile(word)


def bind(host: str, port: int) -> socket.socket:
    """It does not listen yet."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(f"{host}:{port} cannot be opened ({error.strerror}); give another host or port") from None
    return listener


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def report(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    for key, value in result.items():
        if key == "heldout":
            value = {f"step {entry['step']}:": entry["overall"]["mean_score"]["value"] for entry in value}
        if isinstance(value, dict):
            value = ", ".join(
                f"{name} {count:.4g}" if isinstance(count, float) else f"{name} {count}"
                for name, count in value.items()
            )
        if key != "warnings" and value not in (None, ""):
            print(f"{key:{_KEY_WIDTH - 1}}", f"{value:.4g}" if isinstance(value, float) else printable(str(value)))
    for warning in result.get("warnings", ()):
        text = printable(f"Warning at step {warning['step']}: {warning['text']}")
        print(f"\n{textwrap.fill(text, _TEXT_WIDTH, subsequent_indent='  ', break_on_hyphens=False)}")


def print_table(rows: Sequence[Sequence[object]], left: int = 1) -> None:
    """As plain text. The first `left` columns are aligned left, and the others right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = [row[index] + gap if index < left else gap + row[index] for index, gap in enumerate(gaps)]
        print("  ".join(padded).rstrip())
