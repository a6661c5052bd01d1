"""A table as a task set. Each row is one task, and is read only when it is asked for."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from typing import Any

from clawtree.bench.formats.importable import are_swe_columns, import_first
from clawtree.bench.formats.unread import as_metadata
from clawtree.bench.tables.columns import PROMPT_COLUMNS, cell, find_column, own_name
from clawtree.bench.tables.prompts import read_prompt
from clawtree.bench.tables.recognition import FORMAT, WORKSPACE_FIELDS
from clawtree.bench.tables.rows import Row, Rows
from clawtree.bench.tasks.task import About, Need, Task
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import encodable
from clawtree.core.records.messages import Message

WORKDIR = "/workspace"
ID_COLUMN = "task_id"
_SAMPLED_ROWS = 100
_SYSTEM_COLUMNS = ("system", "system_prompt")
_MEDIA_COLUMNS = ("image", "images", "audio", "video", "videos")
_QUESTION_PARTS = ("choices", "options", "context", "passage")


class TableTasks:
    """The `TaskSet` of a table's rows. Indexing a row that is no sound task raises `InputError`.

    `prompt` names the prompt's column. `check` is given each row's place and metadata, and may refuse it.
    """

    def __init__(
        self,
        name: str,
        rows: Rows,
        prompt: str | None = None,
        check: Callable[[str, Mapping[str, Any]], object] | None = None,
    ) -> None:
        require(len(rows), f"{name} has no rows; add some")
        self.name = name
        self.rows = rows
        self.needs: dict[Need, str] = {"chat": name, "verifier": name}
        self._check = check
        columns = _sample(rows)
        if prompt is None and are_swe_columns(columns):
            raise import_first(name, "rows of SWE tasks")
        self._prompt = find_column(name, columns, "prompt", prompt, PROMPT_COLUMNS)
        if prompt is None:
            _require_whole_prompt(name, columns, self._prompt)
        self._joins_input = prompt is None and self._prompt == "instruction"
        """Whether the table is in Alpaca's form, where `input` holds what the instruction is about."""

    def about(self, index: int) -> About:
        task = self[index]
        category = encodable(str(task.metadata.get("category") or ""))
        return About(task.id, self.rows.where(index), FORMAT, category, task.prompt)

    def id_of(self, index: int) -> str:
        """Return a row's id, even if the row is no sound task."""
        try:
            return _row_id(self.rows[index], index)
        except InputError:
            return _row_id({}, index)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Task:
        index = range(len(self))[index]
        where = self.rows.where(index)
        row = self.rows[index]
        _refuse_unread(where, row)
        prompt, messages = read_prompt(where, self._prompt, cell(row, self._prompt))
        if self._joins_input and not messages and cell(row, "input"):
            prompt = f"{prompt}\n\n{encodable(str(cell(row, 'input')))}"
        system = next(filter(None, (cell(row, name) for name in _SYSTEM_COLUMNS)), None)
        if isinstance(system, str) and not any(message.role == "system" for message in messages):
            messages = [Message("system", encodable(system)), *(messages or [Message("user", prompt)])]
            prompt = f"{messages[0].content}\n\n{prompt}"
        metadata = self._metadata(where, row)
        if self._check:
            self._check(where, metadata)
        return Task(_row_id(row, index), prompt, WORKDIR, files={}, checker=None, metadata=metadata, messages=messages)

    def _metadata(self, where: str, row: Row) -> dict[str, Any]:
        """Return the columns other than the prompt. The fields of a column `metadata` join them."""
        own = {own_name(row, self._prompt), own_name(row, ID_COLUMN)}
        columns = {name: _plain(where, name, value) for name, value in row.items() if name not in own}
        if not isinstance(columns.get("metadata"), dict):
            return columns
        stated = columns.pop("metadata")
        return as_metadata(where, columns, (), stated)


def _row_id(row: Row, index: int) -> str:
    """Return a row's `task_id`, or else an id from its position."""
    stated = cell(row, ID_COLUMN)
    return encodable(str("" if stated is None else stated).strip()) or f"task_{index:05d}"


def _sample(rows: Rows) -> Row:
    """Return the columns that any of the first rows has. If none can be read, the first one's error is raised."""
    columns: Row = {}
    for index in range(min(len(rows), _SAMPLED_ROWS)):
        with suppress(InputError):
            columns = rows[index] | columns
    return columns or rows[0]


def _require_whole_prompt(name: str, row: Row, prompt: str) -> None:
    """Refuse a table whose questions go on in another column, without which no model could answer them."""
    shown = str(cell(row, prompt))
    for column in _QUESTION_PARTS:
        value = _plain(name, column, cell(row, column)) or []
        parts = value if isinstance(value, list) else [value]
        require(
            all(str(part) in shown for part in parts),
            f"{name} has `{column}`, which the model would not be shown; write it into `{prompt}`, "
            f"or add tasks.prompt={prompt} if that is the whole question",
        )


def _refuse_unread(where: str, row: Row) -> None:
    """Refuse what would change a task, and would be ignored as metadata."""
    for name, value in row.items():
        key = str(name).strip().lower()
        if key in WORKSPACE_FIELDS and value:
            raise InputError(
                f"{where} has `{name}`, which a table cannot have; save such tasks as a JSON Lines file of their own"
            )
        if key in _MEDIA_COLUMNS and value and not isinstance(value, str):
            raise InputError(f"{where} has `{name}`, which the model would not be shown; a table's prompts are text")


def _plain(where: str, column: str, value: Any) -> Any:
    """Return a cell as JSON would hold it, so that every format gives the same task."""
    if isinstance(value, Mapping):
        return {key: _plain(where, column, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(where, column, item) for item in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    require(
        isinstance(value, str | int | float | bytes | None),
        f"{where}: `{column}` holds a {type(value).__name__}, which a task cannot carry; remove the column",
    )
    return value
