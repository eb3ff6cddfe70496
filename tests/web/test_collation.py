"""Counts agree with filters and results in columns that have a collation or hold blobs."""

import re

import pytest
from support.serving import get, get_json_keys, serve
from support.shop import ingest_table, open_database

PAGE = "/labels/images/-/colorhist"


@pytest.fixture(scope="module")
def labels_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "labels.db"
    with open_database(path) as db:
        db.executescript(
            """create table objects (id integer primary key, room text collate nocase);
            create table images (id integer primary key, path, object references objects (id),
                exact text, folded text collate nocase, padded text collate rtrim, uuid, scan)"""
        )
        for n, label in enumerate(["a", "A", "a ", "a"], 1):
            db.execute("insert into objects values (?, ?)", [n, label])
            cells = [n, f"{n}.png", n, *[label] * 3, bytes([n > 1]) * 16, bytes(100)]
            db.execute("insert into images values (?, ?, ?, ?, ?, ?, ?, ?)", cells)
        db.conn.commit()
        ingest_table(db, "images", ["id"])
    return path


@pytest.mark.parametrize(
    "column, expected",
    [
        ("exact", {"a": 2, "A": 1, "a ": 1}),
        ("folded", {"A": 3, "a ": 1}),
        ("padded", {"a": 3, "A": 1}),
        ("objects.room", {"A": 3, "a ": 1}),
    ],
)
async def test_a_group_has_the_rows_that_its_filter_selects(labels_file, column, expected):
    site = serve(labels_file)
    groups = (await get(site, f"{PAGE}/overview.json?_by={column}")).json()["groups"]
    assert {group["value"]: group["count"] for group in groups} == expected
    for value, row_count in expected.items():
        query = f"{column}__exact={value.replace(' ', '+')}"
        assert (await get(site, f"{PAGE}/overview.json?{query}")).json()["count"] == row_count


@pytest.mark.parametrize("column, group_count", [("uuid", 2), ("scan", 4), ("folded", 3)])
async def test_the_count_of_groups_is_that_of_the_results(labels_file, column, group_count):
    site, query = serve(labels_file), f"_color=red&_group={column}"
    assert len(get_json_keys(await get(site, f"{PAGE}.json?{query}"))) == group_count
    page = await get(site, f"{PAGE}?_group={column}")
    assert re.findall(r"(\d+) shown", page.text) == [str(group_count)] * (group_count < 4)
