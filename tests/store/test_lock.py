"""The ingest lock. `tests/ingest/test_interruptions.py` covers other processes."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from datasette_colorhist import ColorhistError
from datasette_colorhist.store.local import acquire_ingest_lock


def test_the_lock_refuses_a_second_thread_and_leaves_no_file(tmp_path):
    path = tmp_path / "photos.db"

    def acquire_and_release(table):
        with closing(sqlite3.connect(path)) as conn, acquire_ingest_lock(conn, table):
            pass

    with closing(sqlite3.connect(path)) as conn, ThreadPoolExecutor(1) as pool:
        with acquire_ingest_lock(conn, "images"):
            for _ in range(2):
                with pytest.raises(ColorhistError, match="another ingest of 'IMAGES' is running"):
                    pool.submit(acquire_and_release, "IMAGES").result()
            pool.submit(acquire_and_release, "scans").result()
        pool.submit(acquire_and_release, "images").result()
    assert list(tmp_path.iterdir()) == [path]
