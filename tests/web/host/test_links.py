"""The ways from Datasette's own pages to the search page."""

import re
import shutil
from contextlib import closing

import pytest
from sqlite_utils import Database
from support.commands import add_table, execute_script, ingest
from support.serving import (
    IS_1_0,
    find_in_page,
    get_card_keys,
    get_json_keys,
    get_links,
    get_with_redirects,
    serve,
)
from support.shop import ingest_table, open_database

from datasette_colorhist.store.store import Store
from datasette_colorhist.store.table_rows import find_stored_rows

SEARCH = "/data/photos/-/colorhist"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("links") / "data.db"
    add_table(path, "photos")
    execute_script(path, "create table notes (text); insert into notes values ('hello')")
    return path


@pytest.fixture
def data(original, tmp_path):
    return shutil.copy(original, tmp_path)


def get_similar_links(response):
    return [link for link in get_links(response) if "colorhist?_like=" in link]


async def test_links_are_only_for_those_who_may_see_the_table(data):
    config = {"databases": {"data": {"tables": {"photos": {"allow": {"id": "owner"}}}}}}
    datasette = serve(data, config=config, settings={"base_url": "/p/"})
    assert {"/p/-/colorhist", f"/p{SEARCH}"} <= {
        *get_links(await get_with_redirects(datasette, "/data", {"id": "owner"}))
    }
    assert not [
        link
        for link in get_links(await get_with_redirects(datasette, "/data"))
        if "colorhist" in link
    ]


async def test_the_table_action_keeps_the_filters(data):
    datasette = serve(data)
    page = await get_with_redirects(
        datasette, "/data/photos?id__gt=1&_has_color=blue&_sort=name&_size=1"
    )
    assert f"{SEARCH}?id__gt=1&_has_color=blue" in get_links(page)
    assert SEARCH in get_links(await get_with_redirects(datasette, "/data/photos_colorhist"))


async def test_other_tables_get_nothing_but_the_menu_link(data):
    page = await get_with_redirects(serve(data), "/data/notes")
    assert re.findall(r"[^\"]*colorhist[^\"]*", page.text) == ["/-/colorhist"]


async def test_each_row_leads_to_its_similar_colours_and_keeps_its_cells(data):
    datasette = serve(data)
    for path in ("/data/photos", "/data/photos?_col=name"):
        page = await get_with_redirects(datasette, path)
        assert get_similar_links(page) == [f"{SEARCH}?_like={key}" for key in (1, 2, 3)]
        assert '<a href="/data/photos/2">2</a>' in page.text
    assert "/data/photos/2.blob?_blob_column=image" in get_links(
        await get_with_redirects(datasette, "/data/photos")
    )
    assert set(get_similar_links(await get_with_redirects(datasette, "/data/photos/2"))) == {
        f"{SEARCH}?_like=2"
    }


async def test_new_and_changed_rows_have_no_link(data):
    execute_script(
        data, "insert into photos (id) values (4); update photos set image = x'00' where id = 1"
    )
    datasette = serve(data)
    for path in ("/data/photos", "/data/photos?_col=name"):
        assert get_similar_links(await get_with_redirects(datasette, path)) == [
            f"{SEARCH}?_like={key}" for key in (2, 3)
        ]


@pytest.mark.parametrize(
    ("pk", "options"),
    [(("name", "id"), []), (None, []), (None, ["--key", "name"]), ("id", ["--thumbnail-size", 0])],
    ids=["compound", "digest", "column", "no thumbnails"],
)
async def test_links_work_for_every_kind_of_key(tmp_path, pk, options):
    add_table(tmp_path / "data.db", "odd / 'name'", *options, pk=pk)
    datasette = serve(tmp_path / "data.db")
    page = await get_with_redirects(datasette, datasette.urls.table("data", "odd / 'name'"))
    assert len(set(get_similar_links(page))) == 3
    pictures = re.findall(r'<img src="([^"]+/thumbnail/[^"]+)"', page.text)
    assert len(pictures) == (0 if "--thumbnail-size" in options else 3)
    for path in (*pictures, *get_similar_links(page)):
        assert (await get_with_redirects(datasette, path)).status_code == 200


def test_a_page_without_its_image_column_reads_the_table_once(tmp_path):
    path = tmp_path / "data.db"
    execute_script(path, "create table photos (id, name, image)")
    with closing(Database(path)) as db:
        db["photos"].insert_all({"name": str(number)} for number in range(3000))
    add_table(path, "photos", "--key", "name", pk=None)

    def steps(*names):
        counted = []
        with closing(Database(path)) as db:
            store = Store.open(db.conn, "photos")
            db.conn.set_progress_handler(lambda: counted.append(1), 100)
            assert all(find_stored_rows(store, [{"name": name} for name in names]))
        return len(counted)

    assert steps("red", "green", "blue") < 1.5 * steps("red")


async def test_a_view_is_linked_and_its_first_cell_stays_text(data):
    execute_script(
        data, "create view shown as select '<b>' || name as label, id, image from photos"
    )
    ingest(data, "--table", "shown", "--blob-column", "image", "--key", "id")
    # Datasette cannot show a view's blobs.
    page = await get_with_redirects(serve(data), "/data/shown?_nocol=image")
    assert len(get_similar_links(page)) == 3 and "/data/shown/-/colorhist" in get_links(page)
    assert "&lt;b&gt;red" in page.text


async def test_a_key_that_is_a_foreign_key_is_linked(data):
    execute_script(
        data,
        "create table scans (photo integer references photos (id), page, image blob, "
        "primary key (photo, page)); insert into scans select id, 7, image from photos",
    )
    ingest(data, "--table", "scans", "--blob-column", "image")
    page = await get_with_redirects(serve(data), "/data/scans")
    assert get_similar_links(page) == [
        f"/data/scans/-/colorhist?_like={key},7" for key in (1, 2, 3)
    ]


async def test_a_custom_rows_template_turns_galleries_off(data, tmp_path):
    (tmp_path / "_table-data-photos.html").write_text("{{ display_rows[0].display('name') }}!")
    page = await get_with_redirects(serve(data, template_dir=str(tmp_path)), "/data/photos")
    assert "red!" in page.text and not get_similar_links(page)


@pytest.mark.parametrize(
    "damage", ["update colorhist_tables set format_version = 99", "drop table photos_colorhist"]
)
async def test_an_unreadable_index_leaves_the_table_page_working(data, damage):
    execute_script(data, damage)
    page = await get_with_redirects(serve(data), "/data/photos")
    assert page.status_code == 200 and "green" in page.text and not get_similar_links(page)


async def test_images_and_swatches_keep_the_tables_filters(data):
    page = await get_with_redirects(serve(data), "/data/photos?name=red&_main_color=red&_sort=name")
    assert get_similar_links(page) == [f"{SEARCH}?_like=1&name=red&_main_color=red"]
    assert f"{SEARCH}?_color=c81414&name=red&_main_color=red" in get_links(page)


@pytest.mark.skipif(not IS_1_0, reason="only Datasette 1.0 edits rows in place")
async def test_a_row_edited_in_place_keeps_its_image(data):
    fragment = await get_with_redirects(serve(data), "/data/photos/-/fragment?_row=2")
    assert get_similar_links(fragment) == [f"{SEARCH}?_like=2"] and "<form" not in fragment.text


@pytest.mark.parametrize("path", ["/", "/data"])
async def test_only_the_users_tables_are_listed(data, path):
    async def listed(**options):
        page = await get_with_redirects(serve(data, **options), path)
        return set(find_in_page(page, r'href="/data/(\w+)"'))

    assert await listed() == {"photos", "notes"}
    config = {"databases": {"data": {"tables": {"photos_colorhist_errors": {"hidden": False}}}}}
    assert await listed(config=config) == {"photos", "notes", "photos_colorhist_errors"}


@pytest.fixture(scope="module")
def museum(tmp_path_factory):
    """Object 1 has images 1 to 4, object 2 has 5, and object 3 has none."""
    path = tmp_path_factory.mktemp("museum") / "museum.db"
    with open_database(path) as db:
        db.executescript(
            "create table objects (id integer primary key, title text, year integer);"
            "insert into objects values (1, 'Poppies', 1873), (2, 'Dunes', 1901), (3, 'Ox', 1901);"
            "create table images (id integer primary key, object text references objects, path);"
        )
        for id in range(1, 6):
            db.execute("insert into images values (?, ?, ?)", [id, 1 + id // 5, f"{id}.png"])
        db["objects"].enable_fts(["title"])
        ingest_table(db, "images", ["id"], parent="objects")
    return path


def get_gallery_images(response):
    assert response.status_code == 200
    return list(map(int, find_in_page(response, r'<img src="[^"]*/thumbnail/(\d+)\?v=')))


async def test_an_object_shows_its_images(museum):
    datasette = serve(museum)
    assert get_gallery_images(await get_with_redirects(datasette, "/museum/objects")) == [
        1,
        2,
        3,
        5,
    ]
    assert get_gallery_images(await get_with_redirects(datasette, "/museum/objects/3")) == []
    page = await get_with_redirects(datasette, "/museum/objects/1")
    assert get_gallery_images(page) == [1, 2, 3, 4]
    [everything] = find_in_page(page, r'href="([^"]*)"[^>]*>All its pictures')
    assert sorted(get_card_keys(await get_with_redirects(datasette, everything))) == [
        "1",
        "2",
        "3",
        "4",
    ]


async def test_an_objects_filters_are_carried_to_the_search(museum):
    datasette = serve(museum)
    page = await get_with_redirects(
        datasette, "/museum/objects?year__gt=1900&_search=dunes&_sort=title"
    )
    search = "/museum/images/-/colorhist?objects.year__gt=1900&_search=dunes"
    assert search in get_links(page)
    assert get_json_keys(await get_with_redirects(datasette, search.replace("?", ".json?"))) == [5]


async def test_an_object_shows_no_images_that_the_actor_may_not_see(museum):
    config = {"databases": {"museum": {"tables": {"images": {"allow": {"id": "owner"}}}}}}
    datasette = serve(museum, config=config)
    for path in ("/museum/objects", "/museum/objects/2"):
        assert 5 in get_gallery_images(await get_with_redirects(datasette, path, {"id": "owner"}))
        page = await get_with_redirects(datasette, path)
        assert page.status_code == 200 and "colorhist" not in page.text
