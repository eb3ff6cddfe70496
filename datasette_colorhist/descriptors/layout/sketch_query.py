"""Compare a sketch with layouts.

The distance is the root mean square of the cells' distances, so a close match in one region cannot
make up for a missing colour in another. People misplace things, so the image is shifted a little in
each direction, and the closest of those alignments counts.
"""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...color import perception
from ...color.naming import classify_colors
from ...color.perception import apply_ramp
from ...color.spaces import Colors, Floats
from ...color.terms import Term, get_cell_memberships
from ...color.text import parse_term
from ...errors import ColorhistError
from ..blob import Kind, parse_blob
from ..colorwise.blocks import Blocks, map_pixels_to_blocks
from ..colorwise.compare import parse_mask
from ..pairwise import Comparer
from .colors import GRID, Layout, decode_lab
from .compare import (
    AXIS_WEIGHTS,
    CELL_BLOCKS,
    CELL_COUNT,
    LayoutQuery,
    Points,
    add_duller_choices,
    to_points,
)
from .sketch import Sketch

# For each block, itself and then its eight neighbours: shape (blocks, shifts).
_SHIFTED_BLOCKS = np.transpose(
    [
        np.pad(np.arange(GRID.size).reshape(GRID), 1, "edge")[
            y : y + GRID.rows, x : x + GRID.columns
        ].ravel()
        for y, x in product((1, 0, 2), repeat=2)
    ]
)
# How many colours represent the range of a word.
_COLORS_PER_WORD = 12
# A colour's total weight is its area raised to this power, so that a small region counts too.
_AREA_POWER = 0.5
# A vivid shade is far from every photograph, so distance alone hardly prefers a meadow to sand. A
# colour that the shade's basic word does not describe has this distance added, in quadrature.
_MISSING_COLOR_DISTANCE = 50.0
# The C* over which a shade becomes vivid, and over which a colour becomes more than a tinted grey.
_VIVID_CHROMA = (42.0, 66.0)
_TINTED_CHROMA = (4.0, 18.0)


@dataclass(frozen=True, eq=False)
class SketchQuery(LayoutQuery):
    # The term that each block is painted with.
    terms: tuple[Term | None, ...]

    @classmethod
    def parse(cls, text: str) -> SketchQuery:
        sketch = Sketch.parse(text)
        choices = [_get_term_colors(term) if term else np.zeros((3, 1)) for term in sketch.cells]
        indices = np.arange(max(colors.shape[1] for colors in choices))
        lab = np.stack([colors.take(indices, axis=1, mode="wrap") for colors in choices], axis=2)
        blocks = map_pixels_to_blocks(*GRID, sketch.grid)
        terms = tuple(sketch.cells[block] for block in blocks)
        return cls(lab[..., blocks], np.array([term is not None for term in terms]), terms)

    @cached_property
    def weights(self) -> Points:
        """Each cell's weight. The weights sum to 1."""
        colors = np.unique(self.cell_points[:, 0], axis=1, return_inverse=True)[1]
        areas = np.bincount(colors, self.block_counts)[colors]
        weights = self.block_counts * np.maximum(areas, 1) ** (_AREA_POWER - 1)
        return np.asarray(weights / max(weights.sum(), 1e-9), np.float32)

    def compute_cell_distances(self, planes: NDArray[np.uint8]) -> Points:
        squares = self._compute_squares(planes)
        shifts = self._sum_squares(squares).argmin(axis=0)
        return np.sqrt(squares[:, shifts, np.arange(len(shifts))])

    def compute_distances(self, planes: NDArray[np.uint8]) -> Floats:
        """Return the weighted root mean square of each image's cell distances."""
        squares = self._sum_squares(self._compute_squares(planes))
        return np.asarray(np.sqrt(squares.min(axis=0), dtype=np.float64))

    def compute_axis_costs(self, levels: Points) -> Points:
        """Return the minimum weighted square for each of `levels`, shape (3, cells, n)."""
        costs = np.zeros_like(levels)
        for cell, _, table in self._painted_cells:
            grid = table.reshape([len(axis) for axis in perception.CELL_AXES])
            by_tint = grid.min(axis=0)
            minima = grid.min(axis=(1, 2)), by_tint.min(axis=1), by_tint.min(axis=0)
            for axis, squares in enumerate(minima):
                positions = perception.CELL_AXES[axis] * AXIS_WEIGHTS[axis]
                costs[axis, cell] = np.interp(levels[axis, cell], positions, squares)
        return costs * self.weights[:, None]

    @cached_property
    def _painted_cells(self) -> list[tuple[int, NDArray[np.intp], Points]]:
        """The index, the shifted blocks and the `_build_table` of each cell that counts."""
        cells = []
        for cell in self.block_counts.nonzero()[0].tolist():
            blocks = CELL_BLOCKS[self.mask[CELL_BLOCKS[:, cell]], cell]
            term, *others = {self.terms[block] for block in blocks}
            table = _build_table(self.cell_points[..., cell].tobytes(), None if others else term)
            cells.append((cell, _SHIFTED_BLOCKS[blocks], table))
        return cells

    def _compute_squares(self, planes: NDArray[np.uint8]) -> Points:
        """Return the squared distances, shape (cells, shifts, images)."""
        squares = np.zeros((CELL_COUNT, _SHIFTED_BLOCKS.shape[1], planes.shape[2]), np.float32)
        levels = np.ascontiguousarray(planes).astype(np.uint16)
        by_lightness, by_chroma = _get_color_cell_tables()
        for cell, blocks, table in self._painted_cells:
            sums = levels.take(blocks, axis=1).sum(axis=1, dtype=np.uint16)
            # The unshifted mean keeps a weight of a quarter, so a shift is under one block.
            lightness, a, b = (3 * sums + (sums[:, :1] + 2 * len(blocks))) // (4 * len(blocks))
            colors = by_lightness.take(lightness, mode="wrap") + by_chroma.take(
                a << 8 | b, mode="wrap"
            )
            table.take(colors, mode="wrap", out=squares[cell])
        return squares

    def _sum_squares(self, squares: Points) -> Points:
        """Add the cells in a fixed order, so that a score does not depend on the batch."""
        totals: Points = np.zeros_like(squares[0])
        for cell, _, _ in self._painted_cells:
            totals += self.weights[cell] * squares[cell]
        return totals


def make_layout_comparer(query: object, mask: object = None) -> Comparer:
    """`query` is a layout blob, a blob of Color-WISE blocks or the text of a sketch."""
    if isinstance(query, str):
        prepared: LayoutQuery = SketchQuery.parse(query)
    elif parse_blob(query)[0].kind == Kind.BLOCKS:
        prepared = LayoutQuery.from_blocks(Blocks.unpack(query))
    else:
        prepared = LayoutQuery.from_layout(Layout.unpack(query))
    if mask is not None:
        prepared = prepared.apply_mask(parse_mask(mask, GRID))

    def compare(blob: object) -> float | None:
        is_blocks = parse_blob(blob)[0].kind == Kind.BLOCKS
        layout = Layout.from_blocks(Blocks.unpack(blob)) if is_blocks else Layout.unpack(blob)
        if not prepared.mask.any():
            return None
        return float(prepared.compute_similarity(layout.planes[..., None])[0])

    return compare


@cache
def _get_color_cell_tables() -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the two addends of a stored colour's cell: by its L byte, and by its a and b bytes."""
    lightness = decode_lab(np.indices((256, 1, 1), np.uint8).reshape(3, -1))[0].clip(0, 100)
    tints = decode_lab(np.indices((1, 256, 256), np.uint8).reshape(3, -1))
    points = perception.lab_to_perceptual(tints.astype(np.float64))
    # Bytes can encode colours outside the grid, which covers only sRGB.
    points = points.clip(*np.transpose([axis[[0, -1]] for axis in perception.CELL_AXES])[..., None])
    greys = perception.find_cells(np.outer([1, 0, 0], lightness)).astype(np.intp)
    return greys - greys[0], perception.find_cells(points).astype(np.intp)


@lru_cache(maxsize=64)
def _build_table(choice_bytes: bytes, term: Term | None) -> Points:
    """Return the squared distance of each cell of colour space from the nearest choice.

    `choice_bytes` holds points of shape (3, choices). `term` is None if they mix several terms.
    """
    choices = np.frombuffer(choice_bytes, np.float32).reshape(3, -1, 1)
    # Measuring to a cell's boundary makes the distance 0 for the painted colour itself.
    lightness, a, b = (
        np.square(
            (abs(axis * weight - values) - weight * perception.CELL_SIDE / 2).clip(0),
            dtype=np.float32,
        )
        for axis, weight, values in zip(perception.CELL_AXES, AXIS_WEIGHTS, choices, strict=True)
    )
    squares = lightness[:, :, None, None] + (a[:, None, :, None] + b[:, None, None])
    table: Points = squares.min(axis=0).ravel()
    if term and term.is_shade:
        color = Colors(np.array(term.rgb, np.uint8)[:, None])
        if vividness := apply_ramp(float(np.hypot(*color.lab[1:, 0])), *_VIVID_CHROMA):
            table += vividness**2 * _get_missing_color_squares(classify_colors(color)[0])
    return table


@cache
def _get_missing_color_squares(word: str) -> Points:
    """Return the squared penalty for each cell of colour space, where `word` is required."""
    chroma = np.hypot(*perception.get_cell_centres(np.arange(perception.CELL_COUNT))[1:])
    fits = get_cell_memberships(parse_term(word)) * apply_ramp(chroma, *_TINTED_CHROMA)
    return np.asarray(np.square(_MISSING_COLOR_DISTANCE * (1 - fits)), np.float32)


@cache
def _get_lattice() -> Colors:
    """Return one shared object, because words cache their model's values for each `Colors`."""
    levels = np.arange(0, 256, 15, dtype=np.uint8)
    return Colors(np.stack(np.meshgrid(levels, levels, levels)).reshape(3, -1))


@lru_cache(maxsize=256)
def _get_term_colors(term: Term) -> NDArray[Any]:
    """Return CIELAB colours that represent `term`, shape (3, n). A word's come from k-means."""
    if term.is_shade:
        return add_duller_choices(Colors(np.array(term.rgb, np.uint8)[:, None]).lab)[..., 0]
    lattice = _get_lattice()
    membership = term.compute_membership(lattice)
    if not membership.any():
        raise ColorhistError(f"no colour is {term.label}")
    lab = lattice.lab[:, membership >= membership.max() / 2]
    # The dull end of a range is small on the lattice, but dominates in photographs.
    frequencies = 1 / (10 + np.hypot(*lab[1:])) ** 2
    points = to_points(lab)[:, None]
    centres = lab[:, np.linspace(0, lab.shape[1] - 1, _COLORS_PER_WORD).astype(int)]
    for _ in range(8):
        nearest = np.square(points - to_points(centres)[..., None]).sum(axis=0).argmin(axis=0)
        members = (nearest == np.unique(nearest)[:, None]) * frequencies
        centres = lab @ members.T / members.sum(axis=1)
    return centres
