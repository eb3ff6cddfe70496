"""Swatches in memory, with the cell of colour space that holds each."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..color.perception import find_cells
from ..color.terms import Region
from ..descriptors.registry import SWATCHES
from ..descriptors.swatches.regions import weight_swatches
from ..descriptors.swatches.swatches import FRACTION_SCALE, SWATCH_COUNT, Swatches
from ..indexes.segments import IndexBuilder, Serials
from ..store.cache import Arrays
from ..store.scope import ResultCache
from ..time_limit import check_time_limit

# Batches of this many rows fit the processor's cache.
_BATCH_ROWS = 2**12
# People use few colour words, so results are cached for this many.
MAX_CACHED_TERMS = 40


@dataclass(frozen=True, eq=False)
class SwatchRows:
    swatches: Swatches
    # Shape (rows, SWATCH_COUNT).
    cells: NDArray[np.uint16]
    serials: Serials
    # For results that depend only on these rows.
    cache: ResultCache = field(default_factory=ResultCache)

    def __len__(self) -> int:
        return len(self.cells)

    def iter_batches(self, size: int = _BATCH_ROWS) -> Iterator[slice]:
        for start in range(0, len(self), size):
            check_time_limit()
            yield slice(start, start + size)

    def get_fractions(
        self,
        get_memberships: Callable[[Any], NDArray[np.float32]],
        term: Hashable,
        cache_size: int = MAX_CACHED_TERMS,
        *,
        region: Region,
    ) -> NDArray[np.float32]:
        """Return the fraction of each row's `region` that belongs to `term`. Do not modify it.

        `get_memberships(term)` has a value for each cell. Each cached result takes 4 bytes a row.
        """

        def compute_fractions() -> NDArray[np.float32]:
            memberships, fractions = get_memberships(term), np.empty(len(self), np.float32)
            for batch in self.iter_batches():
                # No cell is out of range, and "wrap" is faster than checking that.
                amounts = memberships.take(self.cells[batch], mode="wrap")
                amounts *= weight_swatches(self.swatches[batch], self.cells[batch].T, region).T
                np.matmul(amounts, np.ones(SWATCH_COUNT, np.float32), out=fractions[batch])
            return fractions / np.float32(FRACTION_SCALE)

        key = get_memberships, term, region
        return self.cache.get_or_compute(key, compute_fractions, cache_size)


@dataclass(frozen=True)
class SwatchBuilder(IndexBuilder):
    column: str = SWATCHES.name
    cache_name = "swatches 2"
    needs_serials = True

    def unpack(self, cells: Sequence[bytes]) -> Swatches:
        return Swatches.unpack_many(cells)

    def build(self, batches: Sequence[Swatches]) -> Arrays:
        records = np.concatenate([batch.records for batch in batches])
        return {"records": records, "cells": np.concatenate(list(map(locate_swatches, batches)))}

    def load(self, arrays: Arrays) -> SwatchRows:
        return SwatchRows(Swatches(arrays["records"]), arrays["cells"], arrays["serials"])


def locate_swatches(swatches: Swatches) -> NDArray[np.uint16]:
    """Return the cell of each swatch, shape (rows, SWATCH_COUNT)."""
    # The slice keeps the points from being cached on `swatches`.
    return np.ascontiguousarray(find_cells(swatches[:].points).T)
