import json

import pytest
from PIL import Image

from clawtree.core.errors import InputError
from clawtree.grounding.data.benchmarks import BENCHMARKS
from clawtree.grounding.data.items import Answer, Item, Target, Zoomed
from clawtree.grounding.profile import SHIPPED, load_grounding_profile
from clawtree.grounding.scoring.drawing import draw_misses
from clawtree.grounding.scoring.judge import Verdict, judge
from clawtree.grounding.scoring.judged import judge_file
from clawtree.grounding.scoring.metric import measure
from clawtree.grounding.zoom import crop_around
from clawtree.gui_agent.profiles.files import shipped_names
from tests.support.paths import FIXTURES

STORED = FIXTURES / "grounding-v1"
BOX = Target("box", (0, 0, 10, 10))


def verdict(profile, reply, target=BOX, benchmark="screenspot-pro", size=(1920, 1080), polygons="true", zoomed=None):
    item = Item("a", "Do it", "a.png", size, target)
    return judge(item, Answer(reply, zoomed), load_grounding_profile(profile, benchmark), polygons)


def call(**arguments):
    return f"Step 1 of 3.\n<tool_call>\n{json.dumps({'name': 'mobile_use', 'arguments': arguments})}\n</tool_call>"


def saved(folder, rows):
    (folder / "p.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "p.jsonl"


def mai(name, bbox, reply, **more):
    record = {"id": name, "img_filename": "a.png", "img_size": [400, 200], "instruction": "Do it"}
    return record | {"bbox": bbox, "raw_response": reply} | more


@pytest.mark.parametrize(
    ("profile", "reply", "point"),
    [
        ("qwen3vl", call(action="left_click", coordinate=[333, 501]), (639, 541)),
        ("qwen3vl", "[300, 500, 366, 502]", (639, 541)),
        ("qwen3vl", "one of 1, 2 or 3", None),
        ("guiowl15", call(action="left_click", coordinate=[333, 501]), (639, 541)),
        ("qwen25vl", call(action="left_click", coordinate=[966, 546]), (966, 546)),
        ("maiui", '<grounding_think>Row 2.</grounding_think><answer>\n{"coordinate": [333, 501]}</answer>', (639, 541)),
        ("mai-ui", '<answer>{"coordinate":[333,501]}</answer> [1,1]', (639.36, 541.08)),
        ("mai-ui", '<answer>{"coordinate": [333, 501]}</answer>', None),
        ("stepgui", "point:333,999 step 4", (640, 1080)),
        ("uitars", "(1,1) Action: click(point='<point>966 546</point>')", (960, 540)),
        ("uitars", "click(start_box='(966, 546)')", (960, 540)),
        ("guig2", "[0, 0, 966, 546]", (480, 270)),
        ("guig2", (0, 0, 0.5, 0.5), (480, 270)),
        ("uivenus", "[0,0,1932,1092]", (960, 540)),
        ("uivenus15", "[333, 501]", (639.36, 541.08)),
        ("gemini", "Not (1,1) but ( 333, 501 ), in 2, 3 steps", (639.36, 541.08)),
        ("kimi", "It is at 333, 501", (639.36, 541.08)),
        ("seed", "<point>1 1</point> no: <point>333 501</point>", (639.36, 541.08)),
        ("uivenus15", f"[{'9' * 400}, 1]", None),
    ],
)
def test_each_profile_finds_its_models_point(profile, reply, point):
    found = verdict(profile, reply)
    assert (found.read, found.point) == (("point", pytest.approx(point)) if point else ("unreadable", None))


def test_profiles_differ_in_their_hashes_and_say_whose_prompt_they_have():
    profiles = [load_grounding_profile(name, "screenspot-pro") for name in shipped_names(SHIPPED)]
    assert len({profile.hash for profile in profiles}) == len(profiles)
    assert [profile.name for profile in profiles if not profile.missing_prompt] == ["smolvlm"]
    own = {name: load_grounding_profile(str(STORED / "profile.yaml"), name) for name in BENCHMARKS}
    assert (own["ui-vision"].system, own["ui-vision"].missing_prompt) == ("Point.", "")
    assert own["ui-vision"].processor == {"do_rescale": True}
    assert [own[name].coordinates.divisor for name in ("ui-vision", "osworld-g")] == [1000, 999]
    assert "system_button" in own["androidcontrol"].system
    with pytest.raises(InputError, match="reads no actions"):
        load_grounding_profile("guig2", "androidcontrol")


def test_a_prompt_stands_in_while_any_of_our_words_are_left(tmp_path):
    (own := tmp_path / "own.yaml").write_text("extends: mai-ui\nuser: 'Find {{instruction}}{{image}}'")
    assert load_grounding_profile(str(own), "ui-vision").missing_prompt
    (agent := tmp_path / "agent.yaml").write_text("extends: compact\nfirst: '{{ image }}{{ goal }}'")
    own.write_text(f"extends: mai-ui\nagent: {agent}")
    assert load_grounding_profile(str(own), "androidcontrol").user == "{{image}}{{instruction}}"


def test_an_errors_text_is_no_reply_and_a_repeated_row_is_pointed_out(tmp_path, caplog):
    record = {"question": "Go", "image": "a.png", "image_size": [400, 200], "answer": [0, 0, 400, 200]}
    failed = record | {"id": "a", "gemini_infer": "Error: 429, 60 s to wait", "error": "429"}
    fine = record | {"id": "b", "gemini_infer": "(1,1)", "error": False}
    summary = judge_file(saved(tmp_path, [failed, fine, fine]), "ui-vision", None, None).summary()
    assert [summary[key] for key in ("n", "correct", "errors")] == [2, 1, 1]
    assert "3 rows for 2 items" in caplog.text


def test_an_edge_is_inside_though_the_product_is_inexact():
    assert 70 / 1000 * 1500 > 105
    assert verdict("mai-ui", "[70,0]", Target("box", (0, 0, 105, 5)), size=(1500, 100)).correct
    assert not verdict("mai-ui", "[71,0]", Target("box", (0, 0, 105, 5)), size=(1500, 100)).correct


@pytest.mark.parametrize(
    ("reply", "true", "as_mai_ui"), [("[120,180]", True, True), ("[180,180]", False, True), ("[50,150]", True, False)]
)
def test_polygons_under_both_rules(reply, true, as_mai_ui):
    ell = Target("polygon", (100, 100, 200, 100, 200, 150, 150, 150, 150, 200, 0, 200, 0, 100))
    found = [verdict("mai-ui", reply, ell, "osworld-g", (1000, 1000), rule).correct for rule in ("true", "mai-ui")]
    assert found == [true, as_mai_ui]


def test_a_refusal_is_right_only_where_nothing_is_to_be_found():
    for profile, reply in [("uivenus15", "[-1, -1]"), ("guiowl15", call(action="terminate"))]:
        assert verdict(profile, reply, Target("refusal"), "osworld-g") == Verdict(True, "refusal")
        assert verdict(profile, reply, Target("box", (-9, -9, 9, 9)), "osworld-g") == Verdict(False, "refusal")
    for profile, reply in [("uivenus15", "[0, 0]"), ("uivenus15", "No idea"), ("uitars", "(-1,-1)")]:
        assert not verdict(profile, reply, Target("refusal"), "osworld-g").correct


def test_a_second_look_maps_back_and_a_useless_one_leaves_the_first():
    box = crop_around((1900, 540), (1920, 1080), 0.25)
    assert box == (1440, 405, 1920, 675)
    for second, point in [("(500,1000)", (1680, 675)), ("(5000,0)", (1920, 405)), ("Lost.", (960, 540))]:
        assert verdict("gemini", "(500,500)", zoomed=Zoomed(box, (1920, 1080), second)).point == point
    assert verdict("uitars", "(1,1)", zoomed=Zoomed(box, (1920, 1080), "(966,546)")).point == (1680, 540)


FAR_BOX = (0, 2000, 1080, 2400)
CROWD = tuple((500, 2100 + gap, 501, 2101 + gap) for gap in range(5))


@pytest.mark.parametrize(
    ("target", "arguments", "correct"),
    [
        (Target("click", (540, 0)), {"action": "click", "coordinate": [500, 153]}, True),
        (Target("click", (540, 0)), {"action": "click", "coordinate": [500, 154]}, False),
        (Target("click", (540, 0)), {"action": "long_press", "coordinate": [500, 0]}, False),
        (Target("click", (0, 0), boxes=(FAR_BOX,)), {"action": "click", "coordinate": [450, 875]}, True),
        (Target("click", (0, 0), boxes=(FAR_BOX, *CROWD)), {"action": "click", "coordinate": [450, 875]}, False),
        (Target("type", text="red wool socks"), {"action": "type", "text": "Red socks"}, True),
        (Target("type", text="red wool socks"), {"action": "type", "text": "socks"}, False),
        (Target("open_app", text="Maps"), {"action": "open", "text": "maps"}, True),
        (Target("scroll", text="down"), {"action": "swipe", "coordinate": [5, 900], "coordinate2": [9, 100]}, True),
        (Target("scroll", text="right"), {"action": "swipe", "coordinate": [100, 5], "coordinate2": [900, 5]}, False),
        (Target("scroll", text="right"), {"action": "swipe", "coordinate": [500, 500], "coordinate2": [0, 99]}, True),
        (Target("button_press", text="back"), {"action": "system_button", "button": "Back"}, True),
        (Target("button_press", text="back"), {"action": "system_button", "button": "Home"}, False),
        (Target("wait"), {"action": "wait", "time": 3}, True),
    ],
)
def test_androidcontrols_rules(target, arguments, correct):
    assert verdict("qwen3vl", call(**arguments), target, "androidcontrol", (1080, 2400)).correct == correct


def test_failures_stay_in_every_denominator_of_androidcontrol(tmp_path):
    click = {"action": "click", "arguments": {"points": [[500, 500]]}}
    record = {"question": "Go", "image": "a.png", "image_size": [540, 1200], "answer": click}
    replies = [call(action="click", coordinate=at) for at in ([500, 600], [0, 0])] + [call(action="terminate"), ""]
    rows = [record | {"id": index, "qwen3vl_infer": reply} for index, reply in enumerate(replies)]
    rows[3]["error"] = "timeout"
    result = measure(judge_file(saved(tmp_path, rows), "androidcontrol", None, None), None)
    assert [result[key] for key in ("n", "correct", "unreadable", "errors", "profile")] == [4, 1, 1, 1, "qwen3vl"]
    assert {name: own["accuracy"] for name, own in result["also"].items()} == {"action type": 0.5, "grounding": 0.25}
    assert result["published"] == [{"source": "ClawGUI", "accuracy": 0.5912, "difference": pytest.approx(-0.3412)}]


def test_the_metric_breaks_down_and_tries_the_other_rules(tmp_path):
    rows = [
        mai("in", [0, 0, 400, 200], "[500,500]", group="CAD", ui_type="icon", correctness="incorrect"),
        mai("edge", [0, 0, 200, 200], "[500,500]", group="CAD", ui_type="text"),
        mai("near", [0, 0, 200, 200], "[501,500]", group="OS", ui_type="text"),
        mai("junk", [0, 0, 400, 200], "There.", group="OS", ui_type="text", correctness="correct"),
    ]
    result = measure(judge_file(saved(tmp_path, rows), "screenspot-pro", "mai-ui", None), "/models/mai-ui-2b/")
    assert [result[key] for key in ("accuracy", "low", "high")] == pytest.approx([0.5, 0.0676, 0.9324], abs=1e-4)
    parts = result["breakdowns"]["group x ui_type"]
    counts = {name: (part["correct"], part["n"]) for name, part in parts.items()}
    assert counts == {"cad icon": (1, 1), "cad text": (1, 1), "os text": (0, 2)}
    assert {(rule["divisor"], rule["rounding"]): rule["correct"] for rule in result["sensitivity"]} == {
        (1000, "none"): 2, (1000, "truncate"): 3, (1000, "nearest"): 3,
        (999, "none"): 1, (999, "truncate"): 3, (999, "nearest"): 2,
    }  # fmt: skip
    assert [each["accuracy"] for each in result["published"]] == [0.574, 0.5794]
    assert result["caveats"] == ["These are 4 items, and published scores on screenspot-pro are over 1581."]


def test_a_judged_file_keeps_its_rules(tmp_path):
    rows = [mai("a", [40, 20, 120, 40, 40, 60], "[250,150]")]
    assert judge_file(saved(tmp_path, rows), "osworld-g", "mai-ui", None).correct == 0
    judge_file(tmp_path / "p.jsonl", "osworld-g", "mai-ui", "MAI-UI").write(out := tmp_path / "new/judged.jsonl")
    assert json.loads(out.read_text())["correct"] is True
    assert judge_file(out, None, None, None).correct == 1
    assert judge_file(out, None, None, "true").correct == 0
    with pytest.raises(InputError, match="is from osworld-g, not ui-vision"):
        judge_file(out, "ui-vision", None, None)


def test_the_stored_format_is_still_read(caplog):
    judged = judge_file(STORED / "predictions.jsonl", None, None, None)
    assert judged.verdicts == [Verdict(True, "point", (110, 60)), Verdict(False, "error")]
    assert not caplog.records, "the hash of a shipped profile has changed"
    assert [note.split()[1] for note in measure(judged, None)["caveats"]] == ["requests", "are", "prompt"]


def test_only_misses_are_drawn_and_only_into_the_folder(tmp_path):
    Image.new("RGB", (400, 200), "white").save(tmp_path / "a.png")
    rows = [mai("hit", [0, 0, 400, 200], "[1,1]"), mai("../miss", [40, 20, 100, 60], "[750,500]")]
    judged = judge_file(saved(tmp_path, rows), "screenspot-pro", "mai-ui", None)
    assert draw_misses(judged, tmp_path / "misses", None, tmp_path / "p.jsonl") == 1
    (path,) = (tmp_path / "misses").iterdir()
    with Image.open(path) as drawn:
        (red, green, _), target = drawn.getpixel((300, 100)), drawn.getpixel((70, 20))
    assert red > green + 100 and target[1] > target[0] + 50
