"""The viewer in headless Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from clawtree.actors.device.browser.chromium import find_chromium
from clawtree.actors.device.settings import DeviceSettings
from clawtree.api import read_rollouts
from tests.support.models import make_tokenizer
from tests.support.paths import FIXTURES
from tests.support.records import make_call, make_rollout
from tests.support.viewer import MARKUP, append, gui_run, text_run, viewing, write_run

DEADLINE_MS = 120_000
expect.set_options(timeout=DEADLINE_MS)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(DeviceSettings()))


@pytest.fixture
def page(browser):
    """A script error, a breach of the page's policy or a request to another host fails the test."""
    page, errors = browser.new_page(), []
    page.set_default_timeout(DEADLINE_MS)
    page.on("pageerror", errors.append)
    page.on("console", lambda message: "Failed to load" in message.text or errors.append(message.text))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or errors.append(request.url))
    yield page
    page.close()
    assert not errors


@pytest.fixture(scope="module")
def text(tmp_path_factory, tiny_model):
    with viewing(text_run(tmp_path_factory.mktemp("text"), tiny_model, make_tokenizer()).path) as viewer:
        yield viewer.url


def assert_markup_is_text(page, *selectors):
    for selector in selectors:
        expect(page.locator(selector).filter(has_text=MARKUP).first).to_be_visible()
    assert page.evaluate("[window.hacked, document.querySelectorAll('body script, img[src=x]').length]") == [None, 0]


def test_the_overview_has_a_curve_per_harness_and_the_warnings(page, text):
    page.goto(text)
    chart = page.locator(".chart", has_text="Mean score")
    expect(chart.locator(".legend > span")).to_have_text(["all 0.5", "codex 0.25", "shell 0.75"])
    expect(chart.locator("polyline")).to_have_count(3)
    chart.locator("svg").hover()
    expect(chart.locator(".legend > span")).to_have_text(["all 0.25", "codex 0.125", "shell 0.375"])
    expect(page.locator(".warning")).to_contain_text("Step 2: Flat.")
    assert_markup_is_text(page, ".warning")
    page.click("text=All other metrics")
    expect(page.locator(".chart b", has_text="kl")).to_be_visible()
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
    assert_markup_is_text(page, "td")
    page.fill("[name=low]", "0.5")
    expect(ids).to_have_text(["m0"])
    page.reload()
    expect(page.locator(".count")).to_have_text("1 of 63 rollouts")
    expect(page.locator("[name=harness]")).to_have_value("codex")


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
        "aside pre",
    ]
    assert_markup_is_text(page, *shown)
    page.click("text=Show all 2,000 characters")
    expect(page.locator("[data-role=system] pre")).to_have_text("Be brief. " * 200)

    page.click("text=Compare with its group")
    heads = ["score 1advantage +1", "fault: sandboxnot trained", "score 0advantage −1"]  # noqa: RUF001
    expect(page.locator(".member h2")).to_have_text(heads)
    expect(page.locator(".scores button")).to_have_text(["1", "fault: sandbox", "0"])
    expect(page.locator("text=Count the files.")).to_have_count(1)
    left, _, right = (member.bounding_box() for member in page.locator(".member").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    assert_markup_is_text(page, ".opening", ".member .detail", ".member .tool-call")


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
        assert_markup_is_text(page, ".screen figcaption")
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
        page.goto(f"{viewer.url}/#/rollout?id=r")
        expect(page.locator(".notes")).to_contain_text("Only 1 of the group's 8")
        append(tmp_path, [make_rollout([make_call([1], [3])], id="second", member=1, score=0.0)])
        expect(page.locator(".call .advantage")).to_have_text("advantage +1")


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
            page.click(f"#parts >> text={part}")
            expect(page.locator("#name")).to_have_text(part)
        expect(page.locator(".chart").first).to_be_visible()
        page.click("#to-rollouts")
        expect(page.locator("tbody a.id")).to_have_text([rollout.id for rollout in reversed(rollouts)])
        page.click("tbody a.id")
        expect(page.locator(".rollout h1")).to_contain_text(rollouts[-1].task)
        expect(page.locator(".call")).to_have_count(len(rollouts[-1].calls))
        page.click("text=Compare with its group")
        expect(page.locator(".member a.id", has_text=rollouts[-1].id)).to_be_visible()
        expect(page.locator("text=Computing advantages")).to_have_count(0)
        expect(page.locator(".problem")).to_have_count(0)
