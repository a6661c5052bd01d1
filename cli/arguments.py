"""What the commands share: settings from their arguments, a port to serve on, and reports as text or JSON."""

import json
import os
import socket
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from clawtree.core.errors import InputError
from clawtree.jobs.reporting.terminal import printable

if TYPE_CHECKING:
    from clawtree.jobs.config.settings import Settings

_KEY_WIDTH = 16
_TEXT_WIDTH = 100
_UNLIMITED_WIDTH = 1_000_000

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


def bind(host: str, port: int) -> socket.socket:
    """Return a socket that is bound to the address, and does not listen yet."""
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
    """Print rows as plain text. The first `left` columns are aligned left, and the others right."""
    if not rows:
        return
    table = Table(box=None, show_header=False, pad_edge=False)
    for index in range(len(rows[0])):
        table.add_column(justify="left" if index < left else "right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))  # `Text` is never read as markup.
    # A row stays on one line however narrow the terminal is, so that the output can be searched and piped.
    for line in Console(width=_UNLIMITED_WIDTH).render_lines(table, pad=False):
        print("".join(segment.text for segment in line).rstrip())
