"""Histogram specs: a colour space and its quantisation into bins."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ..errors import ColorhistError, TooLargeError, format_value
from . import spaces
from .spaces import Colors, Floats

MAX_BINS = 32_768

Shape = tuple[int, int, int]
Range = tuple[float, float]
# Returns each colour's bin index along each axis of a grid of the given shape.
type Locator = Callable[[Space, Colors, Shape], list[NDArray[np.int32]]]


@dataclass(frozen=True, eq=False)
class Space:
    """A colour space. `code` is stored in blobs, so it never changes."""

    name: str
    code: int
    ranges: tuple[Range, Range, Range]
    locate: Locator
    to_rgb: Callable[[Floats], NDArray[np.uint8]]
    # Maps coordinates to the Euclidean points that the quadratic distance uses.
    to_points: Callable[[Floats], Floats] = np.asarray
    # The distance at which two bins have a similarity of 0. None means the largest between bins.
    diameter: float | None = None
    default_shape: Shape = (8, 8, 8)


def _make_uniform_locator(coordinates: Callable[[Colors], Floats]) -> Locator:
    def locate(space: Space, colors: Colors, shape: Shape) -> list[NDArray[np.int32]]:
        return [
            ((axis - low) * (count / (high - low))).astype(np.int32)
            for axis, (low, high), count in zip(
                coordinates(colors), space.ranges, shape, strict=True
            )
        ]

    return locate


def _locate_rgb(_: Space, colors: Colors, shape: Shape) -> list[NDArray[np.int32]]:
    return [axis * np.int32(count) >> 8 for axis, count in zip(colors.rgb, shape, strict=True)]


def _locate_hsv(_: Space, colors: Colors, shape: Shape) -> list[NDArray[np.int32]]:
    values = colors.value.astype(np.int32) * shape[2] // 255
    return [colors.quantize_hue(shape[0]), colors.quantize_saturation(shape[1]), values]


def _to_cartesian(height: Floats, radius: Floats, degrees: Floats) -> Floats:
    angle = np.radians(degrees)
    return np.stack([height, radius * np.cos(angle), radius * np.sin(angle)])


# The chromatic axes span what photographs mostly hold, and keep white off the edge of a bin at
# the usual quantisations. More saturated colours are clamped into the outer bins.
_OPPONENT_RANGES = ((0.0, 1.004), (0.608, 0.768), (0.0, 0.019))

SPACES = {
    space.name: space
    for space in (
        Space("rgb", 1, ((0, 256), (0, 256), (0, 256)), _locate_rgb, lambda c: c.astype(np.uint8)),
        Space(
            "hsv",
            2,
            ((0, 360), (0, 1), (0, 1)),
            _locate_hsv,
            spaces.hsv_to_rgb,
            to_points=lambda c: _to_cartesian(c[2], c[1], c[0]),
            diameter=math.sqrt(5),
            default_shape=(18, 3, 3),
        ),
        Space(
            "lab",
            3,
            ((0, 100), (-86.19, 98.24), (-107.86, 94.48)),
            _make_uniform_locator(lambda colors: colors.lab),
            spaces.lab_to_rgb,
        ),
        Space(
            "lch",
            4,
            ((0, 100), (0, 133.81), (0, 360)),
            _make_uniform_locator(lambda colors: colors.lch),
            lambda c: spaces.lab_to_rgb(_to_cartesian(*c)),
            to_points=lambda c: _to_cartesian(*c),
        ),
        Space(
            "xyz",
            5,
            ((0, 1), (0, 1), (0, 1)),
            _make_uniform_locator(lambda colors: colors.relative_xyz),
            spaces.relative_xyz_to_rgb,
            to_points=lambda c: c * spaces.D65[:, None],
        ),
        Space(
            "opponent",
            6,
            _OPPONENT_RANGES,
            _make_uniform_locator(lambda colors: colors.opponent),
            spaces.opponent_to_rgb,
            to_points=lambda c: c / np.ptp(_OPPONENT_RANGES, axis=1, keepdims=True),
        ),
    )
}


@dataclass(frozen=True)
class Spec:
    """A colour space cut into half-open bins of equal width, numbered row-major."""

    space: Space
    shape: Shape

    def __post_init__(self) -> None:
        if min(self.shape) < 1:
            raise ColorhistError(f"{self} has an axis with no bins")
        if self.bins > MAX_BINS:
            raise TooLargeError(f"{self} has {self.bins:,} bins; the limit is {MAX_BINS:,}")

    def __str__(self) -> str:
        return f"{self.space.name}:{'x'.join(map(str, self.shape))}"

    def __reduce__(self) -> tuple[Callable[[str], Spec], tuple[str]]:
        return parse_spec, (str(self),)

    @property
    def bins(self) -> int:
        return math.prod(self.shape)

    def find_bins(self, colors: Colors) -> NDArray[np.int32]:
        """Return each colour's bin index. Coordinates outside an axis's range are clamped."""
        positions = self.space.locate(self.space, colors, self.shape)
        first, second, third = (
            axis.clip(np.int32(0), np.int32(count - 1))
            for axis, count in zip(positions, self.shape, strict=True)
        )
        bins: NDArray[np.int32] = (first * self.shape[1] + second) * self.shape[2] + third
        return bins

    def compute_centres(self) -> Floats:
        """Return the centre of each bin in the space's coordinates, shape (3, bins)."""
        axes = [
            low + (np.arange(count) + 0.5) * (high - low) / count
            for (low, high), count in zip(self.space.ranges, self.shape, strict=True)
        ]
        return np.stack(np.meshgrid(*axes, indexing="ij")).reshape(3, -1)


def parse_spec(text: str) -> Spec:
    """Parse `lab:2x16x16`, or a space's name alone for its default shape."""
    match = re.fullmatch(
        r"([a-z]+)(?::(\d{1,9})x(\d{1,9})x(\d{1,9}))?", text.strip().lower(), re.ASCII
    )
    if not match or match[1] not in SPACES:
        raise ColorhistError(
            f"{format_value(text)} is not a histogram: write SPACE or SPACE:AxBxC, "
            f"such as lab:8x8x8, where SPACE is one of {', '.join(SPACES)}"
        )
    space = SPACES[match[1]]
    if match[2] is None:
        return Spec(space, space.default_shape)
    return Spec(space, (int(match[2]), int(match[3]), int(match[4])))


@lru_cache(maxsize=16)
def compute_bin_colors(spec: Spec) -> NDArray[np.uint8]:
    """Return a representative sRGB colour for each bin, shape (3, bins).

    It is the mean of the sRGB colours in the bin, because the bin's centre may be out of gamut.
    """
    levels = np.arange(0, 256, 5, dtype=np.uint8)
    lattice = np.stack(np.meshgrid(levels, levels, levels)).reshape(3, -1)
    bins = spec.find_bins(Colors(lattice))
    counts = np.bincount(bins, minlength=spec.bins)
    sums = np.stack([np.bincount(bins, channel, spec.bins) for channel in lattice])
    means = np.rint(sums / np.maximum(counts, 1))
    return np.where(counts > 0, means, spec.space.to_rgb(spec.compute_centres())).astype(np.uint8)
