"""Comparing the originals of two images whose thumbnails match."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..imaging.full_size import ORIENTATIONS, FullSizeImage
from ..imaging.provenance import UNEDITED_CAMERA_RANK
from .changes import LocalChange, find_local_change, is_document
from .descent import Descent, find_more_detailed, have_independent_noise, predict_image
from .match import MIN_SCORE, PROVISIONAL, WATERMARK, Match
from .original import Original
from .reduction import is_reduction

type PixelLoader = Callable[[Original], FullSizeImage | None]

_ORIENTATION_LABELS = frozenset({"mirrored", "turned"})
_ORIENTATION_SAMPLE_SIZE = (48, 48)
# Frames that differ only by noise are encoded to lengths that differ by less than this fraction.
_EXPOSURE_LENGTH_TOLERANCE = 0.025
# A JPEG is more compressed than another if its quantization steps are this much larger on average.
_MIN_STEP_RATIO = 1.1
# A source predicts all but this fraction of its lossless reduction's coefficients.
_MAX_LOSSLESS_ERROR_FRACTION = 0.08


class Comparison:
    """Each kind of evidence is computed when it is first needed, since decoding is slow."""

    def __init__(
        self,
        first: Original,
        second: Original,
        thumbnail_match: Match,
        load_pixels: PixelLoader,
        *,
        is_known_unchanged: bool = False,
    ) -> None:
        """Pass as `is_known_unchanged` the `is_unchanged` of an earlier comparison of the pair."""
        self.originals = first, second
        self._thumbnail_match = thumbnail_match
        self._labels = thumbnail_match.labels
        self._load_pixels = load_pixels
        self._is_known_unchanged = is_known_unchanged
        self._reductions: dict[int, bool] = {}

    @cached_property
    def match(self) -> Match | None:
        """How the two versions differ, or None if the originals show different images."""
        provenances = [original.provenance for original in self.originals]
        differences = list(self._thumbnail_match.differences)
        if have_different_capture_times(*self.originals):
            return None
        if self._thumbnail_match == PROVISIONAL:
            is_verified = self._verify_reduction(0) or self._verify_reduction(1)
            return Match(MIN_SCORE, PROVISIONAL.differences) if is_verified else None
        if not any(provenance.is_corrupt for provenance in provenances):
            if self._are_separate_exposures() or self._local_change == LocalChange(None):
                return None
            if self._local_change and WATERMARK not in self._labels:
                differences[self._local_change.marked_index or 0] += (WATERMARK,)
        # The thumbnail of a RAW is its camera's preview, which may be trimmed or without colour.
        first, second = (
            tuple(
                label
                for label in labels
                if provenance.format != "RAW" or label in _ORIENTATION_LABELS
            )
            for provenance, labels in zip(provenances, differences, strict=True)
        )
        return Match(self._thumbnail_match.score, (first, second))

    @cached_property
    def images(self) -> tuple[FullSizeImage, FullSizeImage] | None:
        """Both originals, upright. None if either cannot be decoded, or their framing differs."""
        if not self._thumbnail_match.has_same_framing:
            return None
        first, second = map(self._load_pixels, self.originals)
        return (first, second) if first and second else None

    @cached_property
    def descent(self) -> Descent | None:
        if self.images is None or self._aligned_images is None:
            return None
        sources = self._aligned_images[1], self._match_orientation(*self.images)
        provenances = (original.provenance for original in self.originals)
        first, second = map(predict_image, self.images, provenances, sources, strict=True)
        areas = [math.prod(image.size) for image in self.images]
        smaller_index = None if areas[0] == areas[1] else areas.index(min(areas))
        return Descent((first, second), smaller_index) if first and second else None

    @cached_property
    def sharper_index(self) -> int | None:
        """Which image, 0 or 1, has clearly more detail at the smaller one's size."""
        return self._aligned_images and find_more_detailed(*self._aligned_images)

    @property
    def is_unchanged(self) -> bool:
        """Whether both originals were decoded and, as they are oriented, show no local change."""
        return not self._is_reoriented and self.images is not None and self._local_change is None

    def is_reduction(self, index: int) -> bool:
        """Whether the image at `index` is the other one, only smaller or more compressed."""
        return bool(self.match and not self.match.labels and self._verify_reduction(index))

    def _verify_reduction(self, index: int) -> bool:
        if index not in self._reductions:
            self._reductions[index] = self._compare_as_reduction(index)
        return self._reductions[index]

    def _compare_as_reduction(self, index: int) -> bool:
        copy, source = self.originals[index], self.originals[1 - index]
        if not _may_reduce(source, copy) or self.images is None:
            return False
        copy_image, source_image = self.images[index], self.images[1 - index]
        if not all(np.less_equal(copy_image.size, source_image.size)):
            return False
        if copy_image.size == source_image.size:
            if copy.provenance.format == source.provenance.format and copy_image == source_image:
                return True
            if not _is_more_compressed(copy, source):
                return False
        # A camera's own file is what is kept, whatever else claims its metadata.
        if copy.provenance.camera_rank == UNEDITED_CAMERA_RANK:
            return False
        is_stripped = source.provenance.names_camera and copy.provenance.camera_rank == 0
        # The artefacts of a codec that states no quantization steps would pass for detail.
        if source.provenance.is_lossy and not source.provenance.jpeg and not is_stripped:
            return False
        is_trusted = is_stripped and copy_image.size == source_image.size
        return (is_trusted or self._is_descendant(index)) and is_reduction(
            copy_image, copy.provenance, source_image
        )

    def _is_descendant(self, index: int) -> bool:
        """Rule out that the other image is this one, enlarged, saved again or with added grain."""
        if self.descent is None or self.images is None:
            return False
        of_copy, of_source = self.descent.predictions[index], self.descent.predictions[1 - index]
        if of_source.is_complete or index in (self.descent.ancestor, self.sharper_index):
            return False
        if self.originals[index].provenance.is_lossy:
            is_made_from_source = not of_copy.may_be_inherited
        else:
            is_made_from_source = of_copy.unexplained_fraction < _MAX_LOSSLESS_ERROR_FRACTION
        # Print is clipped at white, which distorts both measures.
        return is_made_from_source or is_document(self.images[1 - index])

    @property
    def _is_reoriented(self) -> bool:
        return not self._labels.isdisjoint(_ORIENTATION_LABELS)

    @cached_property
    def _aligned_images(self) -> tuple[FullSizeImage, FullSizeImage] | None:
        """`images`, with the second in the orientation of the first."""
        return self.images and (self.images[0], self._match_orientation(*self.images[::-1]))

    @cached_property
    def _local_change(self) -> LocalChange | None:
        if self._is_known_unchanged and not self._is_reoriented:
            return None
        return self._aligned_images and find_local_change(*self._aligned_images)

    def _are_separate_exposures(self) -> bool:
        """Whether the files are encoded equally, look unedited, and each has independent noise."""
        first, second = self.originals
        if self._labels or first.provenance.format != second.provenance.format:
            return False
        left, right = first.provenance.jpeg, second.provenance.jpeg
        if left and right and not np.array_equal(left.tables, right.tables):
            return False
        is_sibling = first.size.is_similar_to(second.size, _EXPOSURE_LENGTH_TOLERANCE)
        if not (is_sibling and self.images and self.images[0].size == self.images[1].size):
            return False
        return have_independent_noise(*self.images, first.provenance)

    def _match_orientation(self, image: FullSizeImage, reference: FullSizeImage) -> FullSizeImage:
        if not self._is_reoriented:
            return image
        sample = image.shrink(_ORIENTATION_SAMPLE_SIZE)
        target = reference.shrink(_ORIENTATION_SAMPLE_SIZE).to_planes()[0].astype(np.float32)
        orientation = min(
            ORIENTATIONS,
            key=lambda option: np.var(sample.transpose(option).to_planes()[0] - target),
        )
        return image.transpose(orientation)


def have_different_capture_times(first: Original, second: Original) -> bool:
    left, right = first.provenance, second.provenance
    if left.capture_time is None or right.capture_time is None:
        return False
    if left.capture_time != right.capture_time:
        return True
    # Programs pad or shorten the fraction of a second.
    digit_pairs = zip(left.capture_fraction or "", right.capture_fraction or "", strict=False)
    return any(one != other for one, other in digit_pairs)


def _is_more_compressed(copy: Original, source: Original) -> bool:
    reduced, kept = copy.provenance, source.provenance
    if reduced.jpeg and kept.jpeg:
        return bool(reduced.jpeg.tables[0].mean() > _MIN_STEP_RATIO * kept.jpeg.tables[0].mean())
    is_shorter = (copy.size.bytes or 0) < (source.size.bytes or 0)
    return reduced.is_lossy and (is_shorter or not kept.is_lossy)


def _may_reduce(source: Original, copy: Original) -> bool:
    """Whether the files' headers allow `copy` to be a mere reduction of `source`."""
    kept, reduced = source.provenance, copy.provenance
    return (
        kept.format not in ("RAW", "HEIC")
        and not (kept.is_corrupt or reduced.is_corrupt)
        and reduced.is_plain
        and reduced.metadata <= kept.metadata
    )
