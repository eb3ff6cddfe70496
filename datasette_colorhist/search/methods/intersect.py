"""Search by histogram intersection.

The query's largest bins are summed over all rows. The other bins can add at most the query's mass
in them, which bounds each row's score.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from ...descriptors.histogram.compare import make_intersection_comparer
from ...descriptors.histogram.counts import TOTAL, Histogram
from ...indexes.segments import Rows
from ..scorers import Bounds, ExactScorer, Scores
from .histogram_index import ColumnBuilder, Columns, make_histogram_method, sort_bins

# The fraction of the query's mass to scan before there is a threshold.
_INITIAL_SCAN_FRACTION = 0.85
# The scan stops when at most this fraction of a sample of rows can reach the threshold.
_MAX_OPEN_FRACTION = 1 / 150
_SAMPLE_ROWS = 2048


class IntersectionScorer(ExactScorer):
    """Its scores are counts."""

    def __init__(self, query: Histogram, column: str) -> None:
        self.builder = ColumnBuilder(column, query.spec)
        self.bins, self.counts = sort_bins(query)

    def compute_bounds(self, data: Columns, threshold: float) -> Bounds:
        sums = np.zeros(len(data), np.uint16)
        scratch = np.empty_like(sums)
        sample = sums[:: len(data) // _SAMPLE_ROWS + 1]
        remaining_mass, scanned_count = TOTAL, 0
        for bin_, count in zip(self.bins.tolist(), self.counts.tolist(), strict=True):
            if (slot := data.slots[bin_]) >= 0:
                # NumPy's minimum is far faster between two arrays than with a scalar.
                scratch.fill(count)
                sums += np.minimum(data.dense[slot], scratch, out=scratch)
            else:
                rows, counts = data.get_sparse_bin(bin_)
                np.add.at(sums, rows, np.minimum(counts, np.full_like(counts, count)))
            remaining_mass -= count
            scanned_count += 1
            if threshold < 0:
                if remaining_mass <= (1 - _INITIAL_SCAN_FRACTION) * TOTAL:
                    break
            elif remaining_mass < threshold:
                open_count = np.count_nonzero(sample >= int(threshold) - remaining_mass)
                if open_count <= _MAX_OPEN_FRACTION * len(sample):
                    break
        return Bounds(
            sums,
            lambda threshold: int(max(threshold - remaining_mass, 0)),
            partial(self._add_remaining_bins, data, scanned_count, sums),
        )

    def score_rows(self, data: Columns, rows: Rows) -> Scores:
        return self._add_remaining_bins(data, 0, None, rows, -np.inf)

    def to_reported(self, scores: Scores) -> Scores:
        return scores / TOTAL

    def _add_remaining_bins(
        self,
        data: Columns,
        scanned_count: int,
        partial_sums: NDArray[np.uint16] | None,
        rows: Rows,
        threshold: float,
    ) -> Scores:
        scores, indices = np.full(len(rows), -np.inf), np.arange(len(rows))
        sums = np.zeros(len(rows), np.uint16) if partial_sums is None else partial_sums[rows]
        # Sparse bins are slower to look up, so they wait until few rows are left.
        pending = scanned_count + (data.slots[self.bins[scanned_count:]] < 0).argsort(kind="stable")
        while len(pending) and len(indices):
            current, pending = data.split_lookup(self.bins, pending, len(indices))
            counts = data.look_up(self.bins[current], rows[indices])
            sums += np.minimum(counts, self.counts[current, None]).sum(axis=0, dtype=np.uint16)
            kept = (sums >= int(max(threshold - int(self.counts[pending].sum()), 0))).nonzero()[0]
            indices, sums = indices[kept], sums[kept]
        scores[indices] = sums
        return scores


METHOD = make_histogram_method(
    IntersectionScorer,
    {"hist_intersect": make_intersection_comparer},
    name="intersect",
    label="Histogram intersection",
    weak_threshold=0.35,
    implied_by=("hist", "crop"),
)
