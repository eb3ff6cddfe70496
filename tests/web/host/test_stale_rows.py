"""Side tables show only what their table has now, before any further ingest."""

import csv
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from datasette import Response, hookimpl
from support.commands import Db, encode_color_image, execute_script, write_file
from support.images import ROOT
from support.serving import IS_1_0, get_with_redirects, post, register_plugin, serve

from datasette_colorhist.web.permissions import can_view_table

# All five have the same length. The last two cannot be decoded.
IMAGES = [
    *map(encode_color_image, ("red", "blue", "green")),
    *(item * len(encode_color_image("red")) for item in (b"x", b"y")),
]
KEYS = {
    "primary key": ("(id integer primary key, name, image, public)", None),
    "compound key": ("(id int, name text, image, public, primary key (name, id))", None),
    "key without an index": ("(id, name, image, public)", "id"),
    "view": ("(id integer primary key, name, image, public)", "id"),
    "no key": ("(id, name, image, public)", None),
}
SHAPES = [
    (key, kind) for key in KEYS for kind in ("path", "blob") if (key, kind) != ("no key", "path")
]


def create_indexed_database(directory, key, kind):
    """The table or view `shown`, in which rows 1 to 3 are pictures and rows 4 and 5 are errors."""
    db = Db(directory / "data.db")
    definition, key_column = KEYS[key]
    cells = IMAGES
    if kind == "path":
        cells = [str(write_file(directory, f"{n}.bmp", image)) for n, image in enumerate(IMAGES, 1)]
    db.create_table(definition, *((n, f"a.{n}", cell, 1) for n, cell in enumerate(cells, 1)))
    is_view = key == "view"
    db.execute_sql(
        "create view shown as select * from t where public"
        if is_view
        else "alter table t rename to shown"
    )
    options = ["--key", key_column] if key_column else []
    db.ingest("--table", "shown", f"--{kind}-column", "image", "--workers", 1, *options)
    return db


async def fetch_table_rows(datasette, table):
    """Each row by its address."""
    response = await get_with_redirects(datasette, f"/data/{table}.json?_shape=object")
    assert response.status_code == 200, response.text
    return response.json()


async def fetch_row_statuses(datasette, table, key):
    paths = [f"/data/{table}/{key}", f"/data/{table}/{key}.json"]
    if column := {"shown_colorhist": "rgb", "shown_colorhist_thumbs": "thumbnail"}.get(table):
        paths.append(f"/data/{table}/{key}.blob?_blob_column={column}")
    return {(await get_with_redirects(datasette, path)).status_code for path in paths}


@pytest.mark.parametrize(("key", "kind"), SHAPES)
async def test_rows_that_left_or_changed_are_shown_nowhere(tmp_path, key, kind):
    db = create_indexed_database(tmp_path, key, kind)
    datasette = serve(db.path, settings={"suggest_facets": False})
    tables = {"shown_colorhist": 3, "shown_colorhist_thumbs": 3, "shown_colorhist_errors": 2}
    # Answers are kept for a file that has long been still.
    os.utime(db.path, (0, 0))
    before = {table: await fetch_table_rows(datasette, table) for table in tables}
    assert {table: len(actual) for table, actual in before.items()} == tables

    source = "t" if key == "view" else "shown"
    db.execute_sql(
        "update t set public = 0 where id = 2"
        if key == "view"
        else "delete from shown where id = 2"
    )
    other = encode_color_image("yellow") if kind == "blob" else "other.bmp"
    db.execute_sql(f"update {source} set image = ? where id in (3, 5)", other)

    [kept] = (await fetch_table_rows(datasette, "shown_colorhist")).values()
    assert kept["main_color"] == "red"
    for table in tables:
        [address] = await fetch_table_rows(datasette, table)
        streamed = await get_with_redirects(datasette, f"/data/{table}.csv?_stream=on")
        assert len(list(csv.reader(streamed.text.splitlines()))) == 2
        assert "1 row" in (await get_with_redirects(datasette, f"/data/{table}")).text
        # Datasette 0.65 cannot find a number in a key column that has no type.
        if IS_1_0 or key != "key without an index" or table == "shown_colorhist":
            assert await fetch_row_statuses(datasette, table, address) == {200}
        for gone in before[table].keys() - {address}:
            assert await fetch_row_statuses(datasette, table, gone) == {404}
    faceted = await get_with_redirects(datasette, "/data/shown_colorhist.json?_facet=main_color")
    assert faceted.status_code == 200 and "main_color=red" in faceted.text
    assert "main_color=blue" not in faceted.text and "main_color=green" not in faceted.text
    for query, expected in (("=red", [1]), ("=green", []), ("__not=blue", [1]), ("__not=red", [])):
        actual = await get_with_redirects(
            datasette, f"/data/shown.json?_shape=array&_has_color{query}"
        )
        assert [row["id"] for row in actual.json()] == expected


@pytest.fixture
def data(tmp_path):
    db = create_indexed_database(tmp_path, "primary key", "path")
    db.execute_sql("delete from shown where id = 2")
    return db.path


@pytest.mark.parametrize("base_url", ["/", "/p/"])
async def test_other_spellings_of_a_stale_rows_address(data, base_url):
    datasette = serve(data, settings={"base_url": base_url})
    assert (
        await get_with_redirects(datasette, "/data/shown_colorhist_thumbs/1.json")
    ).status_code == 200
    for path in (
        "/data/shown_colorhist_thumbs/2.json",
        "/data/shown_colorhist_thumbs/02.json",
        "/data/shown_colorhist_thumbs/~32.json",
        "/data/shown_colorhist_thumbs/2,1.json",
        "/data/shown_colorhist_thumbs/i:2.json",
        "/data/shown_colorhist_thumbs/f:0x1p1.json",
        "/d~61ta/shown~5Fcolorhist_thumbs/2.json",
        "/data/SHOWN_COLORHIST_THUMBS/2.json",
    ):
        assert (await get_with_redirects(datasette, path)).status_code in (400, 404), path


async def test_an_unauthorized_actor_cannot_tell_stale_rows_from_others(data):
    datasette = serve(data, config={"databases": {"data": {"tables": {"shown": {"allow": False}}}}})
    for key in (1, 2):
        assert await fetch_row_statuses(datasette, "shown_colorhist_thumbs", key) == {403}


@pytest.mark.skipif(not IS_1_0, reason="Datasette 0.65 has no such routes")
async def test_counts_fragments_and_autocompletion(data):
    datasette, base = serve(data), "/data/shown_colorhist_thumbs"
    assert (await post(datasette, f"{base}/-/count")).json()["count"] == 2
    assert f"{base}/1" in (await get_with_redirects(datasette, f"{base}/-/fragment?_row=1")).text
    assert (
        f"{base}/2" not in (await get_with_redirects(datasette, f"{base}/-/fragment?_row=2")).text
    )
    assert (await get_with_redirects(datasette, f"{base}/-/autocomplete?q=2")).status_code == 403
    for query in ("column=_source", "column=_source&q=2", "column=_source&id__gt=0"):
        response = await get_with_redirects(
            datasette, f"/data/shown_colorhist/-/column-values?{query}"
        )
        assert response.status_code == 403 and "2.bmp" not in response.text
    assert (
        "1.bmp"
        in (await get_with_redirects(datasette, "/data/shown/-/column-values?column=image")).text
    )
    assert (
        await get_with_redirects(datasette, "/data/shown/-/autocomplete?q=1")
    ).status_code == 200


class DumpPlugin:
    """Adds routes that read a table without calling `filters_from_request`."""

    __name__ = "dump_plugin"

    @hookimpl
    def register_routes(self):
        async def dump_table(datasette, request):
            db = datasette.get_database(request.url_vars["database"])
            results = await db.execute(f"select * from {request.url_vars['table']}")
            return Response.text(repr([tuple(row) for row in results]))

        async def dump_permitted_table(datasette, request):
            resource = request.url_vars["database"], request.url_vars["table"]
            if not await can_view_table(datasette, request.actor, *resource):
                return Response.text("denied", status=403)
            return await dump_table(datasette, request)

        return [
            (r"^/(?P<database>\w+)/(?P<table>\w+)/(-/dump|dump|1/-/dump)$", dump_table),
            (r"^/-/dump/(?P<database>\w+)/(?P<table>\w+)$", dump_permitted_table),
            (r"^/(?P<database>\w+)/-/dump/(?P<table>\w+)$", dump_permitted_table),
            (r"^/(?P<database>\w+)/shown/-/join/(?P<table>\w+)$", dump_permitted_table),
        ]


@pytest.mark.parametrize(
    ("path", "expected_status"),
    [
        ("/data/{}/-/dump", 403),
        ("/data/{}/1/-/dump", 403),
        # This has the form of a row's URL, and no such row exists.
        ("/data/{}/dump", 404),
        ("/-/dump/data/{}", 403),
        ("/data/-/dump/{}", 403),
        ("/data/shown/-/join/{}", 403),
    ],
)
async def test_an_unknown_route_cannot_read_a_side_table(data, path, expected_status):
    with register_plugin(DumpPlugin()):
        datasette = serve(data, settings={"base_url": "/p/"})
        assert "1.bmp" in (await get_with_redirects(datasette, path.format("shown"))).text
        for table in ("shown_colorhist", "SHOWN_COLORHIST", "shown_colorhist_errors"):
            response = await get_with_redirects(datasette, path.format(table))
            assert response.status_code == expected_status and ".bmp" not in response.text


@pytest.mark.parametrize(
    "damage",
    [
        "drop table colorhist_tables",
        "update colorhist_tables set key_columns = 'nonsense'",
        "alter table shown rename column image to picture",
        "drop table shown_colorhist",
    ],
)
async def test_nothing_is_shown_when_nothing_says_what_is_current(data, damage):
    execute_script(data, damage)
    datasette = serve(data)
    assert await fetch_table_rows(datasette, "shown_colorhist_thumbs") == {}
    assert await fetch_row_statuses(datasette, "shown_colorhist_thumbs", 1) == {404}
    assert (
        "run ingest again"
        in (await get_with_redirects(datasette, "/data/shown_colorhist_thumbs")).text
    )


@pytest.mark.parametrize("key", ["primary key", "key without an index", "view"])
async def test_the_work_grows_no_faster_than_the_table(tmp_path, key):
    db, size = create_indexed_database(tmp_path, key, "path"), 2000
    numbers = f"with recursive n(i) as (select 10 union all select i + 1 from n limit {size})"
    source = "t" if key == "view" else "shown"
    db.execute_sql(f"{numbers} insert into {source} select i, i, 'p' || i, 1 from n where i % 2")
    db.execute_sql(f"{numbers} insert into shown_colorhist (id, _source) select i, 'p' || i from n")
    db.execute_sql(
        f"{numbers} insert into shown_colorhist_thumbs (id, thumbnail) select i, x'00' from n"
    )
    response = await get_with_redirects(
        serve(db.path), "/data/shown_colorhist_thumbs.json?_extra=query"
    )
    steps = []
    with closing(sqlite3.connect(db.path)) as conn:
        conn.set_progress_handler(lambda: steps.append(1), size)
        sql = response.json()["query"]["sql"].rpartition(" limit ")[0]
        assert len(conn.execute(sql).fetchall()) == 3 + size // 2
    assert len(steps) < 100


async def test_directories_that_format_1_recorded_are_not_shown(tmp_path):
    path = shutil.copy(ROOT / "tests" / "fixtures" / "format-1.db", tmp_path / "old.db")
    settings = "json_set(settings, '$.root', '/home/ada/private')"
    execute_script(path, f"update colorhist_tables set settings = {settings} where created")
    datasette = serve(immutables=[str(path)])
    sql = "select name from colorhist_tables where created"
    [(name,)] = await datasette.get_database("old").execute(sql)
    for ending in ("", ".json", ".csv", "?_facet=settings"):
        page = await get_with_redirects(datasette, f"/old/colorhist_tables{ending}")
        assert page.status_code == 200 and "private" not in page.text.replace('"private"', "")
    for key in (name, name.upper()):
        assert (
            await get_with_redirects(datasette, f"/old/colorhist_tables/{key}.json")
        ).status_code == 404
    with register_plugin(DumpPlugin()):
        datasette = serve(immutables=[str(path)])
        for url in (
            "/old/colorhist_tables/-/column-values?column=settings",
            "/old/colorhist_tables/-/dump",
            "/-/dump/old/colorhist_tables",
        ):
            response = await get_with_redirects(datasette, url)
            assert response.status_code == 403 and "/home/ada" not in response.text
