"""The results of comparing two images. Labels and reasons are stored, so they must not change."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from ..store.scope import Member

CROPPED = "cropped"
WATERMARK = "watermark"
BARS = "bars"
GRAY = "black and white"
SEPIA = "sepia"
# The differences that make a copy less complete, in descending order of severity.
_LOSSES = (CROPPED, GRAY, SEPIA, WATERMARK, BARS)

MIN_SCORE = 0.84


class Match(NamedTuple):
    # From `MIN_SCORE` to 1.
    score: float
    # The labels of the first image relative to the second, and of the second relative to the first.
    differences: tuple[tuple[str, ...], tuple[str, ...]]

    @property
    def losses(self) -> list[list[bool]]:
        """For each image, a sort key that is lower for the more complete image."""
        return [[loss in labels for loss in _LOSSES] for labels in self.differences]

    @property
    def more_complete(self) -> int | None:
        """The index of the more complete image, 0 or 1, or None if their `losses` are equal."""
        first, second = self.losses
        return None if first == second else int(second < first)

    @property
    def labels(self) -> set[str]:
        """The differences of both images."""
        return {*self.differences[0], *self.differences[1]}

    @property
    def has_same_framing(self) -> bool:
        return self.labels.isdisjoint((CROPPED, BARS))

    def swap_images(self) -> Match:
        """Return this match with the order of its images reversed."""
        return Match(self.score, self.differences[::-1])


# The match of an image with itself.
SAME = Match(1.0, ((), ()))
# The match of two thumbnails that only resemble each other. It stands if one original is verified
# to be a reduction of the other.
PROVISIONAL = Match(0, ((), ()))


@dataclass(frozen=True)
class Copy:
    """A row that is the same image as the query."""

    member: Member
    score: float
    # The labels of the row relative to the query, and of the query relative to the row.
    differences: tuple[str, ...]
    query_differences: tuple[str, ...]
    # Whether the row leads the query's stored group, or is the more complete of the two.
    is_original: bool

    def to_json(self) -> dict[str, Any]:
        return {
            "score": self.score,
            "differences": list(self.differences),
            "query_differences": list(self.query_differences),
            "original": self.is_original,
        }


class Reason(StrEnum):
    """Why an image leads its group. The values are stored."""

    READABLE = "another file could not be read"
    CHOSEN = "you chose it"
    INTACT = "its data is intact"
    RAW = "it is the camera's RAW file"
    CAMERA_METADATA = "it has the camera's metadata"
    HEIC = "it is in a camera's own format, HEIC"
    UNEDITED_METADATA = "its camera metadata is the least altered"
    COMPLETE = "it is the most complete"
    ANCESTOR = "its pixels show that another was made from it"
    FULL_COLOR = "its colours are not limited to a palette"
    DETAIL = "it has the most real detail"
    UNCLIPPED = "its highlights and shadows are the least clipped"
    PIXELS = "it has the most pixels"
    METADATA = "it has the most metadata"
    COMPRESSION = "it is the least compressed"
    FIRST_GENERATION = "its pixels suggest that another was made from it"
    REAL_FILE = "it is the file itself, not a link"
    AGE = "it is the oldest file"
    FIRST = "it was indexed first"
