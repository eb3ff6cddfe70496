"""The image pyramid and soft histograms that a signature's colour and texture features use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...color.perception import apply_ramp
from ...color.spaces import Floats
from ...imaging.pixels import Pixels
from ..planes import Plane, measure_flatness

# The range of `measure_flatness` over which a cut-out comes to count as an icon.
_ICON_FLATNESS = (0.5, 0.7)
# In L*.
_BACKGROUND_CONTRAST = 50


@dataclass(frozen=True, eq=False)
class Level:
    """An image at one scale: planar L*a*b*, and each pixel's opacity unless all are opaque."""

    lab: Plane
    opacity: Plane | None

    @classmethod
    def from_pixels(cls, pixels: Pixels) -> Level:
        """Crop to the visible pixels, and fill transparent ones so that they create no edges."""
        lab, alpha = pixels.colors.lab.astype(np.float32), pixels.alpha
        if alpha is None:
            return cls(lab, None)
        rows, columns = np.flatnonzero(alpha.any(axis=1)), np.flatnonzero(alpha.any(axis=0))
        box = np.s_[..., rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        lab, opacity = lab[box], (alpha[box] / alpha.max()).astype(np.float32)
        mean = (lab * opacity).sum(axis=(1, 2), keepdims=True) / opacity.sum()
        return cls(np.where(opacity > 0, lab, mean), opacity)

    def add_outline(self) -> Level:
        """Return an icon on a lighter background, since its only texture is its outline.

        Return `self` for other images, so that masking part of a photograph adds no edges.
        """
        if self.opacity is None:
            return self
        icon_score = apply_ramp(measure_flatness(self.lab[0], self.opacity), *_ICON_FLATNESS)
        if not icon_score:
            return self
        lab = self.lab.copy()
        lab[0] += icon_score * _BACKGROUND_CONTRAST * (1 - self.opacity)
        return Level(lab, self.opacity)

    def downsample(self) -> Level:
        if self.opacity is None:
            return Level(halve_planes(self.lab), None)
        weights = self.opacity + np.float32(1e-6)
        return Level(
            halve_planes(self.lab * weights) / halve_planes(weights), halve_planes(self.opacity)
        )

    def apply_opacity(self, weights: NDArray[Any]) -> NDArray[Any]:
        return weights if self.opacity is None else weights * self.opacity


def halve_planes(planes: Plane) -> Plane:
    """Average 2x2 pixels. An odd side repeats its middle line, for symmetry under mirroring."""
    height, width = planes.shape[-2:]
    if height % 2:
        middle = height // 2
        planes = np.concatenate([planes[..., : middle + 1, :], planes[..., middle:, :]], axis=-2)
    planes = planes[..., ::2, :] + planes[..., 1::2, :]
    if width % 2:
        middle = width // 2
        planes = np.concatenate([planes[..., : middle + 1], planes[..., middle:]], axis=-1)
    return (planes[..., ::2] + planes[..., 1::2]) * np.float32(0.25)


def pad_planes(planes: Plane) -> Plane:
    """Repeat the outermost pixels, as `np.pad` does at several times the cost."""
    planes = np.concatenate([planes[..., :1, :], planes, planes[..., -1:, :]], axis=-2)
    return np.concatenate([planes[..., :1], planes, planes[..., -1:]], axis=-1)


def compute_gradients(padded: Plane) -> tuple[Plane, Plane]:
    """Return the horizontal and vertical central differences of `padded`."""
    dx = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    return dx, padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]


# Soft binning has two steps: pixels are counted in narrow cells, which is fast, and a matrix then
# divides each cell between the nearest bins. So counts vary smoothly with the pixel values.


def quantize_fractions(fractions: NDArray[Any], cell_count: int) -> NDArray[np.int32]:
    """Return which of `cell_count` intervals of 0..1 contains each value, clamping larger ones."""
    cell: NDArray[np.int32] = np.minimum((fractions * cell_count).astype(np.int32), cell_count - 1)
    return cell


def build_soft_bins(cells: Floats, centres: Sequence[float]) -> Floats:
    """Return each cell's weight in each bin, shape (cells, bins), by linear interpolation."""
    return np.stack([np.interp(cells, centres, unit) for unit in np.eye(len(centres))], axis=1)


def to_hellinger(weights: Floats) -> Floats:
    """Return sqrt of the normalized `weights`, so that Euclidean distance is Hellinger's."""
    return np.sqrt(weights.ravel() / weights.sum())
