import pytest

from datasette_colorhist.color.books import Books, activate_books
from datasette_colorhist.color.phrases import parse_text
from datasette_colorhist.color.text import parse_query
from datasette_colorhist.errors import ColorhistError, TooLargeError


@pytest.mark.parametrize(
    ("text", "color", "terms"),
    [
        ("red dress", "red", ["dress"]),
        ("Dark Blue dress!", "dark blue", ["dress"]),
        ('"orange" still life', None, ["orange", "still", "life"]),
        ("“orange” on blue", "blue", ["orange"]),
        ("vase in #1f2a44", "#1f2a44", ["vase"]),
        ("rose in red", "red", ["rose"]),
        ("red rose", "red", ["rose"]),
        ("blue denim jacket", "blue", ["denim", "jacket"]),
        ("red rose and blue vase", "red, blue", ["rose", "vase"]),
        ("blue 501 jeans", "blue", ["501", "jeans"]),
        ("bed", None, ["bed"]),
        ("501", None, ["501"]),
        ("lab coat", None, ["lab", "coat"]),
        ("red white and blue flag", "red, white and blue", ["flag"]),
        ("navy gold and white rug", "navy, gold and white", ["rug"]),
        ("navy cream and gold", "navy cream and gold", []),
        ("red, green, or blue rug", "red, green, or blue", ["rug"]),
        ("black and white", "black and white", []),
        ("black and white shoes", "black, white, monochrome", ["shoes"]),
        ("black and white shoes with red laces", "black and white, red", ["shoes", "laces"]),
        ("b&w photo", "b&w", ["photo"]),
        ("red shoes for men by clarks", "red", ["shoes", "men", "clarks"]),
        ("rug 128, 128, 128", "128, 128, 128", ["rug"]),
        ("(186, 187, 200) rug", "(186, 187, 200)", ["rug"]),
        ("rug R:186 G:187 B:200", "r:186 g:187 b:200", ["rug"]),
        ('rug ["#264653", "#2a9d8f"]', '["#264653", "#2a9d8f"]', ["rug"]),
        ("coolors.co/264653-2a9d8f rug", "coolors.co/264653-2a9d8f", ["rug"]),
        ("60% teal 40% gold rug", "60% teal 40% gold", ["rug"]),
        ("rug teal 0.6, gold 0.4", "teal 0.6, gold 0.4", ["rug"]),
        ("warm white lamp", "warm white", ["lamp"]),
        ("multicolour scarf", "multicolour", ["scarf"]),
        ("blue shirt, not black", "blue, not black", ["shirt"]),
    ],
)
def test_colours_and_terms(text, color, terms):
    parsed = parse_text(text)
    assert (parsed.color, parsed.terms) == (color, terms)
    assert not color or parse_query(color).included


@pytest.mark.parametrize(
    ("text", "color", "terms"),
    [
        ("hague blue sofa", "Hague Blue", ["sofa"]),
        ("RAL 5010 2 seater", "RAL 5010", ["2", "seater"]),
        ("The Blue Room rug", "The Blue Room", ["rug"]),
        ("sofa in Pigeon", "Pigeon", ["sofa"]),
        ("gray pigeon", "gray", ["pigeon"]),
        ("310 sofa", None, ["310", "sofa"]),
        ("paints 310 sofa", "paints 310", ["sofa"]),
    ],
)
def test_book_names(text, color, terms):
    without_books = parse_text(text)
    names = ["Hague Blue", "RAL 5010", "The Blue Room", "Pigeon", "310"]
    with activate_books(Books(("Paints", name, "#3d4e57") for name in names)):
        parsed = parse_text(text)
    assert (parsed.color, parsed.terms) == (color, terms)
    assert parse_text(text) == without_books


def test_or_groups_terms():
    assert parse_text("red shirt or dress in silk").term_groups == [["shirt", "dress"], ["silk"]]


def test_limits():
    assert len(parse_text(" ".join(f"word{n}" for n in range(12))).terms) == 12
    with pytest.raises(TooLargeError, match="limit is 12"):
        parse_text(" ".join(f"word{n}" for n in range(13)))
    with pytest.raises(TooLargeError, match="limit is 48"):
        parse_text("red " * 49)
    with pytest.raises(TooLargeError, match="limit is 1,000"):
        parse_text("a" * 1001)
    with pytest.raises(ColorhistError, match="nothing to search for"):
        parse_text("the, of")


@pytest.mark.parametrize(
    ("text", "index", "expected"),
    [
        ("orange bowl", 0, '"orange" bowl'),
        ('"orange" bowl', 0, "orange, bowl"),
        ("red rose", 0, '"red" "rose"'),
        ("red rose", 1, "red, rose"),
        ("rose in red", 0, "rose, in red"),
        ("red dress", 1, None),
    ],
)
def test_toggle_phrase(text, index, expected):
    parsed = parse_text(text)
    phrase = parsed.phrases[index]
    assert parsed.toggle_phrase(phrase) == expected
    if expected:
        assert (phrase.text in parse_text(expected).terms) == phrase.is_color


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("turqoise vase", "turquoise vase"),
        ("gren and yelow vase", "green and yellow vase"),
        ('"turqoise" vase', None),
        ("red sandal", None),
        ("red rose", None),
        ("blue denim", None),
    ],
)
def test_correct_spelling(text, expected):
    parsed = parse_text(text)
    assert parsed.correct_spelling(parsed.terms, 0.75) == expected
