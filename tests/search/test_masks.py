"""A mask selects part of a query's subject, and does not turn its backdrop into one."""

import numpy as np
import pytest

from datasette_colorhist.descriptors.registry import DescriptorConfig
from datasette_colorhist.imaging.pixels import Pixels
from datasette_colorhist.search.plan import mask_pixels


@pytest.mark.parametrize(
    "blocks, expected",
    [(np.s_[:, :3], "red"), (np.s_[:, 5:], "blue"), (np.s_[1:7, 1:4], "red"), (np.s_[:1], "white")],
)
def test_a_masked_product_on_white_keeps_its_colour(blocks, expected):
    rgb = np.full((128, 128, 3), 255, np.uint8)
    rgb[40:88, 36:64], rgb[40:88, 64:92] = (200, 30, 30), (40, 90, 210)
    mask = np.zeros((8, 8), np.bool_)
    mask[blocks] = True
    assert DescriptorConfig().describe(mask_pixels(Pixels(rgb), mask), ())["main_color"] == expected
