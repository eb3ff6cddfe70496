"""Build a `Query` and its facets from a request, for both the page and the JSON API."""

from dataclasses import dataclass
from typing import IO, Any

from ...aggregates.facets import (
    build_filter_mask,
    compute_color_facet,
    compute_column_facet,
    fold_rows,
)
from ...descriptors.colorwise.compare import parse_mask
from ...descriptors.swatches.palette import describe_subject
from ...errors import ColorhistError, TooLargeError
from ...imaging.pixels import Pixels
from ...search.options import Options
from ...search.pipeline import SearchResult
from ...search.plan import mask_pixels
from ...search.query import ColorText, Like, Query, QueryImage, SearchText, SketchText, Target
from ..settings import get_max_megapixels
from ..urls import build_data_url, parse_url_key
from .filters import Conditions
from .parameters import Parameters
from .table import IndexedTable
from .upload import FormFields, receive_upload

PREVIEW_SIDE_PIXELS = 256
# A page costs time and memory for every row ahead of it.
MAX_OFFSET = 100_000
MAX_FACETS = 8


@dataclass(frozen=True)
class SearchRequest:
    parameters: Parameters
    image: QueryImage | None = None
    # For an upload: a small JPEG as a data URL, and its palette.
    preview: str | None = None
    palette: list[dict[str, Any]] | None = None


async def read_request(
    table: IndexedTable, request: Any, *, preview: bool = False
) -> SearchRequest:
    if request.method != "POST":
        return SearchRequest(Parameters.from_request(request, table.columns))

    def decode_upload(file: IO[bytes], fields: FormFields) -> SearchRequest:
        parameters = Parameters.from_request(request, table.columns, fields)
        options = parameters.parse_options()
        image = QueryImage.from_source(
            file,
            table.record,
            options,
            get_max_megapixels(table.datasette),
            PREVIEW_SIDE_PIXELS if preview else 0,
        )
        if not image.preview:
            return SearchRequest(parameters, image)
        preview_url = build_data_url("image/jpeg", image.preview)
        palette = compute_query_palette(table, image.pixels, options)
        return SearchRequest(parameters, image, preview_url, palette)

    return await receive_upload(table.datasette, request, decode_upload)


def compute_query_palette(
    table: IndexedTable, pixels: Pixels, options: Options
) -> list[dict[str, Any]]:
    """Return the palette of the blocks of `pixels` that the option `mask` includes."""
    mask = parse_mask(options["mask"], table.record.recipe.grid) if "mask" in options else None
    if mask is not None and not mask.all():
        pixels = mask_pixels(pixels, mask)
    return describe_subject(pixels).palette


def build_query(
    table: IndexedTable, search_request: SearchRequest, conditions: Conditions, default_size: int
) -> Query:
    parameters, options = search_request.parameters, search_request.parameters.parse_options()
    if "group" in options:
        options["group"] = table.resolve_column(options["group"])
    offset = parameters.parse_count("_next", 0)
    if offset > MAX_OFFSET:
        raise TooLargeError(f"_next is {offset:,}; the limit is {MAX_OFFSET:,}: add a filter")
    size = parse_page_size(table, parameters, default_size)
    return Query(
        _build_target(table, search_request),
        options,
        size,
        offset,
        conditions.where,
        conditions.values,
    )


def compute_facets(
    table: IndexedTable, result: SearchResult, parameters: Parameters
) -> dict[str, Any]:
    """Return the JSON keys `count` and `facets`, or nothing if no facet is requested."""
    colors, columns = (
        dict.fromkeys(parameters.get_all(name)) for name in ("_facet_color", "_facet")
    )
    if not colors and not columns:
        return {}
    size = parse_facet_size(table, parameters, len(columns))
    scope, mask = result.scope, build_filter_mask(result.scope, result.query)
    fold = "fold_copies" in result.query.options
    facets = {
        name: compute_column_facet(scope, mask, table.resolve_column(name), size, fold=fold)
        for name in columns
    }
    facets |= {name: compute_color_facet(scope, mask, name, fold=fold) for name in colors}
    return {"count": int((fold_rows(scope, mask) if fold else mask).sum()), "facets": facets}


def parse_facet_size(table: IndexedTable, parameters: Parameters, facet_count: int) -> int:
    """Return the number of values per facet. Reject a `facet_count` above `MAX_FACETS`."""
    if facet_count > MAX_FACETS:
        raise TooLargeError(f"_facet is given {facet_count} times; the limit is {MAX_FACETS}")
    default = table.datasette.setting("default_facet_size")
    return parse_page_size(table, parameters, default, "_facet_size")


def parse_page_size(
    table: IndexedTable, parameters: Parameters, default: int, name: str = "_size"
) -> int:
    max_size: int = table.datasette.max_returned_rows
    size = (
        max_size
        if parameters.get(name) == "max"
        else parameters.parse_count(name, min(default, max_size))
    )
    if size > max_size:
        raise TooLargeError(f"{name} is {size:,}; the limit is {max_size} (max_returned_rows)")
    return size


def _build_target(table: IndexedTable, search_request: SearchRequest) -> Target | None:
    parameters = search_request.parameters
    likes, unlikes = (
        tuple(dict.fromkeys(map(parse_url_key, parameters.get_all(name))))
        for name in ("_like", "_unlike")
    )
    visible_tables = frozenset(parent.table for parent in table.parents)
    targets: list[Target] = [
        *([search_request.image] if search_request.image else []),
        *([Like(likes, unlikes)] if likes or unlikes else []),
        *(SearchText(text, visible_tables) for text in parameters.get_all("_text")),
        *map(ColorText, parameters.get_all("_color")),
        *map(SketchText, parameters.get_all("_sketch")),
    ]
    if parameters.get("_upload") and not search_request.image:
        raise ColorhistError("this address is of a search by an uploaded picture: POST it here")
    if targets[1:]:
        raise ColorhistError(
            "give one query only: an uploaded image, _like, _text, _color or _sketch"
        )
    return targets[0] if targets else None
