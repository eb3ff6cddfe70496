"""Search by the colour of each region of an image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...descriptors.blob import parse_payloads
from ...descriptors.colorwise.blocks import Blocks
from ...descriptors.layout.colors import GRID, HEADER, Layout
from ...descriptors.layout.compare import (
    CELL_COUNT,
    LayoutQuery,
    compute_cell_points,
)
from ...descriptors.layout.sketch_query import SketchQuery, make_layout_comparer
from ...descriptors.pairwise import SqlFunction, make_asymmetric_function
from ...errors import ColorhistError
from ...indexes.candidates import CandidateBuilder, Codes, Vectors
from ...indexes.segments import ArrayBuilder, Rows
from ...store.cache import Arrays
from ..query import SketchText
from ..scorers import Scores, VectorScorer
from .method import ScoringMethod

# The cost on each axis is the hypotenuse of its difference and this, which stands for the others.
_TYPICAL_DIFFERENCE = 1.5
# Each axis takes its own nearest choice, which is too lenient, so the mean choice counts too.
_MEAN_CHOICE_WEIGHT = 0.2
# Candidates for each result. The vectors say less about a sketch than about an image,
# and far less about single blocks than about whole cells.
_CANDIDATES_FOR_IMAGES, _CANDIDATES_FOR_SKETCHES, _CANDIDATES_FOR_BLOCKS = 10, 25, 100

# As stored, shape (rows, 3, blocks).
type Layouts = NDArray[np.uint8]


@dataclass(frozen=True)
class LayoutBuilder(ArrayBuilder):
    column: str = "layout"
    cache_name = "layouts 3"

    def unpack(self, cells: Sequence[bytes]) -> Layouts:
        return parse_payloads(cells, HEADER, 3 * GRID.size).reshape(-1, 3, GRID.size)


class LayoutVectorBuilder(CandidateBuilder):
    """A row's vector is the mean colour of each of its cells."""

    cache_name = "layout vectors 1"
    unpack = LayoutBuilder().unpack

    def compute_vectors(self, batches: Sequence[Layouts]) -> tuple[Vectors, Arrays]:
        points = [compute_cell_points(np.moveaxis(batch, 0, 2)) for batch in batches]
        return np.concatenate(points, axis=2).reshape(3 * CELL_COUNT, -1), {}


class LayoutScorer(VectorScorer):
    builder = LayoutBuilder()
    candidate_builder = LayoutVectorBuilder(builder.column)
    batch_size = 512

    def __init__(self, query: LayoutQuery) -> None:
        if not query.mask.any():
            raise ColorhistError("no block counts: unmask or paint at least one")
        self.query = query
        is_sketch = isinstance(query, SketchQuery)
        base = _CANDIDATES_FOR_SKETCHES if is_sketch else _CANDIDATES_FOR_IMAGES
        # The rows that match a sketch are spread over many lists.
        self.scanned_rows_per_candidate *= 4 if is_sketch else 1
        # From 0, if only whole cells count, to 1 for single blocks.
        fineness = float(query.weights @ ((4 - query.block_counts) / 3))
        self.candidates_per_result = base * (_CANDIDATES_FOR_BLOCKS / base) ** (fineness**1.5)

    def compute_costs(self, codes: Codes) -> Vectors:
        if isinstance(self.query, SketchQuery):
            costs = self.query.compute_axis_costs(codes.levels.reshape(3, CELL_COUNT, -1))
            return costs.reshape(codes.levels.shape)
        levels = codes.levels.reshape(3, 1, CELL_COUNT, -1)
        squares = np.square(levels - self.query.cell_points[..., None])
        by_choice = np.sqrt(squares + np.float32(_TYPICAL_DIFFERENCE**2))
        costs = by_choice.min(axis=1) + _MEAN_CHOICE_WEIGHT * by_choice.mean(axis=1)
        return np.asarray(costs * self.query.weights[:, None]).reshape(codes.levels.shape)

    def score_rows(self, data: Layouts, rows: Rows) -> Scores:
        return self.query.compute_similarity(np.moveaxis(data.take(rows, axis=0), 0, 2))


METHOD = ScoringMethod(
    name="layout",
    label="Colours in the same places",
    options=("mask",),
    weak_threshold=0.48,
    column=LayoutScorer.builder.column,
    make_scorer=lambda query, *_: LayoutScorer(query),
    descriptor_type=Layout,
    converters={
        Layout: lambda layout, _: LayoutQuery.from_layout(layout),
        Blocks: lambda blocks, _: LayoutQuery.from_blocks(blocks),
        SketchText: lambda sketch, _: SketchQuery.parse(sketch.text),
    },
    apply_mask=LayoutQuery.apply_mask,
    functions={
        "layout_similarity": SqlFunction(
            lambda: make_asymmetric_function(make_layout_comparer), 2, 3
        )
    },
)
