"""The text of a PDF or an Office file, from standard input to standard output.

An agent made the file, so it is parsed in a process of its own, with limits on memory and processor time.
"""

import io
import re
import resource
import sys
import zipfile
from collections.abc import Iterator
from xml.etree.ElementTree import Element, fromstring

MAX_CHARS = 1_000_000
MISSING_LIBRARY = 3
_LIMITS = {resource.RLIMIT_AS: 1 << 30, resource.RLIMIT_CPU: 20, resource.RLIMIT_CORE: 0}


def _pdf_lines(data: bytes) -> Iterator[str]:
    from pypdf import PdfReader

    for number, page in enumerate(PdfReader(io.BytesIO(data)).pages, 1):
        yield f"[page {number}]\n{page.extract_text()}"


def _office_lines(data: bytes) -> Iterator[str]:
    archive = zipfile.ZipFile(io.BytesIO(data))
    names = archive.namelist()
    if "xl/workbook.xml" in names:
        yield from _workbook_lines(archive)
    elif "word/document.xml" in names:
        yield from _paragraphs(fromstring(archive.read("word/document.xml")))
    else:
        slides = (re.fullmatch(r"ppt/slides/slide(\d+)\.xml", name) for name in names)
        for slide in sorted(filter(None, slides), key=lambda match: int(match[1])):
            yield f"[slide {slide[1]}]"
            yield from _paragraphs(fromstring(archive.read(slide[0])))


def _paragraphs(parent: Element) -> Iterator[str]:
    """A table's row is one line."""
    for child in parent:
        if child.tag.endswith("}p"):
            yield _text(child)
        elif child.tag.endswith("}tr"):
            yield "\t".join(" ".join(_paragraphs(cell)) for cell in child.iterfind("{*}tc"))
        else:
            yield from _paragraphs(child)


def _workbook_lines(archive: zipfile.ZipFile) -> Iterator[str]:
    has_strings = "xl/sharedStrings.xml" in archive.namelist()
    strings = list(map(_text, fromstring(archive.read("xl/sharedStrings.xml")))) if has_strings else []
    parts = {link.get("Id"): link.get("Target", "") for link in fromstring(archive.read("xl/_rels/workbook.xml.rels"))}
    for sheet in fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        part = parts[next(value for key, value in sheet.items() if key.endswith("}id"))]
        yield f"[sheet {sheet.get('name')}]"
        for row in fromstring(archive.read(part[1:] if part[0] == "/" else f"xl/{part}")).iterfind(".//{*}row"):
            yield "\t".join(filter(None, (_cell(cell, strings) for cell in row)))


def _cell(cell: Element, strings: list[str]) -> str:
    value, formula = cell.findtext("{*}v") or _text(cell), cell.findtext("{*}f")
    shown = (strings[int(value)] if cell.get("t") == "s" else value) + (f" (={formula})" if formula else "")
    return shown and f"{cell.get('r', '')}: {shown}"


def _text(element: Element) -> str:
    return "".join(run.text or "" for run in element.iterfind(".//{*}t"))


def main() -> None:
    for kind, limit in _LIMITS.items():
        ceiling = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (limit if ceiling == resource.RLIM_INFINITY else min(limit, ceiling),) * 2)
    data, left = sys.stdin.buffer.read(), MAX_CHARS
    try:
        for line in _pdf_lines(data) if data.startswith(b"%PDF") else _office_lines(data):
            sys.stdout.buffer.write(f"{line[:left]}\n".encode(errors="replace"))
            if (left := left - len(line) - 1) <= 0:
                break
    except ImportError:
        sys.exit(MISSING_LIBRARY)


if __name__ == "__main__":
    main()
