"""A MiniWoB page, with its own instruction and reward."""

from clawtree.actors.device.browser.offline import load_afresh
from clawtree.actors.device.browser.site import Site
from clawtree.bench.gui_tasks.miniwob import pages_folder
from clawtree.core.devices import Action, Effect, Outcome, Screen

_START = """async seed => {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync('#reward-display, #click-canvas, #sync-task-cover { display: none !important }');
  document.adoptedStyleSheets = [...document.adoptedStyleSheets, sheet];
  if (window.jQuery?.fx) jQuery.fx.off = true;
  if (window.jQuery?.ui?.autocomplete) jQuery.ui.autocomplete.prototype.options.delay = 0;
  core.EPISODE_MAX_TIME = 2 ** 31 - 1;
  core.countdownTimer = () => {};
  Math.seedrandom(seed);
  core.startEpisodeReal();
  while (!WOB_TASK_READY) await new Promise(done => setTimeout(done, 20));
  const goal = core.getUtterance();
  return goal.utterance ?? goal;
}"""
_STATE = """() => [document.getElementById('wrap')?.outerHTML,
                  [...document.querySelectorAll('#wrap canvas')].map(canvas => canvas.toDataURL())]"""
_RESULT = "() => [WOB_DONE_GLOBAL, WOB_RAW_REWARD_GLOBAL]"


class MiniwobSite(Site):
    """A MiniWoB page. Its score is the raw reward, with no time limit or discount, and clipped at 0.

    Some rewards are loose: `click-checkboxes` pays for boxes that were right at the start, and `hover-shape` never
    pays. A few pages, such as `moving-items` and `stock-market`, move in real time.
    """

    def file(self, path: str) -> bytes | None:
        folder = pages_folder()
        file = (folder / path.replace("\0", "")).resolve()
        return file.read_bytes() if file.is_relative_to(folder) and file.is_file() else None

    async def start(self) -> str:
        self.driver.touch = False
        self.driver.keystrokes = True
        await load_afresh(self.driver, f"miniwob/{self.task.setup['name']}.html")
        goal = await self.driver.evaluate(_START, self.task.setup["seed"])
        await self.driver.settle()
        return goal

    async def observe(self) -> Screen:
        return await self.driver.screen(await self.driver.evaluate(_STATE), self.task.setup["name"])

    async def act(self, action: Action) -> Effect:
        effect = await self.driver.act(action)
        if effect.refused:
            return effect
        done, _ = await self.driver.evaluate(_RESULT)
        return Effect(done=done)

    async def score(self, ending: Action | None) -> Outcome:
        done, reward = await self.driver.evaluate(_RESULT)
        return Outcome(min(1.0, max(0.0, reward)), detail=f"raw reward {reward:g}" if done else "not finished")
