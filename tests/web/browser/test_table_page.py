"""The colour filter form and the thumbnails on Datasette's table page."""

from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect
from support.serving import run_server, serve
from support.shop import ingest_table, open_database


def get_filters(page):
    return sorted(pair for pair in parse_qsl(urlsplit(page.url).query) if pair[0] != "_sort")


def submit_form(page, selector):
    with page.expect_navigation():
        page.click(selector)


@pytest.fixture
def origin(shop_file):
    """A server with no `base_url`, which Datasette 0.65's filter form would repeat."""
    with run_server(serve(shop_file).app()) as origin:
        yield origin


def test_colour_filters_persist_through_both_forms_and_can_be_removed(open_page, origin):
    page = open_page()
    page.goto(f"{origin}/shop/photos?_has_color__not=blue&year__lt=1907")
    page.get_by_label("Has colour").fill("red")
    submit_form(page, ".colorhist-filter button")
    expected = [("_has_color", "red"), ("_has_color__not", "blue"), ("year__lt", "1907")]
    assert get_filters(page) == expected
    expect(page.locator("td .colorhist-gallery img")).to_have_count(2)

    expect(page.locator("form.filters [name^=_filter_value_]")).to_have_count(1)
    submit_form(page, "form.filters [type=submit]")
    assert get_filters(page) == expected

    submit_form(page, "[aria-label^='Remove the filter: the image lacks']")
    assert get_filters(page) == [("_has_color", "red"), ("year__lt", "1907")]
    page.get_by_text("See these rows as pictures").click()
    expect(page.locator(".ch-card")).to_have_count(2)


def test_a_misspelt_colour_is_reported_beside_the_field(open_page, origin):
    page = open_page()
    page.goto(f"{origin}/shop/photos?year__lt=1907")
    page.get_by_label("Has colour").fill("gren")
    page.click(".colorhist-filter button")
    expect(page.locator(".colorhist-error")).to_contain_text("gren")
    assert get_filters(page) == [("year__lt", "1907")]
    page.get_by_label("Has colour").fill("green")
    submit_form(page, ".colorhist-filter button")
    assert get_filters(page) == [("_has_color", "green"), ("year__lt", "1907")]


def test_a_thumbnail_after_a_long_value_is_not_clipped(open_page, tmp_path):
    path, title = tmp_path / "museum.db", "A title of more than twenty characters"
    with open_database(path) as db:
        db["objects"].insert({"id": 1, "title": title}, pk="id")
        row = {"id": 1, "note": title, "object": 1, "path": "1.png"}
        db["images"].insert(row, pk="id", foreign_keys=[("object", "objects", "id")])
        ingest_table(db, "images", ["id"], parent="objects")
    page = open_page()
    with run_server(serve(path).app()) as origin:
        for table in "images", "objects":
            page.goto(f"{origin}/museum/{table}")
            expect(page.locator("td .colorhist-gallery img")).to_be_in_viewport(ratio=1)
