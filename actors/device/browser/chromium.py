"""One Chromium process, shared by many contexts and launched again after a crash."""

import asyncio
import importlib.util
import logging
import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.errors import Fault, InputError, require
from clawtree.core.storage.disk import user_path

if TYPE_CHECKING:
    from playwright.async_api import Browser, BrowserContext, Playwright

LAUNCH_TIMEOUT_S = 120
PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_PROVISION = "run `python -m clawtree.cli.provision gui`"
_REPEATABLE = (
    "--disable-gpu",
    "--disable-gpu-rasterization",
    "--disable-partial-raster",
    "--disable-lcd-text",
    "--disable-smooth-scrolling",
    "--disable-checker-imaging",
)
_OFFLINE = (
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--disable-quic",
    "--js-flags=--max-old-space-size=512",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
)

log = logging.getLogger(__name__)


def find_chromium(settings: DeviceSettings) -> str | None:
    """Return the browser's path, or `None` for Playwright's own. Raises `InputError` if there is neither."""
    _require_playwright()
    if settings.browser:
        path = shutil.which(user_path(settings.browser))
        require(path, f"devices.browser={settings.browser} is not a program; give the path of Chromium or Chrome")
        return os.path.abspath(str(path))
    path = next(filter(None, map(shutil.which, PROGRAMS)), None)
    caches = (os.environ.get("PLAYWRIGHT_BROWSERS_PATH"), "~/.cache/ms-playwright", "~/Library/Caches/ms-playwright")
    require(
        path or any(any(user_path(cache).glob("chromium*")) for cache in caches if cache),
        f"there is no Chromium; {_PROVISION}, or set devices.browser=PATH",
    )
    return path


def _require_playwright() -> None:
    """Check that Playwright and its Node run. Otherwise a pool would keep restarting browsers that can never start."""
    spec = importlib.util.find_spec("playwright")
    if not spec:
        raise InputError("a browser needs Playwright; run `pip install 'clawtree[gui]'`")
    with suppress(OSError, subprocess.TimeoutExpired):
        node = os.environ.get("PLAYWRIGHT_NODEJS_PATH") or Path(spec.origin or "").parent / "driver/node"
        probe = subprocess.run(
            [node, "--version"], capture_output=True, text=True, timeout=LAUNCH_TIMEOUT_S, check=False
        )
        require(not probe.returncode, f"Playwright cannot run ({probe.stderr.strip()[-200:]}); {_PROVISION}")


class Chromium:
    """A Chromium process that starts on first use.

    An `offline` one resolves no host. Where bubblewrap can run it, it also has an empty network namespace and a
    read-only root. Chromium's own sandbox is off.
    """

    def __init__(self, settings: DeviceSettings, *, offline: bool) -> None:
        self._path = find_chromium(settings)
        self._offline = offline
        self._lock = asyncio.Lock()
        self._playwright: Playwright | None = None
        self._browser: Browser | None = None

    async def new_context(self, **options: Any) -> "BrowserContext":
        """Open a browser context with Playwright's `options`."""
        from playwright.async_api import Error

        browser = await self._running()
        try:
            async with asyncio.timeout(LAUNCH_TIMEOUT_S):
                return await browser.new_context(**options)
        except TimeoutError:
            async with self._lock:
                if browser is self._browser:
                    await self._stop()
            raise Fault("device", f"Chromium gave no answer in {LAUNCH_TIMEOUT_S} s") from None
        except Error as error:
            raise Fault("device", f"Chromium failed: {first_line(error)}") from None

    async def close(self) -> None:
        async with self._lock:
            await self._stop()

    async def _running(self) -> "Browser":
        async with self._lock:
            if not (self._browser and self._browser.is_connected()):
                await self._stop()
                try:
                    async with asyncio.timeout(LAUNCH_TIMEOUT_S):
                        self._browser = await self._launch()
                except Exception as error:
                    raise Fault("device", f"Chromium did not start: {first_line(error)}") from None
            return self._browser

    async def _launch(self) -> "Browser":
        from playwright.async_api import async_playwright

        self._playwright = await async_playwright().start()
        path = self._path or self._playwright.chromium.executable_path
        log.debug("Launching %s (offline: %s)", path, self._offline)
        with tempfile.TemporaryDirectory(prefix="clawtree-chromium-") as folder:
            if self._offline:
                path = await confined(path, Path(folder))
            return await self._playwright.chromium.launch(
                executable_path=path,
                args=[*_REPEATABLE, *(_OFFLINE if self._offline else ())],
                timeout=0,
                handle_sigint=False,
            )

    async def _stop(self) -> None:
        browser = self._browser
        playwright = self._playwright
        self._browser = None
        self._playwright = None
        for stop in (browser and browser.close, playwright and playwright.stop):
            if stop:
                with suppress(Exception):
                    await asyncio.wait_for(stop(), 40)


async def confined(path: str, folder: Path) -> str:
    """Return a script that starts the browser under bubblewrap, or `path` itself where that fails, as for a snap."""
    bwrap = shutil.which("bwrap")
    if not bwrap:
        return path
    root = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    scratch = ["--tmpfs", tempfile.gettempdir(), "--setenv", "HOME", "/tmp", "--chdir", "/tmp"]
    isolation = ["--unshare-net", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL", "--die-with-parent"]
    script = folder / "chromium"
    script.write_text(f'#!/bin/sh\nexec {shlex.join([bwrap, *root, *scratch, *isolation, path])} "$@"\n')
    script.chmod(0o700)
    quiet = asyncio.subprocess.DEVNULL
    with suppress(OSError):
        probe = await asyncio.create_subprocess_exec(script, "--version", stdin=quiet, stdout=quiet, stderr=quiet)
        if await probe.wait() == 0:
            return str(script)
    log.debug("bubblewrap cannot start %s, so it runs unconfined", path)
    return path


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
