"""Color-WISE blocks, votes and similarity against the rules written out in plain Python."""

import colorsys
import itertools
import json
import math

import numpy as np
import pytest
from support.images import create_solid_pixels, encode_pixels, generate_patchwork
from support.sql import query_error_message, query_scalar


def compute_blocks(db, pixels, grid="8x8"):
    return query_scalar(db, "colorwise_from_image(?, ?)", encode_pixels(pixels), grid)


def read_blocks(db, blob):
    return json.loads(query_scalar(db, "colorwise_to_json(?)", blob))


def read_cells(db, blob):
    result = read_blocks(db, blob)
    return list(zip(result["hue"], result["saturation"], result["value"], strict=True))


def make_color(degrees, saturation=1, brightness=1):
    return [round(255 * c) for c in colorsys.hsv_to_rgb(degrees / 360, saturation, brightness)]


def measure_hue_distance(a, b):
    return min(abs(a - b), 360 - abs(a - b))


def compute_expected_vote(q, t, dh, ds):
    if q[1] is None or t[1] is None or (q[0] is None) != (t[0] is None):
        return False
    return (q[0] is None or measure_hue_distance(q[0], t[0]) <= dh) and abs(
        q[1] - t[1]
    ) <= ds + 1e-9


def compute_expected_similarity(q, t):
    """The formula of docs/methods.md."""
    if t[1] is None:
        return 0
    if q[0] is None or t[0] is None:
        cost = 0.6 * (q[0] != t[0])
    else:
        cost = 2.5 * math.sin(math.radians(measure_hue_distance(q[0], t[0])) / 2)
    cost += 1.25 * abs(q[1] - t[1])
    return 1 / (1 + cost + 1.25 * abs(q[2] - t[2]))


def test_votes_and_similarity(db):
    random = np.random.default_rng(7)
    blobs = []
    for _ in range(6):
        rgba = np.dstack([generate_patchwork(random), create_solid_pixels([255], (24, 24))])
        rgba[random.integers(20) :][:6, :, :3] = random.integers(256)
        rgba[:, random.integers(20) :][:, :6, 3] = 0
        blobs.append(compute_blocks(db, rgba))
    for q, t in itertools.product(blobs, repeat=2):
        mask = "".join(random.choice(["0", "1", "1"], 64))
        pairs = zip(read_cells(db, q), read_cells(db, t), mask, strict=True)
        counted = [(a, b) for a, b, bit in pairs if bit == "1" and a[1] is not None]
        for dh, ds in [(0, 0), (20, 0.2), (91.5, 0.57), (179, 1), (180, 1)]:
            expected = sum(compute_expected_vote(a, b, dh, ds) for a, b in counted)
            assert (
                query_scalar(db, "colorwise_votes(?, ?, ?, ?, ?)", q, t, dh, ds, mask) == expected
            )
        expected = np.mean([compute_expected_similarity(a, b) for a, b in counted])
        assert query_scalar(db, "colorwise_similarity(?, ?, ?)", q, t, mask) == pytest.approx(
            expected
        )
    assert query_scalar(db, "colorwise_similarity(?, ?)", blobs[0], blobs[0]) == 1


def test_a_flat_colour_keeps_its_hue_and_saturation(db):
    for rgb in np.random.default_rng(8).integers(0, 256, (30, 3)):
        hue, saturation, brightness = colorsys.rgb_to_hsv(*rgb / 255)
        [(actual_hue, *rest)] = set(
            read_cells(db, compute_blocks(db, create_solid_pixels(rgb, (1, 1))))
        )
        assert measure_hue_distance(actual_hue, hue * 360) <= 1
        assert rest == pytest.approx([saturation, brightness], abs=0.00501)


def test_the_peak_is_the_fullest_window_and_it_wraps(db):
    hues = [120] * 4 + [352, 356, 0, 0, 4, 8]
    assert read_blocks(db, compute_blocks(db, [[make_color(hue) for hue in hues]], "1x1"))[
        "hue"
    ] == [0]


def test_grey_and_empty_blocks(db):
    row = [[(0, 0, 3, 255), (255, 255, 255, 255), (255, 0, 0, 0)]]
    assert read_blocks(db, compute_blocks(db, row, "1x3")) == {
        "grid": "1x3",
        "hue": [None, None, None],
        "saturation": [0, 0, None],
        "value": [0.01, 1, None],
    }


def test_similarity_falls_steadily_with_hue_and_tells_black_from_white(db):
    def compare_colors(a, b):
        return query_scalar(
            db,
            "colorwise_similarity(?, ?)",
            compute_blocks(db, create_solid_pixels(a)),
            compute_blocks(db, create_solid_pixels(b)),
        )

    scores = [compare_colors(make_color(0), make_color(hue)) for hue in range(0, 181, 10)]
    assert (np.diff(scores) < 0).all()
    assert scores[-1] < compare_colors(make_color(0), make_color(0, saturation=0.1))
    assert compare_colors((0, 0, 0), (255, 255, 255)) < 0.6


def test_a_sketch_is_stretched_and_ignores_unpainted_cells(db):
    sketch = query_scalar(db, "colorwise_from_sketch('2x2: 87ceeb,rgb(135, 206, 235),,#C2B280')")
    beach = create_solid_pixels((135, 206, 235))
    beach[8:, 8:], beach[8:, :8] = (194, 178, 128), (0, 0, 0)
    assert query_scalar(db, "colorwise_votes(?, ?)", sketch, compute_blocks(db, beach)) == 48
    assert query_scalar(db, "colorwise_similarity(?, ?)", sketch, compute_blocks(db, beach)) == 1
    assert query_scalar(db, "colorwise_votes(?, ?)", sketch, compute_blocks(db, beach[::-1])) == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("-1, 0.2", "dh must"),
        ("20, 2", "ds must"),
        ("'a', 0.2", "dh must"),
        ("20, 0.2, '11'", "64 characters"),
        ("20, 0.2, 1", "64 characters"),
    ],
)
def test_bad_options_are_errors(db, options, words):
    blob = compute_blocks(db, create_solid_pixels((1, 2, 3)))
    assert words in query_error_message(db, f"colorwise_votes(?, ?, {options})", blob, blob)
