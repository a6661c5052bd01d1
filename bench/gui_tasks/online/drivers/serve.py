"""Answers JSON lines with the methods of a driver: `serve.py DRIVER ADDRESS SETTLE_S`, in the benchmark's checkout.

A request is `{"method", "arguments"}`, and its reply `{"value"}` or `{"error"}`. A driver may send such requests back
while it works. It is closed at the end of the input, which also comes when Clawtree is killed.
"""

import asyncio
import inspect
import json
import os
import runpy
import select
import signal
import sys
import threading
import time
import traceback
from typing import Any

IDLE_EXIT_S = 1
"""The time that an idle driver gets to see the end of its input, before it is interrupted."""


class Channel:
    """The JSON-line link to Clawtree.

    It takes over the standard streams, so the benchmark's own prints cannot disturb it.
    """

    def __init__(self) -> None:
        self._input = os.fdopen(os.dup(0))
        self._output = os.fdopen(os.dup(1), "w")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def receive(self) -> Any:
        return json.loads(self._input.readline() or "null")

    def send(self, **message: Any) -> None:
        print(json.dumps(message), file=self._output, flush=True)

    def ask(self, method: str, **arguments: Any) -> Any:
        """Call a method on Clawtree's side, and return its result."""
        self.send(method=method, arguments=arguments)
        reply = self.receive()
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply["value"]

    def interrupt_when_abandoned(self) -> None:
        """Interrupt the main thread once Clawtree has gone. The benchmarks' own calls have no deadlines."""
        hang_up = select.poll()
        hang_up.register(self._output, 0)
        hang_up.poll()
        time.sleep(IDLE_EXIT_S)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def become_a_grandchild() -> None:
    """Fork, and go on in the child.

    A Ray worker that loses its node kills its children, which would leave the VM running.
    """
    if child := os.fork():
        signal.signal(signal.SIGTERM, lambda *_: os.kill(child, signal.SIGTERM))
        os._exit(os.waitpid(child, 0)[1] != 0)


def main(path: str, address: str, settle_s: str) -> None:
    become_a_grandchild()
    channel = Channel()
    loop = asyncio.new_event_loop()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=channel.interrupt_when_abandoned, daemon=True).start()
    sys.path.insert(0, os.getcwd())
    driver = runpy.run_path(path)["Driver"](address, float(settle_s), channel.ask)

    def call(method: str, arguments: dict[str, Any]) -> Any:
        result = getattr(driver, method)(**arguments)
        return loop.run_until_complete(result) if inspect.isawaitable(result) else result

    try:
        while request := channel.receive():
            try:
                channel.send(value=call(**request))
            except (Exception, SystemExit) as error:
                traceback.print_exc()
                channel.send(error=f"{type(error).__name__}: {error}")
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        call("close", {})


if __name__ == "__main__":
    main(*sys.argv[1:])
