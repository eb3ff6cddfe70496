"""Looking up keypoints by the first bits of their codes, and voting on the matches."""

import numpy as np
import pytest
from PIL import Image
from support.copies import build_thumbnail, decode_as_jpeg, load_photo

from datasette_colorhist import ColorhistError
from datasette_colorhist.descriptors.blob import Header, Kind, serialize_blob
from datasette_colorhist.descriptors.keypoints.codes import KEYPOINT
from datasette_colorhist.descriptors.keypoints.stored import HEADER, StoredKeypoints
from datasette_colorhist.duplicates import placement
from datasette_colorhist.duplicates.check import match_thumbnails
from datasette_colorhist.duplicates.index import (
    MAX_NEIGHBOURS,
    KeypointBuilder,
    KeypointIndex,
    LookupLimits,
    find_candidates,
)


def build_parts(keypoint_sets):
    index = KeypointIndex.from_keypoints(np.concatenate(keypoint_sets), [*map(len, keypoint_sets)])
    return [(index, np.arange(len(keypoint_sets)))]


def compute_keypoints(image):
    return StoredKeypoints.from_pixels(decode_as_jpeg(image).pixels).points


def build_tiled_image():
    tile = np.asarray(load_photo("coffee").resize((32, 32)))
    return Image.fromarray(np.tile(tile, (8, 8, 1)))


@pytest.fixture
def pair_counts(monkeypatch):
    """The number of (hypothesis, voter) pairs that each vote compares."""
    counts, pair_matches = [], placement._pair_hypotheses_with_voters

    def record_pairs(images):
        pairs = pair_matches(images)
        counts.append(len(pairs[0]))
        return pairs

    monkeypatch.setattr(placement, "_pair_hypotheses_with_voters", record_pairs)
    return counts


@pytest.mark.parametrize("radius", [1, 2])
@pytest.mark.parametrize("neighbour_count", [3, 1000])
def test_matches_equal_those_of_a_linear_scan(radius, neighbour_count):
    random = np.random.default_rng(0)
    query_bits = random.random((5, 64)) < 0.5
    bits = query_bits[random.integers(4, size=300)] ^ (random.random((300, 64)) < 0.2)
    query, stored = np.zeros(5, KEYPOINT), np.zeros(300, KEYPOINT)
    query["code"], query["radius"] = np.packbits(query_bits, 1, "little"), range(5)
    # Each image has ten keypoints, and is followed by an image with none.
    stored["code"], stored["radius"] = np.packbits(bits, 1, "little"), np.arange(300) % 10
    images = [image for points in np.split(stored, 30) for image in (points, points[:0])]
    builder = KeypointBuilder()
    batch = builder.unpack([StoredKeypoints(points).pack() for points in images])
    index = builder.load(builder.build([batch]))

    matches = index.find_matches(query, neighbour_count, radius)

    assert len(matches.query) > 10
    differing = query_bits[:, None] != bits
    query_indices = matches.query["radius"]
    stored_indices = 5 * matches.images + matches.stored["radius"]
    assert list(matches.distances) == list(differing.sum(2)[query_indices, stored_indices])
    for query_index, row in enumerate(differing):
        probed = row[(row[:, :14].sum(1) <= radius) & (row.sum(1) <= 16)].sum(1)
        expected = sorted(probed)[:neighbour_count]
        assert list(matches.distances[query_indices == query_index]) == expected


def test_only_the_start_of_an_overfull_bucket_is_read():
    stored = np.zeros(2000, KEYPOINT)
    stored["code"][:-1, 7] = 1
    index = KeypointIndex.from_keypoints(stored, [1] * len(stored))
    # The last code is the nearest, but it is past the limit.
    assert list(index.find_matches(stored[-1:], 3, 2).images) == [0, 1, 2]


@pytest.mark.parametrize(
    "image", [load_photo("coffee"), build_tiled_image()], ids=["photo", "tiles"]
)
@pytest.mark.parametrize("neighbour_count", [12, 5000])
def test_voting_cost_is_independent_of_the_frame_count(image, neighbour_count, pair_counts):
    query, keypoints = build_thumbnail(image), compute_keypoints(image)
    for frame_count in (500, 2000):
        parts = build_parts([keypoints] * frame_count)
        best = next(find_candidates(query.keypoints, parts, LookupLimits(neighbour_count)))
        assert match_thumbnails(
            query, build_thumbnail(image, quality=70), best.placement
        ).differences == (
            (),
            (),
        )
    match_limit = len(query.keypoints) * min(neighbour_count, MAX_NEIGHBOURS)
    assert max(pair_counts) <= 8 * match_limit
    assert pair_counts[1] <= 1.2 * pair_counts[0]


def test_other_images_are_found_among_many_identical_frames():
    parts = build_parts(
        [compute_keypoints(load_photo("coffee"))] * 2000
        + [compute_keypoints(load_photo("chelsea"))]
    )
    assert (
        next(
            find_candidates(
                build_thumbnail(load_photo("chelsea")).keypoints, parts, LookupLimits(12)
            )
        ).serial
        == 2000
    )


@pytest.mark.parametrize(
    "blob",
    [
        serialize_blob(HEADER, bytes(13)),
        serialize_blob(HEADER, bytes(12))[:-1],
        serialize_blob(Header(Kind.LAYOUT, 0, (0, 0, 0)), bytes(12)),
    ],
)
def test_invalid_keypoint_blob_raises(blob):
    with pytest.raises(ColorhistError, match="damaged"):
        KeypointBuilder().unpack([serialize_blob(HEADER, bytes(12)), blob])
