"""The descriptor types, the columns that store them, and computing a row from an image."""

import json
import zlib
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, Protocol, Self

from ..color.spec import Spec, parse_spec
from ..imaging.pixels import Pixels
from .blob import Kind, parse_blob
from .colorwise.blocks import DEFAULT_GRID, Blocks, Grid, parse_grid
from .embedding import Embedding
from .histogram.counts import Histogram
from .keypoints.stored import StoredKeypoints
from .layout.colors import Layout
from .preview import Preview
from .signature.vector import Signature
from .subject.weights import SUBJECT_SPEC, compute_subject_histogram
from .swatches.palette import describe_subjects, serialize_palette
from .swatches.swatches import Swatches
from .swatches.tags import Tags


class Descriptor(Protocol):
    """A value computed from an image's pixels and stored as a blob."""

    @classmethod
    def unpack(cls, blob: object) -> Self: ...

    def pack(self) -> bytes: ...

    def draw_preview(self) -> Preview: ...


@dataclass(frozen=True)
class Column:
    """A column of descriptors in a table's side table."""

    name: str
    type: type[Descriptor]
    extract: Callable[[Pixels], Descriptor]
    # The bins of a histogram, or the grid of blocks.
    shape: Spec | Grid | None = None


DESCRIPTOR_TYPES: dict[Kind, type[Descriptor]] = {
    Kind.HISTOGRAM: Histogram,
    Kind.BLOCKS: Blocks,
    Kind.SIGNATURE: Signature,
    Kind.SWATCHES: Swatches,
    Kind.LAYOUT: Layout,
    Kind.KEYPOINTS: StoredKeypoints,
    Kind.EMBEDDING: Embedding,
}
STANDARD_SPECS = {name: parse_spec(name) for name in ("hsv", "rgb", "lab")}
SUBJECT = Column("subject", Histogram, compute_subject_histogram, SUBJECT_SPEC)
SWATCHES = Column("swatches", Swatches, Swatches.from_pixels)
KEYPOINTS = Column("keypoints", StoredKeypoints, StoredKeypoints.from_pixels)
# In a table of its own. A model computes it from the thumbnail, and not from `Pixels`.
EMBEDDING = Column("embedding", Embedding, Embedding.from_pixels)
# The text and number columns, with their SQL types.
TAG_COLUMNS = {
    "main_color": "text",
    "color_name": "text",
    "palette": "text",
    "hue": "real",
    "lightness": "real",
    "colorfulness": "real",
}
NAME_COLUMNS = ("main_color", "color_name")
# What ingest wrote to the tag columns, as JSON: see `store/tags.py`.
TAG_STATE_COLUMN = "_tag_state"
# The original's width, height and length in bytes, which ingest records beside its descriptors.
SIZE_COLUMNS = ("_width", "_height", "_bytes")
# Whether the original has several pages or frames, of which one is described.
SEQUENCE_COLUMN = "_is_sequence"
ORIGINAL_COLUMNS = (*SIZE_COLUMNS, SEQUENCE_COLUMN)
FORMAT_VERSION = 3
# The format that first had each column, where that is not format 1.
ADDED_IN = dict.fromkeys(
    [
        "swatches",
        "layout",
        "keypoints",
        "color_name",
        "hue",
        "lightness",
        "colorfulness",
        *ORIGINAL_COLUMNS,
    ],
    2,
) | {TAG_STATE_COLUMN: 3}

# The values of descriptor columns, by name.
ColumnValues = dict[str, bytes | str | float | None]


@dataclass(frozen=True)
class DescriptorConfig:
    """The descriptors that a table stores for each image."""

    extra_specs: tuple[Spec, ...] = ()
    grid: Grid = DEFAULT_GRID

    @staticmethod
    @lru_cache(maxsize=64)
    def from_text(specs: tuple[str, ...], grid: str) -> DescriptorConfig:
        parsed = dict.fromkeys(parse_spec(spec) for spec in specs)
        extra = tuple(spec for spec in parsed if spec not in STANDARD_SPECS.values())
        return DescriptorConfig(extra, parse_grid(grid))

    @cached_property
    def blob_columns(self) -> dict[str, Column]:
        columns = [
            *map(make_histogram_column, (*STANDARD_SPECS.values(), *self.extra_specs)),
            SUBJECT,
            Column("blocks", Blocks, partial(Blocks.from_pixels, grid=self.grid), self.grid),
            Column("signature", Signature, Signature.from_pixels),
            SWATCHES,
            Column("layout", Layout, Layout.from_pixels),
            KEYPOINTS,
        ]
        return {column.name: column for column in columns}

    @property
    def histograms(self) -> dict[str, Spec]:
        """The spec of each histogram column."""
        return {
            name: column.shape
            for name, column in self.blob_columns.items()
            if isinstance(column.shape, Spec)
        }

    @property
    def column_types(self) -> dict[str, str]:
        """The SQL type of every column that ingest fills from an image."""
        scalar_types = TAG_COLUMNS | dict.fromkeys(ORIGINAL_COLUMNS, "integer")
        return scalar_types | {TAG_STATE_COLUMN: "text"} | dict.fromkeys(self.blob_columns, "blob")

    def describe(self, pixels: Pixels, only: Container[str] | None = None) -> ColumnValues:
        """Return the values of the tag columns, and of all blob columns or those in `only`."""
        return self.describe_many([pixels], only)[0]

    def describe_many(
        self, images: Sequence[Pixels], only: Container[str] | None = None
    ) -> list[ColumnValues]:
        """Return `describe` for each of `images`.

        Each step runs for all the images in turn, which keeps its code in the CPU caches.
        """
        subjects = describe_subjects(images)
        computed: dict[str, Sequence[Descriptor]] = {
            SUBJECT.name: [subject.histogram for subject in subjects],
            SWATCHES.name: [subject.swatches for subject in subjects],
        }
        rows = [to_tag_values(subject.palette, subject.tags) for subject in subjects]
        for name, column in self.blob_columns.items():
            if only is None or name in only:
                descriptors = computed[name] if name in computed else map(column.extract, images)
                for row, descriptor in zip(rows, descriptors, strict=True):
                    row[name] = descriptor.pack()
        return rows


def exists_in_format(column: str, format_version: int) -> bool:
    """Return True if descriptor tables of `format_version` have the standard column `column`."""
    return ADDED_IN.get(column, 1) <= format_version


def to_tag_values(palette: list[dict[str, Any]], tags: Tags) -> ColumnValues:
    values: ColumnValues = {"palette": serialize_palette(palette), **vars(tags)}
    state = json.dumps({"computed": fingerprint_tags(values)}, separators=(",", ":"))
    return values | {TAG_STATE_COLUMN: state}


def fingerprint_tags(values: ColumnValues) -> list[Any]:
    """Return the `values` of `TAG_COLUMNS`, with a checksum in place of the palette."""
    checksum = zlib.crc32(str(values["palette"]).encode())
    return [checksum if name == "palette" else values[name] for name in TAG_COLUMNS]


def make_histogram_column(spec: Spec) -> Column:
    """Return the column for the whole-image histogram of `spec`: `lab`, or `lab_2x16x16`."""
    name = spec.space.name if spec in STANDARD_SPECS.values() else str(spec).replace(":", "_")
    return Column(name, Histogram, partial(Histogram.from_pixels, spec=spec), spec)


def parse_histogram_column(text: str) -> Column:
    """Return the column for `text`, which is a spec, a column name or `subject`."""
    if text.strip().lower() == SUBJECT.name:
        return SUBJECT
    return make_histogram_column(parse_spec(text.replace("_", ":")))


def unpack_descriptor(blob: object) -> Descriptor:
    """Unpack a descriptor of any kind."""
    return DESCRIPTOR_TYPES[parse_blob(blob)[0].kind].unpack(blob)
