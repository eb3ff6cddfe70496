import io

import numpy as np
import pytest
from PIL import Image
from support.images import DEMO_IMAGES

from datasette_colorhist.descriptors.subject.plain import is_only_color
from datasette_colorhist.imaging.decode import decode
from datasette_colorhist.imaging.pixels import Pixels

Y, X = np.mgrid[0:1:300j, 0:0.999:400j][..., None]
RED, YELLOW, WHITE = np.array([(200, 30, 40), (245, 215, 40), (255, 255, 255)])
DISC = np.hypot(X - 0.5, Y - 0.5) < 0.1


def to_jpeg_pixels(levels):
    file = io.BytesIO()
    Image.fromarray(levels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=75)
    return decode(file.getvalue()).pixels


IMAGES = {
    "a swatch": (YELLOW + 0 * X, True),
    "a noisy swatch": (RED + np.random.default_rng(0).normal(0, 5, (300, 400, 3)), True),
    "a gradient": (RED + (YELLOW - RED) * Y, True),
    "a slanting gradient": (RED + (WHITE - RED) * (X + Y) / 2, True),
    "three stripes": (np.array([RED, WHITE, YELLOW])[(3 * X[..., 0]).astype(int)], True),
    "pinstripes": (np.where(X * 20 % 1 < 0.3, RED, WHITE), False),
    "a product on white": (np.where(DISC, RED, WHITE), False),
    "a white product on white": (np.where(DISC, WHITE - 12, WHITE), False),
}


@pytest.mark.parametrize("name", IMAGES)
def test_is_only_color(name):
    levels, expected = IMAGES[name]
    assert is_only_color(to_jpeg_pixels(levels)) is expected


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 2)])
def test_a_tiny_swatch_is_only_colour(shape):
    assert is_only_color(Pixels(np.full((*shape, 3), 90, np.uint8)))


def test_icon_is_not_only_colour():
    alpha = (255 * DISC[::3, ::4, 0]).astype(np.uint8)
    assert not is_only_color(Pixels(np.zeros((100, 100, 3), np.uint8), alpha))


def test_low_contrast_photograph_is_not_only_colour():
    for path in sorted(DEMO_IMAGES.iterdir())[::4]:
        foggy = 0.2 * decode(path).pixels.rgb + 170
        assert not is_only_color(Pixels(foggy.astype(np.uint8))), path.name
