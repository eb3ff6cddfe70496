"""Detect images that contain only colour, with no objects or texture."""

import numpy as np

from ...color.spaces import Floats
from ...imaging.pixels import Pixels

# Cell means at this resolution average out noise, but still show a small or faint object.
_CELLS_PER_SIDE = 32
# In 8-bit levels: the maximum and mean error of the cells against a model of stripes or a gradient.
_MAX_ERROR = 6.0
_MAX_MEAN_ERROR = 0.7
# Both limits double in an image that spans this many levels, which a foggy photograph does not.
_HIGH_CONTRAST_RANGE = 100
# In 8-bit levels: pixels that differ from their cells by more on average are a texture.
_MAX_NOISE = 3.0
_GRADIENT_DEGREE = 5
# Stripes are a pattern if they reverse direction more often than this, in steps above `_MIN_STEP`.
_MAX_REVERSALS = 10
_MIN_STEP = 10


def is_only_color(pixels: Pixels) -> bool:
    """Return True for a solid colour, a smooth gradient or a few flat stripes."""
    if pixels.alpha is not None and np.ptp(pixels.alpha) > _MAX_ERROR:
        return False
    rgb = pixels.colors.rgb.astype(np.float64)
    cells = _average_cells(rgb)
    for axis in (1, 2):
        profile = rgb.mean(axis=axis, keepdims=True)
        if _is_good_fit(cells, cells.mean(axis=axis, keepdims=True)):
            is_flat = np.abs(rgb - profile).mean() < _MAX_NOISE
            return bool(is_flat) and _count_reversals(profile.reshape(3, -1)) <= _MAX_REVERSALS
    vertical, horizontal = (_build_smoothing_matrix(side) for side in cells.shape[1:])
    noise = np.abs(np.diff(rgb, 2)).mean() / 2 if rgb.shape[2] > 2 else 0
    return _is_good_fit(cells, vertical @ cells @ horizontal) and bool(noise < _MAX_NOISE)


def _average_cells(planes: Floats) -> Floats:
    for _ in range(2):
        side = planes.shape[2]
        bounds = np.linspace(0, side, min(side, _CELLS_PER_SIDE) + 1).astype(int)
        planes = (np.add.reduceat(planes, bounds[:-1], axis=2) / np.diff(bounds)).swapaxes(1, 2)
    return planes


def _is_good_fit(cells: Floats, model: Floats) -> bool:
    errors = np.abs(cells - model)
    tolerance = 1 + np.ptp(model, axis=(1, 2)).max() / _HIGH_CONTRAST_RANGE
    return bool(max(errors.max() / _MAX_ERROR, errors.mean() / _MAX_MEAN_ERROR) < tolerance)


def _build_smoothing_matrix(length: int) -> Floats:
    """Return the symmetric matrix that projects `length` values onto their polynomial fit."""
    powers = np.vander(np.linspace(-1, 1, length), _GRADIENT_DEGREE + 1)
    return powers @ np.linalg.pinv(powers)


def _count_reversals(profile: Floats) -> int:
    """Return the most reversals between rising and falling in any channel of `profile`."""
    directions = (np.sign(steps[abs(steps) > _MIN_STEP]) for steps in np.diff(profile))
    return max(int(np.count_nonzero(np.diff(signs))) for signs in directions)
