"""Which of two versions of an image is nearer to the original, and why."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..imaging.full_size import FullSizeImage
from .comparison import Comparison
from .match import Reason
from .original import Original

_CLIPPING_SAMPLE_SIZE = (256, 256)
# Levels this close to a channel's extreme count as clipped.
_CLIPPED_LEVELS = 2
_MIN_CLIPPED_FRACTION_DIFFERENCE = 0.005
_MAX_ERROR_RATIO = 0.9


# Returns the index of the better image, or None for a tie.
type _Criterion = Callable[[Comparison], int | None]


def choose_leader(comparison: Comparison) -> tuple[int, Reason]:
    """Return the index of the image that leads, and the first criterion that decides."""
    for reason, criterion in _CRITERIA.items():
        if (index := criterion(comparison)) is not None:
            return index, reason
    return _compare_by(lambda image: -image.serial)(comparison) or 0, Reason.FIRST


def _compare_by(key: Callable[[Original], Any]) -> _Criterion:
    def compare(comparison: Comparison) -> int | None:
        first, second = map(key, comparison.originals)
        return None if first == second or None in (first, second) else int(second > first)

    return compare


def _compare_clipping(comparison: Comparison) -> int | None:
    if comparison.images is None or not (comparison.match and comparison.match.labels):
        return None
    first, second = map(_measure_clipping, comparison.images)
    return int(second < first) if abs(first - second) > _MIN_CLIPPED_FRACTION_DIFFERENCE else None


def _measure_clipping(image: FullSizeImage) -> float:
    """Return the fraction of samples at a channel's extremes, wherever an edit has put those."""
    samples = np.asarray(image.resize(_CLIPPING_SAMPLE_SIZE, None).image, np.int16)[..., :3]
    low, high = np.quantile(samples, [0.001, 0.999], axis=(0, 1))
    return float(np.mean((samples <= low + _CLIPPED_LEVELS) | (samples >= high - _CLIPPED_LEVELS)))


def _compare_compression(comparison: Comparison) -> int | None:
    """Lengths say little, since an edit can change them, so they count only without originals."""
    if not any(image.inspection for image in comparison.originals):
        return _compare_by(lambda image: image.size.bytes)(comparison)
    first_is_reduction, second_is_reduction = map(comparison.is_reduction, (0, 1))
    return None if first_is_reduction == second_is_reduction else int(first_is_reduction)


def _compare_generations(comparison: Comparison) -> int | None:
    """A camera's JPEG has no earlier quantization, so even a faint trace of its own is evidence."""
    if comparison.descent is None or not comparison.originals[0].provenance.camera_rank:
        return None
    errors = [prediction.typical_error for prediction in comparison.descent.predictions]
    is_clear = min(errors) < _MAX_ERROR_RATIO * max(errors) < np.inf
    return errors.index(min(errors)) if is_clear else None


_CRITERIA: dict[Reason, _Criterion] = {
    Reason.READABLE: _compare_by(lambda image: image.inspection is not None),
    Reason.CHOSEN: _compare_by(lambda image: image.is_chosen),
    Reason.INTACT: _compare_by(lambda image: not image.provenance.is_corrupt),
    Reason.RAW: _compare_by(lambda image: image.provenance.format == "RAW"),
    Reason.CAMERA_METADATA: _compare_by(lambda image: image.provenance.camera_rank > 0),
    Reason.HEIC: _compare_by(
        lambda image: image.provenance.format == "HEIC" and image.provenance.camera_rank > 0
    ),
    Reason.UNEDITED_METADATA: _compare_by(lambda image: image.provenance.camera_rank),
    Reason.COMPLETE: lambda comparison: comparison.match and comparison.match.more_complete,
    Reason.ANCESTOR: lambda comparison: comparison.descent.ancestor if comparison.descent else None,
    Reason.FULL_COLOR: _compare_by(lambda image: image.provenance.format != "GIF"),
    Reason.DETAIL: lambda comparison: comparison.sharper_index,
    Reason.UNCLIPPED: _compare_clipping,
    Reason.PIXELS: _compare_by(lambda image: image.size.pixels),
    Reason.METADATA: _compare_by(lambda image: len(image.provenance.metadata)),
    Reason.COMPRESSION: _compare_compression,
    Reason.FIRST_GENERATION: _compare_generations,
    Reason.AGE: _compare_by(lambda image: image.modified_at and -image.modified_at),
}
