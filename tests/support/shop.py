"""The shop that the tests of the page and the API search."""

import re
from contextlib import closing, contextmanager

import numpy as np
from sqlite_utils import Database

from datasette_colorhist import Collection
from datasette_colorhist.store.sql import fetch_rows
from support.commands import write_file
from support.images import (
    create_solid_pixels,
    create_temporary_directory,
    encode_pixels,
    generate_patchwork,
)

PAGE = "/shop/photos/-/colorhist"
API = f"{PAGE}.json"
PHOTOS = 30
RED, BLUE, SAND = (200, 30, 30), (40, 90, 210), (215, 175, 125)


def _generate_images():
    random = np.random.default_rng(5)
    beach = np.concatenate(
        [create_solid_pixels(BLUE, (12, 32)), create_solid_pixels(SAND, (12, 32))]
    )
    first = [
        create_solid_pixels(RED),
        create_solid_pixels((205, 35, 30)),
        create_solid_pixels(BLUE),
        beach,
        beach[::-1],
        create_solid_pixels(SAND),
    ]
    arrays = first + [generate_patchwork(random) for _ in range(PHOTOS - len(first))]
    return {number: encode_pixels(array) for number, array in enumerate(arrays, 1)}


# 1 and 2 are red, 3 is blue, 4 is blue over sand, 5 is sand over blue and 6 is sand.
IMAGES = _generate_images()


def ingest_table(db, table, keys, source="path", kind="path", thumbnails=True, **options):
    """Index a table whose source is a blob, or a path that ends in `N.png` for one of PICTURES."""
    root = create_temporary_directory()
    if kind == "path":
        for (cell,) in fetch_rows(db.conn, t"select {source:name} from {table:table}"):
            write_file(root, cell, IMAGES[int(re.search(r"(\d+)\.png", cell)[1])])
    options |= {f"{kind}_column": source, "root": root if kind == "path" else None}
    Collection(db, table).ingest(key=keys, thumbnail_size=256 * thumbnails, workers=1, **options)


@contextmanager
def open_database(path):
    with closing(Database(path)) as db:
        yield db


def make_shop(directory):
    """`photos` is indexed. Photos 1 and 2 are of product 1, 3 and 4 of product 2, and so on."""
    with open_database(directory / "shop.db") as db:
        db["products"].insert_all(
            ({"id": number, "in_stock": number % 3 != 0} for number in range(1, PHOTOS // 2 + 1)),
            pk="id",
        )
        db["photos"].insert_all(
            (
                {
                    "id": number,
                    "title": f"{'Odd' if number % 2 else 'Even'} photo {number}",
                    "year": 1900 + number,
                    "product": (number + 1) // 2,
                    "path": f"{number}.png",
                }
                for number in IMAGES
            ),
            pk="id",
        )
        db["tag_names"].insert_all([{"name": "sale"}, {"name": "new"}], pk="name")
        db["tags"].insert_all(
            [{"photo": 3, "tag": "sale"}, {"photo": 20, "tag": "sale"}, {"photo": 4, "tag": "new"}],
            foreign_keys=[("photo", "photos", "id"), ("tag", "tag_names", "name")],
        )
    with open_database(directory / "shop.db") as db:
        db["photos"].enable_fts(["title"])
        ingest_table(db, "photos", ["id"])
    return directory / "shop.db"
