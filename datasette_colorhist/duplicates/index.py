"""A hash index of stored keypoints, for finding the images that may be copies of a query."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..descriptors.blob import CHECKSUM_BYTES, HEADER_BYTES, make_corrupt_error, verify_checksums
from ..descriptors.keypoints.codes import KEYPOINT, STORED_KEYPOINTS, Keypoints
from ..descriptors.keypoints.stored import HEADER
from ..descriptors.registry import KEYPOINTS
from ..indexes.segments import IndexBuilder, get_index
from ..store.cache import Arrays
from ..store.store import Store
from .placement import MAX_HAMMING_DISTANCE, Candidate, KeypointMatches, rank_candidates

# A code's bucket is its first bits. A lookup probes the buckets within a small Hamming distance.
_BUCKET_BITS = 14
# A lookup reads only the first codes of a bucket: this many, plus this multiple of the mean bucket
# size. Only near-identical images and repeating patterns fill a bucket further.
_BASE_BUCKET_LIMIT = 48
_BUCKET_LIMIT_FACTOR = 8
# The upper bound on `LookupLimits.neighbours`.
MAX_NEIGHBOURS = 256
# A keypoint without its code.
_PATCH = np.dtype(KEYPOINT.descr[1:])
# A keypoint as two integers, which NumPy copies far faster than byte fields.
_PACKED_KEYPOINT = np.dtype([("code", "<u8"), ("patch", "<u4")])


class LookupLimits(NamedTuple):
    """The parameters of a lookup."""

    # The number of nearest stored keypoints that vote, for each query keypoint.
    neighbours: int
    # The Hamming radius of the probed buckets. It is reduced, to no less than 1, until a query
    # keypoint is expected to read at most `max_codes` codes.
    max_radius: int = 2
    max_codes: int = 4000
    # The vote total that makes an image a candidate. A close match is about half a vote.
    min_votes: float = 0.5

    def choose_probe_radius(self, image_count: int) -> int:
        """Return the Hamming radius to probe in an index of `image_count` images."""
        mean_bucket_size = image_count * STORED_KEYPOINTS / 2**_BUCKET_BITS
        for radius in range(self.max_radius, 1, -1):
            bucket_count = sum(math.comb(_BUCKET_BITS, bits) for bits in range(radius + 1))
            if bucket_count * mean_bucket_size <= self.max_codes:
                return radius
        return 1


@dataclass(frozen=True, eq=False)
class KeypointIndex:
    """Keypoints sorted by bucket and then by image. An image is identified by its index."""

    codes: NDArray[np.uint64]
    patches: NDArray[np.void]
    image_indices: NDArray[np.uint32]
    # The offset of each bucket, followed by the total number of keypoints.
    bucket_offsets: NDArray[np.int64]

    @classmethod
    def from_keypoints(cls, keypoints: Keypoints, counts: Sequence[int]) -> KeypointIndex:
        """Index the concatenated `keypoints`, of which image `i` has `counts[i]`."""
        packed = keypoints.view(_PACKED_KEYPOINT)
        buckets = _get_buckets(packed["code"])
        order = buckets.argsort(kind="stable")
        ordered = packed.take(order)
        image_indices = np.arange(len(counts), dtype=np.uint32).repeat(counts).take(order)
        offsets = np.append(0, np.bincount(buckets, minlength=2**_BUCKET_BITS).cumsum())
        patches = ordered["patch"].copy().view(_PATCH)
        return cls(ordered["code"].copy(), patches, image_indices, offsets)

    def find_matches(self, query: Keypoints, neighbour_count: int, radius: int) -> KeypointMatches:
        """Return the `neighbour_count` nearest stored keypoints of each keypoint in `query`.

        Only buckets within the Hamming distance `radius` are read, each up to its size limit.
        """
        codes = query.view(_PACKED_KEYPOINT)["code"]
        buckets = _get_buckets(codes)[:, None] ^ _build_probe_masks(radius)
        starts = self.bucket_offsets[buckets]
        limit = _BASE_BUCKET_LIMIT + _BUCKET_LIMIT_FACTOR * len(self.codes) // 2**_BUCKET_BITS
        sizes = np.minimum(self.bucket_offsets[1:][buckets] - starts, max(limit, neighbour_count))
        # The indices of the probed buckets' codes, concatenated.
        ends = sizes.cumsum()
        probed = ((starts + sizes).ravel() - ends).repeat(sizes.ravel())
        probed += np.arange(len(probed))
        differences = self.codes.take(probed, mode="wrap")
        differences ^= codes.repeat(sizes.sum(axis=1))
        distances = np.bitwise_count(differences)
        hits = np.flatnonzero(distances <= MAX_HAMMING_DISTANCE)
        query_indices = ends[buckets.shape[1] - 1 :: buckets.shape[1]].searchsorted(hits, "right")
        hits = hits[np.lexsort((distances[hits], query_indices.astype(np.uint16)))]
        ranks = (
            np.arange(len(hits)) - query_indices.searchsorted(np.arange(len(query)))[query_indices]
        )
        query_indices, hits = query_indices[ranks < neighbour_count], hits[ranks < neighbour_count]
        stored = probed[hits]
        images = self.image_indices[stored].astype(np.int64)
        return KeypointMatches(query[query_indices], self.patches[stored], images, distances[hits])


def _get_buckets(codes: NDArray[np.uint64]) -> NDArray[np.uint16]:
    buckets: NDArray[np.uint16] = codes.astype(np.uint16) & np.uint16(2**_BUCKET_BITS - 1)
    return buckets


@cache
def _build_probe_masks(radius: int) -> NDArray[np.intp]:
    """Return every bucket mask that has at most `radius` bits set."""
    return np.flatnonzero(np.bitwise_count(np.arange(2**_BUCKET_BITS)) <= radius)


# An index, and the serial number of each of its images.
Part = tuple[KeypointIndex, NDArray[np.int64]]


# The concatenated keypoints of some rows, and each row's keypoint count.
_Batch = tuple[bytes, list[int]]


@dataclass(frozen=True)
class KeypointBuilder(IndexBuilder):
    column: str = KEYPOINTS.name
    cache_name = "keypoints 2"

    def unpack(self, blobs: Sequence[bytes]) -> _Batch:
        verify_checksums(blobs)
        payloads = [blob[HEADER_BYTES:-CHECKSUM_BYTES] for blob in blobs]
        counts, remainders = np.divmod(np.fromiter(map(len, payloads), np.int64), KEYPOINT.itemsize)
        if remainders.any() or {blob[:HEADER_BYTES] for blob in blobs} - {HEADER.pack()}:
            raise make_corrupt_error()
        return b"".join(payloads), counts.tolist()

    def build(self, batches: Sequence[_Batch]) -> Arrays:
        joined = np.frombuffer(b"".join(points for points, _ in batches), KEYPOINT)
        return vars(
            KeypointIndex.from_keypoints(
                joined, [count for _, counts in batches for count in counts]
            )
        )

    def load(self, arrays: Arrays) -> KeypointIndex:
        return KeypointIndex(**arrays)


def load_table_index(store: Store) -> list[Part]:
    index = get_index(store, KeypointBuilder())
    return [(segment.data, segment.serials) for segment in index.segments]


def build_partial_index(store: Store, serials: Sequence[int]) -> list[Part]:
    """Build an uncached index of the rows `serials`."""
    blobs = {n: blob for n in serials if (blob := store.read_descriptor(n, KEYPOINTS.name))}
    builder = KeypointBuilder()
    index = builder.load(builder.build([builder.unpack(list(blobs.values()))]))
    return [(index, np.array(list(blobs), np.int64))]


def find_candidates(
    query: Keypoints, parts: Sequence[Part], limits: LookupLimits
) -> Iterator[Candidate]:
    """Yield the images in `parts` that may be copies of `query`, by descending vote total.

    The cost does not depend on how many images share the codes of `query`.
    """
    radius = limits.choose_probe_radius(sum(len(serials) for _, serials in parts))
    part_matches = []
    for index, serials in parts:
        matches = index.find_matches(query, min(limits.neighbours, MAX_NEIGHBOURS), radius)
        part_matches.append(matches._replace(images=serials[matches.images]))
    if part_matches:
        matches = KeypointMatches(*map(np.concatenate, zip(*part_matches, strict=True)))
        yield from rank_candidates(matches, limits.min_votes)
