"""The hdc program, HarmonyOS's adb. It always exits with 0, so failures are read from its output."""

import asyncio
import re
import secrets
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from clawtree.actors.device.deadlines import TRANSFER_TIMEOUTS
from clawtree.core.errors import Fault, InputError


def find_hdc() -> str:
    if program := shutil.which("hdc"):
        return program
    raise InputError("HarmonyOS needs hdc, which is not on PATH; add the `toolchains` folder of the HarmonyOS SDK")


def list_targets(program: str, timeout_s: float) -> list[str]:
    try:
        with tempfile.TemporaryFile("w+") as output:
            argv = [program, "list", "targets"]
            subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, timeout=timeout_s, check=True)
            output.seek(0)
            return sorted(re.findall(r"^([\w.:-]+)\s*$", output.read(), re.MULTILINE))
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise InputError(f"`hdc list targets` failed ({error}); repair hdc, or run `hdc kill -r`") from None


class Hdc:
    """An asynchronous connection to one phone. Every failure is a `Fault`."""

    def __init__(self, program: str, target: str, timeout_s: float) -> None:
        self._program = program
        self.target = target
        self._timeout_s = timeout_s

    async def attach(self) -> None:
        if ":" in self.target:
            await self._run("tconn", self.target)

    async def shell(self, script: str, timeouts: float = 1) -> tuple[int, str]:
        """Run a script, and return its exit code and its standard output and error together."""
        mark = f"exit-{secrets.token_hex(4)}="
        command = f"sh -c {shlex.quote(script)} </dev/null; echo {mark}$?"
        printed = await self._run("-t", self.target, "shell", command, timeouts=timeouts)
        output, found, code = printed.replace("\r\n", "\n").rpartition(mark)
        if not (found and code.strip().isdecimal()):
            raise Fault("device", f"phone {self.target} did not finish a command: {printed.strip()[:200]}")
        return int(code), output

    async def send(self, data: bytes, path: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            await asyncio.to_thread(Path(folder, "file").write_bytes, data)
            await self._transfer("send", f"{folder}/file", path)

    async def receive(self, path: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            await self._transfer("recv", path, f"{folder}/file")
            return Path(folder, "file").read_bytes()

    async def _transfer(self, verb: str, source: str, target: str) -> None:
        printed = await self._run("-t", self.target, "file", verb, source, target, timeouts=TRANSFER_TIMEOUTS)
        if "FileTransfer finish" not in printed:
            raise Fault("device", f"phone {self.target}: `hdc file {verb}` failed: {printed.strip()[:200]}")

    async def _run(self, *arguments: str, timeouts: float = 1) -> str:
        """Run hdc, and return its output.

        That goes through a file, since a server that hdc starts would hold a pipe open.
        """
        seconds = timeouts * self._timeout_s
        with tempfile.TemporaryFile() as output:
            process = await asyncio.create_subprocess_exec(
                self._program, *arguments, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            try:
                await asyncio.wait_for(process.wait(), seconds)
            except TimeoutError:
                raise Fault("device", f"phone {self.target} did not answer within {seconds:g} s") from None
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
            output.seek(0)
            return output.read().decode(errors="replace")
