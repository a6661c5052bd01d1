"""A driver, running in the interpreter of the user's copy of its benchmark."""

import asyncio
import json
import logging
import os
import signal
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from clawtree.bench.gui_tasks.online.checkout import driver_command, last_line
from clawtree.core.errors import Fault

LONGEST_REPLY = 2**28
STOP_TIMEOUT_S = 50
"""The time that a driver gets to stop its virtual machine."""

Services = Mapping[str, Callable[..., Awaitable[Any]]]

log = logging.getLogger(__name__)


class DriverProcess:
    """The process of one driver, and the client of the JSON-line protocol in `drivers/serve.py`.

    It starts at the first `use`, since only a task says where the benchmark's checkout is.
    """

    def __init__(self, driver: str, address: str = "", settle_s: float = 0) -> None:
        self._driver = driver
        self._address = address
        self._settle_s = settle_s
        self._checkout = ""
        self._process: asyncio.subprocess.Process | None = None
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._busy = False

    @property
    def healthy(self) -> bool:
        return not self._busy and (self._process is None or self._process.returncode is None)

    async def use(self, checkout: str) -> None:
        """Start the driver in this checkout, unless it already runs there."""
        if checkout != self._checkout:
            await self._stop()
            self._process = await asyncio.create_subprocess_exec(
                *driver_command(Path(checkout), self._driver, self._address, self._settle_s),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=self._output,
                cwd=checkout,
                start_new_session=True,
                limit=LONGEST_REPLY,
            )
            self._checkout = checkout
            log.debug("Started the %s driver in %s, as process %d", self._driver, checkout, self._process.pid)

    async def call(self, method: str, seconds: float, services: Services | None = None, **arguments: Any) -> Any:
        """Call a method of the driver. Meanwhile the driver may call back any of the `services`."""
        if self._busy or not self._process:
            raise self._fault(method, "came before a reset, or after a call that never ended")
        self._busy = True
        try:
            async with asyncio.timeout(seconds):
                reply = await self._exchange({"method": method, "arguments": arguments})
                while "method" in reply:
                    reply = await self._exchange(await _run_service(services or {}, **reply))
        except TimeoutError:
            raise self._fault(method, f"took over {seconds:g} s; devices.timeout_s sets that") from None
        except (OSError, ValueError):
            end = os.fstat(self._output.fileno()).st_size
            last_output = last_line(os.pread(self._output.fileno(), 1000, max(0, end - 1000)))
            raise self._fault(method, f"ended its process: {last_output}") from None
        self._busy = False
        if "error" in reply:
            raise self._fault(method, f"failed: {reply['error']}")
        return reply["value"]

    async def close(self) -> None:
        await self._stop()
        self._output.close()

    async def _exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        assert self._process and self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps(message, default=str).encode() + b"\n")
        await self._process.stdin.drain()
        return json.loads(await self._process.stdout.readline())

    async def _stop(self) -> None:
        process = self._process
        self._process = None
        self._checkout = ""
        if process and process.stdin:
            try:
                process.stdin.close()
                with suppress(ProcessLookupError, TimeoutError):
                    if self._busy:
                        process.terminate()
                    await asyncio.wait_for(process.wait(), STOP_TIMEOUT_S)
            finally:
                self._busy = False
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def _fault(self, method: str, problem: str) -> Fault:
        return Fault("device", f"{self._driver}: `{method}` {problem}"[:1000])


async def _run_service(services: Services, method: str, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"value": await services[method](**arguments)}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}
