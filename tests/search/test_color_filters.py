import numpy as np
import pytest
from support.images import create_solid_pixels, encode_pixels
from support.reference_colors import compute_ciede2000, rgb_to_lab

from datasette_colorhist import Collection
from datasette_colorhist.errors import ColorhistError

RED, BLUE, BLACK = (216, 30, 30), (30, 80, 210), (0, 0, 0)


def make_collection(db, images):
    rows = [{"id": key, "image": encode_pixels(rgb)} for key, rgb in enumerate(images)]
    db["things"].insert_all(rows, pk="id")
    collection = Collection(db, "things")
    collection.ingest(blob_column="image", workers=1)
    return collection


def search_keys(collection, **search):
    return sorted(hit.key for hit in collection.search(k=1000, **search))


def test_has_color(db):
    columns = [[RED] * 100, [RED] * 15 + [BLUE] * 85, [RED] * 3 + [BLUE] * 97, [BLUE, BLACK] * 50]
    things = make_collection(db, [np.array([item] * 100) for item in columns])
    for text, expected in {
        "red": [0, 1],
        "red,blue": [1],
        "red:4": [0, 1, 2],
        "d82020": [0, 1],
        "red or black": [0, 1, 3],
        "blue, not black": [1, 2],
        "not red": [2, 3],
    }.items():
        assert search_keys(things, has_color=text) == expected, text


def test_within_is_ciede2000(db):
    generator, brand = np.random.default_rng(1), np.array([228, 0, 43], np.uint8)
    colors = (brand + generator.normal(0, 30, (150, 3))).clip(0, 255).astype(np.uint8)
    things = make_collection(db, [create_solid_pixels(color) for color in [*colors, brand]])
    gaps = compute_ciede2000(rgb_to_lab(colors), np.broadcast_to(rgb_to_lab(brand), colors.shape))
    for limit in (0, 3, 6, 12):
        expected = [*np.flatnonzero(gaps <= limit), len(colors)]
        assert search_keys(things, color="e4002b", within=limit) == expected
    assert 20 < len(expected) < len(colors)


def test_within_a_wide_limit_reaches_opposite_hues(db):
    colors = np.random.default_rng(2).integers(0, 256, (150, 3), np.uint8)
    things = make_collection(db, [create_solid_pixels(color) for color in colors])
    gaps = compute_ciede2000(rgb_to_lab(colors), rgb_to_lab(np.full_like(colors, (150, 120, 110))))
    near = set(np.flatnonzero(gaps <= 35))
    assert search_keys(things, color="96786e", within=35) == sorted(
        near & {*search_keys(things, color="96786e")}
    )
    assert 50 < len(near) < 140


def test_within_a_narrow_limit_reaches_the_near_greys_of_every_hue(db):
    colors = np.random.default_rng(3).integers(108, 148, (150, 3), np.uint8)
    things = make_collection(db, [create_solid_pixels(color) for color in colors])
    gaps = compute_ciede2000(rgb_to_lab(colors), rgb_to_lab(np.full_like(colors, (124, 126, 134))))
    for limit in (4, 8):
        assert search_keys(things, color="7c7e86", within=limit) == [*np.flatnonzero(gaps <= limit)]
    assert 15 < np.count_nonzero(gaps <= 8) < 100


def test_a_filter_that_was_asked_before_finds_rows_added_since(db):
    things = make_collection(db, [create_solid_pixels(RED), create_solid_pixels(BLUE)])
    searches = [{"has_color": "red"}, {"color": "d81e1e", "within": 2}]
    assert [search_keys(things, **search) for search in searches] == [[0], [0]]
    db["things"].insert({"id": 2, "image": encode_pixels(create_solid_pixels(RED))})
    things.ingest(workers=1)
    assert [search_keys(things, **search) for search in searches] == [[0, 2], [0, 2]]


def test_within_needs_a_real_share_of_each_colour(db):
    columns = [
        [RED] * 50 + [BLUE] * 50,
        [RED] * 97 + [BLUE] * 3,
        [(200, 60, 40)] * 50 + [BLUE] * 50,
    ]
    things = make_collection(db, [np.array([item] * 100) for item in columns])
    assert search_keys(things, color="d81e1e,1e50d2", within=2) == [0]
    assert search_keys(things, color="red,1e50d2", within=2) == [0, 2]
    with pytest.raises(ColorhistError, match="within works with a search by colour text"):
        things.search(like=0, within=2)
