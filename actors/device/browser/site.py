"""The kinds of page that a browser shows, and the serving of offline ones."""

import mimetypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar
from urllib.parse import unquote, urlsplit

from clawtree.actors.device.browser import scripts
from clawtree.actors.device.browser.page import PageDriver
from clawtree.core.devices import Action, DeviceTask, Effect, Outcome, Screen

if TYPE_CHECKING:
    from playwright.async_api import Route

ORIGIN = "https://app.invalid"
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; sandbox " + " ".join(
    f"allow-{what}" for what in ("scripts", "same-origin", "forms", "modals")
)


class Site:
    """By itself, the blank page of a browser that has had no task."""

    offline: ClassVar[bool] = True

    def __init__(self, driver: PageDriver, task: DeviceTask) -> None:
        self.driver = driver
        self.task = task

    def file(self, path: str) -> bytes | None:
        return None

    async def start(self) -> str:
        """Returns the goal, where only the page knows it."""
        return ""

    async def observe(self) -> Screen:
        return await self.driver.screen()

    async def act(self, action: Action) -> Effect:
        return await self.driver.act(action)

    async def score(self, ending: Action | None) -> Outcome | None:
        return None

    async def solve(self) -> Sequence[Action] | None:
        return None


class WebSite(Site):
    """A live address, with no verifier."""

    offline = False

    async def start(self) -> str:
        self.driver.touch = self.driver.size[0] < self.driver.size[1]
        self.driver.settle_s = self.driver.settle_s or 0.5
        await self.driver.goto(self.task.setup["url"])
        return ""

    async def act(self, action: Action) -> Effect:
        home = (action.kind, action.text) == ("button", "home")
        if not (home or action.kind == "link"):
            return await self.driver.act(action)
        return await follow(self.driver, self.task.setup["url"] if home else action.text.strip())


async def follow(driver: PageDriver, url: str) -> Effect:
    """An address that the agent chose. Its failure to load is the agent's mistake."""
    from playwright.async_api import Error

    if not url.lower().startswith(("http://", "https://")):
        return Effect(refused="a link must begin with http:// or https://")
    async with driver.guarded("following a link"):
        try:
            await driver.page.goto(url, wait_until="domcontentloaded")
        except Error as error:
            if "Download is starting" in error.message:
                return Effect(refused="that link leads to a download, which this browser does not take")
            if "net::" not in error.message and "invalid URL" not in error.message:
                raise
            return Effect(refused=f"{url[:200]} does not load")
    await driver.settle()
    return Effect()


async def serve_offline(driver: PageDriver, file: Callable[[str], bytes | None]) -> None:
    """Answer every request of the context from `file`. A link or a form leaves the page as it is."""

    async def answer(route: "Route") -> None:
        url = route.request.url
        path = unquote(urlsplit(url).path).lstrip("/")
        body = file(path) if url.startswith(f"{ORIGIN}/") else None
        with suppress(Exception):  # The page may have closed meanwhile.
            leaves = route.request.is_navigation_request() and not (driver.going or route.request.frame.parent_frame)
            if body is None or leaves:
                await (route.fulfill(status=204) if route.request.is_navigation_request() else route.abort())
                return
            kind = f"{mimetypes.guess_type(path)[0] or 'text/html'}; charset=utf-8"
            headers = {"content-type": kind, "content-security-policy": _POLICY, "x-dns-prefetch-control": "off"}
            await route.fulfill(body=body, headers=headers)

    async with driver.guarded("cutting off the network"):
        for script in (scripts.NO_PEERS, scripts.STAY, scripts.OWN_CLIPBOARD):
            await driver.context.add_init_script(script)
        await driver.context.route("**/*", answer)


async def load_afresh(driver: PageDriver, path: str) -> None:
    """A new document, with nothing that the last one stored."""
    async with driver.guarded("clearing the page's storage"):
        session = await driver.context.new_cdp_session(driver.page)
        await driver.page.evaluate("() => { try { window.name = ''; sessionStorage.clear() } catch {} }")
        await session.send("Storage.clearDataForOrigin", {"origin": ORIGIN, "storageTypes": "all"})
        await driver.page.mouse.move(-1, -1)
        await driver.goto(f"{ORIGIN}/{path}")
        await session.send("Page.resetNavigationHistory")
        await session.detach()
