"""An X server in a sandbox of its own, where the agent's programs cannot end it, with its pointer and keyboard."""

import asyncio
import struct
from contextlib import suppress
from pathlib import Path

from PIL import Image

from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import PYTHON, Command, Exit, File

SIZE = (1280, 800)
_SOCKETS = "/tmp/.X11-unix"
_FRAME = "Xvfb_screen0"
_SERVER = ["Xvfb", ":0", "-screen", "0", f"{SIZE[0]}x{SIZE[1]}x24", "-dpi", "96", "-fbdir", _SOCKETS]
_SERVER += ["-nolisten", "tcp", "-nolock", "-noreset", "-nocursor", "-wr", "-r", "-s", "0"]
_SERVER += ["-extension", "MIT-SHM", "-extension", "GLX"]


class DesktopSandboxes(Bubblewrap):
    """Bubblewrap sandboxes that can tell whether their programs are at work."""

    def busy(self, sandbox_id: str) -> bool:
        """Return whether one of the sandbox's processes is running, or is waiting for a core or the disk."""
        with suppress(OSError, KeyError):
            states = (
                (path / "stat").read_bytes().rpartition(b")")[2] for path in self._running[sandbox_id].processes()
            )
            return any(state[1:2] in b"RD" for state in states)
        return sandbox_id in self._running


class Display:
    """An Xvfb server in one sandbox, and a second sandbox in which xdotool sends it input."""

    def __init__(self, sandboxes: DesktopSandboxes, timeout_s: float) -> None:
        self.sandbox_id = ""
        self._input_sandbox_id = ""
        self._sandboxes = sandboxes
        self._timeout_s = timeout_s
        self._server: asyncio.Task[Exit] | None = None

    @property
    def socket(self) -> dict[str, str]:
        """The mount that lets a sandbox's programs reach it as `:0`."""
        return {f"{_SOCKETS}/X0": str(self._sandboxes.folder(self.sandbox_id) / "workspace/X0")}

    async def start(self) -> None:
        self.sandbox_id = await self._sandboxes.create(_SOCKETS, {})
        self._input_sandbox_id = await self._sandboxes.create("/workspace", {})
        self._server = asyncio.create_task(self._sandboxes.run(self.sandbox_id, Command(_SERVER)))
        while not (self._sandboxes.folder(self.sandbox_id) / "workspace" / _FRAME).exists():
            self.require_running()
            await asyncio.sleep(0.02)
        await self.xdotool("mousemove", SIZE[0] // 2, SIZE[1] // 2)

    def require_running(self) -> None:
        if self._server is None or self._server.done():
            output = self._server.result().stderr.strip()[-300:] if self._server else ""
            raise Fault("device", f"the X server is not running: {output}".removesuffix(": "))

    async def xdotool(self, *words: object) -> Exit:
        return await self._run(["xdotool", *map(str, words)])

    async def type(self, text: str) -> None:
        program = {"keys.py": File(Path(__file__).with_name("typist.py").read_bytes())}
        await self._run([PYTHON, "-I", "-S", "/root/keys.py"], text.encode(errors="replace"), program)

    def frame(self) -> bytes:
        """Return the raw framebuffer, which Xvfb keeps in an XWD file."""
        self.require_running()
        try:
            return (self._sandboxes.folder(self.sandbox_id) / "workspace" / _FRAME).read_bytes()
        except OSError as error:
            raise Fault("device", f"the screen cannot be read: {error.strerror}") from None

    def grab(self) -> Image.Image:
        """Return the framebuffer as an image."""
        frame = self.frame()
        header = struct.unpack_from(">20I", frame)
        header_size = header[0]
        pixel_format = "XRGB" if header[7] else "BGRX"
        bytes_per_line = header[12]
        colour_map_size = 12 * header[19]
        pixels = frame[header_size + colour_map_size :]
        return Image.frombytes("RGB", SIZE, pixels, "raw", pixel_format, bytes_per_line)

    async def close(self) -> None:
        server = self._server
        self._server = None
        for sandbox_id in (self._input_sandbox_id, self.sandbox_id):
            await self._sandboxes.destroy(sandbox_id)
        if server:
            await asyncio.gather(server, return_exceptions=True)

    async def _run(self, argv: list[str], stdin: bytes = b"", home: dict[str, File] | None = None) -> Exit:
        self.require_running()
        command = Command(
            argv, {"DISPLAY": ":0"}, stdin=stdin, home=home or {}, mounts=self.socket, timeout_s=self._timeout_s
        )
        result = await self._sandboxes.run(self._input_sandbox_id, command)
        if result.code:
            raise Fault("device", f"xdotool failed: {result.limit or result.stderr.strip()[-300:]}")
        return result
