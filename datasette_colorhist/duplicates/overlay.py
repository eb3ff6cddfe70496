"""Subpixel alignment of two images, and sampling both on a common grid."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..color.spaces import Floats
from ..descriptors.planes import Plane
from .placement import Placement
from .thumbnail import Thumbnail


class Schedule(NamedTuple):
    """The iterations of an alignment."""

    # For each iteration, the grid's side in samples and the gradient correlation required.
    iterations: tuple[tuple[int, float], ...]
    # Whether to fit high-pass filtered images. That converges from a shorter distance, but is not
    # biased by differences in shading.
    high_pass: bool


# Most pairs that are not copies are rejected at the first iteration.
COARSE = Schedule(((24, 0.35), (28, 0.55)), high_pass=False)
FINE = Schedule(((40, 0.6), (64, 0.6), (64, 0.7), (64, 0.7), (64, 0.7)), high_pass=True)
# An alignment has converged when an iteration on its finest grid moves fewer samples than this.
_CONVERGENCE_SAMPLES = 0.1
# The minimum overlap, as a fraction of each side of each image. A wide photo in a phone screenshot
# covers a quarter of its height.
_MIN_OVERLAP_FRACTION = 0.2
_MIN_GRID_SAMPLES = 8
# Bounds on one iteration, for pairs that fit badly.
_MIN_CONTRAST = 0.3
_MAX_STRETCH = 0.15
# The default minimum grid step, in pixels of the coarser image.
_MIN_STEP_PIXELS = 1.4
# The radius of the sampling kernel, in grid steps.
_BLUR_RADIUS = 1.8
# The number of samples in one block of a resampling matrix.
_BLOCK_SAMPLES = 8
# Gradients below this, in luma levels per grid step, are noise.
NOISE = 2.0


@dataclass(frozen=True)
class Overlay:
    """Two images, the first transposed if necessary, so that only a scale and an offset remain.

    A box is [[top, left], [bottom, right]]. Pixel `p` of the first image is at
    `scale * p + offset` in the second.
    """

    planes: tuple[NDArray[np.uint8], NDArray[np.uint8]]
    transposed: bool
    scale: Floats
    offset: Floats
    # The box of each image that is compared, in that image's pixels.
    regions: tuple[Floats, Floats]

    @classmethod
    def from_placement(cls, first: Thumbnail, second: Thumbnail, placement: Placement) -> Overlay:
        transposed, scale, offset = placement
        planes = first.planes.swapaxes(1, 2) if transposed else first.planes, second.planes
        scale, offset = scale * second.side / first.side, offset * second.side
        return cls(planes, transposed, scale, offset, _get_full_boxes(planes))

    def restrict_to_boxes(self, first: Floats, second: Floats) -> Overlay:
        """Return this overlay limited to the boxes `first` and `second`, in each image's pixels."""
        return replace(self, regions=(first[:, ::-1] if self.transposed else first, second))

    @cached_property
    def content_boxes(self) -> Floats:
        """Both `regions`, of shape (2, 2, 2), in pixels of the first image."""
        return self._map_to_first(*self.regions)

    @cached_property
    def frame_boxes(self) -> Floats:
        """The bounds of both images, of shape (2, 2, 2), in pixels of the first image."""
        return self._map_to_first(*_get_full_boxes(self.planes))

    @property
    def pixel_size(self) -> float:
        """The side of a pixel of the coarser image, in pixels of the first image."""
        return max(1.0, 1 / float(abs(self.scale).min()))

    def _map_to_first(self, first: Floats, second: Floats) -> Floats:
        return np.array([first, np.sort((second - self.offset) / self.scale, axis=0)])

    def build_grid(self, side: int, min_step: float = _MIN_STEP_PIXELS) -> Grid | None:
        """Return about `side` by `side` samples of the overlap, or None if it is too small.

        Samples are at least `min_step` pixels of the coarser image apart.
        """
        starts, ends = self.content_boxes.swapaxes(0, 1)
        start, end = starts.max(axis=0), ends.min(axis=0)
        if ((end - start) / (ends - starts)).min() < _MIN_OVERLAP_FRACTION:
            return None
        step = max(np.sqrt((end - start).prod()) / side, min_step * self.pixel_size)
        # The border is excluded, since the sampling kernel would mix it with what lies outside.
        counts = ((end - start) / step - 2 * _BLUR_RADIUS).astype(int) + 1
        if counts.min() < _MIN_GRID_SAMPLES:
            return None
        return Grid(self, (start + end) / 2, step, counts)


def _get_full_boxes(planes: tuple[NDArray[np.uint8], NDArray[np.uint8]]) -> tuple[Floats, Floats]:
    first, second = (np.array([(0, 0), image.shape[1:]], float) for image in planes)
    return first, second


class Grid:
    """`counts` (rows, columns) corresponding sample positions in both images of `overlay`.

    `centre` and `step` are in pixels of the first image.
    """

    def __init__(self, overlay: Overlay, centre: Floats, step: float, counts: NDArray[np.int64]):
        self.overlay, self.centre, self.step = overlay, centre, step
        # Along each axis, in steps from the centre.
        self.positions = [np.arange(n, dtype=np.float32) - float(n - 1) / 2 for n in counts]
        second_centre = overlay.scale * centre + overlay.offset
        self._resamplers = (
            self._build_resamplers(overlay.planes[0], centre, np.array([step, step])),
            self._build_resamplers(overlay.planes[1], second_centre, overlay.scale * step),
        )

    def sample_channel(self, channel: int) -> tuple[Plane, Plane]:
        """Return `channel` (0 for Y, 1 for Cb, 2 for Cr) of both images at the grid's positions."""
        first, second = (
            np.ascontiguousarray(columns.resample_rows(rows.resample_rows(planes[channel]).T).T)
            for planes, (rows, columns) in zip(self.overlay.planes, self._resamplers, strict=True)
        )
        return first, second

    def trim_overlay(self, axis: int, index: int) -> Overlay:
        """Return the overlay without the samples from `index` to the nearer end of `axis`."""
        position = self.positions[axis][index]
        box = self.overlay.regions[0].copy()
        box[int(position > 0), axis] = self.centre[axis] + self.step * (
            position - np.sign(position)
        )
        return replace(self.overlay, regions=(box, self.overlay.regions[1]))

    def _build_resamplers(
        self, planes: NDArray[np.uint8], centres: Floats, steps: Floats
    ) -> list[Resampler]:
        return [
            Resampler(planes.shape[axis + 1], centre, step, len(self.positions[axis]))
            for axis, (centre, step) in enumerate(
                zip(centres.tolist(), steps.tolist(), strict=True)
            )
        ]


class Resampler:
    """Resamples an axis of `length` pixels at `count` positions, `step` apart around `centre`.

    The resampling matrix is banded, so only the blocks along its diagonal are computed.
    """

    def __init__(self, length: int, centre: float, step: float, count: int) -> None:
        self._count = count
        # A pixel is itself a box filter, whose blur counts towards the kernel's.
        radius = max((_BLUR_RADIUS * step) ** 2 - 0.75, 1.5) ** 0.5
        # The last block is filled with repeats of the last sample.
        indices = np.arange(count + -count % _BLOCK_SAMPLES, dtype=np.float32).clip(max=count - 1)
        positions = (indices * step + (centre - 0.5 - step * (count - 1) / 2)).reshape(
            -1, _BLOCK_SAMPLES
        )
        width = min(int(abs(step) * (_BLOCK_SAMPLES - 1) + 2 * radius) + 2, length)
        starts = np.floor(positions.min(axis=1) - radius).clip(0, length - width)
        pixels = starts[:, None] + np.arange(width, dtype=np.float32)
        distances = (pixels[:, None] - positions[..., None]) / radius
        weights = np.square(np.maximum(1 - distances * distances, 0))
        # The shapes are (block, sample, pixel) and (block, pixel).
        self._weights = weights / weights.sum(axis=2, keepdims=True)
        self._pixels = pixels.astype(np.intp)

    def resample_rows(self, plane: NDArray[np.uint8] | Plane) -> Plane:
        """Resample `plane` from the shape (length, n) to (count, n)."""
        blocks: Plane = self._weights @ plane[self._pixels].astype(np.float32, copy=False)
        return blocks.reshape(-1, plane.shape[1])[: self._count]


def compute_gradients(planes: Plane) -> Plane:
    """Return the y and x gradients of `planes` (..., h, w), of shape (2, ..., h - 2, w - 2)."""
    vertical = planes[..., 2:, 1:-1] - planes[..., :-2, 1:-1]
    horizontal = planes[..., 1:-1, 2:] - planes[..., 1:-1, :-2]
    return np.array([vertical / 2, horizontal / 2], np.float32)


def align_overlay(overlay: Overlay, schedule: Schedule) -> Overlay | None:
    """Refine the transform of `overlay`, or return None if the images do not correlate."""
    for side, min_correlation in schedule.iterations:
        if (grid := overlay.build_grid(side)) is None:
            return None
        first, second = grid.sample_channel(0)
        gradients = compute_gradients(first), compute_gradients(second)
        if _correlate_directions(*gradients) < min_correlation:
            return None
        stretch, shift = _solve_update(grid, first, second, gradients[1], schedule.high_pass)
        scale = overlay.scale * (1 + stretch)
        offset = overlay.offset + overlay.scale * (shift * grid.step - stretch * grid.centre)
        overlay = replace(overlay, scale=scale, offset=offset)
        displacement = abs(shift) + abs(stretch) * np.array(first.shape) / 2
        if side == schedule.iterations[-1][0] and displacement.max() < _CONVERGENCE_SAMPLES:
            break
    return overlay


def _correlate_directions(first: Plane, second: Plane) -> float:
    """Correlate two gradient fields (2, h, w), normalized so that no strong edge dominates."""
    first, second = (
        field / np.sqrt(field[0] ** 2 + field[1] ** 2 + NOISE**2) for field in (first, second)
    )
    return float(
        np.vdot(first, second) / np.sqrt(np.vdot(first, first) * np.vdot(second, second) + 1e-6)
    )


def _solve_update(
    grid: Grid, first: Plane, second: Plane, gradients: Plane, high_pass: bool
) -> tuple[Floats, Floats]:
    """Return the relative stretch and the shift in samples, each (y, x), of one Lucas-Kanade step.

    `gradients` are those of `second`. A quadratic tone curve is fitted along with the motion.
    """
    y, x = grid.positions[0][1:-1, None], grid.positions[1][1:-1]
    tone = second[1:-1, 1:-1] - second.mean()
    motions = [gradients[0] * y, gradients[1] * x, *gradients]
    planes = np.array([*motions, tone, tone * tone / 128, np.ones_like(tone), first[1:-1, 1:-1]])
    # Strong edges are damped, or a horizon alone would determine the fit.
    damping = 1 / np.sqrt(gradients[0] ** 2 + gradients[1] ** 2 + NOISE**2)
    if high_pass:
        neighbours = (
            planes[:, :-2, 1:-1] + planes[:, 2:, 1:-1] + planes[:, 1:-1, :-2] + planes[:, 1:-1, 2:]
        )
        planes, damping = 4 * planes[:, 1:-1, 1:-1] - neighbours, damping[1:-1, 1:-1]
    terms, target = planes[:-1].reshape(len(planes) - 1, -1), planes[-1].ravel()
    weights = damping = damping.ravel()
    # The second pass downweights the largest residuals, such as those under a watermark.
    for _ in range(2):
        weighted = terms * weights
        fit = np.linalg.solve(weighted @ terms.T + np.eye(len(terms)) / 100, weighted @ target)
        errors = np.square(target - fit.astype(np.float32) @ terms) * damping
        weights = damping / (1 + errors / (2 * errors.mean() + 0.1))
    motion = fit[:4] / max(fit[4], _MIN_CONTRAST)
    return motion[:2].clip(-_MAX_STRETCH, _MAX_STRETCH), motion[2:]
