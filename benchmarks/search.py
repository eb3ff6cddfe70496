"""Search speed beside faiss, sqlite-vec, NumPy and OpenCV, in one run and on the same data.

    python -m benchmarks.search FOLDER... [--queries FOLDER] [--sizes 1000 100000 1000000]

The run stops if an exact method's answer differs from a peer's.
"""

import json
import math
from collections.abc import Iterator
from contextlib import closing
from unittest.mock import patch

import cv2
import faiss
import numpy as np
from sqlite_utils import Database

from datasette_colorhist.color.naming import load_survey
from datasette_colorhist.descriptors.colorwise import compare as colorwise
from datasette_colorhist.descriptors.histogram.compare import QUAD_SCALE, build_quad_matrix
from datasette_colorhist.descriptors.histogram.counts import Histogram
from datasette_colorhist.descriptors.registry import STANDARD_SPECS
from datasette_colorhist.descriptors.signature.vector import Signature
from datasette_colorhist.descriptors.swatches.tags import COLOR_NAMES
from datasette_colorhist.indexes.segments import clear_indexes
from datasette_colorhist.search import scorers

from . import dataset, peers
from .peers import K
from .timing import Timing, figure, print_table, timed

# The peers take the same time whatever the query, so the slow ones get fewer.
PEER_NEIGHBOURS = 400
PEER_QUERIES = 20
SLOW_PEER_QUERIES = 5
# So many of each default search are also answered by scoring every row.
CHECKED_QUERIES = 12
SCALAR_ROWS = 5000


def search(db: Database, query: bytes | str, method: str = "", k: int = K) -> list[dict]:
    sql = "select colorhist_search('images', ?, ?, ?)"
    return json.loads(db.execute(sql, [query, k, method]).fetchone()[0])


def to_vector(column: str, blob: bytes) -> np.ndarray:
    return (
        Signature.unpack(blob).values if column == "signature" else Histogram.unpack(blob).fractions
    )


def read_vectors(db: Database, column: str, example: np.ndarray) -> np.ndarray:
    blobs = db.execute(f"select {column} from images_colorhist order by id")
    return np.fromiter((to_vector(column, blob) for (blob,) in blobs), (np.float32, len(example)))


def format_comparison(name: str, timing: Timing, peer_name: str, peer: Timing) -> list[str]:
    return [name, str(timing), peer_name, str(peer), f"{figure(peer.median / timing.median)}x"]


def check(peer: Timing, expected: list, tolerance: float) -> None:
    np.testing.assert_allclose(peer.answers, expected[: len(peer.answers)], atol=tolerance)


def measure_histograms(db: Database, column: str, queries: list[bytes]) -> Iterator[list[str]]:
    query_vectors = np.array(
        [to_vector(column, query) for query in queries[:PEER_QUERIES]], np.float32
    )
    vectors = read_vectors(db, column, query_vectors[0])

    def measure_method(method: str) -> tuple[Timing, np.ndarray]:
        timing = timed(lambda query: search(db, query, method), queries)
        return timing, np.array([[hit["score"] for hit in hits] for hits in timing.answers])

    timing, scores = measure_method("intersect")
    for name, peer in [
        ("faiss L1", peers.measure_faiss(vectors, query_vectors, faiss.METRIC_L1)),
        ("sqlite-vec L1", peers.measure_sqlite_vec(vectors, query_vectors[:SLOW_PEER_QUERIES])),
    ]:
        check(peer, 2 - 2 * scores, 1e-5)
        yield format_comparison(f"intersect, {column}", timing, name, peer)

    timing, scores = measure_method("euclid")
    name, peer = measure_fastest_peer(vectors, query_vectors)
    check(peer, scores**2, 1e-5)
    yield format_comparison(f"euclid, {column}", timing, name, peer)

    timing, scores = measure_method("quad")
    centring = np.eye(len(query_vectors[0])) - 1 / len(query_vectors[0])
    values, axes = np.linalg.eigh(centring @ build_quad_matrix(STANDARD_SPECS[column]) @ centring)
    factor = (axes * np.sqrt(values.clip(0) / QUAD_SCALE)).astype(np.float32)
    name, peer = measure_fastest_peer(vectors @ factor, query_vectors @ factor)
    check(peer, scores, 1e-5)
    yield format_comparison(f"quad, {column}", timing, name, peer)


def measure_fastest_peer(
    vectors: np.ndarray, query_vectors: np.ndarray, k: int = K
) -> tuple[str, Timing]:
    timings = {
        "faiss L2": peers.measure_faiss(vectors, query_vectors, faiss.METRIC_L2, k),
        "NumPy": peers.measure_numpy(vectors, query_vectors, k),
    }
    return min(timings.items(), key=lambda item: item[1].median)


def generate_default_queries(queries: list[dict]) -> dict[str, list]:
    """Shades are from the query photographs' palettes. Words are drawn at random."""
    generator = np.random.default_rng(0)
    palettes = [[color["hex"] for color in json.loads(query["palette"])] for query in queries]
    rare = iter(
        generator.permutation([name for name in load_survey().names if name not in COLOR_NAMES])
    )

    def choose_words(count: int) -> str:
        return ",".join(generator.choice(COLOR_NAMES, count, replace=False))

    return {
        "`auto`": [query["signature"] for query in queries],
        "One word": [choose_words(1) for _ in queries],
        "Three words": [choose_words(3) for _ in queries],
        "One word, new to the server": [str(next(rare)) for _ in queries],
        "One shade": [shades[-1] for shades in palettes],
        "Three shades": [",".join(shades[:3]) for shades in palettes if len(shades) >= 3],
        "Five shades": [",".join(shades[:5]) for shades in palettes if len(shades) >= 5],
        "Two shades and a word": [
            f"{shades[0]}:50,{shades[-1]}:30,{choose_words(1)}" for shades in palettes
        ],
        "A shade, `not black`": [f"{shades[-1]}, not black" for shades in palettes],
        "10% of a shade": [f"{shades[-1]}:10" for shades in palettes[::3]],
        "`palette`": [query["swatches"] for query in queries],
        "`layout`, a picture": [query["layout"] for query in queries],
        "`layout`, a sketch in words": [f"2x2:{choose_words(4)}" for _ in queries],
        "`layout`, a sketch in shades": [
            f"3x3:{','.join(generator.choice([*shades, ''], 8))},{shades[0]}" for shades in palettes
        ],
        "`layout`, a fine sketch": [generate_fine_sketch(shades, generator) for shades in palettes],
    }


def generate_fine_sketch(shades: list[str], generator: np.random.Generator) -> str:
    """Return an 8x8 sketch in which eight single blocks are painted."""
    cells = np.full(64, "", object)
    cells[generator.choice(64, 8, replace=False)] = generator.choice(shades, 8)
    return f"8x8:{','.join(cells)}"


def measure_default_searches(db: Database, queries: list[dict]) -> Iterator[list[str]]:
    """The peer only finds the nearest signatures, which `auto` also has to reorder."""
    query_vectors = np.array(
        [to_vector("signature", query["signature"]) for query in queries], np.float32
    )
    vectors = read_vectors(db, "signature", query_vectors[0])
    for name, targets in generate_default_queries(queries).items():
        # The peer is timed again beside each, since a shared machine's speed drifts.
        peer = measure_fastest_peer(vectors, query_vectors[:PEER_QUERIES], PEER_NEIGHBOURS)
        timing = timed(lambda query: search(db, query), targets)
        step = max(len(targets) // CHECKED_QUERIES, 1)
        with patch.object(scorers, "MAX_FULL_SCAN_ROWS", len(vectors)):
            exact = [search(db, query) for query in targets[::step]]
        recall = np.mean(list(map(compute_recall, timing.answers[::step], exact, strict=True)))
        score = sum_scores(timing.answers[::step]) / sum_scores(exact)
        yield [*format_comparison(name, timing, *peer), f"{recall:.0%}", f"{score:.1%}"]


def sum_scores(answers: list[list[dict]]) -> float:
    return sum(hit["score"] for hits in answers for hit in hits)


def compute_recall(hits: list[dict], exact: list[dict]) -> float:
    return len({hit["key"] for hit in hits} & {hit["key"] for hit in exact}) / len(exact)


def measure_colorwise(db: Database, queries: list[bytes]) -> list[str]:
    sql = (
        "select id as key, colorwise_similarity(:q, blocks) as score from images_colorhist "
        f"where colorwise_votes(:q, blocks) >= {math.ceil(64 * colorwise.DEFAULT_MIN_VOTES)} "
        f"order by score desc, _serial limit {K}"
    )
    timing = timed(lambda query: search(db, query, "colorwise"), queries)
    scan = timed(
        lambda q: list(db.query(sql, {"q": q})), queries[:SLOW_PEER_QUERIES], warm_up=False
    )
    assert scan.answers == timing.answers[:SLOW_PEER_QUERIES]
    return format_comparison("colorwise", timing, "our scalar functions", scan)


def measure_exact_methods(db: Database, queries: list[dict]) -> Iterator[list[str]]:
    for column in ("lab", "hsv"):
        clear_indexes()
        yield from measure_histograms(db, column, [query[column] for query in queries])
    yield measure_colorwise(db, [query["blocks"] for query in queries])


def measure_scalar_functions(db: Database, queries: list[dict]) -> Iterator[list[str]]:
    """Every function scans a table in memory that holds only its own column."""

    def compare_hist(a: bytes, b: bytes) -> float:
        first, second = np.frombuffer(a, np.float32), np.frombuffer(b, np.float32)
        return cv2.compareHist(first, second, cv2.HISTCMP_INTERSECT)

    def as_floats(blob: bytes) -> bytes:
        return Histogram.unpack(blob).fractions.astype(np.float32).tobytes()

    db.conn.create_function("compareHist", 2, compare_hist)
    db.conn.create_function("as_floats", 1, as_floats, deterministic=True)
    db.execute("pragma temp_store = memory")
    sums = {}
    for call, column in [
        ("hist_intersect(:q, v)", "lab"),
        ("compareHist(as_floats(:q), v)", "lab"),
        ("hist_intersect(:q, v)", "hsv"),
        ("compareHist(as_floats(:q), v)", "hsv"),
        ("hist_euclid(:q, v)", "hsv"),
        ("quad_dist(:q, v)", "hsv"),
        ("quad_dist(:q, v)", "lab"),
        ("colorwise_votes(:q, v)", "blocks"),
        ("colorwise_similarity(:q, v)", "blocks"),
        ("signature_similarity(:q, v)", "signature"),
        ("hist_match(v, 'teal')", "subject"),
        ("palette_match(v, 'teal')", "swatches"),
        ("palette_similarity(:q, v)", "swatches"),
        ("layout_similarity(:q, v)", "layout"),
    ]:
        name = call.partition("(")[0]
        cell = f"as_floats({column})" if name == "compareHist" else column
        db.execute(
            f"create temp table t as select {cell} v from images_colorhist limit {SCALAR_ROWS}"
        )
        rows = db.execute("select count(*) from t").fetchone()[0]
        sql = f"select avg({call}) from t"
        timing = timed(
            lambda query, sql=sql: db.execute(sql, {"q": query}).fetchone()[0],
            [query[column] for query in queries[:5]],
            warm_up=False,
        )
        db.execute("drop table t")
        sums[name, column] = timing.answers
        if name == "compareHist":
            check(timing, sums["hist_intersect", column], 1e-5)
        microseconds = 1000 * timing.median / rows
        yield [f"`{name}`, {column}", figure(microseconds)]


def main() -> None:
    parser = dataset.make_argument_parser(__doc__, sizes=[1000, 100_000, 1_000_000])
    parser.add_argument("--only", choices=["default", "papers", "scalar"])
    arguments = parser.parse_args()
    queries = dataset.describe_queries(arguments.queries)
    heads = ["Search", "Ours", "Peer", "Peer's time", "Our speed"]
    for size in arguments.sizes:
        title = f"{size:,} rows, k = {K}: milliseconds, median / 95th percentile"
        with closing(Database(dataset.get_database(arguments.directories, size))) as db:
            if arguments.only in (None, "default"):
                more = ["Of the exact best", "Of their score"]
                print_table(title, [*heads, *more], measure_default_searches(db, queries))
            if arguments.only in (None, "papers"):
                print_table(title, heads, measure_exact_methods(db, queries))
            if arguments.only in (None, "scalar") and size == max(arguments.sizes):
                print_table(
                    "Scalar functions",
                    ["Function", "µs a row"],
                    measure_scalar_functions(db, queries),
                )


if __name__ == "__main__":
    main()
