"""A database of each released format opens whole and gives the results that it gave then.

`tests/fixtures/format-N.db` holds a directory listing and a table of blobs with a compound key.
Each JSON file beside it pairs queries with their rows. Once its format is released, neither is ever
edited. `python -m scripts.make_format_fixture` makes those of the present format.
"""

import itertools
import json
import shutil
import signal
import sys
from contextlib import closing

import pytest
from sqlite_utils import Database
from support.commands import Db, write_file
from support.images import DEMO_IMAGES, ROOT
from support.serving import get_with_redirects, serve
from support.worker_faults import migrate_until_killed

from datasette_colorhist import Collection, ColorhistError
from datasette_colorhist.ingest.processes import get_context

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.fixture(params=sorted(FIXTURES.glob("format-*.db")), ids=lambda path: path.stem)
def fixture(request):
    return request.param


@pytest.fixture
def path(fixture, tmp_path):
    """A copy of the fixture, migrated only if its format cannot be searched."""
    db = Db(shutil.copy(fixture, tmp_path / "old.db"))
    if fixture.stem == "format-1":
        db.ingest("--table", "images")
        db.ingest("--table", "scans")
    return db.path


def test_queries_give_their_recorded_rows(fixture, path, tmp_path):
    recorded = json.loads(fixture.with_suffix(".json").read_text("utf-8"))
    assert len(recorded) > 20
    unmigrated_path = shutil.copy(fixture, tmp_path / "unmigrated.db")
    with closing(Database(path)) as searchable, closing(Database(unmigrated_path)) as unmigrated:
        for query, rows in recorded.items():
            db = searchable if "json_each(colorhist_" in query else unmigrated
            # Later formats choose an image's swatches a little differently.
            sql = query.replace(
                "swatches_from_image(content)) > 0.99", "swatches_from_image(content)) > 0.95"
            )
            actual = db.execute(sql).fetchall()
            if "navy:60,gold" in query:
                # Colour text must be answered, but a release may rank it better.
                assert len(actual) == len(rows), query
                assert rows[0][0] in [key for key, _ in actual], query
            elif fixture.stem == "format-1" and "'auto'" in query:
                # Migration recomputes the signatures of framed images, which changes their ranks.
                assert (len(actual), actual[0][0]) == (len(rows), rows[0][0]), query
            elif "'auto'" in query or query.endswith("json_array('a', 1)))"):
                # The scores of `auto` have changed since, but not its order.
                assert [row[0] for row in actual] == [row[0] for row in rows], query
            elif "'subject'" in query:
                # The subject is an estimate, which later formats make a little differently.
                assert actual == [(1, pytest.approx(1, abs=0.2), *row[2:]) for row in rows]
            else:
                assert actual == [pytest.approx(tuple(row), abs=1e-6) for row in rows], query


def test_ingest_finds_the_blobs_indexed_and_can_add_to_them(path):
    db = Db(path)
    assert "0 indexed, 4 unchanged" in db.ingest("--table", "scans")
    db.execute_sql("insert into scans select 'new', page, content from scans limit 1")
    db.ingest("--table", "scans")
    assert [(table["indexed"], table["rows"]) for table in db.read_status()] == [(12, 13), (5, 5)]


@pytest.fixture
def format_1(tmp_path):
    """Format 1 as its owner has it: a root with an excluded file, and a second directory."""
    db = Db(shutil.copy(FIXTURES / "format-1.db", tmp_path / "old.db"))
    root, more = tmp_path / "home-of-ada/pictures", tmp_path / "home-of-ada/more"
    for id, name in db.execute_sql("select id, name from images"):
        write_file(
            more if id == 1 else root, name, (DEMO_IMAGES / name).read_bytes() if id != 2 else b""
        )
    write_file(root, "diary.bmp", "red")
    settings = {"root": str(root), "folders": [".", str(more)], "exclude": ["diary*"]}
    patch = "update colorhist_tables set settings = json_patch(settings, ?) where created"
    db.execute_sql(patch, json.dumps(settings))
    db.execute_sql(
        "update images set path = ?, folder = ? where id = 1", f"{more}/chelsea.jpg", str(more)
    )
    db.execute_sql("update images_colorhist set _source = ? where id = 1", f"{more}/chelsea.jpg")
    db.execute_sql("create table colorhist_tables_dropped (name text primary key, settings)")
    db.execute_sql("insert into colorhist_tables_dropped values ('old', ?)", json.dumps(settings))
    return db


def test_ingest_without_arguments_moves_the_directories_out_of_format_1(format_1, tmp_path):
    db = format_1
    rows = db.execute_sql("select id, name from images")
    write_file(tmp_path, "home-of-ada/more/new.bmp", "blue")
    db.ingest()
    assert db.execute_sql("select id, name from images") == [*rows, (14, "new.bmp")]
    assert db.execute_sql("select path, folder from images where id = 1") == [
        ("more/chelsea.jpg", "more")
    ]
    assert db.execute_sql("select distinct format_version from colorhist_tables") == [(3,)]
    assert [word for word in (b"home-of-ada", b"diary") if word in db.path.read_bytes()] == []
    assert "0 indexed, 13 unchanged" in db.ingest()


def read_tables(db):
    """Return the rows of `images` and its side tables, with `_serial` zeroed."""
    tables = {}
    with closing(Database(db.path)) as database:
        for name in "images", "images_colorhist", "images_colorhist_thumbs":
            tables[name] = [
                row | {"_serial": 0} for row in database[name].rows_where(order_by="id")
            ]
    return tables


def read_scores(db):
    hits = Collection(db.path, "images").search(like=3, method="intersect")
    return {hit.key: hit.score for hit in hits}


@pytest.mark.skipif(sys.platform != "linux", reason="uses process groups")
def test_a_migration_killed_at_any_commit_can_be_resumed(format_1, tmp_path):
    def copy_database(name):
        return Db(shutil.copy(format_1.path, tmp_path / f"{name}.db"))

    uninterrupted = copy_database("uninterrupted")
    uninterrupted.ingest("--table", "images")
    scores = read_scores(uninterrupted)
    assert len(scores) == 11
    rows_migrated = set()
    for commit in itertools.count():
        db = copy_database(commit)
        process = get_context().Process(target=migrate_until_killed, args=(db.path, commit))
        process.start()
        process.join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        rows_migrated.add(
            sum(bool(row.get("swatches")) for row in read_tables(db)["images_colorhist"])
        )

        db.ingest("--table", "images")
        assert read_tables(db) == read_tables(uninterrupted), commit
        assert read_scores(db) == scores, commit
        assert db.read_status() == uninterrupted.read_status(), commit
        assert b"home-of-ada" not in db.path.read_bytes(), commit
    assert {0, 5, 12} <= rows_migrated


def test_an_untrusted_format_1_database_cannot_read_unindexed_directories(format_1, tmp_path):
    shutil.rmtree(tmp_path / "home-of-ada")
    write_file(tmp_path, "home-of-ada/pictures/chelsea.jpg", "red")
    write_file(tmp_path, "home-of-ada/more/private.bmp", "red")
    assert "give its folder again" in format_1.ingest(code=1)
    assert format_1.execute_sql("select count(*) from images") == [(13,)]


def test_format_1_finds_its_relocated_directory(tmp_path):
    db = Db(shutil.copy(FIXTURES / "format-1.db", tmp_path / "old.db"))
    rows = db.execute_sql("select id, path from images")
    db.ingest()
    db.ingest(DEMO_IMAGES, "--limit", 0)
    assert db.execute_sql("select id, path from images where id <= 13") == rows
    assert db.execute_sql("select count(*) from images where path like '%/%'") == [(0,)]


MIGRATION_ERROR = "must be migrated: run `datasette colorhist ingest`"


@pytest.mark.parametrize(
    "query",
    [
        {},
        {"like": 3},
        {"color": "red"},
        {"sketch": "1x1:red"},
        {"like": 3, "method": "intersect"},
    ],
)
def test_format_1_search_raises_the_migration_error(format_1, query):
    with pytest.raises(ColorhistError, match=MIGRATION_ERROR):
        Collection(format_1.path, "images").search(**query)


@pytest.mark.parametrize("column", ["swatches", "layout"])
def test_format_1_descriptor_search_raises_the_migration_error(format_1, tmp_path, column):
    current = Db(shutil.copy(FIXTURES / "format-2.db", tmp_path / "current.db"))
    [(descriptor,)] = current.execute_sql(f"select {column} from images_colorhist limit 1")
    with pytest.raises(ColorhistError, match=MIGRATION_ERROR):
        Collection(format_1.path, "images").search(descriptor)


@pytest.mark.parametrize(
    "suffix", ["", ".json?_like=1", "/overview.json", "/duplicates", "/why/2?_like=1"]
)
async def test_format_1_routes_return_the_migration_error(format_1, suffix):
    response = await get_with_redirects(serve(format_1.path), f"/old/images/-/colorhist{suffix}")
    assert response.status_code == 400
    assert MIGRATION_ERROR in response.text


async def test_format_1_table_page_still_works(format_1):
    response = await get_with_redirects(serve(format_1.path), "/old/images")
    assert response.status_code == 200
    assert "chelsea.jpg" in response.text


async def test_it_is_served_with_its_thumbnails(path):
    datasette = serve(path)
    for table, key in [("images", "1"), ("scans", "a,1")]:
        body = (
            await get_with_redirects(datasette, f"/old/{table}/-/colorhist.json", _like=key)
        ).json()
        thumbnail = await get_with_redirects(
            datasette, body["results"][0]["thumbnail"].partition("localhost")[2]
        )
        assert thumbnail.headers["content-type"] == "image/jpeg"
