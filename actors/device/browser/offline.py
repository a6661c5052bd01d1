"""Pages with no network: Clawtree answers each of their requests itself."""

import mimetypes
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from clawtree.actors.device.browser import scripts
from clawtree.actors.device.browser.page import PageDriver

if TYPE_CHECKING:
    from playwright.async_api import Route

ORIGIN = "https://app.invalid"
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; sandbox " + " ".join(
    f"allow-{what}" for what in ("scripts", "same-origin", "forms", "modals")
)


async def serve_offline(driver: PageDriver, file: Callable[[str], bytes | None]) -> None:
    """Answer every request of the context from `file`. A link or a form leaves the page as it is."""

    async def answer(route: "Route") -> None:
        url = route.request.url
        path = unquote(urlsplit(url).path).lstrip("/")
        body = file(path) if url.startswith(f"{ORIGIN}/") else None
        with suppress(Exception):  # The page may have closed meanwhile.
            is_navigation = route.request.is_navigation_request()
            leaves = is_navigation and not (driver.navigating or route.request.frame.parent_frame)
            if body is None or leaves:
                if is_navigation:
                    await route.fulfill(status=204)
                else:
                    await route.abort()
                return
            kind = f"{mimetypes.guess_type(path)[0] or 'text/html'}; charset=utf-8"
            headers = {"content-type": kind, "content-security-policy": _POLICY, "x-dns-prefetch-control": "off"}
            await route.fulfill(body=body, headers=headers)

    async with driver.guarded("cutting off the network"):
        for script in (scripts.NO_PEERS, scripts.STAY, scripts.OWN_CLIPBOARD):
            await driver.context.add_init_script(script)
        await driver.context.route("**/*", answer)


async def load_afresh(driver: PageDriver, path: str) -> None:
    """Load a new document, with nothing that the last one stored."""
    async with driver.guarded("clearing the page's storage"):
        session = await driver.context.new_cdp_session(driver.page)
        await driver.page.evaluate("() => { try { window.name = ''; sessionStorage.clear() } catch {} }")
        await session.send("Storage.clearDataForOrigin", {"origin": ORIGIN, "storageTypes": "all"})
        await driver.page.mouse.move(-1, -1)
        await driver.goto(f"{ORIGIN}/{path}")
        await session.send("Page.resetNavigationHistory")
        await session.detach()
