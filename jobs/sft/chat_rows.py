"""The rows of a chat file in JSON Lines, JSON or Parquet, and their fields."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clawtree.core.errors import InputError, require
from clawtree.core.reading.json_records import records
from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects.fields import Json, parse_json

MAX_LINE_MB = 32
_PARQUET_MAGIC = b"PAR1"
_BATCH_ROWS = 64


def read_rows(path: Path) -> Iterator[tuple[str, Json]]:
    """Yield each row with its place in the file."""
    try:
        with path.open("rb") as file:
            is_parquet = file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC or path.suffix.lower() == ".parquet"
        yield from _parquet_rows(path) if is_parquet else _json_rows(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}; give a `collect` run or a chat file") from None


def stated(value: Any, name: str) -> Json:
    """Return an object's fields by their names in lower case, less those that are null."""
    require(isinstance(value, dict), f"{name} must be an object")
    fields: Json = {}
    for written, item in value.items():
        key = written.strip().lower()
        if item is not None:
            require(fields.setdefault(key, item) == item, f"{name} has `{key}` twice")
    return fields


def nested(value: Any, name: str) -> Any:
    """Return a value that a table may have stored as JSON text."""
    if not isinstance(value, str):
        return value
    try:
        return parse_json(f'{{"value": {value.strip() or "null"}}}'.encode())["value"]
    except ApiError:
        raise InputError(f"{name} is text, but not JSON") from None


def objects(value: Any, name: str) -> list[Json]:
    """Return the fields of each object in a list."""
    listed = nested(value, name) or []
    require(isinstance(listed, list), f"{name} must be a list")
    return [stated(nested(item, f"an entry of {name}"), f"each entry of {name}") for item in listed]


def is_empty(value: Any) -> bool:
    """Tell whether a cell says nothing. False and 0 do say something."""
    return value in ("", [], {})


def _json_rows(path: Path) -> Iterator[tuple[str, Json]]:
    for record, _ in records(path, MAX_LINE_MB << 20):
        where = f"{path}, line {record.line}"
        try:
            yield where, parse_json(record.text().encode())
        except ApiError as error:
            cause = str(error).replace("the body", "this")
            raise InputError(f"{where}: {cause}; give one JSON object for each conversation") from None


def _parquet_rows(path: Path) -> Iterator[tuple[str, Json]]:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path) as file:
            batches = file.iter_batches(_BATCH_ROWS)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict"))
            for number, row in enumerate(rows, 1):
                yield f"{path}, row {number}", _without_padding(row)
    except (ArrowException, OSError, KeyError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}); fetch or write it again") from None


def _without_padding(value: Any) -> Any:
    """Drop the nulls with which Parquet gives each object in a column the fields of all the others.

    Otherwise one tool would get another's parameters. A call that passes a real `null` must keep its arguments as text.
    """
    if isinstance(value, dict):
        return {str(key): _without_padding(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_padding(item) for item in value]
    return value
