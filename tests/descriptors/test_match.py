"""Colour text against swatches and against histograms."""

import numpy as np
import pytest
from PIL import ImageColor
from support.images import create_solid_pixels
from support.reference_colors import rgb_to_lab

from datasette_colorhist.color.spaces import Colors
from datasette_colorhist.color.spec import SPACES, parse_spec
from datasette_colorhist.descriptors.histogram.counts import Histogram
from datasette_colorhist.descriptors.histogram.match import (
    build_color_histogram,
    build_soft_histogram,
    match_histogram,
)
from datasette_colorhist.descriptors.subject.weights import SUBJECT_SPEC
from datasette_colorhist.descriptors.swatches.match import get_swatch_matcher, match_swatches
from datasette_colorhist.descriptors.swatches.swatches import Swatches
from datasette_colorhist.errors import ColorhistError
from datasette_colorhist.imaging.pixels import Pixels
from datasette_colorhist.search.methods.match import METHOD

SPECS = [SUBJECT_SPEC, *map(parse_spec, [*SPACES, "rgb:32x32x32", "lab:1x1x1"])]
RED, YELLOW, GREEN, BLUE = "#d81e1e", "#f0dc1e", "#1e943b", "#1e50d2"
BLACK, WHITE, BROWN = "#000000", "#ffffff", "#7a4a28"


def compute_swatches(fractions):
    rgb = np.array([ImageColor.getrgb(color) for color in fractions], np.uint8).T
    matches = np.array(list(fractions.values()), float)
    return Swatches.from_colors(rgb, matches, matches)


def score_swatches(fractions, text):
    return match_swatches(compute_swatches(fractions), text)


def score_histogram(fractions, text, spec=SUBJECT_SPEC):
    painted = ",".join(f"{color}:{fraction}" for color, fraction in fractions.items())
    return match_histogram(build_color_histogram(painted, spec), text)


@pytest.fixture(params=[score_swatches, score_histogram])
def score(request):
    return request.param


def format_hex(rgb):
    return "#" + bytes(list(rgb)).hex()


def test_one_word_scores_its_share(score):
    pixels = {BLUE: 30, YELLOW: 70}
    assert score(pixels, "blue") == pytest.approx(0.3, abs=0.02)
    assert score(pixels, "yellow") == pytest.approx(0.7, abs=0.04)
    assert score(pixels, "red") == 0


def test_a_weight_means_at_least_that_much(score):
    assert score({BLUE: 30, YELLOW: 70}, "blue:25") == 1
    assert score({BLUE: 10, YELLOW: 90}, "blue:25") == pytest.approx(0.4, abs=0.02)


def test_or_adds_up_and_not_takes_away(score):
    assert score({BLUE: 30, RED: 30, GREEN: 40}, "red or blue") == pytest.approx(0.6, abs=0.03)
    images = [{BLUE: 50, WHITE: 50 - black, BLACK: black} for black in (0, 10, 30, 50)]
    for text in ("blue, not black", "not black"):
        scores = [score(pixels, text) for pixels in images]
        assert scores[0] > scores[1] > scores[2] > scores[3] == 0


def test_a_mood(score):
    assert score({RED: 50, YELLOW: 50}, "warm") > 0.9 > 0.1 > score({BLUE: 100}, "warm")


@pytest.mark.parametrize("text", ["blue:60,red:40", "blue:80,red:20", f"{BLUE}:60,{RED}:40"])
def test_having_every_colour_beats_having_only_the_main_one(score, text):
    ranked = [{BLUE: 70, RED: 30}, {BLUE: 45, RED: 20, WHITE: 35}, {BLUE: 100}, {RED: 100}]
    scores = [score(pixels, text) for pixels in [*ranked, {WHITE: 100}]]
    assert (np.diff(scores) < 0).all()


@pytest.mark.parametrize("text", ["red:20,yellow:20,green:60", f"{RED}:20,{YELLOW}:20,{GREEN}:60"])
def test_mix_with_a_missing_colour_is_weak(score, text):
    incomplete = score({RED: 30, GREEN: 70}, text)
    complete = score({RED: 10, YELLOW: 10, GREEN: 30, WHITE: 50}, text)
    assert [METHOD.is_weak(value) for value in (incomplete, complete)] == [True, False]


def test_a_pixel_does_not_fill_two_like_colours(score):
    text = "#d81e1e,#d9201e"
    assert score({RED: 50, BLUE: 50}, text) < 0.8 < 0.9 < score({RED: 100}, text)


def test_bad_text_is_an_error(score):
    with pytest.raises(ColorhistError, match="not a colour"):
        score({RED: 100}, "zzyzx")


@pytest.mark.parametrize("shares", [{RED: 100}, {RED: 80, BLUE: 20}, {RED: 1, BLUE: 1, GREEN: 98}])
def test_the_very_shades_in_the_very_shares_score_1(shares):
    assert score_swatches(shares, ",".join(f"{c}:{s}" for c, s in shares.items())) == 1


def test_shares_decide_between_pictures_of_the_same_shades():
    mostly_red, mostly_green = {RED: 70, YELLOW: 10, GREEN: 20}, {RED: 10, YELLOW: 10, GREEN: 80}
    text = f"{RED}:60,{YELLOW}:15,{GREEN}:25"
    assert score_swatches(mostly_red, text) > score_swatches(mostly_green, text) + 0.2


def test_a_brown_is_not_a_bright_red():
    text = "e02d2d:50,e0ce2d:20,1e943b:30"
    crimson, dark_red, brown = (
        score_swatches({main: 50, "#c9dd56": 20, "#59923b": 30}, text)
        for main in ("#d60f46", "#b00525", BROWN)
    )
    assert min(crimson, dark_red) > 1.5 * brown


def test_the_nearest_product_comes_first_whatever_its_size():
    generator, brand = np.random.default_rng(5), np.array([228, 0, 43], np.uint8)
    colors = (brand + generator.normal(0, 22, (120, 3))).clip(0, 255).astype(np.uint8)
    scores = []
    for color, side in zip(colors, generator.integers(16, 50, len(colors)), strict=True):
        photo = create_solid_pixels((255, 255, 255), (64, 64))
        photo[7 : 7 + side, 7 : 7 + side] = color
        scores.append(match_swatches(Swatches.from_pixels(Pixels(photo)), "e4002b"))
    gaps = np.linalg.norm(rgb_to_lab(colors) - rgb_to_lab(brand), axis=1)
    assert len(set(np.argsort(scores)[-10:]) & set(gaps.argsort()[:10])) >= 7
    assert np.corrcoef(scores, gaps)[0, 1] < -0.85


def test_a_palette_takes_in_the_backdrop_and_one_shade_does_not():
    rgb = np.array([ImageColor.getrgb(c) for c in (RED, BLUE, GREEN, WHITE)], np.uint8).T
    product = Swatches.from_colors(rgb, np.array([33, 33, 33, 1.0]), np.array([1, 1, 1, 1.0]))
    assert match_swatches(product, WHITE) < 0.1
    assert match_swatches(product, f"{RED},{BLUE},{GREEN},{WHITE}") > 0.9


def test_the_parts_of_a_score():
    swatches = compute_swatches({BLUE: 60, RED: 30, BLACK: 10})
    matcher = get_swatch_matcher("blue:70,e4002b:30,not black")
    assert matcher.find_best_swatches(swatches) == [BLUE, RED]
    matches = matcher.match(swatches[None])
    assert (matches.by_term[0, 0], matches.excluded[0]) == pytest.approx((0.6, 0.1), abs=0.02)


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_a_flat_histogram_of_the_shade_matches_in_full(spec):
    for rgb in np.random.default_rng(1).integers(0, 256, (12, 3)):
        assert (
            match_histogram(
                Histogram.from_pixels(Pixels(create_solid_pixels(rgb)), spec), format_hex(rgb)
            )
            == 1
        )


@pytest.mark.parametrize("spec", [SUBJECT_SPEC, *map(parse_spec, ["lab", "rgb", "hsv"])], ids=str)
def test_white_is_white_in_a_coarse_bin(spec):
    assert score_histogram({WHITE: 100}, "white", spec) > 0.5
    assert max(score_histogram({WHITE: 100}, word, spec) for word in ("green", "yellow")) < 0.02


@pytest.mark.parametrize("spec", [SUBJECT_SPEC, parse_spec("lab"), parse_spec("rgb")], ids=str)
def test_a_shade_across_the_edge_of_a_bin_is_not_missed(spec):
    rgb = np.random.default_rng(2).integers(0, 255, (3, 4000), np.uint8)
    beside = rgb + np.array([[0], [1], [0]], np.uint8)
    across = np.flatnonzero(spec.find_bins(Colors(rgb)) != spec.find_bins(Colors(beside)))[:40]
    assert len(across) == 40
    for i in across:
        assert score_histogram({format_hex(beside[:, i]): 100}, format_hex(rgb[:, i]), spec) > 2 / 3


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_a_histogram_from_colours_is_that_of_a_picture_of_them(spec):
    pixels = Pixels(np.array([[(192, 57, 43)] * 3 + [(0, 0, 128)] * 2], np.uint8))
    expected = Histogram.from_pixels(pixels, spec).pack()
    assert build_color_histogram("c0392b:60,navy:40", spec).pack() == expected
    assert build_color_histogram("c0392b:30,navy:20", spec).pack() == expected


def test_a_soft_target_has_the_range_of_a_word():
    spec = parse_spec("hsv")
    target = build_soft_histogram("blue", spec).counts
    for color, is_blue in [("#87ceeb", True), ("#28467d", True), (RED, False), (WHITE, False)]:
        assert bool(target[build_color_histogram(color, spec).counts.argmax()]) == is_blue
    with pytest.raises(ColorhistError, match="cannot say `not`"):
        build_soft_histogram("blue, not black", spec)
