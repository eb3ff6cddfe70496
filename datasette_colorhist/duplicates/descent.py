"""Evidence, from their pixels, of which of two images with the same framing was made from which.

Saving an image moves each cosine coefficient by up to half a quantization step. So a file is
predicted by its source to within that step, and by its own descendant to well within it.
"""

from dataclasses import dataclass
from math import isclose
from typing import NamedTuple

import numpy as np

from ..descriptors.planes import Plane
from ..imaging.full_size import FILTERS, FullSizeImage
from ..imaging.provenance import Provenance
from .blocks import FREQUENCIES, find_detailed_region, split_blocks, transform_blocks

# Without resampling the evidence is clearer, and a smaller region is enough.
_REGION_SIDE, _SAME_SIZE_REGION_SIDE = 192, 128
# Quantization steps that stand for lossless formats, and for lossy ones that state no step.
_LOSSLESS_STEP = 1.0
_UNKNOWN_LOSSY_STEP = 12.0
# What rounding pixels to 8 bits, on both sides, adds to a coefficient's error at most.
_ROUNDING_ERROR = 1.0
# Finer quantization leaves no trace above the noise of rounding.
_MIN_TRACEABLE_STEP = 3
_MIN_COEFFICIENTS = 40
# Clipping is no linear change, so blocks that have any are left out if this fraction remains.
_MIN_UNCLIPPED_FRACTION = 0.2
# A source leaves an error of a quarter step. A descendant leaves less than the first of these,
# and clipping alone does not bring it below the second.
_MAX_INHERITED_ERROR, _MAX_CERTAIN_ERROR = 0.215, 0.16
# A prediction is complete below the first fraction. No edit of its source leaves the second.
_MAX_UNEXPLAINED_FRACTION, _MAX_EDITED_FRACTION = 0.03, 0.45
# Noise disturbs at least this fraction of the blocks, and a watermark fewer.
_MIN_NOISY_BLOCK_FRACTION = 0.35
_NOISE_ENERGY_TOLERANCE = 0.01
# A coefficient holds detail from this magnitude on.
_MIN_DETAIL_MAGNITUDE = 3.0
# An image has lost detail if it has less than this fraction of the other's.
_MAX_LOST_COUNT_RATIO, _MAX_LOST_ENERGY_RATIO = 0.75, 0.2


class Prediction(NamedTuple):
    """How well one image predicts the coefficients that another's encoder kept."""

    # The typical error in JPEG's quantization steps. Infinite where there are none to trace.
    typical_error: float
    # The fraction of coefficients whose error is more than quantization can cause.
    unexplained_fraction: float

    @property
    def may_be_inherited(self) -> bool:
        """Whether the predicting image seems to keep the other's quantization."""
        return self.typical_error < _MAX_INHERITED_ERROR

    @property
    def is_complete(self) -> bool:
        return self.unexplained_fraction < _MAX_UNEXPLAINED_FRACTION


@dataclass(frozen=True)
class Descent:
    # Of the first image from the second, and of the second from the first.
    predictions: tuple[Prediction, Prediction]
    # Which image has fewer pixels, 0 or 1. None if they have the same size.
    smaller_index: int | None

    @property
    def ancestor(self) -> int | None:
        """0 if the second image was made from the first, 1 for the reverse, None if unclear."""
        first, second = self.predictions
        first_is_inherited, second_is_inherited = (
            ancestor.typical_error < _MAX_CERTAIN_ERROR
            or (
                ancestor.may_be_inherited and descendant.unexplained_fraction < _MAX_EDITED_FRACTION
            )
            for ancestor, descendant in ((first, second), (second, first))
        )
        if first_is_inherited != second_is_inherited:
            return int(second_is_inherited)
        if first.is_complete != second.is_complete:
            return int(first.is_complete)
        # A larger image with nothing of its own is an enlargement.
        return self.smaller_index if first.is_complete else None


def predict_image(
    target: FullSizeImage, provenance: Provenance, source: FullSizeImage
) -> Prediction | None:
    """Fit a region of `target` as `source` after any resampling, sharpening and tone curve.

    Return None if `target` has too little detail.
    """
    target, source = (image.to_stored_orientation(provenance.jpeg) for image in (target, source))
    is_resized = source.size != target.size
    region = find_detailed_region(target, _REGION_SIDE if is_resized else _SAME_SIZE_REGION_SIDE)
    filters = FILTERS if is_resized else FILTERS[:1]
    resampled = [source.resize(target.size, filter, region) for filter in filters]
    luma, *chromas = resampled[0].to_planes()[:3].astype(np.float32)
    planes = [luma, *chromas, *(image.to_planes()[0] for image in resampled[1:])]
    planes += [(luma / 128 - 1) ** power * 128 for power in (2, 3)]
    planes += [_blur_plane(luma), _blur_plane(_blur_plane(luma))]
    terms = list(map(transform_blocks, planes))

    steps = _get_steps(provenance)
    part = target.crop(region)
    coefficients = transform_blocks(part.to_planes()[0])
    # A coefficient that was quantized to zero is near zero in any version of the image.
    is_used = (abs(coefficients) > steps / 2 + _ROUNDING_ERROR) & (FREQUENCIES > 0)
    is_clipped = split_blocks(part.find_clipped() | resampled[0].find_clipped()).any(axis=-1)
    if is_used[~is_clipped.ravel()].sum() >= _MIN_UNCLIPPED_FRACTION * is_used.sum():
        is_used[is_clipped.ravel()] = False
    if is_used.sum() < _MIN_COEFFICIENTS:
        return None

    used_indexes = np.flatnonzero(is_used)
    steps = steps[used_indexes % len(FREQUENCIES)]
    terms = [term.ravel().take(used_indexes) for term in terms]
    errors = _fit_robustly(np.array(terms), coefficients.ravel().take(used_indexes), steps)
    is_unexplained = errors > steps / 2 + _ROUNDING_ERROR
    return Prediction(
        _measure_typical_error(errors, steps) if provenance.jpeg else np.inf,
        float(is_unexplained.mean()),
    )


def have_independent_noise(
    first: FullSizeImage, second: FullSizeImage, provenance: Provenance
) -> bool:
    """Whether two images of one size and encoding differ throughout, as two exposures do.

    Saving an image again with the same encoding leaves its coefficients as they are.
    """
    first, second = (image.to_stored_orientation(provenance.jpeg) for image in (first, second))
    region = find_detailed_region(first, _SAME_SIZE_REGION_SIDE)
    left, right = (transform_blocks(i.crop(region).to_planes()[0])[:, 1:] for i in (first, second))
    # An edit of tone or sharpness changes the energy of the detail, and fresh noise does not.
    if not isclose(np.linalg.norm(left), np.linalg.norm(right), rel_tol=_NOISE_ENERGY_TOLERANCE):
        return False
    is_changed = abs(left - right) > _get_steps(provenance)[1:] / 2 + _ROUNDING_ERROR
    return bool(is_changed.any(axis=1).mean() >= _MIN_NOISY_BLOCK_FRACTION)


def find_more_detailed(first: FullSizeImage, second: FullSizeImage) -> int | None:
    """Return which image, 0 or 1, has clearly more detail at the smaller one's size, or None.

    Compression removes faint coefficients, and enlargement lacks the energy of fine ones.
    """
    smaller = min(first, second, key=lambda image: image.size)
    region = find_detailed_region(smaller, _REGION_SIDE)
    lumas = np.array(
        [
            image.resize(smaller.size, FILTERS[0], region).to_planes()[0]
            for image in (first, second)
        ],
        np.float32,
    )
    if first.size == second.size:
        amounts = [float(np.sum(abs(transform_blocks(x)) > _MIN_DETAIL_MAGNITUDE)) for x in lumas]
        max_ratio = _MAX_LOST_COUNT_RATIO
    else:
        amounts = [float(np.var(np.diff(x, 3, 0)) + np.var(np.diff(x, 3, 1))) for x in lumas]
        max_ratio = _MAX_LOST_ENERGY_RATIO
    return int(amounts[1] > amounts[0]) if min(amounts) < max_ratio * max(amounts) else None


def _get_steps(provenance: Provenance) -> Plane:
    """Return the quantization step of each of luma's 64 coefficients."""
    if provenance.jpeg:
        steps: Plane = provenance.jpeg.tables[0].ravel()
        return steps
    return np.full(64, _UNKNOWN_LOSSY_STEP if provenance.is_lossy else _LOSSLESS_STEP, np.float32)


def _measure_typical_error(errors: Plane, steps: Plane) -> float:
    """Return the error in steps, by whichever measure shows more trace of quantization."""
    is_traceable = steps >= _MIN_TRACEABLE_STEP
    if is_traceable.sum() < _MIN_COEFFICIENTS:
        return np.inf
    fractions = (errors / steps).clip(max=0.5)
    # The median ignores blocks that an edit has clipped, and the coarser steps outlast added grain.
    is_coarse = is_traceable & (steps >= np.median(steps))
    return float(min(np.median(fractions[is_traceable]), fractions[is_coarse].mean()))


def _blur_plane(plane: Plane) -> Plane:
    padded = np.pad(plane, 1, "edge")
    rows = padded[:-2] + 2 * padded[1:-1] + padded[2:]
    return (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 16


def _fit_robustly(terms: Plane, target: Plane, steps: Plane) -> Plane:
    """Return the absolute errors of a linear fit of `terms`, shaped (terms, len(target)).

    Later rounds discount outliers, such as blocks in which an edit has clipped.
    """
    terms64, weights = terms.astype(float), 1 / (steps + _ROUNDING_ERROR) ** 2
    for _ in range(3):
        weighted = terms64 * weights
        fit = np.linalg.solve(weighted @ terms64.T + np.eye(len(terms)) / 100, weighted @ target)
        errors: Plane = abs(target - fit @ terms64).astype(np.float32)
        weights = 1 / ((steps + _ROUNDING_ERROR) ** 2 + errors**2)
    return errors
