"""Search by the Euclidean distance between histograms.

|q - h|^2 is |q|^2 + |h|^2 - 2 q.h, and q.h needs only the query's nonzero bins. The largest of them
are summed over all rows. The rest of a row's mass can add no more than it would in the largest
remaining bin, which bounds the distance.
"""

from functools import partial

import numpy as np

from ...descriptors.histogram.compare import make_euclid_comparer, to_euclid_distance
from ...descriptors.histogram.counts import TOTAL, Histogram
from ...indexes.segments import Rows
from ..scorers import Bounds, ExactScorer, Scores
from .histogram_index import ColumnBuilder, Columns, make_histogram_method, sort_bins

# Bins are scanned until the bound's expected error is this fraction of the threshold.
_MAX_RELATIVE_ERROR = 0.35
# The squared distance to expect of the top rows, relative to |q|^2, before there is a threshold.
_INITIAL_DISTANCE = 0.1
# Covers the rounding error of float32.
_TOLERANCE = 1e-5 * TOTAL**2


class EuclidScorer(ExactScorer):
    """Its scores are negated squared distances between counts."""

    def __init__(self, query: Histogram, column: str) -> None:
        self.builder = ColumnBuilder(column, query.spec)
        self.bins, counts = sort_bins(query)
        self.counts = counts.astype(np.float64)
        self.squared_norm = float(self.counts @ self.counts)
        # The bound's error for a row like the query, by the number of bins scanned.
        remaining = np.append(self.counts, 0)
        self.errors = 2 * remaining * remaining[::-1].cumsum()[::-1]

    def compute_bounds(self, data: Columns, threshold: float) -> Bounds:
        expected = -threshold if threshold > -np.inf else _INITIAL_DISTANCE * self.squared_norm
        bin_count = int((self.errors <= _MAX_RELATIVE_ERROR * expected).argmax())
        max_remaining = self.counts[bin_count:].max(initial=0)
        weights = np.zeros((1, len(data.slots)))
        weights[0, self.bins[:bin_count]] = 2 * (self.counts[:bin_count] - max_remaining)
        bounds = data.sum_weighted(weights)[0]
        bounds -= data.squared_norms.astype(np.float32)
        offset = self.squared_norm - 2 * max_remaining * TOTAL - _TOLERANCE * (1 + bin_count / 32)
        return Bounds(
            bounds, lambda threshold: np.float32(threshold + offset), partial(self.score_rows, data)
        )

    def score_rows(self, data: Columns, rows: Rows, threshold: float = -np.inf) -> Scores:
        scores, indices = np.full(len(rows), -np.inf), np.arange(len(rows))
        sums = -self.squared_norm - data.squared_norms[rows].astype(np.float64)
        remaining_mass = np.full(len(rows), float(TOTAL))
        pending = np.arange(len(self.bins))
        while len(pending) and len(indices):
            current, pending = data.split_lookup(self.bins, pending, len(indices))
            counts = data.look_up(self.bins[current], rows[indices]).astype(np.float64)
            sums += 2 * self.counts[current] @ counts
            remaining_mass -= counts.sum(axis=0)
            kept = sums + 2 * self.counts[pending].max(initial=0) * remaining_mass >= threshold
            indices, sums, remaining_mass = indices[kept], sums[kept], remaining_mass[kept]
        scores[indices] = sums
        return scores

    def to_reported(self, scores: Scores) -> Scores:
        distances: Scores = to_euclid_distance(abs(scores))
        return distances


METHOD = make_histogram_method(
    EuclidScorer,
    {"hist_euclid": make_euclid_comparer},
    name="euclid",
    label="Euclidean distance",
    higher_is_better=False,
    weak_threshold=0.27,
)
