"""Color-WISE search: count the votes, drop rows with too few, and rank the rest by similarity.

One scan in bytes bounds the rows: by their votes if few have enough, or else by their similarity.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...descriptors.blob import parse_payloads
from ...descriptors.colorwise.blocks import GREY, HUES, PERCENT, Blocks, Grid, make_header
from ...descriptors.colorwise.compare import (
    DEFAULT_DH,
    DEFAULT_DS,
    DEFAULT_MIN_VOTES,
    GREY_COST,
    SATURATION_COST,
    BlockQuery,
    make_block_comparer,
    make_vote_comparer,
)
from ...descriptors.layout.sketch import Sketch
from ...descriptors.pairwise import SqlFunction, make_asymmetric_function
from ...descriptors.registry import Column
from ...errors import ColorhistError
from ...indexes.segments import IndexBuilder, Rows
from ...store.cache import Arrays
from ..options import Options
from ..query import SketchText
from ..scorers import Bounds, ExactScorer, Scores
from .method import ScoringMethod

type Bytes = NDArray[np.uint8]

_BLOCKS_PER_TILE = 2**16
_VALUES_PER_BATCH = 2**21
# Votes are the better bound if a smaller fraction of the rows has enough of them.
_MAX_ELECTED_FRACTION = 0.01

# The bound counts cost in bytes. One percent of saturation or brightness is a unit, and 1/256 of
# the hue circle is at least two. A block's 1 + cost starts a unit low, to allow for rounding.
_UNITS = round(PERCENT / SATURATION_COST)
_GREY_UNITS = round(GREY_COST * _UNITS)
_BASE_UNITS = _UNITS - 1
_MAX_HUE_STEPS = 44
_MAX_OTHER_UNITS = 255 - _BASE_UNITS - 2 * _MAX_HUE_STEPS


def _build_recoding_tables() -> tuple[Bytes, Bytes]:
    """Return tables from stored bytes to bytes whose difference is the cost, and back.

    Hue fills the byte, so that it wraps by overflow. Grey lies its cost below saturation 0.
    """
    hues, percents = np.arange(HUES), np.arange(PERCENT + 1)
    forward = np.tile(np.arange(256, dtype=np.uint8), (3, 1))
    inverse = forward.copy()
    forward[0, hues] = np.rint(hues * 256 / HUES)
    forward[1, percents] = percents + _GREY_UNITS
    forward[1, GREY] = 0
    for plane, stored in enumerate([hues, np.append(percents, GREY)]):
        inverse[plane, forward[plane, stored]] = stored
    return forward, inverse


_TO_RECODED, _TO_STORED = _build_recoding_tables()


def _translate_planes(tables: Bytes, planes: Bytes) -> Bytes:
    return np.stack([table.take(plane) for table, plane in zip(tables, planes, strict=False)])


@dataclass(frozen=True)
class Tiles:
    # Recoded planes in tiles that fit the processor's cache: (tiles, 3, blocks, rows of a tile).
    planes: Bytes
    row_count: int


@dataclass(frozen=True)
class BlockBuilder(IndexBuilder):
    grid: Grid

    def unpack(self, cells: Sequence[bytes]) -> Bytes:
        stored = parse_payloads(cells, make_header(self.grid), 3 * self.grid.size)
        planes = stored.T.copy().reshape(3, self.grid.size, -1)
        planes[:2] = _translate_planes(_TO_RECODED[:2], planes)
        return planes

    def is_pending(self, cell: object) -> bool:
        try:
            return cell is None or Blocks.unpack(cell).grid != self.grid
        except ColorhistError:
            return False

    def build(self, batches: Sequence[Bytes]) -> Arrays:
        size = sum(batch.shape[2] for batch in batches)
        width = min(size, max(_BLOCKS_PER_TILE // self.grid.size, 256))
        padding = np.zeros((3, self.grid.size, -size % width), np.uint8)
        planes = np.concatenate([*batches, padding], axis=2).reshape(3, self.grid.size, -1, width)
        return {"planes": np.ascontiguousarray(np.moveaxis(planes, 2, 0)), "size": np.array(size)}

    def load(self, arrays: Arrays) -> Tiles:
        return Tiles(arrays["planes"], int(arrays["size"]))


class ColorWiseScorer(ExactScorer):
    def __init__(self, blocks: Blocks, column: Column, options: Options) -> None:
        dh, ds = options.get("dh", DEFAULT_DH), options.get("ds", DEFAULT_DS)
        self.query = query = BlockQuery(blocks, dh=dh, ds=ds)
        if not len(query.counted):
            raise ColorhistError("no block counts: unmask or paint at least one")
        self.builder = BlockBuilder(column.name, blocks.grid)
        self.batch_size = min(self.batch_size, _VALUES_PER_BATCH // blocks.planes.size)
        min_fraction = options.get("min_votes", DEFAULT_MIN_VOTES)
        self.min_votes = math.ceil(min_fraction * len(query.counted) - 1e-9)
        start, length = query.windows
        self._start = _translate_planes(_TO_RECODED, start)[..., None]
        self._length = _translate_planes(_TO_RECODED, start + length)[..., None] - self._start

    def compute_bounds(self, data: Tiles, threshold: float) -> Bounds:
        sample = self._count_votes(data.planes[:: len(data.planes) // 4 + 1])
        if (sample >= self.min_votes).mean() < _MAX_ELECTED_FRACTION:
            votes = self._count_votes(data.planes)[: data.row_count]
            return Bounds(votes, lambda _: self.min_votes)
        bounds = self._compute_similarity_bounds(data.planes)[: data.row_count]
        return Bounds(bounds, lambda threshold: threshold - 1e-4)

    def score_rows(self, data: Tiles, rows: Rows) -> Scores:
        tiles, offsets = np.divmod(rows, data.planes.shape[3])
        planes = np.moveaxis(data.planes[tiles, :, :, offsets], 0, 2)
        is_elected = self._count_votes(planes[None]) >= self.min_votes
        stored = _translate_planes(_TO_STORED, planes[:, :, is_elected])
        scores = np.full(len(rows), -np.inf)
        scores[is_elected] = self.query.compute_similarity(np.moveaxis(stored, 2, 0))
        return scores

    def _count_votes(self, tiles: Bytes) -> NDArray[np.uint16]:
        votes = np.empty((len(tiles), tiles.shape[3]), np.uint16)
        for tile, out in zip(tiles, votes, strict=True):
            agrees = tile[:2] - self._start <= self._length
            (agrees[0] & agrees[1]).view(np.uint8).sum(axis=0, out=out)
        return votes.ravel()

    def _compute_similarity_bounds(self, tiles: Bytes) -> NDArray[np.float32]:
        width = tiles.shape[3]
        # NumPy is far faster between whole arrays than with a broadcast scalar.
        query = _translate_planes(_TO_RECODED, self.query.blocks.planes)[..., None].repeat(width, 2)
        max_steps = np.minimum(query[1], _MAX_HUE_STEPS)
        max_units = np.full_like(max_steps, _MAX_OTHER_UNITS)
        weights = (self.query.counts * (_UNITS / len(self.query.counted))).astype(np.float32)
        differences = np.empty(tiles.shape[1:], np.uint8)
        signed, (steps, cost, brightness) = differences.view(np.int8), differences
        scratch = np.empty(cost.shape, np.float32)
        bounds = np.empty((len(tiles), width), np.float32)
        for tile, out in zip(tiles, bounds, strict=True):
            np.subtract(tile, query, out=differences)
            np.abs(signed, out=signed)
            # Hue costs nothing where either block is grey, whose recoded saturation is 0.
            np.minimum(steps, max_steps, out=steps)
            np.minimum(steps, tile[1], out=steps)
            cost += brightness
            np.minimum(cost, max_units, out=cost)
            cost += steps
            cost += steps
            cost += _BASE_UNITS
            scratch[:] = cost
            np.dot(weights, np.reciprocal(scratch, out=scratch), out=out)
        return bounds.ravel()


METHOD = ScoringMethod(
    name="colorwise",
    label="Color-WISE blocks",
    options=("mask", "dh", "ds", "min_votes"),
    weak_threshold=0.49,
    column="blocks",
    make_scorer=ColorWiseScorer,
    descriptor_type=Blocks,
    converters={
        Blocks: lambda blocks, column: blocks.to_grid(column.shape),
        SketchText: lambda sketch, column: (
            Sketch.parse(sketch.text).to_blocks().to_grid(column.shape)
        ),
    },
    implied_by=("dh", "ds", "min_votes"),
    apply_mask=Blocks.apply_mask,
    functions={
        "colorwise_votes": SqlFunction(
            lambda: make_asymmetric_function(make_vote_comparer), 2, 4, 5
        ),
        "colorwise_similarity": SqlFunction(
            lambda: make_asymmetric_function(make_block_comparer), 2, 3
        ),
    },
)
