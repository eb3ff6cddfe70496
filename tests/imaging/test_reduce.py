"""Reducing an image, against Pillow's box filter."""

import numpy as np
import pytest
from PIL import Image

from datasette_colorhist.imaging.layers import Layers, reduce_strips


@pytest.mark.parametrize("width", [256, 257, 300, 384, 511, 512, 513, 700])
@pytest.mark.parametrize("height", [85, 86, 128, 170, 171, 400])
@pytest.mark.parametrize("rows", [37, 400], ids=["strips", "whole"])
def test_reducing_gives_pillows_pixels_across_and_then_down(width, height, rows):
    rgb = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    strips = [Layers(Image.fromarray(rgb[top : top + rows])) for top in range(0, height, rows)]
    narrowed = Image.fromarray(rgb).resize((256, height), Image.Resampling.BOX)
    expected = narrowed.resize((256, 85), Image.Resampling.BOX)
    reduce = reduce_strips(strips, height, (256, 85), weighted=False)
    assert reduce.color.tobytes() == expected.tobytes()
