"""The SQL functions that make, show and check descriptors."""

import json
from functools import cache

import numpy as np

from ..color.spec import Spec, parse_spec
from ..color.text import parse_query
from ..descriptors.colorwise.blocks import DEFAULT_GRID, Blocks, parse_grid
from ..descriptors.histogram.compare import check_comparable
from ..descriptors.histogram.counts import Histogram
from ..descriptors.histogram.match import build_color_histogram
from ..descriptors.layout.sketch import Sketch
from ..descriptors.pairwise import SqlFunction, require_text
from ..descriptors.registry import (
    Column,
    Descriptor,
    DescriptorConfig,
    parse_histogram_column,
    unpack_descriptor,
)
from ..descriptors.swatches.palette import build_palette, serialize_palette
from ..descriptors.swatches.swatches import Swatches
from ..descriptors.swatches.tags import classify_color_text
from ..errors import ColorhistError
from ..imaging.allocator import request_trim
from ..imaging.decode import decode
from ..imaging.pixels import Pixels
from ..search.methods.registry import SCORING_METHODS
from ..search.query import SketchText
from ..store.numbers import parse_cell_number, parse_year
from ..store.record import compute_digest
from ..time_limit import wrap_sql_function
from .searches import parse_json, parse_text_query

DEFAULT_HIST = "hsv"


@cache
def build_functions(max_megapixels: float) -> dict[str, SqlFunction]:
    """Return the functions that need no connection, by name. All connections share the result."""

    def decode_pixels(image: object) -> Pixels:
        if not isinstance(image, bytes):
            raise ColorhistError("expected the bytes of an image; paths and URLs are never opened")
        request_trim(image)
        return decode(image, max_megapixels=max_megapixels).pixels

    def compute_histogram(image: object, spec: object = DEFAULT_HIST) -> bytes:
        return (
            parse_histogram_column(require_text(spec, "the spec"))
            .extract(decode_pixels(image))
            .pack()
        )

    def compute_blocks(image: object, grid: object = str(DEFAULT_GRID)) -> bytes:
        parsed = parse_grid(require_text(grid, "the grid"))
        return Blocks.from_pixels(decode_pixels(image), parsed).pack()

    def compute_palette(image: object) -> str:
        return serialize_palette(build_palette(Swatches.from_pixels(decode_pixels(image))))

    def build_extractor(column: Column) -> SqlFunction:
        return SqlFunction.from_function(
            lambda image: column.extract(decode_pixels(image)).pack(), 1
        )

    return {
        **{
            name: function
            for method in SCORING_METHODS.values()
            for name, function in method.functions.items()
        },
        "hist_from_image": SqlFunction.from_function(compute_histogram, 1, 2),
        "colorwise_from_image": SqlFunction.from_function(compute_blocks, 1, 2),
        # Descriptors that have no bins or grid to choose.
        **{
            f"{name}_from_image": build_extractor(column)
            for name, column in DescriptorConfig().blob_columns.items()
            if column.shape is None
        },
        "palette_from_image": SqlFunction.from_function(compute_palette, 1),
        "color_name": SqlFunction.from_function(
            lambda text: classify_color_text(require_text(text, "the colour")), 1
        ),
        "hist_from_colors": SqlFunction.from_function(convert_colors, 1, 2),
        "hist_from_json": SqlFunction.from_function(parse_histogram, 1),
        "colorwise_from_sketch": SqlFunction.from_function(convert_sketch, 1),
        "hist_to_json": SqlFunction.from_function(serialize_histogram, 1),
        "colorwise_to_json": SqlFunction.from_function(serialize_blocks, 1),
        "colorhist_check": SqlFunction.from_function(check_arguments, 1, 2),
        "colorhist_digest": SqlFunction.from_function(hash_blob, 1),
        "colorhist_number": SqlFunction.from_function(parse_cell_number, 1, 2),
        "colorhist_year": SqlFunction.from_function(parse_year, 1),
    }


def hash_blob(content: object) -> str | None:
    request_trim(content)
    return compute_digest(content)


def convert_colors(colors: object, spec: object = DEFAULT_HIST) -> bytes:
    parsed = parse_histogram_column(require_text(spec, "the spec")).shape
    assert isinstance(parsed, Spec)
    return build_color_histogram(require_text(colors, "the colours"), parsed).pack()


def convert_sketch(sketch: object) -> bytes:
    return Sketch.parse(require_text(sketch, "the sketch")).to_blocks().pack()


def serialize_histogram(blob: object) -> str:
    histogram = Histogram.unpack(blob)
    return json.dumps({"spec": str(histogram.spec), "values": histogram.fractions.tolist()})


def serialize_blocks(blob: object) -> str:
    return json.dumps(Blocks.unpack(blob).to_json())


def parse_histogram(source: object) -> bytes:
    parsed = parse_json(source, "the histogram")
    if not isinstance(parsed, dict) or not isinstance(parsed.get("values"), list):
        raise ColorhistError('a histogram in JSON is {"spec": "hsv:18x3x3", "values": [...]}')
    spec, values = parse_spec(require_text(parsed.get("spec"), "the spec")), parsed["values"]
    if len(values) != spec.bins:
        raise ColorhistError(f"{spec} needs {spec.bins:,} values, not {len(values):,}")
    if not all(type(value) in (int, float) and 0 <= value < 1e300 for value in values):
        raise ColorhistError("a histogram's values must be finite numbers, and not negative")
    weights = np.array(values, np.float64)
    return Histogram.from_weights(spec, weights / (weights.max() or 1)).pack()


def check_arguments(first: object, *others: object) -> str:
    """Return `ok`, or the error from parsing `first` or comparing it with `others`."""
    try:
        if isinstance(first, str) and not others:
            is_sketch = isinstance(parse_text_query(first), SketchText)
            (Sketch.parse if is_sketch else parse_query)(first)
            return "ok"
        descriptor = unpack_descriptor(first)
        for other in others:
            _check_pair(descriptor, other)
    except ColorhistError as error:
        return str(error)
    return "ok"


def _check_pair(first: Descriptor, second: object) -> None:
    if isinstance(second, str) and isinstance(first, Histogram | Swatches):
        parse_query(second)
        return
    other = type(first).unpack(second)
    if isinstance(first, Histogram) and isinstance(other, Histogram):
        check_comparable(first, other)
    elif isinstance(first, Blocks) and isinstance(other, Blocks) and not first.is_sketch:
        other.to_grid(first.grid)


class HistogramMean:
    def __init__(self) -> None:
        self.first: Histogram | None = None
        self.sum = np.zeros((), np.int64)

    @wrap_sql_function
    def step(self, blob: object) -> None:
        if blob is not None:
            histogram = Histogram.unpack(blob)
            self.first = self.first or histogram
            check_comparable(self.first, histogram)
            self.sum = self.sum + histogram.counts

    def finalize(self) -> bytes | None:
        return Histogram.from_weights(self.first.spec, self.sum).pack() if self.first else None
