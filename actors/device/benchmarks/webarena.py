"""WebArena's sites in a browser. Its own code logs in and evaluates, and knows the sites from the environment."""

import os
from collections.abc import Sequence
from urllib.parse import urlsplit

from clawtree.actors.device.benchmarks.live_web import LiveBrowsers, LiveWeb
from clawtree.actors.device.benchmarks.process import DriverProcess, Services
from clawtree.actors.device.benchmarks.verdicts import gave_up, outcome_of
from clawtree.actors.device.browser.chromium import Chromium
from clawtree.actors.device.catalogue import DeviceBackEnd
from clawtree.actors.device.deadlines import TASK_TIMEOUTS
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action, DeviceSource, DeviceTask, Outcome
from clawtree.core.errors import require

SITES = ("SHOPPING", "SHOPPING_ADMIN", "REDDIT", "GITLAB", "MAP", "WIKIPEDIA", "HOMEPAGE")
VIEWPORT = (1280, 720)
IMPOSSIBLE = "N/A"


class WebArena(LiveWeb):
    """A live browser that WebArena's own code logs in and scores.

    Giving up answers `N/A`. Where a task starts with several tabs, `back` leads to the other pages.
    """

    def __init__(self, chromium: Chromium, settings: DeviceSettings, hosts: Sequence[str]) -> None:
        super().__init__(chromium, settings, hosts)
        self._benchmark = DriverProcess("webarena")
        self._timeout_s = TASK_TIMEOUTS * settings.timeout_s
        self._task: dict = {}

    async def reset(self, task: DeviceTask) -> str:
        self._task = task.setup["task"]
        await self._benchmark.use(task.setup["checkout"])
        name = self._task.get("storage_state")
        state = None
        if name:
            state = await self._benchmark.call("log_in", self._timeout_s, state=name)
        await self._open(self._task["start_url"].split(" |AND| "), VIEWPORT, storage_state=state)
        return ""

    async def health(self) -> bool:
        return self._benchmark.healthy and await super().health()

    async def score(self, ending: Action | None) -> Outcome | None:
        page = self.driver.page
        sites = {urlsplit(url).netloc.lower().removesuffix(":80").removesuffix(":443") for url in self._hosts}

        async def url() -> str:
            """Return the page's URL if it is on WebArena's sites. The evaluator may load it, which must not fail."""
            return page.url if urlsplit(page.url).netloc in sites else "about:blank"

        async def goto(url: str) -> None:
            await page.goto(url)

        services: Services = {"url": url, "goto": goto, "content": page.content, "evaluate": page.evaluate}
        answer = ""
        if ending and ending.kind == "answer":
            answer = ending.text
        elif ending and gave_up(ending):
            answer = IMPOSSIBLE
        verdict = await self._benchmark.call("score", self._timeout_s, services, task=self._task, answer=answer)
        await self._load(self._home)  # The evaluator takes a dead browser or site for a failed task.
        return outcome_of(verdict)

    async def close(self) -> None:
        try:
            await self._benchmark.close()
        finally:
            await super().close()


def source(settings: DeviceSettings) -> DeviceSource:
    missing = [name for name in SITES if not os.environ.get(name)]
    require(not missing, f"WebArena's sites are not known; set {', '.join(missing)} to their URLs, as its README says")
    return LiveBrowsers(settings, WebArena, [os.environ[name] for name in SITES])


BACK_END = DeviceBackEnd(source, per_node=True)
