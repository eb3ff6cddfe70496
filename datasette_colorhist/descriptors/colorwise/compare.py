"""Comparing Color-WISE blocks: votes, and similarity."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from ...errors import ColorhistError, format_value
from ..blob import CHECKSUM_BYTES, CRC_RESIDUE, HEADER_BYTES
from ..pairwise import Comparer
from .blocks import EMPTY, GREY, HUE_STEP, HUES, PERCENT, Blocks, Grid, make_header

DEFAULT_DH = 30.0
DEFAULT_DS = 0.25
DEFAULT_MIN_VOTES = 0.2

# A block's similarity is 1 / (1 + cost). These are the costs of the largest differences.
HUE_COST = 2.5
SATURATION_COST = 1.25
BRIGHTNESS_COST = 1.25
# The hue cost between a grey and a coloured block.
GREY_COST = 0.6

_UNUSED_SATURATION = EMPTY - 1


def compute_hue_cost(degrees: NDArray[np.float64]) -> NDArray[np.float64]:
    return HUE_COST * abs(np.sin(np.radians(degrees) / 2))


class BlockQuery:
    """Query blocks, prepared for comparison. Empty and masked blocks are ignored."""

    def __init__(
        self,
        blocks: Blocks,
        mask: str | None = None,
        dh: float = DEFAULT_DH,
        ds: float = DEFAULT_DS,
    ) -> None:
        self.blocks = blocks if mask is None else blocks.apply_mask(parse_mask(mask, blocks.grid))
        self.dh = check_number("dh", dh, 360)
        self.ds = check_number("ds", ds, 1)
        self.counts = self.blocks.planes[1] != EMPTY
        self.counted = self.counts.nonzero()[0]
        self._ones = np.ones(len(self.counted))
        self._cost_offsets = 256 * np.arange(3 * len(self.counted)).reshape(3, -1)

    @cached_property
    def windows(self) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        """The start and length of the ranges of hue and saturation bytes that vote, each (2, n).

        A byte is in range if `byte - start <= length` in uint8, so a range can wrap.
        """
        hue, saturation, _ = self.blocks.planes.astype(int)
        hue_radius = int(self.dh / HUE_STEP)
        saturation_radius = int(self.ds * PERCENT + 1e-9)
        any_hue = 2 * hue_radius >= HUES
        first = np.stack([(hue - hue_radius) % HUES, np.maximum(saturation - saturation_radius, 0)])
        last = np.stack(
            [(hue + hue_radius) % HUES, np.minimum(saturation + saturation_radius, PERCENT)]
        )
        is_grey = saturation == GREY
        first[0, is_grey | any_hue], last[0, is_grey | any_hue] = 0, 255
        first[1, is_grey] = last[1, is_grey] = GREY
        first[1, ~self.counts] = last[1, ~self.counts] = _UNUSED_SATURATION
        return first.astype(np.uint8), (last - first).astype(np.uint8)

    def compute_votes(self, planes: NDArray[np.uint8]) -> NDArray[np.bool_]:
        """Return which blocks vote, for one image's stored `planes` of shape (3, blocks)."""
        start, length = self.windows
        agrees = planes[:2] - start <= length
        votes: NDArray[np.bool_] = agrees[0] & agrees[1]
        return votes

    @cached_property
    def _costs(self) -> NDArray[np.float64]:
        """The cost of each byte value in each plane and counted block, shape (3, counted, 256)."""
        hue, saturation, value = self.blocks.planes[:, self.counted, None].astype(np.float64)
        byte = np.arange(256)
        one_is_grey = (saturation == GREY) != (byte == GREY)
        saturation_costs = SATURATION_COST * abs(saturation % GREY - byte % GREY) / PERCENT
        saturation_costs += GREY_COST * one_is_grey
        saturation_costs[:, EMPTY] = math.inf
        hue_costs = compute_hue_cost((hue - byte) * HUE_STEP) * (
            (saturation != GREY) & (byte < HUES)
        )
        return np.stack(
            [hue_costs, saturation_costs, BRIGHTNESS_COST * abs(value - byte) / PERCENT]
        )

    def compute_similarity(self, planes: NDArray[np.uint8]) -> Any:
        """Return the similarity of each image, for `planes` of shape (..., 3, blocks)."""
        counted = planes.take(self.counted, axis=-1)
        costs = self._costs.take(counted + self._cost_offsets)
        hue_counts = counted[..., 1, :] != GREY
        cost = costs[..., 0, :] * hue_counts + costs[..., 1, :] + costs[..., 2, :]
        # Sums of integers are independent of order, so batch size cannot change a score.
        return np.rint(2.0**40 / (1 + cost)).dot(self._ones) / (2.0**40 * len(self.counted))


def check_number(name: str, value: object, max_value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= max_value:
        raise ColorhistError(
            f"{name} must be a number from 0 to {max_value}, not {format_value(value)}"
        )
    return value


def parse_mask(mask: object, grid: Grid) -> NDArray[np.bool_]:
    """Parse a string of 0s and 1s into an array of shape (rows, columns)."""
    if not isinstance(mask, str) or len(mask) != grid.size or mask.strip("01"):
        raise ColorhistError(
            f"a mask for the {grid} grid is a text of {grid.size} characters: "
            "1 for each block that counts and 0 for each that does not"
        )
    is_included: NDArray[np.bool_] = np.frombuffer(mask.encode(), np.uint8) == ord("1")
    return is_included.reshape(grid)


def make_vote_comparer(
    query_blob: object, dh: Any = DEFAULT_DH, ds: Any = DEFAULT_DS, mask: Any = None
) -> Comparer:
    def prepare(query: BlockQuery, planes: NDArray[np.uint8]) -> Callable[[], int]:
        start, length = (window.ravel() for window in query.windows)
        peaks, agrees = planes[:2].ravel(), np.empty(len(start), bool)
        hue_agrees, saturation_agrees = agrees.reshape(2, -1)

        def count_votes() -> int:
            np.less_equal(peaks - start, length, out=agrees)
            return (hue_agrees & saturation_agrees).tobytes().count(1)

        return count_votes

    return _make_comparer(query_blob, prepare, mask, dh, ds)


def make_block_comparer(query_blob: object, mask: Any = None) -> Comparer:
    def prepare(query: BlockQuery, planes: NDArray[np.uint8]) -> Callable[[], float | None]:
        return lambda: float(query.compute_similarity(planes)) if len(query.counted) else None

    return _make_comparer(query_blob, prepare, mask)


def _make_comparer(
    query_blob: object,
    prepare: Callable[[BlockQuery, NDArray[np.uint8]], Callable[[], Any]],
    *options: Any,
) -> Comparer:
    blocks = Blocks.unpack(query_blob)
    # A sketch adopts the grid of the other blob, so the query is built at the first row.
    header = b"none yet"
    buffer: memoryview
    measure: Callable[[], Any]

    def compare(blob: Any) -> Any:
        nonlocal header, buffer, measure
        if crc32(blob) == CRC_RESIDUE and blob.startswith(header):
            buffer[:] = blob
            return measure()
        other = Blocks.unpack(blob)
        grid = blocks.grid if other.is_sketch and not blocks.is_sketch else other.grid
        query = BlockQuery(blocks.to_grid(grid), *options)
        buffer = memoryview(bytearray(other.to_grid(grid).pack()))
        planes = np.frombuffer(buffer[HEADER_BYTES:-CHECKSUM_BYTES], np.uint8).reshape(3, -1)
        header, measure = make_header(grid).pack(), prepare(query, planes)
        return measure()

    return compare
