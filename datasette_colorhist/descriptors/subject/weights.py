"""A histogram that weights an image's likely subject up and its background down."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from ...color.perception import apply_ramp
from ...color.spaces import Floats
from ...color.spec import parse_spec
from ...imaging.pixels import Pixels
from ..histogram.counts import Histogram
from ..planes import Plane, get_centre_weights
from .backdrop import Backdrop, find_backdrop
from .frame import find_content_box, remove_frame
from .product import weight_product

# With 16 steps of a* and b*, the greys run through the middle of their bins.
SUBJECT_SPEC = parse_spec("lab:12x16x16")

_BIN_CHROMAS: Floats = np.hypot(*SUBJECT_SPEC.compute_centres()[1:])
_VIVIDNESS_GAIN = 1 + 1.5 * apply_ramp(_BIN_CHROMAS, 15, 60)
# The standard deviation of the centre weighting, as a fraction of the side.
_CENTRE_SPREAD = 0.22
_EDGE_WEIGHT = 0.04
# The width of a scene's border as a fraction of the side, and the weight of its top and bottom.
_BORDER_WIDTH = 0.08
_TOP_BORDER_WEIGHT = 0.5
# A colour's weight falls with the square of this plus its relative density in the border.
_BORDER_OFFSET = 0.7
# A flat design has this fraction of its area in this many colours. Each bin is split into this many
# colours by lightness, since the shading of a grey photograph spans few bins.
_FLAT_FRACTION = (0.97, 0.85)
_FLAT_COLORS = 8
_LEVELS_PER_BIN = 3
# The backdrop's total weight divided by the product's, for a neutral and for a vivid backdrop.
_BACKDROP_WEIGHT_RATIO = (0.02, 0.5)
# The same for the paper of a line drawing.
_PAPER_WEIGHT_RATIO = 5.0
# The minimum weight of a backdrop pixel, so that a tiny spot does not become the subject.
_BACKDROP_FLOOR = (0.0003, 0.02)
# The coloured ground of a graphic is part of the design. Its pixels have this weight, ramped over
# this range of vividness.
_GROUND_WEIGHT = 0.4
_GROUND_VIVIDNESS = (0.0, 0.15)
_MIN_WEIGHT = 1e-6
_MAX_TRIMMED_BIN = 0.001
_MAX_TRIMMED_TOTAL = 0.03


@dataclass(frozen=True, eq=False)
class WeightedPixels:
    """Each pixel's bin of `SUBJECT_SPEC` and its weight, in flat arrays."""

    bins: NDArray[np.intp]
    weights: Floats

    @cached_property
    def totals(self) -> Floats:
        """For each bin, the sum of its pixels' weights."""
        return np.bincount(self.bins, self.weights, SUBJECT_SPEC.bins)


def compute_subject_histogram(pixels: Pixels) -> Histogram:
    return build_trimmed_histogram(weight_pixels(pixels).totals)


def weight_pixels(pixels: Pixels) -> WeightedPixels:
    """Weight each pixel by how likely it is to be part of the subject. A frame has weight 0."""
    if pixels.unmasked and pixels.alpha is not None:
        # The subject is found in the whole image, since a mask may hide the backdrop's border.
        whole = weight_pixels(pixels.unmasked)
        if (visible := whole.weights * (pixels.alpha.ravel() > 0)).any():
            return WeightedPixels(whole.bins, visible)
    content = remove_frame(pixels)
    weighted = _weight_content(content)
    if content is pixels:
        return weighted
    bins, weights = np.zeros(pixels.rgb.shape[:2], np.intp), np.zeros(pixels.rgb.shape[:2])
    for padded, part in zip((bins, weights), (weighted.bins, weighted.weights), strict=True):
        padded[find_content_box(pixels)] = part.reshape(content.rgb.shape[:2])
    return WeightedPixels(bins.ravel(), weights.ravel())


def _weight_content(pixels: Pixels) -> WeightedPixels:
    bins = SUBJECT_SPEC.find_bins(pixels.colors).ravel().astype(np.intp)
    opacity = None if pixels.alpha is None else pixels.alpha / 255
    area = WeightedPixels(bins, np.ones(len(bins)) if opacity is None else opacity.ravel())
    if opacity is not None and _is_cut_out(opacity):
        return area
    backdrop = find_backdrop(pixels.colors.lab, opacity)
    if backdrop is None:
        return WeightedPixels(bins, _weight_scene(area, pixels.colors.lab[0]))
    weights = _add_backdrop_weights(area, backdrop, weight_product(pixels.colors.lab, backdrop))
    if backdrop.certainty < 1:
        weights = _blend_weights(
            weights, _weight_scene(area, pixels.colors.lab[0]), backdrop.certainty
        )
    return WeightedPixels(bins, weights)


def build_trimmed_histogram(weights: Floats) -> Histogram:
    """Return the histogram of `weights`, without the many tiny bins that would double its size."""
    ascending = np.sort(weights[weights > 0])
    cumulative = ascending.cumsum()
    tail_end = ascending[cumulative.searchsorted(_MAX_TRIMMED_TOTAL * cumulative[-1])]
    min_weight = min(tail_end, _MAX_TRIMMED_BIN * cumulative[-1])
    return Histogram.from_weights(SUBJECT_SPEC, weights * (weights >= min_weight))


def _is_cut_out(opacity: Floats) -> bool:
    border = np.concatenate([opacity[0], opacity[-1], opacity[:, 0], opacity[:, -1]])
    return bool(border.mean() < 0.5)


def _add_backdrop_weights(area: WeightedPixels, backdrop: Backdrop, product: Plane) -> Floats:
    weights = area.weights * product.ravel()
    ratio, floor = (
        neutral + (vivid - neutral) * backdrop.vividness
        for neutral, vivid in (_BACKDROP_WEIGHT_RATIO, _BACKDROP_FLOOR)
    )
    ratio = max(ratio, _PAPER_WEIGHT_RATIO * backdrop.drawing)
    background = area.weights * (1 - backdrop.foreground.ravel())
    ground = backdrop.graphic * apply_ramp(backdrop.vividness, *_GROUND_VIVIDNESS)
    weight = max(floor, _GROUND_WEIGHT * ground, ratio * weights.sum() / max(background.sum(), 1))
    weights += min(weight, 1) * background
    # Only frames and transparent pixels have a weight of 0.
    weights += _MIN_WEIGHT * area.weights
    return weights


def _weight_scene(area: WeightedPixels, lightness: Floats) -> Floats:
    """Return weights that favour the centre, vivid colours, and colours that the border lacks.

    A design in a few flat colours, such as a flag, has no subject and is weighted by area.
    """
    levels = (lightness.ravel() * (SUBJECT_SPEC.shape[0] * _LEVELS_PER_BIN / 100)).astype(np.intp)
    areas = np.bincount(area.bins * _LEVELS_PER_BIN + levels % _LEVELS_PER_BIN, area.weights)
    focus = apply_ramp(np.sort(areas)[-_FLAT_COLORS:].sum() / areas.sum(), *_FLAT_FRACTION)
    if not focus:
        return area.weights
    border = WeightedPixels(area.bins, area.weights * _get_border_weights(*lightness.shape))
    densities = border.totals / np.maximum(area.totals, _MIN_WEIGHT)
    saliency = _VIVIDNESS_GAIN / np.square(_BORDER_OFFSET + densities)
    weights: Floats = area.weights * _get_centrality(*lightness.shape) * saliency.take(area.bins)
    return weights if focus == 1 else _blend_weights(weights, area.weights, focus)


def _blend_weights(first: Floats, second: Floats, first_fraction: float) -> Floats:
    blend: Floats = first * (first_fraction / first.sum())
    blend += second * ((1 - first_fraction) / second.sum())
    return blend


@lru_cache(maxsize=32)
def _get_border_weights(height: int, width: int) -> Floats:
    """Return flat weights with a mean of 1. The sides count most, as they cross sky and ground."""
    rows, columns = (math.ceil(_BORDER_WIDTH * side) for side in (height, width))
    weights = np.zeros((height, width))
    weights[:rows] = weights[-rows:] = _TOP_BORDER_WEIGHT
    weights[:, :columns] = weights[:, -columns:] = 1
    return weights.ravel() / float(weights.mean())


@lru_cache(maxsize=32)
def _get_centrality(height: int, width: int) -> Floats:
    return get_centre_weights((height, width), _CENTRE_SPREAD).ravel() + _EDGE_WEIGHT
