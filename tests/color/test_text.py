import random
import subprocess
import sys

import pytest

from datasette_colorhist.color.text import parse_query, parse_term
from datasette_colorhist.errors import ColorhistError, TooLargeError


def parse_percents(text):
    return {entry.term.label: 100 * entry.share for entry in parse_query(text).included}


@pytest.mark.parametrize(
    ("text", "rgb"),
    [
        ("#C0392B", (192, 57, 43)),
        ("c0392b", (192, 57, 43)),
        ("c0392b80", (192, 57, 43)),
        ("#fa0", (255, 170, 0)),
        ("#fa08", (255, 170, 0)),
        ("123", (17, 34, 51)),
        ("000", (0, 0, 0)),
        ("RGB( 1 , 2,3 )", (1, 2, 3)),
        ("rgb(1 2 3)", (1, 2, 3)),
        ("rgba(1, 2, 3, 0.5)", (1, 2, 3)),
        ("rgb(100%, 20%, 0%)", (255, 51, 0)),
        ("hsl(210, 50%, 40%)", (51, 102, 153)),
        ("hsl(-150deg 50 40 / 30%)", (51, 102, 153)),
        # sRGB's primaries and white, as CSS Color 4 gives them.
        ("oklch(0.62796 0.25768 29.234)", (255, 0, 0)),
        ("oklch(45.201% 78.3% 264.052deg / 0.5)", (0, 0, 255)),
        ("oklch(1 0 0)", (255, 255, 255)),
        ("oklch(1 0 none)", (255, 255, 255)),
        ("oklab(0.62796 0.22486 0.12585)", (255, 0, 0)),
        ("lab(54.29 80.8 69.89)", (255, 0, 0)),
        ("lch(29.568 131.2 301.36)", (0, 0, 255)),
        ("hwb(0.5turn 20% 40%)", (51, 153, 153)),
        # Outside the gamut, each channel is clipped.
        ("oklch(0.62796 0.4 29.234)", (255, 0, 0)),
        # Forms that CSS rejects.
        ("rgb (100%, 2. 3, 1)", (255, 2, 3)),
        ("hsl(210, 50, 40)", (51, 102, 153)),
        ("oklch(1, 0, 0)", (255, 255, 255)),
    ],
)
def test_parse_shade(text, rgb):
    shade = parse_term(text)
    assert shade.is_shade
    assert shade.rgb == rgb
    assert [(entry.term, entry.share) for entry in parse_query(text).included] == [(shade, 1)]


@pytest.mark.parametrize(
    ("text", "label"),
    [
        (" Teal\n", "teal"),
        ("lightblue", "light blue"),
        ("GREY", "gray"),
        ("Dark-Slate Grey", "darkslategray"),
        ("robins egg blue", "robin's egg blue"),
        ("macaroni and cheese", "macaroni and cheese"),
        ("Pale Burgundy", "pale burgundy"),
        ("dark dull papayawhip", "dark dull papayawhip"),
        ("Black and White", "monochrome"),
        ("black & white", "monochrome"),
        ("red or pink", "red or pink"),
        ("light or dark blue", "light blue or dark blue"),
        ("light or dark", "light or dark"),
        ("red or #f0f or 123456", "red or #ff00ff or #123456"),
    ],
)
def test_parse_name(text, label):
    (included,) = parse_query(text).included
    assert not included.term.is_shade
    assert included.term.label == label
    assert {parse_term(label)} == {included.term}


def test_black_and_white_are_two_colours_in_a_list():
    assert list(parse_percents("red, black and white")) == ["red", "black", "white"]
    assert list(parse_percents("black, white")) == ["black", "white"]


def test_a_choice_takes_one_weight():
    assert parse_percents("red or pink 30%, navy") == {"red or pink": 30, "navy": 70}


@pytest.mark.parametrize(
    ("text", "included", "excluded"),
    [
        ("blue, not black", {"blue": 100}, ["black"]),
        ("blue,not black", {"blue": 100}, ["black"]),
        ("blue but not black", {"blue": 100}, ["black"]),
        ("blue and not #000", {"blue": 100}, ["#000000"]),
        ("blue:40 without 000000", {"blue": 40}, ["#000000"]),
        ("not black or gray, blue, no red", {"blue": 100}, ["black or gray", "red"]),
        ("black and white, not dark", {"monochrome": 100}, ["dark"]),
        ("not black", {}, ["black"]),
        ("not black and white", {}, ["monochrome"]),
    ],
)
def test_parse_exclusions(text, included, excluded):
    assert parse_percents(text) == included
    assert [term.label for term in parse_query(text).excluded] == excluded


@pytest.mark.parametrize(
    "text",
    [
        "red:60,navy:40",
        "red 60%, navy 40%",
        "Red : 60 % ; NAVY = 40,",
        "60% red, 40% navy",
        "red 60, navy",
        "red 60% navy 40%",
        "red:60 navy:40",
        "60% red and 40% navy",
        "red60%,navy",
        "red:120,navy:80",
        "red:30,navy:40,red:30",
        "red:60,navy:40,green:0",
    ],
)
def test_weight_syntaxes(text):
    assert parse_percents(text) == {"red": 60, "navy": 40}


@pytest.mark.parametrize(
    "text",
    [
        "red:60 000080:40",
        "red 60 % & rgb(0% 0% 50.2%)",
        "red, 40% #000080",
        "red, rgb(0, 0, 128) 40%",
        "red, hsl(240 100% 25%):40",
        "red, 000080 40",
    ],
)
def test_weights_beside_numbers(text):
    assert parse_percents(text) == {"red": 60, "#000080": 40}


@pytest.mark.parametrize(
    "text", ["264653 287271", "#264653 #287271", "264653-287271", "264653ff 28727180"]
)
def test_a_pasted_palette_is_not_read_as_a_weight(text):
    assert parse_percents(text) == {"#264653": 50, "#287271": 50}


def test_unweighted_colours_divide_the_remainder():
    assert parse_percents("red:50,green,blue") == {"red": 50, "green": 25, "blue": 25}
    assert parse_percents("red:12.5,blue:25") == {"red": 12.5, "blue": 25}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no colour"),
        (" , ", "no colour"),
        ("turqoise", "nearest names are: turquoise"),
        ("burgandy", "nearest names are: burgundy"),
        ("shiny orange", "nearest names are: .*orange"),
        ("red or", "not a colour"),
        ("not", "not a colour"),
        ("dark warm", "not a colour"),
        ("red, not red", "both asked for and ruled out"),
        ("not black:20", "takes no weight"),
        ("hsl(10%, 5%, 5%)", "a hue in degrees"),
        ("hsl(10, 150%, 5%)", "a hue in degrees"),
        ("oklch(60 0.1 20)", "a lightness from 0 to 1"),
        ("lab(101 0 0)", "a lightness from 0 to 100"),
        ("lab(50 1e200 0)", "a lightness from 0 to 100"),
        ("oklab(0.5 1e999 0)", "a lightness from 0 to 1"),
        ("#12345", "not a colour"),
        ("50%", "not a colour"),
        (":50", "not a colour"),
        ("red:", "not a weight"),
        ("red:nan", "not a weight"),
        ("red:inf", "not a weight"),
        ("red:1e999", "not a weight"),
        ("red:-5", "not a weight"),
        ("red -5%", "not a weight"),
        ("red:0", "every weight is 0"),
        ("red:100,blue", "nothing for 'blue'"),
        ("rgb(256,0,0)", "three numbers"),
        ("rgb(1,2)", "three numbers"),
        ("rgb(1,2,3,x)", "three numbers"),
        ("\x1b[2J", r"'\\x1b\[2j' is not a colour"),
    ],
)
def test_bad_text(text, message):
    with pytest.raises(ColorhistError, match=message):
        parse_query(text)


def test_names_and_hex_codes_do_not_import_coloraide():
    script = (
        "import sys; from datasette_colorhist.color.text import parse_query;"
        "parse_query('teal, #d4af37'); assert 'coloraide' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_limits():
    colors = [f"{n:06x}" for n in range(17)]
    assert len(parse_percents(",".join(colors[1:]))) == 16
    with pytest.raises(TooLargeError, match="limit is 16"):
        parse_query(",".join(colors))
    with pytest.raises(TooLargeError, match="limit is 16"):
        parse_term(" or ".join(colors))
    with pytest.raises(TooLargeError, match="limit is 1,000"):
        parse_query("a" * 1001)
    assert parse_percents("red:" + "9" * 900) == {"red": 100}


def test_random_text_parses_or_raises_a_printable_error():
    rng = random.Random(2)
    pieces = [
        "red",
        "abc",
        "rgb(",
        "1,2,3",
        "50",
        "nan",
        " or ",
        "not ",
        "dark ",
        "\u0663",
        "\ud800",
        *"#%:,;() .-0\0",
    ]
    parsed = 0
    for _ in range(3000):
        try:
            query = parse_query("".join(rng.choices(pieces, k=rng.randint(1, 6))))
        except ColorhistError as error:
            assert str(error).isprintable()
        else:
            parsed += 1
            assert query.included or query.excluded
            assert all(entry.share > 0 for entry in query.included)
            assert sum(entry.share for entry in query.included) <= 1 + 1e-9
    assert parsed > 50


@pytest.mark.parametrize(
    "text",
    [
        "186,187,200",
        "186, 187,200",
        "186 187 200",
        "186\t187\t200",
        "(186, 187, 200)",
        "[186, 187, 200, 255]",
        "186, 187, 200, 0.5",
        "0.729, 0.733, 0.784",
        "RGB: 186, 187, 200",
        "R:186 G:187 B:200",
        "R186 G187 B200",
        '{"r": 0.729, "g": 0.733, "b": 0.784, "a": 1}',
        "0xbabbc8",
        "0xFFBABBC8",
        "HEX: BABBC8",
        "BABBC8 100%",
        '"#BABBC8"',
        "background-color: #babbc8;",
        "color: #babbc8 !important;",
        "#babbc8.",
        "color(srgb 0.729 0.733 0.784)",
        "hsl(236°, 11.3%, 75.7%)",
        "H: 236° S: 7% B: 78.4%",
        "cmyk(7%, 6.5%, 0%, 21.6%)",
        "C:7 M:6.5 Y:0 K:21.6",
        "L*=76.09 a*=1.57 b*=\u22126.83",
        "Lab 76.09, 1.57, -6.83",
    ],
)
def test_pasted_shade(text):
    assert parse_percents(text) == {"#babbc8": 100}


@pytest.mark.parametrize(
    "text",
    [
        '["#264653", "#287271"]',
        "['264653', '287271']",
        "[[38, 70, 83], [40, 114, 113]]",
        "38,70,83, 40,114,113",
        "264653\r\n287271\r\n",
        '{"Charcoal": "264653", "Myrtle green": "287271"}',
        '[{"hex": "#264653", "share": 0.5, "name": "teal"}, {"hex": "#287271", "share": 0.5}]',
        "--charcoal: #264653ff;\n--myrtle-green: #287271ff;",
        "https://coolors.co/palette/264653-287271?ref=1",
        "coolors.co/264653-287271",
        "https://colorhunt.co/palette/264653287271",
    ],
)
def test_pasted_palette(text):
    assert parse_percents(text) == {"#264653": 50, "#287271": 50}


@pytest.mark.parametrize(
    ("text", "percents"),
    [
        ("teal 0.6, gold 0.4", {"teal": 60, "gold": 40}),
        ("0.6 teal 0.4 gold", {"teal": 60, "gold": 40}),
        ("60% teal 40% gold", {"teal": 60, "gold": 40}),
        ("teal (60%), gold (40%)", {"teal": 60, "gold": 40}),
        ("teal\t60\ngold\t40", {"teal": 60, "gold": 40}),
        ('{"teal": 0.6, "gold": 0.4}', {"teal": 60, "gold": 40}),
        ("teal:0.5%", {"teal": 0.5}),
        ("teal:1", {"teal": 1}),
        ("teal:0.5, gold:40", {"teal": 0.5, "gold": 40}),
        ("255,0,0 60, 0,0,255 40", {"#ff0000": 60, "#0000ff": 40}),
        ("333,666,999,ccc", dict.fromkeys(["#333333", "#666666", "#999999", "#cccccc"], 25)),
        ("red white navy and gold", dict.fromkeys(["red", "white", "navy", "gold"], 25)),
        ("red, green, or blue", {"red or green or blue": 100}),
        ("red green or blue", {"red or green or blue": 100}),
        ("navy, red or pink", {"navy": 50, "red or pink": 50}),
        ("warm colours", {"warm": 100}),
        ("30% black and white", {"black": 30, "white": 70}),
        ("B&W", {"monochrome": 100}),
    ],
)
def test_lists_and_weights(text, percents):
    assert parse_percents(text) == percents


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("256, 128, 128", "not an RGB colour"),
        ("0, 100, 100, 0", "not an RGB colour"),
        ("0xbabbc8ff", "not a colour"),
        ("cmyk(0, 50, 100)", "four percentages"),
        ("red rose", "'red rose' is not a colour"),
        ("red white, blue", "'red white' is not a colour"),
        ("red 60 or pink", "after the last choice"),
        ("red or multicolour", "several colours"),
        ("https://coolors.co/generate", "has no hex codes"),
    ],
)
def test_ambiguous_text_is_refused(text, message):
    with pytest.raises(ColorhistError, match=message):
        parse_query(text)
