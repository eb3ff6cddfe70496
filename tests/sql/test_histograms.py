"""The histogram functions against OpenCV and the papers' formulas in plain float64."""

import itertools
import json
import math

import cv2
import numpy as np
import pytest
from support.images import create_solid_pixels, encode_pixels, generate_patchwork
from support.sql import query_error_message, query_scalar

from datasette_colorhist.color.spec import SPACES, parse_spec

SPECS = ["hsv", "rgb", "lab", "lch:3x3x5", "xyz:4x4x4", "opponent:1x8x8", "hsv:1x1x1"]


def read_fractions(db, blob):
    return np.array(json.loads(query_scalar(db, "hist_to_json(?)", blob))["values"])


def build_expected_matrix(text):
    spec = parse_spec(text)
    name = spec.space.name
    ranges = {"xyz": [(0, 0.95047), (0, 1), (0, 1.08883)], "opponent": [(0, 1)] * 3}
    axes = [
        [low + (n + 0.5) * (high - low) / count for n in range(count)]
        for (low, high), count in zip(
            ranges.get(name, SPACES[name].ranges), spec.shape, strict=True
        )
    ]
    points = list(itertools.product(*axes))
    if name in ("hsv", "lch"):
        polar = [point[::-1] for point in points] if name == "hsv" else points
        points = [
            (z, r * math.cos(math.radians(h)), r * math.sin(math.radians(h))) for z, r, h in polar
        ]
    distances = np.linalg.norm(np.array(points)[:, None] - points, axis=2)
    return 1 - distances / (math.sqrt(5) if name == "hsv" else distances.max())


@pytest.mark.parametrize("spec", SPECS)
def test_measures(db, spec):
    random = np.random.default_rng(3)
    images = [generate_patchwork(random) for _ in range(7)] + [random.integers(0, 256, (64, 64, 3))]
    blobs = [query_scalar(db, "hist_from_image(?, ?)", encode_pixels(rgb), spec) for rgb in images]
    matrix = build_expected_matrix(spec)
    for first, second in itertools.product(blobs, repeat=2):
        a, b = read_fractions(db, first), read_fractions(db, second)
        overlap = cv2.compareHist(a.astype("f4"), b.astype("f4"), cv2.HISTCMP_INTERSECT)
        assert query_scalar(db, "hist_intersect(?, ?)", first, second) == pytest.approx(
            overlap, abs=1e-6
        )
        assert query_scalar(db, "hist_euclid(?, ?)", first, second) == pytest.approx(
            math.dist(a, b)
        )
        quad = (a - b) @ matrix @ (a - b)
        assert query_scalar(db, "quad_dist(?, ?)", first, second) == pytest.approx(quad, abs=1e-8)
    assert query_scalar(db, "hist_intersect(?, ?)", blobs[0], blobs[0]) == 1
    assert query_scalar(db, "quad_dist(?, ?)", blobs[0], blobs[0]) == 0


def test_a_small_image_is_counted_pixel_for_pixel(db):
    rgb = np.random.default_rng(4).integers(0, 256, (128, 101, 3), np.uint8)
    expected = cv2.calcHist([rgb], [0, 1, 2], None, [8] * 3, [0, 256] * 3).ravel() / (128 * 101)
    fractions = read_fractions(
        db, query_scalar(db, "hist_from_image(?, 'rgb')", encode_pixels(rgb))
    )
    assert abs(fractions - expected).max() < 1 / 65_520
    assert fractions.sum() == pytest.approx(1, abs=1e-12)


def test_alpha_is_weight(db):
    rgba = [[(255, 0, 0, 255), (0, 0, 255, 85), (0, 255, 0, 0)]]
    fractions = read_fractions(
        db, query_scalar(db, "hist_from_image(?, 'rgb:2x2x2')", encode_pixels(rgba))
    )
    assert fractions.tolist() == [0, 0.25, 0, 0, 0.75, 0, 0, 0]


def test_a_histogram_is_stored_in_the_smaller_form(db):
    noise = np.random.default_rng(5).integers(0, 256, (128, 128, 3))
    sizes = [
        query_scalar(db, "length(hist_from_image(?))", encode_pixels(rgb))
        for rgb in (create_solid_pixels((9, 9, 9)), noise)
    ]
    assert sizes == [16 + 4, 16 + 2 * 162]


def test_json_round_trip_and_scaling(db):
    blob = query_scalar(
        db, "hist_from_image(?, 'lab')", encode_pixels(generate_patchwork(np.random.default_rng(6)))
    )
    assert query_scalar(db, "hist_from_json(hist_to_json(?))", blob) == blob
    scaled = query_scalar(db, """hist_from_json('{"spec": "rgb:1x1x3", "values": [6, 0, 2]}')""")
    assert read_fractions(db, scaled).tolist() == [0.75, 0, 0.25]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ("[1]", "needs 2 values"),
        ("[0, 0]", "not empty"),
        ("[1, -1]", "not negative"),
        ("[1, NaN]", "finite"),
        ('[1, "2"]', "numbers"),
        ("[1, 1e999]", "finite"),
        ("7", "a histogram in JSON is"),
    ],
)
def test_bad_json_is_an_error(db, values, words):
    assert words in query_error_message(
        db, "hist_from_json(?)", f'{{"spec": "rgb:1x1x2", "values": {values}}}'
    )


def test_mean(db):
    db["t"].insert_all({"color": color} for color in ("ff0000", "ff0000", "0000ff", None))
    mean = query_scalar(db, "hist_mean(hist_from_colors(color, 'rgb:2x1x2')) from t")
    assert read_fractions(db, mean) == pytest.approx([0, 1 / 3, 2 / 3, 0])
    assert query_scalar(db, "hist_mean(null) from t") is None
    assert "cannot be compared" in query_error_message(
        db, "hist_mean(hist_from_colors('red', iif(rowid = 1, 'rgb', 'lab'))) from t"
    )
