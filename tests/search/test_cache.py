"""The indexes that ingest stores in the database."""

import json
import shutil
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from datasette.utils import tilde_encode
from PIL import Image
from sqlite_utils import Database
from support.commands import Db, execute_script, write_file
from support.images import encode_pixels
from support.serving import get, get_json_keys, serve

from datasette_colorhist import Collection, ColorhistError
from datasette_colorhist.indexes import segments
from datasette_colorhist.search import cache
from datasette_colorhist.search.methods.auto import SignatureBuilder
from datasette_colorhist.store import cache as stored
from datasette_colorhist.store import schema
from datasette_colorhist.store.store import Store

ROWS = 40
CACHE = "images_colorhist_cache"
RANGES = f"select distinct first_serial, last_serial from {CACHE} order by 1"
AUTO = "name like 'signatures %'"


def generate_image(seed):
    colors = np.random.default_rng(seed).integers(0, 256, (3, 3, 3), np.uint8)
    return encode_pixels(Image.fromarray(colors).resize((48, 48), Image.Resampling.BICUBIC), "PNG")


SEARCHES = [
    {"like": 3},
    {"image": generate_image(5)},
    {"sketch": "2x1:blue,green"},
    {"color": "red"},
    {"color": "teal:50,#d4a017:30,white:20"},
    {"like": 3, "method": "palette"},
    {"has_color": "green"},
    {"order": "hue"},
    {"order": "-colorfulness"},
    {"main_color": "green"},
    {"image": generate_image(5), "method": "copy"},
]


@pytest.fixture(scope="module", autouse=True)
def small_sizes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "MIN_TABLE_ROWS", 20)
        patch.setattr(cache, "MIN_NEW_ROWS", 3)
        patch.setattr(segments, "SEGMENT_ROWS", 16)
        patch.setattr(segments, "BATCH_ROWS", 4)
        patch.setattr(stored, "PART_BYTES", 2048)
        yield


def add_rows(db, seeds):
    for seed in seeds:
        db.execute_sql("insert into images values (?, ?)", seed, generate_image(seed))
    return db.ingest("--table", "images", "--blob-column", "image", "--workers", 1)


def make_database(path, first_seed=1):
    db = Db(path)
    db.execute_sql("create table images (id integer primary key, image blob)")
    add_rows(db, range(first_seed, first_seed + ROWS))
    return db


@pytest.fixture(scope="module")
def original(tmp_path_factory, small_sizes):
    return make_database(tmp_path_factory.mktemp("cache") / "data.db").path


@pytest.fixture
def db(original, tmp_path):
    return Db(Path(shutil.copy(original, tmp_path)))


@pytest.fixture
def read(monkeypatch):
    """The serials of the rows that are read to build indexes."""
    serials, read_column = set(), Store.read_descriptors

    def record_serials(*arguments):
        batch = read_column(*arguments)
        serials.update(serial for serial, _ in batch)
        return batch

    monkeypatch.setattr(Store, "read_descriptors", record_serials)
    return serials


def run_searches(path, table="images"):
    """As a process that has just started finds them."""
    segments.clear_indexes()
    found = (Collection(path, table).search(**search, k=60) for search in SEARCHES)
    return [[(hit.key, hit.score) for hit in hits] for hits in found]


def run_uncached_searches(db):
    plain = shutil.copy(db.path, db.path.with_name("plain.db"))
    execute_script(plain, f"drop table {CACHE}")
    return run_searches(plain)


def list_serials_read(db, read):
    """By searches that give the same results as without the cache."""
    expected = run_uncached_searches(db)
    read.clear()
    assert run_searches(db.path) == expected
    return set(read)


def test_searches_read_no_rows_and_give_the_same_results(db, read):
    assert db.execute_sql(RANGES) == [(1, 16), (17, 32), (33, 40)]
    assert list_serials_read(db, read) == set()
    assert all(run_searches(db.path))


@pytest.mark.asyncio
async def test_an_immutable_file_is_served_from_its_cache(db, read):
    site = serve(immutables=[str(db.path)])
    assert len(get_json_keys(await get(site, "/data/images/-/colorhist.json?_like=3"))) == 20
    assert not read


def test_a_run_with_nothing_to_do_writes_nothing(db, read):
    before = db.path.read_bytes()
    db.ingest()
    assert not read
    assert db.path.read_bytes() == before


def test_a_few_new_rows_are_left_to_be_read_and_more_are_stored(db, read):
    add_rows(db, [41, 42])
    assert not read
    assert list_serials_read(db, read) == {41, 42}
    read.clear()
    add_rows(db, [43])
    assert read == {41, 42, 43}
    assert list_serials_read(db, read) == set()


def test_small_segments_are_merged(db, read):
    for first in range(41, 62, 3):
        add_rows(db, range(first, first + 3))
    assert len(db.execute_sql(RANGES)) <= 6
    assert list_serials_read(db, read) == set()


def test_the_cache_outlasts_the_steps_that_the_lineage_keeps(db, read, monkeypatch):
    monkeypatch.setattr(schema, "LINEAGE_LENGTH", 2)
    for seed in (41, 42, 43):
        add_rows(db, [seed])
    assert read == {41, 42, 43}


@pytest.mark.parametrize("table", ["images", "images_colorhist"])
def test_nothing_of_a_deleted_picture_stays_in_the_file(db, read, table):
    [(signature,)] = db.execute_sql("select signature from images_colorhist where id = 20")
    sample = signature[12:76]
    assert db.execute_sql(f"select 1 from {CACHE} where instr(content, ?)", sample)
    script = f"delete from {table} where id = 20; delete from images where id = 20"
    execute_script(db.path, f"pragma secure_delete = on; {script}")
    assert list_serials_read(db, read) == set()
    db.ingest()
    assert sample not in db.path.read_bytes()
    assert len(read) == 15
    assert list_serials_read(db, read) == set()


def test_a_table_that_has_become_small_has_no_cache(db):
    db.execute_sql("delete from images where id > 19")
    db.ingest()
    assert db.execute_sql("select name from sqlite_master where name like '%cache%'") == []


SWAP = "signature = (select signature from images_colorhist where id = 3)"
STALE = {
    "updated": f"update images_colorhist set {SWAP} where id = 9",
    "replaced": f"""create temp table r as select * from images_colorhist where id = 9;
        update r set {SWAP}; replace into images_colorhist select * from r""",
    "renumbered": "update images_colorhist set _serial = 50 where id = 9",
    "unwatched": f"""drop trigger images_colorhist_edited;
        update images_colorhist set {SWAP} where id = 9""",
}


@pytest.mark.parametrize("script", STALE.values(), ids=STALE)
def test_rows_that_were_edited_by_hand_are_read_until_ingest_runs(db, read, script):
    execute_script(db.path, script)
    assert len(list_serials_read(db, read)) == ROWS
    db.ingest()
    assert list_serials_read(db, read) == set()


def test_the_cache_of_another_database_is_ignored(db, read, tmp_path):
    other = make_database(tmp_path / "other.db", first_seed=100)
    copy = f"delete from {CACHE}; insert into {CACHE} select * from other.{CACHE}"
    execute_script(db.path, f"attach '{other.path}' as other; {copy}")
    assert len(list_serials_read(db, read)) == ROWS


def test_another_layout_is_ignored_and_replaced(db, read, monkeypatch):
    parts = db.execute_sql(f"select count(*) from {CACHE}")
    monkeypatch.setattr(SignatureBuilder, "cache_name", "signatures 1000")
    assert len(list_serials_read(db, read)) == ROWS
    db.ingest()
    assert list_serials_read(db, read) == set()
    assert db.execute_sql(f"select count(*) from {CACHE}") == parts


@pytest.mark.parametrize(
    "damage",
    [
        "update {} set content = zeroblob(length(content)) where {} and part = 3",
        "update {} set content = substr(content, 2) where {} and part = 2",
        "update {} set content = 7 where {} and part = 0",
        "update {} set content = cast(x'ff00' as text) where {} and part = 1",
        "update {} set last_serial = 31 where {}",
        "update {} set first_serial = 'one' where {}",
        "delete from {} where {} and part = 0",
        "delete from {} where {} and part = 2",
        "delete from {} where {} and part > 2",
    ],
)
def test_only_the_rows_of_a_damaged_entry_are_read_and_ingest_mends_it(db, read, damage):
    parts = db.execute_sql(f"select count(*) from {CACHE}")
    db.execute_sql(damage.format(CACHE, f"{AUTO} and first_serial = 17"))
    assert list_serials_read(db, read) == set(range(17, 33))
    db.ingest()
    assert list_serials_read(db, read) == set()
    assert db.execute_sql(f"select count(*) from {CACHE}") == parts


@pytest.mark.parametrize(
    "header",
    [
        [],
        {},
        {"serials": {"descr": "|O", "fortran_order": False, "shape": [2]}},
        {"serials": {"descr": "<i8", "fortran_order": False, "shape": [2**55]}},
    ],
)
def test_an_entry_with_a_true_checksum_and_the_wrong_arrays_is_ignored(db, read, header):
    where = f"where {AUTO} and first_serial = 1 and part = 0"
    [entry] = db.execute_sql(f"select name, first_serial, last_serial from {CACHE} {where}")
    content = json.dumps(header).encode()
    checksum = zlib.crc32(json.dumps(entry).encode() + content)
    db.execute_sql(f"update {CACHE} set content = ?, _running_crc = ? {where}", content, checksum)
    assert list_serials_read(db, read) == set(range(1, 17))


def test_an_interrupted_write_leaves_whole_entries_only(db, read):
    db.execute_sql(f"delete from {CACHE}")
    db.execute_sql(
        f"create trigger stop before insert on {CACHE} when new.first_serial = 17 and new.part = 2 "
        "begin select raise(fail, 'interrupted'); end"
    )
    with closing(Database(db.path)) as database, pytest.raises(sqlite3.IntegrityError):
        cache.update_cache(database, "images")
    assert db.execute_sql(RANGES) == [(1, 16)]
    list_serials_read(db, read)
    db.execute_sql("drop trigger stop")
    db.ingest()
    assert list_serials_read(db, read) == set()


def test_a_damaged_row_is_reported_and_does_not_stop_ingest(db):
    db.execute_sql("update images_colorhist set signature = x'00' where _serial = 9")
    assert "damaged where _serial = 9" in add_rows(db, [41])
    assert db.read_counts()[0] == ROWS + 1
    with pytest.raises(ColorhistError, match="damaged where _serial = 9"):
        run_searches(db.path)


def test_a_dropped_cache_is_built_again_from_python(db, read):
    db.execute_sql(f"drop table {CACHE}")
    Collection(db.path).ingest(silent=True)
    assert list_serials_read(db, read) == set()


def test_a_users_table_of_that_name_is_left_alone(db):
    expected = run_searches(db.path)
    execute_script(db.path, f"drop table {CACHE}; create table {CACHE} as select 'mine' as note")
    assert "which is taken by a table that colorhist did not create" in db.ingest()
    assert run_searches(db.path) == expected
    db.drop("images")
    assert db.execute_sql(f"select * from {CACHE}") == [("mine",)]


def test_drop_removes_the_cache(db):
    db.drop("images")
    assert (
        db.execute_sql("select name from sqlite_master where name like 'images_colorhist%'") == []
    )


def test_the_cache_follows_a_renamed_table(tmp_path, read):
    for seed in range(20):
        write_file(tmp_path, f"photos/{seed}.png", generate_image(seed))
    db = Db(tmp_path / "data.db")
    db.ingest(tmp_path / "photos")
    expected = run_searches(db.path)
    db.execute_sql("alter table images rename to photos")
    read.clear()
    db.ingest()
    assert run_searches(db.path, "photos") == expected
    assert not read
    assert (
        db.execute_sql("select name from sqlite_master where name like 'images_colorhist%'") == []
    )


@pytest.mark.asyncio
async def test_datasette_hides_the_cache_and_shows_none_of_its_rows(db):
    site = serve(db.path)
    listing = await get(site, f"/data/{CACHE}.json?_shape=array")
    assert (listing.status_code, listing.json()) == (200, [])
    assert CACHE in await site.get_database("data").hidden_table_names()
    [key] = db.execute_sql(f"select name, first_serial, last_serial, part from {CACHE} limit 1")
    row = f"/data/{CACHE}/{','.join(tilde_encode(str(part)) for part in key)}"
    for path in (row, f"{row}.json", f"{row}.blob?_blob_column=content"):
        assert (await get(site, path)).status_code == 404


def test_arrays_of_any_type_and_order_are_read_as_they_were_written(db):
    records = np.frombuffer(bytes(range(70)), [("a", "u1", (2, 2)), ("b", [("c", "<u2", 5)])])
    table = np.arange(6000, dtype=np.float32).reshape(60, 100)
    arrays = {
        "records": records,
        "transposed": table.T,
        "strided": table.T[::2, 1:],
        "empty": np.empty((0, 3)),
    }
    entry = stored.Entry("test", 1, 2)
    with closing(Database(db.path)) as database:
        store = Store.open(database.conn, "images")
        stored.write_arrays(store, entry, arrays)
        restored = stored.read_arrays(store, entry)
    assert restored["transposed"].flags.f_contiguous
    for name, array in arrays.items():
        np.testing.assert_array_equal(restored[name], array, strict=True)
