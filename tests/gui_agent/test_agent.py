import io

import pytest
from PIL import Image

from clawtree.core.devices import Action, Screen
from clawtree.core.storage.images import data_url, from_data_url
from clawtree.gui_agent.agent import GuiAgent, Unreadable, load_profile, write_action

PROFILES = ["compact", "qwen-vl", "qwen2.5-vl", "gui-owl", "mai-ui", "ui-tars", "autoglm"]


def screen(shade=0, clock=0, state="", size=(100, 200)):
    image, file = Image.new("RGB", size, (shade, 0, 0)), io.BytesIO()
    image.putpixel((5, 5), (0, clock, 0))
    image.save(file, "PNG")
    return Screen(file.getvalue(), *size, state=state, status_bar=10)


def images(messages):
    parts = [part for message in messages if isinstance(message["content"], list) for part in message["content"]]
    return [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]


def played(replies, screens, **options):
    """After each reply: whether its prompt warned, and whether the agent is stuck."""
    agent, seen = GuiAgent(load_profile("compact"), "Go", **options), []
    for reply, each in zip(replies, screens, strict=True):
        warned = "No change." in str(agent.prompt(each)[-1])
        agent.read(reply)
        seen.append((warned, agent.stuck))
    return seen


def test_the_compact_prompt_has_nothing_but_images_goal_and_notes():
    agent, first, second = GuiAgent(load_profile("compact"), "Tap red"), screen(1), screen(2)
    agent.prompt(first)
    assert agent.read(" click 2 7") == Action("click", (25, 150))
    shown = [{"type": "image_url", "image_url": {"url": data_url(each.png)}} for each in (first, second)]
    assert agent.prompt(second, "Blue") == [
        {"role": "user", "content": [shown[0], {"type": "text", "text": "Tap red"}]},
        {"role": "assistant", "content": " click 2 7"},
        {"role": "user", "content": [shown[1], {"type": "text", "text": "Blue"}]},
    ]


@pytest.mark.parametrize("name", PROFILES)
def test_a_prompt_extends_the_last_until_a_screenshot_leaves_the_window(name):
    profile = load_profile(name)
    agent, earlier, urls = GuiAgent(profile, "Buy {{image}} tea", history=3, advice="No sugar."), [], []
    for step in range(5):
        messages = agent.prompt(screen(step), f"note {step}")
        urls.append(images(messages)[-1])
        assert images(messages) == urls[-3:]
        assert (messages[: len(earlier)] == earlier) == (step < 3)
        assert all(str(messages).count(text) == 1 for text in ("Buy {{image}} tea", "No sugar.", "note 0"))
        assert all(message["content"] for message in messages)
        reply = write_action(profile, Action("type", text=f"word {step}"), screen())
        agent.read(reply)
        earlier = [*messages, {"role": "assistant", "content": reply}]
    assert sum(message["role"] == "assistant" for message in messages) == 4


def test_an_unreadable_reply_stays_in_the_history_and_an_unanswered_prompt_does_not():
    agent = GuiAgent(load_profile("compact"), "Go")
    agent.prompt(screen(1))
    with pytest.raises(Unreadable, match="'dance' is not an action"):
        agent.read("dance")
    agent.prompt(screen(2), "lost")
    messages = agent.prompt(screen(3))
    assert messages[1] == {"role": "assistant", "content": "dance"}
    assert images(messages) == [data_url(screen(shade).png) for shade in (1, 3)]


def test_a_reply_is_in_the_pixels_of_the_last_screen():
    agent = GuiAgent(load_profile("compact"), "Go")
    for size, point in [((100, 200), (95, 10)), ((200, 100), (190, 5))]:
        agent.prompt(screen(size=size))
        assert agent.read("click 9 0").at == point


def test_a_model_that_counts_resized_pixels_is_shown_that_image_and_told_its_size():
    agent = GuiAgent(load_profile("qwen2.5-vl"), "Go")
    messages = agent.prompt(screen(size=(390, 844)))
    assert Image.open(io.BytesIO(from_data_url(images(messages)[0]))).size == (392, 840)
    assert "392x840" in messages[0]["content"]
    assert agent.read('{"action": "click", "coordinate": [196, 420]}').at == (195, 422)


def test_a_loop_is_warned_of_and_then_stopped_whatever_the_clock_shows():
    seen = played(["click 1 1"] * 3, [screen(clock=tick) for tick in range(3)])
    assert seen == [(False, False), (False, False), (True, True)]


@pytest.mark.parametrize(
    ("replies", "screens", "stuck"),
    [
        (["wait"] * 4, [screen()] * 4, False),
        (["click 1 1", "wait"] * 2 + ["click 1 1"], [screen()] * 5, True),
        (["click 1 1"] * 4, [screen(shade) for shade in range(4)], False),
        (["click 1 1", "click 1 1", "back", "click 1 1"], [screen()] * 4, False),
        (["swipe up"] * 4, [screen(shade, state="list") for shade in range(4)], False),
        (["swipe up"] * 3, [screen(state="its end")] * 3, True),
        (["click 1 1"] * 3, [screen(shade, state="a video") for shade in range(3)], True),
        (["click 1 1"] * 5, [screen(blink % 2) for blink in range(5)], True),
    ],
)
def test_what_counts_as_a_loop(replies, screens, stuck):
    assert [each[1] for each in played(replies, screens)] == [False] * (len(replies) - 1) + [stuck]


def test_the_guard_can_be_turned_off():
    assert set(played(["back"] * 5, [screen()] * 5, max_repeats=0)) == {(False, False)}
