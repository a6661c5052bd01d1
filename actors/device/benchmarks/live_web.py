"""A browser on the live web, for WebVoyager and Online-Mind2Web. Each episode has a new profile, and no verifier."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from clawtree.actors.device.addresses import server_urls
from clawtree.actors.device.benchmarks.gateway import Gateway
from clawtree.actors.device.browser import scripts
from clawtree.actors.device.browser.chromium import Chromium
from clawtree.actors.device.browser.page import PageDriver
from clawtree.actors.device.browser.site import destination, follow
from clawtree.actors.device.catalogue import DeviceBackEnd
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action, DeviceSource, DeviceTask, Effect, Element, Outcome, Screen
from clawtree.core.errors import Fault

SETTLE_S = 2
ERROR_PAGE_S = 0.5
"""The wait for Chromium's error page, after a link has failed to load."""


class LiveWeb:
    """A `Device` on real sites, confined by a `Gateway`.

    A first page that does not load is a fault, while a CAPTCHA is not. Downloads are refused, and no outgoing proxy can
    be used.
    """

    def __init__(self, chromium: Chromium, settings: DeviceSettings, hosts: Sequence[str]) -> None:
        self._chromium = chromium
        self._settings = settings
        self._hosts = hosts
        self._gateway: Gateway | None = None
        self._driver: PageDriver | None = None
        self._home = ""

    @property
    def driver(self) -> PageDriver:
        if self._driver is None:
            raise Fault("device", "the browser has no page")
        return self._driver

    async def reset(self, task: DeviceTask) -> str:
        width, height = task.setup["viewport"]
        await self._open([task.setup["url"]], (width, height))
        return ""

    async def observe(self) -> Screen:
        async with self._stopping_slow_loads():
            return await self.driver.screen()

    async def act(self, action: Action) -> Effect:
        async with self._stopping_slow_loads():
            url = destination(action, self._home)
            if url is None:
                return await self.driver.act(action)
            effect = await follow(self.driver, url)
        if effect.refused:  # The error page comes after the error, and would cut the next navigation short.
            await asyncio.sleep(ERROR_PAGE_S)
            await self.driver.settle()
        return effect

    async def health(self) -> bool:
        return self._driver is None or await self._driver.healthy()

    async def score(self, ending: Action | None) -> Outcome | None:
        return None

    async def elements(self) -> Sequence[Element]:
        return await self.driver.elements()

    async def solve(self) -> Sequence[Action] | None:
        return None

    async def close(self) -> None:
        await self._close_page()

    @asynccontextmanager
    async def _stopping_slow_loads(self) -> AsyncIterator[None]:
        """Stop a page that is still loading at half the time limit, as a user would.

        Otherwise an agent could turn its episode into a fault, with no score, by visiting a site that never answers.
        """
        driver = self.driver

        async def stop() -> None:
            await asyncio.sleep(self._settings.timeout_s / 2)
            with suppress(Exception):  # The call that waits reports a browser that has gone.
                session = await driver.context.new_cdp_session(driver.page)
                await session.send("Page.stopLoading")
                await session.detach()

        stopping = asyncio.create_task(stop())
        try:
            yield
        finally:
            stopping.cancel()

    async def _open(self, urls: Sequence[str], size: tuple[int, int], **options: Any) -> None:
        """Start a new browser profile that shows the first of `urls`. Going back leads to the others."""
        await self._close_page()
        self._home = urls[0]
        self._gateway = Gateway([*self._hosts, *urls])
        proxy = {"server": await self._gateway.start(), "bypass": "<-loopback>"}
        driver = await PageDriver.open(self._chromium, size, self._settings, proxy=proxy, **options)
        self._driver = driver
        driver.settle_s = SETTLE_S if self._settings.settle_s is None else self._settings.settle_s
        async with driver.guarded("closing the ways round the proxy"):
            await driver.context.add_init_script(scripts.NO_PEERS)
        for url in reversed(urls):
            await self._load(url)
        await driver.settle()

    async def _load(self, url: str) -> None:
        async with self.driver.guarded(f"loading {url}"):
            response = await self.driver.page.goto(url, wait_until="domcontentloaded")
        if response and response.status >= 500:
            raise Fault("device", f"{url} gave status {response.status}")

    async def _close_page(self) -> None:
        driver = self._driver
        gateway = self._gateway
        self._driver = None
        self._gateway = None
        if gateway:
            gateway.close()
        if driver:
            await driver.close()


class LiveBrowsers:
    """A `DeviceSource` of live browsers, which share one Chromium."""

    capacity = None

    def __init__(
        self, settings: DeviceSettings, device_class: Callable[..., LiveWeb], hosts: Sequence[str] = ()
    ) -> None:
        further = server_urls(settings, "a further private site", "http://10.0.0.5:8080") if settings.addresses else []
        self._settings = settings
        self._device_class = device_class
        self._hosts = [*hosts, *further]
        self._chromium = Chromium(settings, offline=False)

    async def start(self, slot: int) -> LiveWeb:
        return self._device_class(self._chromium, self._settings, self._hosts)

    async def close(self) -> None:
        await self._chromium.close()


def source(settings: DeviceSettings) -> DeviceSource:
    return LiveBrowsers(settings, LiveWeb)


BACK_END = DeviceBackEnd(source, per_node=True)
