# ruff: noqa: E501
import random
from contextlib import suppress

import pytest

from clawtree.core.devices import BUTTONS, DIRECTIONS, Action, Screen
from clawtree.core.errors import InputError
from clawtree.gui_agent.agent import Unreadable, load_profile, write_action
from clawtree.gui_agent.coordinates import Resize
from clawtree.gui_agent.profiles.files import shipped_names
from clawtree.gui_agent.profiles.profile import SHIPPED
from tests.support.paths import FIXTURES

KIOSK = FIXTURES / "agent-profile-v1/kiosk.yaml"
PIECES = [
    *"\"'\\\n\r\t (),=[]{}:%$`+",
    "\\n",
    "\uff0c。\uff01",
    "日本",
    "🙂",
    "<tool_call>",
    "</tool_call>",
    "Action: ",
    "')",
    '")',
]
PIECES += ["do(action=", "finish(message=", "{{call}}", "</answer>", "click", "1 2", "text", "', x='", "\n</think>\n"]
CANNOT_SAY = {
    "mai-ui": {"right_click", "keys", "link"},
    "ui-tars": {"link", "menu", "failure"},
    "autoglm": {"right_click", "keys", "link", "menu", "enter", "failure"},
}


def random_actions(draw, width, height):
    def point():
        return tuple(draw.choice([0, side - 1, draw.randrange(side)]) for side in (width, height))

    inner = width // 4, height // 3
    for kind in ("click", "double_click", "right_click", "long_press"):
        yield Action(kind, point())
    yield Action("drag", point(), point())
    yield Action("swipe", draw.choice([None, inner]), text=draw.choice(DIRECTIONS))
    for kind in ("type", "ask", "answer"):
        yield Action(kind, text="".join(draw.choices(PIECES, k=draw.randrange(8))))
    yield Action("keys", text=draw.choice(["ctrl+shift+t", "tab", "ctrl++"]))
    yield Action("button", text=draw.choice(BUTTONS))
    yield Action("open", text="Google Maps")
    yield Action("link", text="geo:0,0?q=a+b")
    yield Action("wait")
    yield Action("finish", text=draw.choice(["success", "failure"]))


@pytest.mark.parametrize("name", shipped_names(SHIPPED))
def test_what_is_written_is_read_back(name):
    profile, draw, unsaid = load_profile(name), random.Random(name), set()
    for _ in range(150):
        size = draw.randrange(200, 4000), draw.randrange(200, 4000)
        reach = [side / extent / 2 + 1.5 for side, extent in zip(size, profile.coordinates.extent(size), strict=True)]
        for action in random_actions(draw, *size):
            try:
                read = profile.read(write_action(profile, action, Screen(b"", *size)), size)
            except Unreadable:
                unsaid.add(action.text if action.kind in ("button", "finish") else action.kind)
                continue
            if (action.kind, read.kind) == ("swipe", "drag"):
                across, down = (to - at for at, to in zip(read.at, read.to, strict=True))
                assert {"up": -down, "down": down, "left": -across, "right": across}[action.text] > 30
                continue
            assert read.text == action.text
            assert read.kind == action.kind or action.text == "enter"
            for meant, got in ((action.at, read.at), (action.to, read.to)):
                assert (meant is None) == (got is None)
                assert not meant or all(abs(a - b) <= most for a, b, most in zip(meant, got, reach, strict=True))
    assert unsaid == CANNOT_SAY.get(name, set())


@pytest.mark.parametrize("name", shipped_names(SHIPPED))
def test_a_damaged_reply_is_unreadable_or_a_valid_action(name):
    profile, draw, shown = load_profile(name), random.Random(name), Screen(b"", 390, 844)
    junk = [*PIECES, "9" * 5000, "-5", "1e999", "NaN", "null", "true", "[" * 3000, "\\ud800", "\0", "²", "[[1,2],[3]]"]
    outcomes = set()
    for action in (action for _ in range(150) for action in random_actions(draw, 390, 844)):
        reply = ""
        with suppress(Unreadable):
            reply = write_action(profile, action, shown)
        for _ in range(draw.randrange(1, 4)):
            at = draw.randrange(len(reply) + 1)
            reply = reply[:at] + draw.choice(["", *junk]) + reply[at + draw.choice([0, 1, 3, 30]) :]
        try:
            read = profile.read(reply, (390, 844))
        except Unreadable as problem:
            assert 0 < len(str(problem).encode()) < 400
            outcomes.add("unreadable")
            continue
        outcomes.add("read")
        assert all(0 <= x < 390 and 0 <= y < 844 for x, y in filter(None, [read.at, read.to]))
        assert read.text in {"swipe": DIRECTIONS, "button": BUTTONS}.get(read.kind, [read.text.encode().decode()])
    assert outcomes == {"read", "unreadable"}


def call(arguments):
    return f'<tool_call>\n{{"name": "mobile_use", "arguments": {{{arguments}}}}}\n</tool_call>'


@pytest.mark.parametrize(
    ("name", "reply", "action"),
    [
        ("qwen-vl", "Tap it.\n" + call('"action": "left_click", "coordinate": [500, 1000]'), Action("click", (540, 2399))),
        ("qwen-vl", call('"action": "scroll", "pixels": -5'), Action("swipe", text="up")),
        ("qwen-vl", call('"action": "key", "keys": ["Ctrl", "A"]'), Action("keys", text="ctrl+a")),
        ("qwen-vl", call('"action": "type", "text": 42'), Action("type", text="42")),
        ("qwen-vl", f"""<think>{call('"action": "wait"')}</think>{call('"action": "open", "text": "Mail"')}""", Action("open", text="Mail")),
        ("qwen-vl", f"""Not {call('"action": "wait"')}\n</think>\n{call('"action": "open", "text": "Mail"')}""", Action("open", text="Mail")),
        ("gui-owl", "Action: Ask.\n" + call('"action": "interact", "text": "Code?"'), Action("ask", text="Code?")),
        ("mai-ui", "<thinking>So.</thinking>" + call('"action":"click","coordinate":[0,0,999,999]'), Action("click", (540, 1200))),
        ("mai-ui", call('"action": "terminate", "status": "fail"'), Action("finish", text="failure")),
        ("ui-tars", "Thought: I click(a).\nAction: click(start_box='<|box_start|>(546,1204)<|box_end|>')", Action("click", (540, 1200))),
        ("ui-tars", "Action: scroll(point='<point>546 1204</point>', direction='down')", Action("swipe", (540, 1200), text="up")),
        ("ui-tars", "Action: type(content='it's (so)\\n')", Action("type", text="it's (so)\n")),
        ("ui-tars", "Action: type(content='print('a')\nprint('b')')", Action("type", text="print('a')\nprint('b')")),
        ("ui-tars", "Action: type(content='a')\n\nclick(point='1 2')", Action("type", text="a")),
        ("ui-tars", "Action: type(content='a')\nThat is all.", Action("type", text="a")),
        ("ui-tars", "Action: hotkey(key='ctrl page down')", Action("keys", text="ctrl+pagedown")),
        ("ui-tars", "Thought: Not Action: click(point='2 2') again.\nAction: click(point='546 1204')", Action("click", (540, 1200))),
        ("ui-tars", "Action: finished(content='12')", Action("answer", text="12")),
        ("autoglm", 'Pay now.\ndo(action="Tap", element=[500, 250], message="Pays 5")', Action("click", (540, 600), warning="Pays 5")),
        ("autoglm", '<answer>do(action="Type", text="C:\\new "x"")</answer>', Action("type", text='C:\\new "x"')),
        ("autoglm", 'do(action="Type", text="milk")\ndo(action="Back")', Action("type", text="milk")),
        ("qwen-vl", call('"action": "key", "keys": ["Shift", "Page Down"]'), Action("keys", text="shift+pagedown")),
        ("autoglm", 'do(action="Wait", duration="2 seconds")', Action("wait")),
        ("compact", " Click 0 9.", Action("click", (54, 2280))),
        ("compact", "type  two spaces. ", Action("type", text=" two spaces. ")),
    ],
)  # fmt: skip
def test_replies_as_the_models_write_them(name, reply, action):
    assert load_profile(name).read(reply, (1080, 2400)) == action


@pytest.mark.parametrize(
    ("name", "reply", "why"),
    [
        ("qwen-vl", "I would click it.", "no <tool_call>"),
        ("qwen-vl", call('"action": "click", "coordinate": [1080, 5]'), "off the screen"),
        ("qwen-vl", call('"action": "click"'), "needs `coordinate`"),
        ("qwen-vl", call('"action": "command", "text": "[\\"id\\"]"'), "not an action"),
        ("ui-tars", "Action: click(start_box=int('1'))", "must be a quoted text"),
        ("compact", "click 10 3", "off the screen"),
        ("compact", "swipe sideways", "one of: up, down"),
    ],
)
def test_an_unreadable_reply_says_why(name, reply, why):
    with pytest.raises(Unreadable, match=why):
        load_profile(name).read(reply, (1080, 2400))


@pytest.mark.parametrize(
    ("rule", "size", "resized"),
    [
        (Resize(28, 3136, 12845056), (1920, 1080), (1932, 1092)),
        (Resize(32, 1024, 6553600), (3840, 2160), (3392, 1920)),
        (Resize(28, 2000000, 4800000), (960, 540), (1904, 1064)),
    ],
)
def test_the_resize_rule(rule, size, resized):
    assert rule.of(size) == resized


def test_a_users_profile_reads_alike_however_it_is_saved(tmp_path):
    profile, copy = load_profile(str(KIOSK)), tmp_path / "copy.YAML"
    assert profile.read("Action: touch(where='(50,25)')", (200, 400)) == Action("click", (100, 100))
    assert write_action(profile, Action("swipe", text="up"), Screen(b"", 9, 9)) == "Action: flick(way='north')"
    text = KIOSK.read_text().replace("extends: ui-tars", "\nExtends: UI-TARS").replace("scaled", "Scaled")
    copy.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_profile(str(copy)).hash == profile.hash != load_profile("UI-TARS").hash


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("extends: nobody", "one of: autoglm"),
        ("extends: compact\nsystem: a\nsystem: b", "line 3: `system` is given twice"),
        ("extends: compact\nversion: 2", "upgrade Clawtree"),
        ("extends: compact\nsytem: x", "did you mean `system`"),
        ("extends: compact\nfirst: '{{gaol}}{{image}}'", "did you mean goal"),
        ("extends: compact\nfirst: '{{image}}'", "never states the task"),
        ("extends: compact\nlater: again", "must hold {{image}} once"),
        ("extends: compact\nlater: {{image}}", "not plain YAML"),
        ("extends: compact\ncoordinates: {space: resized}", "add `resize`"),
        ("extends: compact\nactions: [{call: tap, kind: click}]", "action tap has no `at`"),
        ("extends: compact\nactions: [{call: run, kind: command, text: text}]", "kind=command is not known"),
    ],
)
def test_a_wrong_profile_names_its_file_and_the_cause(tmp_path, text, message):
    (path := tmp_path / "own.yaml").write_text(text)
    with pytest.raises(InputError) as error:
        load_profile(str(path))
    assert message in str(error.value) and str(path) in str(error.value)
