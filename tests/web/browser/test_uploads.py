"""A picture that only the browser keeps."""

import csv
import re

import pytest
from playwright.sync_api import expect
from support.browsing import (
    SEARCHES,
    add_filter,
    build_transparent_png,
    choose_file,
    delay_responses,
    drag_pointer,
    expect_first,
    get_ranking,
    get_result_keys,
    search_like,
    upload_image,
)
from support.shop import IMAGES, PHOTOS

GIVE_FILE = """([bytes, kind]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], "a.png", {type: "image/png"}));
  const init = {bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data};
  document.body.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, init));
}"""
COPY_TEXT_AND_PICTURE = """([text, bytes]) => navigator.clipboard.write([new ClipboardItem({
  "text/plain": new Blob([text], {type: "text/plain"}),
  "image/png": new Blob([new Uint8Array(bytes)], {type: "image/png"}),
})])"""


def test_an_upload_is_found_first_and_lasts_through_filters_and_history(page):
    with page.expect_file_chooser() as chooser:
        page.get_by_text("Choose a picture").click()
    chooser.value.set_files({"name": "a.png", "mimeType": "image/png", "buffer": IMAGES[1]})
    expect(page.locator("#ch-title")).to_have_text("Like your picture")
    expect_first(page, 1)
    remix = page.get_by_role("link", name="Remix this palette")
    expect(remix).to_have_attribute("href", re.compile("_color=c81e1e:100$"))
    page.click("#ch-filter-summary")
    page.fill("#ch-words", "even")
    page.keyboard.press("Enter")
    expect_first(page, 2)
    search_like(page, 6)
    page.go_back()
    expect(page.locator("#ch-title")).to_have_text("Like your picture")
    page.go_back()
    expect_first(page, 1)
    page.locator(".ch-score").first.click()
    expect(page.get_by_role("dialog", name="Why this match")).to_contain_text("Odd photo 1")


@pytest.mark.parametrize("kind", ["drop", "paste"])
def test_dropping_or_pasting_a_image(page, kind):
    page.evaluate(GIVE_FILE, [list(IMAGES[9]), kind])
    expect(page.locator("#ch-title")).to_have_text("Like your picture")
    expect_first(page, 9)


def test_text_that_comes_with_a_image_of_itself_is_pasted_into_a_field_as_text(page):
    """A spreadsheet puts both on the clipboard when a cell is copied."""
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate(COPY_TEXT_AND_PICTURE, ["#285ad2", list(IMAGES[9])])
    page.get_by_role("radio", name="Colours").check()
    page.press("#ch-color-text", "ControlOrMeta+v")
    assert page.input_value("#ch-color-text") == "#285ad2"
    page.press("#ch-tab-colors", "ControlOrMeta+v")
    expect(page.locator("#ch-title")).to_have_text("Like your picture")


def test_paging_an_upload(open_page):
    page = open_page("?_size=20")
    upload_image(page, IMAGES[9])
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#ch-range")).to_have_text(f"21 to {PHOTOS}")
    expect(page.get_by_role("link", name="Next")).to_have_count(0)
    page.get_by_role("link", name="Previous").click()
    expect_first(page, 9)


def test_an_upload_ranks_the_same_after_a_reload_and_back(open_page):
    page = open_page()
    upload_image(page, build_transparent_png())
    first = get_ranking(page)
    page.reload()
    assert get_ranking(page) == first
    page.click("#ch-table-link")
    page.go_back()
    assert get_ranking(page) == first


def test_an_upload_outlasts_an_error(open_page):
    page = open_page()
    upload_image(page, build_transparent_png())
    page.get_by_role("button", name="Region").click()
    drag_pointer(page, "#ch-stage", (0.02, 0.02), (0.2, 0.2))
    expect(page.get_by_role("alert")).to_contain_text("transparent")
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("transparent")
    drag_pointer(page, "#ch-stage", (0.4, 0.4), (0.6, 0.6))
    expect(page.locator("#ch-title")).to_have_text("Like part of your picture")
    expect_first(page, 3)


def test_an_upload_is_part_of_changes_made_before_its_answer(page):
    page.click("#ch-filter-summary")
    with delay_responses(page):
        with page.expect_request(SEARCHES):
            choose_file(page, IMAGES[1])
        add_filter(page, "id", "gt", "1")
    expect(page.locator("#ch-title")).to_have_text("Like your picture")
    expect_first(page, 2)


def test_the_palette_is_that_of_the_part_searched_for(open_page):
    page = open_page("?_size=10")
    upload_image(page, IMAGES[4])
    swatches = page.locator("#ch-pane-picture .ch-palette a")
    page.get_by_role("button", name="Region").click()
    drag_pointer(page, "#ch-stage", (0.1, 0.1), (0.9, 0.4))
    expect(swatches).to_have_count(1)
    page.get_by_role("link", name="Next").click()
    page.get_by_role("button", name="Whole").click()
    expect(swatches).to_have_count(2)


def test_somebody_else_is_told_that_the_image_is_not_there(page, open_page):
    upload_image(page, IMAGES[3])
    other = open_page(page.evaluate("location.search"))
    expect(other.get_by_text("This was a search by an uploaded picture")).to_be_visible()
    assert get_result_keys(other) == []


def test_why_opens_in_a_new_tab(page):
    upload_image(page, IMAGES[3])
    tab = page.context.new_page()
    tab.goto(page.locator(".ch-score").first.evaluate("link => link.href"))
    expect(tab.get_by_role("dialog", name="Why this match")).to_contain_text("Odd photo 3")


def test_the_results_of_an_upload_download_as_csv(page):
    upload_image(page, IMAGES[9])
    with page.expect_download() as download:
        page.locator(".ch-csv").first.click()
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    assert [int(row["id"]) for row in rows] == get_result_keys(page)


def test_what_is_not_a_image_gets_its_own_reason_and_loses_nothing(page, tmp_path):
    upload_image(page, IMAGES[9])
    alert = page.get_by_role("alert")
    choose_file(page, bytes(2**20 + 1))
    expect(alert).to_contain_text("limit of 1 MB")
    choose_file(page, b"")
    expect(alert).to_contain_text("a.png is empty")
    session = page.context.new_cdp_session(page)
    folder = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 90, "data": folder})
    expect(alert).to_contain_text(re.compile(f"{tmp_path.name} .* folder"))
    expect_first(page, 9)
    choose_file(page, IMAGES[9][:100])
    expect(alert).to_contain_text("cut short")
    page.go_back()
    expect_first(page, 9)
