"""A mood describes the whole image without a white backdrop, in filters, in ranking and in SQL."""

import numpy as np
import pytest
from sqlite_utils import Database
from support.images import encode_pixels
from support.serving import get, serve

from datasette_colorhist import Collection
from datasette_colorhist.errors import ColorhistError

RED, GRAY, BLACK, WHITE = (216, 30, 30), (128, 128, 128), (8, 8, 8), (255, 255, 255)
BLUE = (30, 80, 210)
GRAYSCALE = {"black on white"}
MULTICOLORED = {"rainbow", "no green"}


def draw_square(color, backdrop):
    """The square fills a quarter of the image, and is its subject."""
    pixels = np.full((64, 64, 3), backdrop, np.uint8)
    pixels[16:48, 16:48] = color
    return pixels


def draw_stripes(*colors):
    return np.array([colors * 4] * 24, np.uint8).repeat(2, axis=1)


IMAGES = {
    "gray on red": draw_square(GRAY, RED),
    "red on white": draw_square(RED, WHITE),
    "black on white": draw_square(BLACK, WHITE),
    "red on black": draw_square(RED, BLACK),
    "pink on white": draw_square((248, 200, 216), WHITE),
    "pink on pale gray": draw_square((248, 200, 216), (215, 215, 218)),
    "red and blue": draw_stripes(RED, BLUE, WHITE),
    "fire": draw_stripes(RED, (240, 120, 20), (230, 70, 20)),
    "no green": draw_stripes(RED, (245, 215, 30), BLUE, GRAY, GRAY, GRAY),
    "beige": draw_stripes((225, 210, 185), (200, 192, 180), (250, 248, 244)),
    "soil": draw_stripes((120, 80, 45), (180, 95, 60), (110, 110, 55)),
    "rainbow": draw_stripes(RED, (245, 215, 30), (40, 170, 60), BLUE),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("moods") / "moods.db"
    with Database(path) as db:
        rows = [{"name": name, "image": encode_pixels(rgb)} for name, rgb in IMAGES.items()]
        db["t"].insert_all(rows, pk="name")
    Collection(path, "t").ingest(blob_column="image", workers=1)
    return path


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("monochrome", GRAYSCALE),
        ("monochrome, black", GRAYSCALE),
        ("not monochrome", {*IMAGES} - GRAYSCALE),
        ("monochrome:70, red", {"red on black"}),
        ("dark", {"red on black", *GRAYSCALE}),
        ("pastel", {"pink on white", "pink on pale gray"}),
        ("vivid, not blue", {"red on white", "gray on red", "fire"}),
        ("neutral", {"beige", *GRAYSCALE}),
        ("earth tones", {"soil"}),
        ("multicolour", MULTICOLORED),
        ("not multicolored", {*IMAGES} - MULTICOLORED),
        ("colourful, green", {"rainbow"}),
    ],
)
@pytest.mark.asyncio
async def test_has_color(path, text, expected):
    assert {hit.key for hit in Collection(path).search(has_color=text)} == expected
    params = {"_has_color": text, "_shape": "array", "_col": "name"}
    response = await get(serve(path), "/moods/t.json", params=params)
    assert {row["name"] for row in response.json()} == expected


@pytest.mark.parametrize(
    ("text", "key", "score"),
    [
        ("monochrome", "gray on red", 0.25),
        ("monochrome", "red on white", 0),
        ("dark", "black on white", 1),
        ("vivid", "red on black", 0.25),
        ("multicolour", "rainbow", 1),
        ("multicolour", "red and blue", 0),
        ("not multicolour", "fire", 1),
        ("not monochrome", "gray on red", 0.75**2),
    ],
)
def test_scores(path, text, key, score):
    scores = {hit.key: hit.score for hit in Collection(path).search(color=text)}
    assert scores[key] == pytest.approx(score, abs=0.1)
    with Database(path) as db:
        sql = "select name, palette_match(swatches, ?) from t_colorhist"
        assert dict(db.execute(sql, [text])) == scores


def test_a_histogram_refuses_multicolour(path):
    with pytest.raises(ColorhistError, match="cannot be measured in a histogram"):
        Collection(path).search(color="multicolour", hist="lab")
