"""Datasette's own pages lose nothing when the plugin is installed, even if the plugin fails."""

import re
from contextlib import contextmanager

import pytest
from datasette import hookimpl
from datasette.plugins import pm
from markupsafe import Markup
from support.serving import (
    IS_1_0,
    find_in_page,
    get_links,
    get_with_redirects,
    register_plugin,
    serve,
)
from support.shop import IMAGES, ingest_table, open_database

import datasette_colorhist
from datasette_colorhist import compat
from datasette_colorhist.web.host import cells, facet, galleries, toolbar
from datasette_colorhist.web.host import links as menu_links

LONG_URL = f"https://example.com/{'a' * 60}.png?x=1&y=2"
# The first column of each of these tables receives the gallery.
FIRST_VALUES = ["<b>Tom & Jerry</b>", LONG_URL, "long " * 20, "", None, 1.5, 0, b"x", b"y" * 1010]
CONFIG = {"databases": {"data": {"queries": {"saved": "select * from objects"}}}}
# Each path, a value that it must show, and whether it has thumbnails.
PAGES = [
    ("/", "photos", False),
    ("/data", "objects", False),
    ("/data?sql=select+*+from+photos", "Tom &amp; Jerry", False),
    ("/data/saved", "Poppies", False),
    ("/data/photos", "Tom &amp; Jerry", True),
    ("/data/photos?_col=path&_sort_desc=id&_facet=object&_size=3", "9.png", True),
    *((f"/data/photos/{key}", f"{key}.png", True) for key in range(1, len(FIRST_VALUES) + 1)),
    ("/data/objects", "Poppies", True),
    ("/data/objects/1", "Poppies", True),
    ("/data/blobs", "Binary:", True),
    ("/data/blobs/i:7,a~2Fb" if IS_1_0 else "/data/blobs/x,a~2Fb", "Binary:", True),
    ("/data/paths", "1.png", True),
    ("/data/notes", "unrelated", False),
    ("/data/notes/1", "unrelated", False),
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("core") / "data.db"
    with open_database(path) as db:
        db.executescript(
            "create table objects (id integer primary key, title text);"
            "insert into objects values (1, 'Poppies'), (2, 'Dunes');"
            "create table photos (id integer primary key, object integer references objects(id), "
            "note, path text);"
            "create table blobs (image blob, code, name text, primary key (code, name));"
            "create view paths as select path, id from photos;"
            "create table notes (text); insert into notes values ('unrelated');"
        )
        for key, value in enumerate(FIRST_VALUES, 1):
            db.execute("insert into photos values (?, 1, ?, ?)", [key, value, f"{key}.png"])
        for code in (7, "x") if IS_1_0 else ("x",):
            db.execute("insert into blobs values (?, ?, 'a/b')", [IMAGES[20], code])
        ingest_table(db, "photos", ["id"], parent="objects")
        ingest_table(db, "paths", ["id"])
        ingest_table(db, "blobs", ["code", "name"], "image", "blob")
    return path


@contextmanager
def disable_plugin():
    name = pm.get_name(datasette_colorhist)
    pm.unregister(datasette_colorhist)
    try:
        yield
    finally:
        pm.register(datasette_colorhist, name)


async def load_pages(data, paths):
    datasette = serve(data, config=CONFIG, settings={"truncate_cells_html": 40})
    return [await get_with_redirects(datasette, path) for path in paths]


def get_cells(page):
    """Return the HTML of each table cell and row field, without galleries."""
    assert page.status_code == 200
    html = re.sub('<div class="colorhist-gallery">.*?</div>', "", page.text)
    return re.findall(r"<t[dh][ >].*?</t[dh]>|<dd>.*?</dd>", html, re.DOTALL)


def get_user_links(page):
    """Return the page's links, except to the internal tables, which the plugin hides."""
    return {url for url in get_links(page) if not re.search("colorhist|sqlite_", url)}


async def test_every_value_and_link_is_shown_with_and_without_the_plugin(data):
    paths = [path for path, _, _ in PAGES]
    with disable_plugin():
        expected_pages = await load_pages(data, paths)
    actual_pages = await load_pages(data, paths)
    for (path, value, has_thumbnails), expected, actual in zip(
        PAGES, expected_pages, actual_pages, strict=True
    ):
        assert value in expected.text and value in actual.text, path
        assert get_cells(actual) == get_cells(expected), path
        assert get_user_links(actual) >= get_user_links(expected), path
        assert "/-/colorhist" not in expected.text, path
        assert ("/-/colorhist/thumbnail/" in actual.text) == has_thumbnails, path


async def test_every_row_has_one_gallery_in_its_cells(data):
    [page] = await load_pages(data, ["/data/photos"])
    rows = find_in_page(page, r"<td.*?</tr>")
    assert [row.count("/thumbnail/") for row in rows] == [1] * len(FIRST_VALUES)


async def test_rows_with_no_suitable_cell_have_their_galleries_above_the_table(data):
    [page] = await load_pages(data, ["/data/photos?_col=object&id__lt=3"])
    assert re.findall(r"/thumbnail/(\d+)", page.text) == ["1", "2"]
    assert not [cell for cell in find_in_page(page, "<td.*?</td>") if "thumbnail" in cell]


async def test_an_error_in_an_addition_is_logged_and_leaves_the_page_intact(
    data, monkeypatch, caplog
):
    def raise_error(*args, **kwargs):
        raise RuntimeError("injected failure")

    async def load_cells(datasette):
        paths = ["/data/photos", "/data/photos/8"]
        return [get_cells(await get_with_redirects(datasette, path)) for path in paths]

    with disable_plugin():
        expected = await load_cells(serve(data))
    datasette = serve(data)
    for owner, attribute in [
        (galleries, "attach_gallery"),
        (galleries, "find_image_tables"),
        (galleries, "find_stored_rows"),
        (compat.DefaultCellRenderer, "render"),
        (cells, "_render_cell"),
        (toolbar, "_load_template"),
        (menu_links, "get_image_sources"),
        (menu_links, "get_searchable_tables"),
        (facet.ColorFacet, "_get_config_sources"),
    ]:
        caplog.clear()
        with monkeypatch.context() as patch:
            patch.setattr(owner, attribute, raise_error)
            assert await load_cells(datasette) == expected, attribute
        assert "injected failure" in caplog.text, attribute


@pytest.mark.parametrize("order", [{"tryfirst": True}, {"trylast": True}], ids=str)
async def test_another_plugins_rendering_is_kept(data, order):
    class OtherPlugin:
        __name__ = "other_plugin"

        @hookimpl(**order)
        def render_cell(self, column, value):
            if column == "note" and isinstance(value, str):
                return value.upper()
            return Markup("<i>image</i>") if isinstance(value, bytes) else None

    paths = [
        "/data/photos",
        "/data/blobs",
        "/data?sql=select+thumbnail+from+blobs_colorhist_thumbs",
    ]
    with register_plugin(OtherPlugin()):
        with disable_plugin():
            expected_pages = await load_pages(data, paths)
        actual_pages = await load_pages(data, paths)
    assert list(map(get_cells, actual_pages)) == list(map(get_cells, expected_pages))
    photos, blobs, _ = actual_pages
    assert '&lt;B&gt;TOM &amp; JERRY&lt;/B&gt;<div class="colorhist-gallery">' in photos.text
    assert '<i>image</i><div class="colorhist-gallery">' in blobs.text
