"""Colour histograms: counting and packing.

A histogram is integer counts that sum to `TOTAL`. Its payload is 16-bit little-endian words: every
bin's count, or, where that is shorter, (bin, count) pairs in ascending order of bin.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...color.spec import SPACES, Spec, compute_bin_colors
from ...errors import ColorhistError
from ...imaging.pixels import Pixels
from ..blob import Header, Kind, make_corrupt_error, parse_blob, serialize_blob
from ..preview import Preview

# Divisible by every number up to 10, so that simple fractions are stored exactly.
TOTAL = 65_520
WORD = np.dtype("<u2")

_SPACES_BY_CODE = {space.code: space for space in SPACES.values()}


@dataclass(frozen=True, eq=False)
class Histogram:
    spec: Spec
    counts: NDArray[np.uint16]

    @classmethod
    def from_pixels(cls, pixels: Pixels, spec: Spec) -> Histogram:
        weights = None if pixels.alpha is None else pixels.alpha.ravel()
        bins = spec.find_bins(pixels.colors).ravel()
        return cls.from_weights(spec, np.bincount(bins, weights, spec.bins))

    @classmethod
    def from_weights(cls, spec: Spec, weights: NDArray[Any]) -> Histogram:
        """Build a histogram from a non-negative weight for each bin, on any scale."""
        used = weights.nonzero()[0]
        if not len(used):
            raise ColorhistError("a histogram needs at least one bin that is not empty")
        counts = np.zeros(spec.bins, np.uint16)
        counts[used] = round_to_total(weights[used], TOTAL)
        return cls(spec, counts)

    @classmethod
    def unpack(cls, blob: object) -> Histogram:
        header, payload = parse_blob(blob, Kind.HISTOGRAM)
        if header.variant not in _SPACES_BY_CODE or len(payload) % 2:
            raise make_corrupt_error()
        spec = Spec(_SPACES_BY_CODE[header.variant], header.shape)
        counts = words = np.frombuffer(payload, WORD)
        if len(words) != spec.bins:
            if len(words) % 2 or len(words) > spec.bins or (words[::2] >= spec.bins).any():
                raise make_corrupt_error()
            counts = np.zeros(spec.bins, np.uint16)
            counts[words[::2]] = words[1::2]
        if counts.sum() != TOTAL:
            raise make_corrupt_error()
        return cls(spec, counts)

    def pack(self) -> bytes:
        used = self.counts.nonzero()[0]
        if 2 * len(used) >= self.spec.bins:
            return serialize_blob(make_header(self.spec), self.counts.astype(WORD).tobytes())
        pairs = np.empty((len(used), 2), WORD)
        pairs[:, 0] = used
        pairs[:, 1] = self.counts[used]
        return serialize_blob(make_header(self.spec), pairs.tobytes())

    def draw_preview(self) -> Preview:
        used = self.counts.nonzero()[0]
        return Preview.draw_bar(
            compute_bin_colors(self.spec)[:, used], self.fractions[used], f"Histogram, {self.spec}"
        )

    @property
    def fractions(self) -> NDArray[np.float64]:
        return self.counts / TOTAL


def make_header(spec: Spec) -> Header:
    return Header(Kind.HISTOGRAM, spec.space.code, spec.shape)


def round_to_total(weights: NDArray[Any], total: int) -> NDArray[np.int64]:
    """Scale `weights` to integers that sum to `total`, by the largest remainder method."""
    exact = weights * (total / weights.sum())
    parts: NDArray[np.int64] = exact.astype(np.int64)
    parts[(parts - exact).argsort(kind="stable")[: total - parts.sum()]] += 1
    return parts
