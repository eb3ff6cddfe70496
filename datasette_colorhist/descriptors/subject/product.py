"""Weight the pixels of a product on a plain backdrop, discounting highlights and its wearer.

A wearer is detected as a head above a wider body. Skin is whatever resembles that head's face, so
no tone is favoured, and a brown object with no head is never classified as skin. If the top edge
crops the figure, the skin colour is sampled from the knees instead.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...color.perception import apply_ramp
from ...color.spaces import Floats
from ..planes import Plane, compute_median, get_bin_centres, get_centre_weights, measure_flatness
from .backdrop import Backdrop

# Pairs are the `start` and `end` arguments of `apply_ramp`. The flatness of a graphic, which needs
# no correction for lighting or framing:
_FLATNESS = (0.9, 0.8)
# The standard deviation of the centre weighting, as a fraction of the side.
_CENTRE_SPREAD = 0.25

# In L*: the median of a dark product, a highlight's excess over the median, and the start of white.
_DARK_LIGHTNESS = (55, 40)
_HIGHLIGHT_CONTRAST = (-6, 10)
_WHITE_LIGHTNESS = (95, 80)
# In C*: a highlight has the illuminant's colour, so it is nearly neutral.
_HIGHLIGHT_CHROMA = (12, 5)
_HIGHLIGHT_WEIGHT = 0.2

# Downscaling blends a fine pattern with its ground. A pixel's weight is multiplied by up to this
# factor, or divided by it, as it exceeds its neighbourhood by this much: in C* for clothes, whose
# stripes and checks name them, and in L* for objects, whose seams and creases do not.
_PATTERN_GAIN, _PATTERN_CHROMA = 2.7, 5.0
_RELIEF_GAIN, _RELIEF_LIGHTNESS = 2.0, 8.0
# An object's base is often a sole, a shadow or a reflection. As fractions of its height:
_BASE_ROWS = (0.68, 0.82)
_BASE_WEIGHT = 0.4
# Tan is the colour of undyed insoles and linings. Its CIELAB hue and the tolerance, in degrees:
_TAN_HUE = 60
_TAN_HUE_TOLERANCE = (38, 5)
_TAN_CHROMA = (0, 12)
_TAN_WEIGHT = 0.45

_MIN_HEAD_PIXELS = 5
# The rows in which a head is measured, as fractions of the figure's height.
_BROW_ROWS = (0.04, 0.13)
# Below this fraction of its height, a figure is wider than its head. A tie with its loop is not.
_TORSO_START = 0.4
# A head fills this fraction of its width. The handles of a bag do not.
_MIN_HEAD_FILL = 0.75
# A figure's height divided by its width.
_MIN_ASPECT_RATIO = 0.85
# A figure that extends below this fraction of the height is cropped by the bottom edge.
_BOTTOM_EDGE = 0.95

# In head widths.
_HEAD_HEIGHTS = (0.9, 1.5)
_MIN_BODY_WIDTH = 1.3
_SHOULDER_WIDTH = 1.5
_MAX_HEAD_OFFSET = 0.6
_CHEST_HALF_WIDTH = (1.0, 0.6)

# In head heights below the chin. With less of the body in view, the image is a portrait.
_MIN_BODY_HEIGHT = 1.5
_COLLAR = (-0.1, 0.2)
_WAIST = (1.4, 2.2)

# Skin of every tone lies within these CIELAB hues, in degrees, and saturations, C* / (L* + 16).
_SKIN_HUES = (20, 85)
_SKIN_SATURATIONS = (0.08, 0.75)
_MIN_SKIN_IN_FACE = 0.5
# How far other skin may differ from the face: in hue, as a tangent, and in saturation, as a ratio.
# Shading changes neither much.
_HUE_TOLERANCE = (0.4, 0.25)
_MIN_SATURATION_RATIO = (0.25, 0.45)
_MAX_SATURATION_RATIO = (3.0, 2.2)
# The same for the logarithm of L* + 16.
_LIGHT_TOLERANCE = (0.8, 0.55)
# If this fraction of the chest matches the face, the clothes are skin-coloured.
_SKIN_COLORED_FRACTION = (0.3, 0.6)

# A figure is cropped by the top edge if it covers this fraction of the row at this depth.
_CROP_WIDTH = 0.15
_CROP_DEPTH = 0.03
# As fractions of the height. A cropped figure has a shirt above its trousers and shoes below them.
_SHIRT = (0.05, 0.35)
_SHOES = (1.0, 0.8)
_HIPS = (0.25, 0.65)
_KNEES = (0.72, 0.85)
# As a fraction of the image's width.
_HIP_HALF_WIDTH = (0.22, 0.1)
# A row of the hips is covered if it has less than this fraction of the skin at the knees. Shorts or
# briefs cover this fraction of the rows.
_MAX_COVERED_SKIN = 0.5
_CLOTHED_FRACTION = (0.1, 0.2)

# Weights, where the chest has 1.
_ARM_WEIGHT = 0.55
_PATTERN_WEIGHT = 0.3
_LEG_WEIGHT = 0.04
_SKIN_WEIGHT = 0.02
_SHIRT_WEIGHT = 0.15


def weight_product(lab: Floats, backdrop: Backdrop) -> Plane:
    """Return each pixel's weight, which is low for skin, hair, highlights and the periphery."""
    clothes = _weight_wearers(lab, backdrop)
    weights = backdrop.foreground if clothes is None else clothes
    photographed = apply_ramp(measure_flatness(lab[0], weights), *_FLATNESS)
    if clothes is None:
        silhouette = backdrop.silhouette
        is_cropped = silhouette[int(_CROP_DEPTH * len(silhouette))].mean() > _CROP_WIDTH
        adjusted = (_weight_legwear if is_cropped else _weight_object)(lab, backdrop)
        # Photographers centre the product.
        adjusted *= get_centre_weights(weights.shape, _CENTRE_SPREAD).astype(np.float32)
    else:
        chroma = _compute_chroma(lab)
        excess = chroma - _blur_plane(chroma)
        adjusted = clothes * np.exp(math.log(_PATTERN_GAIN) * np.tanh(excess / _PATTERN_CHROMA))
    adjusted = adjusted * _compute_highlight_weights(lab, adjusted)
    # Preserve the total weight, so that it does not depend on the product's position.
    adjusted *= weights.sum() / np.maximum(adjusted.sum(), 1e-6)
    return weights + photographed * (adjusted - weights)


def _weight_object(lab: Floats, backdrop: Backdrop) -> Plane:
    """Return the foreground, discounting creases, the base and tan parts."""
    lightness, a, b = lab.astype(np.float32)
    foreground = backdrop.foreground
    excess = lightness - _blur_plane(lightness * foreground) / (_blur_plane(foreground) + 1e-6)
    weights: Plane = foreground * np.exp(
        math.log(_RELIEF_GAIN) * np.tanh(excess / _RELIEF_LIGHTNESS)
    )
    rows = backdrop.silhouette.any(axis=1).cumsum(dtype=np.float32)
    weights *= 1 - (1 - _BASE_WEIGHT) * apply_ramp(rows / rows[-1].clip(1), *_BASE_ROWS)[:, None]
    tan = apply_ramp(abs(np.degrees(np.arctan2(b, a)) - _TAN_HUE), *_TAN_HUE_TOLERANCE)
    weights *= 1 - (1 - _TAN_WEIGHT) * tan * apply_ramp(_compute_chroma(lab), *_TAN_CHROMA)
    return weights


def _compute_chroma(lab: Floats) -> Plane:
    a, b = lab[1:].astype(np.float32)
    chroma: Plane = np.sqrt(a * a + b * b)
    return chroma


def _blur_plane(plane: Plane) -> Plane:
    """Return the mean of each pixel's 5x5 neighbourhood, repeating the edges."""
    for _ in range(2):
        padded = np.concatenate([plane[:1], plane[:1], plane, plane[-1:], plane[-1:]])
        pairs = padded[1:] + padded[:-1]
        plane = (pairs[:-3] + pairs[2:-1] + padded[4:]).T
    return plane / np.float32(25)


def _compute_highlight_weights(lab: Floats, weights: Plane) -> Plane:
    lightness = lab[0].astype(np.float32)
    cumulative = np.bincount(lightness.astype(np.intp).ravel(), weights.ravel()).cumsum()
    median_lightness = int(cumulative.searchsorted(cumulative[-1] / 2))
    highlights = apply_ramp(lightness - median_lightness, *_HIGHLIGHT_CONTRAST) * apply_ramp(
        lightness, *_WHITE_LIGHTNESS
    )
    highlights *= apply_ramp(_compute_chroma(lab), *_HIGHLIGHT_CHROMA)
    factors: Plane = (
        1 - (1 - _HIGHLIGHT_WEIGHT) * apply_ramp(median_lightness, *_DARK_LIGHTNESS) * highlights
    )
    return factors


class _Head(NamedTuple):
    top: int
    chin: int
    middle: float
    width: float


def _weight_wearers(lab: Floats, backdrop: Backdrop) -> Plane | None:
    """Return each pixel's weight as part of the clothes, or None if no wearer is detected."""
    strips = []
    for columns in _split_between_heads(backdrop.silhouette):
        clothes = _weight_clothes(
            lab[..., columns], backdrop.silhouette[:, columns], backdrop.foreground[:, columns]
        )
        if clothes is None:
            return None
        strips.append(clothes)
    return np.hstack(strips)


def _split_between_heads(silhouette: NDArray[np.bool_]) -> list[slice]:
    """Return a range of columns for each figure that stands beside others, or else all columns."""
    rows = _find_figure_rows(silhouette)
    if rows is None:
        return [slice(None)]
    is_head = silhouette[: _get_brow_rows(rows).stop].sum(axis=0) >= _MIN_HEAD_PIXELS
    runs = np.flatnonzero(np.diff(is_head, prepend=False, append=False)).reshape(-1, 2)
    centres = runs[runs[:, 1] - runs[:, 0] >= _MIN_HEAD_PIXELS].mean(axis=1)
    cuts = [round((left + right) / 2) for left, right in pairwise(centres)]
    return [slice(*pair) for pair in pairwise([None, *cuts, None])]


def _weight_clothes(lab: Floats, silhouette: NDArray[np.bool_], foreground: Plane) -> Plane | None:
    """Like `_weight_wearers`, for one figure."""
    head = _find_head(silhouette)
    face = None if head is None else _measure_face_color(lab, head)
    if head is None or face is None:
        return None
    height, width = silhouette.shape
    vertical = (np.arange(height, dtype=np.float32)[:, None] - head.chin) / (head.chin - head.top)
    horizontal = abs(np.arange(width, dtype=np.float32) - head.middle) / head.width
    below_collar, legs = apply_ramp(vertical, *_COLLAR), apply_ramp(vertical, *_WAIST)
    middle = apply_ramp(horizontal, *_CHEST_HALF_WIDTH)
    chest = below_collar * (1 - legs) * middle

    # A chest that looks like the backdrop is a white shirt on white. Fine patterns count too.
    min_weights = np.where(silhouette, np.float32(_PATTERN_WEIGHT), _mask_above_figure(silhouette))
    clothes: Plane = np.maximum(foreground, chest * middle * min_weights)
    clothes *= below_collar * (1 - (1 - _LEG_WEIGHT) * legs)
    clothes *= _ARM_WEIGHT + (1 - _ARM_WEIGHT) * middle
    skin = _compute_skin_similarity(lab, face)
    skin_colored = apply_ramp((skin * chest).sum() / chest.sum(), *_SKIN_COLORED_FRACTION)
    clothes *= 1 - (1 - max(_SKIN_WEIGHT, skin_colored)) * skin
    return clothes


def _weight_legwear(lab: Floats, backdrop: Backdrop) -> Plane:
    """Return the foreground of a figure cropped at the top, discounting shirt, shoes and skin."""
    silhouette = backdrop.silhouette
    height, width = silhouette.shape
    vertical = get_bin_centres(height).astype(np.float32)[:, None]
    row_weights = _SHIRT_WEIGHT + (1 - _SHIRT_WEIGHT) * apply_ramp(vertical, *_SHIRT) * apply_ramp(
        vertical, *_SHOES
    )
    hips, knees = (
        slice(*(int(fraction * height) for fraction in rows)) for rows in (_HIPS, _KNEES)
    )
    tone = _measure_skin_color(lab[:, knees][:, silhouette[knees]])
    legwear: Plane = backdrop.foreground * row_weights
    if tone is None:
        return legwear
    skin = _compute_skin_similarity(lab, tone)
    body = apply_ramp(abs(get_bin_centres(width) - 0.5), *_HIP_HALF_WIDTH).astype(np.float32)
    skin_per_row = (skin * silhouette) @ body
    # Trousers of the colour of skin show no less of it at the hips than at the knees.
    covered = skin_per_row[hips, None] < _MAX_COVERED_SKIN * skin_per_row[knees].mean()
    clothed = apply_ramp(covered.mean(), *_CLOTHED_FRACTION)
    # Covered rows that look mostly like the backdrop are white cloth.
    white = covered & (silhouette[hips, None] @ body < body.sum() / 2)
    legwear[hips] = np.maximum(legwear[hips], clothed * _PATTERN_WEIGHT * white * body**2)
    legwear *= 1 - (1 - _SKIN_WEIGHT) * clothed * skin
    return legwear


def _mask_above_figure(silhouette: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the pixels with silhouette at or below them, unlike those beside a boot's heel."""
    if silhouette[round(_BOTTOM_EDGE * len(silhouette)) :].any():
        return np.ones_like(silhouette)
    return np.logical_or.accumulate(silhouette[::-1])[::-1]


def _find_figure_rows(silhouette: NDArray[np.bool_]) -> NDArray[np.intp] | None:
    """Return the rows that `silhouette` occupies, or None if they are too few for a figure."""
    rows = np.flatnonzero(2 * silhouette.sum(axis=1) >= _MIN_HEAD_PIXELS)
    return rows if len(rows) >= _MIN_HEAD_PIXELS / _BROW_ROWS[1] else None


def _get_brow_rows(rows: NDArray[np.intp]) -> slice:
    return slice(*(rows[0] + round(fraction * (rows[-1] - rows[0])) for fraction in _BROW_ROWS))


def _find_head(silhouette: NDArray[np.bool_]) -> _Head | None:
    rows, counts = _find_figure_rows(silhouette), silhouette.sum(axis=1)
    if rows is None:
        return None
    top, height = int(rows[0]), int(rows[-1] - rows[0])
    lefts = silhouette.argmax(axis=1)
    spans = (silhouette.shape[1] - silhouette[:, ::-1].argmax(axis=1) - lefts) * (counts > 0)
    centres = lefts + spans / 2
    brow = _get_brow_rows(rows)
    width, middle = float(compute_median(spans[brow])), float(compute_median(centres[brow]))
    if (
        width < _MIN_HEAD_PIXELS
        or counts[brow].sum() < _MIN_HEAD_FILL * spans[brow].sum()
        or spans.max() > height / _MIN_ASPECT_RATIO
        or spans[top + round(_TORSO_START * height) :].max() < _MIN_BODY_WIDTH * width
        or abs(middle - compute_median(centres[rows])) > _MAX_HEAD_OFFSET * width
    ):
        return None
    highest, lowest = (top + round(width * multiple) for multiple in _HEAD_HEIGHTS)
    shoulders = np.append(spans[highest:lowest] > _SHOULDER_WIDTH * width, True)
    chin = highest + int(shoulders.argmax())
    if rows[-1] - chin < _MIN_BODY_HEIGHT * (chin - top):
        return None
    return _Head(top, chin, middle, width)


def _measure_face_color(lab: Floats, head: _Head) -> Floats | None:
    """Return the colour of the lower middle of `head`, or None if it cannot be skin."""
    size = head.chin - head.top
    left, right = (round(head.middle + side * head.width / 4) for side in (-1, 1))
    face = lab[:, head.top + size // 2 : head.chin - size // 8, left : right + 1].reshape(3, -1)
    return _measure_skin_color(face)


def _measure_skin_color(lab: Floats) -> Floats | None:
    """Return the median skin colour in `lab`, shape (3, n), or None if too little can be skin."""
    hue = np.degrees(np.arctan2(lab[2], lab[1]))
    saturation = np.hypot(lab[1], lab[2]) / (lab[0] + 16)
    skin = (hue == hue.clip(*_SKIN_HUES)) & (saturation == saturation.clip(*_SKIN_SATURATIONS))
    return compute_median(lab[:, skin]) if skin.sum() > _MIN_SKIN_IN_FACE * skin.size else None


def _compute_skin_similarity(lab: Floats, face: Floats) -> Plane:
    lightness, a, b = lab.astype(np.float32)
    face_a, face_b = (face[1:] * (face[0] + 16) / (face[1:] @ face[1:])).tolist()
    along, across = a * face_a + b * face_b, abs(a * face_b - b * face_a)
    saturation = along / (lightness + 16)
    hue_match = apply_ramp(across / np.maximum(along, 1), *_HUE_TOLERANCE)
    lightness_match = apply_ramp(
        abs(np.log((lightness + 16) / float(face[0] + 16))), *_LIGHT_TOLERANCE
    )
    similarity: Plane = (
        hue_match
        * lightness_match
        * apply_ramp(saturation, *_MIN_SATURATION_RATIO)
        * apply_ramp(saturation, *_MAX_SATURATION_RATIO)
    )
    return similarity
