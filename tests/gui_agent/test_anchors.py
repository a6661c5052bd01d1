import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from clawtree.core.devices import Screen
from clawtree.core.records.rollout import anchor_groups
from clawtree.gui_agent.anchors import anchor_of, merge_perceptual_matches
from tests.support.gui import png_of
from tests.support.records import make_call, make_rollout


def settings_page(clock="09:41", name="Anna", on=False, caret=False, scrolled=0, dialog=False):
    pen = ImageDraw.Draw(image := Image.new("RGB", (540, 1200), "white"))
    for row, label in enumerate([name, "Network", "Display", "Sound"]):
        pen.text((20, 100 + 90 * row - scrolled), label, "black", font_size=24)
    pen.rounded_rectangle((440, 190, 500, 220), 15, "royalblue" if on else "silver")
    if caret:
        pen.line((90, 104, 90, 124), "royalblue")
    if dialog:
        pen.rectangle((70, 500, 470, 700), "gainsboro")
    pen.text((20, 4), clock, "black", font_size=28)
    return image


def noisy(image):
    noise = np.random.default_rng(0).integers(-4, 5, (image.height, image.width, 3))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def through_jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=70)
    return Image.open(file)


def screen(image):
    return Screen(png_of(image), *image.size, status_bar=40)


def are_compared(*screens):
    group = [make_rollout([make_call([1], [2], anchor=anchor_of(each))]) for each in screens]
    merge_perceptual_matches(group)
    return len(anchor_groups(group)) == 1


def test_near_equal_screens_share_an_anchor():
    page = settings_page()
    alike = [page, settings_page(clock="23:58"), settings_page(caret=True), noisy(page), through_jpeg(page)]
    assert are_compared(*map(screen, alike))


@pytest.mark.parametrize("change", [{"name": "Anne B"}, {"on": True}, {"scrolled": 30}, {"dialog": True}])
def test_different_screens_do_not(change):
    assert not are_compared(screen(settings_page()), screen(settings_page(**change)))


def test_a_clock_counts_where_there_is_no_status_bar():
    assert not are_compared(*(replace(screen(settings_page(clock)), status_bar=0) for clock in ("09:41", "23:58")))


def test_the_state_decides_where_there_is_one():
    plain, other = screen(settings_page()), screen(settings_page(dialog=True))
    assert are_compared(replace(plain, state="a"), replace(other, state="a"))
    assert not are_compared(replace(plain, state="a"), replace(plain, state="b"))
