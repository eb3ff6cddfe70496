"""Local changes between two images with the same framing, which their thumbnails may not show.

A watermark makes a version of an image. Other figures on a form, another caption or something
that enters the scene make a different image.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..descriptors.planes import Plane
from ..imaging.full_size import FullSizeImage
from ..imaging.layers import Size
from .blocks import split_blocks
from .tones import fit_tone_curve

# Images are compared at this many pixels a side at most, at which small print is still distinct.
_MAX_SIDE = 2048
_CELL_SIDE = 8
_TONE_SAMPLES = 20_000
# A change of tone moves no level by more than this beyond the median shift.
_MAX_TONE_SHIFT = 40
# All levels are of 255. A cell's relative error is its greatest error over this plus its contrast.
_BASE_CONTRAST = 80
_MIN_DETAIL_CONTRAST = 24
# A cell has changed from this relative error, provided that the best quarter stay below the other.
_MIN_CHANGED_ERROR, _MAX_TYPICAL_ERROR = 0.2, 0.04
# Small print changes less, so in a document a cell has changed from this relative error. Noise
# raises that to the first multiple of the median, up to `_MIN_CHANGED_ERROR`, or to the second.
_MIN_PRINT_ERROR, _PRINT_NOISE_MARGIN, _PRINT_BLUR_MARGIN = 0.1, 8.0, 3.2
# In a photograph, a change is this many pixels or more, that each differ by this much.
_MIN_CHANGED_PIXELS, _MIN_PIXEL_CHANGE = 12, 24
# In a document, this fraction of the detailed cells has much of its area at one plain level.
_MIN_DOCUMENT_FRACTION = 0.8
_MIN_PLAIN_FRACTION, _PLAIN_TOLERANCE = 0.3, 6
# A change goes one way if at most this fraction of its pixels go the other.
_MAX_OPPOSITE_FRACTION = 0.04
# A line of text is at least this many times as long as it is high.
_MIN_TEXT_ASPECT = 2.5
# The least fraction of its bounding box that a solid object changes, and that a label does.
_MIN_OBJECT_FILL, _MIN_LABEL_FILL = 0.65, 0.62
# A stroke stands out from its cell's median by this much. Lettering has this fraction of strokes.
_RELIEF_CELL_SIDE, _MIN_STROKE_RELIEF, _MIN_STROKE_FRACTION = 16, 25, 0.15


class LocalChange(NamedTuple):
    # Which image bears a watermark, 0 or 1. None if the change makes them different images.
    marked_index: int | None


def find_local_change(first: FullSizeImage, second: FullSizeImage) -> LocalChange | None:
    """Return None if a change of tone, resampling and compression account for all that differs."""
    smaller_size = min(first.size, second.size)
    # Blur, sharpening and a slight shift disturb fine detail everywhere, but not coarser detail.
    for divisor in (1, 2, 4):
        size = _limit_size(smaller_size, divisor)
        if min(size) < 2 * _CELL_SIDE:
            break
        planes = [image.shrink(size).to_planes()[:3] for image in (first, second)]
        lumas = _match_tones(*map(_smooth_planes, planes))
        contrasts = [np.ptp(split_blocks(luma), axis=-1) for luma in lumas]
        change = lumas[1] - lumas[0]
        errors = abs(split_blocks(change)).max(axis=-1)
        errors /= _BASE_CONTRAST + np.maximum(*contrasts)
        detail_errors = errors[np.minimum(*contrasts) > _MIN_DETAIL_CONTRAST]
        quartile, median = np.quantile(detail_errors, [0.25, 0.5]) if len(detail_errors) else (0, 0)
        print_noise = min(_PRINT_NOISE_MARGIN * median, _MIN_CHANGED_ERROR)
        changed_cells = errors > max(_MIN_PRINT_ERROR, print_noise, _PRINT_BLUR_MARGIN * median)
        if changed_cells.any() and _is_document_plane(planes[0][0], ~changed_cells):
            return LocalChange(None)
        if quartile > _MAX_TYPICAL_ERROR:
            continue
        in_cells = (errors > _MIN_CHANGED_ERROR).repeat(_CELL_SIDE, 0).repeat(_CELL_SIDE, 1)
        is_changed = in_cells[: size[1], : size[0]] & (abs(change) > _MIN_PIXEL_CHANGE)
        if is_changed.sum() < _MIN_CHANGED_PIXELS:
            break
        return LocalChange(_find_marked_image(lumas, is_changed))
    return None


def is_document(image: FullSizeImage) -> bool:
    """Whether nearly all of an image's detail is print on a plain ground, as in a screenshot."""
    return _is_document_plane(image.shrink(_limit_size(image.size)).to_planes()[0], np.True_)


def _limit_size(size: Size, divisor: int = 1) -> Size:
    scale = min(1, _MAX_SIDE / max(size)) / divisor
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def _is_document_plane(luma: NDArray[np.uint8], included: NDArray[np.bool_] | np.bool_) -> bool:
    cells = split_blocks(luma)
    cells = cells[(np.ptp(cells, axis=-1) > _MIN_DETAIL_CONTRAST) & included].astype(np.int16)
    if not len(cells):
        return False
    distances = cells - cells.min(axis=1, keepdims=True), cells.max(axis=1, keepdims=True) - cells
    tolerances = _PLAIN_TOLERANCE * np.ptp(cells, axis=1, keepdims=True) / 50
    plain_fractions = np.max(
        [(distance <= tolerances).mean(axis=1) for distance in distances], axis=0
    )
    return bool((plain_fractions >= _MIN_PLAIN_FRACTION).mean() >= _MIN_DOCUMENT_FRACTION)


def _find_marked_image(lumas: tuple[Plane, Plane], is_changed: NDArray[np.bool_]) -> int | None:
    """Return which image bears the change, or None if it does not look like a watermark."""
    # A few stray pixels do not count towards the outline.
    low, high = np.quantile(np.argwhere(is_changed), [0.05, 0.95], axis=0)
    extent = (high - low) / 0.9 + 1
    is_line = bool(extent.max() >= _MIN_TEXT_ASPECT * extent.min())
    fill = float(is_changed.sum() / extent.prod())
    # How far the change makes each image stand out from its surroundings, at each changed pixel.
    signs = np.sign(lumas[1][is_changed] - lumas[0][is_changed])
    reliefs = (
        _measure_relief(lumas[0], is_changed) * -signs,
        _measure_relief(lumas[1], is_changed) * signs,
    )
    if min(np.mean(signs > 0), np.mean(signs < 0)) <= _MAX_OPPOSITE_FRACTION:
        is_mark = is_line or fill < _MIN_OBJECT_FILL
    else:
        both_have_lettering = all(
            np.mean(relief > _MIN_STROKE_RELIEF) >= _MIN_STROKE_FRACTION for relief in reliefs
        )
        is_mark = is_line and (fill >= _MIN_LABEL_FILL or not both_have_lettering)
    return int(reliefs[1].mean() > reliefs[0].mean()) if is_mark else None


def _measure_relief(luma: Plane, is_changed: NDArray[np.bool_]) -> Plane:
    """Return the level of each changed pixel, less the median of its surroundings."""
    medians = np.median(split_blocks(luma, _RELIEF_CELL_SIDE), axis=-1)
    rows, columns = np.array(is_changed.nonzero()) // _RELIEF_CELL_SIDE
    relief: Plane = luma[is_changed] - medians[rows, columns]
    return relief


def _smooth_planes(planes: NDArray[np.uint8]) -> Plane:
    """Average 2x2 pixels, which weakens the noise of compression more than it weakens print."""
    padded = np.pad(planes, [(0, 0), (0, 1), (0, 1)], "edge").astype(np.uint16)
    rows = padded[:, 1:] + padded[:, :-1]
    return (rows[..., 1:] + rows[..., :-1]).astype(np.float32) / 4


def _match_tones(first: Plane, second: Plane) -> tuple[Plane, Plane]:
    """Return both lumas, one of them mapped to the other's tones, from Y, Cb and Cr planes."""
    stride = max(round((first[0].size / _TONE_SAMPLES) ** 0.5), 1)

    def map_tones(source: Plane, target: Plane) -> tuple[Plane, float]:
        levels, targets = source[0, ::stride, ::stride].ravel(), target[::stride, ::stride].ravel()
        # Lettering can be all that an image has of its level, and must not bend the curve.
        is_inlier = abs(targets - levels - np.median(targets - levels)) <= _MAX_TONE_SHIFT
        knots, values = fit_tone_curve(levels[is_inlier], targets[is_inlier])
        table = np.arange(1024, dtype=np.float32) / 4
        table = (table + np.interp(table, knots, values - knots)).clip(0, 255).astype(np.float32)
        luma = table.take((source[0] * 4).astype(np.intp))
        # Formulas for grey, and changes of white balance, weigh the colours differently.
        chroma = source[1:] - 128
        terms = chroma[:, ::stride, ::stride].reshape(2, -1)
        errors = (target - luma)[::stride, ::stride].ravel()
        weights = np.linalg.solve(terms @ terms.T + np.eye(2) * len(errors), terms @ errors)
        luma += np.tensordot(weights.astype(np.float32), chroma, 1)
        return luma, float(abs(errors - weights @ terms).mean() / (target[::stride].std() + 1))

    (forward, forward_error), (back, back_error) = (
        map_tones(first, second[0]),
        map_tones(second, first[0]),
    )
    return (forward, second[0]) if forward_error < back_error else (first[0], back)
