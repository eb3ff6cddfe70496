"""Estimating the transform between two images, by the votes of matching keypoints."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..color.spaces import Floats
from ..descriptors.keypoints.codes import FLIP_X, FLIP_Y, TRANSPOSE, Keypoints, get_patch_geometry

# Codes that differ in more bits than this describe different patches.
MAX_HAMMING_DISTANCE = 16
# How far a match may deviate from a hypothesis and still vote for it: in position, in long sides,
# and in scale, as a fraction.
_POSITION_TOLERANCE = 0.025
_SCALE_TOLERANCE = 0.2
# A copy at about the same scale keeps most keypoints, so it needs this multiple of `min_votes`.
# That avoids checking most objects that merely have the same pose.
_SAME_SCALE_VOTE_FACTOR = 4
# Only an image's best matches propose a transform, and only its best matches vote. This bounds the
# cost for repeating patterns, in which every keypoint matches every other.
_MAX_HYPOTHESES = 8
_MAX_VOTERS = 48


class Placement(NamedTuple):
    """A transform: the point (y, x) of one image is at `scale * point + offset` in the other.

    The point's y and x are swapped first if `transposed`. Each image's long side is 1.
    """

    transposed: bool
    scale: Floats
    offset: Floats


class Candidate(NamedTuple):
    """The serial number of an image that may be a copy, and the transform from the query to it."""

    serial: int
    placement: Placement


class KeypointMatches(NamedTuple):
    """Parallel arrays: `query[i]` matches `stored[i]`, a keypoint of the image `images[i]`."""

    query: Keypoints
    stored: Keypoints
    images: NDArray[np.int64]
    # Hamming distances between the codes.
    distances: NDArray[np.uint8]


def rank_candidates(matches: KeypointMatches, min_votes: float) -> Iterator[Candidate]:
    """Yield each image whose best transform has at least `min_votes`, by descending vote total.

    A match's vote falls linearly from 1, for equal codes, to 0 past `MAX_HAMMING_DISTANCE`.
    """
    weights = np.maximum(1 - matches.distances / (MAX_HAMMING_DISTANCE + 1), 0)
    is_blob = matches.query["radius"] > 0
    weights *= is_blob == (matches.stored["radius"] > 0)
    _, image_indices = np.unique(matches.images, return_inverse=True)
    totals = np.bincount(image_indices, weights)[image_indices]
    selected = np.flatnonzero((weights > 0) & (totals >= min_votes))
    if not len(selected):
        return
    # Sort by image. Within one, the whole-image match comes first and the rest by distance.
    keys = matches.distances[selected], is_blob[selected], matches.images[selected]
    selected = selected[np.lexsort(keys)]
    images = matches.images[selected]
    selected = selected[np.arange(len(images)) - images.searchsorted(images) < _MAX_VOTERS]
    query, stored = matches.query[selected], matches.stored[selected]
    images, weights = matches.images[selected], weights[selected]

    transposed = (query["orientation"] ^ stored["orientation"]) & TRANSPOSE > 0
    sources, source_axes = (
        np.where(transposed[:, None], vectors[:, ::-1], vectors)
        for vectors in _get_oriented_geometry(query)
    )
    targets, target_axes = _get_oriented_geometry(stored)
    scales = target_axes / source_axes

    hypotheses, voters = _pair_hypotheses_with_voters(images)
    # Most pairs differ in orientation, which is the cheapest test.
    orientations = transposed + 2 * (scales[:, 0] < 0) + 4 * (scales[:, 1] < 0)
    agrees = orientations[hypotheses] == orientations[voters]
    hypotheses, voters = hypotheses[agrees], voters[agrees]
    expected = scales[hypotheses] * (sources[voters] - sources[hypotheses])
    errors = np.hypot(*(expected - (targets[voters] - targets[hypotheses])).T)
    agrees = errors < _POSITION_TOLERANCE + _SCALE_TOLERANCE / 2 * np.hypot(*expected.T)
    agrees &= np.maximum(*abs(scales[voters] / scales[hypotheses] - 1).T) < _SCALE_TOLERANCE
    hypotheses, voters = hypotheses[agrees], voters[agrees]
    votes = np.bincount(hypotheses, weights[voters], len(weights))

    order = np.argsort(-votes, kind="stable")
    winners = order[np.sort(np.unique(images[order], return_index=True)[1])]
    log_scales = abs(np.log(abs(scales[winners, 0])))
    is_same_scale = (log_scales < _SCALE_TOLERANCE) & (query["radius"][winners] > 0)
    thresholds = min_votes * np.where(is_same_scale, _SAME_SCALE_VOTE_FACTOR, 1)
    for winner in winners[votes[winners] >= thresholds]:
        inliers = voters[hypotheses == winner]
        scale, offset = _fit_transform(
            sources[inliers], targets[inliers], source_axes[inliers], target_axes[inliers]
        )
        yield Candidate(int(images[winner]), Placement(bool(transposed[winner]), scale, offset))


def estimate_placements(first: Keypoints, second: Keypoints) -> list[Placement]:
    """Return the likeliest transforms from `first` to `second`, comparing all keypoint pairs."""
    first_codes, second_codes = (
        keypoints["code"].copy().view(np.uint64) for keypoints in (first, second)
    )
    distances = np.bitwise_count(first_codes ^ second_codes.T)
    # The whole-image match votes as a separate image, so that its transform is returned too.
    images = (first["radius"] == 0).astype(np.int64)
    nearest = second[distances.argmin(axis=1)]
    matches = KeypointMatches(first, nearest, images, distances.min(axis=1))
    return [candidate.placement for candidate in rank_candidates(matches, min_votes=0)]


def _pair_hypotheses_with_voters(
    images: NDArray[np.int64],
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Pair the first `_MAX_HYPOTHESES` indices of each run in sorted `images` with all the run."""
    indices, starts = np.arange(len(images)), images.searchsorted(images)
    counts = (images.searchsorted(images, "right") - starts) * (indices - starts < _MAX_HYPOTHESES)
    hypotheses = indices.repeat(counts)
    return hypotheses, np.arange(len(hypotheses)) + (starts + counts - counts.cumsum())[hypotheses]


def _get_oriented_geometry(keypoints: Keypoints) -> tuple[Floats, Floats]:
    """Return the patches' centres, and half sides that are negative along a flipped axis."""
    centres, half_sides = get_patch_geometry(keypoints)
    flipped = keypoints["orientation"][:, None] & np.array([FLIP_Y, FLIP_X])
    return centres.astype(float), np.where(flipped, -half_sides, half_sides).astype(float)


def _fit_transform(
    sources: Floats, targets: Floats, source_axes: Floats, target_axes: Floats
) -> tuple[Floats, Floats]:
    """Return the least-squares scale and offset between patches. All arguments are (n, 2)."""
    source_mean, target_mean = sources.mean(axis=0), targets.mean(axis=0)
    before = np.concatenate([sources - source_mean, source_axes / 2])
    after = np.concatenate([targets - target_mean, target_axes / 2])
    scale = (before * after).sum(axis=0) / (before * before).sum(axis=0)
    return scale, target_mean - scale * source_mean
