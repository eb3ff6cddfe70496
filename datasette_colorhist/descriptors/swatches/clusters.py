"""Greedy clustering of weighted colours."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...color.perception import apply_ramp, to_perceptual
from ...color.spaces import Colors, Floats

# The factor by which a vivid accent is preferred over a grey as a seed, ramped over this range of
# chroma.
_ACCENT_GAIN = 3.0
_ACCENT_CHROMA = (10.0, 40.0)
# The mean of a whole cluster would be desaturated. So its colour is the mean within this distance
# of its seed, with weights raised to this power so that a flat colour outweighs its outline.
_CORE_RADIUS = 18.0
_PEAK_POWER = 1.25


def cluster_colors(
    rgb: NDArray[Any], weights: Floats, max_clusters: int, min_distance: float, min_weight: float
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """Return cluster colours, shape (3, clusters), and a membership mask, shape (clusters, n).

    `rgb` has shape (3, n). The heaviest colour seeds the first cluster. Each further seed is the
    colour that is heaviest and farthest from the previous seeds. It must be at least `min_distance`
    from all of them and have at least `min_weight`.
    """
    points = to_perceptual(Colors(_round_to_uint8(rgb)))
    squares = (points * points).sum(axis=0)
    vividness = apply_ramp(np.hypot(points[1], points[2]), *_ACCENT_CHROMA)
    saliency = weights * (1 + (_ACCENT_GAIN - 1) * vividness) * (weights >= min_weight)

    # The squared distance to a point p is squares + p @ p - 2 p @ points: one product a step.
    ones = np.ones(len(weights))
    left = np.array([*(-2 * points), squares, ones]).T
    right = np.array([*points, ones, squares - min_distance**2])
    excesses = [left[weights.argmax()] @ right]
    gains = saliency * excesses[0]
    while len(excesses) < max_clusters and gains[peak := gains.argmax()] > 0:
        excesses.append(left[peak] @ right)
        np.minimum(gains, saliency * excesses[-1], out=gains)

    excess = np.array(excesses)
    members = excess.argmin(axis=0) == np.arange(len(excess))[:, None]
    cores = (
        members * np.maximum(_CORE_RADIUS**2 - min_distance**2 - excess, 0) * weights**_PEAK_POWER
    )
    return _round_to_uint8(rgb @ cores.T / cores.sum(axis=1)), members


def _round_to_uint8(rgb: Floats) -> NDArray[np.uint8]:
    return np.rint(rgb).astype(np.uint8)
