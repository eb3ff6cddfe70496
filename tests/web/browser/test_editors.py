"""The mixer, the sketchpad, and parts of a picture."""

import pytest
from playwright.sync_api import expect
from support.browsing import (
    delay_responses,
    drag_pointer,
    expect_first,
    get_ranking,
    get_result_keys,
    get_url_parameters,
    search_like,
    upload_image,
    wait_until_ready,
)
from support.shop import IMAGES, SAND


def test_mixing_colours(page):
    page.get_by_role("radio", name="Colours").check()
    blue, red = (page.locator("#ch-pane-colors .ch-chart a").nth(position) for position in (32, 24))
    first, second = blue.get_attribute("data-hex"), red.get_attribute("data-hex")
    blue.click()
    expect_first(page, 3)
    red.click()
    assert get_url_parameters(page) == {"_color": f"{first},{second}"}
    drag_pointer(page, "#ch-mix", (0.5, 0.5), (0.2, 0.5))
    assert get_url_parameters(page) == {"_color": f"{first}:20,{second}:80"}
    page.get_by_role("slider").last.press("ArrowLeft")
    assert get_url_parameters(page) == {"_color": f"{first}:20,{second}:75"}
    page.go_back()
    page.go_back()
    expect(page.locator("#ch-mixed output")).to_have_text(["50%", "50%"])
    page.get_by_role("button", name=f"Remove #{second}").click()
    assert get_url_parameters(page) == {"_color": first}


def test_typed_colours_and_swatches_reach_the_mixer(page):
    page.click(".ch-card[data-key='3'] .ch-palette a")
    expect(page.locator("#ch-mixed li")).to_contain_text(["#285ad2"])
    page.fill("#ch-color-text", "Teal 70%, #D7AF7D")
    page.keyboard.press("Enter")
    expect(page.locator("#ch-mixed output")).to_have_text(["70%", "30%"])
    page.get_by_role("slider", name="Share of teal").press("ArrowLeft")
    assert get_url_parameters(page) == {"_color": "teal:65,d7af7d:35"}


def test_sketching(page):
    page.get_by_role("radio", name="Sketch").check()
    page.select_option("#ch-sketch-grid", "2x2")
    for color, height in (("#285ad2", 0.25), ("#d7af7d", 0.75)):
        page.fill("#ch-brush", color)
        drag_pointer(page, "#ch-canvas", (0.1, height), (0.9, height))
    assert get_url_parameters(page) == {"_sketch": "2x2:285ad2,285ad2,d7af7d,d7af7d"}
    expect_first(page, 4)
    page.click("#ch-eraser")
    page.locator("#ch-canvas").locator("button").first.press("ArrowDown")
    page.keyboard.press("Space")
    assert get_url_parameters(page) == {"_sketch": "2x2:285ad2,285ad2,,d7af7d"}
    page.go_back()
    cell = page.locator("#ch-canvas").locator("button").nth(2)
    expect(cell).to_have_css("background-color", "rgb(215, 175, 125)")


def get_cell_colors(page):
    return (
        page.locator("#ch-canvas")
        .locator("button")
        .evaluate_all("cells => cells.map((cell) => cell.style.backgroundColor)")
    )


def test_a_sketch_keeps_its_words_and_its_paint(open_page):
    cells = ["dark red", *[""] * 61, "warm", "warm"]
    sketch = f"8x8:{','.join(cells)}"
    page = open_page(f"?_sketch={sketch}")
    wait_until_ready(page)
    colors = get_cell_colors(page)
    assert list(map(bool, colors)) == list(map(bool, cells))
    with delay_responses(page):
        page.select_option("#ch-sketch-grid", "4x4")
        assert get_cell_colors(page) == [colors[0], *[""] * 14, colors[-1]]
    assert get_url_parameters(page) == {"_sketch": f"4x4:dark red{',' * 15}warm"}
    page.select_option("#ch-sketch-grid", "8x8")
    assert get_url_parameters(page) == {"_sketch": sketch}

    page.click("#ch-eraser")
    page.click("#ch-clear")
    page.locator("#ch-canvas").locator("button").first.click(force=True)
    assert get_url_parameters(page) == {
        "_sketch": f"8x8:{page.input_value('#ch-brush')[1:]}{',' * 63}"
    }


def test_the_mixer_keeps_alternatives_moods_and_colours_that_are_ruled_out(open_page):
    page = open_page("?_color=red or pink, warm, not black")
    expect(page.locator("#ch-mixed span")).to_have_text(["red or pink", "warm", "not black"])
    page.get_by_role("slider").first.press("ArrowRight")
    assert get_url_parameters(page) == {"_color": "red or pink:55,warm:45,not black"}
    page.get_by_role("button", name="Remove warm").click()
    assert get_url_parameters(page) == {"_color": "red or pink,not black"}
    page.get_by_role("button", name="Remove red or pink").click()
    assert get_url_parameters(page) == {"_color": "not black"}
    expect(page.locator("#ch-title")).to_contain_text("Without this colour")


def test_a_swatch_joins_typed_colours_that_are_not_yet_answered(open_page):
    page = open_page("?_color=red&_method=intersect")
    swatch = page.locator("#ch-color-chart a").nth(32)
    with delay_responses(page):
        page.fill("#ch-color-text", "teal")
        page.keyboard.press("Enter")
        swatch.click()
    added = swatch.get_attribute("data-hex")
    assert get_url_parameters(page) == {"_color": f"teal,{added}", "_method": "intersect"}
    expect(page.locator("#ch-mixed span")).to_have_text(["teal", f"#{added}"])


def test_no_swatch_replaces_another(open_page):
    chosen = [f"{level:02x}0001" for level in range(15)]
    page = open_page(f"?_color={','.join(chosen)}")
    page.locator("#ch-color-chart a").nth(0).click()
    assert get_url_parameters(page)["_color"].split(",")[:-1] == chosen
    page.locator("#ch-color-chart a").nth(1).click()
    expect(page.get_by_role("alert")).to_contain_text("at most 16 colours")
    expect(page.locator("#ch-mixed li")).to_have_count(16)


def test_the_right_one_of_two_equal_colours_is_removed(open_page):
    page = open_page("?_color=ff0000,00ff00,0000ff")
    page.locator("#ch-mixed input").last.fill("#ff0000")
    wait_until_ready(page)
    page.locator("#ch-mixed button").last.click()
    assert get_url_parameters(page) == {"_color": "ff0000,00ff00"}


def test_a_shade_can_be_held_to_a_difference(open_page):
    page = open_page("?_color=c81e1e&id__lt=7")
    page.select_option("#ch-within", "5")
    assert get_result_keys(page) == [1, 2]
    page.get_by_role("list", name="Filters").get_by_text("colours within").click()
    assert len(get_result_keys(page)) == 6
    assert page.input_value("#ch-within") == ""


def test_clearing_an_empty_sketch_leaves_the_search_alone(open_page):
    page = open_page("?_color=red")
    page.get_by_role("radio", name="Sketch").check()
    page.click("#ch-clear")
    assert get_url_parameters(page) == {"_color": "red"}


def paint_top_half(page):
    for row in range(4):
        drag_pointer(page, "#ch-stage", (0.02, (row + 0.5) / 8), (0.98, (row + 0.5) / 8))


@pytest.mark.parametrize(
    "chosen, masked",
    [("", None), ("layout", "layout"), ("colorwise", "colorwise"), ("quad", None)],
)
def test_blocks_keep_the_method_and_unpainting_restores_the_results(open_page, chosen, masked):
    page = open_page(f"?_like=4&_method={chosen}")
    before = get_url_parameters(page), get_ranking(page)
    page.get_by_role("button", name="Blocks").click()
    paint_top_half(page)
    method_parameter = {"_method": masked} if masked else {}
    assert get_url_parameters(page) == {
        "_like": "4",
        "_mask": "0" * 32 + "1" * 32,
        **method_parameter,
    }
    expect_first(page, 6)
    paint_top_half(page)
    assert (get_url_parameters(page), get_ranking(page)) == before


@pytest.mark.parametrize("is_upload", [False, True])
def test_the_palette_and_remix_leave_out_masked_blocks(page, is_upload):
    upload_image(page, IMAGES[4]) if is_upload else search_like(page, 4)
    page.get_by_role("button", name="Blocks").click()
    with delay_responses(page):
        paint_top_half(page)
    page.get_by_role("link", name="Remix this palette").click()
    # The JPEG thumbnail adds a small swatch along the edge between the two colours.
    color, percent = get_url_parameters(page)["_color"].split(",")[0].split(":")
    assert tuple(bytes.fromhex(color)) == pytest.approx(SAND, abs=8)
    assert int(percent) > 80


def test_a_new_method_keeps_the_colour_space_if_it_offers_it(open_page):
    page = open_page("?_color=red&_method=intersect&_hist=lab")
    page.click("#ch-ranking-summary")
    with delay_responses(page):
        page.select_option("#ch-method", "quad")
    assert get_url_parameters(page) == {"_color": "red", "_method": "quad", "_hist": "lab"}
    page.select_option("#ch-method", "match")
    assert get_url_parameters(page) == {"_color": "red", "_method": "match"}


def test_a_crop_after_a_mask_uses_the_default_method_for_crops(open_page):
    page = open_page("?_like=4")
    page.get_by_role("button", name="Blocks").click()
    paint_top_half(page)
    expect_first(page, 6)
    page.locator("[data-tool=crop]").click()
    drag_pointer(page, "#ch-stage", (0.1, 0.1), (0.9, 0.4))
    expect_first(page, 3)
    assert get_url_parameters(page).keys() == {"_like", "_crop"}


def get_crop(page):
    return pytest.approx(
        [float(item) for item in get_url_parameters(page)["_crop"].split(",")], abs=0.011
    )


@pytest.mark.parametrize("is_upload", [False, True])
def test_a_region_is_drawn_then_moved_and_resized(page, is_upload):
    upload_image(page, IMAGES[4]) if is_upload else search_like(page, 4)
    page.get_by_role("button", name="Region").click()
    expect(page.locator(".ch-region")).to_be_hidden()
    assert "_crop" not in get_url_parameters(page)
    drag_pointer(page, "#ch-stage", (0.4, 0.4), (0.7, 0.7))
    assert get_crop(page) == [0.4, 0.4, 0.3, 0.3]
    drag_pointer(page, "#ch-stage", (0.5, 0.5), (0.3, 0.2))
    assert get_crop(page) == [0.2, 0.1, 0.3, 0.3]
    drag_pointer(page, "#ch-stage", (0.5, 0.4), (0.9, 0.3))
    assert get_crop(page) == [0.2, 0.1, 0.7, 0.2]
    expect_first(page, 3)


def test_nudges_share_one_step_of_the_history(page):
    search_like(page, 4)
    page.get_by_role("button", name="Region").click()
    drag_pointer(page, "#ch-stage", (0.1, 0.1), (0.5, 0.4))
    for _ in range(3):
        page.locator(".ch-cropper").press("ArrowDown")
    assert get_crop(page) == [0.1, 0.25, 0.4, 0.3]
    page.go_back()
    assert get_crop(page) == [0.1, 0.1, 0.4, 0.3]


def test_an_outdated_control_adds_no_option_that_the_method_refuses(open_page):
    page = open_page("?_like=4&_method=intersect")
    page.click("#ch-ranking-summary")
    with delay_responses(page):
        page.select_option("#ch-method", "palette")
        page.select_option("#ch-hist", "rgb")
    assert get_url_parameters(page) == {"_like": "4", "_method": "palette"}


@pytest.mark.parametrize(
    "options, expected",
    [
        ("_method=copy", {}),
        ("_hist=rgb", {"_hist": "rgb"}),
        (f"_method=layout&_mask={'01' * 32}", {"_method": "layout"}),
    ],
)
def test_adding_an_example_keeps_only_the_options_that_still_apply(open_page, options, expected):
    page = open_page("?_like=4")
    page.locator(".ch-card[data-key='5'] .ch-tick input").check()
    page.evaluate("query => history.pushState(null, '', query)", f"?_like=4&{options}")
    page.evaluate("dispatchEvent(new PopStateEvent('popstate'))")
    wait_until_ready(page)
    page.click("#ch-more-like")
    assert get_url_parameters(page) == {"_like": "5", **expected}
    expect(page.locator("#ch-title")).to_have_text("Like 2 pictures")
