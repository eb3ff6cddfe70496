"""Each option gives the same rows in Python, SQL, the command, the JSON API and the page."""

import json
from contextlib import closing
from functools import partial
from urllib.parse import urlencode

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import ImageOps
from sqlite_utils import Database
from support.copies import encode_jpeg, load_photo
from support.serving import get, get_card_keys, get_json_keys, serve
from support.shop import API, PAGE
from support.sql import query_scalar

from datasette_colorhist import Collection, ColorhistError
from datasette_colorhist.cli import colorhist
from datasette_colorhist.search.methods.registry import METHODS
from datasette_colorhist.search.options import OPTIONS

LIKE = {"like": 9}
BLOCKS = {**LIKE, "method": "colorwise"}
# For each option: a search, and a value of the option that changes what it finds.
CASES = {
    "method": (LIKE, "quad"),
    "hist": (LIKE, "lab"),
    "crop": (LIKE, (0, 0, 0.25, 0.25)),
    "mask": (BLOCKS, "1" * 8 + "0" * 56),
    "dh": (BLOCKS, 120),
    "ds": (BLOCKS, 0.9),
    "min_votes": (BLOCKS, 0),
    "min_score": ({"color": "red"}, 0.5),
    "within": ({"color": "2a5cd0"}, 5),
    "group": (LIKE, "product"),
    "has_color": (LIKE, ["285ad2", "d7af7d"]),
    "main_color": (LIKE, ["red"]),
    "order": ({}, "-lightness"),
    "keys": ({"sketch": "2x1:285ad2,d7af7d"}, [1, 3, 5]),
}


def as_text(search):
    """Pairs of a name and text, as a URL and a command have them."""
    for name, given in search.items():
        if name in OPTIONS and OPTIONS[name].is_repeatable:
            yield from ((name, item) for item in given)
        elif isinstance(given, tuple):
            yield name, ",".join(map(str, given))
        else:
            yield name, str(given)


async def assert_the_same_everywhere(path, site, search):
    keys = [hit.key for hit in Collection(path, "photos").search(k=25, **search)]
    assert keys

    options = {name: given for name, given in search.items() if name in OPTIONS}
    for kind in search.keys() - options.keys():  # SQL lists a table by itself
        target = search[kind]
        function = {"like": "like", "text": "search_text"}.get(kind, "search")
        call = f"colorhist_{function}('photos', ?, 25, ?)"
        with closing(Database(path)) as db:
            assert [
                h["key"] for h in json.loads(query_scalar(db, call, target, json.dumps(options)))
            ] == keys

    flags = [f"--{n.replace('_', '-')}={text}".removesuffix("=True") for n, text in as_text(search)]
    printed = CliRunner().invoke(colorhist, ["search", str(path), "-n", "25", *flags])
    assert [int(line.split("\t")[1]) for line in printed.stdout.splitlines()] == keys

    query = urlencode([(f"_{name}", text) for name, text in as_text(search)] + [("_size", 25)])
    assert get_json_keys(await get(site, f"{API}?{query}")) == keys
    assert get_card_keys(await get(site, f"{PAGE}?{query}")) == list(map(str, keys))
    return keys


@pytest.mark.parametrize("option", [name for name in OPTIONS if name != "fold_copies"])
async def test_an_option(shop_file, shop, option):
    search, given = CASES[option]
    keys = await assert_the_same_everywhere(shop_file, shop, {**search, option: given})
    assert keys != [hit.key for hit in Collection(shop_file).search(k=25, **search)]


@pytest.mark.parametrize("method", [name for name in METHODS if name not in ("copy", "semantic")])
async def test_a_method(shop_file, shop, method):
    search = LIKE if METHODS[method].descriptor_type else {"color": "red"}
    await assert_the_same_everywhere(shop_file, shop, {**search, "method": method})


async def test_a_text(shop_file, shop):
    keys = await assert_the_same_everywhere(shop_file, shop, {"text": "odd photos in red"})
    assert all(key % 2 for key in keys)


async def test_copies(tmp_path):
    path, cat = tmp_path / "shop.db", load_photo("chelsea")
    images = [load_photo("coffee"), ImageOps.mirror(cat), cat, ImageOps.grayscale(cat)]
    with closing(Database(path)) as db:
        db["photos"].insert_all(
            ({"id": n, "image": encode_jpeg(i)} for n, i in enumerate(images)), pk="id"
        )
    Collection(path, "photos").ingest(workers=1)
    Collection(path).duplicates()
    site = serve(path)
    result_keys = await assert_the_same_everywhere(path, site, {"like": 2, "method": "copy"})
    assert sorted(result_keys) == [1, 3]
    assert len(await assert_the_same_everywhere(path, site, {"like": 0, "fold_copies": True})) == 1


def test_an_intersection_with_colour_text_ends_at_nothing_in_common(shop_file):
    search = partial(Collection(shop_file).search, color="c81e1e", method="intersect", k=30)
    scores = [hit.score for hit in search(min_score=0)]
    assert scores[-1] == 0 < scores[0]
    assert [hit.score for hit in search()] == [score for score in scores if score]


def test_python_takes_numpys_values_and_names_slips(shop_file):
    shop = Collection(shop_file)
    hits = shop.search(like=np.array([3, 4]), unlike=np.array([1, 2]), k=np.int64(3))
    assert hits == shop.search(like=[3, 4], unlike=[1, 2], k=3)
    assert hits[1:].json["results"] == hits.json["results"][1:]
    for slip, words in [({"colour": "red"}, "use color"), ({"parameters": [3]}, "are named")]:
        with pytest.raises(ColorhistError, match=words):
            shop.search(**slip)
    for database in None, 3, b"x", ":memory:":
        with pytest.raises(ColorhistError, match="a database"):
            Collection(database)
