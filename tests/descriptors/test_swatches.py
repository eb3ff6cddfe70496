import struct

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support.images import DEMO_IMAGES, create_solid_pixels, generate_patchwork

from datasette_colorhist.descriptors.blob import parse_blob, serialize_blob
from datasette_colorhist.descriptors.swatches.similarity import PaletteComparer
from datasette_colorhist.descriptors.swatches.swatches import Swatches
from datasette_colorhist.errors import ColorhistError
from datasette_colorhist.imaging.decode import decode
from datasette_colorhist.imaging.pixels import Pixels

RED, BLUE, GREEN = (216, 30, 30), (30, 80, 210), (30, 148, 59)


def compare_palettes(first, second):
    return PaletteComparer(first).score(second[None]).item()


def compute_swatches(rgb):
    return Swatches.from_pixels(Pixels(np.asarray(rgb, np.uint8)))


def compute_stripe_swatches(*colors):
    return compute_swatches(np.array([colors]).repeat(40, 0).repeat(12, 1))


def test_solid_image_gives_its_exact_colour():
    for rgb in [(0, 0, 0), (255, 255, 255), *np.random.default_rng(1).integers(0, 256, (30, 3))]:
        swatches = compute_swatches(create_solid_pixels(rgb))
        assert swatches.rgb[:, 0].tolist() == list(rgb)
        assert swatches.subject[0] == swatches.image[0] == 10_000


@pytest.mark.parametrize("color", [(228, 0, 43), (31, 42, 68), (200, 190, 160)])
def test_a_product_keeps_its_colour_beside_its_outline_and_backdrop(color):
    large = Image.new("RGB", (400, 400), "white")
    ImageDraw.Draw(large).ellipse((110, 70, 290, 330), color, "black", 4)
    swatches = compute_swatches(large.resize((100, 100), Image.Resampling.BOX))
    assert swatches.rgb[:, 0] == pytest.approx(color, abs=1)
    assert swatches.subject[0] > 7500
    assert swatches.image[0] == pytest.approx(2200, abs=250)


def test_a_small_vivid_accent_survives_in_a_photograph():
    rgb = decode(DEMO_IMAGES / "coffee.jpg").pixels.rgb.copy()
    rgb[20:26, 20:26] = (0, 200, 230)
    assert [0, 200, 230] in compute_swatches(rgb).rgb.T.tolist()


def test_blob_format():
    blob = compute_stripe_swatches(RED, RED, RED, BLUE).pack()
    assert len(blob) == 128
    assert blob[:12] == b"\x89CH\x01\x04\x00\x10\x00\x01\x00\x01\x00"
    assert blob[12:60] == bytes(RED + BLUE + RED * 14)
    assert struct.unpack("<16H", blob[92:124]) == (7500, 2500, *[0] * 14)
    assert Swatches.unpack(blob).pack() == blob


def test_wrong_total_or_length_is_rejected():
    header, payload = parse_blob(compute_stripe_swatches(RED).pack())
    for corrupt in (payload[:-1] + b"\x01", payload[:-2]):
        with pytest.raises(ColorhistError, match="damaged"):
            Swatches.unpack(serialize_blob(header, corrupt))
        with pytest.raises(ColorhistError, match="damaged"):
            Swatches.unpack_many([serialize_blob(header, corrupt)])


def test_similarity_is_symmetric_and_1_only_for_equal_swatches():
    random = np.random.default_rng(2)
    batch = [compute_swatches(generate_patchwork(random)) for _ in range(12)]
    scores = np.array([[compare_palettes(a, b) for a in batch] for b in batch])
    assert (scores == scores.T).all()
    assert ((scores == 1) == np.eye(12)).all()
    assert 0 <= scores.min() < scores.max() == 1


def test_similarity_depends_on_colours_and_fractions_but_not_position():
    query = compute_stripe_swatches(RED, RED, RED, BLUE)
    ranked = [
        compute_stripe_swatches(BLUE, RED, RED, RED),
        compute_stripe_swatches(*[(212, 34, 30)] * 3, BLUE),
        compute_stripe_swatches(RED, BLUE, BLUE, BLUE),
        compute_stripe_swatches(GREEN, GREEN, GREEN, BLUE),
        compute_stripe_swatches(GREEN),
    ]
    scores = [compare_palettes(query, other_swatches) for other_swatches in ranked]
    assert scores[0] > 0.99
    assert (np.diff(scores) < 0).all()
    assert scores[-1] < 0.05


def test_pure_blue_is_most_similar_to_sky_blue():
    others = [(70, 120, 200), (128, 128, 128), (200, 170, 90)]
    sky, *rest = (
        compare_palettes(compute_stripe_swatches((0, 0, 255)), compute_stripe_swatches(rgb))
        for rgb in others
    )
    assert sky > max(0.02, *(2 * score for score in rest))


def test_similarity_parts_sum_to_the_score():
    query, other = (
        compute_stripe_swatches(RED, RED, BLUE),
        compute_stripe_swatches((200, 30, 40), BLUE, GREEN),
    )
    contributions = PaletteComparer(query).compute_contributions(other[None])
    assert contributions.shape == (2, 1)
    assert contributions.sum() == pytest.approx(compare_palettes(query, other), abs=1e-6)
