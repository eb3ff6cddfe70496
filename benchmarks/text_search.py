"""The query `text` on a shop's products and on cars, beside the model alone.

python -m benchmarks.text_search PRODUCTS_CSV PRODUCT_DIRECTORY CAR_DIRECTORY [--half first]

The CSV has the columns path, color and product_type. The cars are in a directory for each colour.
It needs the extra `semantic`. The databases are kept in `.bench/`, so each image is embedded once.
"""

import csv
import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

import click
import numpy as np
from coloraide import Color
from numpy.typing import NDArray
from PIL import Image
from sqlite_utils import Database

from datasette_colorhist import Collection
from datasette_colorhist.descriptors.embedding import unpack_embeddings
from datasette_colorhist.semantic.table_model import get_table_encoder
from datasette_colorhist.store.store import Store

from .color_search import BROADER, measure_precisions
from .dataset import CACHE
from .timing import print_table

HALF_SIZE = 520
MIN_RELEVANT = 3
# A shade is searched for within each type that has this many images.
MIN_TYPE_SIZE = 20
SHADES_PER_TYPE = 6
NEAREST_COUNT = 10

type Scores = NDArray[np.float64]
# Each text, and which rows are right for it.
type Queries = dict[str, NDArray[np.bool_]]


def build_collection(name: str, paths: Sequence[Path], titles: Iterable[str] = ()) -> Collection:
    """Index `paths` with `titles`, or else with embeddings."""
    CACHE.mkdir(exist_ok=True)
    collection, titles = Collection(CACHE / f"text-{name}.db", "images"), dict(enumerate(titles))
    with closing(Database(collection.database)) as db:
        rows = ({"id": i, "path": str(p), "title": titles.get(i)} for i, p in enumerate(paths))
        db["images"].upsert_all(rows, pk="id")
    collection.ingest(path_column="path", silent=True)
    if not titles:
        collection.embed()
    return collection


def make_search(collection: Collection, size: int, kind: str = "text") -> Callable[[str], Scores]:
    def search(text: str) -> Scores:
        scores = np.full(size, -1.0)
        for hit in collection.search(**{kind: text}, k=size):
            scores[hit.key] = hit.score
        return scores

    return search


def make_model_search(collection: Collection) -> Callable[[str], Scores]:
    """The baseline: the cosine between each image and the whole text."""
    with closing(Database(collection.database)) as db:
        encoder = get_table_encoder(Store.open(db.conn, "images"))
        sql = "select _embedding from images_colorhist_embeddings order by id"
        vectors = unpack_embeddings([blob for (blob,) in db.execute(sql)])
    return lambda text: vectors @ encoder.encode_text(text)


def measure_map(search: Callable[[str], Scores], queries: Queries) -> str:
    precisions = [measure_precisions(search(text), right)[0] for text, right in queries.items()]
    return f"{np.mean(precisions):.3f}"


def build_word_queries(labels: NDArray[np.str_]) -> Queries:
    broader = np.array([BROADER.get(label, label) for label in labels])
    return {word: (labels == word) | (broader == word) for word in sorted(set(labels.tolist()))}


def measure_middle_color(path: Path) -> Color:
    """The reference shade, which uses none of the plugin: the median of the middle of the image."""
    pixels = np.asarray(Image.open(path).convert("RGB"))
    height, width = pixels.shape[:2]
    middle = pixels[height * 7 // 20 : height * 13 // 20, width * 2 // 5 : width * 3 // 5]
    return Color("srgb", (np.median(middle, axis=(0, 1)) / 255).tolist())


def build_shade_queries(paths: Sequence[Path], types: NDArray[np.str_]) -> Queries:
    queries = {}
    for product_type, count in sorted(Counter(types.tolist()).items()):
        if count >= MIN_TYPE_SIZE:
            rows = np.flatnonzero(types == product_type)
            colors = [measure_middle_color(paths[row]) for row in rows]
            for shade in random.Random(0).sample(colors, SHADES_PER_TYPE):
                order = np.argsort([shade.delta_e(color, method="2000") for color in colors])
                text = f"{product_type} in {shade.to_string(hex=True)}"
                queries[text] = np.isin(np.arange(len(paths)), rows[order[:NEAREST_COUNT]])
    return queries


@click.command(help=__doc__)
@click.argument("products_csv", type=click.File(encoding="utf-8"))
@click.argument("product_directory", type=click.Path(exists=True, path_type=Path))
@click.argument("car_directory", type=click.Path(exists=True, path_type=Path))
@click.option("--half", type=click.Choice(["first", "second"]), default="second")
def main(
    products_csv: Iterable[str], product_directory: Path, car_directory: Path, half: str
) -> None:
    products = sorted(csv.DictReader(products_csv), key=lambda row: row["path"])
    random.Random(0).shuffle(products)
    products = products[HALF_SIZE * (half == "second") :][:HALF_SIZE]
    paths = [product_directory.absolute() / row["path"] for row in products]
    types = np.array([row["product_type"].lower() for row in products])
    words = build_word_queries(np.array([row["color"] for row in products]))
    phrases = {
        f"{word} {product_type}": right
        for word, has_color in words.items()
        for product_type in sorted(set(types.tolist()))
        if (right := has_color & (types == product_type)).sum() >= MIN_RELEVANT
    }
    car_paths = sorted(car_directory.absolute().glob("*/*"))
    car_words = build_word_queries(np.array([path.parent.name for path in car_paths]))
    shades = build_shade_queries(paths, types)

    titled = build_collection(f"titled-{half}", paths, types.tolist())
    shop, cars = build_collection(half, paths), build_collection("cars", car_paths)
    cases = [
        ("Colour and type, in titles, no model", titled, shop, phrases, False),
        ("Colour and type, embeddings, no titles", shop, shop, phrases, False),
        ("Colour words, shop", shop, shop, words, True),
        ("Colour words, cars", cars, cars, car_words, True),
        ("Type and shade, embeddings, no titles", shop, shop, shades, False),
    ]
    rows = []
    for title, collection, embedded, queries, is_color in cases:
        size = len(next(iter(queries.values())))
        searches = [make_search(collection, size), make_model_search(embedded)]
        searches += [make_search(collection, size, "color")] * is_color
        rows.append([title, len(queries), *(measure_map(s, queries) for s in searches), ""][:5])
    header = ["Search", "Queries", "`text`", "Model alone", "`color`"]
    print_table("Mean average precision", header, rows)


if __name__ == "__main__":
    main()
