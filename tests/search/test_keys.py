"""Searching tables with every kind of key, without reading the table once for each hit."""

import json

import numpy as np
import pytest
from support.images import encode_pixels, generate_patchwork
from support.sql import query_scalar

from datasette_colorhist import Collection
from datasette_colorhist.errors import NotFoundError
from datasette_colorhist.search.pipeline import search
from datasette_colorhist.search.query import Like, Query
from datasette_colorhist.store.record import compute_digest
from datasette_colorhist.store.store import Store

ROWS = 150
# The columns of `base`, the view on it that is indexed, the kind of source and the key.
TABLES = {
    "integer": ("id integer primary key, image, shelf", None, "path", ("id",)),
    "text": ("id text primary key, image, shelf", None, "path", ("id",)),
    "nocase": ("id text primary key collate nocase, image, shelf", None, "path", ("id",)),
    "nocase index": (
        "id text, image, shelf, primary key (id collate nocase)",
        None,
        "path",
        ("id",),
    ),
    "untyped": ("id primary key, image, shelf", None, "path", ("id",)),
    "compound": ("id, image, shelf, primary key (shelf, id)", None, "path", ("shelf", "id")),
    "no index": ("id int, image, shelf", None, "path", ("id",)),
    "compound, no index": ("id text, image, shelf int", None, "path", ("shelf", "id")),
    "keyless paths": ("id, image text, shelf", None, "path", ("image",)),
    "keyless blobs": ("id, image, shelf", None, "blob", ()),
    "view": ("id integer primary key, image, shelf", "*", "path", ("id",)),
    "computed key": ("id integer primary key, image, shelf", "id + 0 id, image", "path", ("id",)),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder of pictures, no two of the same length."""
    directory, generator = tmp_path_factory.mktemp("keys"), np.random.default_rng(3)
    for n in range(ROWS):
        (directory / f"{n}.bmp").write_bytes(
            encode_pixels(generate_patchwork(generator, (8, 8)), "BMP") + bytes(n)
        )
    return directory


def ingest_table(db, files, name, rows=ROWS):
    """Make and index one of `TABLES`. Gives its name, and its keys in the order of indexing."""
    columns, view, kind, key_columns = TABLES[name]
    db.execute(f"create table base ({columns})")
    for n in range(rows):
        image = (files / f"{n}.bmp").read_bytes() if kind == "blob" else f"{n}.bmp"
        db.execute("insert into base values (?, ?, ?)", [n, image, n % 7])
    if view:
        db.execute(f"create view seen as select {view} from base")
    table, root = "seen" if view else "base", files if kind == "path" else None
    options = {f"{kind}_column": "image", "key": key_columns, "root": root, "thumbnail_size": 0}
    Collection(db, table).ingest(workers=1, **options)
    keys = ", ".join(key_columns) or "sha256"
    return table, db.execute(f"select {keys} from {table}_colorhist order by _serial").fetchall()


@pytest.mark.parametrize("name", TABLES)
def test_the_answer_is_the_scans_and_the_work_is_linear(db, files, name):
    table, keys = ingest_table(db, files, name)
    histograms = [
        blob for (blob,) in db.execute(f"select hsv from {table}_colorhist order by _serial")
    ]
    scores = [query_scalar(db, "hist_intersect(?, ?)", histograms[0], blob) for blob in histograms]
    expected = sorted(zip(keys[1:], scores[1:], strict=True), key=lambda hit: -hit[1])

    thousands_of_steps = []
    db.conn.set_progress_handler(lambda: thousands_of_steps.append(1), 1000)
    hits = search(
        Store.open(db.conn, table),
        Query(
            Like((keys[0],)),
            {"method": "intersect"},
            75,
        ),
    ).hits
    assert [(hit.key, hit.score) for hit in hits] == expected[:75]
    assert 1000 * len(thousands_of_steps) < 100 * ROWS


def test_few_blobs_are_read_for_their_digest(db, files):
    table, keys = ingest_table(db, files, "keyless blobs")
    read = []
    db.conn.create_function(
        "colorhist_digest", 1, lambda blob: read.append(1) or compute_digest(blob)
    )
    search(
        Store.open(db.conn, table),
        Query(
            Like((keys[0],)),
            {"method": "intersect"},
            5,
        ),
    )
    assert 5 < len(read) < 30


@pytest.mark.parametrize("name", ["integer", "text"])
def test_a_key_may_be_written_as_a_number_or_as_text(db, files, name):
    ingest_table(db, files, name, 5)
    options = json.dumps({"method": "intersect", "keys": [1, 2, "3"]})
    hits = json.loads(query_scalar(db, "colorhist_like('base', 1, 5, ?)", options))
    assert {int(hit["key"]) for hit in hits} == {2, 3}


@pytest.mark.parametrize("key", ["[" * 5000 + "1", "9" * 5000, "1e999", "07"], ids=len)
def test_text_that_is_nearly_a_number_is_no_row(db, files, key):
    ingest_table(db, files, "untyped", 9)
    images = Collection(db, "base")
    assert images.search(like="7")
    with pytest.raises(NotFoundError):
        images.search(like=key)


@pytest.mark.parametrize("name", ["integer", "text", "compound"])
def test_keys_may_come_from_numpy(db, files, name):
    images = Collection(db, ingest_table(db, files, name, 9)[0])
    keys = [hit.key for hit in images.search(k=2)]
    array = np.array(keys, object if name == "compound" else None)
    assert images.search(like=array[0]) == images.search(like=keys[0])
    assert images.search(like=array) == images.search(like=list(array)) == images.search(like=keys)
    assert [hit.key for hit in images.search(keys=list(array))] == keys
