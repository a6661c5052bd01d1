"""A task with the person at a terminal."""

import asyncio
import os
import sys
import termios
from contextlib import suppress
from typing import Any

from clawtree.assistant.progress import Progress, Request
from clawtree.jobs.reporting.terminal import console

YES = ("y", "yes", "是")


async def attend(progress: Progress) -> None:
    """Show a task's steps and ask its questions, until it ends."""
    shown = 0

    def has_news() -> object:
        return progress.end or progress.request or len(progress.steps) > shown

    while True:
        await progress.wait_until(has_news)
        for step in progress.steps[shown:]:
            shown += 1
            console.print(f"{shown:>3}  {step}")
        if progress.end:
            return
        if request := progress.request:
            await _ask(request)


async def _ask(request: Request) -> None:
    """Ask one question. What was typed before it is discarded, but piped input counts, one line to a question."""
    with suppress(termios.error):
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question does not answer it.
    console.print(request.text, style="bold")
    console.print("[y/N] " if request.kind == "confirmation" else "> ", end="")
    reading = asyncio.create_task(_read_line())
    try:
        either: list[asyncio.Future[Any]] = [reading, request.reply]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    finally:
        reading.cancel()
    if request.reply.done() or not sys.stdin.isatty():
        console.print()
    if not request.reply.done():
        line = reading.result()
        if request.kind == "confirmation":
            request.reply.set_result(line.lower() in YES)
        else:
            request.reply.set_result(line or False)


async def _read_line() -> str:
    """Read a line, which is empty at the end of the input. Nothing is buffered for a later question."""
    line = b""
    while (byte := await _read_byte()) not in (b"", b"\n"):
        line += byte
    return line.decode(errors="replace").strip()


async def _read_byte() -> bytes:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    try:
        with suppress(PermissionError):  # A plain file cannot be watched, and is always ready.
            loop.add_reader(0, ready.set)
            await ready.wait()
    finally:
        loop.remove_reader(0)
    return os.read(0, 1)
