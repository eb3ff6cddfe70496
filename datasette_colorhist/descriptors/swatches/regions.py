"""The weight of each swatch in the fraction of a term, which depends on the term's `Region`."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...color.perception import CELL_COUNT, apply_ramp, get_gamut_cells
from ...color.spaces import Floats
from ...color.terms import MOODS, Region
from .swatches import FRACTION_SCALE, Swatches

# The L* and C* over which a colour becomes white or pale grey.
_WHITE_LIGHTNESS = (65.0, 78.0)
_WHITE_CHROMA = (12.0, 6.0)
# White is a backdrop if its fraction of the image exceeds its fraction of the subject by this much.
_BACKDROP_EXCESS = (0.15, 0.35)
# The C* over which a hue counts in `multicolour`, and the weight of an earth tone such as sand.
_HUED_CHROMA = (10.0, 35.0)
_EARTHY_WEIGHT = 0.2
# Pairs of a CIELAB hue and its angle on a circle where red, yellow, green and blue are a quarter
# turn apart, and all greens are close together.
_HUE_ANGLES = ((25, 0), (93, 90), (115, 165), (160, 180), (265, 255), (340, 340), (385, 360))
# A smaller determinant is rounding error, which the cube root would amplify.
_MIN_DETERMINANT = 1e-9


def weight_swatches(swatches: Swatches, cells: NDArray[np.uint16], region: Region) -> NDArray[Any]:
    """Return weights in units of 1 / `FRACTION_SCALE`. They and `cells` are (swatches, images)."""
    subject = swatches.subject
    if region is Region.SUBJECT:
        return subject
    if region is Region.HUES:
        return np.asarray(subject * _compute_hue_variety(subject, cells))
    excess = np.subtract(swatches.image, subject, dtype=np.float64)
    white_excess = np.einsum("si,si->i", _get_whiteness().take(cells), excess) / FRACTION_SCALE
    excess *= 1 - apply_ramp(white_excess, *_BACKDROP_EXCESS)
    return np.asarray(excess + subject)


def _compute_hue_variety(subject: NDArray[np.uint16], cells: NDArray[np.uint16]) -> Floats:
    """Return 0 for at most two hues, and 1 for a subject that covers the hue circle evenly.

    The determinant of the moments of (1, cos, sin) is proportional to the mean squared area of the
    triangle that three random pixels span on that circle. Its maximum is 1/4.
    """
    moments = subject.T[:, None] @ _get_hue_moments().take(cells.T, axis=0)
    total, x, y, xx, xy = moments[:, 0].T / FRACTION_SCALE
    yy = total - xx
    determinant = total * (xx * yy - xy * xy) - x * x * yy + 2 * x * y * xy - y * y * xx
    return np.asarray(np.cbrt((4 * determinant - _MIN_DETERMINANT).clip(0)))


@cache
def _get_whiteness() -> Floats:
    cells, _, colors = get_gamut_cells()
    lightness, chroma, _ = colors.lch
    table = np.zeros(CELL_COUNT)
    table[cells] = apply_ramp(lightness, *_WHITE_LIGHTNESS) * apply_ramp(chroma, *_WHITE_CHROMA)
    return table


@cache
def _get_hue_moments() -> Floats:
    """Return each cell's weight times (1, cos, sin, cos², cos sin), shape (CELL_COUNT, 5)."""
    cells, _, colors = get_gamut_cells()
    _, chroma, hue = colors.lch
    hues, angles = np.transpose(_HUE_ANGLES)
    radians = np.radians(np.interp((hue - hues[0]) % 360 + hues[0], hues, angles))
    x, y = np.cos(radians), np.sin(radians)
    weights = apply_ramp(chroma, *_HUED_CHROMA)
    weights *= 1 - (1 - _EARTHY_WEIGHT) * MOODS["earthy"].compute_membership(colors)
    table = np.zeros((CELL_COUNT, 5))
    table[cells] = (weights * np.array([np.ones_like(x), x, y, x * x, x * y])).T
    return table
