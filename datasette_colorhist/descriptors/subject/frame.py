"""Locate the content inside letterbox bars, mounts and copy stands, and beside colour targets.

A frame is plain and meets the content along straight edges. A backdrop or a night sky is as plain,
but follows the outline of the subject.
"""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import cached
from numpy.typing import NDArray

from ...color.spaces import Colors
from ...imaging.pixels import Pixels
from ..planes import compute_median

_Levels = NDArray[np.int16]

_MIN_SIDE_PIXELS = 16
_MAX_NESTED_FRAMES = 5
# Resampling and JPEG smear a straight edge over this many lines.
_BLURRED_LINES = 1
# JPEG ringing extends further into a bar, at up to this fraction of the edge's strength.
_RINGING_LINES = 5
_RINGING_STRENGTH = 0.2

# Differences of colour are in 8-bit levels of the channel that differs most.
# Bars are drawn by a program, so only JPEG disturbs them. A mount is photographed.
_BAR_TOLERANCE = 4
_MOUNT_TOLERANCE = 8
_MAX_SURROUND_SPREAD = 22
_STRIPE_TOLERANCE = 18
# How far a bar may be from black or white. Bands of other colours belong to a design.
_MAX_BAR_TINT = 20
_MIN_PAPER_LEVEL = 140
_SURFACE_TOLERANCE = 40

# Fractions of a line's length: how much of a plain line is plain, and how much of an edge shows.
_PLAIN_FRACTION = 0.9
_PLAIN_BORDER_FRACTION = 0.85
_BAR_EDGE_FRACTION = 0.65
_SINGLE_EDGE_FRACTION = 0.92
_MOUNT_EDGE_FRACTION = 0.85
# A line is empty if it has less than this fraction of the foreground of the fullest line.
_MIN_LINE_FRACTION = 0.125
# Fractions of the area. The rest of a mount may hold colour targets, rulers and labels.
_MIN_CONTENT_FRACTION = 0.25
_MAX_OUTSIDE_FRACTION = 0.35
_OBJECT_SURFACE_FRACTION = 0.6
# As a tangent.
_MAX_SKEW = 0.04

# A colour target is a strip, at most this fraction of the side deep, with vivid patches of most
# hues.
_MAX_TARGET_DEPTH = 0.25
_VIVID_SPREAD = 60
_MIN_PATCH_FRACTION = 0.02
_MIN_TARGET_HUES = 5


class Box(NamedTuple):
    """A rectangle of pixels, which indexes an array of shape (height, width, ...)."""

    rows: slice
    columns: slice


def remove_frame(pixels: Pixels) -> Pixels:
    """Return `pixels` cropped to its content, or the same object if it has no frame."""
    has_frame = pixels.rgb[find_content_box(pixels)].shape != pixels.rgb.shape
    return _crop_to_content(pixels) if has_frame else pixels


# Several descriptors need the crop and the box, so both are cached for the lifetime of `pixels`.
@cached(WeakKeyDictionary(), key=lambda pixels: pixels)
def _crop_to_content(pixels: Pixels) -> Pixels:
    return Pixels(pixels.rgb[find_content_box(pixels)])


@cached(WeakKeyDictionary(), key=lambda pixels: pixels)
def find_content_box(pixels: Pixels) -> Box:
    """Return the box inside the frames of `pixels`, which is the whole image if there are none."""
    height, width = pixels.rgb.shape[:2]
    box = content = Box(slice(0, height), slice(0, width))
    if pixels.alpha is not None:
        return content
    planes = pixels.colors.rgb.astype(np.int16)
    for _ in range(_MAX_NESTED_FRAMES):
        outer = planes[:, box.rows, box.columns]
        if min(outer.shape[1:]) < _MIN_SIDE_PIXELS:
            break
        foreground = _find_foreground(outer)
        mounted = None if foreground is None else _find_mounted_box(foreground)
        inner = mounted or _search_both_axes(_find_rows_between_bars, outer)
        if inner is None and foreground is not None:
            inner = _search_both_axes(_find_rows_beside_target, outer, foreground)
        if inner is None:
            break
        box = Box(*map(_offset_slice, box, inner, strict=True))
        if not (mounted and _is_object(planes[:, box.rows, box.columns])):
            content = box
    return content


def _offset_slice(outer: slice, inner: slice) -> slice:
    return slice(outer.start + inner.start, outer.start + inner.stop)


def _compute_median_color(samples: _Levels) -> _Levels:
    """Return the median of `samples`, shape (3, n), as an array of shape (3, 1, 1)."""
    color: _Levels = compute_median(samples)[:, None, None]
    return color


def _compute_difference(planes: _Levels, color: _Levels) -> _Levels:
    return np.abs(planes - color).max(axis=0)


def _search_both_axes(find_rows: Callable[..., slice | None], *arrays: NDArray[Any]) -> Box | None:
    height, width = arrays[0].shape[-2:]
    if rows := find_rows(*arrays):
        return Box(rows, slice(0, width))
    if columns := find_rows(*(array.swapaxes(-1, -2) for array in arrays)):
        return Box(slice(0, height), columns)
    return None


def _find_rows_between_bars(planes: _Levels) -> slice | None:
    """Return the rows between matching black or white bars at the top and the bottom."""
    ends = planes[:, [0, -1]]
    color = _compute_median_color(ends.reshape(3, -1))
    if min(color.max(), 255 - color.min()) > _MAX_BAR_TINT:
        return None
    if _compute_difference(ends, color).mean() > _BAR_TOLERANCE:
        return None
    difference = _compute_difference(planes, color)
    (top, top_edge), (bottom, bottom_edge) = (
        _measure_bar(difference),
        _measure_bar(difference[::-1]),
    )
    if min(top_edge, bottom_edge) < _BAR_EDGE_FRACTION:
        # If a dark sky merges with one bar, assume that it is as deep as the other.
        clear_depth, other_depth = (top, bottom) if top_edge > bottom_edge else (bottom, top)
        if (
            max(top_edge, bottom_edge) < _SINGLE_EDGE_FRACTION
            or other_depth < clear_depth - _BLURRED_LINES
        ):
            return None
        top = bottom = clear_depth
    height = len(difference)
    is_stripes = np.ptp(planes, axis=2).max() <= _STRIPE_TOLERANCE
    if is_stripes or not (top and bottom) or height - top - bottom < _MIN_CONTENT_FRACTION * height:
        return None
    return slice(top + _BLURRED_LINES, height - bottom - _BLURRED_LINES)


def _measure_bar(difference: _Levels) -> tuple[int, float]:
    """Return the top bar's depth in rows, and the fraction of the width that its edge covers.

    The edge must reach a corner, which the flat side of a product on a backdrop does not.
    """
    foreground = difference > _BAR_TOLERANCE
    depth = int((foreground.mean(axis=1) > 1 - _PLAIN_FRACTION).argmax())
    strengths = difference[depth : depth + _RINGING_LINES].sum(axis=1)
    depth += int((strengths >= _RINGING_STRENGTH * strengths.max()).argmax())
    edge = foreground[depth : depth + _BLURRED_LINES + 1].max(axis=0)
    return depth, float(edge.mean()) if edge[0] or edge[-1] else 0.0


def _find_foreground(planes: _Levels) -> NDArray[np.bool_] | None:
    """Return the pixels that differ from a plain surround of any colour, if there is one."""
    border = np.concatenate(
        [planes[:, 0], planes[:, -1], planes[:, :, 0], planes[:, :, -1]], axis=1
    )
    color = _compute_median_color(border)
    spread = np.sort(_compute_difference(border[:, None], color)[0])[
        int(_PLAIN_BORDER_FRACTION * border.shape[1])
    ]
    if spread > _MAX_SURROUND_SPREAD:
        return None
    foreground: NDArray[np.bool_] = (
        _compute_difference(planes, color) > _MOUNT_TOLERANCE + 2 * spread
    )
    return foreground


def _find_mounted_box(foreground: NDArray[np.bool_]) -> Box | None:
    """Return the box of the largest foreground region, or None if it is not a rectangle."""
    rows = _find_row_runs(foreground)[0]
    columns = _find_row_runs(foreground[rows].T)[0]
    inside = foreground[rows, columns]
    if (
        inside.size < _MIN_CONTENT_FRACTION * foreground.size
        or min(inside.shape) < _MIN_SIDE_PIXELS // 2
    ):
        return None
    if foreground.sum() - inside.sum() >= _MAX_OUTSIDE_FRACTION * (foreground.size - inside.size):
        return None
    # A sheet may be slightly skewed, but each side still fills some line close to the edge.
    search_depth = _BLURRED_LINES + 1 + int(_MAX_SKEW * min(inside.shape))
    depths = []
    for side in (inside, inside[::-1], inside.T, inside.T[::-1]):
        filled = side[:search_depth].mean(axis=1)
        if filled.max() < _MOUNT_EDGE_FRACTION:
            return None
        depths.append(int((filled >= _MOUNT_EDGE_FRACTION).argmax()) + _BLURRED_LINES)
    top, bottom, left, right = depths
    return Box(
        slice(rows.start + top, rows.stop - bottom),
        slice(columns.start + left, columns.stop - right),
    )


def _find_rows_beside_target(planes: _Levels, foreground: NDArray[np.bool_]) -> slice | None:
    """Return the rows that remain without a colour target above or below the largest region."""
    main, *others = _find_row_runs(foreground)
    for strip in others:
        patches = planes[:, strip][:, foreground[strip]]
        if strip.stop - strip.start < _MAX_TARGET_DEPTH * len(foreground) and _has_every_hue(
            patches
        ):
            if strip.start > main.start:
                return slice(0, strip.start - _BLURRED_LINES)
            return slice(strip.stop + _BLURRED_LINES, len(foreground))
    return None


def _has_every_hue(samples: _Levels) -> bool:
    colors = Colors(samples.astype(np.uint8))
    # Sixths of the hue circle, centred on red, yellow, green, cyan, blue and magenta.
    sixths = (colors.quantize_hue(12)[colors.spread > _VIVID_SPREAD] + 1) // 2 % 6
    patches = np.bincount(sixths) > _MIN_PATCH_FRACTION * samples.shape[1]
    return bool(np.count_nonzero(patches) >= _MIN_TARGET_HUES)


def _find_row_runs(foreground: NDArray[np.bool_]) -> list[slice]:
    """Return the runs of rows that contain foreground, longest first. There is at least one."""
    counts = foreground.sum(axis=1)
    used = np.concatenate([[False], counts >= _MIN_LINE_FRACTION * counts.max(), [False]])
    bounds = np.flatnonzero(used[1:] != used[:-1]).reshape(-1, 2).tolist()
    return sorted(
        (slice(*pair) for pair in bounds), key=lambda run: run.stop - run.start, reverse=True
    )


def _is_object(planes: _Levels) -> bool:
    """Return True if `planes` is mostly one surface darker than paper, as a box or a wallet is."""
    samples = planes[:, ::3, ::3]
    color = _compute_median_color(samples.reshape(3, -1))
    fraction = (_compute_difference(samples, color) < _SURFACE_TOLERANCE).mean()
    return bool(fraction > _OBJECT_SURFACE_FRACTION and color.min() < _MIN_PAPER_LEVEL)
