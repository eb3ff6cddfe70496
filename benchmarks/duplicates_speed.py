"""How long does finding copies take, beside ingest and `auto`, and as a table grows?

    python -m benchmarks.duplicates_speed DIRECTORY...

The first figure is of real photos alone. For the others, half of them are put in a table that is
padded with synthetic rows made from the other half: each has one's signature with noise, a small
thumbnail, and keypoints that are spliced from many.
"""

import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
from PIL import ImageOps
from sqlite_utils import Database

from datasette_colorhist import Collection
from datasette_colorhist.descriptors.keypoints.codes import STORED_KEYPOINTS
from datasette_colorhist.descriptors.keypoints.stored import StoredKeypoints
from datasette_colorhist.descriptors.signature.vector import Signature
from datasette_colorhist.duplicates.records import replace_groups
from datasette_colorhist.indexes.segments import clear_indexes
from datasette_colorhist.store.schema import create_copy_table
from datasette_colorhist.store.store import Store

from .duplicates import list_photos, open_image
from .edits import encode_jpeg
from .timing import timed

BATCH = 10_000
QUERIES = 50
SYNTHETIC_SIDE = 48
# A spliced code keeps these first bytes, so that the index's buckets fill as unevenly as ever.
KEPT_BYTES = 2
SIGNATURE_NOISE = 6


def measure_seconds(work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def create_table(database: Path, paths: list[Path]) -> Collection:
    with closing(Database(database)) as db:
        db["images"].insert_all(({"id": n, "path": str(p)} for n, p in enumerate(paths)), pk="id")
    return Collection(database, "images")


class SyntheticRows:
    def __init__(self, database: Path) -> None:
        sql = (
            "select keypoints, signature, thumbnail from images_colorhist "
            "join images_colorhist_thumbs using (id) where id % 2"
        )
        with closing(sqlite3.connect(database)) as conn:
            keypoints, signatures, thumbnails = zip(*conn.execute(sql), strict=True)
        stored = [StoredKeypoints.unpack(blob).points for blob in keypoints]
        self.keypoints = np.array([points for points in stored if len(points) == STORED_KEYPOINTS])
        self.signatures = np.array([Signature.unpack(blob).values for blob in signatures])
        size = (SYNTHETIC_SIDE, SYNTHETIC_SIDE)
        self.thumbnails = [
            encode_jpeg(ImageOps.contain(open_image(thumbnail), size), 60)
            for thumbnail in thumbnails
        ]
        self.random = np.random.default_rng(0)

    def generate_rows(self, serials: range) -> list[dict]:
        random, count = self.random, len(serials)
        donors = random.integers(len(self.keypoints), size=(3, count, STORED_KEYPOINTS))
        points, *others = self.keypoints[donors, np.arange(STORED_KEYPOINTS)]
        for start, other in enumerate(others, KEPT_BYTES):
            points["code"][..., start::2] = other["code"][..., start::2]
        models = random.integers(len(self.signatures), size=count)
        noise = random.integers(
            -SIGNATURE_NOISE, SIGNATURE_NOISE + 1, (count, self.signatures.shape[1])
        )
        signatures = (self.signatures[models] + noise).clip(0, 255).astype(np.uint8)
        return [
            {
                "serial": serial,
                "keypoints": StoredKeypoints(points[n]).pack(),
                "signature": Signature(signatures[n]).pack(),
                "thumbnail": self.thumbnails[models[n]],
            }
            for n, serial in enumerate(serials)
        ]

    def pad(self, database: Path, count: int) -> None:
        """Put rows ahead of the table's own, as if their copies had been sought already."""
        with closing(Database(database)) as db:
            db.execute("pragma synchronous = off")
            with db.atomic():
                for sql in f"-_serial - {count}", "-_serial":
                    db.execute(f"update images_colorhist set _serial = {sql}")
                for start in range(1, count + 1, BATCH):
                    rows = self.generate_rows(range(start, min(start + BATCH, count + 1)))
                    for sql in (
                        "images values (:serial + 1e9, '')",
                        "images_colorhist_thumbs values (:serial + 1e9, :thumbnail)",
                        "images_colorhist (_serial, id, _source, _stamp, keypoints, signature) "
                        "values (:serial, :serial + 1e9, '', :serial, :keypoints, :signature)",
                    ):
                        db.conn.executemany(f"insert into {sql}", rows)
            store = Store.open(db.conn, "images")
            create_copy_table(store)
            replace_groups(store, [], [], count)


@click.command(help=__doc__)
@click.argument(
    "directories", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@click.option("--photos", default=5000, show_default=True)
@click.option("--sizes", default=(10_000, 100_000, 1_000_000), nargs=3, show_default=True)
def main(directories: tuple[Path, ...], photos: int, sizes: tuple[int, int, int]) -> None:
    paths = [path.resolve() for directory in directories for path in list_photos(directory)][
        :photos
    ]
    with TemporaryDirectory() as name:
        whole, half, padded = (Path(name, f"{part}.db") for part in ("whole", "half", "padded"))
        table = create_table(whole, paths)
        ingesting = measure_seconds(lambda: table.ingest(path_column="path", silent=True))
        finding = measure_seconds(lambda: table.duplicates(silent=True))
        click.echo(
            f"{len(paths):,} photos: ingest {ingesting:.1f} s, duplicates {finding:.1f} s, "
            f"{finding / ingesting:.2f}x"
        )

        synthetic, real = SyntheticRows(whole), paths[::2]
        create_table(half, real).ingest(path_column="path", silent=True)

        def pad_table(size: int) -> Collection:
            clear_indexes()
            synthetic.pad(shutil.copy(half, padded), size - len(real))
            table = Collection(padded)
            loading = measure_seconds(lambda: table.search(like=0, method="copy"))
            click.echo(f"{size:,} rows: the index loads in {loading:.1f} s")
            return table

        small, large = (
            measure_seconds(pad_table(size).duplicates) / len(real) for size in sizes[:2]
        )
        click.echo(
            f"An image takes {1000 * small:.2f} ms among {sizes[0]:,} and {1000 * large:.2f} ms "
            f"among {sizes[1]:,}, {large / small:.2f}x"
        )

        table, keys = pad_table(sizes[2]), range(0, len(real), max(len(real) // QUERIES, 1))
        uploads = [encode_jpeg(ImageOps.mirror(open_image(real[key].read_bytes()))) for key in keys]
        for kind, queries in ("like", keys), ("image", uploads):
            auto, copy = (
                timed(lambda q, m=method, k=kind: table.search(**{k: q}, method=m), list(queries))
                for method in ("auto", "copy")
            )
            click.echo(f"By {kind}: auto {auto}, copy {copy}, {copy.median / auto.median:.1f}x")
        recall = np.mean([k in (h.key for h in a) for k, a in zip(keys, copy.answers, strict=True)])
        click.echo(f"{recall:.0%} of the mirrored images found their originals")


if __name__ == "__main__":
    main()
