"""Small images that visualize descriptors in the cells of Datasette's tables."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..color.spaces import Colors, Floats

# A colour whose `Colors.spread` is below this is sorted as a grey.
_GREY_SPREAD = 20


class Preview(NamedTuple):
    # Shape (height, width, 3 or 4). It is shown enlarged to `width` by `height` pixels.
    pixels: NDArray[np.uint8]
    label: str
    width: int
    height: int

    @classmethod
    def draw_bar(cls, rgb: NDArray[np.uint8], fractions: Floats, label: str) -> Preview:
        """Draw colours of shape (3, n) as a bar sorted by hue, with widths set by `fractions`."""
        width, order = 120, sort_by_hue(rgb)
        rgb, fractions = rgb[:, order], fractions[order]
        positions = (np.arange(width) + 0.5) * fractions.sum() / width
        return cls(rgb.T[None, fractions.cumsum().searchsorted(positions)], label, width, 32)


def sort_by_hue(rgb: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Return the indices that sort `rgb`, shape (3, n): greys, then 12 hues, each dark to light."""
    colors = Colors(rgb)
    bands = np.where(colors.spread < _GREY_SPREAD, -1, (colors.quantize_hue(24) + 1) // 2 % 12)
    return np.lexsort((rgb.sum(axis=0), bands))
