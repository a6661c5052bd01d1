"""A workspace file as text for a judge to read."""

import asyncio
import os
import subprocess
import sys

from clawtree.bench.scoring.judge import documents
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import File

DOCUMENT_TIMEOUT_S = 300


def is_document(name: str, file: File) -> bool:
    """Return whether a file is a PDF or an Office file, whose text needs a parser."""
    office = name.lower().endswith((".docx", ".xlsx", ".xlsm", ".pptx"))
    return file.data.startswith(b"%PDF") or (office and file.data.startswith(b"PK"))


def plain_text(file: File) -> str:
    """Return a file's UTF-8 text, or say in square brackets what else it is. No other encoding is guessed."""
    data = file.data
    if file.link:
        return f"[a link to {data.decode(errors='replace')}]"
    start = data[:8192].decode(errors="replace")
    if "\0" in start or start.count("\ufffd") > max(len(start) // 5, 1):
        return f"[{len(data)} bytes that are not UTF-8 text]"
    try:
        return data.decode("utf-8-sig") or "[an empty file]"
    except UnicodeDecodeError:
        escaped = data.decode("utf-8-sig", errors="backslashreplace")
        return f"[not valid UTF-8; each bad byte is shown as \\xNN]\n{escaped}"


async def document_text(file: File) -> str:
    """Return a document's text, read by a child process.

    A file that breaks the parser or its limits is shown as unreadable. Only the node's own failure is a fault.
    """
    argv = [sys.executable, "-P", documents.__file__]
    env = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_", "HOME"))}
    # openpyxl imports NumPy, whose thread for each core would use up the child's address space on a large node.
    env["OPENBLAS_NUM_THREADS"] = "1"
    try:
        process = await asyncio.create_subprocess_exec(
            *argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=env
        )
    except OSError as error:
        raise Fault("node", f"it could not start a process to read a document: {error}") from None
    try:
        text, _ = await asyncio.wait_for(process.communicate(file.data), DOCUMENT_TIMEOUT_S)
    except TimeoutError:
        raise Fault("node", f"it was too busy to read a document within {DOCUMENT_TIMEOUT_S} s") from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode == documents.MISSING_LIBRARY:
        raise Fault(
            "judge", "this node cannot read documents; run `pip install pypdf openpyxl python-docx python-pptx`"
        )
    if process.returncode or not text.strip():
        return f"[a document of {len(file.data)} bytes, from which no text could be read]"
    return text.decode(errors="replace")
