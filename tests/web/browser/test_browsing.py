"""Orders, counts, the viewer and the selection."""

import csv
import re

import pytest
from playwright.sync_api import expect
from support.browsing import (
    add_filter,
    delay_responses,
    get_result_keys,
    get_url_pairs,
    get_url_parameters,
    search_like,
    wait_until_ready,
)


def select_cards(page, *chosen):
    for key in chosen:
        page.check(f".ch-card[data-key='{key}'] .ch-tick input")


def read_clipboard(page):
    page.context.grant_permissions(["clipboard-read"])
    return page.evaluate("navigator.clipboard.readText()")


def test_only_ticked_colours_are_highlighted(page):
    highlighted = page.locator(".ch-named [aria-current]")
    wait_until_ready(page)
    for selected_count, name in enumerate(("red", "blue"), 1):
        page.click(f"#ch-named-{name}")
        wait_until_ready(page)
        expect(highlighted).to_have_count(selected_count)


def test_orders_and_pages(open_page):
    page = open_page("?id__in=1,3,6&_size=2")
    page.get_by_role("link", name="Rainbow").click()
    assert get_result_keys(page) == [1, 6]
    page.get_by_role("link", name="Next").click()
    assert get_result_keys(page) == [3]
    page.get_by_role("link", name="Rainbow").click()
    assert get_result_keys(page) == [3, 6]
    page.click("#ch-by-lightness")
    assert get_result_keys(page)[0] == 6


def test_an_order_replaces_a_search_that_is_not_yet_answered(page):
    with delay_responses(page):
        page.locator(".ch-picture").first.click()
        page.get_by_role("link", name="Rainbow").click()
    assert get_url_parameters(page) == {"_order": "hue"}


def test_each_shuffle_is_new_and_lasts_through_back(page):
    page.click("#ch-shuffle")
    first = get_result_keys(page)
    page.click("#ch-shuffle")
    assert get_result_keys(page) != first
    page.go_back()
    assert get_result_keys(page) == first


def test_colours_and_a_columns_values_are_chosen_from_their_counts(open_page):
    page = open_page("?id__in=1,2,3")
    page.get_by_role("link", name="red 2", exact=True).click()
    assert sorted(get_result_keys(page)) == [1, 2]
    page.get_by_role("link", name="blue 1", exact=True).click()
    assert sorted(get_result_keys(page)) == [1, 2, 3]
    page.get_by_role("link", name="mainly red").click()
    assert get_result_keys(page) == [3]
    page.get_by_role("link", name="mainly blue").click()
    wait_until_ready(page)
    page.click("#ch-other-columns summary")
    page.get_by_role("link", name="product", exact=True).click()
    page.get_by_role("link", name="1 2", exact=True).click()
    assert sorted(get_result_keys(page)) == [1, 2]
    expect(page.locator("#ch-count")).to_have_text("2 pictures")


def test_a_large_tables_results_do_not_wait_for_its_counts(page, monkeypatch):
    monkeypatch.setattr("datasette_colorhist.web.render.counts.MAX_INLINE_COUNT_ROWS", 10)
    page.click("#ch-filter-summary")
    with delay_responses(page, re.compile("_count=1")):
        add_filter(page, "id", "lt", "4")
        assert sorted(get_result_keys(page)) == [1, 2, 3]
        expect(page.locator("#ch-count")).to_have_count(0)
    expect(page.locator("#ch-count")).to_have_text("3 pictures")
    search_like(page, 1)
    page.get_by_role("link", name="red 2", exact=True).click()
    assert get_url_parameters(page) == {"_like": "1", "id__lt": "4", "_main_color": "red"}
    expect(page.locator("#ch-count")).to_have_text("2 pictures searched")


def test_weak_matches_stand_apart_and_can_be_left_out(open_page):
    page = open_page("?_like=1&_method=intersect&id__lt=7")
    expect(page.locator("#ch-grid .ch-card")).to_have_count(1)
    expect(page.locator("#ch-weak-grid .ch-card")).to_have_count(4)
    page.get_by_role("link", name="Leave them out").click()
    assert get_result_keys(page) == [2]
    page.click("#ch-ranking-summary")
    page.select_option("#ch-group", "product")
    expect(page.locator("#ch-count")).to_have_text(
        "6 pictures searched, at most one result for each product."
    )


def test_the_viewer_steps_through_pages_and_copies_hex(open_page):
    page = open_page("?id__in=1,3,6&_order=hue&_size=2")
    page.locator(".ch-enlarge").first.press("Enter")
    viewer = page.get_by_role("dialog", name="Picture")
    expect(viewer.locator("dd")).to_contain_text(["Odd photo 1", "1901"])
    viewer.get_by_role("button", name="#c81e1e").click()
    assert read_clipboard(page) == "#c81e1e"
    page.keyboard.press("ArrowRight")
    expect(viewer.locator("h2")).to_have_text("Even photo 6")
    viewer.get_by_role("button", name="Next picture").click()
    expect(viewer.locator("h2")).to_have_text("Odd photo 3")
    viewer.get_by_role("link", name="More like this").click()
    expect(viewer).to_be_hidden()
    assert get_url_parameters(page) == {"_like": "3", "id__in": "1,3,6", "_size": "2"}


def test_the_viewers_own_page_copies_too(open_page):
    page = open_page("/picture/3")
    page.get_by_role("button", name="Copy all").click()
    assert read_clipboard(page) == "#285ad2"


def test_the_viewer_ends_on_the_last_image_requested(open_page):
    page = open_page("?id__in=1,3,6&_order=hue")
    with delay_responses(page, re.compile("/picture/")):
        page.locator(".ch-enlarge").first.click()
        page.keyboard.press("ArrowRight")
        page.keyboard.press("ArrowRight")
    expect(page.locator("#ch-view h2")).to_have_text("Odd photo 3")
    page.keyboard.press("Escape")
    expect(page.locator(".ch-enlarge").last).to_be_focused()


def test_a_selection_lasts_across_pages_and_is_taken_away(open_page):
    page = open_page("?id__in=1,3,6&_order=hue&_size=2")
    select_cards(page, 1)
    page.get_by_role("link", name="Next").click()
    select_cards(page, 3)
    page.get_by_role("button", name="Copy paths").click()
    assert read_clipboard(page) == "1.png\n3.png"
    with page.expect_download() as download:
        page.click("#ch-selected-csv")
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    assert [row["path"] for row in rows] == ["1.png", "3.png"]
    page.go_back()
    expect(page.get_by_role("checkbox", name="Select Odd photo 1")).to_be_checked()


def test_more_like_these_and_less_like_those(page):
    select_cards(page, 1, 3)
    expect(page.get_by_role("button", name="Less like these")).to_be_hidden()
    page.get_by_role("button", name="More like these").click()
    assert get_url_pairs(page) == [("_like", "1"), ("_like", "3")]
    expect(page.locator("#ch-selected-count")).to_have_text("2 selected, 2 already in this search")
    select_cards(page, 2)
    page.get_by_role("button", name="Less like these").click()
    expect(page.locator("#ch-title")).to_have_text("Like 2 pictures, and unlike 1")
    page.get_by_role("link", name="Leave out Odd photo 1").click()
    assert get_url_pairs(page) == [("_like", "3"), ("_unlike", "2")]


def test_ticks_outlast_the_example_limit_a_search_and_another_page(open_page):
    page = open_page("?_order=hue")
    boxes, more = page.get_by_role("checkbox"), page.locator("#ch-more-like")
    wait_until_ready(page)
    boxes.evaluate_all("boxes => boxes.slice(0, 21).forEach((box) => box.click())")
    expect(more).to_be_disabled()
    expect(page.locator("#ch-selection")).to_contain_text("at most 20 pictures")
    boxes.first.uncheck()
    with delay_responses(page):
        more.dblclick()
    expect(page.locator("#ch-title")).to_have_text("Like 20 pictures")
    page.go_back()
    expect(page.locator(".ch-tick :checked")).to_have_count(20)
    page.locator(".ch-label").first.click()
    page.wait_for_url(re.compile(r"/photos/\d+$"))
    page.go_back()
    expect(page.locator(".ch-tick :checked")).to_have_count(20)
    page.click("#ch-unselect")
    page.reload()
    wait_until_ready(page)
    expect(page.locator("#ch-selection")).to_be_hidden()


def test_the_viewer_ticks_images(open_page):
    page = open_page("?id__in=1,3,6&_order=hue")
    select_cards(page, 6)
    page.locator(".ch-enlarge").first.click()
    box = page.locator("#ch-view-tick")
    box.check()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#ch-view h2")).to_have_text("Even photo 6")
    expect(box).to_be_checked()
    page.keyboard.press("Space")
    page.keyboard.press("Escape")
    expect(page.locator(".ch-card:has(:checked)")).to_have_attribute("data-key", "1")


def test_back_closes_a_dialog_and_forward_reopens_it(open_page):
    page = open_page("?_size=2")
    page.locator(".ch-picture").first.click()
    search = get_url_parameters(page)
    dialog = page.locator("dialog[open]")
    for link in (".ch-score", ".ch-enlarge"):
        with delay_responses(page, re.compile("/(why|picture)/")):
            page.locator(link).last.click()
            page.go_back()
            expect(dialog).to_have_count(0)
        assert get_url_parameters(page) == search
        page.go_forward()
        expect(dialog.locator("h2")).to_be_visible()
        page.keyboard.press("Escape")
        page.wait_for_function("!history.state?.dialog")

    # Neither a page turn nor a search from the viewer leaves an entry for it.
    page.locator(".ch-enlarge").last.click()
    page.keyboard.press("ArrowRight")
    assert get_url_parameters(page) == {**search, "_next": "2"}
    page.go_back()
    expect(dialog).to_have_count(0)
    assert get_url_parameters(page) == {**search, "_next": "2"}
    page.locator(".ch-enlarge").first.click()
    dialog.get_by_role("link", name="More like this").click()
    for expected in ({**search, "_next": "2"}, search, {"_size": "2"}):
        wait_until_ready(page)
        page.go_back()
        assert get_url_parameters(page) == expected
        expect(dialog).to_have_count(0)


def test_a_thumbnail_keeps_its_size_and_a_narrow_card_its_caption(open_page):
    page = open_page("?_like=1")
    card = page.locator(".ch-card").first
    card.evaluate("card => card.style.cssText = 'flex: 0 0 92px'")
    expect(card.locator(".ch-score span")).to_be_visible()
    assert card.locator(".ch-label").evaluate(
        "e => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight"
    )
    card.locator(".ch-enlarge").click()
    expect(page.locator(".ch-large img")).to_have_css("object-fit", "scale-down")
    expect(page.get_by_text("the original is not published")).to_be_visible()


def test_the_viewer_says_when_an_original_fails_to_load(open_page, monkeypatch):
    monkeypatch.setattr("datasette_colorhist.web.views.viewer.can_serve_originals", lambda _: True)
    page = open_page("/picture/3")
    expect(page.get_by_text("the original could not be loaded")).to_be_visible()


def test_clearing_the_selection_keeps_the_focus_on_the_results(page):
    select_cards(page, 1)
    page.get_by_role("button", name="Clear the selection").press("Enter")
    expect(page.locator("#ch-title")).to_be_focused()


@pytest.mark.parametrize("link", [".ch-pages [rel=next]", "#ch-other-columns a"])
def test_the_focus_outlasts_a_link_that_is_hidden_while_its_answer_is_awaited(open_page, link):
    page = open_page("?_size=2")
    page.click("#ch-other-columns summary")
    with delay_responses(page):
        page.locator(link).first.press("Enter")
        page.wait_for_function("document.activeElement === document.body")
    expect(page.locator("#ch-title")).to_be_focused()


def test_an_embedded_page_stays_embedded(open_page):
    page = open_page("?_embed=1")
    search_like(page, 1)
    expect(page.locator("header, footer, .ch-score, #ch-sql")).to_have_count(0)
    page.click("#ch-start-again")
    assert get_url_parameters(page) == {"_embed": "1"}
