"""The index gives exactly what a full scan with the scalar function gives."""

import json
import math
import tracemalloc
from functools import cache

import numpy as np
import pytest
from sqlite_utils import Database
from support.images import generate_patchwork
from support.sql import add_images, query_scalar

from datasette_colorhist.descriptors.colorwise.blocks import EMPTY, GREY, HUES, Blocks, Grid
from datasette_colorhist.descriptors.registry import DescriptorConfig
from datasette_colorhist.imaging.pixels import Pixels
from datasette_colorhist.indexes import segments as index
from datasette_colorhist.search.methods.colorwise import ColorWiseScorer
from datasette_colorhist.search.scorers import Scorer

ROWS = 1500
# How many rows the manual says that `auto` reorders.
POOL = 400
CONFIG = DescriptorConfig.from_text(("lch:3x3x5", "opponent:1x8x8"), "8x8")
SCALARS = {
    "intersect": "hist_intersect(:q, {}) as score from rows order by score desc",
    "euclid": "hist_euclid({}, :q) as score from rows order by score",
    "quad": "quad_dist(:q, {}) as score from rows order by score",
}


@pytest.fixture(scope="module")
def collection():
    generator = np.random.default_rng(1)
    images = [generate_patchwork(generator) for _ in range(ROWS - 200)]
    images += [images[n] for n in generator.integers(0, 4, 200)]
    db = Database(memory=True)
    add_images(
        db,
        [images[n] for n in generator.permutation(ROWS)],
        hist=list(map(str, CONFIG.extra_specs)),
    )
    db.execute("delete from images where id % 11 = 0")
    queries = [generate_patchwork(generator) for _ in range(6)] + images[:2]
    yield db, [CONFIG.describe(Pixels(rgb)) for rgb in queries]
    scan_all_rows.cache_clear()
    db.close()


@pytest.fixture(params=["one segment", "many segments"], autouse=True)
def segments(request, monkeypatch):
    """Small batches and segments take a small table down the paths that a million rows take."""
    monkeypatch.setattr(Scorer, "batch_size", 16)
    if request.param == "many segments":
        monkeypatch.setattr(index, "BATCH_ROWS", 64)
        monkeypatch.setattr(index, "SEGMENT_ROWS", 448)
    index.clear_indexes()


def iter_cases(queries):
    generator = np.random.default_rng(2)
    for query in queries:
        for k, kept in [(1, None), (20, None), (ROWS, None), (5, 0.9), (20, 0.03)]:
            keys = kept and np.flatnonzero(generator.random(ROWS + 1) < kept).tolist()
            yield query, k, keys


@cache
def scan_all_rows(db, selection, **parameters):
    """Cached, because a row's score does not depend on `k`, `keys` or the index's segments."""
    sql = (
        "with rows as (select * from images_colorhist join images using (id)) "
        f"select id as key, {selection}, _serial"
    )
    return list(db.query(sql, parameters))


def search_with_scan(db, selection, k, keys, **parameters):
    hits = scan_all_rows(db, selection, **parameters)
    included_keys = None if keys is None else set(keys)
    return [hit for hit in hits if keys is None or hit["key"] in included_keys][:k]


def search_with_index(db, query, k, **options):
    return json.loads(
        query_scalar(db, "colorhist_search('images', ?, ?, ?)", query, k, json.dumps(options))
    )


@pytest.mark.parametrize("column", ["hsv", "rgb", "lab", "lch_3x3x5", "opponent_1x8x8"])
@pytest.mark.parametrize("method", SCALARS)
def test_histogram_methods(collection, method, column):
    db, queries = collection
    slow = method == "quad" and column in ("rgb", "lab")
    for query, k, keys in iter_cases(queries[-3:-1] if slow else queries):
        expected = search_with_scan(db, SCALARS[method].format(column), k, keys, q=query[column])
        assert search_with_index(db, query[column], k, method=method, keys=keys) == expected


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_votes": 0},
        {"dh": 15, "ds": 0.1, "min_votes": 0.05},
        {"dh": 180, "ds": 1, "min_votes": 1},
        {"mask": "10" * 16 + "0" * 32},
    ],
)
def test_colorwise(collection, options):
    db, queries = collection
    full = {"dh": 30, "ds": 0.25, "min_votes": 0.2, "mask": "1" * 64}
    full |= options
    needed = math.ceil(full["min_votes"] * full["mask"].count("1"))
    selection = (
        "colorwise_similarity(:q, blocks, :mask) as score from rows "
        "where colorwise_votes(:q, blocks, :dh, :ds, :mask) >= :needed order by score desc"
    )
    hits = 0
    for query, k, keys in iter_cases(queries[-4:]):
        expected = search_with_scan(
            db, selection, k, keys, q=query["blocks"], needed=needed, **full
        )
        assert search_with_index(db, query["blocks"], k, keys=keys, **options) == expected
        hits += len(expected)
    assert hits > 100


def test_sketch(collection):
    db, _ = collection
    sketch = query_scalar(db, "colorwise_from_sketch('2x3:skyblue,skyblue,,black,,c2b280')")
    selection = "colorwise_similarity(:q, blocks) as score from rows order by score desc"
    assert search_with_index(db, sketch, 9, min_votes=0) == search_with_scan(
        db, selection, 9, None, q=sketch
    )


def assert_same_matches(db, score, query, **options):
    selection = f"{score} as score from rows order by score desc"
    assert scan_all_rows(db, selection, q=query)[20]["score"] > 0
    for _, k, keys in iter_cases([query]):
        expected = [
            hit for hit in search_with_scan(db, selection, k, keys, q=query) if hit["score"] > 0
        ]
        hits = search_with_index(db, query, k, keys=keys, **options)
        assert [hit for hit in hits if hit["score"] > 0] == expected


@pytest.mark.parametrize(
    "text",
    [
        "red",
        "teal:60,gold",
        "#102030:20",
        "e02d2d:10,gold:15,1e943b or 0033a0:5,not black",
        "e4002b",
        "e02d2d:50,e0ce2d:20,1e943b:30",
        "e4002b or 0033a0, gray:10",
        "#264653,2a9d8f,e9c46a,f4a261,e76f51",
        "blue, not black",
        "not warm",
    ],
)
def test_colour_text(collection, text):
    db, _ = collection
    assert_same_matches(db, "palette_match(swatches, :q)", text)
    assert_same_matches(db, "hist_match(subject, :q)", text, hist="subject")


def test_palette(collection):
    db, queries = collection
    for query in queries[-4:-1]:
        assert_same_matches(db, "palette_similarity(swatches, :q)", query["swatches"])


def test_auto_reorders_the_nearest_signatures_and_no_others(collection):
    db, queries = collection
    selection = "signature_similarity(:q, signature) as score from rows order by score desc"
    for query in queries:
        expected = search_with_scan(db, selection, ROWS, None, q=query["signature"])
        hits = search_with_index(db, query["signature"], ROWS)
        assert {hit["key"] for hit in hits[:POOL]} == {hit["key"] for hit in expected[:POOL]}
        assert hits[POOL:] == expected[POOL:]
        assert [hit["score"] for hit in hits] == sorted((h["score"] for h in hits), reverse=True)
        assert search_with_index(db, query["signature"], 7) == hits[:7]


def test_the_colorwise_ceiling_holds_for_every_pair_of_hues_and_of_saturations():
    grid = Grid(1, 1)
    hues = [(hue, 50, 50) for hue in range(HUES)]
    others = [(0, s, v) for s in (*range(0, 101, 5), GREY, EMPTY) for v in (0, 1, 60, 100)]
    every = [Blocks(grid, np.array(block, np.uint8)[:, None]) for block in hues + others]
    column = CONFIG.blob_columns["blocks"]
    scorers = [ColorWiseScorer(blocks, column, {"min_votes": 0}) for blocks in every[:-4]]
    [segment] = index.Index.from_cells(scorers[0].builder, [b.pack() for b in every]).segments[:1]
    for scorer in scorers:
        bounds = scorer.compute_bounds(segment.data, 0)
        scores = scorer.score_rows(segment.data, np.arange(len(every)))
        assert (bounds.values >= bounds.get_minimum(scores)).all()


@pytest.fixture(scope="module")
def large_histograms():
    db, generator = Database(memory=True), np.random.default_rng(4)
    add_images(db, [generate_patchwork(generator) for _ in range(200)], hist="rgb:32x32x32")
    yield db, Pixels(generator.integers(0, 256, (128, 128, 3), np.uint8))
    db.close()


@pytest.mark.parametrize("method", ["euclid", "match"])
def test_the_largest_histograms_are_scored_in_bounded_memory(large_histograms, monkeypatch, method):
    monkeypatch.setattr(Scorer, "batch_size", 4096)
    db, noise = large_histograms
    config = DescriptorConfig.from_text(("rgb:32x32x32",), "8x8")
    query = "red,green,blue" if method == "match" else config.describe(noise)["rgb_32x32x32"]
    first = search_with_index(db, query, 1, method=method, hist="rgb:32x32x32")
    tracemalloc.start()
    try:
        hits = search_with_index(db, query, 200, method=method, hist="rgb:32x32x32")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (hits[:1], len(hits)) == (first, 200)
    assert peak < 10e6
