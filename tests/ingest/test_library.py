"""Ingest as a program calls it."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from sqlite_utils import Database
from support.commands import encode_color_image, write_file

from datasette_colorhist.errors import ColorhistError
from datasette_colorhist.ingest.options import Options
from datasette_colorhist.ingest.report import Report
from datasette_colorhist.ingest.run import ingest_tables

UNGUARDED_SCRIPT = """
from sqlite_utils import Database
import multiprocessing, sys, threading
from datasette_colorhist.ingest.options import Options
from datasette_colorhist.ingest.run import ingest_tables

def reject_fork(event, arguments):
    assert event != "os.fork"

sys.addaudithook(reject_fork)
print(ingest_tables(Database(memory=True), None, Options.from_keywords(paths="photos"))["images"])
assert multiprocessing.get_start_method(allow_none=True) is None
assert threading.active_count() == 1
"""


def ingest(db, table=None, **keywords):
    return ingest_tables(db, table, Options.from_keywords(workers=1, **keywords))


def test_an_in_memory_database_keeps_its_local_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_file(tmp_path, "photos/a.bmp", "red")
    with closing(Database(memory=True)) as db:
        assert ingest(db, paths="~/photos", hist="lch:4x4x4")["images"].indexed == 1
        write_file(tmp_path, "photos/b.bmp", b"junk")
        failures = []
        summaries = ingest_tables(db, None, Options(), Report(failure=failures.append))
    assert str(summaries["images"]) == "0 indexed, 1 unchanged, 1 failed"
    assert [line.partition(":")[0] for line in failures] == ["b.bmp"]


def test_the_callers_connection_is_restored(tmp_path):
    with closing(sqlite3.connect(tmp_path / "data.db")) as conn:
        conn.execute("create table t (id integer primary key, data)")
        conn.execute("insert into t values (1, ?)", [encode_color_image("red")])
        db = Database(conn)
        conn.row_factory = as_dict = lambda cursor, row: {"row": row}
        assert ingest(db, "t")["t"].indexed == 1
        assert (conn.row_factory, conn.text_factory, conn.in_transaction) == (as_dict, str, True)
        assert conn.execute("select name from sqlite_temp_master").fetchall() == []


def test_ingest_needs_no_main_guard_and_does_not_fork_the_caller(tmp_path):
    write_file(tmp_path, "photos/a.bmp", "red")
    script = write_file(tmp_path, "script.py", UNGUARDED_SCRIPT.encode())
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("1 indexed\n", "")


@pytest.mark.parametrize(
    "keywords, message",
    [
        ({"purne": True}, "no option 'purne'"),
        ({"paths": ["nowhere"]}, "'nowhere' does not exist"),
        ({"paths": ""}, "does not exist"),
        ({"root": __file__}, "--root: .* is not a folder"),
        ({"limit": "5"}, "--limit must be a whole number"),
        ({"thumbnail_size": 2049}, "from 0 to 2048"),
        ({"prune": "no"}, "--prune must be 1 or 0"),
        ({"header": {"Key": "a\nb"}}, "Name: value"),
        ({"paths": ".", "url_column": "a"}, "one source"),
    ],
)
def test_invalid_keywords_are_named_in_the_error(keywords, message):
    with pytest.raises(ColorhistError, match=message):
        Options.from_keywords(**keywords)


def test_workers_import_nothing_from_the_working_directory(directory, tmp_path):
    (tmp_path / "signal.py").write_text("raise SystemExit('imported signal.py')")
    # As for the `datasette` command, `sys.path` has the script's directory but not the working one.
    script = directory / "script.py"
    script.write_text(
        "from datasette_colorhist import Collection\n"
        "print(Collection('data.db', 'images').ingest('photos').indexed)"
    )
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("3\n", "")
