"""Reading a review sheet that is a CSV file, as version 1 wrote it, so that it can be migrated to a workbook.

Version 1 put an apostrophe before any text that a spreadsheet could take for a formula, a number or a date, and
before a formula's sign after a separator or a line break.
"""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path

from clawtree.core.errors import InputError
from clawtree.core.storage.disk import not_utf8

_SEPARATORS = ",;\t|"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|ember|ober)?"
_BOOLEAN_OR_DATE = re.compile(rf"true|false|{_MONTH}[\s./-]*\d[\d\s,./-]*", re.IGNORECASE)
_ESCAPED_INNER_FORMULA = re.compile(r"""([,;\t\n][ "]*)'('*[=+@-])""")


def read_csv(path: Path, data: bytes, is_header: Callable[[list[str]], bool]) -> list[list[str]]:
    """Return the rows of a CSV file under the separator that gives it a header, or no rows if none does."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise not_utf8(path) from None
    for separator in _SEPARATORS:
        # Without `strict`, one open quote would swallow the rows below it.
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=True)
        rows = []
        try:
            for cells in reader:
                rows.append([cell.strip() for cell in cells])
        except csv.Error as error:
            if any(map(is_header, rows)):
                raise InputError(f"{path}, row {len(rows) + 1}: not CSV ({error}); correct the quotes there") from None
        if any(map(is_header, rows)):
            return rows
    return []


def looks_like_value(text: str) -> bool:
    """Return whether a spreadsheet that opens a CSV file may convert this text, as it makes `7` of `007`."""
    return bool(text) and (not text[0].isalpha() or bool(_BOOLEAN_OR_DATE.fullmatch(text.strip())))


def unescape(cell: str) -> str:
    """Remove the apostrophes that version 1 added. Some spreadsheets have dropped the first one themselves."""
    if cell.startswith("'") and looks_like_value(cell[1:]):
        cell = cell[1:]
    return _ESCAPED_INNER_FORMULA.sub(r"\1\2", cell)
