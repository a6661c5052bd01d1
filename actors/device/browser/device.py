"""A browser as a device. A task's `setup` names its kind of `page`, and its `viewport`."""

from collections.abc import Sequence

from clawtree.actors.device.browser.apps import AppSite
from clawtree.actors.device.browser.chromium import Chromium
from clawtree.actors.device.browser.miniwob import MiniwobSite
from clawtree.actors.device.browser.offline import serve_offline
from clawtree.actors.device.browser.page import PageDriver
from clawtree.actors.device.browser.site import Site, WebSite
from clawtree.actors.device.catalogue import DeviceBackEnd
from clawtree.actors.device.settings import DeviceSettings
from clawtree.bench.gui_tasks.apps.app import PHONE
from clawtree.bench.gui_tasks.apps.tasks import app_names, opening
from clawtree.core.devices import Action, DeviceTask, Effect, Element, Outcome, Screen
from clawtree.core.errors import Fault

_SITES: dict[str, type[Site]] = {"blank": Site, "app": AppSite, "miniwob": MiniwobSite, "url": WebSite}
_BLANK = DeviceTask("browser", {"page": "blank", "viewport": PHONE}, judged=True)


class Browsers:
    """The `DeviceSource` of browsers. Offline pages share one Chromium, and live pages another."""

    capacity = None

    def __init__(self, settings: DeviceSettings) -> None:
        self.settings = settings
        self.chromium = {offline: Chromium(settings, offline=offline) for offline in (True, False)}

    async def start(self, slot: int) -> "Browser":
        browser = Browser(self)
        try:
            await browser.reset(_BLANK)
        except BaseException:
            await browser.close()
            raise
        return browser

    async def close(self) -> None:
        for chromium in self.chromium.values():
            await chromium.close()


class Browser:
    """A `Device` that is one browser context. The task's `Site` decides how its page is started and scored."""

    def __init__(self, browsers: Browsers) -> None:
        self._browsers = browsers
        self._site: Site | None = None
        self._unscored = False

    @property
    def site(self) -> Site:
        if self._site is None:
            raise Fault("device", "the browser has no page")
        return self._site

    async def reset(self, task: DeviceTask) -> str:
        self._unscored = task.judged or not task.setup
        if not task.setup:
            return ""
        kind = _SITES.get(task.setup.get("page", ""))
        if kind is None:
            raise Fault("device", f"a browser's task needs a `page`, one of: {', '.join(_SITES)}")
        self._site = kind(await self._driver_for(kind, task), task)
        return await self._site.start()

    async def observe(self) -> Screen:
        return await self.site.observe()

    async def act(self, action: Action) -> Effect:
        if action.kind == "open" and self._unscored:
            name = action.text.strip().lower()
            if name in app_names() and name != self.site.task.setup.get("app"):
                await self.reset(opening(name))
                return Effect()
        return await self.site.act(action)

    async def health(self) -> bool:
        return self._site is not None and await self._site.driver.healthy()

    async def score(self, ending: Action | None) -> Outcome | None:
        return None if self._unscored else await self.site.score(ending)

    async def elements(self) -> Sequence[Element]:
        return await self.site.driver.elements()

    async def solve(self) -> Sequence[Action] | None:
        return None if self._unscored else await self.site.solve()

    async def close(self) -> None:
        site = self._site
        self._site = None
        if site:
            await site.driver.close()

    async def _driver_for(self, kind: type[Site], task: DeviceTask) -> PageDriver:
        """Return a driver for the task. A new context costs a second of CPU, so offline pages reuse the last one."""
        width, height = task.setup.get("viewport", PHONE)
        if self._site and self._site.offline and kind.offline and await self.health():
            driver = self._site.driver
            if driver.size != (width, height):
                async with driver.guarded("resizing the page"):
                    await driver.page.set_viewport_size({"width": width, "height": height})
                driver.size = (width, height)
            return driver
        await self.close()
        chromium = self._browsers.chromium[kind.offline]
        settings = self._browsers.settings
        driver = await PageDriver.open(chromium, (width, height), settings)
        self._site = kind(driver, task)
        if kind.offline:
            await serve_offline(driver, lambda path: self._site.file(path) if self._site else None)
        return driver


def source(settings: DeviceSettings) -> Browsers:
    return Browsers(settings)


BACK_END = DeviceBackEnd(source, per_node=True)
