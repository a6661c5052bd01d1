"""One phone on an adb server, through adbutils."""

import asyncio
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from adbutils import AdbClient, AdbConnection, AdbError, adb_path

from clawtree.actors.device.deadlines import TRANSFER_TIMEOUTS
from clawtree.core.errors import Fault, InputError, require

FAILURES = (AdbError, OSError, EOFError, ValueError, AssertionError)

T = TypeVar("T")


def find_adb() -> str:
    """Return the path of the adb on PATH, or else of the one that adbutils ships."""
    try:
        return str(adb_path())
    except AdbError:
        raise InputError("there is no adb; install Android's platform tools, or the package `adb`") from None


def _adb_command() -> str:
    return "adb" if shutil.which("adb") else find_adb()


class _Connection(AdbConnection):
    def _safe_connect(self) -> Any:
        """Connect, and nothing more. Where no server answers, adbutils would start one and leave it running."""
        return self._create_socket()


class AdbServer(AdbClient):
    """A client of an adb server, whose every connection has a time limit."""

    def __init__(self, address: str, timeout_s: float) -> None:
        host, colon, port = address.strip().removeprefix("tcp:").partition(":")
        valid = host and (not colon or (port.isdecimal() and 0 < int(port) < 65536))
        require(valid, f"devices.adb={address} is no address; give HOST:PORT, such as 127.0.0.1:5037")
        super().__init__(host, int(port or 5037))
        self.timeout_s = timeout_s

    def make_connection(self, timeout: float | None = None) -> AdbConnection:
        connection = _Connection(self.host, self.port)
        connection.conn.settimeout(min(timeout or self.timeout_s, TRANSFER_TIMEOUTS * self.timeout_s))
        return connection

    def states(self) -> dict[str, str]:
        """Return each phone's state by its serial. A usable phone is in the state `device`."""
        try:
            return {phone.serial: phone.state for phone in self.list()}
        except FAILURES:
            fix = f"run `{_adb_command()} start-server`, or set devices.adb"
            raise InputError(f"no adb server answers at {self.host}:{self.port}; {fix}") from None


class Adb:
    """An asynchronous connection to one phone. Every failure is a `Fault`."""

    def __init__(self, server: AdbServer, serial: str) -> None:
        self.serial = serial
        self._server = server
        self._device = server.device(serial)
        self._threads = ThreadPoolExecutor(2)  # A phone that hangs then holds up no other.

    async def run(self, script: str, timeouts: float = 1) -> Any:
        """Run a shell script. The result has `returncode`, and `stdout` and `stderr` as bytes."""
        seconds = timeouts * self._server.timeout_s
        return await self._call(lambda: self._device.shell2(script, seconds, encoding=None, v2=True), timeouts)

    async def push(self, data: bytes, path: str) -> None:
        await self._call(lambda: self._device.sync.push(data, path, 0o644, check=True), TRANSFER_TIMEOUTS)

    async def attach(self) -> None:
        """Make sure that the phone is usable.

        The server finds phones on USB, but must be told of those on a network.
        """
        if ":" in self.serial and await self._state() != "device":
            await self.detach()
            await self._call(lambda: self._server.connect(self.serial, self._server.timeout_s))
        if (state := await self._state()) != "device":
            advice = "; allow USB debugging on its screen" if state == "unauthorized" else ""
            raise Fault("device", f"phone {self.serial} is {state}{advice}")
        if "shell_v2" not in await self._call(self._device.get_features):
            raise Fault("device", f"phone {self.serial} reports no exit codes; it needs Android 7 or later")

    async def detach(self) -> None:
        await self._call(lambda: self._server.disconnect(self.serial))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _state(self) -> str:
        phones = await self._call(self._server.list)
        return next((phone.state for phone in phones if phone.serial == self.serial), "not attached")

    async def _call(self, function: Callable[[], T], timeouts: float = 1) -> T:
        seconds = timeouts * self._server.timeout_s
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._threads.submit(function)), seconds)
        except TimeoutError:
            raise Fault("device", f"phone {self.serial} did not answer within {seconds:g} s") from None
        except FAILURES as error:
            cause = "the connection ended" if isinstance(error, EOFError) else error
            raise Fault("device", f"phone {self.serial}: {cause}") from None
