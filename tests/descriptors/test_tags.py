import numpy as np
import pytest

from datasette_colorhist.color.spaces import Colors
from datasette_colorhist.descriptors.swatches.tags import classify_color_text, compute_tags
from datasette_colorhist.errors import ColorhistError


def compute_hex_tags(fractions):
    rgb = np.array([list(bytes.fromhex(code)) for code in fractions], np.uint8).T
    return compute_tags(Colors(rgb), np.array(list(fractions.values()), float))


@pytest.mark.parametrize(
    ("code", "main", "finer"),
    [
        ("1f2a44", "blue", "navy"),
        ("000080", "blue", "navy"),
        ("2b6bd0", "blue", "blue"),
        ("87ceeb", "blue", "light blue"),
        ("800000", "red", "maroon"),
        ("5c1f2a", "red", "maroon"),
        ("e4002b", "red", "red"),
        ("808000", "green", "olive"),
        ("3c9a46", "green", "green"),
        ("d2b48c", "brown", "tan"),
        ("7d5030", "brown", "brown"),
        ("444444", "gray", "charcoal"),
        ("36454f", "gray", "charcoal"),
        ("708090", "gray", "gray"),
        ("556b2f", "green", "olive"),
        ("808080", "gray", "gray"),
        ("c0c0c0", "gray", "silver"),
        ("d3ebdd", "green", "mint"),
        ("5a4827", "brown", "brown"),
        ("ffffff", "white", "white"),
        ("000000", "black", "black"),
    ],
)
def test_names_of_one_colour(code, main, finer):
    actual = compute_hex_tags({code: 1})
    assert (actual.main_color, actual.color_name) == (main, finer)
    assert classify_color_text(code) == finer


def test_classify_color_text_accepts_one_colour():
    assert classify_color_text("Burgundy") == "maroon"
    assert classify_color_text("beige") == "beige"
    with pytest.raises(ColorhistError, match="not one colour"):
        classify_color_text("red, blue")


@pytest.mark.parametrize(
    ("fractions", "main"),
    [
        pytest.param({"1c1c1e": 0.4, "4a4a4c": 0.35, "77777a": 0.25}, "black", id="leather"),
        pytest.param({"e4e6ea": 0.35, "b4b8be": 0.45, "202022": 0.2}, "white", id="car in shade"),
        pytest.param({"f08a2c": 0.35, "c8601a": 0.4, "7a3410": 0.25}, "orange", id="rose"),
        pytest.param({"c8202c": 0.4, "f07890": 0.6}, "red", id="gloss paint"),
        pytest.param({"f4efe4": 0.35, "cdbba0": 0.4, "b59c7c": 0.25}, "white", id="cream in shade"),
        pytest.param({"f2c414": 0.35, "a07a18": 0.3, "7d5c1c": 0.35}, "yellow", id="yellow paint"),
        pytest.param({"fafafa": 0.55, "3f6fb5": 0.45}, "blue", id="stripes on white"),
        pytest.param({"2e2620": 0.6, "1c1714": 0.2, "453a32": 0.2}, "brown", id="dark leather"),
        pytest.param({"8a8a8a": 0.7, "303030": 0.15, "e0e0e0": 0.15}, "gray", id="grey wool"),
        pytest.param({"87ceeb": 0.3, "1f2a44": 0.3, "d0312d": 0.4}, "blue", id="two blues"),
    ],
)
def test_main_color_accounts_for_highlights_and_shadows(fractions, main):
    assert compute_hex_tags(fractions).main_color == main


def test_dark_surround_raises_apparent_lightness():
    def get_main_color(backdrop):
        rgb = np.array([[185, 185, 185], [160, 160, 160], [backdrop] * 3], np.uint8).T
        return compute_tags(
            Colors(rgb), np.array([0.6, 0.4, 0]), np.array([0.2, 0.1, 0.7])
        ).main_color

    assert (get_main_color(10), get_main_color(255)) == ("white", "gray")


@pytest.mark.parametrize(
    ("fractions", "hue"),
    [
        ({"ff0000": 1}, 0),
        ({"00ff00": 0.3, "808080": 0.7}, 120),
        ({"0000ff": 0.6, "ffff00": 0.4}, 240),
        ({"ff2b00": 0.5, "ff002b": 0.5}, 0),
    ],
)
def test_hue_is_that_of_the_main_group(fractions, hue):
    actual = compute_hex_tags(fractions).hue
    assert 0 <= actual < 360
    assert abs((actual - hue + 180) % 360 - 180) < 2


def test_mostly_grey_subject_has_no_hue():
    assert compute_hex_tags({"202020": 0.5, "e0e0e2": 0.47, "ff0000": 0.03}).hue is None


def test_lightness_and_colorfulness_span_0_to_1():
    assert [compute_hex_tags({code: 1}).lightness for code in ("000000", "777777", "ffffff")] == [
        0,
        0.5,
        1,
    ]
    grey, dull, vivid = (
        compute_hex_tags({code: 1}).colorfulness for code in ("777777", "996666", "ff0000")
    )
    assert 0 == grey < dull < vivid == 1
