"""Finding a table's columns by their names, in any letter case. `a.b` is the field `b` of the column `a`."""

from collections.abc import Mapping, Sequence
from typing import Any

from clawtree.core.errors import InputError
from clawtree.core.strings import abbreviate

PROMPT_COLUMNS = ("prompt", "messages", "question", "problem", "query", "user_query", "instruction", "input")
ANSWER_COLUMNS = (
    "answer",
    "final_answer",
    "expected_answer",
    "ground_truth",
    "reward_model.ground_truth",
    "answers",
    "target",
    "solution",
    "label",
)
"""The usual names, of which the first that a table has is used."""
_MISSING = object()


def column_key(name: object) -> str:
    """Return a column's name without its letter case and its choice of spaces, dashes or underscores."""
    return "_".join(str(name).lower().replace("-", " ").split())


def own_name(row: Mapping[str, Any], name: str) -> str | None:
    """Return a column's name as the row spells it, if the row has that column."""
    if name in row:
        return name
    key = column_key(name)
    return next((own for own in row if column_key(own) == key), None)


def cell(row: Mapping[str, Any], column: str, default: Any = None) -> Any:
    """Return a row's value in a column, or in a field of one."""
    if (own := own_name(row, column)) is not None:
        return row[own]
    outer, dot, inner = column.partition(".")
    nested = cell(row, outer) if dot else None
    return cell(nested, inner, default) if isinstance(nested, Mapping) else default


def find_column(where: str, row: Mapping[str, Any], setting: str, named: str | None, usual: Sequence[str]) -> str:
    """Return the column that `tasks.SETTING` has `named`, or else the first of the `usual` ones that the row has."""
    for name in [named] if named else usual:
        if cell(row, name, _MISSING) is not _MISSING:
            return name
    missing = f"no column `{named}`" if named else f"no column with a usual name for the {setting}"
    others = f", out of: {abbreviate([str(name) for name in row], 12)}" if row else ""
    raise InputError(f"{where} has {missing}; name it with tasks.{setting}=COLUMN{others}")
