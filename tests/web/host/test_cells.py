"""Descriptors, palettes and thumbnails in Datasette's tables and SQL results."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image
from support.commands import COLORS, add_table
from support.images import create_solid_pixels, encode_pixels
from support.serving import IS_1_0, get_links, get_with_redirects, serve


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("cells") / "data.db"
    add_table(path, "photos", "--hist", "lch:4x4x12")
    return path


async def render_value(data, expression, **params):
    """The HTML of one value of the red image."""
    sql = (
        f"select {expression} as shown from photos_colorhist "
        "join photos_colorhist_thumbs using (id) where id = 1"
    )
    response = await get_with_redirects(serve(data), "/data", sql=sql, **params)
    assert response.status_code == 200
    return re.search(r'<td class="col-shown">(.*?)</td>', response.text, re.DOTALL)[1]


def decode_preview(html):
    content = base64.b64decode(re.search(r"base64,([^\"]+)", html)[1])
    return np.array(Image.open(io.BytesIO(content))).astype(int)


@pytest.mark.parametrize("column", ["hsv", "rgb", "lab", "subject", "lch_4x4x12", "swatches"])
async def test_colours_are_a_bar_in_their_own_colours(data, column):
    assert abs(decode_preview(await render_value(data, column)) - COLORS["red"]).max() < 50


async def test_a_bar_is_divided_by_share(data):
    [bar] = decode_preview(await render_value(data, "hist_from_colors('f00:25,00f:75')"))
    assert bar.argmax(axis=1).tolist() == [0] * 30 + [2] * 90


async def test_blocks_are_a_grid_with_empty_cells_clear(data):
    grid = decode_preview(
        await render_value(data, "colorwise_from_sketch('2x3:ff0000,,0000ff,ffffff,000000,')")
    )
    assert grid[..., 3].tolist() == [[255, 0, 255], [255, 255, 0]]
    shown = grid[grid[..., 3] > 0][:, :3].tolist()
    assert shown == [[255, 0, 0], [0, 0, 255], [255, 255, 255], [0, 0, 0]]


async def test_a_signature_starts_with_the_mean_colour(data):
    assert (
        abs(decode_preview(await render_value(data, "signature"))[0, 0] - COLORS["red"]).max() < 5
    )


async def test_a_thumbnail_and_a_palette_are_known_under_any_name(data):
    assert (
        abs(decode_preview(await render_value(data, "thumbnail"))[0, 0] - COLORS["red"]).max() < 5
    )
    assert "background:#c81414" in await render_value(data, "palette")


@pytest.mark.parametrize(
    "expression",
    [
        "substr(lab, 1, 15)",
        "cast(lab || x'00' as blob)",
        "x'894348'",
        "randomblob(300)",
        "substr(thumbnail, 1, length(thumbnail) - 5)",
        f"x'{encode_pixels(create_solid_pixels((1, 2, 3)), 'JPEG').hex()}'",
    ],
    ids=["cut", "padded", "magic alone", "random", "cut thumbnail", "foreign JPEG"],
)
async def test_corrupt_and_foreign_blobs_are_left_to_datasette(data, expression):
    assert "&lt;Binary:" in await render_value(data, expression)


@pytest.mark.parametrize(
    "text",
    [
        '[{"hex":"red;position:fixed","share":1,"name":"red"}]',
        '[{"hex":"#ff0000","share":"<b>","name":"red"}]',
        '[{"hex":"#ff0000","share":NaN,"name":"red"}]',
        '[{"hex":"#ff0000"}]',
        '[{"hex":',
    ],
)
async def test_text_that_is_no_palette_stays_text(data, text):
    assert "<" not in await render_value(data, ":text", text=text)


async def test_a_swatch_name_stays_text(data):
    html = await render_value(data, ":text", text='[{"hex":"#ff0000","share":1,"name":"\\"><b>"}]')
    assert "background:#ff0000" in html and "<b>" not in html


async def test_side_tables_show_no_binary_and_lead_to_searches(data):
    datasette = serve(data, settings={"base_url": "/p/"})
    for path in ("/data/photos_colorhist", "/data/photos_colorhist/1"):
        page = await get_with_redirects(datasette, path)
        assert "Binary:" not in page.text
        assert "/p/data/photos/-/colorhist?_color=c81414" in get_links(page)
    for path in ("/data/photos_colorhist_thumbs", "/data/photos_colorhist_thumbs/3"):
        page = await get_with_redirects(datasette, path)
        assert "Binary:" not in page.text and "base64" not in page.text
        assert '<img src="/p/data/photos/-/colorhist/thumbnail/3?v=' in page.text
        assert "/p/data/photos/-/colorhist?_like=3" in get_links(page)


@pytest.fixture(scope="module")
def two_tables(tmp_path_factory):
    """Row 1 is red in `photos`. In `secret`, red has another key."""
    path = tmp_path_factory.mktemp("two") / "data.db"
    add_table(path, "photos")
    add_table(path, "secret", pk=("name", "id"))
    return path


@pytest.mark.parametrize(
    ("table", "columns", "key"),
    [("photos", "id as n", "1"), ("secret", "name, id + 0 as id", "red,1")],
)
async def test_results_are_links_for_those_who_may_see_their_table(two_tables, table, columns, key):
    sql = (
        f"select {columns}, thumbnail, palette from {table}_colorhist "
        f"natural join {table}_colorhist_thumbs where id = 1"
    )
    other = ({"photos", "secret"} - {table}).pop()
    tables = {table: {"allow": {"id": "owner"}}, other: {"allow": False}}
    datasette = serve(
        two_tables, config={"databases": {"data": {"tables": tables, "queries": {"q": sql}}}}
    )
    search = f"/data/{table}/-/colorhist"
    for path, params in (("/data/q", {}), ("/data/-/query" if IS_1_0 else "/data", {"sql": sql})):
        page = await get_with_redirects(datasette, path, {"id": "owner"}, **params)
        assert {f"{search}?_like={key}", f"{search}?_color=c81414"} <= set(get_links(page))
        page = await get_with_redirects(datasette, path, **params)
        assert "data:image/jpeg" in page.text and "/-/colorhist" not in page.text


async def test_a_link_needs_the_key_of_the_image_itself(two_tables):
    sql = (
        "select 2 as id, thumbnail, palette "
        "from photos_colorhist natural join photos_colorhist_thumbs"
    )
    page = await get_with_redirects(serve(two_tables), "/data", sql=sql)
    assert [link.partition("?")[2] for link in get_links(page) if "colorhist?_" in link] == [
        "_like=2",
        "_color=1ea032",
    ]
