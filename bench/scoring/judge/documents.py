"""The text of a PDF or an Office file, from standard input to standard output.

An agent made the file, so it is parsed in a process of its own, with limits on memory and processor time.
"""

import io
import resource
import sys
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from typing import Any

MAX_CHARS = 1_000_000
MISSING_LIBRARY = 3
"""The exit code that says a parser is not installed, which is the node's fault and not the file's."""
_LIMITS = {resource.RLIMIT_AS: 1 << 30, resource.RLIMIT_CPU: 20, resource.RLIMIT_CORE: 0}


def _pdf_lines(data: bytes) -> Iterator[str]:
    from pypdf import PdfReader

    for number, page in enumerate(PdfReader(io.BytesIO(data)).pages, 1):
        yield f"[page {number}]\n{page.extract_text()}"


def _office_lines(data: bytes) -> Iterator[str]:
    """Yield an Office file's lines. Its content, and not its name, says which kind it is."""
    names = zipfile.ZipFile(io.BytesIO(data)).namelist()
    if "xl/workbook.xml" in names:
        return _workbook_lines(data)
    if "ppt/presentation.xml" in names:
        return _presentation_lines(data)
    return _document_lines(data)


def _document_lines(data: bytes) -> Iterator[str]:
    from docx import Document

    yield from _paragraphs(Document(io.BytesIO(data)).element)


def _presentation_lines(data: bytes) -> Iterator[str]:
    from pptx import Presentation

    for number, slide in enumerate(Presentation(io.BytesIO(data)).slides, 1):
        yield f"[slide {number}]"
        yield from _paragraphs(slide.element)


def _paragraphs(parent: Any) -> Iterator[str]:
    """Yield each paragraph below an XML element as a line, and each row of a table as one.

    The libraries' own `text` leaves out tracked insertions, content controls and text boxes, which a judge must see.
    """
    for child in parent.iterfind("*"):
        if child.tag.endswith("}p"):
            yield "".join(run.text or "" for run in child.iterfind(".//{*}t"))
        elif child.tag.endswith("}tr"):
            yield "\t".join(" ".join(_paragraphs(cell)) for cell in child.iterfind("{*}tc"))
        else:
            yield from _paragraphs(child)


def _workbook_lines(data: bytes) -> Iterator[str]:
    from openpyxl import load_workbook

    # openpyxl gives a cell either its stored value or its formula, so the workbook is opened twice.
    values: Any = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    formulas: Any = load_workbook(io.BytesIO(data), read_only=True)
    for value_sheet, formula_sheet in zip(values.worksheets, formulas.worksheets, strict=True):
        yield f"[sheet {value_sheet.title}]"
        # The size that a file states for a sheet can be wrong.
        value_sheet.reset_dimensions()
        formula_sheet.reset_dimensions()
        for value_row, formula_row in zip(value_sheet.values, formula_sheet.rows, strict=True):
            cells = [_cell(value, cell) for value, cell in zip(value_row, formula_row, strict=True)]
            if any(cells):
                yield "\t".join(filter(None, cells))


def _cell(value: Any, cell: Any) -> str:
    """Return a cell as `B1: 3 (=1+2)`, or the empty string for an empty one."""
    if isinstance(value, datetime) and value.time() == time.min:
        value = value.date()
    parts = [] if value is None else [str(value)]
    if cell.data_type == "f":
        formula = getattr(cell.value, "text", cell.value)  # An array formula is an object.
        parts.append(f"({formula})")
    return f"{cell.coordinate}: {' '.join(parts)}" if parts else ""


def main() -> None:
    for kind, limit in _LIMITS.items():
        _, ceiling = resource.getrlimit(kind)
        if ceiling != resource.RLIM_INFINITY:
            limit = min(limit, ceiling)
        resource.setrlimit(kind, (limit, limit))
    data = sys.stdin.buffer.read()
    chars_left = MAX_CHARS
    try:
        lines = _pdf_lines(data) if data.startswith(b"%PDF") else _office_lines(data)
        for line in lines:
            sys.stdout.buffer.write(f"{line[:chars_left]}\n".encode(errors="replace"))
            chars_left -= len(line) + 1
            if chars_left <= 0:
                break
    except ImportError:
        sys.exit(MISSING_LIBRARY)


if __name__ == "__main__":
    main()
