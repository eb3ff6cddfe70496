"""The plan stage: resolve a query to a method, a column and prepared descriptors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..color.phrases import parse_text
from ..descriptors.colorwise.blocks import Grid, map_pixels_to_blocks
from ..descriptors.colorwise.compare import parse_mask
from ..descriptors.histogram.counts import Histogram
from ..descriptors.keypoints.stored import StoredKeypoints
from ..descriptors.registry import (
    EMBEDDING,
    SWATCHES,
    Column,
    Descriptor,
    make_histogram_column,
    parse_histogram_column,
)
from ..descriptors.subject.plain import is_only_color
from ..errors import ColorhistError, NotFoundError, format_value
from ..imaging.decode import WORKING_SIDE, decode
from ..imaging.pixels import Pixels
from ..store.embeddings import read_embedding
from ..store.keys import key_to_json
from ..store.record import TableRecord
from ..store.store import Store
from .examples import ExampleScorer
from .methods.match import apply_labels
from .methods.method import Method, ScoringMethod
from .methods.registry import COPY_METHOD, METHODS, SCORING_METHODS
from .methods.semantic import embed_thumbnail
from .options import METHOD_OPTIONS, RANKING_OPTIONS, Options
from .query import ColorText, Like, Query, QueryImage, SearchText, SketchText, Target
from .scorers import Scorer

# A region is often one dark or pale colour, which noise scatters over the hues of HSV.
_CROP_HISTOGRAM = "rgb"


@dataclass(frozen=True)
class Plan:
    """How to score the rows."""

    method: ScoringMethod
    column: Column
    options: Options
    # The prepared query. With several examples, one for each row of `like` and of `unlike`.
    positives: tuple[Any, ...]
    negatives: tuple[Any, ...] = ()

    @property
    def has_several_examples(self) -> bool:
        return len(self.positives + self.negatives) > 1

    @property
    def is_reranked(self) -> bool:
        return self.method.name == "auto" and not self.has_several_examples

    @property
    def has_copies_first(self) -> bool:
        """True if copies lead the results, as they do in a search for one whole image."""
        return self.is_reranked and self.options.keys().isdisjoint(("crop", "mask"))

    def make_scorer(self, prepared: Any) -> Scorer:
        return self.method.make_scorer(prepared, self.column, self.options)

    @cached_property
    def scorer(self) -> Scorer:
        if not self.has_several_examples:
            return self.make_scorer(*self.positives)
        positives = list(map(self.make_scorer, self.positives))
        negatives = list(map(self.make_scorer, self.negatives))
        return ExampleScorer(positives, negatives, self.method.higher_is_better)


def list_methods(target: Target, record: TableRecord) -> list[Method]:
    """Return the methods that can answer `target` in a table, with its default first."""
    return [method for method in _list_capable_methods(target) if method.is_available(record)]


def _list_capable_methods(target: Target) -> list[Method]:
    if isinstance(target, SearchText):
        by_color = _list_capable_methods(ColorText("")) if parse_text(target.text).color else []
        return [SCORING_METHODS["semantic"], *(by_color or [SCORING_METHODS["match"]])]
    scoring = SCORING_METHODS.values()
    if isinstance(target, Like | QueryImage):
        methods: list[Method] = [method for method in scoring if method.descriptor_type]
        is_single = isinstance(target, QueryImage) or target.is_single
        return [*methods, COPY_METHOD] if is_single else methods
    usable = (method for method in scoring if method.can_prepare(target))
    return [*sorted(usable, key=lambda method: method.descriptor_type is not type(target))]


def choose_method(query: Query, record: TableRecord) -> Method | None:
    """Return None if `query` has no target. Refuse any option that the search would not use."""
    target, options = query.target, query.options
    if target is None:
        if unused := options.keys() & RANKING_OPTIONS:
            raise ColorhistError(
                f"{min(unused)} needs a query: an image, a row, colours or a sketch"
            )
        return None
    if "order" in options:
        raise ColorhistError("order is for a list with no query: results come best first")
    if isinstance(target, StoredKeypoints):
        raise ColorhistError("keypoints alone cannot tell a copy: search with the image itself")
    name, usable = options.get("method"), list_methods(target, record)
    is_image = isinstance(target, Like | QueryImage)
    if name is None and is_image:
        method = _choose_image_method(target, options)
    elif name is None or (name == "auto" and not is_image):
        implied = (m for m in usable if (options.keys() & m.options) - {"hist", "mask"})
        method = next(implied, usable[0])
    elif name in METHODS:
        method = METHODS[name]
    else:
        raise ColorhistError(
            f"unknown method {format_value(name)}: choose from {', '.join(METHODS)}"
        )
    check_available(method, record)
    if method not in usable:
        raise ColorhistError(
            f"the method {method.name} cannot search with {_describe_target(target)}: "
            f"choose from {', '.join(other.name for other in usable)}"
        )
    if "crop" in options and not is_image:
        raise ColorhistError(
            f"a crop works with an image or a row, not with {_describe_target(target)}"
        )
    for option in METHOD_OPTIONS:
        if option in options and option not in method.options:
            names = ", ".join(other.name for other in METHODS.values() if option in other.options)
            raise ColorhistError(f"{option} works with {names}, not with the method {method.name}")
    return method


def check_available(method: Method, record: TableRecord) -> None:
    if not method.is_available(record):
        raise ColorhistError(f"the method {method.name} needs {method.requirement}")


def _choose_image_method(target: Target, options: Options) -> Method:
    implied = [method for method in SCORING_METHODS.values() if options.keys() & method.implied_by]
    # A plain swatch has no texture or layout, so its colours are what is meant.
    if not implied and isinstance(target, QueryImage) and is_only_color(target.pixels):
        implied = [SCORING_METHODS["palette"]]
    if "mask" in options and "hist" not in options:
        # The defaults for a crop and for a plain swatch cannot apply a mask.
        implied = [method for method in implied if "mask" in method.options]
    return implied[-1] if implied else SCORING_METHODS["auto"]


def _describe_target(target: Target) -> str:
    match target:
        case Like() if not target.is_single:
            return "several rows"
        case Like() | QueryImage():
            return "an image"
        case ColorText():
            return "a colour text"
        case SketchText():
            return "a sketch"
    return "such a descriptor"


def find_example_serials(store: Store, target: Target | None) -> tuple[int, ...]:
    """Return the serials of the rows of `like`, and then of `unlike`."""
    serials = []
    for key in target.keys + target.unlike if isinstance(target, Like) else ():
        if (serial := store.find_serial(key)) is None:
            shown = format_value(key_to_json(key))
            raise NotFoundError(f"{store.table!r} has no indexed row with the key {shown}")
        serials.append(serial)
    return tuple(serials)


def make_plan(
    store: Store, query: Query, method: ScoringMethod, example_serials: tuple[int, ...]
) -> Plan:
    target, options = query.target, query.options
    column = _choose_column(store, query, method)
    mask = parse_mask(options["mask"], store.record.recipe.grid) if "mask" in options else None
    pixel_mask = None if method.apply_mask or mask is None or mask.all() else mask

    def prepare(source: object) -> Any:
        if isinstance(source, QueryImage) and column is EMBEDDING:
            source = embed_thumbnail(store, source.thumbnail or b"")
        elif isinstance(source, QueryImage):
            source = column.extract(mask_pixels(source.pixels, pixel_mask))
        prepared = method.prepare(source, column)
        if isinstance(prepared, ColorText) and column is SWATCHES:
            prepared = apply_labels(store, prepared)
        return (
            method.apply_mask(prepared, mask)
            if method.apply_mask and mask is not None
            else prepared
        )

    if not isinstance(target, Like):
        return Plan(method, column, options, (prepare(target),))
    needs_pixels = "crop" in options or pixel_mask is not None
    examples = tuple(
        prepare(
            _read_image(store, serial, options)
            if needs_pixels
            else _read_descriptor(store, serial, column)
        )
        for serial in example_serials
    )
    return Plan(method, column, options, examples[: len(target.keys)], examples[len(target.keys) :])


def _choose_column(store: Store, query: Query, method: ScoringMethod) -> Column:
    target, options, config = query.target, query.options, store.record.recipe
    stored = config.blob_columns
    if method.column == EMBEDDING.name:
        return EMBEDDING
    if "hist" not in method.options:
        return stored[method.column]
    requested = parse_histogram_column(options["hist"]) if options.get("hist") else None
    if isinstance(target, Histogram):
        if requested and requested.shape != target.spec:
            raise ColorhistError(
                f"the query is a histogram of {target.spec}, but hist asks for {requested.shape}"
            )
        matching = (column for column in stored.values() if column.shape == target.spec)
        requested = requested or next(matching, make_histogram_column(target.spec))
    if requested is None:
        return stored[_CROP_HISTOGRAM if "crop" in options else method.column]
    if requested.name not in stored:
        raise ColorhistError(
            f"{store.table!r} stores no {requested.shape} histogram: add it with "
            f"`ingest --hist {requested.shape}`, or choose from {', '.join(config.histograms)}"
        )
    return requested


def _read_image(store: Store, serial: int, options: Options) -> QueryImage:
    if (thumbnail := store.read_thumbnail(serial)) is None:
        raise ColorhistError(
            "this row has no thumbnail to take a part of: upload its image instead"
        )
    decoded = decode(thumbnail, crop=options.get("crop"))
    is_embedded = options.get("method") == "semantic"
    return QueryImage(
        decoded.pixels, None, decoded.encode_thumbnail(WORKING_SIDE) if is_embedded else None
    )


def read_blob(store: Store, serial: int, column: Column) -> Any:
    """Return a row's descriptor in `column`, or None if it is yet to be made."""
    if column is EMBEDDING:
        return read_embedding(store, serial)
    return store.read_descriptor(serial, column.name)


def _read_descriptor(store: Store, serial: int, column: Column) -> Descriptor:
    blob = read_blob(store, serial, column)
    descriptor = None if blob is None else column.type.unpack(blob)
    if descriptor is None or getattr(descriptor, "grid", column.shape) != column.shape:
        command = "embed" if column is EMBEDDING else "ingest"
        raise ColorhistError(f"this row's {column.name} is yet to be made: run {command} again")
    return descriptor


def mask_pixels(pixels: Pixels, mask: NDArray[np.bool_] | None) -> Pixels:
    """Make the blocks transparent that are False in `mask`, shape (rows, columns)."""
    if mask is None:
        return pixels
    shape = pixels.rgb.shape[:2]
    is_visible = mask.ravel()[map_pixels_to_blocks(*shape, Grid(*mask.shape))].reshape(shape)
    alpha = is_visible * (np.uint8(255) if pixels.alpha is None else pixels.alpha)
    if not alpha.any():
        raise ColorhistError("no block counts: unmask at least one")
    return Pixels(pixels.rgb, alpha, unmasked=pixels)
