"""Histograms stored by bin, so that a query reads only the bins that it uses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...color.spec import Spec
from ...descriptors.histogram.batch import Entries, unpack_entries
from ...descriptors.histogram.counts import Histogram
from ...descriptors.histogram.match import build_soft_histogram
from ...descriptors.pairwise import Comparer, SqlFunction, make_symmetric_function
from ...indexes.segments import IndexBuilder, Rows
from ...store.cache import Arrays
from ..query import ColorText
from ..scorers import Scorer
from .method import ScoringMethod

# A bin that at least this fraction of the rows use is stored densely.
_MIN_DENSE_FRACTION = 0.15
_SPARSE = -1
# Batches of this many rows fit the processor's cache.
_BATCH_ROWS = 2**14
# How many counts to look up, and in how many bins at least, before pruning rows again.
_COUNTS_PER_LOOKUP = 4096
_MIN_BINS_PER_LOOKUP = 4

type Bins = NDArray[np.intp]


@dataclass(frozen=True)
class Columns:
    """Common bins are rows of `dense`. For sparse bins, only the nonzero counts are listed."""

    # Shape (dense bins, rows).
    dense: NDArray[np.uint16]
    # Each bin's row of `dense`, or -1.
    slots: NDArray[np.intp]
    # `bin * len(self) + row`, ascending, followed by a sentinel.
    sparse_cells: NDArray[np.unsignedinteger[Any]]
    sparse_counts: NDArray[np.uint16]
    # Where each bin starts in `sparse_cells`.
    sparse_starts: NDArray[np.intp]

    def __len__(self) -> int:
        return int(self.dense.shape[1])

    def get_sparse_bin(self, bin_: int) -> tuple[Rows, NDArray[np.uint16]]:
        """Return the rows that use the sparse bin `bin_`, and their counts."""
        span = slice(self.sparse_starts[bin_], self.sparse_starts[bin_ + 1])
        cells = self.sparse_cells[span]
        rows = np.subtract(cells, bin_ * len(self), dtype=np.intp, casting="unsafe")
        return rows, self.sparse_counts[span]

    def look_up(self, bins: Bins, rows: Rows) -> NDArray[np.uint16]:
        """Return the counts of `bins`, which are all dense or all sparse: shape (bins, rows)."""
        if self.slots[bins[0]] != _SPARSE:
            return self.dense.take((self.slots[bins] * len(self))[:, None] + rows)
        cells = ((bins * len(self))[:, None] + rows).astype(self.sparse_cells.dtype)
        indices = self.sparse_cells.searchsorted(cells)
        return np.asarray(self.sparse_counts[indices] * (self.sparse_cells[indices] == cells))

    def split_lookup(self, bins: Bins, pending: Bins, row_count: int) -> tuple[Bins, Bins]:
        """Split `pending`, which indexes `bins`, into one call of `look_up` and the rest."""
        is_dense = self.slots[bins[pending]] != _SPARSE
        is_next = is_dense == is_dense[0]
        is_next &= is_next.cumsum() <= max(_MIN_BINS_PER_LOOKUP, _COUNTS_PER_LOOKUP // row_count)
        return pending[is_next], pending[~is_next]

    def sum_weighted(self, weights: NDArray[Any]) -> NDArray[np.float32]:
        """Return `weights @ counts`: shape (sums, rows), for `weights` of shape (sums, bins)."""
        weights = weights.astype(np.float32)
        bins = np.flatnonzero(weights.any(axis=0))
        dense_bins = bins[self.slots[bins] != _SPARSE]
        sums = np.empty((len(weights), len(self)), np.float32)
        for start in range(0, len(self), _BATCH_ROWS):
            batch = slice(start, start + _BATCH_ROWS)
            dense_counts = self.dense[self.slots[dense_bins], batch].astype(np.float32)
            np.matmul(weights[:, dense_bins], dense_counts, out=sums[:, batch])
        for bin_ in bins[self.slots[bins] == _SPARSE].tolist():
            rows, counts = self.get_sparse_bin(bin_)
            for index in np.flatnonzero(weights[:, bin_]):
                np.add.at(sums[index], rows, counts * weights[index, bin_])
        return sums

    @cached_property
    def squared_norms(self) -> NDArray[np.uint32]:
        """Each row's sum of squared counts, which fits because the counts sum to under 2**16."""
        norms = np.zeros(len(self), np.uint32)
        for counts in self.dense:
            norms += np.square(counts, dtype=np.uint32)
        squares = np.square(self.sparse_counts, dtype=np.uint32)
        np.add.at(norms, self.sparse_cells % len(self), squares)
        return norms


def sort_bins(query: Histogram) -> tuple[Bins, NDArray[np.uint16]]:
    """Return the nonzero bins of `query` by descending count, and those counts."""
    bins = query.counts.nonzero()[0]
    bins = bins[query.counts[bins].argsort(kind="stable")[::-1]]
    return bins, query.counts[bins]


@dataclass(frozen=True)
class HistogramBuilder(IndexBuilder):
    spec: Spec

    def unpack(self, cells: Sequence[bytes]) -> Entries:
        return unpack_entries(cells, self.spec)


class ColumnBuilder(HistogramBuilder):
    def build(self, batches: Sequence[Entries]) -> Arrays:
        size = sum(len(batch.order) for batch in batches)
        dense_bins = self._choose_dense_bins(batches)
        slots = np.full(self.spec.bins, _SPARSE)
        slots[dense_bins] = np.arange(len(dense_bins))
        dense = np.empty((len(dense_bins), size), np.uint16)
        # Cells with their counts in the low bits, so that one sort orders both.
        sparse = [np.array([self.spec.bins * size << 16])]
        first = 0
        for batch in batches:
            count = len(batch.order)
            # Without padding, rows a power of two apart would compete for the same cache lines.
            tile = np.zeros((len(dense_bins) + 1, count + 32), np.uint16)
            rows, is_nonzero = batch.get_histogram_indices(), batch.counts > 0
            offsets = (slots * tile.shape[1]).take(batch.bins)
            offsets += rows
            entries = ((offsets < 0) & is_nonzero).nonzero()[0]
            # Zero counts, like those of sparse bins, go to the tile's extra last row.
            offsets[~is_nonzero] = -1
            tile.ravel()[offsets] = batch.counts
            dense[:, first : first + count] = tile[:-1, :count]
            cells = batch.bins[entries].astype(np.int64) * size + (rows[entries] + first)
            sparse.append(cells << 16 | batch.counts[entries])
            first += count
        packed = np.concatenate(sparse)
        packed.sort()
        cell_type = np.uint32 if self.spec.bins * size < 2**32 else np.uint64
        return {
            "dense": dense,
            "slots": slots,
            "sparse_cells": (packed >> 16).astype(cell_type),
            "sparse_counts": packed.astype(np.uint16),
            "sparse_starts": packed.searchsorted(np.arange(self.spec.bins + 1) * size << 16),
        }

    def load(self, arrays: Arrays) -> Columns:
        return Columns(**arrays)

    def _choose_dense_bins(self, batches: Sequence[Entries]) -> Bins:
        sample = batches[:: max(1, len(batches) // 8)]
        row_counts = sum(
            np.bincount(batch.bins[batch.counts > 0], minlength=self.spec.bins) for batch in sample
        )
        sample_size = sum(len(batch.order) for batch in sample)
        return np.flatnonzero(row_counts >= _MIN_DENSE_FRACTION * sample_size)


def make_histogram_method(
    scorer: Callable[[Histogram, str], Scorer],
    comparers: Mapping[str, Callable[[Any], Comparer]],
    **fields: Any,
) -> ScoringMethod:
    """Return a method that compares two histograms symmetrically."""
    return ScoringMethod(
        options=("hist",),
        column="hsv",
        make_scorer=lambda query, column, _: scorer(query, column.name),
        descriptor_type=Histogram,
        converters={
            ColorText: lambda query, column: build_soft_histogram(query.text, column.shape)
        },
        functions={
            name: SqlFunction(partial(make_symmetric_function, comparer), 2)
            for name, comparer in comparers.items()
        },
        **fields,
    )
