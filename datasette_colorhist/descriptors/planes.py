"""Helpers for planes: arrays with one value for each pixel."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..color.spaces import Floats

Plane = NDArray[np.float32]

# In L*: less than one 8-bit level of grey.
_FLAT_STEP = 0.05


def get_bin_centres(count: int) -> Floats:
    """Return the centres of `count` equal intervals of 0..1."""
    return (np.arange(count) + 0.5) / count


def compute_median(values: NDArray[Any]) -> Any:
    """Return the upper median along the last axis, which is much faster than `np.median`."""
    return np.sort(values)[..., values.shape[-1] // 2]


def measure_flatness(lightness: NDArray[Any], weights: NDArray[Any]) -> float:
    """Return the weighted fraction of pixels equal to their left neighbour: high for graphics."""
    flat = abs(np.diff(lightness)) < _FLAT_STEP
    return float((flat * weights[:, 1:]).sum() / max(weights[:, 1:].sum(), 1e-6))


@lru_cache(maxsize=64)
def get_centre_weights(shape: tuple[int, ...], spread: float) -> Floats:
    """Return a read-only centred Gaussian whose standard deviation is `spread` times each side."""
    vertical, horizontal = (
        np.exp(-0.5 * ((get_bin_centres(side) - 0.5) / spread) ** 2) for side in shape[-2:]
    )
    weights: Floats = vertical[:, None] * horizontal
    weights.flags.writeable = False
    return weights
