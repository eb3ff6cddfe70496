"""Layouts, sketches and masks."""

import numpy as np
import pytest
from support.images import DEMO_IMAGES, create_solid_pixels, encode_pixels, generate_patchwork
from support.reference_colors import rgb_to_lab
from support.sql import add_images, query_scalar

from datasette_colorhist import Collection
from datasette_colorhist.descriptors.layout.colors import Layout, decode_lab
from datasette_colorhist.imaging.pixels import Pixels

SKY, MEADOW, SAND, SEA = (120, 160, 205), (85, 120, 50), (205, 185, 150), (40, 110, 150)


def draw_scene(above, below, horizon=8):
    return np.concatenate(
        [create_solid_pixels(above, (horizon, 16)), create_solid_pixels(below, (16 - horizon, 16))]
    )


def compute_layout(array):
    return Layout.from_pixels(Pixels(array[..., :3], array[..., 3] if array.shape[2] > 3 else None))


def query_similarity(db, query, pixels, *mask):
    query = query if isinstance(query, str) else compute_layout(query).pack()
    return query_scalar(
        db,
        f"layout_similarity(?, ?{', ?' * len(mask)})",
        query,
        compute_layout(pixels).pack(),
        *mask,
    )


def test_each_block_is_the_mean_of_its_pixels():
    pixels = generate_patchwork(np.random.default_rng(0))
    expected = rgb_to_lab(pixels).reshape(8, 3, 8, 3, 3).mean(axis=(1, 3)).reshape(-1, 3).T
    assert decode_lab(Layout.unpack(compute_layout(pixels).pack()).planes) == pytest.approx(
        expected, abs=0.55
    )


@pytest.mark.parametrize("sketch", ["2x1:2d9fe0,1e943b", "2x1:2d5de0,1e943b", "2x1:blue,green"])
def test_blue_over_green_is_a_meadow_however_dull_and_wherever_its_horizon(db, sketch):
    meadows = [draw_scene(SKY, MEADOW, horizon) for horizon in (6, 8, 10)]
    others = [
        draw_scene(SKY, SAND),
        draw_scene(SKY, SEA),
        draw_scene(MEADOW, SKY),
        create_solid_pixels(SKY),
        create_solid_pixels((128,) * 3),
    ]
    scores = [[query_similarity(db, sketch, item) for item in kind] for kind in (meadows, others)]
    assert min(scores[0]) > max(scores[1])


def test_exact_sky_does_not_make_up_for_missing_green(db):
    sketch, exact_sky = "2x1:2d5de0,1e943b", (45, 93, 224)
    meadow = query_similarity(db, sketch, draw_scene(SKY, (105, 115, 55)))
    for ground in SAND, (125, 125, 125):
        assert meadow > query_similarity(db, sketch, draw_scene(exact_sky, ground))


def test_sketch_tolerates_a_shifted_image(db):
    sketch = "4x1:78a0cd,cdb996,557832,78a0cd"
    stripes = np.concatenate(
        [create_solid_pixels(color, (4, 16)) for color in (SKY, SAND, MEADOW, SKY)]
    )
    shifted = np.roll(stripes, 2, axis=0)
    assert query_similarity(db, sketch, shifted) > query_similarity(db, stripes, shifted) + 0.1


def test_a_word_is_a_range_and_hex_is_a_shade(db):
    navy, bright = create_solid_pixels((31, 42, 68)), create_solid_pixels((0, 0, 255))
    assert query_similarity(db, "1x1:navy", navy) > query_similarity(db, "1x1:navy", bright)
    assert query_similarity(db, "1x1:0000ff", bright) > 0.9
    assert query_similarity(db, "1x1:blue", create_solid_pixels(SKY)) > 2 * query_similarity(
        db, "1x1:0000ff", create_solid_pixels(SKY)
    )


def test_blank_masked_and_transparent_blocks_do_not_count(db):
    meadow, beach = draw_scene(SKY, MEADOW), draw_scene(SKY, SAND)
    assert query_similarity(db, meadow, meadow) == 1
    assert query_similarity(db, meadow, beach) < 0.6
    assert query_similarity(db, meadow, beach, "1" * 24 + "0" * 40) == 1
    assert query_similarity(db, draw_scene((*SKY, 255), (*MEADOW, 0)), beach) == 1
    assert (
        query_similarity(db, "2x1:78a0cd,", beach)
        == query_similarity(db, "2x1:78a0cd,", meadow)
        > 0.95
    )
    assert query_similarity(db, meadow, beach, "0" * 64) is None


def test_blocks_can_stand_in_for_a_layout(db):
    image = encode_pixels(draw_scene(SKY, MEADOW))
    call = "layout_similarity(colorwise_from_sketch('2x1:78a0cd,557832'), colorwise_from_image(?))"
    assert query_scalar(db, call, image) > 0.9


@pytest.mark.parametrize("method", ["auto", "layout"])
def test_one_masked_corner_changes_little(demo_directory, method):
    demo = Collection(demo_directory / "demo.db")
    kept = []
    for key in range(1, len(list(DEMO_IMAGES.iterdir())), 6):
        whole, masked = (
            demo.search(like=key, k=10, method=method, mask=mask) for mask in (None, "0" + "1" * 63)
        )
        assert masked.json["method"] == method
        kept.append(len({hit.key for hit in whole} & {hit.key for hit in masked}))
    assert np.mean(kept) >= 8


@pytest.mark.parametrize("method", ["auto", "layout", "colorwise"])
def test_what_is_masked_plays_no_part(db, method):
    add_images(db, [create_solid_pixels(SKY), create_solid_pixels(MEADOW), draw_scene(SKY, MEADOW)])
    for mask, best in [("1" * 32 + "0" * 32, 1), ("0" * 32 + "1" * 32, 2)]:
        assert Collection(db).search(like=3, method=method, mask=mask)[0].key == best


@pytest.mark.parametrize(
    "query, expected_method",
    [
        ({"like": 1}, "auto"),
        ({"like": [1, 2]}, "auto"),
        ({"like": 1, "crop": (0, 0, 0.5, 1)}, "auto"),
        ({"image": create_solid_pixels(SKY)}, "auto"),
        ({"like": 1, "min_votes": 0}, "colorwise"),
        ({"sketch": "2x1:blue,green"}, "layout"),
    ],
)
def test_a_mask_keeps_the_default_method_if_that_accepts_masks(db, query, expected_method):
    add_images(db, [draw_scene(SKY, MEADOW), draw_scene(SKY, SAND), draw_scene(SAND, SEA)])
    options = dict(query)
    hits = Collection(db).search(options.pop("image", None), mask="1" * 32 + "0" * 32, **options)
    assert hits.json["method"] == expected_method
