"""The process in which the benchmark's parts run, so that a crash, a hang or a CUDA error costs only one of them."""

import gc
import importlib
import multiprocessing
import os
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Self

import psutil


class Worker:
    """A child process that runs the `measure` of one module after another. It is restarted after a failure.

    `measure` yields dictionaries of figures. Those that it has yielded are kept, however it ends.
    """

    def __init__(self) -> None:
        self._process: multiprocessing.process.BaseProcess | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def run(self, module: str, argument: object, limit_s: float) -> dict:
        """Return the module's figures, its seconds, and an `error` if it failed."""
        if limit_s <= 0:
            return {"error": "no time was left for it"}
        started = time.monotonic()
        if self._process is None:
            self._start()
        figures: dict = {}
        try:
            self._connection.send((module, argument))
            while True:
                if not self._connection.poll(max(started + limit_s - time.monotonic(), 0)):
                    figures["error"] = f"it took over {limit_s:.0f} s"
                    break
                more = self._connection.recv()
                if more is None:
                    break
                figures |= more
        except (EOFError, ConnectionError):
            self._process.join(5)
            figures["error"] = f"its process ended with code {self._process.exitcode}"
        if "error" in figures:
            self._stop()
        return figures | {"part_s": time.monotonic() - started}

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,))
        self._process.start()
        theirs.close()

    def _stop(self) -> None:
        """End the process and all that it started, such as pytest and compilers."""
        if self._process is None:
            return
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self._process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        self._process.kill()
        self._process.join(5)
        self._connection.close()
        self._process = None


def _serve(connection: Connection) -> None:
    os.dup2(2, 1)  # Only the report goes to the standard output.
    while True:
        module, argument = connection.recv()
        try:
            for figures in importlib.import_module(module).measure(argument):
                connection.send(figures)
        except Exception as error:
            traceback.print_exc()
            connection.send({"error": f"{type(error).__name__}: {error}"[:1000]})
        gc.collect()
        connection.send(None)
