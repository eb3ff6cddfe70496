"""`ingest --watch`."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from queue import SimpleQueue
from threading import Event

import pytest
from sqlite_utils import Database
from support.commands import encode_color_image, write_file
from support.image_site import serve_image_site

from datasette_colorhist import Collection
from datasette_colorhist.ingest import watch
from datasette_colorhist.ingest.options import Options
from datasette_colorhist.ingest.report import Report


@pytest.fixture
def start_watcher(db, monkeypatch):
    """Watches `db` on another thread. Yields a function that waits for a message."""
    monkeypatch.setattr(watch, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(watch, "RETRY_SECONDS", 0.05)
    lines, stop = SimpleQueue(), Event()

    def run(table, options):
        with closing(Database(db.path)) as database:
            report = Report(lines.put, lines.put, lines.put)
            watch.ingest_and_watch(database, table, options, report, stop)

    def wait_for(message):
        while message not in lines.get(timeout=60):
            pass

    @contextmanager
    def start(table=None, **keywords):
        with ThreadPoolExecutor(1) as thread:
            future = thread.submit(run, table, Options.from_keywords(workers=1, **keywords))
            try:
                wait_for("Watching")
                yield wait_for
            finally:
                stop.set()
                future.result()

    return start


def test_new_files_and_rows_are_indexed_in_every_table(db, directory, start_watcher):
    db.ingest(directory)
    db.create_table("(id integer primary key, image)", (1, encode_color_image("red")))
    db.ingest("--table", "t")
    with start_watcher() as wait_for:
        write_file(directory, "sub/new/d.bmp", "green")
        wait_for("images: 1 indexed")
        db.execute_sql("insert into t values (2, ?)", encode_color_image("blue"))
        wait_for("t: 1 indexed")
        db.execute_sql("delete from t where id = 1")
        wait_for("1 pruned")
    assert db.read_colors()["sub/new/d.bmp"] == "green"
    assert db.execute_sql("select id, main_color from t_colorhist") == [(2, "blue")]


def test_deleted_rows_and_files_stay_out(db, directory, start_watcher):
    db.ingest(directory)
    with start_watcher() as wait_for:
        db.execute_sql("delete from images where path = 'a.bmp'")
        wait_for("1 withheld")
        (directory / "a.bmp").rename(directory / "z.bmp")
        (directory / "sub/c.jpg").unlink()
        wait_for("1 kept without a file, 1 withheld")
    assert list(db.read_colors()) == ["sub/b.BMP"]


def test_stored_groups_of_copies_are_kept_current(db, directory, start_watcher):
    db.ingest(directory)
    assert Collection(db.path).duplicates() == []
    with start_watcher() as wait_for:
        shutil.copy(directory / "a.bmp", directory / "twin.bmp")
        wait_for("images: 1 indexed")
    sql = "select path from images join images_colorhist_copies using (id) order by copy_rank"
    assert db.execute_sql(sql) == [("a.bmp",), ("twin.bmp",)]


def test_a_row_may_precede_its_file_but_not_leave_the_trusted_directories(
    db, directory, start_watcher
):
    private = write_file(directory.parent, "private/x.bmp", "red")
    db.create_table("(id integer primary key, path)", (1, str(directory / "a.bmp")))
    with start_watcher("t", path_column="path") as wait_for:
        db.execute_sql(
            "insert into t values (2, ?), (3, ?)", str(private), str(directory / "late.bmp")
        )
        wait_for("late.bmp: file not found")
        write_file(directory, "late.bmp", "blue")
        wait_for("t: 1 indexed")
    assert db.execute_sql("select id from t_colorhist order by 1") == [(1,), (3,)]


def test_a_write_does_not_retry_a_failed_url(db, start_watcher):
    with serve_image_site() as site:
        site.answers = {"/1": [(200, {}, encode_color_image("red"))], "/2": [(401, {}, b"")]}
        site.answers["/3"] = site.answers["/1"]
        db.create_table("(id integer primary key, url)", (1, f"{site.url}/1"), (2, f"{site.url}/2"))
        with start_watcher("t", url_column="url", header="X-Key: 7") as wait_for:
            db.execute_sql("insert into t values (3, ?)", f"{site.url}/3")
            wait_for("t: 1 indexed")
        requested = sorted((path, headers["X-Key"]) for path, headers in site.requests)
    assert requested == [("/1", "7"), ("/2", "7"), ("/3", "7")]


def test_credentials_do_not_go_to_the_host_of_a_table_that_is_indexed_later(db, start_watcher):
    with serve_image_site() as first_site, serve_image_site() as other:
        first_site.answers = other.answers = {
            f"/{n}": [(200, {}, encode_color_image("red"))] for n in (1, 2)
        }
        db.create_table("(id integer primary key, url)", (1, f"{first_site.url}/1"))
        db.execute_sql("create table later (id integer primary key, url)")
        db.execute_sql("insert into later values (1, ?)", f"{other.url}/1")
        db.ingest("--table", "t", "--url-column", "url")
        with start_watcher(header="X-Key: 7") as wait_for:
            db.ingest("--table", "later", "--url-column", "url", "--limit", 0)
            wait_for("later: 1 indexed")
    assert [headers.get("X-Key") for _, headers in other.requests] == [None]


def test_retry_after_from_the_first_run_is_respected(db, directory, start_watcher):
    with serve_image_site() as site:
        site.answers = {f"/{n}": [(429, {"Retry-After": "600"}, b"")] for n in range(1, 9)}
        site.answers["/0"] = [(200, {}, encode_color_image("red"))]
        db.create_table(
            "(id integer primary key, url)", *((n, f"{site.url}/{n}") for n in range(9))
        )
        db.ingest("--table", "t", "--url-column", "url", "--limit", 1)
        db.ingest(directory, "--table", "watched")
        with start_watcher() as wait_for:
            requested = len(site.requests)
            db.execute_sql("insert into t values (9, ?)", f"{site.url}/1")
            for name in "de":
                write_file(directory, f"{name}.bmp", "green")
                wait_for("watched: 1 indexed")
        assert len(site.requests) == requested


def test_a_recreated_directory_is_watched_again(db, directory, start_watcher):
    with start_watcher(paths=directory) as wait_for:
        write_file(directory, "d.bmp", "green")
        wait_for("1 indexed")
        shutil.rmtree(directory)
        for color in "black", "white", "orange":
            write_file(directory, f"{color}.bmp", color)
            wait_for("1 indexed")
    assert db.read_colors()["orange.bmp"] == "orange"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_broken_links_and_non_utf8_names_do_not_stop_the_watcher(db, directory, start_watcher):
    (directory / "dead").symlink_to("nowhere")
    (directory / "sub/loop").symlink_to("..")
    with start_watcher(paths=directory) as wait_for:
        for name in "d.bmp", os.fsdecode(b"caf\xe9.bmp"), "e.bmp":
            write_file(directory, name, "green")
            wait_for("1 indexed")
    assert db.read_colors()["caf\\xe9.bmp"] == db.read_colors()["e.bmp"] == "green"


def test_the_cache_of_search_indexes_is_kept_current(
    db, directory, start_watcher, cache_for_any_table
):
    db.ingest(directory)
    cached = "select max(last_serial) from images_colorhist_cache"
    assert db.execute_sql(cached) == [(3,)]
    with start_watcher() as wait_for:
        write_file(directory, "d.bmp", "green")
        wait_for("images: 1 indexed")
    assert db.execute_sql(cached) == [(4,)]
