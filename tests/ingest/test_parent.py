"""`ingest --parent`."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from datasette_colorhist import Collection
from datasette_colorhist.store.store import Store


@pytest.fixture
def db(db, directory):
    db.ingest(directory)
    db.execute_sql("create table Objects (id integer primary key, title text)")
    db.execute_sql("alter table images add column object_id references Objects")
    return db


def read_parent(db):
    with closing(sqlite3.connect(db.path)) as conn:
        return Store.open(conn, "images").record.settings.parent


def test_the_parent_is_saved_until_cleared_and_needs_no_images(db, directory):
    shutil.rmtree(directory)
    serials = db.read_serials()
    db.ingest("--parent", "objects")
    db.ingest()
    assert (read_parent(db), db.read_serials()) == ("Objects", serials)
    Collection(db.path).ingest(parent="")
    assert read_parent(db) is None


def test_a_foreign_key_is_suggested_and_checked(db):
    assert "add --parent Objects" in db.ingest()
    before = db.path.read_bytes()
    assert "--parent 'artists'" in db.ingest("--parent", "artists", "--grid", "2x2", code=1)
    assert db.path.read_bytes() == before
    assert "--parent" not in db.ingest("--parent", "object_id")
    db.execute_sql("alter table images drop column object_id")
    assert "clear it with --parent ''" in db.ingest("--silent")
