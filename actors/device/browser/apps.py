"""A mock app's page: its state, its verifier and its reference solution."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

from clawtree.actors.device.browser import scripts
from clawtree.actors.device.browser.offline import load_afresh
from clawtree.actors.device.browser.site import Site
from clawtree.bench.gui_tasks.apps.app import PAGE
from clawtree.bench.gui_tasks.apps.verifier import Snapshot, Verifier
from clawtree.core.devices import Action, Effect, Outcome, Screen
from clawtree.core.errors import Fault

_MAX_SWIPES = 40
_PREPARE = """() => {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync('#hud { display: none !important }');
  document.adoptedStyleSheets = [...document.adoptedStyleSheets, sheet];
  const engine = window.GUI_ENGINE;
  for (const name of engine?.select?.route ? ['reduce', 'step'] : []) {
    const inner = engine[name];
    engine[name] = (state, input) => {
      const context = {route_id: engine.select.route(state).params?.id, draft: state.draft,
                       predictions: state.predictions};
      const event = JSON.stringify({action: name === 'step' ? input : __ENV__.trajectory().at(-1), context});
      const result = inner(state, input);
      if (name === 'reduce' || result.ok) window.__accepted.push(JSON.parse(event));
      return result;
    };
  }
}"""
"""Prepares MAI-Gym's apps: hides their debugging panel, and records the accepted actions that their criteria read."""
_RESET = """async options => {
  document.activeElement?.blur();
  for (const node of document.querySelectorAll('*')) node.scrollTo(0, 0);
  window.__accepted = [];
  await __ENV__.reset(options);
}"""
_SNAPSHOT = """() => JSON.stringify([__ENV__.getState(), __ENV__.trajectory?.() ?? [],
                                    (window.__accepted ?? []).filter(event => event.action)])"""
_STEP = """async action => {
  try { await __ENV__.step?.({action}) } catch (error) { reportError(error) }
  return Boolean(__ENV__.step);
}"""
"""Calls the app's `step`. An error in it is only reported, since a fault would let an agent escape its score."""


class AppSite(Site):
    """A mock app, which offers the `window.__ENV__` contract of docs/apps.md."""

    _verifier: Verifier | None = None

    def file(self, path: str) -> bytes | None:
        file = self.task.files.get(path)
        return file.data if file else None

    async def start(self) -> str:
        driver = self.driver
        setup = self.task.setup
        driver.touch = driver.size[0] < driver.size[1]
        driver.keystrokes = False
        if not (setup.get("in_place") and await driver.evaluate("window.__ENV_READY__ === true")):
            await load_afresh(driver, f"{PAGE}?bare=1")
            await self._wait_until_ready()
            await driver.evaluate(_PREPARE)
        await driver.evaluate(_RESET, setup.get("options", {}))
        await driver.settle()
        if "goal" in setup:
            self._verifier = Verifier(setup["goal"], setup.get("changes"), await self.snapshot())
        return ""

    async def observe(self) -> Screen:
        snapshot = await self.snapshot()
        return await self.driver.screen(snapshot.lasting_state(), self.task.setup["app"])

    async def act(self, action: Action) -> Effect:
        if action.kind == "open":
            if action.text.strip().lower() != self.task.setup["app"].lower():
                return Effect(refused=f"the only app here is {self.task.setup['app']}")
        elif action.kind == "wait" or (action.kind == "button" and action.text in ("back", "home")):
            if not await self.driver.evaluate(_STEP, "wait" if action.kind == "wait" else action.text):
                return await self.driver.act(action)
            await self.driver.settle()
        else:
            effect = await self.driver.act(action)
            if effect.refused:
                return effect
        return Effect(done=(await self.snapshot()).finished)

    async def score(self, ending: Action | None) -> Outcome | None:
        if not self._verifier:
            return None
        answer = ending.text if ending and ending.kind == "answer" else None
        return await asyncio.to_thread(self._verifier.score, await self.snapshot(), answer)

    async def solve(self) -> list[Action] | None:
        steps = self.task.setup.get("solution")
        if steps is None:
            return None
        taken: list[Action] = []
        for step in steps:
            if step["action"] == "finish":
                if step.get("answer") not in (None, ""):
                    return [*taken, Action("answer", text=str(step["answer"]))]
                break
            for action in await self._actions_for(step, taken):
                taken.append(action)
                effect = await self.act(action)
                if effect.refused:
                    raise Fault("device", f"the solution's step {json.dumps(step)} was refused: {effect.refused}")
        return [*taken, Action("finish", text="success")]

    async def _actions_for(self, step: Mapping[str, Any], taken: list[Action]) -> list[Action]:
        """Return the actions of one solution step. Any swipes to its element are made now, and added to `taken`."""
        match step["action"]:
            case "back" | "home":
                return [Action("button", text=step["action"])]
            case "wait":
                return [Action("wait")]
            case "tap_xy":
                return [Action("click", (round(step["x"]), round(step["y"])))]
        for _ in range(_MAX_SWIPES):
            place = await self.driver.evaluate(scripts.LOCATE, step["id"])
            if not place or "swipe" not in place:
                break
            taken.append(Action("swipe", tuple(place["at"]), text=place["swipe"]))
            await self.act(taken[-1])
        if not place or "swipe" in place:
            raise Fault("device", f"the solution needs the element `{step['id']}`, which the screen does not offer")
        actions = [Action("click", tuple(place["at"]))]
        if step["action"] == "type":
            if place["filled"]:
                actions.append(Action("keys", text="ctrl+a"))
            text = str(step.get("text", ""))
            actions.append(Action("type", text=text) if text else Action("keys", text="backspace"))
        return actions

    async def _wait_until_ready(self) -> None:
        for _ in range(100):
            if await self.driver.evaluate("window.__ENV_READY__ === true"):
                return
            await asyncio.sleep(0.1)
        errors = "".join(f": {error.message[:200]}" for error in (await self.driver.page.page_errors())[-1:])
        raise Fault("device", f"the app did not set window.__ENV_READY__{errors}")

    async def snapshot(self) -> Snapshot:
        state, actions, accepted = json.loads(await self.driver.evaluate(_SNAPSHOT))
        if not isinstance(state, dict):
            raise Fault("device", "the app's getState() gave no object")
        return Snapshot(state, actions, accepted)
