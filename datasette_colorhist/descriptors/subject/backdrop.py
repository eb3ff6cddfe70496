"""Separate a product from the plain backdrop that it was photographed against.

The backdrop is modelled as a quadratic colour surface fitted to the image's border. The product is
whatever differs from that surface more than a shadow could, or is enclosed by sharp edges.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...color.perception import apply_ramp
from ...color.spaces import Floats
from ..planes import Plane, compute_median

_MIN_SIDE = 8
_SAMPLES_PER_SIDE = 24
# The maximum CIELAB distance of an inlier from the surface, at each iteration of the fit.
_TOLERANCES = (20.0, 10.0, 5.0)
# In L*. Brushwork and foliage are rougher than this; sensor noise and JPEG artefacts are not.
_MAX_ROUGHNESS = 1.1
# Regularizes the linear and quadratic terms where few samples constrain them.
_RIDGE_PENALTY = np.diag([1e-6, 0.1, 0.1, 0.3, 0.3])
# A margin of this fraction of the shorter side is ignored, as it may hold scanning marks.
_MARGIN = 1 / 40
# In radians: keeps the samples away from the corners.
_CORNER_GAP = 0.15

# Pairs are the `start` and `end` arguments of `apply_ramp`. Chroma over lightness, which
# distinguishes a deep sky from pastel paper:
_VIVID_SATURATION = (0.18, 0.55)
_MIN_LIGHTNESS = 45

# Inlier fractions of the border: to continue a fit, and to accept a neutral or a vivid backdrop.
_MIN_INLIER_FRACTION = 0.4
_NEUTRAL_COVERAGE = 0.51
_VIVID_COVERAGE = 0.95
_COVERAGE_RAMP_WIDTH = 0.09
_CORNER_DISCOUNT = 0.02
_SHADOW_DISCOUNT = 0.07
# In L*: backdrops on which shadows show.
_SHADOW_LIGHTNESS = (65, 80)
# A border with this many transitions between inliers and outliers is a pattern.
_PATTERN_TRANSITIONS = (18, 12)
# In an image of stripes, this fraction of the non-backdrop pixels lies in bands.
_BAND_FRACTION = (0.95, 0.8)

# Distances from the surface, in CIELAB.
_FAINT_DISTANCE = (1.0, 2.5)
_MAX_BACKDROP_DISTANCE = 4
_MIN_SILHOUETTE_DISTANCE = 8
_STRONG_DISTANCE = 22
_MAX_SHADOW_DISTANCE = (30, 45)
_TINT_DISTANCE = (7, 14)
# Added to distances before they are compared, so that noise does not look like an outline.
_PURITY_OFFSET = 15

# Second differences of L*.
_FAINT_EDGE = 1.2
_STRONG_EDGE = 8
_CROPPED_EDGE = 6
# The multiples of the backdrop's noise that an edge and a tint must exceed.
_EDGE_NOISE_FACTOR = 4
_TINT_NOISE_FACTOR = 1.5

# An enclosed area is a hole, with this weight, if this fraction of it has the backdrop's colour.
_HOLE_FRACTION = (0.6, 0.3)
_HOLE_WEIGHT = 0.15
# The ratio of faint to distinct pixels in a white product, and in one that is entirely white.
_WHITE_PRODUCT_RATIO = (0.15, 0.7)
_ALL_WHITE_RATIO = (1.0, 1.8)

# A silhouette is a line drawing if at most this fraction of it is four pixels thick.
_THICK_FRACTION = (0.15, 0.03)
# Tint per unit of darkening, which is lower for ink than for a gold chain.
_INK_TINT = (1.1, 0.8)
# The area of the silhouette's bounding box, as a fraction of the image: a logo's, and a drawing's.
_DRAWING_EXTENT = (0.15, 0.3)
# The fraction of the silhouette that is thick and shaded, in a photograph and in a graphic. A pixel
# is shaded if it differs from its neighbour by this much L*.
_SHADED_FRACTION = (0.45, 0.3)
_MIN_SHADING = 0.3


class Backdrop(NamedTuple):
    """A detected backdrop. All values are in 0..1.

    `drawing` is the confidence that the foreground is a line drawing, and `graphic` that it is
    lettering or flat shapes. `silhouette` marks the pixels that clearly differ from the backdrop,
    and `foreground` is each pixel's weight in the product.
    """

    certainty: float
    vividness: float
    drawing: float
    graphic: float
    silhouette: NDArray[np.bool_]
    foreground: Plane


class _Border(NamedTuple):
    """Sample positions along the top, bottom, left and right, and the surface's terms at each.

    A sample is the mean of three adjacent pixels, so `rows` and `columns` have shape (3, samples).
    """

    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    terms: Floats


def find_backdrop(lab: Floats, opacity: Floats | None) -> Backdrop | None:
    """Return the plain backdrop of `lab`, shape (3, height, width), or None if there is none."""
    if min(lab.shape[1:]) < _MIN_SIDE:
        return None
    margin = int(min(lab.shape[1:]) * _MARGIN)
    inside = np.s_[..., margin : lab.shape[1] - margin, margin : lab.shape[2] - margin]
    inner = lab[inside]
    border = _get_border(*inner.shape[1:])
    samples = inner[:, border.rows, border.columns].mean(axis=1)
    if opacity is not None:
        samples[:, opacity[inside][border.rows, border.columns].min(axis=0) < 0.5] = np.nan
    fit = _fit_surface(samples, border.terms)
    if fit is None:
        return None
    surface, inliers = fit
    lightness, a, b = surface[:, 0]
    vividness = apply_ramp(np.hypot(a, b) / max(lightness, _MIN_LIGHTNESS), *_VIVID_SATURATION)
    certainty = _score_border_coverage(inliers.reshape(4, -1), lightness, vividness)
    if not certainty:
        return None

    residual = _subtract_surface(inner, surface)
    if opacity is not None:
        residual *= opacity[inside]
    distance = np.sqrt((residual * residual).sum(axis=0))
    certainty *= _compute_band_penalty(distance)
    if not certainty:
        return None
    foreground = np.zeros(lab.shape[1:], np.float32)
    foreground[inside] = _weight_foreground(residual, distance, border)
    silhouette = np.zeros(lab.shape[1:], np.bool_)
    silhouette[inside] = distance > _MIN_SILHOUETTE_DISTANCE
    drawing, graphic = _classify_marks(silhouette[inside], residual)
    return Backdrop(certainty, vividness, drawing, graphic, silhouette, foreground)


@lru_cache(maxsize=256)
def _get_border(height: int, width: int) -> _Border:
    # Closer together towards the corners, which a product is least likely to cover.
    along = -np.cos(np.linspace(_CORNER_GAP, np.pi - _CORNER_GAP, _SAMPLES_PER_SIDE))
    end = np.ones_like(along)
    x, y = np.concatenate([along, along, -end, end]), np.concatenate([-end, end, along, along])
    steps = np.array([[-1], [0], [1]])
    return _Border(
        np.rint((y + 1) / 2 * (height - 1) + steps * (abs(y) < 1)).clip(0, height - 1).astype(int),
        np.rint((x + 1) / 2 * (width - 1) + steps * (abs(x) < 1)).clip(0, width - 1).astype(int),
        np.stack([np.ones_like(x), x, y, x * x - 1, y * y - 1]),
    )


def _fit_surface(samples: Floats, terms: Floats) -> tuple[Floats, NDArray[np.bool_]] | None:
    """Return the coefficients for L*, a* and b*, and the inlier mask. NaN marks transparency."""
    opaque = samples[:, ~np.isnan(samples[0])]
    if 2 * opaque.shape[1] < samples.shape[1]:
        return None
    expected = compute_median(opaque)[:, None]
    for tolerance in _TOLERANCES:
        inliers = np.square(samples - expected).sum(axis=0) < tolerance**2
        if np.count_nonzero(inliers) < _MIN_INLIER_FRACTION * len(inliers):
            return None
        used = terms[:, inliers]
        solution = np.linalg.solve(used @ used.T + _RIDGE_PENALTY, used @ samples[:, inliers].T)
        surface = np.asarray(solution.T, np.float64)
        expected = surface @ terms
    roughness = compute_median(np.abs(samples[0] - expected[0])[inliers])
    return (surface, inliers) if roughness < _MAX_ROUGHNESS else None


def _score_border_coverage(inliers: NDArray[np.bool_], lightness: float, vividness: float) -> float:
    """Return the confidence, 0..1, that the surface surrounds the image. `inliers` is (4, samples).

    A vivid surface must cover nearly all of the border, or it is a sky or the field of a flag. A
    light one may cover less, because shadows hide some of it.
    """
    corners = np.count_nonzero(inliers[:2, [0, -1]] | inliers[2:, [0, -1]].T)
    if corners < 2:
        return 0.0
    coverage = np.count_nonzero(inliers) / inliers.size
    min_coverage = _NEUTRAL_COVERAGE + (_VIVID_COVERAGE - _NEUTRAL_COVERAGE) * vividness
    if corners > 2:
        min_coverage -= _CORNER_DISCOUNT * corners + _SHADOW_DISCOUNT * apply_ramp(
            lightness, *_SHADOW_LIGHTNESS
        )
    transitions = int(np.count_nonzero(inliers[:, 1:] != inliers[:, :-1]))
    return apply_ramp(coverage, min_coverage, min_coverage + _COVERAGE_RAMP_WIDTH) * apply_ramp(
        transitions, *_PATTERN_TRANSITIONS
    )


def _subtract_surface(lab: Floats, surface: Floats) -> Plane:
    y, x = (np.arange(side) * (2 / (side - 1)) - 1 for side in lab.shape[1:])
    level, slope_x, slope_y, curvature_x, curvature_y = surface.T[..., None]
    residual: Plane = lab.astype(np.float32)
    residual -= (level + slope_x * x + curvature_x * (x * x - 1)).astype(np.float32)[:, None, :]
    residual -= (slope_y * y + curvature_y * (y * y - 1)).astype(np.float32)[:, :, None]
    return residual


def _compute_band_penalty(distance: Plane) -> float:
    """Return a factor in 0..1 that is 0 for stripes and horizons, which span the whole image.

    Trousers also span it from top to bottom, so a vertical band must have a uniform colour.
    """
    differs = distance > max(_MIN_SILHOUETTE_DISTANCE, float(distance.max()) / 4)
    vertical = differs[0] & differs[-1] & (np.ptp(distance, axis=0) < _MIN_SILHOUETTE_DISTANCE)
    bands = (differs[:, :1] & differs[:, -1:]) | vertical
    in_bands = np.count_nonzero(differs & bands) / max(int(np.count_nonzero(differs)), 1)
    return apply_ramp(in_bands, *_BAND_FRACTION)


def _classify_marks(silhouette: NDArray[np.bool_], residual: Plane) -> tuple[float, float]:
    """Return `Backdrop.drawing` and `Backdrop.graphic`."""
    thick = silhouette
    for step in (1, 2):
        thick = thick[step:] & thick[:-step]
        thick = thick[:, step:] & thick[:, :-step]
    area = max(int(np.count_nonzero(silhouette)), 1)
    shaded = abs(residual[0, 1:-2, 1:-2] - residual[0, 1:-2, 2:-1]) > _MIN_SHADING
    graphic = apply_ramp(np.count_nonzero(thick & shaded) / area, *_SHADED_FRACTION)
    drawing = apply_ramp(np.count_nonzero(thick) / area, *_THICK_FRACTION)
    if drawing:
        lightness, a, b = residual[:, silhouette].sum(axis=1)
        drawing *= apply_ramp(np.hypot(a, b) / -lightness, *_INK_TINT) if lightness < 0 else 0
    if drawing:
        extent = np.ptp(silhouette.nonzero(), axis=1).prod() / silhouette.size
        drawing *= apply_ramp(extent, *_DRAWING_EXTENT)
    return drawing, graphic


def _compute_edges(lightness: Plane) -> Plane:
    """Return the absolute second difference, which is high at outlines and low in soft shadows."""
    # Where a product is cropped, the image's edge is its outline.
    edges: Plane = np.maximum(np.abs(lightness) - _CROPPED_EDGE, 0)
    twice = 2 * lightness[1:-1, 1:-1]
    edges[1:-1, 1:-1] = np.maximum(
        np.abs(lightness[:-2, 1:-1] + lightness[2:, 1:-1] - twice),
        np.abs(lightness[1:-1, :-2] + lightness[1:-1, 2:] - twice),
    )
    return edges


def _weight_foreground(residual: Plane, distance: Plane, border: _Border) -> Plane:
    edges = _compute_edges(residual[0])
    noise = _measure_noise(edges, border)
    purity = _compute_purity(distance)

    # A distinct pixel cannot be backdrop or shadow. A faint one can, but lies inside an outline.
    tint = np.sqrt(residual[1] ** 2 + residual[2] ** 2)
    distinct = np.maximum(
        apply_ramp(tint - _TINT_NOISE_FACTOR * noise, *_TINT_DISTANCE),
        apply_ramp(distance, *_MAX_SHADOW_DISTANCE),
    )
    outlined = (1 - distinct) * _find_enclosed(edges > _FAINT_EDGE + _EDGE_NOISE_FACTOR * noise)
    faint = outlined * apply_ramp(distance - noise, *_FAINT_DISTANCE)
    faint[2:, 2:] = np.minimum(faint[2:, 2:], faint[:-2, :-2])  # Erosion removes noise.

    # An area inside a strong outline is solid, unless the backdrop shows there: then it is a hole.
    enclosed = _find_enclosed(
        ((distance > _STRONG_DISTANCE) & (edges > _STRONG_EDGE)) | (distinct > 0.5)
    )
    within = enclosed & (distinct < 0.5)
    backdrop_fraction = np.count_nonzero(within & (distance < _MAX_BACKDROP_DISTANCE)) / max(
        int(np.count_nonzero(within)), 1
    )
    solid = np.maximum(
        _HOLE_WEIGHT * faint, outlined * apply_ramp(backdrop_fraction, *_HOLE_FRACTION)
    )

    # Other faint pixels are a white product on white, unless they are only a fringe around the
    # distinct ones. If they far outnumber those, highlights as white as the backdrop count too.
    faint_ratio = float((faint * purity * ~enclosed).sum() / max(distinct.sum(), 1))
    white = faint * apply_ramp(faint_ratio, *_WHITE_PRODUCT_RATIO)
    if faint_ratio > _ALL_WHITE_RATIO[0]:
        np.maximum(white, outlined * apply_ramp(faint_ratio, *_ALL_WHITE_RATIO), out=white)
    foreground: Plane = (distinct + np.where(enclosed, solid, white)) * purity
    return foreground


def _measure_noise(edges: Plane, border: _Border) -> float:
    """Return the median of `edges` at the border samples."""
    height, width = edges.shape
    samples = edges[border.rows.clip(1, height - 2), border.columns.clip(1, width - 2)]
    return float(compute_median(samples.ravel()))


def _find_enclosed(edges: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the pixels that have an edge above, below, to the left and to the right."""
    return _fill_rows(edges) & _fill_rows(edges.T).T


def _fill_rows(edges: NDArray[np.bool_]) -> NDArray[np.bool_]:
    width = edges.shape[1]
    first = np.where(edges.any(axis=1), edges.argmax(axis=1), width).astype(np.int16)
    end = (width - edges[:, ::-1].argmax(axis=1)).astype(np.int16)
    columns = np.arange(width, dtype=np.int16)
    between: NDArray[np.bool_] = (columns >= first[:, None]) & (columns < end[:, None])
    return between


def _compute_purity(distance: Plane) -> Plane:
    """Return weights that are low on outlines, where a white backdrop turns red into pink."""
    peak = distance.copy()
    for source, target in (
        (np.s_[1:], np.s_[:-1]),
        (np.s_[:-1], np.s_[1:]),
        (np.s_[:, 1:], np.s_[:, :-1]),
        (np.s_[:, :-1], np.s_[:, 1:]),
    ):
        np.maximum(peak[target], distance[source], out=peak[target])
    return np.square(np.square((distance + _PURITY_OFFSET) / (peak + _PURITY_OFFSET)))
