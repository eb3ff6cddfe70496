"""The candidate index of large tables: a scan of quantized vectors by faiss's fast-scan.

A method supplies a vector for each row, and each dimension is quantized to one of 15 levels. A
query supplies a cost for every level of every dimension. The candidates are the rows whose costs
have the lowest sum. Rows are clustered into inverted lists, so that only the lists with the lowest
mean cost need scanning. Only plain arrays are stored, and the faiss index is rebuilt from them.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import faiss

from ..store.cache import Arrays
from .segments import Index, IndexBuilder, Mask, Serials, resize_mask

type Vectors = NDArray[np.float32]

_CODE_BITS = 4
# Code 0 is unused. See `Codes.search`.
_LEVEL_COUNT = 2**_CODE_BITS - 1
# A projection is fitted to about this many rows of a segment.
_SAMPLE_ROWS = 4096
_HISTOGRAM_BINS = 128
# There is a list for about this many rows, which makes at most 128 in a segment.
ROWS_PER_LIST = 2048


class Codes:
    """One segment of a candidate index."""

    def __init__(self, arrays: Arrays) -> None:
        # The value of each code from 1, shape (dimensions, levels).
        self.levels: Vectors = arrays["levels"]
        # The arrays with which the method maps a query into the same space.
        self.model = {k: array for k, array in arrays.items() if k not in ("codes", "frequencies")}
        dimensions, size = len(self.levels), self.levels.size
        # The inner product of a table of gains with a list's frequencies is its rows' mean gain.
        self._lists = faiss.IndexFlatIP(size)
        self._lists.add(arrays["frequencies"])
        unpacked = faiss.IndexIVFPQ(
            self._lists,
            size,
            self._lists.ntotal,
            dimensions,
            _CODE_BITS,
            faiss.METRIC_INNER_PRODUCT,
        )
        # The centroids are the origin and the unit vectors, so that a query vector is a table of
        # gains, with an entry for each level.
        centroids = np.tile(np.eye(_LEVEL_COUNT + 1, _LEVEL_COUNT, -1, np.float32), (dimensions, 1))
        faiss.copy_array_to_vector(centroids.ravel(), unpacked.pq.centroids)
        unpacked.by_residual, unpacked.is_trained = False, True
        unpacked.add_sa_codes(arrays["codes"], np.arange(len(arrays["codes"])))
        self._index = faiss.IndexIVFPQFastScan(unpacked)
        # The packed index has copied the codes, and only its reference search reads the originals.
        self._index.orig_invlists, self._index.referenced_objects = None, [self._lists]

    def search(
        self, costs: NDArray[Any], count: int, scan_count: int, mask: Mask | None
    ) -> tuple[NDArray[np.int64], Vectors]:
        """Return the `count` rows in `mask` with the lowest total of `costs`, and those totals.

        Without a `mask`, only the most promising lists are scanned: about `scan_count` rows.
        """
        if mask is None:
            fraction = min(scan_count / self._index.ntotal, 1)
            parameters = faiss.SearchParametersIVF(nprobe=math.ceil(fraction * self._index.nlist))
        else:
            # The rows in `mask` may all be in distant lists.
            selector = faiss.IDSelectorBitmap(np.packbits(mask, bitorder="little"))
            parameters = faiss.SearchParametersIVF(nprobe=self._index.nlist, sel=selector)
        # faiss never returns a row that has the lowest gain in every dimension, as a lone row does.
        # The margin leaves that gain, which is 0, to the unused code.
        ceilings = costs.max(axis=1).astype(np.float64) + np.ptp(costs, axis=1).max() / 64 + 1e-6
        query = (ceilings[:, None] - costs).astype(np.float32).reshape(1, -1)
        with _use_one_thread():
            [gains], [rows] = self._index.search(query, count, params=parameters)
        return rows[rows >= 0], np.float32(ceilings.sum()) - gains[rows >= 0]


@contextmanager
def _use_one_thread() -> Iterator[None]:
    """One query cannot use more, and idle OpenMP threads spin. The setting is thread-local."""
    thread_count = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(thread_count)


class CandidateBuilder(IndexBuilder):
    @abstractmethod
    def compute_vectors(self, batches: Sequence[Any]) -> tuple[Vectors, Arrays]:
        """Return the vectors, shape (an even number of dimensions, rows), and `Codes.model`."""

    def build(self, batches: Sequence[Any]) -> Arrays:
        vectors, model = self.compute_vectors(batches)
        levels, codes = map(np.array, zip(*map(_quantize_dimension, vectors), strict=True))
        lists = _assign_lists(np.ascontiguousarray(vectors.T))
        counts = np.zeros((lists.max() + 1, len(codes), _LEVEL_COUNT), np.float32)
        for dimension, values in enumerate(codes):
            cells = lists * _LEVEL_COUNT + values - 1
            counts[:, dimension].flat = np.bincount(cells, minlength=len(counts) * _LEVEL_COUNT)
        frequencies = counts / counts.sum(axis=2, keepdims=True).clip(min=1)
        # In faiss's standalone format, the list takes a byte if there are several, and two codes
        # share each other byte.
        packed = np.vstack([lists.astype(np.uint8), codes[0::2] | codes[1::2] << _CODE_BITS]).T
        return {
            **model,
            "levels": levels,
            "frequencies": frequencies.reshape(len(counts), -1),
            "codes": np.ascontiguousarray(packed[:, len(counts) == 1 :]),
        }

    def load(self, arrays: Arrays) -> Codes:
        return Codes(arrays)


def _assign_lists(vectors: Vectors) -> NDArray[np.int64]:
    """Cluster `vectors`, shape (rows, dimensions), by k-means. Return the cluster of each."""
    if (list_count := len(vectors) // ROWS_PER_LIST) < 2:
        return np.zeros(len(vectors), np.int64)
    kmeans = faiss.Kmeans(vectors.shape[1], list_count, niter=8, max_points_per_centroid=128)
    kmeans.train(vectors)
    return np.asarray(kmeans.assign(vectors)[1])


def _quantize_dimension(values: Vectors) -> tuple[Vectors, NDArray[np.uint8]]:
    """Return the levels, and the code of the nearest level for each of `values`.

    The levels' density is the cube root of the values', which minimizes the squared error (Panter
    and Dite, 1951).
    """
    minimum = values.min()
    step = max(float(values.max() - minimum), 1e-6) / (_HISTOGRAM_BINS - 1)
    bins = np.rint((values - minimum) / step).astype(np.intp)
    cumulative = np.append(0, np.cbrt(np.bincount(bins)).cumsum())
    quantiles = (np.arange(_LEVEL_COUNT) + 0.5) / _LEVEL_COUNT * cumulative[-1]
    levels = np.interp(quantiles, cumulative, np.arange(len(cumulative)) - 0.5)
    bin_codes = 1 + np.searchsorted((levels[:-1] + levels[1:]) / 2, np.arange(_HISTOGRAM_BINS))
    return (minimum + step * levels).astype(np.float32), bin_codes.astype(np.uint8).take(bins)


def find_candidates(
    index: Index,
    compute_costs: Callable[[Codes], NDArray[Any]],
    count: int,
    scan_count: int,
    mask: Mask | None,
) -> Serials:
    """Return the serials of the `count` rows in `mask` that have the lowest total cost.

    `compute_costs(codes)` returns an array with the shape of `codes.levels`. `scan_count` is for
    each segment: see `Codes.search`.
    """
    mask = None if mask is None else resize_mask(mask, index.last_serial + 1)
    serials, totals = [], []
    for segment in index.segments:
        segment_mask = None if mask is None else mask[segment.selector]
        rows, row_totals = segment.data.search(
            compute_costs(segment.data), count, scan_count, segment_mask
        )
        serials.append(segment.serials[rows])
        totals.append(row_totals)
    merged = np.concatenate(serials)
    if len(merged) > count:
        merged = merged[np.concatenate(totals).argpartition(count)[:count]]
    return np.sort(merged)


@dataclass(frozen=True)
class Projection:
    """A map to fewer dimensions that roughly preserves Euclidean distance."""

    mean: Vectors
    # The principal axes, randomly rotated so that each has the same variance. Shape (output
    # dimensions - 1, input dimensions).
    axes: Vectors

    def apply(self, vectors: NDArray[Any]) -> Vectors:
        """Map (rows, input dimensions) to (dimensions, rows). The last is the residual's norm."""
        centred = vectors - self.mean
        components = self.axes @ centred.T
        residuals = np.vecdot(centred, centred) - np.square(components).sum(axis=0)
        return np.vstack([components, np.sqrt(abs(residuals))], dtype=np.float32)


def project_batches(batches: Sequence[NDArray[Any]], dimensions: int) -> tuple[Vectors, Arrays]:
    """Fit a `Projection` to `batches`, each of shape (rows, input dimensions), and apply it.

    Return the vectors, shape (`dimensions`, rows), and the projection's arrays.
    """
    step = sum(map(len, batches)) // _SAMPLE_ROWS + 1
    sample = np.concatenate([batch[::step] for batch in batches])
    mean = sample.mean(axis=0, dtype=np.float32)
    axes = find_principal_axes(sample - mean, dimensions - 1)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(axes.shape[1],) * 2)).Q
    projection = Projection(mean, (rotation @ axes.T).astype(np.float32))
    return np.hstack(list(map(projection.apply, batches))), vars(projection)


def compute_euclidean_costs(codes: Codes, query: NDArray[Any]) -> Vectors:
    """Return squared distances from the vector `query`, for a model that has a `Projection`."""
    projected = Projection(codes.model["mean"], codes.model["axes"]).apply(query[None])
    costs: Vectors = np.square(codes.levels - projected)
    return costs


def find_principal_axes(centred: NDArray[Any], count: int) -> NDArray[np.float64]:
    """Return `count` orthonormal columns that span nearly the principal subspace of `centred`.

    A few subspace iterations cost far less than a full eigendecomposition.
    """
    rows = centred.astype(np.float32)
    scatter = (rows.T @ rows).astype(np.float64)
    axes = np.random.default_rng(0).normal(size=(len(scatter), min(count, len(scatter))))
    for _ in range(6):
        axes = np.linalg.qr(scatter @ axes).Q
    return axes
