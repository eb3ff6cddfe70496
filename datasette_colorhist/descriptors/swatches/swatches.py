"""An image's dominant colours, each with its fraction of the subject and of the whole image.

The payload is `SWATCH_COUNT` colours as R, G and B bytes, then their fractions of the subject, then
their fractions of the image, both as little-endian uint16 that sum to `FRACTION_SCALE`. They are
sorted by descending subject fraction. Unused slots repeat the first colour with fractions of 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...color.perception import to_perceptual
from ...color.spaces import Colors, Floats
from ...imaging.pixels import Pixels
from ..blob import Header, Kind, make_corrupt_error, parse_blob, parse_payloads, serialize_blob
from ..histogram.counts import round_to_total
from ..preview import Preview
from ..subject.weights import WeightedPixels, weight_pixels
from .clusters import cluster_colors

SWATCH_COUNT = 16
FRACTION_SCALE = 10_000

HEADER = Header(Kind.SWATCHES, 0, (SWATCH_COUNT, 1, 1))
_RECORD = np.dtype(
    [
        ("rgb", "u1", (SWATCH_COUNT, 3)),
        ("subject", "<u2", SWATCH_COUNT),
        ("picture", "<u2", SWATCH_COUNT),
    ]
)

# The weight of the whole image, relative to the subject, in choosing the colours.
_IMAGE_WEIGHT = 1.2
# Colours within this perceptual distance become one swatch.
_MIN_DISTANCE = 6.0
# A colour with less weight than this cannot seed a swatch.
_MIN_SEED_WEIGHT = 0.0005


@dataclass(frozen=True, eq=False)
class Swatches:
    """The swatches of one image, or of many with an extra last axis on each array.

    `rgb` has shape (3, SWATCH_COUNT). The subject and image fractions have shape (SWATCH_COUNT,).
    """

    records: NDArray[Any]

    @classmethod
    def from_pixels(cls, pixels: Pixels, weighted: WeightedPixels | None = None) -> Swatches:
        """Cluster the colours of `pixels`. Pass `weighted` to reuse `weight_pixels(pixels)`."""
        weighted = weighted or weight_pixels(pixels)
        # Exclude frames and transparent pixels, which are the only ones with a weight of 0.
        area = (weighted.weights > 0) * (1.0 if pixels.alpha is None else pixels.alpha.ravel())
        used = (weighted.totals > 0).nonzero()[0]

        def sum_by_bin(values: NDArray[Any]) -> NDArray[Any]:
            return np.bincount(weighted.bins, values)[used]

        subject, areas = weighted.totals[used], sum_by_bin(area)
        per_weight, per_area = 1 / subject.sum(), _IMAGE_WEIGHT / areas.sum()
        weights = weighted.weights * per_weight + area * per_area
        bin_weights = subject * per_weight + areas * per_area
        sums = np.array([sum_by_bin(weights * plane.ravel()) for plane in pixels.colors.rgb])
        colors, members = cluster_colors(
            sums / bin_weights, bin_weights, SWATCH_COUNT, _MIN_DISTANCE, _MIN_SEED_WEIGHT
        )
        return cls.from_colors(colors, members @ subject, members @ areas)

    @classmethod
    def from_colors(cls, rgb: NDArray[np.uint8], subject: Floats, image: Floats) -> Swatches:
        """Build swatches from `rgb`, shape (3, n <= SWATCH_COUNT), and weights on any scale."""
        order = np.argsort(-subject, kind="stable")
        record = np.zeros((), _RECORD)
        record["rgb"] = rgb.T[order[0]]
        record["rgb"][: len(order)] = rgb.T[order]
        record["subject"][: len(order)] = round_to_total(subject[order], FRACTION_SCALE)
        record["picture"][: len(order)] = round_to_total(image[order], FRACTION_SCALE)
        return cls(record)

    @classmethod
    def unpack(cls, blob: object) -> Swatches:
        header, payload = parse_blob(blob, Kind.SWATCHES)
        if header != HEADER or len(payload) != _RECORD.itemsize:
            raise make_corrupt_error()
        return cls(np.frombuffer(payload, _RECORD).reshape(()))._validate_totals()

    @classmethod
    def unpack_many(cls, blobs: Sequence[bytes]) -> Swatches:
        records = parse_payloads(blobs, HEADER, _RECORD.itemsize).view(_RECORD)[:, 0]
        return cls(records)._validate_totals()

    @classmethod
    def concatenate(cls, batches: Sequence[Swatches]) -> Swatches:
        return cls(np.concatenate([batch.records for batch in batches]))

    def _validate_totals(self) -> Swatches:
        if (
            (self.subject.sum(axis=0) != FRACTION_SCALE)
            | (self.image.sum(axis=0) != FRACTION_SCALE)
        ).any():
            raise make_corrupt_error()
        return self

    def pack(self) -> bytes:
        return serialize_blob(HEADER, self.records.tobytes())

    def draw_preview(self) -> Preview:
        return Preview.draw_bar(self.rgb, self.get_fractions(), "swatches")

    def __getitem__(self, index: Any) -> Swatches:
        """Select images from a batch. An `index` of None turns one image into a batch of one."""
        # Indexing copies records field by field, which is twenty times slower than `take`.
        is_array = isinstance(index, np.ndarray)
        return Swatches(self.records.take(index) if is_array else self.records[index])

    @property
    def rgb(self) -> NDArray[np.uint8]:
        return self.records["rgb"].T

    @property
    def subject(self) -> NDArray[np.uint16]:
        return self.records["subject"].T

    @property
    def image(self) -> NDArray[np.uint16]:
        return self.records["picture"].T

    def get_fractions(self, image_weight: float = 0) -> Floats:
        """Return the subject's fractions, interpolated by `image_weight` towards the image's."""
        fractions: Floats = np.multiply(self.subject, (1 - image_weight) / FRACTION_SCALE)
        if image_weight:
            fractions += self.image * (image_weight / FRACTION_SCALE)
        return fractions

    def get_hex(self, index: int | np.integer[Any]) -> str:
        """Return the hex code of the swatch at `index`, for a single image."""
        return f"#{self.rgb[:, index].tobytes().hex()}"

    @cached_property
    def colors(self) -> Colors:
        return Colors(np.ascontiguousarray(self.rgb))

    @cached_property
    def points(self) -> Floats:
        return to_perceptual(self.colors)
