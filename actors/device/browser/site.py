"""The kinds of page that a browser shows."""

from collections.abc import Sequence
from typing import ClassVar

from clawtree.actors.device.browser.page import PageDriver
from clawtree.core.devices import Action, DeviceTask, Effect, Outcome, Screen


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
        url = destination(action, self.task.setup["url"])
        return await (self.driver.act(action) if url is None else follow(self.driver, url))


def destination(action: Action, home: str) -> str | None:
    """Where the action leads, if it is a link or the button `home`."""
    if action.kind == "link":
        return action.text.strip()
    return home if (action.kind, action.text) == ("button", "home") else None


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
