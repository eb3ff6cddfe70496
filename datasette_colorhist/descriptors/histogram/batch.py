"""Vectorized unpacking of many stored histograms."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from ...color.spec import Spec
from ..blob import ENVELOPE_BYTES, make_corrupt_error, parse_payloads, verify_checksums
from .counts import WORD, make_header

_PAIR = np.dtype("<u4")


@dataclass(frozen=True)
class Entries:
    """Histograms as (bin, count) entries, some of which have a count of 0.

    Histogram i has `lengths[i]` entries from `starts[i]`. `order` lists the histograms in the order
    of their entries.
    """

    bins: NDArray[np.uint16]
    counts: NDArray[np.uint16]
    starts: NDArray[np.intp]
    lengths: NDArray[np.intp]
    order: NDArray[np.intp]

    def get_histogram_indices(self, scale: int = 1) -> NDArray[np.intp]:
        """Return the index of each entry's histogram, times `scale`."""
        return (self.order * scale).repeat(self.lengths[self.order])

    def to_dense(self, rows: NDArray[np.intp], bins: int) -> NDArray[np.float64]:
        """Return the counts of the histograms `rows` as an array of shape (len(rows), bins)."""
        lengths = self.lengths[rows]
        ends = lengths.cumsum()
        indices = np.arange(ends[-1]) + (self.starts[rows] - ends + lengths).repeat(lengths)
        cells = self.bins[indices] + (np.arange(len(rows)) * bins).repeat(lengths)
        counts = np.bincount(cells, self.counts[indices], len(rows) * bins)
        return np.asarray(counts, np.float64).reshape(len(rows), bins)

    @classmethod
    def concatenate(cls, parts: Sequence[Entries]) -> Entries:
        starts, order = [], []
        entry_count = histogram_count = 0
        for part in parts:
            starts.append(part.starts + entry_count)
            order.append(part.order + histogram_count)
            entry_count, histogram_count = (
                entry_count + len(part.bins),
                histogram_count + len(part.order),
            )
        return cls(
            np.concatenate([part.bins for part in parts]),
            np.concatenate([part.counts for part in parts]),
            np.concatenate(starts),
            np.concatenate([part.lengths for part in parts]),
            np.concatenate(order),
        )


def unpack_entries(blobs: Sequence[bytes], spec: Spec) -> Entries:
    sizes = np.fromiter(map(len, blobs), np.intp, len(blobs))
    is_dense = sizes == ENVELOPE_BYTES + spec.bins * WORD.itemsize
    dense_rows, sparse_rows = is_dense.nonzero()[0], (~is_dense).nonzero()[0]
    sparse = list(compress(blobs, (~is_dense).tolist())) if len(dense_rows) else blobs
    pairs = _unpack_sparse_pairs(sparse, sizes[sparse_rows], spec)
    dense = parse_payloads(
        [blobs[row] for row in dense_rows.tolist()], make_header(spec), 2 * spec.bins
    )

    bins = np.empty(len(pairs) + dense.size // 2, np.uint16)
    counts = np.empty_like(bins)
    bins[: len(pairs)] = pairs
    counts[: len(pairs)] = pairs >> 16
    bins[len(pairs) :].reshape(-1, spec.bins)[:] = np.arange(spec.bins)
    counts[len(pairs) :].reshape(-1, spec.bins)[:] = dense.view(WORD)
    if bins.max(initial=0) >= spec.bins:
        raise make_corrupt_error()

    order = np.concatenate([sparse_rows, dense_rows])
    lengths = np.where(is_dense, spec.bins, sizes // _PAIR.itemsize)
    starts = np.empty_like(lengths)
    starts[order] = lengths[order].cumsum() - lengths[order]
    return Entries(bins, counts, starts, lengths, order)


def _unpack_sparse_pairs(
    blobs: Sequence[bytes], sizes: NDArray[np.intp], spec: Spec
) -> NDArray[np.uint32]:
    """Concatenate `blobs` as pairs. Headers and checksums are zeroed: removing them is slower."""
    verify_checksums(blobs)
    if (sizes % _PAIR.itemsize).any() or (sizes <= ENVELOPE_BYTES).any():
        raise make_corrupt_error()
    pairs = np.frombuffer(bytearray().join(blobs), _PAIR)
    ends = sizes.cumsum() // _PAIR.itemsize
    header = np.frombuffer(make_header(spec).pack(), _PAIR)
    headers = (ends - sizes // _PAIR.itemsize)[:, None] + np.arange(len(header))
    if (pairs[headers] != header).any():
        raise make_corrupt_error()
    pairs[headers] = pairs[ends - 1] = 0
    return pairs
