"""The "Add filter" form, the facet menus and an embedding site's filters, in a browser."""

import pytest
from playwright.sync_api import expect
from support.browsing import (
    add_filter,
    delay_responses,
    get_result_keys,
    get_url_pairs,
    wait_until_ready,
)


def open_filter_form(open_page, query="", **options):
    page = open_page(query, **options)
    wait_until_ready(page)
    page.click("#ch-filter-summary")
    return page


@pytest.mark.parametrize("width", [1280, 390])
def test_repeated_submission_adds_one_filter(open_page, width):
    page = open_filter_form(open_page, width=width)
    with delay_responses(page):
        add_filter(page, "year", "exact", "1903")
        page.click("#ch-filter-add")
        page.press("#ch-filter-value", "Enter")
    expect(page.locator("#ch-filter-value")).to_have_value("")
    page.click("#ch-filter-add")
    page.press("#ch-filter-value", "Enter")
    assert get_url_pairs(page) == [("year__exact", "1903")]
    assert get_result_keys(page) == [3]
    page.go_back()
    expect(page.locator(".ch-chips")).to_have_count(0)


def test_a_refused_value_leaves_the_working_filter(open_page):
    page = open_filter_form(open_page, "?year__lt=1904")
    with delay_responses(page):
        add_filter(page, "year", "lt", "19o3")
    expect(page.locator("#ch-filter-error")).to_contain_text("19o3")
    expect(page.locator("#ch-filter-value")).to_have_value("19o3")
    assert get_url_pairs(page) == [("year__lt", "1904")]
    assert sorted(get_result_keys(page)) == [1, 2, 3]
    add_filter(page, "year", "lt", "1903")
    assert get_url_pairs(page) == [("year__lt", "1903")]
    expect(page.locator("#ch-filter-error")).to_be_empty()


def test_a_facet_menu_shows_more_values_and_keeps_the_alternatives(open_page):
    page = open_page("?_facet=year&_facet_size=5")
    menu = page.locator("#ch-values-year")
    menu.locator("summary").click()
    menu.get_by_text("Show more than these 5").click()
    menu.get_by_text("1920").click()
    assert get_result_keys(page) == [20]
    menu.locator("summary").click()
    expect(menu.locator("[aria-current]")).to_contain_text("1920")
    menu.get_by_text("1921").click()
    assert get_result_keys(page) == [21]


def test_a_visitor_cannot_remove_the_embedding_sites_filter(open_page):
    page = open_filter_form(open_page, "?_embed=1&year__lt=1906")
    expect(page.locator(".ch-chips")).to_have_count(0)
    add_filter(page, "year", "lt", "1920")
    assert sorted(get_result_keys(page)) == [1, 2, 3, 4, 5]
    add_filter(page, "year", "gt", "1902")
    assert sorted(get_result_keys(page)) == [3, 4, 5]
    expect(page.locator(".ch-chips a")).to_have_count(2)
    page.click(".ch-card[data-key='3'] .ch-picture")
    with page.expect_navigation(url=lambda url: "_like" not in url):
        page.click("#ch-start-again")
    assert get_url_pairs(page) == [("_embed", "1"), ("year__lt", "1906")]
    assert sorted(get_result_keys(page)) == [1, 2, 3, 4, 5]
