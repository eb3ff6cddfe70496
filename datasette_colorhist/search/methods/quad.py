"""Search by the quadratic distance, which is Euclidean once its matrix is factored.

Two vectors are at least as far apart as their projections onto any orthonormal axes. So a few
principal components bound the distance, for one small matrix product over all rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ...color.spaces import Floats
from ...color.spec import Spec
from ...descriptors.histogram.batch import Entries
from ...descriptors.histogram.compare import (
    QUAD_SCALE,
    QUAD_UNIT,
    apply_quad_matrix,
    build_quad_matrix,
    make_quad_comparer,
)
from ...descriptors.histogram.counts import Histogram
from ...indexes.candidates import find_principal_axes
from ...indexes.segments import Rows
from ...store.cache import Arrays
from ..scorers import Bounds, ExactScorer, Scores
from .histogram_index import HistogramBuilder, make_histogram_method

_COMPONENT_COUNT = 16
_SAMPLE_ROWS = 2048
_VALUES_PER_BATCH = 2**21
# Covers the rounding error of float32, relative to the squared norms.
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class ProjectedHistograms:
    entries: Entries
    # Maps counts to components, shape (bins, components).
    axes: Floats
    # Each row's components, and then their squared norm. Shape (components + 1, rows).
    components: NDArray[np.float32]
    max_squared_norm: float


@lru_cache(maxsize=6)
def _get_matrix_factor(spec: Spec) -> Floats:
    """Return L such that |dL|^2 = d'Ad for every difference d of two histograms."""
    matrix = build_quad_matrix(spec) / QUAD_SCALE
    centred = matrix - matrix.mean(axis=0) - matrix.mean(axis=1, keepdims=True) + matrix.mean()
    values, vectors = np.linalg.eigh(centred)
    factor: Floats = vectors * np.sqrt(np.maximum(values, 0))
    return factor


class QuadBuilder(HistogramBuilder):
    def build(self, batches: Sequence[Entries]) -> Arrays:
        entries, factor = Entries.concatenate(batches), _get_matrix_factor(self.spec)
        size = len(entries.order)
        sampled_rows = np.arange(0, size, size // _SAMPLE_ROWS + 1)
        sample = entries.to_dense(sampled_rows, self.spec.bins) @ factor
        axes = factor @ find_principal_axes(sample - sample.mean(axis=0), _COMPONENT_COUNT)
        transposed = np.ascontiguousarray(axes.T, np.float32)
        components = np.hstack([transposed @ self._to_dense(batch).T for batch in batches])
        norms = np.square(components).sum(axis=0)
        return {**vars(entries), "axes": axes, "components": np.vstack([components, norms])}

    def load(self, arrays: Arrays) -> ProjectedHistograms:
        entries = dict(arrays)
        axes, components = entries.pop("axes"), entries.pop("components")
        return ProjectedHistograms(Entries(**entries), axes, components, components[-1].max())

    def _to_dense(self, batch: Entries) -> NDArray[np.float32]:
        counts = np.zeros((len(batch.order), self.spec.bins), np.float32)
        cells = batch.get_histogram_indices(self.spec.bins)
        cells += batch.bins
        np.add.at(counts.ravel(), cells, batch.counts.astype(np.float32))
        return counts


class QuadScorer(ExactScorer):
    """Its scores are negated distances, times `QUAD_UNIT`."""

    def __init__(self, query: Histogram, column: str) -> None:
        self.builder = QuadBuilder(column, query.spec)
        self.batch_size = min(self.batch_size, _VALUES_PER_BATCH // query.spec.bins)
        self.counts = query.counts.astype(np.float64)
        self.matrix = build_quad_matrix(query.spec)

    def compute_bounds(self, data: ProjectedHistograms, threshold: float) -> Bounds:
        query = self.counts @ data.axes
        offset = query @ query - _TOLERANCE * (query @ query + data.max_squared_norm)
        bounds = np.append(2 * query, -1).astype(np.float32) @ data.components
        return Bounds(bounds, lambda threshold: np.float32(offset + threshold / QUAD_SCALE))

    def score_rows(self, data: ProjectedHistograms, rows: Rows) -> Scores:
        differences = data.entries.to_dense(rows, len(self.counts)) - self.counts
        return np.asarray(-np.vecdot(apply_quad_matrix(differences, self.matrix), differences))

    def to_reported(self, scores: Scores) -> Scores:
        return abs(scores) / QUAD_UNIT


METHOD = make_histogram_method(
    QuadScorer,
    {"quad_dist": make_quad_comparer},
    name="quad",
    label="Quadratic distance",
    higher_is_better=False,
    weak_threshold=0.043,
)
