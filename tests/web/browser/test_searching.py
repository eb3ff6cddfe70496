"""Links, filters and ranking, also when answers are slow or fail."""

from playwright.sync_api import expect
from support.browsing import (
    SEARCHES,
    add_filter,
    choose_file,
    delay_responses,
    expect_first,
    get_result_keys,
    get_url_pairs,
    get_url_parameters,
    search_like,
    wait_until_ready,
)
from support.shop import IMAGES, PHOTOS


def test_more_like_this_and_the_back_button(page):
    search_like(page, 1)
    expect_first(page, 2)
    search_like(page, 2)
    assert get_url_parameters(page) == {"_like": "2"}
    expect(page).to_have_title("photos: like Even photo 2")
    page.go_back()
    expect_first(page, 2)
    expect(page.locator("#ch-stage img")).to_have_attribute("alt", "Odd photo 1")
    expect(page).to_have_title("photos: like Odd photo 1")
    page.go_back()
    expect(page.locator(".ch-card")).to_have_count(PHOTOS)
    page.go_forward()
    expect(page.locator(".ch-card")).to_have_count(PHOTOS - 1)


def test_filters_and_ranking(page):
    search_like(page, 1)
    page.click("#ch-filter-summary")
    add_filter(page, "year", "gt", "1927")
    expect(page.locator(".ch-card")).to_have_count(3)
    page.click("#ch-ranking-summary")
    page.select_option("#ch-method", "quad")
    page.select_option("#ch-hist", "lab")
    assert get_url_parameters(page) == {
        "_like": "1",
        "year__gt": "1927",
        "_method": "quad",
        "_hist": "lab",
    }
    page.select_option("#ch-method", "auto")
    assert get_url_parameters(page) == {"_like": "1", "year__gt": "1927", "_method": "auto"}
    page.click(".ch-chips a")
    expect_first(page, 2)
    page.click("#ch-has-blue")
    assert get_url_parameters(page) == {"_like": "1", "_method": "auto", "_has_color": "blue"}
    expect(page.locator("#ch-has-blue")).to_be_focused()
    page.click("#ch-has-red")
    expect(page.locator(".ch-chips a")).to_contain_text(["has blue", "has red"])


def test_the_keyboard_moves_among_images_and_closes_the_explanation(page):
    search_like(page, 1)
    page.locator(".ch-picture").first.press("ArrowRight")
    expect(page.locator(".ch-picture").nth(1)).to_be_focused()
    page.locator(".ch-score").first.press("Enter")
    expect(page.locator("#ch-why")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator(".ch-score").first).to_be_focused()


def test_without_javascript(open_page):
    page = open_page(java_script_enabled=False)
    choose_file(page, IMAGES[9])
    page.click("#ch-upload button")
    expect(page.locator("#ch-title")).to_have_text("Like your picture")
    expect_first(page, 9)
    # A filter would lose the upload.
    expect(page.locator("#ch-filter")).to_be_hidden()
    search_like(page, 1)
    expect_first(page, 2)
    expect(page.locator("#ch-filter")).to_be_visible()
    page.get_by_role("radio", name="Colours").check()
    page.fill("#ch-color-text", "#285ad2")
    page.keyboard.press("Enter")
    expect_first(page, 3)


def test_no_change_is_lost_while_answers_are_delayed(open_page):
    page = open_page("?_like=1")
    page.click("#ch-filter-summary")
    page.click("#ch-ranking-summary")
    with delay_responses(page):
        add_filter(page, "year", "gt", "1902")
        add_filter(page, "year", "lt", "1920")
        page.select_option("#ch-group", "product")
        page.click("#ch-has-blue")
        page.click("#ch-has-brown")
        page.click("#ch-has-red")
        page.click("#ch-has-red")
        expect(page.locator("#ch-filter [aria-current=true]")).to_have_count(2)
        page.click(".ch-card[data-key='6'] .ch-picture")
    assert sorted(get_url_pairs(page)) == [
        ("_group", "product"),
        ("_has_color", "blue"),
        ("_has_color", "brown"),
        ("_like", "6"),
        ("year__gt", "1902"),
        ("year__lt", "1920"),
    ]
    expect(page.locator(".ch-chips a")).to_have_count(5)


def test_an_answer_leaves_what_is_half_typed(page):
    page.click("#ch-filter-summary")
    page.get_by_role("radio", name="Colours").check()
    typed = {"#ch-words": "odd", "#ch-filter-value": "19", "#ch-color-text": "tea"}
    with delay_responses(page):
        page.click("#ch-has-blue")
        page.select_option("#ch-filter-column", "year")
        for field, text in typed.items():
            page.fill(field, text)
    assert {field: page.input_value(field) for field in typed} == typed
    assert page.input_value("#ch-filter-column") == "year"
    expect(page.locator("#ch-color-text")).to_be_focused()


def test_a_new_limit_replaces_the_old_one(open_page):
    page = open_page("?year__lte=1903&year__gt=1901")
    page.click("#ch-filter-summary")
    add_filter(page, "year", "lt", "1906")
    assert sorted(get_result_keys(page)) == [2, 3, 4, 5]
    assert get_url_parameters(page) == {"year__gt": "1901", "year__lt": "1906"}


def test_a_filter_on_a_column_named_id_leaves_the_forms_working(open_page):
    page = open_page("?_like=1&id=3")
    page.get_by_role("radio", name="Colours").check()
    page.fill("#ch-color-text", "blue")
    page.keyboard.press("Enter")
    assert get_url_parameters(page) == {"_color": "blue", "id": "3"}


def test_every_method_and_histogram_on_offer_works(open_page):
    page = open_page("?_like=4&_method=intersect&_hist=subject")
    page.click("#ch-ranking-summary")
    page.select_option("#ch-method", "quad")
    assert len(get_result_keys(page)) == PHOTOS - 1
    offered = page.locator("#ch-hist option").evaluate_all("all => all.map((o) => o.value)")
    assert offered == ["hsv", "rgb", "lab"]


def test_a_network_cut_leaves_something_to_press(open_page):
    page = open_page("?_like=1&_size=10")
    page.context.set_offline(True)
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_role("alert")).to_contain_text("could not be reached")
    expect(page.locator("#ch-grid")).to_be_hidden()
    page.context.set_offline(False)
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#ch-range")).to_have_text("11 to 20")


def test_a_change_whose_answer_failed_is_part_of_the_next(page):
    page.click("#ch-filter-summary")
    page.route(SEARCHES, lambda route: route.fulfill(status=502, body="Bad gateway"), times=1)
    page.click("#ch-has-blue")
    expect(page.get_by_role("alert")).to_contain_text("502")
    add_filter(page, "year", "lt", "1904")
    assert get_result_keys(page) == [3]


def test_new_results_start_at_the_top_and_back_returns_to_the_scroll_position(open_page):
    page = open_page("?_like=1", height=500)
    page.click("#ch-ranking-summary")
    page.evaluate("scrollTo(0, 500)")
    page.select_option("#ch-method", "layout")
    wait_until_ready(page)
    expect(page.locator("#ch-title")).to_be_in_viewport()
    page.go_back()
    page.wait_for_function("scrollY > 400")
