"""Filters, row keys and labels mean the same on Datasette's pages and on the search page."""

import re
from urllib.parse import urlencode

import pytest
from datasette import hookimpl
from datasette.filters import FilterArguments
from support.serving import (
    IS_1_0,
    find_in_page,
    get,
    get_card_keys,
    get_json_keys,
    get_links,
    get_with_redirects,
    register_plugin,
    serve,
)
from support.shop import ingest_table, open_database

only_1_0 = pytest.mark.skipif(not IS_1_0, reason="Datasette 0.65 lacks this feature")
SEARCH = "/museum/images/-/colorhist"


@pytest.fixture(scope="module")
def museum(tmp_path_factory):
    """Image N belongs to object N. Both tables have tags and notes."""
    path = tmp_path_factory.mktemp("museum") / "museum.db"
    with open_database(path) as db:
        db.executescript(
            "create table objects (id integer primary key, title text, year integer);"
            "create table images (id integer primary key, object references objects(id), "
            "path text, side text);"
            "create table tags (id integer primary key, name text);"
            "insert into tags values (1, 'sea'), (2, 'sky');"
        )
        for key in range(1, 7):
            db.execute("insert into objects values (?, ?, ?)", [key, f"Work {key}", 1900 + key])
            db.execute("insert into images values (?1, ?1, ?2, 'front')", [key, f"{key}.png"])
        for table in ("objects", "images"):
            db.executescript(
                f"create table {table}_tags (item integer references {table}(id), "
                "tag integer references tags(id), primary key (item, tag));"
                f"insert into {table}_tags values (2, 1), (3, 1), (3, 2), (5, 2);"
                f"create table {table}_notes (item integer references {table}(id), text);"
                f"create index {table}_notes_item on {table}_notes (item);"
                f"insert into {table}_notes values (1, 'torn'), (4, 'faded');"
            )
        ingest_table(db, "images", ["id"], parent="objects")
    return path


class MaxIdPlugin:
    __name__ = "max_id_plugin"

    @hookimpl
    def filters_from_request(self, request):
        if max_id := request.args.get("_max_id"):
            return FilterArguments(["id <= :max_id"], {"max_id": int(max_id)})
        return None


@pytest.mark.parametrize("table", ["images", "objects"])
@pytest.mark.parametrize(
    ("query", "expected"),
    [
        pytest.param("_m2m.T_tags=1", [2, 3], marks=only_1_0),
        pytest.param("_m2m.T_tags=1&_m2m.T_tags=2", [3], marks=only_1_0),
        pytest.param("_m2m.T_tags.tag__in=1,2&id__gt=2", [3, 5], marks=only_1_0),
        pytest.param("_m2m.T_tags__not=1", [1, 4, 5, 6], marks=only_1_0),
        pytest.param("_ref.T_notes.item=1", [1, 4], marks=only_1_0),
        pytest.param("_ref.T_notes.item__exact=0", [2, 3, 5, 6], marks=only_1_0),
        (urlencode({"_through": '{"table": "T_tags", "column": "tag", "value": "2"}'}), [3, 5]),
        ("_where=id+>+4", [5, 6]),
        ("_max_id=2", [1, 2]),
    ],
)
async def test_the_search_link_selects_the_rows_of_the_table_page(museum, table, query, expected):
    query = query.replace("T_", f"{table}_")
    with register_plugin(MaxIdPlugin()):
        datasette = serve(museum)
        page = await get_with_redirects(
            datasette, f"/museum/{table}?{query}&_sort=id&_size=9&_unknown=1"
        )
        row_keys = find_in_page(page, rf'type-pk">[^<]*<a href="/museum/{table}/(\d+)"')
        assert list(map(int, row_keys)) == expected
        [url] = {
            url
            for url in get_links(page)
            if url.startswith(SEARCH) and not re.search("_like|_color=|_all", url)
        }
        search_page = await get_with_redirects(datasette, url)
        assert sorted(map(int, get_card_keys(search_page))) == expected
        prefix = "" if table == "images" else "objects."
        qualified_query = "&".join(prefix + pair for pair in query.split("&"))
        response = await get(datasette, f"{SEARCH}.json?_color=red&{qualified_query}")
        assert sorted(get_json_keys(response)) == expected
        [table_url] = find_in_page(search_page, r'href="([^"]*)"[^>]*>Filtered table')
        rows = await get_with_redirects(datasette, table_url.replace("?", ".json?_shape=array&"))
        assert [row["id"] for row in rows.json()] == expected


@pytest.mark.parametrize(
    ("query", "expected_status"),
    [("objects._where=1", 403), ("objects._fts_table=x", 403), ("objects._unknown=1", 400)],
)
async def test_a_parents_filter_is_checked_like_the_tables(museum, query, expected_status):
    datasette = serve(museum, settings={"default_allow_sql": False})
    assert (await get(datasette, f"{SEARCH}.json?{query}")).status_code == expected_status


async def test_a_denied_parent_cannot_be_filtered(museum):
    config = {"databases": {"museum": {"tables": {"objects": {"allow": False}}}}}
    response = await get(serve(museum, config=config), f"{SEARCH}.json?objects._where=1")
    assert response.status_code == 400 and "has no column" in response.text


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """Untidy columns, in a table and in its parent. Image N belongs to product (N + 1) // 2."""
    path = tmp_path_factory.mktemp("stock") / "museum.db"
    prices = ["5", "$19.99", "$1,299.50", "60", "ask", "", "100", None]
    years = [1467, "1650s", "ca. 1872", 1890, "", None, 1650, "n.d."]
    with open_database(path) as db:
        db.executescript(
            "create table products (id integer primary key, title text, cost text);"
            "create table images (id integer primary key, product references products(id), path, "
            "price text, year integer, added text, untyped, a__b text, _flag text)"
        )
        for key, (price, year) in enumerate(zip(prices, years, strict=True), 1):
            db["products"].insert({"id": key, "title": f"vase {key % 2}", "cost": price})
            row = key, (key + 1) // 2, f"{key}.png", price, year, f"2024-06-0{key} 10:00"
            db.execute("insert into images values (?, ?, ?, ?, ?, ?, ?1, ?1, ?1)", row)
        db["products"].enable_fts(["title"])
        ingest_table(db, "images", ["id"], parent="products")
    return path


async def fetch_table_keys(datasette, url):
    """Return the keys of the images that the rows of the table page at `url` stand for."""
    path, _, query = url.partition("?")
    response = await get_with_redirects(datasette, f"{path}.json?_shape=array&{query}")
    keys = {row["id"] for row in response.json()}
    return [key for key in range(1, 9) if (key if "images" in path else (key + 1) // 2) in keys]


SHARED_QUERIES = [
    *(f"price__{operator}=60" for operator in ("lt", "lte", "gt", "gte", "exact", "not")),
    *("price__in=5,19.99", "price__notin=5,19.99", "price__contains=9", "price__isblank=1"),
    *("year__lt=1700", "year__gt=1700", "year=1650", "added__lte=2024-06-03", "added__gt=2024"),
    *("added__date=2024-06-03", "untyped=3", "untyped__gt=2.5", "rowid__gt=5", "ID__lt=3"),
    *("_has_color=red&price__lt=10", "_has_color__not=red", "_main_color=blue", "_color_name=red"),
    "_main_color=blue&_main_color=red",
]


@pytest.mark.parametrize(
    "url",
    [
        *(f"images?{query}" for query in SHARED_QUERIES),
        *("images?price__lte=$50", "images?added__gte=06/01/2024", "images?year__gt="),
        *("images?id=x", "images?year__decade=1650", "images?a__b=2", "images?added__date=x"),
        *("products?cost__lte=50", "products?cost__gt=$5&_search=1"),
    ],
)
async def test_the_link_from_a_table_page_keeps_its_rows(stock, url):
    datasette = serve(stock)
    page = await get_with_redirects(datasette, f"/museum/{url}")
    # Every other link to the search page adds a parameter to this one.
    link = min((link for link in get_links(page) if link.startswith(SEARCH)), key=len)
    response = await get(datasette, link.replace(SEARCH, f"{SEARCH}.json"))
    assert sorted(get_json_keys(response)) == await fetch_table_keys(datasette, f"/museum/{url}")


@pytest.mark.parametrize(
    "query",
    [
        *SHARED_QUERIES,
        *("year__century=1600", "price__raw_lte=50", "a__b=2", "_flag__exact=2"),
        *("products.cost__lte=50", "products.title=vase 1", "products.title=vase 1&id__gt=1"),
        *("_search=1", "_search=1&id__gt=1", "products._where=id<3&price__lt=10"),
    ],
)
async def test_the_link_to_the_table_page_keeps_the_rows(stock, query):
    datasette = serve(stock)
    page = await get(datasette, f"{SEARCH}?_all=1&{query}")
    [url] = find_in_page(page, r'href="([^"]*)"[^>]*>Filtered table')
    assert await fetch_table_keys(datasette, url) == sorted(map(int, get_card_keys(page)))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("id__gt=2", ("/museum/images?id__gt=2", "Filtered table")),
        ("price__lte=50", ("/museum/images", "Whole table")),
        ("price__lte=50&id=2", ("/museum/images?id=2", "Table, without “price ≤ 50”")),
    ],
)
async def test_without_sql_the_link_names_the_filters_that_it_omits(stock, query, expected):
    page = await get(serve(stock, settings={"default_allow_sql": False}), f"{SEARCH}?{query}")
    assert find_in_page(page, r'href="([^"]*)" id="ch-table-link">(.*?)<') == [expected]


async def test_a_refused_colour_links_back_to_the_table(stock):
    datasette, query = serve(stock), "id__gt=2&_has_color=red&_has_color=<rde>"
    page = await get(datasette, f"/museum/images?{query}")
    assert page.status_code == 400 and "<rde>" not in page.text
    assert "/museum/images?id__gt=2&_has_color=red" in get_links(page)
    assert "href" not in (await get(datasette, f"/museum/images.json?{query}")).text


async def get_labels(datasette):
    page = await get_with_redirects(datasette, f"{SEARCH}?id__lt=3")
    return sorted(find_in_page(page, 'aria-label="View (.*?) large"'))


@pytest.mark.parametrize(
    ("table", "label", "expected"),
    [
        ("images", "path", ["1.png", "2.png"]),
        ("objects", "year", ["1901", "1902"]),
        pytest.param("images", "<{side}> {id}", ["<front> 1", "<front> 2"], marks=only_1_0),
        pytest.param(
            "objects", "{title}, {year}", ["Work 1, 1901", "Work 2, 1902"], marks=only_1_0
        ),
    ],
)
async def test_cards_use_configured_and_saved_labels(museum, table, label, expected):
    config = {"databases": {"museum": {"tables": {table: {"label_column": label}}}}}
    assert await get_labels(serve(museum, config=config)) == expected
    datasette = serve(museum)
    assert await get_labels(datasette) == ["Work 1", "Work 2"]
    if IS_1_0:
        await datasette.set_label_column("museum", table, label)
        assert await get_labels(datasette) == expected


@pytest.mark.parametrize(("label", "expected"), [(None, "red"), ("year", "1901")])
async def test_cards_of_a_view_use_its_configured_or_default_label(tmp_path, label, expected):
    path = tmp_path / "data.db"
    with open_database(path) as db:
        db["photos"].insert({"id": 1, "name": "red", "year": 1901, "path": "1.png"}, pk="id")
        db.create_view("public_photos", "select * from photos")
        ingest_table(db, "public_photos", ["id"])
    config = {"databases": {"data": {"tables": {"public_photos": {"label_column": label}}}}}
    page = await get_with_redirects(serve(path, config=config), "/data/public_photos/-/colorhist")
    assert find_in_page(page, 'aria-label="View (.*?) large"') == [expected]


KEYS = [7, -3, 7.5, float("inf"), "", "8", "i:9", "$empty", "a/b,c.d"]


@pytest.fixture(scope="module")
def untyped_keys(tmp_path_factory):
    """Row N has `KEYS[N - 1]` in a primary key with no declared type."""
    path = tmp_path_factory.mktemp("keys") / "data.db"
    with open_database(path) as db:
        db.execute("create table t (id primary key, path text)")
        for number, key in enumerate(KEYS, 1):
            db.execute("insert into t values (?, ?)", [key, f"{number}.png"])
        ingest_table(db, "t", ["id"])
    return serve(path)


async def test_each_card_links_to_a_page_with_only_its_row(untyped_keys):
    search_page = await get_with_redirects(untyped_keys, "/data/t/-/colorhist")
    row_urls = {url for url in get_links(search_page) if re.match(r"/data/t(/(?!-/)|\?id)", url)}
    shown_paths = []
    for url in row_urls:
        shown_paths += set(
            find_in_page(await get_with_redirects(untyped_keys, url), r">(\d\.png)<")
        )
    assert sorted(shown_paths) == [f"{number}.png" for number in range(1, len(KEYS) + 1)]
    assert not IS_1_0 or {"/data/t/i:7", "/data/t/$empty"} <= row_urls


@only_1_0
async def test_datasettes_row_keys_work_in_every_url(untyped_keys):
    row_paths = find_in_page(
        await get_with_redirects(untyped_keys, "/data/t?_sort=path"), 'data-row="(.*?)"'
    )
    for key, row_path in zip(KEYS, row_paths, strict=True):
        for route in ("thumbnail", "picture"):
            response = await get(untyped_keys, f"/data/t/-/colorhist/{route}/{row_path}")
            assert response.status_code == 200, row_path
        response = await get_with_redirects(
            untyped_keys, "/data/t/-/colorhist.json", _like=row_path
        )
        assert set(get_json_keys(response)) == set(KEYS) - {key}


@pytest.mark.parametrize(
    "row_path", ["i:", "i:x", f"i:{2**64}", "f:nan", "f:0x1~2E0p99999", "$null", "b:00"]
)
async def test_a_malformed_or_absent_typed_key_is_not_found(untyped_keys, row_path):
    response = await get(untyped_keys, f"/data/t/-/colorhist/thumbnail/{row_path}")
    assert response.status_code == 404
