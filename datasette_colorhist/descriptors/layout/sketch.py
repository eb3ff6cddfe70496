"""Sketches: a grid of painted cells, written as `2x2:87ceeb,blue,,c2b280`."""

import re
from dataclasses import dataclass, replace

import numpy as np

from ...color.terms import Term, get_representative_rgb
from ...color.text import parse_term
from ...errors import ColorhistError, format_value
from ...imaging.pixels import Pixels
from ..colorwise.blocks import Blocks, Grid, parse_grid

# A comma between cells, not one inside rgb(...).
_CELL_SEPARATOR = re.compile(r",(?![^()]{0,40}\))")


@dataclass(frozen=True)
class Sketch:
    grid: Grid
    # Row by row, with None where a cell is unpainted.
    cells: tuple[Term | None, ...]

    @classmethod
    def parse(cls, text: str) -> Sketch:
        grid_text, colon, cell_text = text.partition(":")
        if not colon:
            raise ColorhistError(
                f"{format_value(text)} is not a sketch: write ROWSxCOLUMNS, a colon and a colour "
                "for each cell, such as 2x1:87ceeb,c2b280"
            )
        grid = parse_grid(grid_text)
        cells = [cell.strip() for cell in _CELL_SEPARATOR.split(cell_text, grid.size)]
        if len(cells) != grid.size:
            raise ColorhistError(
                f"a {grid} sketch needs exactly {grid.size} cells, with commas between them; "
                "leave an unpainted cell empty"
            )
        if not any(cells):
            raise ColorhistError("this sketch is empty: paint at least one cell")
        return cls(grid, tuple(parse_term(cell) if cell else None for cell in cells))

    def to_blocks(self) -> Blocks:
        """Return the sketch as Color-WISE blocks, in which an unpainted cell is empty."""
        rgb = np.array(
            [get_representative_rgb(cell) if cell else (0, 0, 0) for cell in self.cells], np.uint8
        )
        alpha = np.array([255 if cell else 0 for cell in self.cells], np.uint8)
        painted = Pixels(rgb.reshape(*self.grid, 3), alpha.reshape(self.grid))
        return replace(Blocks.from_pixels(painted, self.grid), is_sketch=True)
