"""Whatever is not a descriptor, or not the right one, is an error and never a number."""

import gc
import re
import sqlite3
import weakref
import zlib
from contextlib import suppress

import numpy as np
import pytest
from sqlite_utils import Database
from support.images import create_solid_pixels, encode_pixels, generate_patchwork
from support.sql import add_images, query_error_message, query_scalar

from datasette_colorhist import sql
from datasette_colorhist.color.spec import parse_spec
from datasette_colorhist.descriptors.colorwise.blocks import Blocks, parse_grid
from datasette_colorhist.descriptors.colorwise.compare import BlockQuery
from datasette_colorhist.descriptors.layout.sketch import Sketch
from datasette_colorhist.errors import ColorhistError

IMAGE = encode_pixels(generate_patchwork(np.random.default_rng(9)))
MAKERS = {
    "hist_intersect": "hist_from_image",
    "hist_euclid": "hist_from_image",
    "quad_dist": "hist_from_image",
    "colorwise_votes": "colorwise_from_image",
    "colorwise_similarity": "colorwise_from_image",
    "signature_similarity": "signature_from_image",
    "palette_similarity": "swatches_from_image",
    "layout_similarity": "layout_from_image",
}


def iter_mutations(blob, random):
    yield from (b"", 7, 0.5, "text", IMAGE, blob + b"\0", blob + blob)
    for index in random.integers(0, len(blob), 40).tolist():
        yield blob[:index]
        yield blob[:index] + bytes([blob[index] ^ random.integers(1, 256)]) + blob[index + 1 :]


@pytest.mark.parametrize("function", MAKERS)
def test_corrupt_and_foreign_blobs(db, function):
    good = query_scalar(db, f"{MAKERS[function]}(?)", IMAGE)
    # A query for a layout may also be blocks.
    taken = {MAKERS[function], *["colorwise_from_image"] * (function == "layout_similarity")}
    others = [query_scalar(db, f"{maker}(?)", IMAGE) for maker in {*MAKERS.values()} - taken]
    assert query_scalar(db, "colorhist_check(?, ?)", good, good) == "ok"
    for bad in [*iter_mutations(good, np.random.default_rng(10)), *others]:
        assert query_scalar(db, "colorhist_check(?, ?)", good, bad) != "ok"
        for pair in [(good, bad), (bad, good), (bad, bad)][: 2 if bad in others else 3]:
            assert query_scalar(db, f"{function}(?, ?)", good, good) is not None
            assert re.search(
                "expected|damaged|upgrade|not a sketch",
                query_error_message(db, f"{function}(?, ?)", *pair),
            )


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [
        ("hist_intersect", "rgb", "lab"),
        ("quad_dist", "lab:4x8x2", "lab:8x4x2"),
        ("colorwise_votes", "2x8", "8x2"),
    ],
)
def test_descriptors_that_do_not_match(db, function, first, second):
    pair = [
        query_scalar(db, f"{MAKERS[function]}(?, ?)", IMAGE, shape) for shape in (first, second)
    ]
    checked = query_scalar(db, "colorhist_check(?, ?)", *pair)
    for message in checked, query_error_message(db, f"{function}(?, ?)", *pair):
        assert first in message
        assert second in message


def test_a_newer_blob_asks_for_an_upgrade(db):
    body = bytearray(query_scalar(db, "hist_from_colors('red')")[:-4])
    body[3] += 1
    newer = bytes(body) + zlib.crc32(body).to_bytes(4, "little")
    assert "upgrade" in query_scalar(db, "colorhist_check(?)", newer)


def test_quad_refuses_too_many_bins(db):
    blob = query_scalar(db, "hist_from_colors('red', 'rgb:13x12x12')")
    assert query_scalar(db, "hist_intersect(?, ?)", blob, blob) == 1
    assert "at most 1,728 bins" in query_error_message(db, "quad_dist(?, ?)", blob, blob)


def test_null_in_gives_null_out(db):
    for name, function in sql.build_functions(db.conn, 1).items():
        for arity in function.arities:
            for index in range(arity):
                arguments = ", ".join("null" if n == index else "1" for n in range(arity))
                assert query_scalar(db, f"{name}({arguments})") is None


def test_a_path_is_never_opened(db, tmp_path):
    (tmp_path / "a.png").write_bytes(IMAGE)
    assert "never opened" in query_error_message(db, "hist_from_image(?)", str(tmp_path / "a.png"))


def test_parsers_accept_or_explain_any_text():
    blocks = Blocks.unpack(Sketch.parse("1x2:red,blue").to_blocks().pack())
    pieces = [*"012x:,#( )-\0\u0663\ud800", "lab", "hsv:", "2x1", "1x2:", "red", "rgb(", "9" * 30]
    random = np.random.default_rng(11)
    accepted = 0
    for _ in range(3000):
        text = "".join(pieces[n] for n in random.integers(0, len(pieces), random.integers(0, 6)))
        for parse in (parse_spec, parse_grid, Sketch.parse, lambda mask: BlockQuery(blocks, mask)):
            with suppress(ColorhistError):
                accepted += parse(text) is not None
    assert accepted > 20


def test_the_functions_do_not_keep_their_connection_open():
    class Watched(sqlite3.Connection):
        pass

    db = Database(sqlite3.connect(":memory:", factory=Watched))
    assert "got a number" in query_scalar(db, "colorhist_check(1)")
    conn = weakref.ref(db.conn)
    del db
    gc.collect()
    assert conn() is None


def test_the_functions_do_not_rely_on_a_wrapper_that_may_be_freed(db):
    class Wrapper:
        conn = db.conn

        def __getattr__(self, name):
            return getattr(self.conn, name)

    add_images(db, [create_solid_pixels((255, 0, 0))])
    wrapper = Wrapper()
    sql.register_functions(wrapper)
    wrapper.conn = None
    assert query_scalar(db, "json_array_length(colorhist_search('images', 'red'))") == 1


@pytest.mark.parametrize(
    "call, words",
    [
        ("'teal:70,gold'", "ok"),
        ("'2x1:blue,'", "ok"),
        ("'blu'", "blue"),
        ("'336699'", "with a # before hex"),
        ("'2x2:blue'", "exactly 4 cells"),
        ("hist_from_colors('red'), 'blu'", "blue"),
    ],
)
def test_colour_text_and_sketches_can_be_checked(db, call, words):
    assert words in query_scalar(db, f"colorhist_check({call})")
