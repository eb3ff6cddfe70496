"""Histogram distances, for both the scalar SQL functions and the indexes.

All sums are of integers small enough to be exact, so they are independent of order: comparing one
pair and comparing a batch give bit-identical scores.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from sys import byteorder
from typing import Any

import numpy as np
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from ...color.spaces import Floats
from ...color.spec import Spec
from ...errors import ColorhistError, TooLargeError
from ..blob import CHECKSUM_BYTES, CRC_RESIDUE, ENVELOPE_BYTES, HEADER_BYTES, make_corrupt_error
from ..pairwise import Comparer
from .counts import TOTAL, WORD, Histogram, make_header

MAX_QUAD_BINS = 1728
# The quadratic form's matrix is in units of 1 / QUAD_SCALE, the finest at which dA is exact.
QUAD_SCALE = 2**36
QUAD_UNIT = float(QUAD_SCALE * TOTAL**2)
# With more bins than this, it is faster to skip those where the histograms are equal.
_MAX_DENSE_BINS = 256
# An integer modulo this is the sum of its 16-bit words, as modulo 9 it is the sum of its digits.
_WORD_SUM_MODULUS = 2**16 - 1


def check_comparable(left: Histogram, right: Histogram) -> None:
    if left.spec != right.spec:
        raise ColorhistError(f"histograms of {left.spec} and {right.spec} cannot be compared")


@lru_cache(maxsize=6)
def build_quad_matrix(spec: Spec) -> Floats:
    """Return each pair of bins' similarity, 1 - d / d_max, in integer units of 1 / QUAD_SCALE."""
    if spec.bins > MAX_QUAD_BINS:
        raise TooLargeError(
            f"the quadratic distance takes at most {MAX_QUAD_BINS:,} bins, "
            f"and {spec} has {spec.bins:,}"
        )
    points = spec.space.to_points(spec.compute_centres())
    squared_distances = sum((axis[:, None] - axis) ** 2 for axis in points)
    distances = np.sqrt(np.asarray(squared_distances))
    diameter = spec.space.diameter or distances.max() or 1
    matrix: Floats = np.rint(QUAD_SCALE * (1 - distances / diameter))
    return matrix


def apply_quad_matrix(differences: Floats, matrix: Floats) -> Floats:
    """Return dA for count differences d along the last axis. dA . d / QUAD_UNIT is the distance."""
    if len(matrix) > _MAX_DENSE_BINS:
        used = np.flatnonzero(np.atleast_2d(differences).any(axis=0))
        differences, matrix = differences.take(used, axis=-1), matrix.take(used, axis=0)
    weighted: Floats = differences.dot(matrix)
    return weighted


def to_euclid_distance(squared: Any) -> Any:
    return np.sqrt(squared) / TOTAL


def make_intersection_comparer(query_blob: object) -> Comparer:
    query = Histogram.unpack(query_blob)
    header, get_buffers = make_header(query.spec).pack(), _make_buffers(query.spec)
    query_counts = query.counts
    used_bins = query_counts.nonzero()[0]
    used_counts = query_counts[used_bins]
    minimum, from_bytes = np.minimum, int.from_bytes

    def compare(blob: Any) -> float:
        if crc32(blob) != CRC_RESIDUE or not blob.startswith(header):
            raise _diagnose_blob(query, blob)
        buffer, stored_bins, bins, counts = get_buffers(len(blob))
        buffer[:] = blob
        if bins is None:
            shared = minimum(used_counts, counts[used_bins])
        else:
            bins[...] = stored_bins
            shared = minimum(query_counts[bins], counts)
        return from_bytes(shared.tobytes(), byteorder) % _WORD_SUM_MODULUS / TOTAL

    return compare


def make_euclid_comparer(query_blob: object) -> Comparer:
    subtract = _make_subtractor(Histogram.unpack(query_blob))

    def compare(blob: Any) -> float:
        differences = subtract(blob)
        return float(to_euclid_distance(differences.dot(differences)))

    return compare


def make_quad_comparer(query_blob: object) -> Comparer:
    query = Histogram.unpack(query_blob)
    subtract, matrix = _make_subtractor(query), build_quad_matrix(query.spec)

    def compare(blob: Any) -> float:
        differences = subtract(blob)
        return float(apply_quad_matrix(differences, matrix).dot(differences)) / QUAD_UNIT

    return compare


def _make_buffers(spec: Spec) -> Callable[[int], tuple[Any, ...]]:
    """Return a function from a blob's length to reusable (buffer, stored_bins, bins, counts).

    `stored_bins` and `counts` are views of `buffer`. `bins` is for `stored_bins` as `np.intp`,
    with which NumPy indexes several times faster. For a dense blob, both bin arrays are None.
    """
    memory = memoryview(bytearray(ENVELOPE_BYTES + spec.bins * WORD.itemsize))
    bins = np.empty(spec.bins, np.intp)

    @cache
    def get_buffers(length: int) -> tuple[Any, ...]:
        if not ENVELOPE_BYTES < length <= len(memory):
            raise make_corrupt_error()
        buffer = memory[:length]
        words = np.frombuffer(buffer[HEADER_BYTES:-CHECKSUM_BYTES], WORD)
        if length == len(memory):
            return buffer, None, None, words
        return buffer, words[::2], bins[: len(words) // 2], words[1::2]

    return get_buffers


def _make_subtractor(query: Histogram) -> Callable[[Any], NDArray[np.float64]]:
    header, get_buffers = make_header(query.spec).pack(), _make_buffers(query.spec)
    query_counts, other = query.counts.astype(np.float64), np.empty(query.spec.bins, np.uint16)
    differences, zeroed = np.empty_like(query_counts), other.data.cast("B")
    zeros = bytes(other.nbytes)

    def subtract(blob: Any) -> NDArray[np.float64]:
        if crc32(blob) != CRC_RESIDUE or not blob.startswith(header):
            raise _diagnose_blob(query, blob)
        buffer, stored_bins, bins, counts = get_buffers(len(blob))
        buffer[:] = blob
        if bins is not None:
            bins[...] = stored_bins
            zeroed[:] = zeros
            other[bins] = counts
            counts = other
        differences[...] = counts
        return differences - query_counts

    return subtract


def _diagnose_blob(query: Histogram, blob: object) -> ColorhistError:
    """Return a descriptive error for a `blob` that failed the checksum or header comparison."""
    try:
        check_comparable(query, Histogram.unpack(blob))
    except ColorhistError as error:
        return error
    return make_corrupt_error()
