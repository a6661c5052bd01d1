"""How tables, money, times and scripts are written in the tasks' files."""

from __future__ import annotations

import csv
import inspect
import io
import json
from collections.abc import Callable, Iterable, Sequence
from datetime import date, timedelta
from decimal import Decimal

Row = dict[str, str]


def decoded(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def csv_text(header: str, rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header.split(","), *rows])
    return text.getvalue()


def json_text(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def lines_text(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def money(amount: int) -> str:
    return str(Decimal(amount).scaleb(-2))


def cents(text: str) -> int:
    return int(Decimal(text) * 100)


def clock(minute: int) -> str:
    return f"{minute // 60 % 24:02}:{minute % 60:02}"


def minutes(text: str) -> int:
    hour, minute = text.split(":")
    return int(hour) * 60 + int(minute)


def shifted(day: str, days: int) -> str:
    return str(date.fromisoformat(day) + timedelta(days))


def source_of(function: Callable[..., object], stated: Callable[[str], bool]) -> str:
    """The function's text. A line that ends in `# rule: NAME` is there only if that rule is stated."""
    lines = (line.partition("  # rule: ") for line in inspect.getsource(function).splitlines())
    return lines_text(code for code, _, rule in lines if not rule or stated(rule))
