"""The second click of a double-click, when the first has replaced what is under the pointer."""

import time

from playwright.sync_api import expect
from support.browsing import delay_responses, get_url_parameters, wait_until_ready


def get_center(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def double_click(page, selector):
    """Double-click the first match, with any response arriving between the two clicks."""
    page.mouse.move(*get_center(page.locator(selector).first))
    for click_count in (1, 2):
        page.mouse.down(click_count=click_count)
        page.mouse.up(click_count=click_count)
        wait_until_ready(page)


def double_tap(page, selector):
    """Like `double_click`. The events' timestamps are 200 ms apart, however long a search takes."""
    x, y = get_center(page.locator(selector).first)
    session, start = page.context.new_cdp_session(page), time.time()
    for offset in (0, 0.2):
        for event_type, points in (("touchStart", [{"x": x, "y": y}]), ("touchEnd", [])):
            session.send(
                "Input.dispatchTouchEvent",
                {"type": event_type, "touchPoints": points, "timestamp": start + offset},
            )
        page.evaluate("new Promise(requestAnimationFrame)")
        wait_until_ready(page)


def test_a_double_click_acts_once(open_page):
    page = open_page("?_like=1&_size=14&year__gt=1800&year__lt=2000", height=500)
    double_click(page, ".ch-chips a")
    base = {"_size": "14", "year__lt": "2000"}
    assert get_url_parameters(page) == {"_like": "1", **base}
    double_click(page, ".ch-pages [rel=next]")
    assert get_url_parameters(page) == {"_like": "1", "_next": "14", **base}
    page.go_back()
    wait_until_ready(page)
    double_click(page, ".ch-picture")
    assert get_url_parameters(page) == {"_like": "2", **base}

    for link, dialog in ((".ch-score", "#ch-dialog"), (".ch-enlarge", "#ch-viewer")):
        double_click(page, link)
        expect(page.locator(f"{dialog} h2")).to_be_visible()
        double_click(page, f"{dialog} .ch-close")
        page.wait_for_function("!history.state?.dialog")
        assert get_url_parameters(page) == {"_like": "2", **base}

    page.click("#ch-filter-summary")
    with delay_responses(page):
        page.dblclick("#ch-has-blue")
    assert get_url_parameters(page) == {"_like": "2", "_has_color": "blue", **base}


def test_a_double_click_removes_one_colour_but_steps_the_viewer_twice(open_page):
    page = open_page("?_color=red,blue,green&id__lt=7")
    double_click(page, "#ch-mixed button")
    assert get_url_parameters(page)["_color"] == "blue,green"
    third_key = page.locator(".ch-card").nth(2).get_attribute("data-key")
    page.locator(".ch-enlarge").first.click()
    page.dblclick("#ch-view-next")
    expect(page.locator("#ch-view")).to_have_attribute("data-key", third_key)


def test_a_double_tap_acts_once(open_page):
    page = open_page("?_like=1&_size=8", 340, 640, has_touch=True, is_mobile=True)
    # The image grows under the finger.
    double_tap(page, "[data-tool=mask]")
    expect(page.locator("[data-tool=mask]")).to_have_attribute("aria-pressed", "true")
    assert get_url_parameters(page) == {"_like": "1", "_size": "8"}
    double_tap(page, ".ch-pages [rel=next]")
    assert get_url_parameters(page) == {"_like": "1", "_size": "8", "_next": "8"}
