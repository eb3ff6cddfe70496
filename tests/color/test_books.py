"""Colour books: reading their files, and their names in colour text."""

import numpy as np
import pytest
from support.reference_colors import compute_ciede2000, rgb_to_lab

from datasette_colorhist.color.book_file import read_book_file
from datasette_colorhist.color.books import Books, activate_books
from datasette_colorhist.color.text import inline_chips, parse_query, parse_term
from datasette_colorhist.errors import ColorhistError

NAMES = [
    "Hague Blue",
    "RAL 5010",
    "19-4052 TCX",
    "Mole's Breath",
    "Crème Brûlée",
    "Salt & Pepper",
    "And So To Bed",
    "No. 5, Deep",
    "100% Cotton",
    "Gray 50",
    "Blue (Dark)",
    "310",
    "藍色",
    "Navy",
    "Red",
]


@pytest.fixture
def books():
    rows = [("Paints", name, f"#0000{index:02x}") for index, name in enumerate(NAMES)]
    with activate_books(books := Books([("Yarns", "Navy", "#112233"), *rows])):
        yield books


@pytest.fixture
def read_colors(tmp_path):
    def read_text(text, name_column=None, illuminant=None, encoding="utf-8"):
        (tmp_path / "book.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_book_file(tmp_path / "book.csv", name_column, illuminant, encoding).colors

    return read_text


def test_every_label_parses_in_every_position(books):
    for chip in books.chips:
        query = parse_query(f"{chip.label}:60,teal")
        assert (query.included[0].term, query.included[0].share) == (chip, 0.6)
        assert parse_query(f"teal, {chip.label}").included[1].term == chip
        assert parse_query(f"teal, not {chip.label}").excluded == (chip,)
        assert parse_term(f"teal or {chip.label}").options[1] == chip


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("HAGUE-blue", "Hague Blue"),
        ("ral5010", "RAL 5010"),
        ("moles breath", "Mole's Breath"),
        ("creme brulee", "Crème Brûlée"),
        ("salt and pepper", "Salt & Pepper"),
        ("grey 50", "Gray 50"),
        ("gray 50%", "gray"),
        ("#310", "#331100"),
        # A basic word comes before the books, and they come before the other names.
        ("red", "red"),
        ("paints red", "Paints Red"),
        ("navy", "Navy"),
        ("yarns navy", "Yarns Navy"),
    ],
)
def test_lookup(books, text, label):
    assert [item.term.label for item in parse_query(text).included] == [label]


def test_an_error_suggests_book_names(books):
    with pytest.raises(ColorhistError, match="nearest names are: Hague Blue"):
        parse_query("hague")


def test_the_nearest_chips_are_exact():
    chips, colors = np.random.default_rng(0).integers(256, size=(2, 300, 3), dtype=np.uint8)
    book = Books(("Paints", f"C{n}", f"#{rgb.tobytes().hex()}") for n, rgb in enumerate(chips))
    indexes, differences = book.find_nearest_chips(rgb_to_lab(colors).T)
    pairs = rgb_to_lab(colors).repeat(len(chips), axis=0), np.tile(rgb_to_lab(chips), (300, 1))
    table = compute_ciede2000(*pairs).reshape(len(colors), -1)
    assert indexes.tolist() == table.argmin(axis=1).tolist()
    assert differences == pytest.approx(table.min(axis=1), abs=0.02)


def test_inline_chips(books):
    text = inline_chips("Hague Blue or teal 30%, dark, not RAL 5010")
    assert text == "#000000 or teal:30.0000%, dark, not #000001"


@pytest.mark.parametrize(
    "text",
    [
        "name,hex\nInk,#000020\nSky,87CEEB\n",
        "\ufeffOur range;;\r\n;;\r\nNo.;Colour name;Hex code\r\n1;Ink;'000020\r\n\r\n2;Sky;#87ceeb",
        "Colour\tR\tG\tB\nInk\t0\t0\t32\nSky\t135\t206\t235\n",
        "sep=,\nBlue,Green,Red,Name\n32,0,0,Ink\n235,206,135,Sky\n",
        'name,rgb\nInk,"0, 0, 32"\nSky,135-206-235\n',
        "name,color\nInk,rgb(0, 0, 32)\nSky,135,206,235\n",
        "name,hex,R,G,B\nInk,#000020\nSky,,135,206,235\nink,#000020\n",
        "Ink,#000020\nSky,#87ceeb\n",
        "Farbe;Wert\nInk;#000020\nSky;#87ceeb\n",
        "Ink,0,0,32\nSky,135,206,235\n",
    ],
)
def test_file_layouts(read_colors, text):
    assert read_colors(text) == {"Ink": "#000020", "Sky": "#87ceeb"}


@pytest.mark.parametrize(
    "text",
    [
        "name,R,G,B,L*,a*,b*\nFlame,255,0,0,55.5,90,-8.5\n",
        "Name;CIE L;CIE a;CIE b\nFlame;55,5;90;\u22128,5\n",
        'name,Lab\nFlame,"55.5, 90, -8.5"\n',
    ],
)
def test_lab_values_are_stored_as_given(read_colors, text):
    assert read_colors(text) == {"Flame": "lab-d65(55.5 90 -8.5)"}
    assert read_colors(text, illuminant="d50") == {"Flame": "lab(55.5 90 -8.5)"}


def test_file_options(read_colors):
    text = "code,name,hex\nP1,Crème,#f0e0c0\n"
    assert read_colors(text, name_column="Code") == {"P1": "#f0e0c0"}
    assert read_colors(text.encode("cp1252"), encoding="cp1252") == {"Crème": "#f0e0c0"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,hex\nCrème,#f0e0c0".encode("cp1252"), "not utf-8 text.*--encoding"),
        ("", "has no colours"),
        ("name,price\nInk,cheap", "none of the columns"),
        (
            "name,hex\nInk,#00002\nSky,#87ceeb\nSea,",
            "line 2: '#00002'.*line 4: the colour is missing",
        ),
        ("Ink,#00002\nSky,#87ceeb", "line 1: '#00002'"),
        ("name,hex\nInk,800", "a spreadsheet may have made it a number"),
        ("name,hex\nInk,#000020\nINK,#000021", "line 3: 'INK' has another colour on line 2"),
        ("name,r,g,b\nInk,0,0,300", "from 0 to 255"),
        ("name,hex\n\x1b[2JInk,#000020", "printable"),
    ],
)
def test_invalid_files(read_colors, text, message):
    with pytest.raises(ColorhistError, match=message):
        read_colors(text)
