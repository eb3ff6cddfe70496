"""A file whose row the user deleted stays out, and so does the image of a deleted file."""

import json
import os
import shutil

import pytest
from support.commands import write_file
from support.images import DEMO_IMAGES
from support.serving import serve

from datasette_colorhist import Collection


@pytest.fixture
def withdrawn(db, directory):
    """The path of a file whose row was deleted, which no ingest has seen yet."""
    db.ingest(directory)
    db.execute_sql("delete from images where path = 'a.bmp'")
    return directory / "a.bmp"


def list_paths(db):
    return [path for (path,) in db.execute_sql("select path from images order by path")]


def test_a_deleted_row_stays_out_whatever_happens_to_its_file(db, directory, withdrawn):
    renamed = directory / "sub/renamed.bmp"
    for change in (
        lambda: None,
        lambda: os.utime(withdrawn, (1, 1)),
        lambda: write_file(directory, "a.bmp", "darkred"),
        lambda: withdrawn.rename(renamed),
        lambda: renamed.rename(directory.parent / "away.bmp"),
        lambda: (directory.parent / "away.bmp").rename(renamed),
        lambda: write_file(directory, "sub/renamed.bmp", "pink"),
        lambda: db.drop("images"),
        db.settings_file.unlink,
    ):
        change()
        output = db.ingest(directory, "--prune")
        assert list_paths(db) == ["sub/b.BMP", "sub/c.jpg"]
        assert ("Left out 1 whose rows you deleted" in output) == (
            withdrawn.exists() or renamed.exists()
        )
    before = db.path.read_bytes()
    db.ingest()
    assert db.path.read_bytes() == before
    assert b"renamed" not in before
    assert b"a.bmp" not in before


def test_a_row_deleted_before_a_drop_or_before_it_was_indexed_stays_out(db, directory):
    db.ingest(directory, "--limit", 1)
    db.execute_sql("delete from images where id != 2")
    db.drop("images")
    assert "1 indexed, 2 withheld" in db.ingest(directory)


def test_withheld_files_are_listed_and_restored(db, directory, withdrawn):
    db.execute_sql("delete from images")
    assert "  a.bmp\n  sub/b.BMP\n  sub/c.jpg\n" in db.ingest("--list-withheld")
    assert db.read_status()[0]["withheld"] == 3
    assert "matches no withheld file" in db.ingest("--restore", "z.bmp", code=1)
    assert "1 indexed, 2 withheld, 1 restored" in db.ingest("--restore", withdrawn)
    assert Collection(db.path).ingest(restore="*.jpg").withheld == ["sub/b.BMP"]
    db.ingest("--restore", "sub")
    assert " withheld" not in db.ingest()
    assert db.read_counts() == (3, 0, 0, 0)


def test_other_rows_keep_their_files_when_names_are_swapped(db, directory, withdrawn):
    withdrawn.rename(directory / "x")
    (directory / "sub/b.BMP").rename(withdrawn)
    (directory / "x").rename(directory / "sub/b.BMP")
    db.ingest()
    assert db.read_colors() == {"a.bmp": "blue", "sub/c.jpg": "yellow"}
    (directory / "sub/b.BMP").replace(directory / "sub/c.jpg")
    db.ingest()
    assert db.read_colors() == {"a.bmp": "blue"}


def test_an_identical_file_keeps_its_row_and_does_not_move_to_the_withheld_one(db, directory):
    shutil.copy2(directory / "a.bmp", directory / "copy.bmp")
    db.ingest(directory)
    db.execute_sql("delete from images where path = 'copy.bmp'")
    (directory / "a.bmp").rename(directory / "z.bmp")
    assert "1 moved" in db.ingest()
    assert "z.bmp" in db.read_colors()
    (directory / "z.bmp").unlink()
    db.ingest()
    assert "red" not in db.read_colors().values()


def test_the_path_of_a_withheld_file_is_free_once_it_is_deleted(db, directory, withdrawn):
    directory.rename(directory.with_name("unplugged"))
    db.ingest()
    directory.with_name("unplugged").rename(directory)
    write_file(directory, "a.bmp", "darkred")
    assert "1 withheld" in db.ingest()
    withdrawn.unlink()
    db.ingest()
    write_file(directory, "a.bmp", "black")
    assert "1 indexed" in db.ingest()


@pytest.fixture(params=["directory", "column"])
def indexed(request, db, directory):
    """A table `images` of either source, whose row 1 has a caption and an edited tag."""
    if request.param == "column":
        db.execute_sql("create table images (id integer primary key, path text)")
        db.execute_sql("insert into images (path) values ('a.bmp'), ('sub/b.BMP'), ('sub/c.jpg')")
        db.ingest("--table", "images", "--path-column", "path", "--root", directory)
    else:
        db.ingest(directory)
    db.execute_sql("alter table images add column caption")
    db.execute_sql("update images set caption = 'A barn' where id = 1")
    db.execute_sql("update images_colorhist set main_color = 'brown' where id = 1")
    return db


async def test_a_deleted_file_leaves_every_page_and_returns_with_its_tags(indexed, directory):
    db, client = indexed, serve(indexed.path).client
    [(thumbnail,)] = db.execute_sql("select thumbnail from images_colorhist_thumbs where id = 1")

    async def search_keys():
        response = await client.get("/data/images/-/colorhist.json")
        return sorted(result["key"] for result in response.json()["results"])

    assert await search_keys() == [1, 2, 3]
    (directory / "a.bmp").rename(directory.parent / "a.bmp")
    assert "2 unchanged, 1 kept without a file" in db.ingest()
    assert "2 unchanged, 1 kept without a file" in db.ingest()
    assert await search_keys() == [2, 3]
    assert thumbnail not in db.path.read_bytes()
    for path in "/-/colorhist/thumbnail/1", "_colorhist/1", "_colorhist_pending/1":
        assert (await client.get(f"/data/images{path}")).status_code == 404
    assert "thumbnail/1" not in (await client.get("/data/images")).text
    assert (await client.get("/data/images_colorhist_pending.json")).json()["rows"] == []
    (directory.parent / "a.bmp").rename(directory / "a.bmp")
    assert "1 indexed, 2 unchanged" in db.ingest()
    assert await search_keys() == [1, 2, 3]
    assert db.execute_sql(
        "select caption, main_color from images join images_colorhist using (id) where id = 1"
    ) == [("A barn", "brown")]


def test_a_deleted_directory_leaves_and_an_unplugged_drive_stays(indexed, directory):
    directory.rename(directory.with_name("unplugged"))
    assert "3 missing" in indexed.ingest()
    write_file(directory, ".DS_Store", b"")
    assert "3 missing" in indexed.ingest()
    shutil.copytree(directory.with_name("unplugged"), directory, dirs_exist_ok=True)
    shutil.rmtree(directory / "sub")
    indexed.ingest()
    assert indexed.read_colors() == {"a.bmp": "brown"}


def test_an_unplugged_drive_below_the_root_stays(indexed, directory):
    [entry] = (settings := json.loads(indexed.settings_file.read_text())).values()
    entry["settings"]["mounts"] = [str(directory / "sub")]
    indexed.settings_file.write_text(json.dumps(settings))
    shutil.rmtree(directory / "sub")
    (directory / "sub").mkdir()
    assert "2 missing" in indexed.ingest()


def test_the_copy_of_a_deleted_file_is_not_redundant(db, tmp_path):
    for name in "a.jpg", "b.jpg", "c.jpg":
        write_file(tmp_path, f"photos/{name}", (DEMO_IMAGES / "coffee.jpg").read_bytes())
    db.ingest(tmp_path / "photos")
    db.execute_sql("alter table images add column caption")
    db.execute_sql("update images set caption = name")
    assert Collection(db.path).duplicates(workers=1)[0]["redundant"] == [2, 3]
    (tmp_path / "photos/a.jpg").unlink()
    db.ingest()
    sql = "select id, copy_redundant from images_colorhist_copies order by id"
    assert db.execute_sql(sql) == [(2, 0), (3, 0)]
