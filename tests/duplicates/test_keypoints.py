"""Keypoints lie on blobs, and their codes are invariant to orientation and tone."""

import numpy as np
import pytest
from support.copies import decode_as_jpeg, load_photo

from datasette_colorhist.descriptors.keypoints.codes import (
    compute_query_keypoints,
    compute_stored_keypoints,
    get_patch_geometry,
)
from datasette_colorhist.imaging.luma import compute_luma
from datasette_colorhist.imaging.pixels import Pixels


@pytest.mark.parametrize("deviation", [2.6, 4, 6])
def test_blob_is_detected_at_its_position_and_scale(deviation):
    y, x = np.mgrid[:96, :128] + 0.5
    luma = 40 + 180 * np.exp(-((y - 41.3) ** 2 + (x - 70.6) ** 2) / (2 * deviation**2))
    centres, half_sides = get_patch_geometry(compute_stored_keypoints(luma.astype(np.uint8)))
    assert centres[1] * 128 == pytest.approx([41.3, 70.6], abs=0.5)
    # The response at scale s is s ** 4.4 / (s ** 2 + deviation ** 2) ** 4, which peaks here.
    scale = deviation * (4.4 / 3.6) ** 0.5
    assert half_sides[1] * 128 == pytest.approx([3.5 * scale] * 2, rel=0.1)


@pytest.mark.parametrize("edit", [np.fliplr, np.flipud, np.rot90, lambda luma: luma // 2 + 60])
def test_codes_are_invariant_to_edit(edit):
    luma = compute_luma(decode_as_jpeg(load_photo("coffee")).pixels)[:84]
    before, after = (
        np.unpackbits(compute_stored_keypoints(x)["code"], axis=1) for x in (luma, edit(luma))
    )
    assert np.median((before[:, None] != after).sum(axis=2).min(axis=1)) <= 2


def test_query_keypoints_include_patches_that_a_crop_cuts():
    luma = compute_luma(decode_as_jpeg(load_photo("coffee")).pixels)
    middle = np.array(luma.shape) / 2 / 128

    def count_cut_patches(keypoints):
        centres, half_sides = get_patch_geometry(keypoints[1:])
        return (abs(centres - middle) + half_sides > middle + 0.01).any(axis=1).sum()

    assert count_cut_patches(compute_stored_keypoints(luma)) == 0
    assert count_cut_patches(compute_query_keypoints(luma)) > 5


def test_stored_keypoints_take_312_bytes():
    assert (
        compute_stored_keypoints(compute_luma(decode_as_jpeg(load_photo("coffee")).pixels)).nbytes
        == 312
    )


def test_transparent_pixels_are_composited_on_white():
    alpha = np.zeros((32, 64), np.uint8)
    alpha[:, 32:] = 255
    luma = compute_luma(Pixels(np.zeros((32, 64, 3), np.uint8), alpha))
    assert (luma.shape, luma[0, 0], luma[0, -1]) == ((64, 128), 255, 0)
