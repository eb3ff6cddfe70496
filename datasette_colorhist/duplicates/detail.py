"""Comparing the luma gradients of two aligned images, allowing for a watermark on one of them."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..descriptors.planes import Plane
from .overlay import NOISE, compute_gradients
from .tones import fit_tone_curve

# Gradients are compared in square cells of this many samples a side, and drift in blocks of cells.
_CELL_SAMPLES = 5
_BLOCK_CELLS = 3
# A cell has changed when its squared gradient difference along an axis exceeds these fractions of
# its energy along and across that axis, plus the square of this gradient.
_CHANGE_FRACTION = 0.3
_CROSS_AXIS_FRACTION = 0.02
_CHANGE_GRADIENT = 2.5
# This many changed cells are attributed to resampling or compression.
_MAX_NOISE_CELLS = 1
# The factor by which a change of tone or color may scale one cell's gradients relative to the rest.
_MAX_LOCAL_GAIN = 1.6
# Gradients above this, in luma levels per sample, all have about the same weight.
_SATURATION_GRADIENT = 9.0
# Regularizes the shift of blocks whose correlation peak has little curvature.
_MIN_CURVATURE = 0.005
# Resizing with a box filter shifts whole rows or columns by up to this many samples.
_RESIZE_DRIFT = 0.2
# Away from the edges, a watermark changes at most this fraction of the cells that have detail.
_MAX_MARK_FRACTION = 0.3
# A watermark shifts luma in one direction this many times as much as in the other, or else adds
# this multiple of the gradient energy that it hides. The ratios are lower near an edge, where
# watermarks are often opaque.
_TONE_RATIO = 25
_ENERGY_RATIO = 6
_EDGE_TONE_RATIO = 8
_EDGE_ENERGY_RATIO = 3
# It lies within this fraction of a side from an edge, or spans this fraction of a side.
_MARK_MARGIN = 0.25
_MARK_SPAN = 0.22
# Its changed cells cover this fraction of its length.
_MARK_SOLIDITY = 0.7
_MIN_CERTAIN_CELLS = 5
# A caption band is at most this fraction of a side deep, and the median gradient along its inner
# edge is at least this many luma levels per sample.
_MAX_BAND_DEPTH = 0.3
_MIN_BAND_GRADIENT = 3.0


class Mark(NamedTuple):
    """A detected watermark."""

    # The image that has it, 0 or 1.
    image_index: int
    # True if it only lightens or only darkens, which a change in the scene rarely does.
    is_certain: bool


class Band(NamedTuple):
    """A caption band: a strip painted along a whole side of one image."""

    # The image that has it, 0 or 1.
    image_index: int
    # The axis that crosses its inner edge, and the index of that edge along the axis, in samples.
    axis: int
    edge_index: int


class Detail(NamedTuple):
    # The gradient correlation of the unchanged cells, along the direction in which it is lowest.
    correlation: float
    # The effective number of samples with shared gradients, along the direction that has fewest.
    evidence: float
    # The root mean square displacement of blocks relative to the whole image, in samples.
    drift: float
    mark: Mark | None
    # The mask of cells that are not changed or adjacent to a changed cell.
    unchanged: NDArray[np.bool_]


def compare_detail(first: Plane, second: Plane) -> Detail | None:
    """Compare the aligned luma planes `first` and `second`, both of shape (height, width).

    Return None if a region differs in a way that no watermark explains.
    """
    planes = np.array(_equalize_tones(first, second))
    # The axes are (direction, image, y, x).
    gradients = compute_gradients(planes)
    energies = _pool_means(gradients * gradients, _CELL_SAMPLES) + 1e-3
    first_energy, second_energy = energies.swapaxes(0, 1)
    cross_energy = _pool_means(gradients[:, 0] * gradients[:, 1], _CELL_SAMPLES)
    gain = np.sqrt(second_energy / first_energy).clip(1 / _MAX_LOCAL_GAIN, _MAX_LOCAL_GAIN)
    difference = first_energy * gain + second_energy / gain - 2 * cross_energy
    # Each axis is tested separately, since two lines of text differ only along the line.
    total = first_energy + second_energy
    tolerance = _CHANGE_FRACTION * total + _CROSS_AXIS_FRACTION * total[::-1] + _CHANGE_GRADIENT**2
    changed_by_axis = difference > tolerance
    # Changes confined to one axis are usually the aliasing of lines of text. They stay in the
    # comparison and lower the correlation.
    changed = changed_by_axis.any(axis=0) & changed_by_axis.any(axis=(1, 2)).all()
    mark = None
    if changed.sum() > _MAX_NOISE_CELLS:
        mark = _detect_mark(changed, energies.sum(axis=0), planes)
        if mark is None:
            return None

    unchanged = ~_dilate_mask(changed)
    mask = _expand_to_samples(unchanged)
    gradients = gradients[..., : mask.shape[0], : mask.shape[1]].swapaxes(0, 1)
    magnitudes = np.sqrt((gradients * gradients).sum(axis=(0, 1)) / 2 + _SATURATION_GRADIENT**2)
    gradients = gradients * (mask / magnitudes)
    drift = _measure_drift(gradients)
    return Detail(*_correlate_gradients(gradients), drift, mark, unchanged)


def find_band(first: Plane, second: Plane) -> Band | None:
    """Return the caption band of one of the aligned luma planes, both (height, width), or None."""
    band, max_gradient = None, _MIN_BAND_GRADIENT
    vertical, horizontal = compute_gradients(np.array([first, second]))
    for axis, gradients in enumerate([vertical, horizontal.swapaxes(1, 2)]):
        # A straight edge that only one image has moves the median of a whole line.
        profile = abs(np.median(gradients[1] - gradients[0], axis=1))
        depth = int(_MAX_BAND_DEPTH * len(profile))
        profile[depth : len(profile) - depth] = 0
        line = int(profile.argmax())
        if profile[line] > max_gradient:
            image_index = int(abs(np.median(gradients[:, line], axis=1)).argmax())
            band, max_gradient = Band(image_index, axis, line + 1), profile[line]
    return band


def compute_cell_means(planes: Plane) -> Plane:
    """Return the means of `planes` (..., height, width) over the cells of `Detail.unchanged`."""
    return _pool_means(planes[..., 1:-1, 1:-1], _CELL_SAMPLES)


def _correlate_gradients(gradients: Plane) -> tuple[float, float]:
    """Return `Detail.correlation` and `Detail.evidence` for `gradients` (image, direction, y, x).

    Unrelated horizons or lines of text correlate along one direction, so the lowest one is used.
    """
    first, second = gradients.reshape(2, 2, -1)
    shared = (first @ second.T + second @ first.T) / 2
    total = (first @ first.T + second @ second.T) / 2 + np.eye(2)
    correlations = np.linalg.eigvals(np.linalg.solve(total, shared)).real
    return float(correlations.min()), float(np.linalg.eigvalsh(shared)[0])


def _measure_drift(gradients: Plane) -> float:
    """Return `Detail.drift` for `gradients` of shape (image, direction, y, x)."""
    side, mean_squares = _CELL_SAMPLES * _BLOCK_CELLS, []
    for first, second in (gradients[:, 0], gradients[:, 1].swapaxes(1, 2)):
        # The vertex of the parabola through the correlations at shifts of -1, 0 and 1.
        slope = _pool_means(first[:-1] * second[1:] - first[1:] * second[:-1], side)
        curvature = _pool_means(np.diff(first, axis=0) * np.diff(second, axis=0), side).clip(0)
        shifts = slope / (2 * curvature + _MIN_CURVATURE)
        row_shifts = (shifts * curvature).sum(axis=1) / (curvature.sum(axis=1) + 1e-6)
        shifts -= row_shifts.clip(-_RESIZE_DRIFT, _RESIZE_DRIFT)[:, None]
        mean_squares.append((shifts * shifts * curvature).sum() / (curvature.sum() + 1e-6))
    return float(np.sqrt(max(mean_squares)))


def _detect_mark(changed: NDArray[np.bool_], energies: Plane, planes: Plane) -> Mark | None:
    """Return the watermark that explains the `changed` cells, or None.

    `energies` (image, row, column) is each cell's gradient energy, and `planes` (image, y, x) the
    luma. A moved object removes detail from both images, but a watermark only adds it to one.
    """
    positions = (np.argwhere(changed) + 0.5) / changed.shape
    is_at_edge = (np.minimum(positions, 1 - positions).min(axis=1) < _MARK_MARGIN).all()
    has_detail = changed | (energies.sum(axis=0) > 2 * NOISE**2)
    if not is_at_edge and changed.sum() > _MAX_MARK_FRACTION * has_detail.sum():
        return None
    spans = np.ptp(positions, axis=0)
    long_axis = int(spans.argmax())
    difference = planes[1] - planes[0]
    luma_gains = (difference * abs(difference))[1:, 1:][_expand_to_samples(changed).nonzero()]
    energy_gains = (energies[1] - energies[0])[changed]
    lighter = _find_dominant_image(luma_gains, _TONE_RATIO)
    estimates = [lighter]
    # A watermark is contiguous, whereas a moved object changes two separate regions.
    if changed.any(axis=1 - long_axis).mean() >= _MARK_SOLIDITY * spans[long_axis]:
        estimates = [_find_dominant_image(energy_gains, _ENERGY_RATIO), lighter]
        if is_at_edge:
            estimates += [
                _find_dominant_image(energy_gains, _EDGE_ENERGY_RATIO),
                _find_dominant_image(luma_gains, _EDGE_TONE_RATIO),
            ]
    if (marked := next((index for index in estimates if index is not None), None)) is None:
        return None
    # Dark marks confined to blank paper are added text, and small ones are a product's logo.
    covers_detail = (energies[1 - marked][changed] > NOISE**2).any()
    if is_at_edge or (spans[long_axis] >= _MARK_SPAN and (marked == lighter or covers_detail)):
        return Mark(marked, lighter is not None and len(positions) >= _MIN_CERTAIN_CELLS)
    return None


def _find_dominant_image(gains: Plane, min_ratio: float) -> int | None:
    """Return 1 if positive `gains` outweigh negative ones by `min_ratio`, 0 for the reverse."""
    totals = (-gains).clip(0).sum(), gains.clip(0).sum()
    return int(np.argmax(totals)) if max(totals) > min_ratio * min(totals) else None


def _equalize_tones(first: Plane, second: Plane) -> tuple[Plane, Plane]:
    """Map one plane to the other's tones, in the direction that fits better.

    The direction matters because clipping is not invertible.
    """

    def map_tones(source: Plane, target: Plane) -> tuple[Plane, float]:
        curve = fit_tone_curve(source[::2, ::2], target[::2, ::2])
        table = np.interp(np.arange(1024) / 4, *curve).astype(np.float32)
        result = table.take((source * 4).astype(np.intp))
        return result, float(abs(result - target).mean() / (target.std() + 1))

    forward, forward_error = map_tones(first, second)
    backward, backward_error = map_tones(second, first)
    return (forward, second) if forward_error < backward_error else (first, backward)


def _pool_means(values: Plane, side: int) -> Plane:
    """Return the means of `values` (..., y, x) over complete squares of `side` samples."""
    rows, columns = (_build_pooling_matrix(length, side) for length in values.shape[-2:])
    return np.asarray(rows @ values @ columns.T, np.float32)


@lru_cache(256)
def _build_pooling_matrix(length: int, side: int) -> Plane:
    return np.eye(length // side + 1, dtype=np.float32)[:-1].repeat(side, 1)[:, :length] / side


def _expand_to_samples(cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return cells.repeat(_CELL_SAMPLES, 0).repeat(_CELL_SAMPLES, 1)


def _dilate_mask(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    dilated = mask.copy()
    dilated[1:] |= mask[:-1]
    dilated[:-1] |= mask[1:]
    dilated[:, 1:] |= mask[:, :-1]
    dilated[:, :-1] |= mask[:, 1:]
    return dilated
