"""The page on a narrow touch screen."""

import pytest
from playwright.sync_api import expect
from support.browsing import delay_responses


@pytest.fixture
def phone(open_page):
    return lambda query="", **options: open_page(query, 340, 640, has_touch=True, **options)


def get_min_side(locator):
    sides = locator.evaluate_all("all => all.map((e) => Math.min(e.offsetWidth, e.offsetHeight))")
    return min(sides)


@pytest.mark.parametrize(
    "query",
    ["", "?_like=4&_like=5", "?_color=285ad2,red or pink", "?_sketch=1x2:red,blue", "/picture/4"],
)
def test_nothing_overflows(phone, query):
    assert phone(query).evaluate("document.documentElement.scrollWidth") == 340


def test_the_viewers_own_page_hides_no_field_in_a_box_that_scrolls(phone):
    details = phone("/picture/4").locator(".ch-facts")
    assert details.evaluate("(box) => box.scrollHeight - box.clientHeight") == 0


def test_errors_and_new_filters_are_in_view(phone):
    page = phone("?_color=red")
    page.click("#ch-filter-summary")
    page.tap("#ch-has-blue")
    expect(page.locator(".ch-chips a")).to_be_in_viewport(ratio=1)
    page.evaluate("scrollTo(0, 0)")
    page.fill("#ch-color-text", "reddd")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)


def test_the_first_results_are_in_view_beside_an_editor(phone):
    page = phone()
    preview = page.locator("#ch-preview")
    page.get_by_role("radio", name="Sketch").check()
    expect(preview).to_be_hidden()
    with delay_responses(page):
        page.locator("#ch-canvas").locator("button").first.tap()
    expect(preview).to_be_in_viewport(ratio=1)
    first_url = page.locator(".ch-card img").first.get_attribute("src")
    expect(preview.locator("img").first).to_have_attribute("src", first_url)
    preview.tap()
    expect(page.locator(".ch-picture").first).to_be_in_viewport()
    expect(preview).to_be_hidden()


def test_cards_are_two_abreast_with_whole_labels_and_a_why(phone):
    page = phone("?_like=4&_method=intersect&id__in=3,6")
    first, second = (page.locator(".ch-card").nth(n).bounding_box() for n in (0, 1))
    assert first["y"] == second["y"]
    label = page.locator(".ch-label").first
    label.evaluate("label => label.textContent = 'A red dress with a pleated skirt'")
    assert label.evaluate("e => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight")
    assert all(text.endswith("why?") for text in page.locator(".ch-score").all_inner_texts())


def test_swatches_blocks_and_links_are_large_enough_to_tap(phone):
    page = phone("?_like=4")
    page.get_by_role("button", name="Blocks").tap()
    page.click("#ch-filter-summary")
    for targets in (
        ".ch-palette a",
        ".ch-cells > [aria-pressed]",
        "#ch-filter .ch-dots a",
        ".ch-score",
    ):
        assert get_min_side(page.locator(targets)) >= 24, targets


def test_a_long_title_takes_two_lines(phone):
    title = phone("?_like=4").locator("#ch-title")
    title.evaluate("title => title.querySelector('em').textContent = 'A long title '.repeat(16)")
    assert title.bounding_box()["height"] < 64


def test_the_upload_form_fits_without_javascript(phone):
    page = phone(java_script_enabled=False)
    assert page.locator(".ch-drop").evaluate("box => box.scrollWidth <= box.clientWidth")
