"""The similarity of two images' colours, regardless of their positions.

Each image is a weighted sum of kernels, one at each swatch, and the score is the cosine between
two such sums. The kernel is positive definite, so the score is at most 1.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...color.perception import compute_distance
from ...color.scoring import DOUBLE_WEIGHT_CHROMA, SCORE_DECIMALS
from ...color.spaces import Floats
from .swatches import SWATCH_COUNT, Swatches

# The kernel has a sharp core and a faint tail, with these radii. The tail lets a screen's pure
# blue find the bluest photographs.
_CORE_RADIUS = 20.0
_TAIL_RADIUS = 100.0
_TAIL_WEIGHT = 0.4
# Fractions are interpolated this far from the subject's to the whole image's.
IMAGE_WEIGHT = 0.25

_FIRST, _SECOND = np.triu_indices(SWATCH_COUNT, 1)


def apply_kernel(distances: NDArray[Any]) -> NDArray[Any]:
    """Return the inner product, in 0..1, of swatches that are `distances` apart."""
    core, tail = (np.subtract(radius, distances) for radius in (_CORE_RADIUS, _TAIL_RADIUS))
    # In place, because this is most of the cost of a search.
    for part in (core, tail):
        part.clip(0, np.inf, out=part)
        part *= part
    tail *= tail
    core *= (1 - _TAIL_WEIGHT) / _CORE_RADIUS**2
    tail *= _TAIL_WEIGHT / _TAIL_RADIUS**4
    core += tail
    return np.asarray(core)


def compute_weights(swatches: Swatches, points: NDArray[Any]) -> Floats:
    """Return the weight of each swatch, which rises with its fraction and its chroma."""
    weights: Floats = np.sqrt(swatches.get_fractions(IMAGE_WEIGHT), order="C")
    weights *= 1 + np.sqrt(points[1] ** 2 + points[2] ** 2) / DOUBLE_WEIGHT_CHROMA
    return weights


def _compute_unit_weights(swatches: Swatches) -> Floats:
    """Scale the weights so that each image's inner product with itself is 1."""
    points = swatches.points
    weights = compute_weights(swatches, points)
    products = apply_kernel(compute_distance(points[:, _FIRST], points[:, _SECOND]))
    cross_terms = (products * weights[_FIRST] * weights[_SECOND]).sum(axis=0)
    unit_weights: Floats = weights / np.sqrt((weights**2).sum(axis=0) + 2 * cross_terms)
    return unit_weights


class PaletteComparer:
    """One image's swatches, prepared for comparison with those of many images."""

    def __init__(self, query: Swatches) -> None:
        weights = _compute_unit_weights(query)
        # The indices, weights and perceptual points of the slots that are in use.
        self.indices = weights.nonzero()[0]
        self.weights, self.points = weights[self.indices], query.points[:, self.indices]

    def score(self, others: Swatches) -> Floats:
        """Return the similarity of each image, in 0..1."""
        scores: Floats = self.compute_contributions(others).sum(axis=0)
        return scores.round(SCORE_DECIMALS)

    def compute_contributions(self, others: Swatches) -> Floats:
        """Return what each query swatch adds to each score, shape (len(indices), images)."""
        products = apply_kernel(compute_distance(self.points[..., None, None], others.points))
        sums = np.einsum("qsi,si->qi", products, _compute_unit_weights(others))
        contributions: Floats = self.weights[:, None] * sums
        return contributions
