"""Create tables of images, and query SQL for a scalar."""

import sqlite3

import pytest

from datasette_colorhist import Collection
from datasette_colorhist.time_limit import apply_time_limit
from support.images import create_temporary_directory, encode_pixels


def add_images(db, images, **options):
    """Ingest arrays as new rows of `images`. Their ids follow in order, and so do their serials."""
    directory = create_temporary_directory()
    db.execute("create table if not exists images (id integer primary key, path text, shelf)")
    first = db.execute("select coalesce(max(id), 0) + 1 from images").fetchone()[0]
    rows = []
    for key, pixels in enumerate(images, first):
        (directory / f"{key}.png").write_bytes(encode_pixels(pixels))
        rows.append({"id": key, "path": f"{directory.name}/{key}.png", "shelf": key % 7})
    db["images"].insert_all(rows)
    Collection(db, "images").ingest(path_column="path", root=directory.parent, workers=1, **options)


def query_scalar(db, expression, *parameters):
    return db.execute(f"select {expression}", parameters).fetchone()[0]


def query_error_message(db, expression, *parameters):
    """Return the error message of a served function. Fail on an unhandled exception."""
    with pytest.raises(sqlite3.OperationalError) as caught, apply_time_limit(db.conn, 600_000):
        query_scalar(db, expression, *parameters)
    assert "user-defined" not in str(caught.value)
    return str(caught.value)
