from playwright.sync_api import expect
from support.browsing import (
    expect_first,
    get_result_keys,
    get_url_parameters,
    search_like,
    wait_until_ready,
)


def submit_text(page, text):
    page.get_by_role("searchbox").fill(text)
    page.get_by_role("searchbox").press("Enter")


def test_the_box_searches_with_the_filters_and_follows_the_history(page):
    box = page.get_by_role("searchbox")
    wait_until_ready(page)
    page.click("#ch-filter-summary")
    page.click("#ch-has-blue")
    submit_text(page, "blue odd")
    expect_first(page, 3)
    page.check(".ch-card[data-key='3'] input")
    page.click("#ch-ranking-summary")
    page.select_option("#ch-method", "intersect")
    assert get_url_parameters(page)["_method"] == "intersect"

    # Words alone would refuse the method of the previous text.
    submit_text(page, "odd")
    page.click("#ch-by-hue")
    assert get_url_parameters(page) == {"_text": "odd", "_order": "hue", "_has_color": "blue"}
    assert {key % 2 for key in get_result_keys(page)} == {1}
    expect(page.locator(".ch-card[data-key='3'] input")).to_be_checked()

    search_like(page, 3)
    expect(box).to_have_value("")
    page.go_back()
    expect(box).to_have_value("odd")
    submit_text(page, "blue odd")
    page.get_by_role("link", name="Read blue as a word").click()
    expect(box).to_have_value('"blue" odd')
    assert get_result_keys(page) == []

    box.fill("")
    assert get_url_parameters(page) == {"_has_color": "blue"}
    expect(page.get_by_role("radio", name="Picture")).to_be_checked()


def test_the_box_works_in_a_frame_on_a_phone_without_scripts(open_page):
    page = open_page("?_embed=1&year__gt=1903", 375, 667, java_script_enabled=False)
    expect(page.get_by_role("searchbox")).to_be_in_viewport(ratio=1)
    submit_text(page, "even")
    expect(page.locator("#ch-count")).to_have_text("14 pictures with your words")
    expect(page.locator(".ch-card").first).to_be_in_viewport()
    submit_text(page, "")
    expect(page.locator("#ch-count")).to_have_text("27 pictures")


def test_browsing_on_a_phone_shows_images_in_the_first_screen(open_page):
    page = open_page("", 375, 667)
    assert page.locator(".ch-card").first.bounding_box()["y"] < 667 - 100
