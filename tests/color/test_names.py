import json
from importlib.resources import files

import numpy as np
import pytest
from PIL import ImageColor
from support.reference_colors import rgb_to_lab

from datasette_colorhist.color.naming import (
    classify_colors,
    load_survey,
    photo_to_screen,
    predict_answers,
)
from datasette_colorhist.color.spaces import Colors
from datasette_colorhist.color.terms import get_representative_rgb
from datasette_colorhist.color.text import parse_query, parse_term

HUES = ["red", "orange", "yellow", "green", "blue", "purple", "pink", "brown"]


def parse_colors(css):
    return Colors(np.array([ImageColor.getrgb(code) for code in css.split()], np.uint8).T)


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        ("blue", "navy #1f2a44 skyblue royalblue steelblue", "purple green gray white"),
        ("red", "red maroon crimson firebrick", "orange pink saddlebrown"),
        ("green", "olive lime darkgreen seagreen #6b6b47", "yellow blue gray white"),
        ("brown", "saddlebrown #4b2e1e #7d5030", "orange red black"),
        ("white", "white ivory #dddddd", "gray yellow pink"),
        ("gray", "gray dimgray silver", "black white tan"),
        ("black", "black #222222", "gray navy maroon"),
        ("navy", "#1f2a44 #01153e #000080", "royalblue black skyblue purple"),
        ("burgundy", "#800020 #5c1f2a", "red pink black"),
        ("mustard", "#ceb301 #c9a227", "yellow saddlebrown darkorange"),
        ("dusty rose", "#c0737a #b98087", "hotpink red gray"),
        ("charcoal", "#343837 #404040", "black silver navy"),
        ("cream", "#fffdd0 #efe6cf", "white yellow tan"),
        ("beige", "#f5f5dc #c8b79c", "white yellow saddlebrown"),
        ("olive", "#808000 #5e5a42", "lime saddlebrown gray"),
        ("dark brown", "#3b2a20", "tan black"),
        ("rebeccapurple", "rebeccapurple", "plum blue"),
        ("red or pink", "red pink #f04060", "blue white"),
        ("warm", "red orange gold sienna", "blue teal green gray"),
        ("cool", "blue teal skyblue seagreen", "red orange yellow gray"),
        ("dark", "black navy #3b2a20", "gray yellow"),
        ("light", "white pink lightblue", "gray red"),
        ("pastel", "pink lightblue #c1e1c1", "white red navy yellow"),
        ("vivid", "red yellow blue cyan", "pink gray #1f2a44"),
        ("muted", "slategray rosybrown #6b6b47", "red yellow black white"),
        ("neutral", "black gray white beige tan", "red navy yellow pink"),
        ("earth tones", "sienna saddlebrown #6b6b47 #b4643c", "red lime navy gray white"),
        ("warm white", "ivory linen #f0e9dc", "lightblue tan yellow"),
        ("cool white", "aliceblue #e4eaf2", "lightyellow tan lightblue"),
        ("monochrome", "black gray white", "tan navy pink"),
    ],
)
def test_membership_inside_and_outside_a_range(text, inside, outside):
    term = parse_term(text)
    assert term.compute_membership(parse_colors(inside)).min() > 0.6
    assert term.compute_membership(parse_colors(outside)).max() < 0.15


@pytest.mark.parametrize("word", HUES)
def test_hue_words_exclude_greys(word):
    greys = Colors(np.tile(np.arange(256, dtype=np.uint8), (3, 1)))
    assert not parse_term(word).compute_membership(greys).any()


def test_survey_names_include_their_centres():
    table = json.loads((files("datasette_colorhist.color") / "survey/words.json").read_bytes())
    # Some of the 949 differ only by a space.
    assert len(table["names"]) > 930
    for name, code in table["names"].values():
        (entry,) = parse_query(name).included
        assert entry.term.compute_membership(parse_colors(code))[0] > 0.7, name


def test_css_names_include_their_typical_colours():
    for name in list(ImageColor.colormap):
        term = parse_term(name)
        assert not term.is_shade
        assert get_representative_rgb(term) == ImageColor.getrgb(name)
        assert term.compute_membership(Colors(np.array(term.rgb, np.uint8))) > 0.5, name


@pytest.mark.parametrize("name", ["coral", "cerulean", "sienna", "jade", "orchid"])
def test_modifiers_shift_lightness_and_chroma(name):
    def measure_lightness_and_chroma(text):
        lightness, a, b = rgb_to_lab(np.array(parse_term(text).rgb, np.uint8))
        return lightness, np.hypot(a, b)

    lightness, chroma = measure_lightness_and_chroma(name)
    assert (
        max(
            measure_lightness_and_chroma(f"dark {name}")[0],
            measure_lightness_and_chroma(f"deep {name}")[0],
        )
        < lightness - 3
    )
    assert (
        min(
            measure_lightness_and_chroma(f"light {name}")[0],
            measure_lightness_and_chroma(f"pale {name}")[0],
        )
        > lightness + 3
    )
    assert (
        measure_lightness_and_chroma(f"dull {name}")[1]
        < chroma
        < measure_lightness_and_chroma(f"bright {name}")[1]
    )


@pytest.mark.parametrize("text", ["blue", "navy", "pale burgundy", "warm", "red or teal"])
def test_membership_is_smooth_and_elementwise(text):
    rgb = np.random.default_rng(3).integers(0, 255, (3, 50, 60), np.uint8)
    membership = parse_term(text).compute_membership
    expected = membership(Colors(rgb))
    assert 0 <= expected.min() < expected.max() <= 1
    np.testing.assert_allclose(membership(Colors(rgb[:, 40])), expected[40], atol=1e-9)
    assert np.abs(membership(Colors(rgb + np.uint8(1))) - expected).max() < 0.2


@pytest.mark.parametrize(
    ("word", "css"),
    [
        ("black", "black #222222 #000010"),
        ("white", "white ivory snow linen"),
        ("gray", "gray silver dimgray"),
        ("red", "red maroon crimson firebrick #800020"),
        ("orange", "orange darkorange sandybrown"),
        ("yellow", "yellow gold khaki"),
        ("green", "green olive lime palegreen darkolivegreen #d3ebdd #c9e4d4 #4b5320"),
        ("blue", "blue navy skyblue lightblue steelblue cyan"),
        ("purple", "purple darkviolet rebeccapurple"),
        ("pink", "pink hotpink deeppink"),
        ("brown", "saddlebrown sienna tan #3b2a20 #5a4827 #4b3b1f #6b5530"),
    ],
)
def test_classify_colors(word, css):
    assert set(classify_colors(parse_colors(css))) == {word}


def test_memberships_agree_with_the_full_model_in_any_order():
    """The reference evaluates every answer's probability, which `Word` avoids."""
    colors = Colors(np.random.default_rng(0).integers(0, 256, (3, 3000), np.uint8))
    screen = photo_to_screen(colors.lab)
    probabilities, is_chromatic = predict_answers(screen), colors.lch[1] > 3

    def scale_fit(fit):
        return ((fit - 0.04) / 0.96).clip(0, 1)[is_chromatic]

    for name in HUES:
        parse_term("white").compute_membership(colors)
        expected = scale_fit(load_survey().get_range_weights(name) @ probabilities)
        actual = parse_term(name).compute_membership(colors)[is_chromatic]
        assert actual == pytest.approx(expected, abs=1e-9), name

    word = parse_term("dark ochre")
    centre = word.lab[:, None]
    answers = predict_answers(centre)

    def compute_fit(lab):
        divergence = (answers * np.log(answers / predict_answers(lab))).sum(axis=0)
        return np.exp(-divergence - ((lab - centre) ** 2).sum(axis=0) / 35**2)

    expected = scale_fit(np.maximum(compute_fit(screen), 0.74 * compute_fit(colors.lab)))
    actual = word.compute_membership(colors)[is_chromatic]
    # Only a colour near the word's centre gains from being read as a flat design.
    assert (actual > expected - 1e-9).all()
    assert np.isclose(actual, expected, atol=1e-9)[expected > 0].mean() > 0.3
