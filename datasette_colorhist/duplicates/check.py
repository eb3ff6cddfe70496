"""Deciding from two thumbnails whether one image is a copy of the other, and how they differ."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..color.spaces import Floats
from .detail import Detail, compare_detail, compute_cell_means, find_band
from .match import BARS, CROPPED, GRAY, MIN_SCORE, SAME, SEPIA, WATERMARK, Match
from .overlay import COARSE, FINE, Overlay, align_overlay
from .placement import Candidate, Placement, estimate_placements
from .thumbnail import BAR_TOLERANCE, Thumbnail
from .tones import Tones, compare_tones

_LIGHTER = "lighter"
_RECOLORED = "colours adjusted"

# The score penalties per unit of lost correlation, and for a watermark that is not certain.
_CORRELATION_PENALTY = 0.6
_MARK_PENALTY = 0.05
# Images with less `Detail.evidence`, such as an empty horizon, cannot be verified.
_MIN_EVIDENCE = 20
# A lower `Detail.correlation` is not explained by noise, so no lower resolution is tried.
_MIN_CORRELATION = 0.75
_BAND_GRID_SIDE = 64
# The error in the position of an edge: this fraction of the side, or one pixel if that is more.
_EDGE_TOLERANCE = 0.012
_MAX_ASPECT_ERROR = 0.02
# The relative error in scale of a transform estimated from keypoints.
_SAME_SIZE_TOLERANCE = 0.08
# The minimum area of bars, as a fraction of the image.
_MIN_BAR_FRACTION = 0.04
# The fraction of the bars that must be uniform. The rest may hold a status bar or buttons.
_MIN_UNIFORM_FRACTION = 0.95
_MAX_BLACK_LEVEL = 20
# An image whose luma range is at most this many levels is blank.
_BLANK_RANGE = 12
# How far JPEG ringing extends from an image's edge into a bar.
_RINGING_PIXELS = 3


class _Resolution(NamedTuple):
    """The parameters of one comparison of two aligned images."""

    # The arguments of `Overlay.build_grid`.
    grid_side: int
    min_step: float
    # Score penalties: a constant, and one per sample of drift.
    base_penalty: float
    drift_penalty: float


_RESOLUTIONS = (
    _Resolution(grid_side=112, min_step=1.4, base_penalty=0, drift_penalty=0.8),
    # Heavy compression, and the aliasing of lines of small text, average out at this resolution.
    # So do some real differences, hence the higher penalties.
    _Resolution(grid_side=56, min_step=2.4, base_penalty=0.04, drift_penalty=1.1),
)


def match_thumbnails(
    first: Thumbnail, second: Thumbnail, placement: Placement | None = None
) -> Match | None:
    """Return how `first` and `second` differ, or None if neither is a copy of the other.

    `placement` is the approximate transform from `first` to `second`. If it is None, it is
    estimated from their keypoints.
    """
    if np.array_equal(first.planes, second.planes) and np.ptp(first.planes[0]) > _BLANK_RANGE:
        return SAME
    estimates = [placement] if placement else estimate_placements(first.keypoints, second.keypoints)
    for overlay in _propose_overlays(first, second, estimates):
        if (coarse := align_overlay(overlay, COARSE)) is None:
            continue
        coarse = coarse.restrict_to_boxes(first.content_box, second.content_box)
        if match := _compare_overlay(coarse, coarse) or _compare_outside_band(coarse):
            return match
    return None


def confirm_candidates(
    query: Thumbnail,
    candidates: Iterable[Candidate],
    load: Callable[[int], Thumbnail | None],
    max_failures: int,
) -> Iterator[tuple[int, Match]]:
    """Yield the serial and match of each candidate that is a copy. `query` is each match's first.

    `candidates` come likeliest first, so checking stops once `max_failures` have failed.
    """
    failure_count = 0
    for candidate in candidates:
        if (thumbnail := load(candidate.serial)) is None:
            continue
        if match := match_thumbnails(query, thumbnail, candidate.placement):
            yield candidate.serial, match
        elif (failure_count := failure_count + 1) == max_failures:
            return


def _propose_overlays(
    first: Thumbnail, second: Thumbnail, estimates: list[Placement]
) -> Iterator[Overlay]:
    """Yield an overlay for each of `estimates`, and one of equal frames where it is plausible.

    On a repeating pattern or on lines of text, an estimate can be off by whole periods.
    """
    for estimate in estimates:
        overlay = Overlay.from_placement(first, second, estimate)
        yield overlay
        starts, ends = overlay.frame_boxes.swapaxes(0, 1)
        sizes = ends - starts
        if (abs(sizes[1] / sizes[0] - 1) < _SAME_SIZE_TOLERANCE).all():
            shift = (starts[1] + ends[1] - ends[0]) / 2
            if (abs(shift) > _EDGE_TOLERANCE * sizes[0]).any():
                scale = overlay.scale * sizes[1] / sizes[0]
                yield replace(overlay, scale=scale, offset=-np.minimum(scale * sizes[0], 0))


def _compare_overlay(overlay: Overlay, compared: Overlay) -> Match | None:
    """Refine and compare `compared`, which is `overlay` or a part of it."""
    if (fine := align_overlay(compared, FINE)) is None:
        return None
    framing = _describe_framing(replace(fine, regions=overlay.regions))
    return _compare_content(fine, framing) if framing else None


def _compare_outside_band(overlay: Overlay) -> Match | None:
    """If one image has a caption band, compare the rest and report the band as a watermark."""
    grid = overlay.build_grid(_BAND_GRID_SIDE)
    if grid is None or (band := find_band(*grid.sample_channel(0))) is None:
        return None
    match = _compare_overlay(overlay, grid.trim_overlay(band.axis, band.edge_index))
    # The straight side of a product in another color can resemble a band, so no other change of
    # appearance is allowed.
    if not match or {WATERMARK, _LIGHTER, _RECOLORED} & match.labels:
        return None
    first, second = (
        (*labels, WATERMARK) if index == band.image_index else labels
        for index, labels in enumerate(match.differences)
    )
    return Match(match.score, (first, second))


def _compare_content(overlay: Overlay, framing: list[list[str]]) -> Match | None:
    """Compare detail and tones, at the highest resolution that noise and aliasing allow.

    `framing` holds each image's geometric labels.
    """
    for resolution in _RESOLUTIONS:
        if (grid := overlay.build_grid(resolution.grid_side, resolution.min_step)) is None:
            return None
        lumas = grid.sample_channel(0)
        detail = compare_detail(*lumas)
        if not detail or detail.evidence < _MIN_EVIDENCE or detail.correlation < _MIN_CORRELATION:
            return None
        score = _compute_score(detail, resolution)
        if score >= MIN_SCORE:
            break
    else:
        return None
    channels = np.array([lumas, grid.sample_channel(1), grid.sample_channel(2)])
    means = compute_cell_means(channels.swapaxes(0, 1))
    variances = compute_cell_means(np.square(lumas)) - np.square(means[:, 0])
    deviations = np.sqrt(variances.clip(0).max(axis=0))
    if (tones := compare_tones(means, deviations, detail.unchanged)) is None:
        return None
    first, second = (
        (*framing[index], *_describe_appearance(index, detail, tones)) for index in (0, 1)
    )
    return Match(round(score, 4), (first, second))


def _compute_score(detail: Detail, resolution: _Resolution) -> float:
    penalty = resolution.base_penalty + resolution.drift_penalty * detail.drift
    penalty += _MARK_PENALTY * (detail.mark is not None and not detail.mark.is_certain)
    return 1 - _CORRELATION_PENALTY * (1 - detail.correlation) - penalty


def _describe_framing(overlay: Overlay) -> list[list[str]] | None:
    """Return each image's geometric labels, or None if no edit maps one frame to the other."""
    contents, frames, pixel_size = overlay.content_boxes, overlay.frame_boxes, overlay.pixel_size
    cropped = [_extends_beyond(contents[1 - index], frames[index], pixel_size) for index in (0, 1)]
    # Resizing rounds each side to whole pixels.
    aspect_tolerance = max(_MAX_ASPECT_ERROR, 1.5 * pixel_size / np.diff(frames, axis=1).min())
    stretched = bool(abs(abs(overlay.scale[0] / overlay.scale[1]) - 1) > aspect_tolerance)
    # A camera pan gives each image content that the other lacks, and a rotating object narrows.
    if all(cropped) or (stretched and any(cropped)):
        return None
    coverage = (np.diff(contents, axis=1) / np.diff(frames, axis=1)).prod(axis=(1, 2))

    is_padded = [cropped[1 - index] and _adds_only_bars(overlay, index) for index in (0, 1)]
    cropped = [cropped[index] and not is_padded[1 - index] for index in (0, 1)]

    def has_bars(index: int) -> bool:
        if cropped[1 - index] or is_padded[index]:
            return is_padded[index]
        # If the bounds are equal, both images have the border, and it was detected in only one.
        differs = cropped[index] or _extends_beyond(frames[index], frames[1 - index], pixel_size)
        return differs and bool(coverage[index] < coverage[1 - index] - _MIN_BAR_FRACTION)

    flip_count = int((overlay.scale < 0).sum())
    return [
        _select_labels(
            {
                CROPPED: cropped[index],
                BARS: has_bars(index),
                "stretched": stretched,
                "mirrored": (flip_count + overlay.transposed) % 2 == 1,
                "turned": overlay.transposed or flip_count == 2,
            }
        )
        for index in (0, 1)
    ]


def _extends_beyond(box: Floats, frame: Floats, min_distance: float) -> bool:
    """Return True if `box` extends past `frame` by more than the tolerance and `min_distance`."""
    distances = np.maximum(frame[0] - box[0], box[1] - frame[1])
    return bool((distances > np.maximum(_EDGE_TOLERANCE * (box[1] - box[0]), min_distance)).any())


def _adds_only_bars(overlay: Overlay, index: int) -> bool:
    """Return True if the part of image `index` outside the other image is padding.

    This detects the bars that `Thumbnail.content_box` misses, such as those next to a dark edge.
    """
    box = overlay.frame_boxes[1 - index]
    if index == 1:
        box = np.sort(box * overlay.scale + overlay.offset, axis=0)
    (top, left), (bottom, right) = (
        (box + _RINGING_PIXELS * np.array([[-1], [1]])).astype(int).clip(0)
    )
    outer, inner = overlay.planes[index][0], overlay.planes[1 - index][0]
    is_outside = np.ones(outer.shape, bool)
    is_outside[top:bottom, left:right] = False
    if not is_outside.any():
        return False
    padding = outer[is_outside]
    level = float(np.median(padding))
    if (abs(padding - level) <= BAR_TOLERANCE).mean() < _MIN_UNIFORM_FRACTION:
        return False
    # Uniform padding may also be a backdrop that was cropped from the other image. It is not if it
    # differs from that image's border, or if it is a black letterbox.
    border = np.concatenate([inner[0], inner[-1], inner[:, 0], inner[:, -1]])
    margins = np.array([box[0], outer.shape - box[1]])
    is_centred = (abs(margins[0] - margins[1]) < _RINGING_PIXELS).all()
    is_letterbox = is_centred and margins.mean(axis=0).min() < _RINGING_PIXELS
    differs = np.median(abs(border - level)) > BAR_TOLERANCE / 2
    return bool(differs or (is_letterbox and level < _MAX_BLACK_LEVEL))


def _describe_appearance(index: int, detail: Detail, tones: Tones) -> list[str]:
    """Return the tone, color and watermark labels of image `index`, which is 0 or 1."""
    return _select_labels(
        {
            GRAY: tones.monochrome[index] == GRAY,
            SEPIA: tones.monochrome[index] == SEPIA,
            _LIGHTER: tones.lighter == index,
            "darker": tones.lighter == 1 - index,
            _RECOLORED: tones.recolored,
            WATERMARK: detail.mark is not None and detail.mark.image_index == index,
        }
    )


def _select_labels(conditions: dict[str, bool]) -> list[str]:
    return [label for label, applies in conditions.items() if applies]
