"""Whether an image is another one, only smaller or more compressed.

The source is reduced as the copy would have been. The two may then differ in each block only by
what the copy's compression can cause, so one changed digit or a slight change of tone fails.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..descriptors.planes import Plane
from ..imaging.full_size import FILTERS, FullSizeImage
from ..imaging.provenance import Provenance
from .blocks import FREQUENCIES, find_detailed_region, split_blocks, transform_blocks
from .changes import is_document

_REGION_SIDE = 256
# Images are compared in strips, to bound memory. A multiple of `_TONE_CELL_SIDE` in chroma.
_STRIP_ROWS = 256
# Errors are in levels of 255. A coefficient may be off by this much through rounding alone.
_ROUNDING_ERROR = 1.5
# The Euclidean norm of the errors, beyond their bounds, that a block of luma or chroma may have.
_MAX_BLOCK_EXCESS = (6.0, 12.0)
# Resampling filters disagree about fine detail. A block may differ by a multiple of the fraction
# of its detail by which nearly all blocks differ, up to the maximum.
_FILTER_QUANTILE, _FILTER_MARGIN, _MAX_FILTER_FRACTION = 0.97, 3.0, 0.45
_MIN_BLOCK_DETAIL = 8.0
# The same for the error of a lossy format that states no quantization steps, such as WebP.
_LOSSY_QUANTILE, _LOSSY_MARGIN, _MAX_LOSSY_ERROR = 0.9, 2.0, 32.0
# The root mean square change, in cells of this side, that an edit of tone or colour exceeds.
_TONE_CELL_SIDE = 32
_MAX_TONE_CHANGE = 0.8


class _Errors(NamedTuple):
    """How one channel of a copy differs from the reduced source."""

    # For each block: the norm of its errors beyond their bounds, and of the source's fine detail.
    excess: Plane
    detail: Plane
    # For each cell: the change of its mean in the copy, and the change that compression explains.
    tone_change: Plane
    simulated_tone_change: Plane


def is_reduction(copy: FullSizeImage, provenance: Provenance, source: FullSizeImage) -> bool:
    """Whether resizing and compressing `source` accounts for every block of `copy`."""
    if copy.has_alpha != source.has_alpha:
        return False
    copy, source = (image.to_stored_orientation(provenance.jpeg) for image in (copy, source))
    region = find_detailed_region(copy, _REGION_SIDE)
    expected = _resize_like(copy, provenance, source)
    bounds = _compute_bounds(provenance, copy.crop(region), expected.crop(region))
    simulated = expected.recompress(provenance.jpeg) if provenance.jpeg else expected
    width, height = copy.size
    strips = []
    for top in range(0, height, _STRIP_ROWS):
        strip = 0, top, width, min(top + _STRIP_ROWS, height)
        planes = (_split_channels(image.crop(strip)) for image in (copy, expected, simulated))
        strips.append(list(map(_measure_errors, bounds, *planes, strict=True)))
    # In print, a changed digit can be as slight as a filter's error, so the filter must match.
    allows_filter_error = copy.size != source.size and not is_document(source)
    return all(
        _is_within_limits(
            _Errors(*map(np.concatenate, zip(*errors, strict=True))),
            is_chroma=channel in (1, 2),
            allows_filter_error=allows_filter_error,
        )
        for channel, errors in enumerate(zip(*strips, strict=True))
    )


def _resize_like(
    copy: FullSizeImage, provenance: Provenance, source: FullSizeImage
) -> FullSizeImage:
    """Resize `source` by the method that best reproduces a detailed region of `copy`."""
    if copy.size == source.size:
        return source
    region = find_detailed_region(copy, _REGION_SIDE)
    luma = copy.crop(region).to_planes()[0].astype(np.float32)
    half_steps = provenance.jpeg.tables[0].ravel() / 2 if provenance.jpeg else 0

    def measure_excess(part: FullSizeImage) -> float:
        errors = abs(transform_blocks(part.to_planes()[0] - luma))
        return float(np.square((errors - half_steps).clip(0)).sum())

    excesses = {
        filter: measure_excess(source.resize(copy.size, filter, region)) for filter in FILTERS
    }
    best_filter = min(excesses, key=excesses.__getitem__)
    # Dividing by a whole factor rounds the size up, which shifts the image by part of a pixel.
    factor = round(source.size[0] / copy.size[0])
    if tuple(math.ceil(length / factor) for length in source.size) == copy.size:
        reduced = source.reduce(factor)
        if measure_excess(reduced.crop(region)) < excesses[best_filter]:
            return reduced
    return source.resize(copy.size, best_filter)


def _compute_bounds(provenance: Provenance, copy: FullSizeImage, expected: FullSizeImage) -> Plane:
    """Return the error that compression can cause in each coefficient, as (channels, 64)."""
    bounds = np.zeros((3 + copy.has_alpha, 64), np.float32)
    if provenance.jpeg:
        bounds += provenance.jpeg.tables.reshape(2, 64)[[0, 1, 1]] / 2
    elif provenance.is_lossy:
        for channel, planes in enumerate(zip(*map(_split_channels, (copy, expected)), strict=True)):
            errors = abs(transform_blocks(planes[0] - planes[1])).max(axis=1)
            typical = np.quantile(errors, _LOSSY_QUANTILE)
            bounds[channel] = min(_LOSSY_MARGIN * typical, _MAX_LOSSY_ERROR)
    return bounds


def _split_channels(image: FullSizeImage) -> list[Plane]:
    """Return luma, both chroma planes at half size, and any alpha."""
    luma, blue, red, *alpha = image.to_planes()
    return [
        luma.astype(np.float32),
        _halve_plane(blue),
        _halve_plane(red),
        *np.array(alpha, np.float32),
    ]


def _halve_plane(plane: NDArray[np.uint8]) -> Plane:
    padded = np.pad(plane, [(0, length % 2) for length in plane.shape], "edge").astype(np.float32)
    rows = padded[::2] + padded[1::2]
    return (rows[:, ::2] + rows[:, 1::2]) / 4


def _measure_errors(bounds: Plane, copy: Plane, expected: Plane, simulated: Plane) -> _Errors:
    change, simulated_change = copy - expected, simulated - expected
    # The simulation adds the effects of clipping and of subsampling.
    limits = np.maximum(bounds, abs(transform_blocks(simulated_change))) + _ROUNDING_ERROR
    return _Errors(
        np.linalg.norm((abs(transform_blocks(change)) - limits).clip(0), axis=1),
        np.linalg.norm(transform_blocks(expected) * (FREQUENCIES / 8), axis=1),
        split_blocks(change, _TONE_CELL_SIDE).mean(axis=-1).ravel(),
        split_blocks(simulated_change, _TONE_CELL_SIDE).mean(axis=-1).ravel(),
    )


def _is_within_limits(errors: _Errors, *, is_chroma: bool, allows_filter_error: bool) -> bool:
    observed, explained = (
        np.sqrt(np.square(change).mean())
        for change in (errors.tone_change, errors.simulated_tone_change)
    )
    is_detailed = errors.detail > _MIN_BLOCK_DETAIL
    fraction = 0.0
    if allows_filter_error and is_detailed.any():
        fractions = errors.excess[is_detailed] / errors.detail[is_detailed]
        typical = float(np.quantile(fractions, _FILTER_QUANTILE))
        fraction = min(_FILTER_MARGIN * typical, _MAX_FILTER_FRACTION)
    limits = _MAX_BLOCK_EXCESS[is_chroma] + fraction * errors.detail
    return bool(observed <= explained + _MAX_TONE_CHANGE and (errors.excess <= limits).all())
