import json
import os
import sqlite3
from contextlib import closing, suppress

import pytest
import sqlite_utils
from support.commands import encode_color_image, write_file

from datasette_colorhist import Collection, ColorhistError
from datasette_colorhist.ingest import indexer, workers
from datasette_colorhist.ingest.originals import map_originals
from datasette_colorhist.store import worklist
from datasette_colorhist.store.record import TableRecord, compute_digest
from datasette_colorhist.store.schema import save_record
from datasette_colorhist.store.sources import BlobSource
from datasette_colorhist.store.store import Store

RED, BLUE, BLACK = map(encode_color_image, ["red", "blue", "black"])
OUTSIDE = "the path leads outside the table's folders: --allow-folder DIR admits another"


def read_colors(db, key="id", table="t"):
    return dict(db.execute_sql(f"select {key}, main_color from {table}_colorhist"))


def test_a_registry_that_claims_a_users_table_adds_no_rows_to_it(db, directory):
    db.create_table("(id integer primary key, path text)", (1, "a.bmp"))
    db.ingest("--table", "t", "--path-column", "path", "--root", directory)
    settings = json.dumps({"root": str(directory), "folders": ["."]})
    db.execute_sql("update colorhist_tables set created = 1, settings = ?", settings)
    with suppress(ColorhistError):
        Collection(db.path, "t").ingest(silent=True)
    assert db.execute_sql("select * from t") == [(1, "a.bmp")]


def test_blobs_are_indexed_without_changing_the_table(db):
    rows = [(1, RED), (2, None), (3, b""), (4, "text"), (5, b"junk")]
    db.create_table("(id integer primary key, data blob)", *rows)
    schema = "select * from sqlite_master where tbl_name = 't'"
    before = db.execute_sql(schema)
    assert "blobs in column data" in db.ingest("--table", "T")
    assert (read_colors(db), db.read_counts()) == ({1: "red"}, (1, 0, 2, 2))
    db.execute_sql("update t set data = ? where id = 1", BLUE)
    assert db.read_counts() == (0, 1, 2, 2)
    assert "1 indexed, 2 failed earlier" in db.ingest()
    assert read_colors(db) == {1: "blue"}
    db.drop("t")
    assert (db.execute_sql(schema), db.execute_sql("select * from t")) == (
        before,
        [(1, BLUE), *rows[1:]],
    )


@pytest.mark.parametrize("table_options", ["", "without rowid"])
def test_compound_keys_and_names_that_need_quoting(db, table_options):
    name = '"my ""é"".t`"'
    columns = "lab text, [a b] int, [x.y] blob, primary key (lab, [a b])"
    db.execute_sql(f"create table {name} ({columns}) {table_options}")
    db.execute_sql(f"insert into {name} values ('k', 1, ?), ('k', 2, ?)", RED, BLUE)
    db.ingest("--table", 'my "é".t`', "--blob-column", "X.Y")
    stored = db.execute_sql('select key_lab, [a b], main_color from [my "é".t`_colorhist]')
    assert stored == [("k", 1, "red"), ("k", 2, "blue")]
    assert "2 unchanged" in db.ingest()


@pytest.mark.parametrize("source_kind", ["blob", "path"])
def test_key_columns_can_have_the_names_of_worklist_columns(db, tmp_path, source_kind):
    columns = ["number", "k0", "source", "digest", "row_id", "need", "old_stamp"]
    path = write_file(tmp_path, "red.bmp", RED)
    key = ", ".join(columns)
    row = [*range(7, 7 + len(columns)), RED if source_kind == "blob" else path.name]
    db.create_table(f"({key}, data, primary key ({key}))", row)
    options = ["--root", tmp_path] if source_kind == "path" else []
    assert "1 indexed" in db.ingest("--table", "t", f"--{source_kind}-column", "data", *options)
    assert "1 unchanged" in db.ingest()
    db.execute_sql("update t set number = 2")
    db.ingest()
    assert read_colors(db, "number") == {2: "red"}


@pytest.mark.parametrize("table", ["t", "v"])
def test_blobs_without_a_key_are_keyed_by_digest(db, table):
    db.create_table("(data)", [BLACK], [RED], [BLUE], [RED])
    db.execute_sql("create view v as select * from t")
    assert "3 indexed" in db.ingest("--table", table)
    db.execute_sql("delete from t where data = ?", BLACK)
    db.execute_sql("vacuum")
    assert "0 indexed, 2 unchanged, 1 pruned" in db.ingest()
    assert read_colors(db, "sha256", table) == {
        compute_digest(RED): "red",
        compute_digest(BLUE): "blue",
    }
    assert db.read_counts() == (3, 0, 0, 0)


def test_null_and_repeated_keys(db):
    db.create_table("(code text, data blob)", ("a", RED), ("a", BLUE), (None, BLACK), ("b", BLACK))
    output = db.ingest("--table", "t", "--key", "code")
    assert "Skipped 1 whose key" in output
    assert f"sqlite-utils create-index {db.path} t code" in output
    db.execute_sql("update t set rowid = 9 where data = ?", RED)
    db.execute_sql("create index by_code on t (code)")
    output = db.ingest()
    assert "0 indexed" in output
    assert "create-index" not in output
    assert (read_colors(db, "code"), db.read_counts()) == ({"a": "red", "b": "black"}, (2, 1, 0, 1))


def test_a_key_that_changes_its_type_keeps_its_descriptors(db):
    db.create_table("(id text, data blob)", ("1", RED), ("2", BLUE))
    db.ingest("--table", "t", "--key", "id")
    with closing(sqlite_utils.Database(db.path)) as other:
        other["t"].transform(types={"id": int}, pk="id")
    assert "0 indexed, 2 unchanged" in db.ingest("--prune")
    assert (read_colors(db), db.read_counts()) == ({1: "red", 2: "blue"}, (2, 0, 0, 0))


def test_relative_paths_resolve_from_another_working_directory(db, tmp_path, monkeypatch):
    monkeypatch.chdir(write_file(tmp_path, "shop/a.bmp", RED).parent)
    db.create_table("(file text)", ["a.bmp"], [" a.bmp\n"], ["b.bmp"], ["  "], ["a.bmp"])
    db.execute_sql("insert into t values (cast(x'ff' as text))")
    db.ingest("--table", "t", "--path-column", "file")
    assert db.execute_sql("select distinct reason from t_colorhist_errors") == [("file not found",)]
    db.execute_sql("delete from t where rowid = 6")
    assert db.read_counts() == (3, 0, 1, 1)
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path, "shop/b.bmp", BLUE)
    assert "1 indexed, 2 unchanged" in db.ingest()


def test_paths_resolve_in_either_unicode_normalization(db, tmp_path):
    write_file(tmp_path, "caf\xe9.bmp", RED)
    write_file(tmp_path, "the\u0301.bmp", BLUE)
    db.create_table("(id integer primary key, file)", (1, "cafe\u0301.bmp"), (2, "th\xe9.bmp"))
    db.ingest("--table", "t", "--path-column", "file")
    assert read_colors(db) == {1: "red", 2: "blue"}


def test_no_path_leaves_the_root(db, tmp_path):
    root = write_file(tmp_path, "root/a.bmp", RED).parent
    secret = write_file(tmp_path, "root-secret/b.bmp", BLUE)
    (root / "link.bmp").symlink_to(secret)
    os.mkfifo(root / "pipe")
    paths = ["a.bmp", str(root / "a.bmp"), "../root-secret/b.bmp", str(secret), "link.bmp", "pipe"]
    db.create_table("(id integer primary key, file)", *enumerate([*paths, "a\0b"]))
    db.ingest("--table", "t", "--path-column", "file", "--root", root, code=1)
    assert read_colors(db) == {0: "red", 1: "red"}
    assert [reason for (reason,) in db.execute_sql("select reason from t_colorhist_errors")] == [
        *[OUTSIDE] * 3,
        "not a regular file",
        "file not found",
    ]


def test_only_the_initial_directories_are_trusted(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path, "uploads/a.bmp", RED)
    db.create_table("(id integer primary key, file)", (1, "uploads/a.bmp"), (2, "n/a"), (3, "none"))
    db.ingest("--table", "t", "--path-column", "file")
    secret = write_file(tmp_path, "private/b.bmp", BLUE)
    write_file(tmp_path, "uploads/new/c.bmp", BLACK)
    (tmp_path / "uploads/link.bmp").symlink_to(secret)
    paths = ["uploads/new/c.bmp", str(secret), "uploads/../private/b.bmp", "uploads/link.bmp"]
    db.execute_sql("delete from t where id > 1")
    for path in paths:
        db.execute_sql("insert into t (file) values (?)", path)
    assert db.ingest("--table", "t", "--path-column", "file", code=1).count(OUTSIDE) == 3
    assert "3 failed because their directory or host is not allowed" in db.ingest(
        "--silent", code=1
    )
    assert read_colors(db) == {1: "red", 2: "black"}
    assert "3 indexed" in db.ingest("--allow-folder", "private")
    assert str(tmp_path).encode() not in db.path.read_bytes().replace(bytes(secret), b"")


def test_a_table_that_began_empty_trusts_no_directory(db, tmp_path):
    db.create_table("(id integer primary key, file)")
    db.ingest("--table", "t", "--path-column", "file")
    db.execute_sql("insert into t values (1, ?)", str(write_file(tmp_path, "a.bmp", RED)))
    assert OUTSIDE in db.ingest("--table", "t", "--path-column", "file", code=1)


def test_pruned_rows_leave_no_data_in_the_file(db):
    db.create_table(
        "(id integer primary key, public, data)", (1, 1, RED), (2, 1, BLUE), (3, 1, b"junk")
    )
    db.execute_sql("create view v as select * from t where public")
    db.ingest("--table", "v", "--key", "id")
    [(thumbnail,)] = db.execute_sql("select thumbnail from v_colorhist_thumbs where id = 2")
    db.execute_sql("update t set public = id = 1")
    assert "2 pruned" in db.ingest()
    assert (
        db.execute_sql("select id from v_colorhist_thumbs union all select id from v_colorhist")
        == [(1,)] * 2
    )
    assert db.execute_sql("select * from v_colorhist_errors") == []
    assert thumbnail not in db.path.read_bytes()


def test_an_empty_table_keeps_its_index_until_it_is_pruned(db):
    db.create_table("(id integer primary key, data)", (1, RED))
    db.ingest("--table", "t")
    db.execute_sql("delete from t")
    db.ingest()
    assert read_colors(db) == {1: "red"}
    db.ingest("--prune")
    assert read_colors(db) == {}


def test_a_renamed_image_column_is_explained_and_costs_no_decoding(db, tmp_path):
    db.create_table("(id integer primary key, file)", (1, str(write_file(tmp_path, "a.bmp", RED))))
    db.ingest("--table", "t")
    db.execute_sql("alter table t rename column file to photo")
    assert "--path-column" in db.ingest(code=1)
    assert "--path-column" in db.read_status()[0]["error"]
    with closing(sqlite3.connect(db.path)) as conn, pytest.raises(ValueError, match="'file'"):
        Store.open(conn, "t")
    assert "0 indexed, 1 unchanged" in db.ingest("--table", "t", "--path-column", "photo")


def test_a_wrong_root_is_rejected_for_absolute_paths(db, tmp_path):
    db.create_table(
        "(id integer primary key, file)", (1, str(write_file(tmp_path, "photos/a.bmp", RED)))
    )
    db.ingest("--table", "t")
    assert "not below" in db.ingest(
        "--root", write_file(tmp_path, "other/b.bmp", BLUE).parent, code=1
    )
    assert "1 unchanged" in db.ingest("--root", tmp_path / "photos")


def test_an_edited_path_never_keeps_the_old_colours(db, tmp_path):
    write_file(tmp_path, "a.bmp", RED)
    db.create_table("(id integer primary key, file)", (1, "a.bmp"), (2, "a.bmp"), (3, "a.bmp"))
    db.ingest("--table", "t")
    write_file(tmp_path, "b.bmp", BLUE)
    db.execute_sql("update t set file = iif(id = 1, 'b.bmp', 'gone.bmp') where id < 3")
    assert db.read_counts() == (1, 2, 0, 0)
    db.execute_sql("delete from t where id = 3")
    db.ingest()
    assert read_colors(db) == {1: "blue"}


def test_the_blob_column_of_insert_files_is_detected(db, tmp_path):
    db.create_table(
        "(path text primary key, content blob)", (str(write_file(tmp_path, "a.bmp", RED)), RED)
    )
    assert "blobs in column content" in db.ingest("--table", "t")


@pytest.mark.parametrize(
    "definition, arguments, message",
    [
        ("(a, b)", [], "--blob-column a or --blob-column b"),
        ("(a, b)", ["--blob-column", "c"], "no column 'c'"),
        ("(a, b)", ["--blob-column", "a", "--key", "rowid"], "no column 'rowid'"),
        ("(a primary key, b)", ["--blob-column", "b"], "JSON and URLs cannot carry"),
        ("(a, b)", ["--blob-column", "a", "--hist", "lab:99x99x99"], "32,768"),
        ("(a, b)", ["--blob-column", "a", "--iiif"], "for a column of URLs"),
    ],
)
def test_invalid_options_change_nothing(db, definition, arguments, message):
    db.create_table(definition, (RED, BLUE))
    before = db.path.read_bytes()
    assert message in db.ingest("--table", "t", *arguments, code=1)
    assert db.path.read_bytes() == before


def test_a_table_with_the_name_of_a_side_table_is_safe(db):
    db.create_table("(data)", [RED])
    db.execute_sql("create table t_colorhist_thumbs as select 1")
    before = db.path.read_bytes()
    assert "rename that table" in db.ingest("--table", "t", code=1)
    assert db.path.read_bytes() == before
    assert "not indexed" in db.drop("t", code=1)
    assert db.execute_sql("select * from t_colorhist_thumbs") == [(1,)]


def test_a_table_with_the_name_of_the_registry_is_safe(db):
    db.create_table("(id integer primary key, content)", (1, encode_color_image("red")))
    db.execute_sql("create table colorhist_tables (mine)")
    assert "did not create" in db.ingest("--table", "t", code=1)
    assert db.execute_sql("select count(*) from sqlite_master") == [(2,)]


def test_a_table_that_is_gone_can_still_be_dropped(db):
    db.create_table("(data)", [RED])
    db.ingest("--table", "t")
    db.execute_sql("drop table t")
    assert "is gone" in db.read_status()[0]["error"]
    db.drop("t")
    assert db.read_status() == []


def test_a_write_ahead_log_ends_empty(db):
    db.create_table("(data)", [RED])
    with closing(sqlite_utils.Database(db.path)) as reader:
        reader.enable_wal()
        assert reader["t"].count == 1
        db.ingest("--table", "t")
        assert db.path.with_name("data.db-wal").stat().st_size == 0
        assert reader.journal_mode == "wal"


def get_first_pixel(pixels):
    return pixels.rgb[0, 0].tolist()


def test_originals_are_read_without_writing(db):
    db.create_table("(id integer primary key, data)", (1, RED), (2, BLUE), (3, b"junk"))
    db.ingest("--table", "t")
    before = db.path.read_bytes()
    with closing(sqlite_utils.Database(db.path)) as reader:
        reader.execute("pragma query_only = true")
        store = Store.open(reader.conn, "t")
        results = dict(map_originals(store, get_first_pixel, keys={(2,), (3,)}))
    assert "not an image" in results.pop((3,)).reason
    assert results == {(2,): [0, 0, 255]}
    assert db.path.read_bytes() == before


def test_a_limit_on_views_of_blobs_in_a_write_ahead_log(db):
    db.create_table("(id, data)", (1, RED), (2, BLUE), (3, BLACK))
    db.execute_sql("pragma journal_mode = wal")
    for view in "v", "w":
        db.execute_sql(f"create view {view} as select * from t")
        db.ingest("--table", view, "--key", "id", "--limit", 1)
    assert db.ingest("--limit", 1).count("1 indexed, 1 unchanged, 1 left") == 2


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_others_may_write_while_a_view_of_blobs_is_read(db, monkeypatch, journal):
    db.create_table(
        "(id, data)", *((number, encode_color_image((number, 0, 0))) for number in range(120))
    )
    db.execute_sql("create view v as select * from t")
    db.execute_sql("create table visits (page)")
    db.execute_sql(f"pragma journal_mode = {journal}")
    write = indexer.write_outcomes

    def write_after_other_writer(*arguments):
        db.execute_sql("insert into visits values (1)")
        write(*arguments)

    monkeypatch.setattr(indexer, "write_outcomes", write_after_other_writer)
    monkeypatch.setattr(workers, "BATCH_SECONDS", 0.001)
    monkeypatch.setattr(worklist, "MAX_BLOB_BATCH_BYTES", 9000)
    assert "120 indexed" in db.ingest("--table", "v", "--key", "id")


def test_the_first_run_waits_for_the_write_lock(db):
    db.create_table("(data)", [RED])
    with (
        closing(sqlite_utils.Database(db.path)) as database,
        closing(sqlite3.connect(db.path)) as app,
    ):
        app.execute("insert into t values (?)", [BLUE])
        # SQLite waits only for a lock that is asked for at the start of a transaction.
        database.conn.set_trace_callback(lambda sql: sql == "begin immediate" and app.commit())
        save_record(Store(database.conn, TableRecord("t", BlobSource("data"), ())))
    assert db.read_counts() == (0, 2, 0, 0)


def test_no_command_is_suggested_that_a_virtual_table_would_refuse(db, tmp_path):
    db.execute_sql("create virtual table t using fts5(file)")
    db.execute_sql("insert into t values (?)", str(write_file(tmp_path, "a.bmp", RED)))
    output = db.ingest("--table", "t")
    assert "1 indexed" in output
    assert "create-index" not in output


def test_a_table_of_objects_points_to_the_table_of_their_images(db):
    db.create_table("(id integer primary key, object_url)", (1, "https://example.org/art/search/1"))
    assert "--url-column object_url" not in db.ingest("--table", "t", code=1)
    db.execute_sql("create table media (id integer primary key, object references t, file)")
    db.execute_sql("insert into media values (1, 1, 'https://example.org/iiif/2/a/info.json')")
    assert "give --table media --url-column file" in db.ingest("--table", "t", code=1)
