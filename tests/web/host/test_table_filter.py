"""Colour filters and the colour facet on a table's ordinary page."""

import os
import re
import shutil
import time
from contextlib import closing

import numpy as np
import pytest
from sqlite_utils import Database
from support.commands import COLORS, add_table, execute_script, ingest
from support.images import create_solid_pixels, encode_pixels
from support.serving import find_in_page, get_links, get_with_redirects, serve
from support.sql import add_images

from datasette_colorhist.indexes import segments as index
from datasette_colorhist.web.host.filter_sql import MAX_FILTERS

COUNT_TO_10000 = """with recursive numbers(n) as (select 1 union all select n + 1 from numbers)
select max(n) from (select n from numbers limit 10000)"""


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Mostly green, so that green is a common colour and red a rare one."""
    red, green, blue = (create_solid_pixels(rgb) for rgb in COLORS.values())
    directory = tmp_path_factory.mktemp("table_filter")
    with closing(Database(directory / "data.db")) as db:
        add_images(db, [red, blue, np.hstack([red, blue]), *[green] * 47])
        db["notes"].insert({"text": "hello"})
    return directory


@pytest.fixture
def data(data_directory, tmp_path):
    shutil.copytree(data_directory, tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)
    return tmp_path / "data.db"


async def fetch_ids(datasette, query, table="images"):
    response = await get_with_redirects(
        datasette, f"{datasette.urls.table('data', table)}.json?_shape=array&{query}"
    )
    assert response.status_code == 200, response.text
    return [row["id"] for row in response.json()]


async def fetch_facet(datasette, path, name="main_color"):
    response = await get_with_redirects(datasette, path)
    assert response.status_code == 200, response.text
    facets = response.json()["facet_results"]
    return facets.get("results", facets)[name]


def get_counts(facet):
    return {item["value"]: item["count"] for item in facet["results"]}


def get_relative_url(url):
    return url.removeprefix("http://localhost")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("_has_color=red", [1, 3]),
        ("_has_color=%23C81414", [1, 3]),
        ("_has_color=red,blue", [3]),
        ("_has_color=red&_has_color=blue", [3]),
        ("_has_color=yellow", []),
        ("_has_color=green", list(range(4, 51))),
        ("_has_color=green&shelf__lt=1&_sort_desc=id&_size=3", [49, 42, 35]),
        ("_has_color=green&_size=2&_next=5", [6, 7]),
        ("_has_color__not=green", [1, 2, 3]),
        ("_has_color=red&_has_color__not=blue", [1]),
        ("_has_color=red&_another_plugins=1", [1, 3]),
        ("_main_color=green&id__lt=6", [4, 5]),
        ("_main_color__not=green&_has_color__not=red", [2]),
        ("_has_color=", list(range(1, 51))),
    ],
)
async def test_rows_are_filtered_without_execute_sql(data, query, expected):
    datasette = serve(data, settings={"default_allow_sql": False})
    assert await fetch_ids(datasette, query) == expected


@pytest.mark.parametrize(
    "options", [{}, {"crossdb": True}, {"settings": {"num_sql_threads": 0}}], ids=str
)
async def test_the_page_describes_counts_and_facets(data, options):
    datasette = serve(immutables=[str(data)], **options)
    page = await get_with_redirects(datasette, "/data/images?_has_color=red&_facet=shelf")
    text = " ".join(page.text.split()).replace("&#34;", '"')
    assert '2 rows where the image has "red"' in text
    assert "_facet=shelf&amp;shelf=3" in text and "shelf=2" not in text
    csv = await get_with_redirects(datasette, "/data/images.csv?_has_color=red&_stream=on")
    assert [line.split(",")[0] for line in csv.text.split()] == ["id", "1", "3"]


async def test_a_row_whose_path_changed_does_not_pass(data):
    execute_script(data, "update images set path = 'other.png' where id in (1, 4)")
    datasette = serve(data)
    assert await fetch_ids(datasette, "_has_color=red") == [3]
    assert await fetch_ids(datasette, "_has_color=green&_size=1") == [5]


async def test_the_facet_follows_each_filter_of_a_database_at_rest(data):
    execute_script(data, "update images set path = 'other.png' where id in (1, 4)")
    os.utime(data, (0, 0))
    datasette = serve(data)
    for query, expected in 2 * [
        ("_has_color=green", {"green": 46}),
        ("_has_color=green&id__lt=10", {"green": 5}),
        ("_has_color=green&id__lt=20", {"green": 15}),
        ("_main_color=green", {"green": 46, "blue": 2}),
        ("_main_color=green&id__lt=10", {"green": 5, "blue": 2}),
        ("_main_color=red&_has_color__not=red", {"green": 46, "blue": 1}),
        ("_has_color__not=red", {"green": 46, "blue": 1}),
        ("_has_color=yellow", {}),
    ]:
        facet = await fetch_facet(datasette, f"/data/images.json?_facet_color=main_color&{query}")
        assert get_counts(facet) == expected, query


@pytest.mark.parametrize("pk", ["id", "name", ("name", "id"), None], ids=str)
async def test_every_kind_of_key_and_an_awkward_name(tmp_path, pk):
    add_table(tmp_path / "data.db", "it's :a c", pk=pk)
    datasette = serve(tmp_path / "data.db")
    assert await fetch_ids(datasette, "_has_color=green", "it's :a c") == [2]
    assert await fetch_ids(datasette, "_has_color=pink", "it's :a c") == []


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/data/images.json?_has_color=gren", "green"),
        ("/data/images?_has_color=<b>", "&lt;b&gt;"),
        ("/data/images.csv?_has_color=gren", "green"),
        ("/data/images.json?_has_colour=red", "use _has_color"),
        ("/data/images.json?_hascolor=red", "use _has_color"),
        ("/data/images.json?has_color=red", "use _has_color"),
        ("/data/images.json?_has_color__in=red,blue", "_has_color__not"),
        ("/data/images.json?_has_color__not=", "_has_color__not"),
        ("/data/images.json?_colour=red", "/data/images/-/colorhist"),
        ("/data/images.json?_min_score=0.5", "/data/images/-/colorhist"),
        ("/data/notes.json?_has_color=red", "not indexed"),
        ("/data/images?" + "&".join(f"_has_color=red:{n}" for n in range(1, 10)), "the limit is"),
    ],
)
async def test_bad_requests_are_explained(data, path, message):
    response = await get_with_redirects(serve(data), path)
    assert response.status_code == 400 and message in response.text


async def test_a_cold_index_is_loaded_outside_the_time_limit(data, monkeypatch):
    """A time limit that had run out would interrupt the counting."""
    load, loads = index._update_index, []

    def run_slowly(store, *arguments):
        time.sleep(0.5)
        loads.append(store.conn.execute(COUNT_TO_10000).fetchone()[0])
        return load(store, *arguments)

    monkeypatch.setattr(index, "_update_index", run_slowly)
    assert await fetch_ids(serve(data, settings={"sql_time_limit_ms": 400}), "_has_color=red") == [
        1,
        3,
    ]
    assert set(loads) == {10000}


async def test_a_corrupt_index_is_explained(data):
    execute_script(data, "drop table images_colorhist")
    response = await get_with_redirects(serve(data), "/data/images.json?_has_color=red")
    assert response.status_code == 400 and "_has_color: " in response.text


async def test_a_column_named_like_a_filter_is_still_the_users(data):
    execute_script(data, "alter table images add column has_color integer as (id = 2)")
    assert await fetch_ids(serve(data), "has_color=1") == [2]


@pytest.mark.parametrize(
    ("definition", "first"),
    [("", 1), ("", -1), ("", 2**40), ("without rowid", 1)],
    ids=["dense", "negative", "sparse", "without rowid"],
)
async def test_any_rowids_are_filtered_and_counted(tmp_path, definition, first):
    path = tmp_path / "data.db"
    execute_script(path, f"create table t (id integer primary key, image blob) {definition}")
    with closing(Database(path)) as db:
        colors = ["green", "red", "green", "green", "blue"]
        db["t"].insert_all(
            {"id": id, "image": encode_pixels(create_solid_pixels(COLORS[name]))}
            for id, name in enumerate(colors, first)
        )
    ingest(path, "--table", "t", "--blob-column", "image")
    execute_script(path, f"update t set image = null where id = {first}")
    datasette = serve(path)
    assert await fetch_ids(datasette, "_main_color=green", "t") == [first + 2, first + 3]
    assert await fetch_ids(datasette, "_main_color__not=green", "t") == [first + 1, first + 4]
    facet = await fetch_facet(datasette, f"/data/t.json?_facet_color=main_color&id__lt={first + 4}")
    assert get_counts(facet) == {"green": 2, "red": 1}
    facet = await fetch_facet(
        datasette, "/data/t.json?_facet_color=main_color&_main_color__not=red"
    )
    assert get_counts(facet) == {"green": 2, "blue": 1}


async def test_the_pages_sql_runs_by_itself_on_another_day(data):
    [link] = (
        x
        for x in get_links(await get_with_redirects(serve(data), "/data/images?_has_color=red"))
        if "sql=" in x
    )
    page = await get_with_redirects(serve(data), link)
    assert find_in_page(page, r'<td class="col-id">(\d+)<') == ["1", "3"]


@pytest.mark.parametrize(
    "arguments", ["'[]', 'rowids'", "'[[1, 2]]', 'rowids'", """'[["_has_color", "red"]]', 'x'"""]
)
async def test_the_filters_function_explains_bad_arguments(data, arguments):
    sql = f"select colorhist_filter('images', {arguments})"
    response = await get_with_redirects(serve(data), "/data.json", sql=sql)
    assert response.status_code == 400 and "user-defined" not in response.text


@pytest.mark.parametrize("column", ["main_color", "color_name"])
@pytest.mark.parametrize(
    ("query", "where"),
    [
        ("", "1"),
        ("year__gt=1850", "year > 1850"),
        ("_search=garden", "images.rowid in (select rowid from images_fts('garden'))"),
        (
            "_where=artist like '%25a%25'&_main_color__not=green",
            "artist like '%a%' and main_color != 'green'",
        ),
    ],
)
async def test_a_facet_counts_as_sql_does_and_each_link_finds_that_many(
    demo_directory, column, query, where
):
    datasette = serve(demo_directory / "demo.db")
    facet = await fetch_facet(datasette, f"/demo/images.json?_facet_color={column}&{query}", column)
    sql = (
        f"select {column}, count(*) from images join images_colorhist using (id) "
        f"where {where} group by 1"
    )
    assert get_counts(facet) == dict(map(tuple, await datasette.get_database("demo").execute(sql)))
    for item in facet["results"][:6]:
        assert item["label"] == item["value"]
        if not item["selected"]:
            rows = await get_with_redirects(
                datasette, get_relative_url(item["toggle_url"]) + "&_shape=array"
            )
            assert len(rows.json()) == item["count"]
            chosen = await fetch_facet(datasette, get_relative_url(item["toggle_url"]), column)
            assert [x["value"] for x in chosen["results"] if x["selected"]] == [item["value"]]


@pytest.mark.parametrize("column", ["main_color", "color_name"])
async def test_several_values_of_a_facet_can_be_selected(demo_directory, column):
    datasette = serve(demo_directory / "demo.db")
    url = f"/demo/images.json?_facet_color={column}&_size=max&_shape=objects"
    facet = await fetch_facet(datasette, url, column)
    counts = get_counts(facet)
    # The demo has more values of `color_name` than `MAX_FILTERS`, which counts them as one.
    selected_count = min(MAX_FILTERS + 1, len(counts) - 1)
    for position in range(selected_count):
        url = get_relative_url(facet["results"][position]["toggle_url"])
        facet = await fetch_facet(datasette, url, column)
        assert get_counts(facet) == counts
    rows = (await get_with_redirects(datasette, url)).json()["rows"]
    assert len(rows) == sum([*counts.values()][:selected_count])


async def test_a_selected_value_can_be_removed_even_past_the_facet_size(data):
    url = "/data/images.json?_facet_color=main_color&_facet_size=1&_main_color=Red+or+green"
    green, red = (await fetch_facet(serve(data), url))["results"]
    assert green["selected"] and green["toggle_url"].endswith("size=1&_main_color=Red")
    assert red["selected"] and red["toggle_url"].endswith("size=1&_main_color=green")


async def test_a_facet_is_suggested_drawn_toggled_and_hidden(data):
    datasette = serve(data, settings={"base_url": "/p/"})
    suggested = "http://localhost/p/data/images?_facet_color=main_color"
    page = await get_with_redirects(datasette, "/data/images")
    assert suggested in [url.partition("#")[0] for url in get_links(page)]
    page = await get_with_redirects(
        datasette, "/data/images?_facet_color=main_color&_main_color=Green"
    )
    assert suggested in get_links(page)
    assert "/p/data/images?_main_color=Green" in get_links(page)
    [selected] = [item for item in find_in_page(page, "<li.*?</li>") if 'class="cross"' in item]
    assert re.sub("<.*?>|·", " ", selected).split()[:2] == ["green", "47"]
    assert "main_color</a> (color)" not in page.text


async def test_a_facet_can_be_configured_even_before_ingest(data):
    table = {"facets": [{"color": "main_color"}], "facet_size": 1}
    datasette = serve(
        data, config={"databases": {"data": {"tables": {"images": table, "notes": table}}}}
    )
    facet = await fetch_facet(datasette, "/data/images.json?_facet=shelf")
    assert (get_counts(facet), facet["truncated"], facet["hideable"]) == (
        {"green": 47},
        True,
        False,
    )
    assert (await get_with_redirects(datasette, "/data/notes")).status_code == 200


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("images.json?_facet_color=hue", "main_color or"),
        ("notes?_facet_color=main_color", "not indexed"),
    ],
)
async def test_a_bad_facet_is_explained(data, path, message):
    response = await get_with_redirects(serve(data), f"/data/{path}")
    assert response.status_code == 400 and message in response.text
