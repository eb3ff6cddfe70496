"""The colour features of a signature: which colours an image has, where, and their shading."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...color.spaces import Floats
from ..planes import Plane, get_bin_centres, get_centre_weights
from .pyramid import (
    Level,
    build_soft_bins,
    compute_gradients,
    pad_planes,
    quantize_fractions,
    to_hellinger,
)

_LIGHTNESS_CELLS = 20
_RADIUS_CELLS = 16
_ANGLE_CELLS = 48
_POLAR_CELLS = _RADIUS_CELLS * _ANGLE_CELLS
# As a fraction of the hue circle: the hue of skin, wood and brick, which is common enough to be a
# bin's centre.
_FIRST_HUE = 0.1
_MAX_CHROMA = 100.0
_MAX_SLOPE = 1.5


def _find_polar_cells(a: Plane, b: Plane, max_radius: float) -> NDArray[np.int32]:
    """Return each (a, b)'s cell. Rings are uniform in sqrt(radius), so narrowest near grey."""
    ring = quantize_fractions(np.sqrt(np.sqrt(a * a + b * b) / max_radius), _RADIUS_CELLS)
    angle = quantize_fractions(np.arctan2(-b, -a) / (2 * np.pi) + 0.5, _ANGLE_CELLS)
    return ring * _ANGLE_CELLS + angle


def _build_polar_bins(rings: dict[float, int], max_radius: float) -> Floats:
    """Return soft bins of shape (cells, bins). `rings` maps each ring's radius to its hue count."""
    in_ring = build_soft_bins(
        get_bin_centres(_RADIUS_CELLS), [(radius / max_radius) ** 0.5 for radius in rings]
    )
    columns = []
    for ring, hues in zip(in_ring.T, rings.values(), strict=True):
        hue_offsets = get_bin_centres(_ANGLE_CELLS)[:, None] - np.arange(hues) / hues - _FIRST_HUE
        in_hue = np.maximum(0, 1 - hues * abs((hue_offsets + 0.5) % 1 - 0.5))
        columns.append(np.kron(ring[:, None], in_hue / in_hue.sum(axis=1, keepdims=True)))
    return np.hstack(columns)


class _Bins(NamedTuple):
    lightness: Floats
    polar: Floats

    @classmethod
    def from_centres(cls, lightnesses: Sequence[float], rings: dict[float, int]) -> _Bins:
        lightness = build_soft_bins(100 * get_bin_centres(_LIGHTNESS_CELLS), lightnesses).T.copy()
        return cls(lightness, _build_polar_bins(rings, _MAX_CHROMA))

    @property
    def size(self) -> int:
        return len(self.lightness) * int(self.polar.shape[1])

    def bin_cells(self, cells: Floats) -> Floats:
        histogram: Floats = self.lightness @ cells @ self.polar
        return histogram


_DETAIL = _Bins.from_centres([9, 36, 64, 91], {1: 1, 10: 6, 45: 8})
_HUES = _Bins.from_centres([50], {1: 1, 8: 8, 22: 16, 60: 12})
_SUBJECT = _Bins.from_centres([12, 50, 88], {2: 1, 15: 6, 55: 9})
_LAYOUT = _Bins.from_centres([12, 50, 88], {3: 1, 30: 6})
_SHADING = _build_polar_bins({0.05: 1, 0.3: 8, 1.2: 8}, _MAX_SLOPE)

# How many values each part has, in the order of `compute_color_features`.
COLOR_PARTS = {
    "colors": _DETAIL.size + _HUES.size,
    "subject": _SUBJECT.size,
    "layout": 2 * _LAYOUT.size,
    "shading": _SHADING.shape[1],
    "mean": 3,
}
COLOR_DIMENSIONS = sum(COLOR_PARTS.values())


def compute_color_features(level: Level) -> list[Floats]:
    """Return `COLOR_DIMENSIONS` values in 0..255. A part's factor is its weight in the distance."""
    lightness, a, b = level.lab
    # Shadow scales a*, b* and L* + 16 alike, so this ratio gives a surface one chroma in any
    # light. The further 10 keeps noise in the darkest pixels from passing for colour.
    shading_gain = 76 / (lightness + 26)
    cell = quantize_fractions(lightness / 100, _LIGHTNESS_CELLS) * _POLAR_CELLS
    cell = (
        (cell + _find_polar_cells(a * shading_gain, b * shading_gain, _MAX_CHROMA))
        .ravel()
        .astype(np.intp)
    )

    def count_cells(weights: NDArray[Any]) -> NDArray[Any]:
        fractions = level.apply_opacity(weights / weights.sum()).ravel()
        return np.bincount(cell, fractions, _LIGHTNESS_CELLS * _POLAR_CELLS).reshape(
            -1, _POLAR_CELLS
        )

    dx, dy = compute_gradients(pad_planes(level.lab))
    energy = dx * dx + dy * dy
    # A plain area counts for as little as a tenth of a detailed one.
    contrast = np.sqrt(energy.sum(axis=0))
    detail = count_cells((contrast + 1) / (contrast + 10))

    vividness = np.sqrt(a * a + b * b) + 15
    off_centre = 1.001 - get_centre_weights(a.shape, 0.3)
    centre = _SUBJECT.bin_cells(count_cells(vividness * get_centre_weights(a.shape, 0.2)))
    border = _SUBJECT.bin_cells(count_cells(vividness * off_centre * off_centre * off_centre))
    # A colour belongs to the subject as far as it is commoner at the centre than at the border.
    subject = centre * (centre / (centre + border + 1e-12)) ** 2

    bottom_weights = np.repeat(get_bin_centres(len(a)) ** 3, a.shape[1]).reshape(a.shape)
    return [
        116 * to_hellinger(_DETAIL.bin_cells(detail)),
        90 * to_hellinger(_HUES.bin_cells(detail)),
        128 * to_hellinger(subject),
        90 * to_hellinger(_LAYOUT.bin_cells(count_cells(bottom_weights[::-1]))),
        90 * to_hellinger(_LAYOUT.bin_cells(count_cells(bottom_weights))),
        164 * to_hellinger(_compute_shading(level, dx, dy, energy)),
        _compute_mean_color(level),
    ]


def _compute_shading(level: Level, dx: Plane, dy: Plane, energy: Plane) -> Floats:
    """Return a histogram of d(a*, b*) / dL*, which distinguishes shadows from colour boundaries."""
    slope_a, slope_b = (dx[1:] * dx[0] + dy[1:] * dy[0]) / (energy[0] + 4)
    change = np.sqrt(energy[1] + energy[2])
    weights = level.apply_opacity((change + 0.1) / (change + 5))
    cell = _find_polar_cells(slope_a, slope_b, _MAX_SLOPE)
    histogram: Floats = np.bincount(cell.ravel(), weights.ravel(), _POLAR_CELLS) @ _SHADING
    return histogram


def _compute_mean_color(level: Level) -> Floats:
    """Return the mean colour, which orders plain images whose bins are equal or disjoint."""
    weights = level.apply_opacity(np.ones(level.lab.shape[1:])).ravel()
    mean: Floats = level.lab.reshape(3, -1) @ weights / weights.sum() + (0, 128, 128)
    return mean
