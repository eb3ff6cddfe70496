"""Colour conversion and binning against colorsys, ColorAide and exact fractions."""

import colorsys
import pickle
from fractions import Fraction

import numpy as np
import pytest
from support.reference_colors import rgb_to_lab, rgb_to_lch, rgb_to_xyz

from datasette_colorhist.color import spaces
from datasette_colorhist.color.spaces import Colors
from datasette_colorhist.color.spec import SPACES, compute_bin_colors, parse_spec
from datasette_colorhist.errors import ColorhistError, TooLargeError

LEVELS = [0, 1, 42, 85, 127, 128, 170, 254, 255]
ON_EDGES = np.stack(np.meshgrid(LEVELS, LEVELS, LEVELS), -1).reshape(-1, 3)
RGB = np.r_[ON_EDGES, np.random.default_rng(0).integers(0, 256, (3000, 3))].astype(np.uint8)
COLORS = Colors(RGB.T)


def compute_reference_opponent(rgb):
    x, y, z = (rgb_to_xyz(rgb) + spaces.FLARE * spaces.D65).T
    long = 0.15515 * x + 0.54312 * y - 0.03286 * z
    medium = -0.15514 * x + 0.45684 * y + 0.03280 * z
    return np.c_[long + medium, long / (long + medium), 0.00801 * z / (long + medium)]


REFERENCES = {
    "lab": rgb_to_lab,
    "lch": rgb_to_lch,
    "xyz": lambda rgb: rgb_to_xyz(rgb) / spaces.D65,
    "opponent": compute_reference_opponent,
}


def test_conversions_match_coloraide():
    assert pytest.approx(rgb_to_lab(RGB), abs=0.02) == COLORS.lab.T
    # ColorAide derives D65 from four-digit chromaticities, so compare relative to each white.
    reference_white = rgb_to_xyz([255, 255, 255])
    assert pytest.approx(reference_white, abs=3e-4) == spaces.D65
    assert pytest.approx(rgb_to_xyz(RGB) / reference_white, abs=1e-4) == COLORS.relative_xyz.T
    assert pytest.approx(compute_reference_opponent(RGB), abs=2e-4) == COLORS.opponent.T
    vivid = COLORS.lch[1] > 10
    assert COLORS.lch.T[vivid] == pytest.approx(rgb_to_lch(RGB)[vivid], abs=0.05)


def test_greys_are_neutral_and_in_one_chromatic_bin():
    greys = Colors(np.tile(np.arange(256, dtype=np.uint8), (3, 1)))
    assert abs(greys.lab[1:]).max() < 1e-9
    for name in ("lab", "lch", "opponent"):
        for bins in (4, 8, 12, 16, 20):
            assert len(set(parse_spec(f"{name}:1x{bins}x{bins}").find_bins(greys))) == 1


def test_inverses_round_trip():
    hsv = np.array([colorsys.rgb_to_hsv(*pixel) for pixel in RGB / 255]) * [360, 1, 1]
    assert (spaces.hsv_to_rgb(hsv.T) == RGB.T).all()
    assert (spaces.lab_to_rgb(COLORS.lab) == RGB.T).all()
    assert (spaces.opponent_to_rgb(COLORS.opponent) == RGB.T).all()


def compute_exact_hsv(red, green, blue):
    high, low = max(red, green, blue), min(red, green, blue)
    approximate = colorsys.rgb_to_hsv(red, green, blue)[0]
    hue = Fraction(approximate).limit_denominator(6 * 255) % 1
    return hue, Fraction(high - low, high or 1), Fraction(high, 255)


@pytest.mark.parametrize("shape", [(18, 3, 3), (7, 5, 20), (360, 2, 1)])
def test_hsv_bins_are_exact_on_the_edges(shape):
    indices = [
        [min(int(axis * count), count - 1) for axis, count in zip(hsv, shape, strict=True)]
        for hsv in (compute_exact_hsv(*pixel) for pixel in RGB.tolist())
    ]
    spec = parse_spec("hsv:{}x{}x{}".format(*shape))
    assert (spec.find_bins(COLORS) == np.ravel_multi_index(np.transpose(indices), shape)).all()


def test_rgb_bins():
    indices = (RGB * np.array([8, 5, 300]) // 256).T
    expected = np.ravel_multi_index(indices, (8, 5, 300))
    assert (parse_spec("rgb:8x5x300").find_bins(COLORS) == expected).all()


@pytest.mark.parametrize("name", REFERENCES)
def test_other_bins_match_the_reference_away_from_edges(name):
    shape = np.array([2, 16, 12])
    low, high = np.transpose(SPACES[name].ranges)
    positions = (REFERENCES[name](RGB) - low) / (high - low) * shape
    is_interior = (abs(positions - positions.round()) > 0.02).all(axis=1) & (COLORS.spread > 8)
    expected = np.ravel_multi_index(positions.astype(int).T, shape, mode="clip")
    assert is_interior.mean() > 0.7
    assert (parse_spec(f"{name}:2x16x12").find_bins(COLORS) == expected)[is_interior].all()


@pytest.mark.parametrize("name", SPACES)
def test_bin_colors_lie_in_their_bins(name):
    spec = parse_spec(name)
    used = spec.find_bins(COLORS)
    assert (spec.find_bins(Colors(compute_bin_colors(spec)))[used] == used).mean() > 0.95


def test_parse_spec():
    assert [str(parse_spec(text)) for text in ("hsv", " RGB ", "lab:1X8x8")] == [
        "hsv:18x3x3",
        "rgb:8x8x8",
        "lab:1x8x8",
    ]
    assert pickle.loads(pickle.dumps(parse_spec("lch"))) == parse_spec("lch:8x8x8")
    assert parse_spec("rgb:32x32x32").bins == 32_768
    with pytest.raises(TooLargeError, match="32,768"):
        parse_spec("rgb:32x32x33")
    for text in ("", "cmyk", "lab:8x8", "lab:0x8x8", "lab:-1x8x8", "lab:" + "9" * 5000 + "x1x1"):
        with pytest.raises(ColorhistError):
            parse_spec(text)
