"""Perceptual colour differences, soft thresholds, and a grid of cells over the perceptual space.

Arrays are planar, as in `spaces`, and broadcast against each other after their first axis.
"""

from functools import cache
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from .spaces import Colors, Floats, Rgb, lab_to_rgb

# The C* at which a step in chroma looks half as large as it does beside grey.
_CHROMA_KNEE = 50.0
# The chroma from which a hue difference is fully visible.
_VIVID_CHROMA = 40.0
# The distance at which a colour's similarity to a shade falls to 0.
SHADE_RADIUS = 30.0

# The side of a cubic cell. A lookup table by cell replaces a computation for every colour. Black,
# white and the greys are at cell centres.
CELL_SIDE = 100 / 33
# The first and last cell on each axis, relative to black. They cover the sRGB gamut.
_CELL_RANGES = ((0, 33), (-16, 18), (-21, 18))
CELL_AXES = [np.arange(first, last + 1) * CELL_SIDE for first, last in _CELL_RANGES]
_GRID_SHAPE = tuple(map(len, CELL_AXES))
CELL_COUNT = int(np.prod(_GRID_SHAPE))


@overload
def apply_ramp(values: float, start: float, end: float) -> float: ...
@overload
def apply_ramp(values: NDArray[Any], start: float, end: float) -> NDArray[Any]: ...
def apply_ramp(values: Any, start: float, end: float) -> Any:
    """Return 0 at `start` and 1 at `end`, linear between and clamped outside. `end` may be lower.

    Use it as a soft threshold, so that a small change of colour cannot flip a result.
    """
    scaled = (values - start) * (1 / (end - start))
    if isinstance(scaled, np.ndarray):
        return scaled.clip(0.0, 1.0, out=scaled)
    return min(max(float(scaled), 0.0), 1.0)


def to_perceptual(colors: Colors) -> Floats:
    """Return points, shape (3, ...), whose Euclidean distances are perceptual differences."""
    return lab_to_perceptual(colors.lab)


def lab_to_perceptual(lab: Floats) -> Floats:
    """Compress the chroma of `lab` logarithmically, so that a unit equals one of L* everywhere.

    The eye tells vivid colours apart less finely than CIELAB does.
    """
    lightness, a, b = lab
    chroma = np.maximum(np.sqrt(a * a + b * b) / _CHROMA_KNEE, 1e-9)
    scale = np.log1p(chroma) / chroma
    return np.array([lightness, a * scale, b * scale])


def perceptual_to_lab(points: Floats) -> Floats:
    """Invert `lab_to_perceptual`."""
    lightness, a, b = points
    chroma = np.maximum(np.sqrt(a * a + b * b) / _CHROMA_KNEE, 1e-9)
    scale = np.expm1(chroma) / chroma
    return np.stack([lightness, a * scale, b * scale])


def compute_distance(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Return the distance between perceptual points. 2 is just visible; black to white is 100."""
    lightness, a, b = (first[axis] - second[axis] for axis in range(3))
    distances: NDArray[Any] = np.sqrt(lightness * lightness + a * a + b * b)
    return distances


def compute_hue_axis(point: Floats) -> Floats:
    """Return the (a, b) direction in which the hue of `point` changes. It is 0 at grey."""
    return np.array([-point[2], point[1]]) / max(np.hypot(*point[1:]), _VIVID_CHROMA)


def compute_similarity(distances: NDArray[Any], radius: float = SHADE_RADIUS) -> NDArray[Any]:
    """Return 1 at distance 0, falling quadratically to 0 at `radius`."""
    proximity = (1 - distances / radius).clip(0, 1)
    similarity: NDArray[Any] = proximity * proximity
    return similarity


def compute_shade_similarity(rgb: Rgb, colors: Colors) -> Floats:
    """Return the similarity, in 0..1, of each of `colors` to the shade `rgb`."""
    return compute_similarity(
        compute_distance(to_perceptual(Colors(np.array(rgb, np.uint8))), to_perceptual(colors))
    )


def compute_ciede2000(first: Floats, second: Floats) -> Floats:
    """Return the CIEDE2000 difference between CIELAB colours (Sharma, Wu and Dalal, 2005).

    All the constants are from the standard.
    """
    stretch = 1.5 - _compute_chroma_factor((np.hypot(*first[1:]) + np.hypot(*second[1:])) / 2) / 2
    first_ab, second_ab = (stretch * lab[1] + 1j * lab[2] for lab in (first, second))
    chroma = (abs(first_ab) + abs(second_ab)) / 2
    # If either colour is grey its hue is undefined, but `hue_step` is then 0 for any angle.
    hue_angle = np.angle(second_ab * first_ab.conjugate())
    hue = (np.degrees(np.angle(first_ab) + hue_angle / 2)) % 360
    hue_weight = 1 + sum(
        amplitude * np.cos(np.radians(cycles * hue + phase))
        for amplitude, cycles, phase in (
            (-0.17, 1, -30),
            (0.24, 2, 0),
            (0.32, 3, 6),
            (-0.2, 4, -63),
        )
    )
    midtone_offset = ((first[0] + second[0]) / 2 - 50) ** 2

    lightness_step = (second[0] - first[0]) / (
        1 + 0.015 * midtone_offset / np.sqrt(20 + midtone_offset)
    )
    chroma_step = (abs(second_ab) - abs(first_ab)) / (1 + 0.045 * chroma)
    hue_step = (
        2
        * np.sqrt(abs(first_ab * second_ab))
        * np.sin(hue_angle / 2)
        / (1 + 0.015 * chroma * hue_weight)
    )
    blue_angle = np.radians(60 * np.exp(-(((hue - 275) / 25) ** 2)))
    rotation = -2 * _compute_chroma_factor(chroma) * np.sin(blue_angle) * chroma_step * hue_step
    difference: Floats = np.sqrt(lightness_step**2 + chroma_step**2 + hue_step**2 + rotation)
    return difference


def _compute_chroma_factor(chroma: Floats) -> Floats:
    power = chroma**7
    return np.sqrt(power / (power + 25.0**7))


def find_cells(points: Floats) -> NDArray[np.uint16]:
    """Return the index of the cell that contains each perceptual point."""
    lightness, a, b = np.rint(points * (1 / CELL_SIDE))
    rows = lightness * _GRID_SHAPE[1] + (a - _CELL_RANGES[1][0])
    cells: NDArray[np.uint16] = (rows * _GRID_SHAPE[2] + (b - _CELL_RANGES[2][0])).astype(np.uint16)
    return cells


def get_cell_centres(cells: NDArray[np.intp]) -> NDArray[np.float32]:
    """Return the perceptual coordinates of the centres of `cells`, shape (3, ...)."""
    indices = np.unravel_index(cells, _GRID_SHAPE)
    return np.array(
        [axis[index] for axis, index in zip(CELL_AXES, indices, strict=True)], np.float32
    )


@cache
def get_gamut_cells() -> tuple[NDArray[np.intp], Floats, Colors]:
    """Return the cells that may contain an sRGB colour, their CIELAB centres and their colours."""
    centres = np.stack(np.meshgrid(*CELL_AXES, indexing="ij")).reshape(3, -1)
    lab = perceptual_to_lab(centres)
    rgb = lab_to_rgb(lab)
    cells = np.flatnonzero(compute_distance(to_perceptual(Colors(rgb)), centres) < 2 * CELL_SIDE)
    return cells, lab[:, cells], Colors(rgb[:, cells])
