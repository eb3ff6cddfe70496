"""The texture features of a signature, which use only L* and are invariant to mirroring."""

import numpy as np
from numpy.typing import NDArray

from ...color.spaces import Floats
from ..planes import Plane, get_bin_centres, get_centre_weights
from .pyramid import (
    Level,
    build_soft_bins,
    compute_gradients,
    halve_planes,
    pad_planes,
    quantize_fractions,
    to_hellinger,
)

# A pixel's neighbours as (row, column) in its 3x3 block, clockwise from the top.
_NEIGHBOURS = [(0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0), (0, 0)]
# In L*: a neighbour must be lighter by more than noise and JPEG artefacts make it.
_MIN_CONTRAST = 3.5
_CENTRE_SPREAD = 0.3

_CELL_COUNT = 32
_COHERENCES = build_soft_bins(get_bin_centres(_CELL_COUNT), [0.15, 0.4, 0.65, 0.9])
_DIRECTIONS = build_soft_bins(get_bin_centres(_CELL_COUNT), [0, 0.2, 0.5, 0.8, 1])


def _build_pattern_bins() -> NDArray[np.intp]:
    """Return each 8-bit pattern's bin: one per arc and its mirror image, and two for others."""

    def to_canonical(pattern: int) -> int:
        bits = [pattern >> index & 1 for index in range(8)]
        arcs = sum(bits[index] > bits[index - 1] for index in range(8))
        mirrored = sum(bits[-index] << index for index in range(8))
        return min(pattern, mirrored) if arcs <= 1 else 256 + (arcs > 2)

    return np.unique([to_canonical(pattern) for pattern in range(256)], return_inverse=True)[1]


_PATTERN_BINS = _build_pattern_bins()

TEXTURE_DIMENSIONS = 2 * len(set(_PATTERN_BINS)) + _COHERENCES.shape[1] * _DIRECTIONS.shape[1]


def compute_texture_features(full: Level, half: Level) -> list[Floats]:
    """Return `TEXTURE_DIMENSIONS` values in 0..255. A part's factor weights it in the distance."""
    padded = pad_planes(full.lab[0])
    return [
        255 * to_hellinger(_count_local_patterns(full, padded)),
        195 * to_hellinger(_count_local_patterns(half, pad_planes(half.lab[0]))),
        244 * to_hellinger(_count_edge_directions(full, padded)),
    ]


def _count_local_patterns(level: Level, padded: Plane) -> Floats:
    """Return a histogram of local binary patterns: which of a pixel's neighbours are lighter."""
    height, width = level.lab.shape[1:]
    # In the flattened plane each neighbour is at a fixed offset, which compares much faster.
    flat, stride = padded.ravel(), width + 2
    threshold = flat[stride + 1 : -stride - 1] + _MIN_CONTRAST
    codes = np.zeros(height * stride, np.uint8)
    bits = codes[: len(threshold)]
    for row, column in reversed(_NEIGHBOURS):
        bits += bits
        bits += (flat[row * stride + column :][: len(bits)] > threshold).view(np.uint8)
    patterns = codes.reshape(height, stride)[:, :width]
    weights = level.apply_opacity(get_centre_weights(patterns.shape, _CENTRE_SPREAD))
    counts = np.bincount(patterns.ravel(), weights.ravel(), 256)
    return np.bincount(_PATTERN_BINS, counts).astype(np.float64)


def _count_edge_directions(level: Level, padded: Plane) -> Floats:
    """Return a histogram of the coherence and direction of each 4x4 patch's structure tensor."""
    dx, dy = compute_gradients(padded)
    products = np.array([dx * dx, dy * dy, dx * dy])
    horizontal, vertical, mixed = halve_planes(halve_planes(products))
    cosine, sine = horizontal - vertical, 2 * abs(mixed)
    coherence = np.sqrt(cosine * cosine + sine * sine) / (horizontal + vertical + 2)
    # Below the noise an edge has no direction. The offset keeps rounding errors from choosing one.
    direction = np.arctan2(sine, cosine + 1e-3) / np.pi
    weights = get_centre_weights(coherence.shape, _CENTRE_SPREAD)
    if level.opacity is not None:
        weights = weights * halve_planes(halve_planes(level.opacity))
    cell = quantize_fractions(coherence, _CELL_COUNT) * _CELL_COUNT + quantize_fractions(
        direction, _CELL_COUNT
    )
    counts = np.bincount(cell.ravel(), weights.ravel(), _CELL_COUNT**2).reshape(
        _CELL_COUNT, _CELL_COUNT
    )
    histogram: Floats = _COHERENCES.T @ counts @ _DIRECTIONS
    return histogram
