"""A table of images that points to a table of objects."""

import csv
import shutil
import sqlite3
from contextlib import closing

import pytest
from support.serving import find_in_page, get, get_card_keys, get_json_keys, serve
from support.shop import ingest_table, open_database

from datasette_colorhist import Collection, ColorhistError
from datasette_colorhist.store.parents import check_parent, find_parent_candidates

PAGE = "/museum/images/-/colorhist"
API = f"{PAGE}.json?_color=red"
OBJECTS = [
    ("Poppies", "Paintings", "1873"),
    ("Blue vase", "Ceramics", "950"),
    ("Dunes", "Paintings", "1901"),
]


@pytest.fixture(scope="module")
def museum_file(tmp_path_factory):
    """Object 1 has images 1 and 2, object 2 has 3 and 4, and so on. All share one licence."""
    path = tmp_path_factory.mktemp("museum") / "museum.db"
    with open_database(path) as db:
        db.executescript(
            "create table licences (id integer primary key, name text);"
            "create table objects (id integer primary key, title text, department text, year text);"
            "create table images (id integer primary key, licence references licences, "
            "object_id references objects(id), path text, name text); "
            "insert into licences values (1, 'CC0')"
        )
        for row in OBJECTS:
            db.execute("insert into objects values (null, ?, ?, ?)", row)
        for id in range(1, 7):
            db.execute(
                "insert into images values (?, 1, ?, ?, ?)",
                [id, (id + 1) // 2, f"{id}.png", f"View {id}"],
            )
        db["objects"].enable_fts(["title"])
        ingest_table(db, "images", ["id"], parent="objects")
    return path


@pytest.mark.parametrize(
    "query, expected",
    [
        ("objects.department=Paintings", {1, 2, 5, 6}),
        ("objects.year__lt=1000", {3, 4}),
        ("objects.title__contains=une&id__gt=5", {6}),
        ("licences.name=CC0&_search=vase", {3, 4}),
        ("_search_title=poppies", {1, 2}),
    ],
)
async def test_filters_reach_the_parent(museum_file, query, expected):
    assert set(get_json_keys(await get(serve(museum_file), f"{API}&{query}"))) == expected


async def test_groups_and_facets_reach_the_parent(museum_file):
    answer = await get(
        serve(museum_file), f"{API}&_group=objects.department&_facet=objects.department"
    )
    assert len(get_json_keys(answer)) == 2
    assert answer.json()["facets"]["objects.department"] == [
        {"value": "Paintings", "count": 4},
        {"value": "Ceramics", "count": 2},
    ]


async def test_cards_take_the_parents_label_and_link(museum_file):
    page = await get(serve(museum_file), f"{PAGE}?_color=285ad2&_size=1")
    assert find_in_page(page, 'class="ch-label" href="(.*?)"') == ["/museum/objects/2"]
    assert find_in_page(page, 'class="ch-label".*?>(.*?)<') == ["Blue vase"]


async def test_a_hidden_parent_stays_hidden(museum_file):
    config = {"databases": {"museum": {"tables": {"objects": {"allow": False}}}}}
    museum = serve(museum_file, config=config)
    for query in (
        "objects.year=950",
        "_search=vase",
        "_facet=objects.title",
        "_group=objects.year",
    ):
        refused = await get(museum, f"{API}&{query}")
        assert refused.status_code == 400
    for suffix in ("", ".json", ".csv"):
        page = await get(museum, f"{PAGE}{suffix}?_color=285ad2")
        assert page.status_code == 200
        assert not any(word in page.text for word in ("Blue vase", "department", "/objects"))


@pytest.fixture
def museum_copy(museum_file, tmp_path):
    return shutil.copytree(museum_file.parent, tmp_path / "copy") / museum_file.name


def execute_script(path, sql):
    with open_database(path) as db:
        db.executescript(sql)


async def fetch_labels(datasette):
    page = await get(datasette, f"{PAGE}?_order=hue")
    return sorted(find_in_page(page, 'class="ch-label".*?>(.*?)<'))


async def test_only_a_declared_parent_groups_and_labels(museum_copy):
    assert await fetch_labels(serve(museum_copy)) == ["Blue vase", "Dunes", "Poppies"]
    execute_script(museum_copy, "alter table images drop column name")
    Collection(museum_copy).ingest(parent="", workers=1)
    museum = serve(museum_copy)
    assert await fetch_labels(museum) == [f"{id}.png" for id in range(1, 7)]
    assert "parent" not in (await get(museum, API)).json()["results"][0]
    assert get_json_keys(await get(museum, f"{API}&objects.year=950&id=3")) == [3]
    assert "/thumbnail/" not in (await get(museum, "/museum/objects")).text


async def test_json_and_csv_give_the_parents_label(museum_copy):
    execute_script(museum_copy, "update images set object_id = 99 where id = 4")
    config = {"databases": {"museum": {"tables": {"objects": {"label_column": "department"}}}}}
    row = {"id": 2, "title": "Blue vase", "department": "Ceramics", "year": "950"}
    for museum, label in (
        (serve(museum_copy), "Blue vase"),
        (serve(museum_copy, config=config), "Ceramics"),
    ):
        results = (await get(museum, f"{PAGE}.json?id__in=3,4")).json()["results"]
        assert [result["parent"] for result in results] == [
            {"table": "objects", "label": label, "row": row},
            None,
        ]
        lines = (await get(museum, f"{PAGE}.csv?id__in=3,4")).text.splitlines()
        assert [line["parent"] for line in csv.DictReader(lines)] == [label, ""]


async def test_a_column_chooses_among_foreign_keys_to_one_table(museum_copy):
    execute_script(
        museum_copy,
        "alter table images add column pendant references objects; update images set pendant = 3",
    )
    Collection(museum_copy).ingest(parent="PENDANT", workers=1)
    museum = serve(museum_copy)
    assert await fetch_labels(museum) == ["Dunes"]
    assert len(get_json_keys(await get(museum, f"{PAGE}.json?objects.title=Dunes"))) == 6
    assert len(get_json_keys(await get(museum, f"{PAGE}.json?_group=objects.title"))) == 1


@pytest.mark.parametrize(
    "column, sql",
    [
        ("object_id", "update images set object_id = iif(id < 3, '', ' ') where id < 5"),
        ("objects.title", "update objects set title = iif(id = 1, '', ' ') where id < 3"),
    ],
)
async def test_rows_with_blank_values_are_not_grouped(museum_copy, column, sql):
    execute_script(museum_copy, sql)
    assert [hit.key for hit in Collection(museum_copy).search(group=column)] == [1, 2, 3, 4, 5]
    assert 2 in [hit.key for hit in Collection(museum_copy).search(like=1, group=column)]
    page = await get(serve(museum_copy), f"{PAGE}?_group={column}")
    assert len(get_card_keys(page)) == 5
    assert "6 pictures, 5 shown" in page.text


@pytest.fixture(scope="module")
def conn():
    with closing(sqlite3.connect(":memory:")) as conn:
        conn.executescript(
            "create table Objects (id integer primary key);"
            "create table people (id integer primary key);"
            "create table [sale lots] (code text primary key);"
            "create table pages (book, number, primary key (book, number));"
            "create table images (object references objects, maker references people,"
            " sitter references people, original references images, book, number,"
            " foreign key (book, number) references pages);"
            "create view recent as select * from images"
        )
        yield conn


def test_every_candidate_is_a_valid_parent(conn):
    assert find_parent_candidates(conn, "images") == ["Objects", "maker", "sitter"]
    assert find_parent_candidates(conn, "recent") == []
    for name in ("Objects", "OBJECTS", "maker", "sitter"):
        check_parent(conn, "images", name)


@pytest.mark.parametrize(
    "table, parent, expected",
    [
        ("images", "works", "no such table: use 'Objects' or"),
        ("images", "people", "the column 'maker' or 'sitter'"),
        ("images", "Sale Lots", "sqlite-utils add-foreign-key DB images COLUMN 'sale lots' code"),
        ("images", "pages", "compound key"),
        ("images", "IMAGES", "its own parent"),
        ("images", "recent", "'recent' is a view: name the table"),
        ("recent", "objects", "'recent' is a view, which has no foreign keys"),
    ],
)
def test_an_invalid_parent_is_refused_with_the_next_step(conn, table, parent, expected):
    with pytest.raises(ColorhistError, match=expected):
        check_parent(conn, table, parent)
