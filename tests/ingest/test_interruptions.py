import subprocess
import sys
from contextlib import closing
from functools import partial

import pytest
from sqlite_utils import Database
from support.commands import write_file
from support.worker_faults import crash_on_files, patch_workers

from datasette_colorhist.ingest.options import Options
from datasette_colorhist.ingest.report import Report
from datasette_colorhist.ingest.run import ingest_tables

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="uses process groups and resource limits"
)
IMAGE_COUNT = 150

# Runs ingest, and injects a fault while it writes the 60th image.
SCRIPT = """
import os, resource, signal, sys
# A shell starts background jobs with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
from datasette_colorhist.cli.ingest import ingest
from datasette_colorhist.ingest import workers
from datasette_colorhist.store import writing

workers.BATCH_SECONDS = 0.001
insert = writing.insert_row

def insert_with_fault(conn, table, row):
    insert(conn, table, row)
    if row["id"] == 60:
        {}

writing.insert_row = insert_with_fault
ingest(sys.argv[1:])
"""


@pytest.fixture
def directory(tmp_path):
    for number in range(IMAGE_COUNT):
        write_file(tmp_path, f"photos/{number:03}.bmp", (number, 0, 0))
    return tmp_path / "photos"


@pytest.mark.parametrize(
    "fault, code, message",
    [
        ("os.killpg(0, signal.SIGINT)", 130, "Interrupted"),
        ("os.kill(os.getpid(), signal.SIGKILL)", -9, ""),
        (
            "resource.setrlimit(resource.RLIMIT_FSIZE, [os.path.getsize(sys.argv[1])] * 2)",
            1,
            "disk",
        ),
    ],
    ids=["ctrl-c", "kill", "full disk"],
)
def test_an_interrupted_run_is_resumed(db, directory, fault, code, message):
    # The pipes close only once the workers have ended too.
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT.format(fault), db.path, directory, "--workers", "2"],
        capture_output=True,
        text=True,
        start_new_session=True,
        timeout=120,
    )
    assert result.returncode == code
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    indexed_count, pending_count, *_ = db.read_counts()
    assert 0 < indexed_count < IMAGE_COUNT
    assert db.execute_sql("pragma integrity_check") == [("ok",)]
    assert db.execute_sql("select count(*) from images_colorhist_thumbs") == [(indexed_count,)]
    assert f"{pending_count} indexed, {indexed_count} unchanged" in db.ingest()


def test_a_second_ingest_of_a_table_is_refused(db, directory, tmp_path):
    error_outputs = []

    def run_other_commands(line):
        error_outputs.extend([db.ingest("--grid", "4x4", code=1), db.drop("images", code=1)])
        db.ingest(directory / "000.bmp", "--table", "other")

    db.ingest(directory, "--limit", 0)
    with closing(Database(db.path)) as first:
        ingest_tables(first, "images", Options(limit=1), Report(note=run_other_commands))
    assert len(error_outputs) == 4
    assert all("another ingest of 'images' is running" in output for output in error_outputs)
    assert list(tmp_path.glob("*.lock")) == []


def test_rows_with_another_grid_are_pending_and_reindexed(db, directory):
    db.ingest(directory, "--limit", 3)
    db.execute_sql("update colorhist_tables set grid = '4x4'")
    assert db.read_counts() == (0, IMAGE_COUNT, 0, 0)
    db.ingest()
    assert db.execute_sql("select distinct length(blocks) from images_colorhist") == [
        (12 + 3 * 16 + 4,)
    ]
    assert db.read_counts() == (IMAGE_COUNT, 0, 0, 0)


def test_a_crash_fails_only_the_image_that_caused_it(db, directory, monkeypatch):
    with monkeypatch.context() as patch:
        patch_workers(patch, partial(crash_on_files, "007.bmp", "100.bmp"))
        assert "007.bmp: the decoder crashed" in db.ingest(directory)
    assert db.execute_sql("select id from images_colorhist_errors") == [(8,), (101,)]
    ids = db.execute_sql("select id from images_colorhist order by _serial")
    assert ids == sorted(ids)
    assert f"2 indexed, {IMAGE_COUNT - 2} unchanged" in db.ingest()
