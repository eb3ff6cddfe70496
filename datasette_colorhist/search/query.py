"""The query of a search, which is the same in every front end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ..color.phrases import ParsedText
from ..descriptors.registry import Descriptor
from ..errors import ColorhistError, TooLargeError
from ..imaging.decode import WORKING_SIDE, decode
from ..imaging.pixels import Pixels
from ..imaging.sources import ImageSource
from ..indexes.segments import Mask
from ..store.record import Key, TableRecord
from .options import Options

DEFAULT_K = 20
MAX_EXAMPLES = 20
_THUMBNAIL_METHODS = (None, "auto", "copy", "semantic")


@dataclass(frozen=True)
class Like:
    """The keys of positive and negative example rows. They are left out of the results."""

    keys: tuple[Key, ...]
    unlike: tuple[Key, ...] = ()

    def __post_init__(self) -> None:
        # A repeated row is one example.
        for name in ("keys", "unlike"):
            object.__setattr__(self, name, tuple(dict.fromkeys(getattr(self, name))))
        if not self.keys:
            raise ColorhistError("give at least one row to find more like")
        if len(self.keys + self.unlike) > MAX_EXAMPLES:
            raise TooLargeError(f"a search takes at most {MAX_EXAMPLES} rows as examples")

    @property
    def is_single(self) -> bool:
        return len(self.keys + self.unlike) == 1


@dataclass(frozen=True)
class QueryImage:
    """An image from outside the table, already cropped to the option `crop`."""

    pixels: Pixels
    # A JPEG for display, if `preview_side` was given.
    preview: bytes | None = None
    # A JPEG like those that ingest stores, if the method looks for copies or embeds it.
    thumbnail: bytes | None = None

    @classmethod
    def from_source(
        cls,
        image: ImageSource,
        record: TableRecord,
        options: Options,
        max_megapixels: float,
        preview_side: int = 0,
    ) -> QueryImage:
        """Decode `image` as ingest decodes the table's images."""
        decoded = decode(
            image,
            max_megapixels=max_megapixels,
            assume_profile=record.assumed_profile,
            crop=options.get("crop"),
        )
        encode = cache(decoded.encode_thumbnail)
        return cls(
            decoded.pixels,
            encode(preview_side) if preview_side else None,
            encode(WORKING_SIDE) if options.get("method") in _THUMBNAIL_METHODS else None,
        )


@dataclass(frozen=True)
class ColorText:
    text: str


@dataclass(frozen=True)
class SketchText:
    text: str


@dataclass(frozen=True)
class SearchText:
    """Words and colours together. `text.py` turns it into a `Reading` and another target."""

    text: str
    # Which of the tables that the indexed one refers to may be read. None is all of them.
    visible_tables: frozenset[str] | None = None


class PreparedText:
    """The base of a target that a method has prepared from a `SearchText`."""


Target = Like | QueryImage | ColorText | SketchText | SearchText | PreparedText | Descriptor


@dataclass(frozen=True)
class Reading:
    """How a `SearchText` was read."""

    parsed: ParsedText
    # The rows that have its terms. None if it has none, or if they rank by the model.
    mask: Mask | None
    # The text with its misspelt colours corrected.
    suggestion: str | None
    notices: Sequence[str] = ()


@dataclass(frozen=True)
class Query:
    # With None, every row that passes the filters is listed, without a score.
    target: Target | None
    options: Options = field(default_factory=lambda: Options())
    limit: int = DEFAULT_K
    offset: int = 0
    # SQL conditions on the table's own columns, and their named parameters.
    where: Sequence[str] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    # Set by the pipeline, if the target was a `SearchText`.
    reading: Reading | None = None

    @property
    def color_text(self) -> str | None:
        if self.reading:
            return self.reading.parsed.color
        return self.target.text if isinstance(self.target, ColorText) else None
