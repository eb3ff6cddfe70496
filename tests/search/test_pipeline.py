"""Choosing a method, filters, groups, paging, and an index that follows its database."""

import json
import shutil
import threading
from contextlib import closing

import numpy as np
import pytest
from datasette.app import Datasette
from datasette.database import QueryInterrupted
from sqlite_utils import Database
from support.images import create_solid_pixels, encode_pixels, generate_patchwork
from support.sql import add_images, query_error_message, query_scalar

from datasette_colorhist import Collection, sql
from datasette_colorhist.errors import ColorhistError, NotFoundError
from datasette_colorhist.imaging.pixels import Pixels
from datasette_colorhist.search.options import parse_options
from datasette_colorhist.search.pipeline import search
from datasette_colorhist.search.query import ColorText, Like, Query, QueryImage
from datasette_colorhist.store.scope import ResultCache
from datasette_colorhist.store.store import Store

METHODS = ["auto", "palette", "layout", "intersect", "euclid", "quad", "colorwise"]
GREEN = create_solid_pixels((10, 200, 30))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("search") / "original.db"
    generator = np.random.default_rng(12)
    with closing(Database(path)) as db:
        add_images(db, [generate_patchwork(generator) for _ in range(400)])
    return path


@pytest.fixture
def path(original, tmp_path):
    return shutil.copy(original, tmp_path / "data.db")


@pytest.fixture
def db(path):
    with closing(Database(path)) as database:
        yield database


@pytest.fixture
def rows_read(monkeypatch):
    counts = []
    read_column = Store.read_descriptors

    def count_rows(*arguments):
        batch = read_column(*arguments)
        counts.append(len(batch))
        return batch

    monkeypatch.setattr(Store, "read_descriptors", count_rows)
    return counts


def search_keys(db, target=None, method="intersect", **options):
    options |= {"min_votes": 0} if method == "colorwise" else {}
    return [hit.key[0] for hit in run_search(db, target, method=method, **options).hits]


def run_search(db, target=None, limit=20, offset=0, where=(), **options):
    query = Query(target or Like(((1,),)), parse_options(options), limit, offset, where)
    return search(Store.open(db.conn, "images"), query)


@pytest.mark.parametrize("method", METHODS)
def test_pages_join_up_and_leave_the_query_out(db, method):
    everything = search_keys(db, method=method, limit=1000)
    assert sorted(everything) == list(range(2, 401))
    pages = [search_keys(db, method=method, limit=150, offset=offset) for offset in (0, 150, 300)]
    assert [key for page in pages for key in page] == everything


@pytest.mark.parametrize("where", ["shelf != 3", "shelf = 3", "id % 90 = 0", "0"])
def test_filters_apply_before_ranking(db, where):
    kept_keys = {key for (key,) in db.execute(f"select id from images where {where}")}
    expected = [key for key in search_keys(db, limit=1000) if key in kept_keys]
    assert search_keys(db, where=[where], limit=10) == expected[:10]
    by_keys = search_keys(db, method="auto", keys=[(key,) for key in kept_keys])
    assert search_keys(db, method="auto", where=[where]) == by_keys


@pytest.mark.parametrize(
    "where",
    [
        "label = 1",
        "label like '1.0'",
        "label = 'a'",
        "label = 'a' collate binary",
        "label is not null",
        "typeof(LABEL) = 'blob'",
        "label = 'a' and shelf = 3",
        "label = 'a' and rowid % 2",
        """label = 'a' and "it""s" = 1""",
    ],
)
def test_repeated_filters_on_one_column_select_the_rows_that_sql_does(db, where):
    db.execute("alter table images add column label collate nocase")
    labels = [1, 1.0, "1", "a", "A", None, b"a", *range(2, 60)]
    for key in range(1, 401):
        db["images"].update(key, {"label": labels[key % len(labels)]})
    if "it" in where:
        db.execute('alter table images add column "it""s" as (id % 2)')
    db.execute("update images set path = 'another.png' where id in (3, 65)")
    expected = db.execute(f"select id from images where id not in (3, 65) and {where}").fetchall()
    store, cache = Store.open(db.conn, "images"), ResultCache()
    for attempt in range(5):
        query = Query(None, limit=500, where=[where, f"{attempt} >= 0"])
        assert [hit.key for hit in search(store, query, cache).hits] == expected != []


@pytest.mark.parametrize("method", METHODS)
def test_groups(db, method):
    db.execute("update images set shelf = null where id in (50, 60)")
    shelves = dict(db.execute("select id, shelf from images"))
    seen, expected = {shelves[1]}, []
    for key in search_keys(db, method=method, limit=1000):
        if shelves[key] is None or shelves[key] not in seen:
            seen.add(shelves[key])
            expected.append(key)
    assert len(expected) == 8
    assert search_keys(db, method=method, group="shelf") == expected
    assert search_keys(db, method=method, group="shelf", limit=2, offset=2) == expected[2:4]


@pytest.mark.parametrize("method", METHODS)
def test_a_collection_that_grows_from_nothing(method):
    target = QueryImage(Pixels(GREEN))
    with closing(Database(memory=True)) as db:
        add_images(db, [])
        for size in range(4):
            assert search_keys(db, target, method) == list(range(1, size + 1))
            add_images(db, [GREEN])


@pytest.mark.parametrize("method", [*METHODS, "match", "copy"])
@pytest.mark.parametrize(
    ("option", "users"),
    [
        ({"hist": "lab"}, ["intersect", "euclid", "quad", "match"]),
        ({"mask": "10" * 32}, ["auto", "layout", "colorwise"]),
        ({"dh": 0}, ["colorwise"]),
        ({"ds": 0.5}, ["colorwise"]),
        ({"min_votes": 0}, ["colorwise"]),
    ],
    ids=lambda value: next(iter(value)),
)
def test_an_option_is_refused_unless_the_method_uses_it(db, method, option, users):
    target = ColorText("red") if method == "match" else None
    if method in users:
        assert run_search(db, target, method=method, **option).method.name == method
    else:
        with pytest.raises(ColorhistError, match=f"{next(iter(option))} works with .* {method}$"):
            run_search(db, target, method=method, **option)


def test_several_examples_list_only_rows_with_enough_votes_for_one_of_them(db):
    def search_examples(*keys):
        target = Like(tuple((key,) for key in keys))
        return {hit.key[0] for hit in run_search(db, target, limit=999, min_votes=0.4).hits} - {
            1,
            2,
        }

    assert search_examples(1, 2) == search_examples(1) | search_examples(2)
    assert 0 < len(search_examples(1, 2)) < 398


def test_a_repeated_example_counts_once(db):
    assert run_search(db, Like(((1,), (1,)))).hits == run_search(db).hits


def test_a_parameter_cannot_replace_one_of_ours(db):
    with pytest.raises(ColorhistError, match="cannot start with"):
        Collection(db).search(color="red", where="1", parameters={"colorhist_value_1": 4})


def test_within_needs_an_included_colour(db):
    with pytest.raises(ColorhistError, match="within needs a colour"):
        run_search(db, ColorText("not red"), within=3)


def test_has_color(db):
    add_images(db, [GREEN])
    green = search_keys(db, has_color="green", limit=1000)
    assert 401 in green
    assert 401 not in search_keys(db, has_color="red", limit=1000)
    in_sql = db.execute(
        "select id from images_colorhist "
        "where substr(colorhist_has_color('images', 'green'), _serial, 1) = x'01' and id != 1"
    )
    assert {key for (key,) in in_sql} == set(green)


def test_deleted_and_edited_rows_vanish_without_shortening_the_page(db):
    before = search_keys(db, limit=300)
    db.execute(f"delete from images where id in {tuple(before[:200])}")
    db.execute("update images set path = 'another.png' where id = ?", [before[200]])
    assert search_keys(db) == before[201:221]
    with pytest.raises(NotFoundError):
        search_keys(db, Like(((before[200],),)))


def test_new_rows_from_another_connection_are_loaded_alone(db, path, rows_read):
    search_keys(db, ColorText("0ac81e"), "intersect")
    for added in range(401, 411):
        with closing(Database(path)) as writer:
            add_images(writer, [GREEN])
        assert search_keys(db, ColorText("0ac81e"), limit=added - 400) == list(
            range(401, added + 1)
        )
    assert 410 <= sum(rows_read) < 450


def test_a_copy_that_went_its_own_way_is_loaded_afresh(original, path):
    for rgb, name in [((255, 0, 0), "ff0000"), ((0, 0, 255), "0000ff")]:
        with closing(Database(shutil.copy(original, path))) as db:
            add_images(db, [create_solid_pixels(rgb)])
            hits = run_search(db, ColorText(name), method="intersect").hits
            assert (401,) in [hit.key for hit in hits if hit.score == 1]


def test_a_copy_made_during_a_run_and_resumed_is_loaded_afresh(path):
    with closing(Database(path)) as db:
        search_keys(db)
        # The file as it was when this run had written 399 rows.
        db.executescript(
            "delete from images where id = 400; delete from images_colorhist where id = 400;"
            "update sqlite_sequence set seq = 399"
        )
        add_images(db, [GREEN])
        hits = run_search(db, ColorText("0ac81e"), method="intersect").hits
        assert (400,) in [hit.key for hit in hits if hit.score == 1]


def test_an_edited_descriptor_is_noticed(db):
    search_keys(db)
    db.execute("update images_colorhist set hsv = hist_from_colors('0f0') where id = 9")
    assert search_keys(db, ColorText("0f0"), limit=1) == [9]
    db.execute("update images_colorhist set hsv = null where id = 9")
    with pytest.raises(ColorhistError, match="have yet to get their hsv"):
        search_keys(db)
    db.execute("update images_colorhist set hsv = hist_from_colors('0f0') where id = 9")
    for damage in ("substr(hsv, 1, 20)", "lab", "'text'"):
        db.execute(f"update images_colorhist set hsv = {damage} where id = 10")
        with pytest.raises(ColorhistError, match="_serial = 10"):
            search_keys(db)


def test_many_threads_load_once(path, rows_read):
    barrier, hits = threading.Barrier(6), []

    def run_thread():
        with closing(Database(path)) as db:
            barrier.wait()
            hits.append(search_keys(db))

    threads = [threading.Thread(target=run_thread) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert hits == [hits[0]] * 6
    assert sum(rows_read) == 400


async def test_loading_does_not_count_against_datasettes_limit(path, monkeypatch):
    read_column = Store.read_descriptors
    count = "with n(i) as (select 1 union all select i + 1 from n limit {}) select count(*) from n"

    def read_slowly(store, *arguments):
        # On a clock that has jumped past any deadline, SQLite would interrupt this.
        clock.append(clock[-1] + 60)
        store.conn.execute(count.format(5000)).fetchall()
        return read_column(store, *arguments)

    clock = [0.0]
    monkeypatch.setattr(Store, "read_descriptors", read_slowly)
    monkeypatch.setattr("time.perf_counter", lambda: clock[-1])
    datasette = Datasette([str(path)])
    await datasette.invoke_startup()
    result = await datasette.get_database("data").execute(
        f"select json_array_length(colorhist_like('images', 1)), ({count.format(5000)})"
    )
    assert tuple(result.first()) == (20, 5000)


@pytest.mark.parametrize(
    "call", ["colorhist_like('images', 1)", "colorhist_has_color('images', 'red')"]
)
async def test_running_out_of_time_inside_a_function_is_datasettes_own_error(
    path, monkeypatch, call
):
    last_serial = Store.get_last_serial

    def read_slowly(store):
        clock.append(clock[-1] + 60)
        store.conn.execute(
            "select count(*) from images a, images b where a.shelf < b.shelf"
        ).fetchall()
        return last_serial(store)

    clock = [0.0]
    monkeypatch.setattr(Store, "get_last_serial", read_slowly)
    monkeypatch.setattr("time.perf_counter", lambda: clock[-1])
    datasette = Datasette([str(path)], settings={"num_sql_threads": 1})
    await datasette.invoke_startup()
    database = datasette.get_database("data")
    with pytest.raises(QueryInterrupted):
        await database.execute(f"select {call}")
    assert (await database.execute("select count(*) from images")).single_value() == 400


def test_sql_options(db):
    def like(*arguments):
        marks = ", ?" * len(arguments)
        return json.loads(query_scalar(db, f"colorhist_like('IMAGES'{marks})", *arguments))

    assert len(like(1)) == 20
    assert like("1", "5") == like(1, 5, "auto") == like(1)[:5]
    assert like(1, 0) == []
    assert like(1, 5, '{"hist": "lab"}') == like(
        1, 5, '{"hist": "lab:8x8x8", "method": "intersect"}'
    )
    assert like(1, 5, '{"dh": 30}') == like(1, 5, "colorwise")
    assert {hit["key"] for hit in like(1, 5, '{"keys": [1, 2, "3", 999]}')} == {2, 3}
    assert json.loads(query_scalar(db, "colorhist_search('images', '#123456')"))


@pytest.mark.parametrize("options", [{}, {"method": "layout"}, {"crop": [0, 0, 0.5, 0.5]}])
def test_sql_searches_by_the_bytes_of_an_image_as_python_does(db, options):
    image = encode_pixels(generate_patchwork(np.random.default_rng(13)))
    found = query_scalar(db, "colorhist_search('images', ?, 5, ?)", image, json.dumps(options))
    hits = Collection(db).search(image, k=5, **options)
    assert len(hits) == 5
    assert json.loads(found) == [{"key": hit.key, "score": hit.score} for hit in hits]


def test_an_image_in_a_sql_search_keeps_to_the_limit_on_pixels(db):
    sql.register_functions(db.conn, max_megapixels=0.01, is_served=True)
    image = encode_pixels(create_solid_pixels((9, 9, 9), (1000, 1000)))
    assert "megapixels" in query_error_message(db, "colorhist_search('images', ?)", image)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("like('images', 999)", "no indexed row with the key 999"),
        ("like('images', 1, -1)", "not negative"),
        ("like('images', 1, 10001)", "the limit is 10,000"),
        ("like('images', 1, 1.5)", "whole number"),
        ("like('images', 1, 5, 'best')", "unknown method"),
        ("like('images', 1, 5, '{')", "not valid JSON"),
        ("like('images', 1, 5, json_object('size', 1))", "no option 'size'"),
        ("like('images', 1, 5, json_object('keys', 3))", "keys must be"),
        ("like('images', 1, 5, json_object('min_votes', 2))", "from 0 to 1"),
        ("like('images', 1, 5, json_object('hist', 'xyz'))", "stores no xyz"),
        ("search('images', x'00')", "not an image"),
        ("search('images', '123456')", "with a # before hex"),
    ],
)
def test_a_bad_search_in_sql_says_why(db, call, words):
    sql.register_functions(db.conn, is_served=True)
    assert words in query_error_message(db, f"colorhist_{call}")


def test_an_attached_database_is_out_of_reach(path):
    with closing(Database(memory=True)) as other:
        other.attach("data", path)
        with pytest.raises(NotFoundError):
            search_keys(other)


def test_a_newer_format_is_refused(db):
    db.execute("update colorhist_tables set format_version = format_version + 1")
    with pytest.raises(ColorhistError, match="upgrade"):
        search_keys(db)


def test_json_leaves_out_blobs(db):
    db.execute("alter table images add column content")
    db.execute("update images set content = x'00ff'")
    answer = run_search(db, limit=2).to_json()
    assert (answer["method"], answer["next"]) == ("auto", "2")
    assert [list(entry["row"]) for entry in answer["results"]] == [["id", "path", "shelf"]] * 2


def test_a_damaged_palette_is_an_empty_one(db):
    db.execute("update images_colorhist set palette = iif(id % 2, '{', null)")
    answer = run_search(db).to_json()
    assert [entry["palette"] for entry in answer["results"]] == [[]] * 20
