"""The decoded pixels from which every descriptor is computed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..color.spaces import Colors

MAX_SIDE = 128


@dataclass(frozen=True, eq=False)
class Pixels:
    """An upright sRGB image of at most `MAX_SIDE` pixels a side, not wholly transparent.

    `rgb` has the shape (height, width, 3). `alpha`, of shape (height, width), is each pixel's
    weight, or None where the image is opaque.
    """

    rgb: NDArray[np.uint8]
    alpha: NDArray[np.uint8] | None = None
    # The image before a query's mask made some of it transparent.
    unmasked: Pixels | None = None

    @cached_property
    def colors(self) -> Colors:
        """`rgb` as planes of shape (3, height, width), which cache their colour conversions."""
        return Colors(np.ascontiguousarray(self.rgb.transpose(2, 0, 1)))
