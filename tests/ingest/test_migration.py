"""Ingest gives the rows of format 1 the new descriptors, and loses nothing on the way."""

import json
import shutil
from contextlib import closing
from functools import partial

import pytest
from PIL import Image, ImageOps
from sqlite_utils import Database
from support.commands import Db, write_file
from support.image_site import serve_image_site
from support.images import DEMO_IMAGES, ROOT

from datasette_colorhist import Collection, ColorhistError
from datasette_colorhist.ingest import workers
from datasette_colorhist.ingest.migrate import descriptors

UNCHANGED_COLUMNS = "id, _source, hsv, rgb, lab, lab_2x16x16, blocks, thumbnail"
MIGRATED_COLUMNS = (
    "id, subject, signature, swatches, layout, palette, color_name, hue, lightness, colorfulness"
)


@pytest.fixture
def db(tmp_path):
    """Its table `images` has 12 images, whose directory is not on this machine."""
    return Db(shutil.copy(ROOT / "tests/fixtures/format-1.db", tmp_path / "old.db"))


@pytest.fixture
def originals(db, tmp_path):
    for (name,) in db.execute_sql("select name from images"):
        content = b"" if name == "empty.jpg" else (DEMO_IMAGES / name).read_bytes()
        write_file(tmp_path / "pictures", name, content)
    return tmp_path / "pictures"


def read_columns(db, columns):
    joined = "images_colorhist left join images_colorhist_thumbs using (id)"
    return db.execute_sql(f"select {columns} from {joined} order by id")


def search_keys(db, table="images", **query):
    with closing(Database(db.path)) as database:
        return sorted(hit.key for hit in Collection(database, table).search(k=50, **query))


def test_migration_from_originals_equals_a_fresh_ingest(db, originals, tmp_path):
    unchanged_values = read_columns(db, UNCHANGED_COLUMNS)
    assert db.read_status()[0]["needs_migration"]
    assert "0 indexed, 12 unchanged, 12 migrated" in db.ingest(originals)
    fresh = Db(tmp_path / "fresh.db")
    fresh.ingest(originals)
    assert (read_columns(db, UNCHANGED_COLUMNS), read_columns(db, MIGRATED_COLUMNS)) == (
        unchanged_values,
        read_columns(fresh, MIGRATED_COLUMNS),
    )
    assert "needs_migration" not in db.read_status()[0]
    before = db.path.read_bytes()
    db.ingest(originals)
    assert db.path.read_bytes() == before


@pytest.mark.parametrize("has_thumbnails", [True, False])
def test_migration_without_originals_approximates_a_fresh_ingest(
    db, originals, tmp_path, has_thumbnails
):
    if not has_thumbnails:
        db.execute_sql("delete from images_colorhist_thumbs")
    unchanged_values = read_columns(db, UNCHANGED_COLUMNS)
    output = db.ingest("--table", "images")
    assert "12 migrated" in output
    assert ("12 had neither" in output) != has_thumbnails
    assert read_columns(db, UNCHANGED_COLUMNS) == unchanged_values
    fresh = Db(tmp_path / "fresh.db")
    fresh.ingest(originals)
    assert read_columns(db, "lightness") == [
        pytest.approx(r, abs=0.15) for r in read_columns(fresh, "lightness")
    ]
    assert len(search_keys(db, like=3, method="layout")) == 11


@pytest.mark.parametrize("has_originals", [True, False])
def test_copies_can_be_found_once_it_is_migrated(db, originals, has_originals):
    table = Collection(db.path, "images")
    [(name, *size)] = db.execute_sql("select name, width, height, bytes from images where id = 9")
    upload = ImageOps.mirror(Image.open(originals / name).convert("L"))
    for needs_keypoints in table.duplicates, partial(table.search, upload, method="copy"):
        with pytest.raises(ColorhistError, match="must be migrated"):
            needs_keypoints()
    db.ingest("--table", "images", *[originals] * has_originals)
    assert table.duplicates() == []
    assert [hit.key for hit in table.search(upload, method="copy")] == [9]
    sizes = db.execute_sql("select _width, _height, _bytes from images_colorhist where id = 9")
    assert sizes == [tuple(size) if has_originals else (None, None, None)]


def test_searches_are_refused_until_every_row_is_migrated(db, originals, monkeypatch):
    expected_keys = [key for (key,) in read_columns(db, "id") if key != 3]
    write = descriptors.write_migrated

    def write_and_interrupt(store, rows):
        write(store, rows[:3])
        raise KeyboardInterrupt

    assert "2 migrated" in db.ingest(originals, "--limit", 2)
    with monkeypatch.context() as patch:
        patch.setattr(workers, "BATCH_SECONDS", 60)
        patch.setattr(descriptors, "write_migrated", write_and_interrupt)
        db.ingest(originals, code=130)
    assert len(expected_keys) == 11
    with pytest.raises(ColorhistError, match="must be migrated"):
        search_keys(db, like=3, method="intersect")
    assert "7 migrated" in db.ingest(originals)
    assert search_keys(db, like=3, method="palette") == expected_keys


def test_only_urls_without_a_thumbnail_are_fetched_again(db):
    with serve_image_site() as site:
        site.answers["/chelsea.jpg"] = [(200, {}, (DEMO_IMAGES / "chelsea.jpg").read_bytes())]
        db.execute_sql("update images set path = ? || path", f"{site.url}/")
        for side in "images_colorhist", "images_colorhist_errors":
            db.execute_sql(f"update {side} set _source = ? || _source", f"{site.url}/")
        settings = json.dumps({"thumbnail_size": 0})
        as_urls = "update colorhist_tables set source_kind = 'url', created = 0, settings = ?"
        db.execute_sql(f"{as_urls} where created", settings)
        db.execute_sql("delete from images_colorhist_thumbs where id in (1, 3)")
        output = db.ingest("--table", "images")
    assert "12 migrated" in output
    assert "1 had neither" in output
    assert sorted(path for path, _ in site.requests) == ["/chelsea.jpg", "/met-435570.jpg"]


@pytest.mark.parametrize("name", ["hue", "Layout", "swatches", "color_name"])
def test_a_key_with_the_name_of_a_new_column(db, name):
    for table in "scans", "scans_colorhist", "scans_colorhist_thumbs", "scans_colorhist_errors":
        db.execute_sql(f"alter table {table} rename column book to {name}")
    keys = json.dumps([name, "page"])
    db.execute_sql("update colorhist_tables set key_columns = ? where name = 'scans'", keys)
    others = [["a", 2], ["b", 1], ["b", 2]]
    assert "0 indexed, 4 unchanged, 4 migrated" in db.ingest("--table", "scans")
    assert search_keys(db, "scans", like=("a", 1), method="palette") == others
    assert len(db.execute_sql(f"select key_{name} from scans_colorhist_thumbs")) == 4


def test_a_corrupt_row_without_an_image_does_not_block_migration(db):
    db.execute_sql("delete from images_colorhist_thumbs where id = 1")
    db.execute_sql("update images_colorhist set subject = x'00' where id = 1")
    assert "11 migrated" in db.ingest("--table", "images")
    assert "needs_migration" not in db.read_status()[0]


def test_the_cache_is_built_once_every_row_has_migrated(db, originals, cache_for_any_table):
    assert "could not be stored" not in db.ingest(originals, "--limit", 5)
    assert db.execute_sql("select name from sqlite_master where name like '%cache%'") == []
    db.ingest(originals)
    serials = db.execute_sql("select min(_serial), max(_serial) from images_colorhist")
    cached = "select distinct first_serial, last_serial from images_colorhist_cache"
    assert db.execute_sql(cached) == serials


@pytest.mark.parametrize("setting", ["root", "base"])
@pytest.mark.parametrize("has_indexed_files", [True, False])
def test_a_path_column_is_trusted_only_where_its_indexed_files_are(
    db, originals, tmp_path, setting, has_indexed_files
):
    directory = originals if has_indexed_files else tmp_path / "private"
    write_file(directory, "extra.bmp", "red")
    settings = json.dumps({setting: str(directory)})
    db.execute_sql("update colorhist_tables set created = 0, settings = ? where created", settings)
    db.execute_sql("insert into images (id, path) values (99, 'extra.bmp')")
    assert "12 migrated" in db.ingest("--table", "images", code=int(not has_indexed_files))
    assert bool(db.execute_sql("select 1 from images_colorhist where id = 99")) == has_indexed_files


def test_directories_are_verified_where_the_root_has_moved_to(db, originals, tmp_path):
    write_file(tmp_path, "private/secret.bmp", "red")
    settings = json.dumps({"root": str(tmp_path / "old/photos"), "folders": [".", "../private"]})
    db.execute_sql(
        "update colorhist_tables set settings = json_patch(settings, ?) where created", settings
    )
    assert "12 migrated" in db.ingest(originals)
    assert "0 indexed" in db.ingest("--table", "images")
    assert db.execute_sql("select path from images where name = 'secret.bmp'") == []
