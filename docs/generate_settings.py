"""Writes the tables of docs/settings.md from the settings' dataclasses: `make docs`."""

import ast
import inspect
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from clawtree.jobs.config.settings import SHORTHANDS, Settings

PAGE = Path(__file__).with_name("settings.md")
START = "<!-- `make docs` writes what follows from the settings' docstrings. -->"
END = "<!-- End of what `make docs` writes. -->"


def current_page() -> str:
    """Return the page's own introduction and end, around the tables that the code gives now."""
    text = PAGE.read_text(encoding="utf-8")
    sections = [
        table(field.name, f"{field.name}.", field.type) for field in fields(Settings) if is_dataclass(field.type)
    ]
    tables = [table("General", "", Settings), *sections]
    return "\n\n".join([text[: text.index(START)] + START, *tables, text[text.index(END) :]])


def table(title: str, prefix: str, section: Any) -> str:
    meanings = dict(_docstrings(section))
    short_forms = {key: f" Short form: `{short}`." for short, key in SHORTHANDS.items()}
    lines = [f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|"]
    for field in fields(section):
        if is_dataclass(field.type):
            continue
        key = prefix + field.name
        if not meanings.get(field.name):
            raise SystemExit(f"{key} has no meaning; give it a docstring in {inspect.getfile(section)}")
        default = _written(getattr(section(), field.name))
        lines.append(f"| `{key}` | {default} | {meanings[field.name]}{short_forms.get(key, '')} |")
    return "\n".join(lines)


def _docstrings(section: type) -> Iterator[tuple[str, str]]:
    """Yield each field's docstring, on one line. Python drops them, so they are read from the source."""
    definition = next(ast.iter_child_nodes(ast.parse(inspect.getsource(section))))
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                yield name, " ".join(text.split()).replace("|", r"\|")


def _written(default: object) -> str:
    if default in (None, []):
        return ""
    if isinstance(default, list):
        return f"`[{','.join(default)}]`"
    return f"`{str(default).lower() if isinstance(default, bool) else default}`"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
