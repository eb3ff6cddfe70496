"""Large tables for the benchmarks, made of whole photographs at the size that ingest describes.

Each of the first 100,000 rows is a photograph, recoloured and described in full. Each later row
recolours one of those again. The queries are unchanged photographs from another directory.
Databases are kept in `.bench/`: delete it when a descriptor's definition changes.
"""

import argparse
import hashlib
import io
import multiprocessing
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import count, islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from sqlite_utils import Database
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from datasette_colorhist.color.spaces import lab_to_rgb
from datasette_colorhist.descriptors.layout.colors import GRID, Layout, decode_lab
from datasette_colorhist.descriptors.registry import DescriptorConfig
from datasette_colorhist.descriptors.signature.color import compute_color_features
from datasette_colorhist.descriptors.signature.pyramid import Level
from datasette_colorhist.descriptors.signature.vector import TEXTURE, Signature
from datasette_colorhist.descriptors.swatches.swatches import Swatches
from datasette_colorhist.imaging.decode import decode
from datasette_colorhist.imaging.layers import Layers
from datasette_colorhist.imaging.pixels import Pixels
from datasette_colorhist.imaging.thumbnails import encode_thumbnail
from datasette_colorhist.search.cache import update_cache
from datasette_colorhist.store.record import TableRecord, TableSettings
from datasette_colorhist.store.schema import save_record
from datasette_colorhist.store.sources import PathSource
from datasette_colorhist.store.store import Store

CACHE = Path(".bench")
BATCH_ROWS = 1000
DESCRIBED_ROWS = 100_000
CONFIG = DescriptorConfig()
# So that no two rows have the same texture, up to this fraction is trimmed from each edge.
MAX_TRIM = 0.05
SCHEMA = """
create table products (id integer primary key, department text);
create table images (
    id integer primary key, path text, lot int, maker text, product int references products (id)
);
"""


@cache
def list_photos(directory: Path) -> list[Path]:
    paths = sorted(p for p in directory.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if not paths:
        raise SystemExit(f"{directory} has no JPEG or PNG photos")
    return paths


@cache
def load_photo(path: Path) -> tuple[Image.Image, tuple[int, int]]:
    """A photograph, and the size to which ingest would reduce it."""
    image = Image.open(path).convert("RGB")
    image.thumbnail((256, 256))
    return image, decode(path).pixels.rgb.shape[1::-1]


def generate_variant(path: Path, generator: np.random.Generator) -> Image.Image:
    """A photograph with its hue, saturation, white balance and exposure changed."""
    image, size = load_photo(path)
    trims = generator.uniform(0, MAX_TRIM, (2, 2)) * image.size
    small = image.resize(size, Image.Resampling.BOX, (*trims[0], *(image.size - trims[1])))
    small = ImageOps.mirror(small) if generator.random() < 0.5 else small
    angle = (
        generator.uniform(-np.pi, np.pi) if generator.random() < 0.25 else generator.normal(0, 0.25)
    )
    gains = generator.uniform(0.75, 1.25) * generator.uniform(0.92, 1.08, (3, 1))
    return transform_colors(small, gains * build_hue_matrix(angle, generator.uniform(0.6, 1.4)))


def build_hue_matrix(angle: float, saturation: float) -> np.ndarray:
    """Return the RGB matrix that rotates hues by `angle` radians and scales `saturation`."""
    grey = np.full((3, 3), 1 / 3)
    rotation = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)
    return grey + saturation * (np.cos(angle) * (np.eye(3) - grey) + np.sin(angle) * rotation)


def transform_colors(image: Image.Image, matrix: np.ndarray) -> Image.Image:
    return image.convert("RGB", tuple(np.c_[matrix, np.zeros(3)].ravel()))


def recolor_row(row: dict, key: int) -> dict:
    """Return `row` with another colour cast, at a fraction of the cost of describing an image.

    Only the signature, swatches and layout change, which are what the default searches rank by.
    """
    generator = np.random.default_rng(key)
    gains = generator.uniform(0.85, 1.15) * generator.uniform(0.95, 1.05, (3, 1))
    matrix = gains * build_hue_matrix(generator.normal(0, 0.25), generator.uniform(0.75, 1.25))

    def recolor(rgb: np.ndarray) -> np.ndarray:
        return np.rint(matrix @ rgb).clip(0, 255).astype(np.uint8)

    image = transform_colors(Image.open(io.BytesIO(row["thumbnail"])).reduce(2), matrix)
    color = compute_color_features(Level.from_pixels(Pixels(np.asarray(image))))
    texture = Signature.unpack(row["signature"]).values[TEXTURE]
    signature = np.concatenate([*color, generator.normal(texture, 1)])
    swatches = Swatches(Swatches.unpack(row["swatches"]).records.copy())
    swatches.rgb[:] = recolor(swatches.rgb)
    blocks = recolor(lab_to_rgb(decode_lab(Layout.unpack(row["layout"]).planes).astype(float)))
    return row | {
        "id": key,
        "_source": f"{key}.jpg",
        "signature": Signature(np.rint(signature).clip(0, 255).astype(np.uint8)).pack(),
        "swatches": swatches.pack(),
        "layout": Layout.from_pixels(Pixels(blocks.T.reshape(*GRID, 3))).pack(),
    }


def describe_rows(images: Iterator[Image.Image], first_key: int) -> Iterator[dict]:
    """Thumbnails are no larger than what the descriptors see, to spare the disk."""
    keys = count(first_key)
    while few := list(islice(images, 16)):
        described = CONFIG.describe_many([Pixels(np.asarray(image)) for image in few])
        for image, values, key in zip(few, described, keys, strict=False):
            original = {"_source": f"{key}.jpg", "_width": image.width, "_height": image.height}
            yield {"id": key, **original, **values, "thumbnail": encode_thumbnail(Layers(image))}


def describe_queries(directory: Path, first_key: int = 1) -> list[dict]:
    images = (Image.fromarray(decode(path).pixels.rgb) for path in list_photos(directory))
    return list(describe_rows(images, first_key))


def generate_batch(directories: Sequence[Path], first_key: int) -> list[dict]:
    """The directories alternate, so that the largest does not crowd the others out."""
    generator = np.random.default_rng(first_key)
    sets = (
        list_photos(directories[key % len(directories)])
        for key in range(first_key, first_key + BATCH_ROWS)
    )
    images = (generate_variant(paths[generator.integers(len(paths))], generator) for paths in sets)
    return list(describe_rows(images, first_key))


def recolor_batch(source: Path, first_key: int) -> list[dict]:
    sql = (
        "select * from images_colorhist join images_colorhist_thumbs using (id) "
        f"where _serial > ? order by _serial limit {BATCH_ROWS}"
    )
    with closing(Database(source)) as db:
        rows = list(db.query(sql, [(first_key - 1) % DESCRIBED_ROWS]))
    return [recolor_row(row | {"_serial": key}, key) for key, row in enumerate(rows, first_key)]


def append_rows(db: Database, rows: list[dict]) -> None:
    """Add rows to `images`, with columns to filter and group by, and to its side tables."""
    columns = [column for column in rows[0] if column != "thumbnail"]
    with db.atomic():
        for sql in (
            "products values (:id / 4, 'Department ' || (:id / 4 * 31 % 20))",
            "images values (:id, :_source, :id * 7919 % 1000, 'Maker ' || (:id % 37), :id / 4)",
            f"images_colorhist ({', '.join(columns)}) values (:{', :'.join(columns)})",
            "images_colorhist_thumbs values (:id, :thumbnail)",
        ):
            db.conn.executemany(f"insert or ignore into {sql}", rows)


def get_database(directories: Sequence[Path], size: int) -> Path:
    """A database of `size` rows, a multiple of 1,000. Its indexes are cached, as by ingest."""
    names = repr([[path.name for path in list_photos(directory)] for directory in directories])
    stem = hashlib.sha256(names.encode()).hexdigest()[:8]
    path = CACHE / f"{stem}-{size}.db"
    if not path.exists():
        build_database(directories, size, path)
    with closing(Database(path)) as db:
        update_cache(db, "images")
    return path


def build_database(directories: Sequence[Path], size: int, path: Path) -> None:
    """Resume from a run that was stopped, or from a smaller database."""
    CACHE.mkdir(exist_ok=True)
    make_batch = partial(generate_batch, directories)
    if size > DESCRIBED_ROWS:
        make_batch = partial(recolor_batch, get_database(directories, DESCRIBED_ROWS))
    stem = path.stem.partition("-")[0]
    unfinished = path.with_suffix(".part")
    sizes = (int(item.stem.partition("-")[2]) for item in CACHE.glob(f"{stem}-*.db"))
    if not unfinished.exists() and (smaller := max((n for n in sizes if n < size), default=0)):
        shutil.copy(CACHE / f"{stem}-{smaller}.db", unfinished)
    with (
        multiprocessing.Pool(initializer=threadpool_limits, initargs=(1,)) as pool,
        closing(Database(unfinished)) as db,
    ):
        db.execute("pragma synchronous = off")
        if not db["images"].exists():
            db.executescript(f"pragma page_size = 8192; {SCHEMA}")
            settings = TableSettings(thumbnail_size=128)
            stored = TableRecord("images", PathSource("path"), ("id",), settings=settings)
            save_record(Store(db.conn, stored))
        firsts = range(db["images"].count + 1, size + 1, BATCH_ROWS)
        batches = pool.imap(make_batch, firsts)
        for rows in tqdm(batches, f"Making {size:,} rows", len(firsts), disable=None):
            append_rows(db, rows)
    unfinished.rename(path)


def make_argument_parser(description: str, sizes: list[int]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("directories", type=Path, nargs="+", help="of photos for the rows")
    parser.add_argument("--queries", type=Path, default=Path("demo_db/images"))
    parser.add_argument("--sizes", type=int, nargs="*", default=sizes)
    return parser
