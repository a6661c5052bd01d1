"""The viewer in headless Chromium, on runs that are written by hand."""

import json
import os

import pytest
from playwright.sync_api import expect

from clawtree.api import read_rollouts
from clawtree.core.storage import heartbeat
from tests.support.models import make_tokenizer
from tests.support.paths import FIXTURES
from tests.support.records import make_call, make_rollout
from tests.support.viewed.pages import assert_is_text, cells_of, chart_named, legend_of, point_at
from tests.support.viewer import MARKUP, append, gui_run, marked_run, text_run, viewing, write_run


@pytest.fixture(scope="module")
def text(tmp_path_factory, tiny_model):
    with viewing(text_run(tmp_path_factory.mktemp("text"), tiny_model, make_tokenizer()).path) as viewer:
        yield viewer.url


def test_the_overview_has_a_curve_per_harness_and_the_warnings(page, text):
    page.goto(text)
    chart = chart_named(page, "Mean score")
    expect(legend_of(chart)).to_have_text(["all 0.5", "codex 0.25", "shell 0.75"])
    point_at(chart, 0)
    expect(legend_of(chart)).to_have_text(["all 0.25", "codex 0.125", "shell 0.375"])
    expect(page.locator(".warning")).to_contain_text("Step 2: Flat.")
    assert_is_text(page, MARKUP, ".warning")
    page.click("text=All other metrics")
    expect(chart_named(page, "kl")).to_be_visible()
    page.click(".totals a[href*=fault]")
    expect(page.locator("tbody a.id")).to_have_text(["lost"])
    expect(page.locator("#warned")).to_have_text("1 warning")


def test_the_table_is_paged_sorted_and_filtered_and_a_link_brings_that_back(page, text):
    page.goto(f"{text}/#/rollouts")
    ids = page.locator("tbody a.id")
    expect(ids).to_have_count(50)
    page.click("text=Next")
    expect(ids).to_have_count(13)
    page.click("th >> text=Score")
    expect(ids.first).to_have_text("m1")
    page.select_option("[name=harness]", "codex")
    expect(ids).to_have_text(["m1", "m0", "lost"])
    assert_is_text(page, MARKUP, "td")
    page.fill("[name=low]", "0.5")
    expect(ids).to_have_text(["m0"])
    page.reload()
    expect(page.locator(".count")).to_have_text("1 of 63 rollouts")
    expect(page.locator("[name=harness]")).to_have_value("codex")


def test_going_back_restores_the_place_and_then_the_earlier_filter(page, text):
    page.goto(text)
    page.click("#to-rollouts")
    page.select_option("[name=harness]", "shell")
    expect(page.locator(".count")).to_have_text("60 of 63 rollouts")
    page.locator("[name=text]").press_sequentially("other")
    page.locator("[name=text]").press_sequentially("-")
    link = page.locator("tbody a.id").last
    link.scroll_into_view_if_needed()
    place = page.evaluate("new Promise((done) => requestAnimationFrame(() => done(scrollY)))")
    link.click()
    expect(page.locator(".call")).to_have_count(1)
    page.go_back()
    expect(page.locator("[name=text]")).to_have_value("other-")
    assert page.evaluate("scrollY") == place > 500
    page.go_back()
    expect(page.locator("[name=text]")).to_have_value("")
    expect(page.locator("[name=harness]")).to_have_value("shell")
    page.go_back()
    expect(page.locator(".count")).to_have_text("63 rollouts")


def test_every_step_of_a_long_run_can_be_read_zoomed_and_smoothed(page, tmp_path):
    write_run(tmp_path, [], "sft")
    lines = [json.dumps({"step": step, "loss": step % 7 + step / 1e4, "entropy": 1}) for step in range(1, 2001)]
    lines[4] = lines[4][:9]
    (tmp_path / "metrics.jsonl").write_text("\n".join([*lines, ""]))
    with viewing(tmp_path) as viewer:
        page.goto(viewer.url)
        expect(page.locator(".problem")).to_contain_text("metrics.jsonl is damaged at line 5,")
        chart = chart_named(page, "Loss")
        for key, step, loss in [("End", "2,000", "5.2"), ("ArrowLeft", "1,999", "4.1999"), ("Home", "1", "1.0001")]:
            chart.locator(".plot").press(key)
            expect(chart.locator("figcaption span")).to_have_text(f"step {step}")
            expect(legend_of(chart)).to_have_text([loss])
        inked_edge = """canvas => canvas.getContext("2d").getImageData(canvas.width - 1, 0, 1, canvas.height).data"""
        assert not any(chart.locator("canvas").evaluate(f"canvas => [...({inked_edge})(canvas)]"))  # No label is cut.

        point_at(chart, 0.5)
        page.mouse.down()
        point_at(chart, 0.55)
        page.mouse.up()
        other = chart_named(page, "Entropy")
        point_at(other, 0)
        assert 980 < int(other.locator("figcaption span").inner_text().removeprefix("step ").replace(",", "")) < 1020
        page.click("text=Reset zoom")
        drawing = "canvas => canvas.toDataURL()"
        raw = chart.locator("canvas").evaluate(drawing)
        page.fill("[name=smoothing]", "0.9")
        assert chart.locator("canvas").evaluate(drawing) != raw
        chart.locator(".plot").press("End")
        expect(legend_of(chart)).to_have_text(["5.2"])


def test_sources_hints_forks_unearned_reward_and_a_dead_run_are_shown(page, tmp_path):
    marked_run(tmp_path)
    (tmp_path / heartbeat.FILE).write_text(json.dumps({"state": "live", "detail": ""}))
    os.utime(tmp_path / heartbeat.FILE, (0, 0))
    with viewing(tmp_path) as viewer:
        page.goto(viewer.url)
        expect(page.locator("header .state")).to_have_text("dead")
        expect(page.locator(".warnings .problem")).to_contain_text("no sign of life since")
        expect(page.locator(".over")).to_have_text("overSteps 1 to 2: Replies are cut off.")
        expect(page.locator("#warned")).to_have_text("1 warning")
        expect(legend_of(chart_named(page, "Mean score by source"))).to_have_text(["code 1", "maths 0"])
        expect(legend_of(chart_named(page, "Unearned reward"))).to_have_text(["0.25"])
        page.click(".warning a")
        expect(page.locator(".why .problem")).to_contain_text(f"Unearned reward: 1. With its changes to {MARKUP}, ")
        expect(page.locator(".why .problem")).to_contain_text("undone, it scores 0.")
        page.click("#to-tasks")
        page.select_option("[name=source]", "code")
        expect(cells_of(page.locator("tbody tr").first)).to_contain_text(["code/fix", "100%", "unearned reward"])
        assert_is_text(page, MARKUP, ".reason")
        for mark, phrase in [
            ("hinted", "A hint gave it 50% of rollout cheat"),
            ("forked", f"fork of rollout old in {MARKUP}. Its first 1 call came"),
            ("continued", "The replay ended early: it differs"),
        ]:
            page.click("#to-rollouts")
            page.select_option("[name=mark]", mark)
            expect(page.locator("tbody a.id")).to_have_text([mark])
            page.click("tbody a.id")
            expect(page.locator(".why")).to_contain_text(phrase)
            expect(page.locator(".call .token.given")).to_have_text(["2"] * (mark == "hinted"))


def test_a_text_rollout_and_its_group(page, text):
    page.goto(f"{text}/#/rollout?id=m0")
    expect(page.locator(".tree button")).to_have_text(["1main+1", "2subagentnot trained", "3main+1"])
    expect(page.locator(".tree ol ol button")).to_have_text(["2subagentnot trained"])
    expect(page.locator(".call.up .tokens")).to_have_text(["I will look.<|im_end|>", f"Two: é 長 {MARKUP}<|im_end|>"])
    expect(page.locator(".checks .passed")).to_have_text("✓counted1")
    shown = [
        "h1",
        "[data-role=user]",
        "[data-role=tool]",
        ".reasoning",
        ".tool-call",
        ".tokens",
        ".checks",
        ".why pre",
    ]
    assert_is_text(page, MARKUP, *shown)
    page.click("text=Show all 2,000 characters")
    expect(page.locator("[data-role=system] pre")).to_have_text("Be brief. " * 200)

    page.click("text=Compare with its group")
    heads = ["score 1advantage +1", "fault: sandboxnot trained", "score 0advantage −1"]  # noqa: RUF001
    expect(page.locator(".member h2")).to_have_text(heads)
    expect(page.locator(".scores button")).to_have_text(["1", "fault: sandbox", "0"])
    expect(page.locator("text=Count the files.")).to_have_count(1)
    left, _, right = (member.bounding_box() for member in page.locator(".member").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    assert_is_text(page, MARKUP, ".opening", ".member .detail", ".member .tool-call")


def test_each_action_is_drawn_where_it_was_taken(page, tmp_path):
    def drawn(screen, shape):
        """Its box, in the screenshot's pixels."""
        screen.scroll_into_view_if_needed()
        mark = screen.locator(f".mark {shape}").first
        box, image = (
            each.evaluate("e => e.getBoundingClientRect().toJSON()") for each in (mark, screen.locator("img"))
        )
        corners = [("left", "x"), ("top", "y"), ("right", "x"), ("bottom", "y")]
        return [(box[side] - image[origin]) * 360 / image["width"] for side, origin in corners]

    def assert_clicked(screen):
        left, top, right, bottom = drawn(screen, "circle")
        assert [(left + right) / 2, (top + bottom) / 2] == pytest.approx([90, 200], abs=1)

    with viewing(gui_run(tmp_path).path) as viewer:
        page.goto(f"{viewer.url}/#/rollout?id=g0")
        captions = ["click (90, 200)", "drag (40, 60) → (300, 500)", "swipe up", f"type “{MARKUP}”", "invalid action"]
        expect(page.locator(".screen figcaption")).to_have_text(captions)
        click, drag, swipe, _, _, _ = page.locator(".screen").all()
        assert_clicked(click)
        assert drawn(drag, "path") == pytest.approx([40, 60, 300, 500], abs=6)
        assert drawn(swipe, "path")[1::2] == pytest.approx([160, 320], abs=6)
        assert_is_text(page, MARKUP, ".screen figcaption")
        page.click("text=Compare with its group")
        expect(page.locator(".member").first.locator(".turn .advantage")).to_have_count(5)
        assert_clicked(page.locator(".member").last.locator(".screen").first)


@pytest.mark.slow
def test_a_live_run_grows_on_the_open_page(page, tmp_path):
    folder = write_run(tmp_path, [])
    with viewing(tmp_path) as viewer:
        page.goto(viewer.url)
        expect(page.locator(".empty")).to_have_text("The run has no step and no rollout yet.")
        append(tmp_path, [make_rollout([make_call([1], [2])], score=1.0)])
        folder.append_metrics({"step": 1, "reward": 0.75})
        folder.write_summary({"warnings": [{"name": "starved_learner", "step": 1, "text": "It waits."}]})
        expect(page.locator("#facts")).to_contain_text("step 1 of 3 · 1 rollout")
        expect(page.locator(".legend")).to_have_text("0.75")
        expect(page.locator(".warning")).to_have_text("Step 1: It waits.")
        check_nothing_moves(page, folder)
        page.goto(f"{viewer.url}/#/rollout?id=r")
        expect(page.locator(".notes")).to_contain_text("Only 1 of the group's 8")
        append(tmp_path, [make_rollout([make_call([1], [3])], id="second", member=1, score=0.0)])
        expect(page.locator(".call .advantage")).to_have_text("advantage +1")


def check_nothing_moves(page, folder):
    """The header shows when the page has learnt of a step. While text is selected, two polls must pass."""
    chart = chart_named(page, "Mean score")
    point_at(chart, 0.5)
    folder.append_metrics({"step": 2, "reward": 0.5})
    expect(page.locator("#facts")).to_contain_text("step 2 of 3")
    expect(chart.locator("figcaption span")).to_have_text("step 1")
    page.mouse.move(0, 0)
    expect(chart.locator(".legend")).to_have_text("0.5")

    page.locator(".tile b").select_text()
    folder.append_metrics({"step": 3, "reward": 0.25})
    for _ in range(2):
        page.wait_for_event("response", lambda response: "api/status" in response.url)
    assert page.evaluate("String(getSelection())") == "0.5"
    page.evaluate("getSelection().empty()")
    page.locator(".totals a").focus()
    expect(page.locator(".tile b")).to_have_text("0.25")
    expect(page.locator(".totals a")).to_be_focused()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "part"),
    [(name, "") for name in ("run-v1", "heldout-v1", "collect-v1", "rollouts-v2", "rollouts-v3")]
    + [("calibration-v1/calibration", "strong")],
)
def test_every_page_opens_on_a_released_run(page, name, part):
    rollouts = list(read_rollouts(FIXTURES / name / part))
    with viewing(FIXTURES / name) as viewer:
        page.goto(viewer.url)
        if part:
            page.click(f".runs >> text={part}")
            expect(page.locator("#name")).to_have_text(part)
        expect(page.locator(".chart").first).to_be_visible()
        page.click("#to-tasks")
        expect(page.locator(".tasks tbody a", has_text=rollouts[-1].task).first).to_be_visible()
        page.click("#to-rollouts")
        expect(page.locator("tbody a.id")).to_have_text([rollout.id for rollout in reversed(rollouts)])
        page.click("tbody a.id")
        expect(page.locator(".rollout h1")).to_contain_text(rollouts[-1].task)
        expect(page.locator(".call")).to_have_count(len(rollouts[-1].calls))
        page.click("text=Compare with its group")
        expect(page.locator(".member a.id", has_text=rollouts[-1].id)).to_be_visible()
        expect(page.locator("text=Computing advantages")).to_have_count(0)
        expect(page.locator(".problem")).to_have_count(0)
