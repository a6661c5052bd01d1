"""The kinds of page that a browser shows."""

from collections.abc import Sequence
from typing import ClassVar

from clawtree.actors.device.browser.page import PageDriver
from clawtree.core.devices import Action, DeviceTask, Effect, Outcome, Screen


class Site:
    """The base class of the kinds of page. By itself, it is the blank page of a browser that has had no task."""

    offline: ClassVar[bool] = True

    def __init__(self, driver: PageDriver, task: DeviceTask) -> None:
        self.driver = driver
        self.task = task

    def file(self, path: str) -> bytes | None:
        """Return the body for an offline request to this path, or `None` if the site has no such file."""
        return None

    async def start(self) -> str:
        """Load the page. Returns the goal if only the page knows it, and otherwise ""."""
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
        url = destination(action, self.task.setup["url"])
        if url is None:
            return await self.driver.act(action)
        return await follow(self.driver, url)


def destination(action: Action, home: str) -> str | None:
    """Return the URL that a link or the button `home` leads to, or `None` for any other action."""
    if action.kind == "link":
        return action.text.strip()
    return home if (action.kind, action.text) == ("button", "home") else None


async def follow(driver: PageDriver, url: str) -> Effect:
    """Go to a URL that the agent chose. A failure to load it is the agent's mistake, and no fault."""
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
