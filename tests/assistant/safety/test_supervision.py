import asyncio

import pytest

from clawtree.assistant.progress import Progress
from clawtree.assistant.safety.allow_list import describe_shortcuts, read_shortcuts
from clawtree.assistant.safety.guard import Guard
from clawtree.assistant.safety.supervision import GuardedDevices, Stopped
from clawtree.core.devices import Action, Effect, Element, Screen
from clawtree.core.errors import InputError
from clawtree.gui_agent.agent import load_profile
from tests.support.assistant import WHITE
from tests.support.paths import FIXTURES

SHORTCUTS = read_shortcuts(FIXTURES / "assistant-v1/shortcuts.yaml")


class Phone:
    def __init__(self):
        self.label, self.taken = "Pay €12", []

    async def observe(self, lease):
        return Screen(WHITE, 100, 100)

    async def elements(self, lease):
        return [Element(self.label, (0, 0, 40, 40))]

    async def act(self, lease, step, action):
        self.taken.append((action.kind, action.text))
        return Effect()


async def supervised(answer_timeout_s=60):
    devices = GuardedDevices(Phone(), Progress("goal", answer_timeout_s), Guard(), SHORTCUTS)
    await devices.observe("")
    return devices


@pytest.mark.parametrize(
    ("kind", "text", "taken"),
    [
        ("open", "Navigate: Rue d'Or & 2; x", [("link", "geo:0,0?q=Rue%20d%27Or%20%26%202%3B%20x")]),
        ("open", "wifi: disable", [("command", '["svc", "wifi", "disable"]')]),
        ("open", "Maps", [("open", "Maps")]),
        ("open", "wifi: disable; reboot", []),
        ("open", "navigate: --help", []),
        ("open", "navigate", []),
        ("command", '["svc", "wifi", "disable"]', []),
        ("link", "geo:0,0?q=Paris", []),
    ],
)
async def test_only_the_allow_list_yields_commands_and_deep_links(kind, text, taken):
    devices = await supervised()
    effect = await devices.act("", 0, Action(kind, text=text))
    assert devices.pool.taken == taken and bool(effect.refused) == (not taken)


@pytest.mark.parametrize("text", ["text: +4455; I am late", "reboot"])
async def test_a_sensitive_shortcut_waits_and_no_answer_means_no(text):
    devices = await supervised(answer_timeout_s=0.01)
    with pytest.raises(Stopped, match="No answer"):
        await devices.act("", 0, Action("open", text=text))
    assert not devices.pool.taken


async def test_a_yes_holds_for_one_action_on_the_screen_that_was_shown():
    devices = await supervised()
    progress = devices.progress
    for label, taken in [("Pay €92", 0), ("Pay €92", 1), ("Pay €92", 2)]:
        acting = asyncio.create_task(devices.act("", 0, Action("click", (20, 20))))
        await progress.wait_until(lambda: progress.request, 60)
        assert devices.pool.label in progress.request.text
        devices.pool.label = label
        progress.request.reply.set_result(True)
        assert bool((await acting).refused) == (not taken) and len(devices.pool.taken) == taken


@pytest.mark.parametrize("swallowed", [False, True])
async def test_cancelling_just_after_a_yes_still_stops_the_action(swallowed):
    devices = await supervised()
    acting = asyncio.create_task(devices.act("", 0, Action("click", (20, 20))))
    await devices.progress.wait_until(lambda: devices.progress.request, 60)
    devices.progress.request.reply.set_result(True)
    devices.progress.withdraw() if swallowed else acting.cancel()
    with pytest.raises(Stopped if swallowed else asyncio.CancelledError):
        await acting
    assert not devices.pool.taken


async def test_an_action_that_is_cut_short_is_reported():
    async def hang(*_):
        acting.cancel()
        await asyncio.Event().wait()

    devices = await supervised()
    devices.pool.act = hang
    await asyncio.wait([acting := asyncio.create_task(devices.act("", 0, Action("open", text="wifi: disable")))])
    assert "may have been done" in devices.progress.steps[0]


@pytest.mark.parametrize("name", ["autoglm", "compact", "mai-ui", "qwen-vl", "ui-tars"])
def test_the_advice_shows_a_shortcut_in_the_models_own_syntax(name):
    profile = load_profile(name)
    example = describe_shortcuts(SHORTCUTS, profile).partition("For example:\n")[2]
    assert profile.read(example, (100, 100)) == Action("open", text="navigate: PLACE")


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ("command: [sh, -c, 'echo {x}']", "as code"),
        ("command: ['{program}']", "fixed program"),
        ("command: svc wifi enable", "is a list"),
        ("link: 'https://{host}/a'", "fixed scheme and host"),
        ("link: 'https://shop.example{rest}'", "fixed scheme and host"),
        ("link: 'geo:{x}', values: {x: '('}", "regular expression"),
        ("link: 'geo:1', confrim: true", "did you mean `confirm`"),
    ],
)
def test_an_unsafe_or_wrong_entry_is_refused(tmp_path, entry, problem):
    (path := tmp_path / "s.yaml").write_text(f"shortcuts:\n  a: {{about: b, {entry}}}\n")
    with pytest.raises(InputError, match=f"s.yaml, shortcut `a`.*{problem}"):
        read_shortcuts(path)


def test_a_repeated_name_does_not_drop_a_confirmation(tmp_path):
    (path := tmp_path / "s.yaml").write_text("shortcuts:\n  a: {link: 'geo:1', confirm: true}\n  a: {link: 'geo:1'}")
    with pytest.raises(InputError, match="given twice"):
        read_shortcuts(path)
