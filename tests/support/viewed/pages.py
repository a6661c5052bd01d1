"""Reading the viewer's pages in a browser."""

from playwright.sync_api import expect


def assert_is_text(page, markup, *selectors):
    for selector in selectors:
        expect(page.locator(selector).filter(has_text=markup).first).to_be_visible()
    assert page.evaluate("[window.hacked, document.querySelectorAll('body script, img[src=x]').length]") == [None, 0]


def chart_named(page, title):
    return page.locator(".chart", has=page.get_by_text(title, exact=True))


def point_at(chart, share):
    """Move the pointer to a share of a chart's width, and return that place on the page."""
    area = chart.locator(".u-over")
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    place = box["x"] + 2 + share * (box["width"] - 4), box["y"] + box["height"] / 2
    chart.page.mouse.move(*place)
    return place


def legend_of(chart):
    return chart.locator(".legend > span")


def cells_of(row):
    return row.locator("td")
