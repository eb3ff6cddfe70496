"""What `drop`, a fruitless first ingest and an unfinished run leave in the database."""

import sqlite3
from contextlib import closing

import pytest
from support.commands import add_table, write_file
from support.serving import serve

from datasette_colorhist import Collection, ColorhistError


def read_schema(db):
    return db.execute_sql("select name, sql from sqlite_master order by name")


@pytest.mark.parametrize("journal_mode", ["delete", "wal"])
def test_drop_erases_the_thumbnails_and_the_last_one_erases_the_registry(db, journal_mode):
    with closing(sqlite3.connect(db.path)) as server:
        server.execute(f"pragma journal_mode = {journal_mode}").fetchall()
        for table in "first", "second":
            add_table(db.path, table)
        server.execute("select * from first").fetchall()
        thumbnails = db.execute_sql("select thumbnail from first_colorhist_thumbs")
        db.drop("first")
        assert db.read_counts() == (3, 0, 0, 0)
        db.drop("second")
        content = b"".join(path.read_bytes() for path in db.path.parent.iterdir())
    assert [jpeg for (jpeg,) in thumbnails if jpeg in content] == []
    assert b"colorhist" not in content
    assert [name for name, _ in read_schema(db)] == ["first", "second"]


def test_drop_overwrites_what_it_cannot_vacuum(db, directory):
    db.ingest(directory)
    db.execute_sql("create table notes (text)")
    thumbnails = db.execute_sql("select thumbnail from images_colorhist_thumbs")
    assert "returns the space" in db.drop("images")
    assert [jpeg for (jpeg,) in thumbnails if jpeg in db.path.read_bytes()] == []
    tables = db.execute_sql("select name from sqlite_master where type = 'table' order by 1")
    assert tables == [("images",), ("notes",), ("sqlite_sequence",)]


def test_a_first_ingest_that_indexes_nothing_leaves_nothing(db, tmp_path):
    write_file(tmp_path, "broken/a.jpg", b"x")
    assert "a.jpg: not an image" in db.ingest(tmp_path / "broken", "--silent", code=1)
    assert not db.path.exists()
    db.create_table("(id integer primary key, file)", (1, "nowhere.jpg"))
    (tmp_path / "empty").mkdir()
    schema = read_schema(db)
    assert "file not found" in db.ingest("--table", "t", "--path-column", "file", code=1)
    db.ingest(tmp_path / "broken", code=1)
    assert "nothing was saved" in db.ingest(tmp_path / "empty")
    assert read_schema(db) == schema
    assert not db.settings_file.exists()


@pytest.mark.parametrize(
    "change, options",
    [
        (["--grid", "4x4"], {"method": "colorwise"}),
        (["--hist", "lch:4x4x4"], {"method": "intersect", "hist": "lch:4x4x4"}),
    ],
)
async def test_a_search_by_an_unfinished_descriptor_is_refused(db, directory, change, options):
    db.ingest(directory)
    db.ingest(*change, "--limit", 2)
    collection, client = Collection(db.path), serve(db.path).client
    assert db.read_counts() == (2, 1, 0, 0)
    with pytest.raises(ColorhistError, match="unfinished: run `datasette colorhist ingest`"):
        collection.search(like=1, **options)
    parameters = {f"_{name}": value for name, value in {"like": 1, **options}.items()}
    for suffix in "", ".json", ".csv":
        response = await client.get(f"/data/images/-/colorhist{suffix}", params=parameters)
        assert (response.status_code, "is unfinished" in response.text) == (400, True)
    assert len(collection.search(like=1)) == 2
    db.ingest()
    assert collection.search(directory / "sub/c.jpg", **options)[0].key == 3


async def test_a_hot_journal_is_explained_and_the_cure_works(db, directory, tmp_path):
    db.ingest(directory)
    client = serve(db.path).client
    assert (await client.get("/data/images/-/colorhist")).status_code == 200
    # The files of a transaction that has spilled its cache are those that a killed writer leaves.
    with closing(sqlite3.connect(db.path)) as writer:
        writer.execute("pragma cache_size = 1")
        writer.execute("update images_colorhist_thumbs set thumbnail = zeroblob(200000)")
        files = {path: path.read_bytes() for path in (db.path, tmp_path / "data.db-journal")}
    for path, content in files.items():
        path.write_bytes(content)
    for path in "", ".json", "/overview", "/thumbnail/1":
        response = await client.get(f"/data/images/-/colorhist{path}")
        assert (response.status_code, "colorhist status" in response.text) == (503, True), path
    with pytest.raises(sqlite3.OperationalError, match="colorhist status"):
        await serve(db.path).get_database("data").execute("select * from sqlite_master")
    assert db.read_counts() == (3, 0, 0, 0)
    assert (await client.get("/data/images/-/colorhist")).status_code == 200


@pytest.mark.parametrize("thumbnail_size", [0, 64])
def test_an_unreachable_original_does_not_block_a_new_descriptor(db, tmp_path, thumbnail_size):
    write_file(tmp_path, "disk/a.bmp", "red")
    write_file(tmp_path, "drive/b.bmp", "blue")
    db.ingest(tmp_path / "disk", tmp_path / "drive", "--thumbnail-size", thumbnail_size)
    (tmp_path / "drive").rename(tmp_path / "unplugged")
    output = db.ingest("--grid", "4x4", "--hist", "lch:4x4x4")
    assert "1 have an estimate of the new --grid or --hist" in output
    for options in {"method": "colorwise"}, {"method": "intersect", "hist": "lch:4x4x4"}:
        hits = Collection(db.path).search(tmp_path / "unplugged/b.bmp", **options)
        assert (hits[0].key, hits[0].score) == (2, pytest.approx(1, abs=0.02))
    assert "1 could not be reached" in db.ingest()
    (tmp_path / "unplugged").rename(tmp_path / "drive")
    assert "1 indexed, 1 unchanged" in db.ingest()
    assert db.read_counts() == (2, 0, 0, 0)
