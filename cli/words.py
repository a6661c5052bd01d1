"""What the commands share: settings from their words, a port to serve on, and reports as text or JSON."""

import json
import os
import socket
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from rich.cells import cell_len

from clawtree.core.errors import InputError
from clawtree.jobs.recipe import load_settings
from clawtree.jobs.settings import Settings
from clawtree.jobs.terminal import printable

Words = Annotated[
    list[str] | None,
    typer.Argument(metavar="[RECIPE] [KEY=VALUE]...", help="A shipped recipe or a YAML file, then settings."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def settings_from(words: Sequence[str]) -> Settings:
    has_recipe = words and ("=" not in words[0] or os.path.isfile(words[0]))
    return load_settings(words[0], words[1:]) if has_recipe else load_settings(None, words)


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


def report(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result, indent=2))
        return
    for key, value in result.items():
        if key == "heldout":
            value = {f"step {entry['step']}:": entry["overall"]["mean_score"]["value"] for entry in value}
        if isinstance(value, dict):
            value = ", ".join(
                f"{name} {count:.4g}" if isinstance(count, float) else f"{name} {count}"
                for name, count in value.items()
            )
        if value not in (None, ""):
            print(f"{key:16}{value:.4g}" if isinstance(value, float) else f"{key:16}{printable(str(value))}")


def print_table(rows: Sequence[Sequence[object]], left: int = 1) -> None:
    """As plain text. The first `left` columns are aligned left, and the others right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = [row[index] + gap if index < left else gap + row[index] for index, gap in enumerate(gaps)]
        print("  ".join(padded).rstrip())
