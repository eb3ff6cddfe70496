"""The search page. The server renders all of it, and its scripts refetch it and swap parts."""

import secrets
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median
from typing import Any

from datasette import Forbidden

from ...color.text import MAX_COLORS
from ...descriptors.colorwise.compare import DEFAULT_DH, DEFAULT_DS, DEFAULT_MIN_VOTES
from ...errors import ColorhistError
from ...imaging.decode import decode
from ...search.methods.method import Method, ScoringMethod
from ...search.methods.registry import METHODS
from ...search.options import Options
from ...search.pipeline import SearchResult, search
from ...search.plan import list_methods
from ...search.query import MAX_EXAMPLES, Like, Reading
from ...search.text import interpret_text
from ...store.store import Store
from ..permissions import can_execute_sql
from ..render import controls, suggestions
from ..render.book_names import suggest_book_names
from ..render.cards import Card, CardBuilder, add_color_labels
from ..render.counts import Counts, compute_counts, is_quick_to_count
from ..render.search_box import list_reading_chips, suggest_example_text
from ..render.search_sql import build_search_sql
from ..render.table_link import build_table_link
from ..request.column_filters import get_operators
from ..request.filter_form import apply_filter_form
from ..request.filters import Conditions, build_conditions, find_unknown_parameters
from ..request.parameters import DISPLAY, FACETS, KINDS, QUERY, RANKING, REGION, Parameters
from ..request.query import SearchRequest, build_query, compute_query_palette, read_request
from ..request.table import IndexedTable, open_requested_table, run_search
from ..request.upload import get_max_upload_bytes
from ..responses import get_http_status, render_page, translate_sqlite_errors
from ..urls import with_query

DEFAULT_SIZE = 40
_DEFAULT_ORDER = "-colorfulness"
_SHUFFLE_SEEDS = 100_000


@dataclass
class PageState:
    """The template's data. After an error, it holds whatever was computed before it."""

    search_request: SearchRequest
    supports_search: bool = False
    suggested: suggestions.Suggestions = field(default_factory=suggestions.Suggestions)
    ignored: list[str] = field(default_factory=list)
    methods: list[Method] = field(default_factory=list)
    liked: list[Card] = field(default_factory=list)
    unliked: list[Card] = field(default_factory=list)
    # The palette of the query image, or of the part that `_crop` and `_mask` select.
    palette: list[dict[str, Any]] | None = None
    # True if the URL has `_upload` but the request has no image.
    is_upload_missing: bool = False
    result: SearchResult | None = None
    notices: list[str] = field(default_factory=list)
    cards: list[Card] = field(default_factory=list)
    counts: Counts | None = None
    sql: str | None = None
    sql_url: str | None = None
    error: str | None = None
    # Why the filter form's value was refused. The search runs without it.
    filter_error: str | None = None

    @property
    def reading(self) -> Reading | None:
        return self.result.query.reading if self.result else None

    @property
    def method(self) -> Method | None:
        if self.result and self.result.method:
            return self.result.method
        # Words that select rows without the model are what `match` does with them.
        name = "match" if self.reading else self.search_request.parameters.get("_method")
        return next((method for method in self.methods if method.name == name), None)

    @property
    def masking_methods(self) -> list[Method]:
        """The methods that can apply `_mask`. Those without `apply_mask` need a thumbnail."""
        has_pixels = all(card.thumbnail_url for card in self.liked)
        return [
            method
            for method in self.methods
            if isinstance(method, ScoringMethod)
            and "mask" in method.options
            and (has_pixels or method.apply_mask)
        ]

    @property
    def good_count(self) -> int:
        """The number of cards before the first weak match."""
        weak = [bool(self.result and self.result.is_weak(card.score or 0)) for card in self.cards]
        return [*weak, True].index(True)

    @property
    def median_shape(self) -> float:
        return median(card.shape for card in self.cards)


async def serve_search_page(datasette: Any, request: Any) -> Any:
    table = await open_requested_table(datasette, request)
    state, status = PageState(SearchRequest(Parameters.from_request(request, table.columns))), 200
    try:
        with translate_sqlite_errors():
            await _fill_state(table, request, state)
    except ColorhistError as error:
        state.error, status = str(error), get_http_status(error)
    except Forbidden as error:
        state.error, status = str(error), 403
    parameters = state.search_request.parameters.without("_count")
    full_parameters = _add_default_group(table, parameters).without(*DISPLAY, *FACETS)
    if state.result and not state.result.method:
        full_parameters = full_parameters.with_values(_order=state.result.query.options["order"])
    context = {
        "indexed": table,
        "state": state,
        "status": status,
        "parameters": parameters,
        "full_parameters": full_parameters,
        "links": controls.Links(parameters, table.search_url),
        "colors": controls.list_mixer_colors(parameters.get("_color")),
        "text_colors": controls.list_mixer_colors(
            state.reading.parsed.color if state.reading else None
        ),
        "reading_chips": list_reading_chips(state.reading.parsed) if state.reading else [],
        "example_text": suggest_example_text(state.cards),
        "sketch_hexes": suggestions.list_sketch_hexes(parameters.get("_sketch")),
        "chips": controls.build_filter_chips(table, parameters),
        "histograms": controls.list_histogram_choices(table, state.method),
        "table_link": await build_table_link(table, request, parameters),
        "shuffle": f"shuffle:{secrets.randbelow(_SHUFFLE_SEEDS)}",
        "operators": get_operators(),
        "block_defaults": {"_dh": DEFAULT_DH, "_ds": DEFAULT_DS, "_min_votes": DEFAULT_MIN_VOTES},
        "swatches": suggestions,
        "book_names": suggest_book_names(state.suggested.shades),
        "script_settings": {
            "names": {"query": QUERY, "kinds": KINDS, "region": REGION, "ranking": RANKING},
            "methodParameters": {
                name: [f"_{option}" for option in method.options]
                for name, method in METHODS.items()
            },
            "methodHistograms": {
                name: [column for column, _ in controls.list_histogram_choices(table, method)]
                for name, method in METHODS.items()
            },
            "maxExamples": MAX_EXAMPLES,
            "maxUploadBytes": get_max_upload_bytes(datasette),
            "maxColors": MAX_COLORS,
        },
    }
    return await render_page(datasette, request, "search", context, status)


async def _fill_state(table: IndexedTable, request: Any, state: PageState) -> None:
    state.supports_search = (await build_conditions(table, request, Parameters())).supports_search
    state.suggested = await run_search(
        table, lambda store: suggestions.get_suggestions(store, table)
    )
    search_request = await read_request(table, request, preview=True)
    parameters, state.filter_error = await apply_filter_form(
        table, request, search_request.parameters
    )
    state.ignored = find_unknown_parameters(table, parameters)
    parameters = parameters.without(*state.ignored)
    if search_request.image and not parameters.get("_upload"):
        parameters = Parameters((("_upload", "1"), *parameters.pairs))
    state.search_request = replace(search_request, parameters=parameters)
    state.is_upload_missing = bool(parameters.get("_upload") and not search_request.image)
    if state.is_upload_missing:
        return
    search_request = replace(search_request, parameters=_add_default_group(table, parameters))
    cards = await CardBuilder.load(table)
    # The query comes first, so that it stays on the page if a filter is wrong.
    query = build_query(table, search_request, Conditions(), DEFAULT_SIZE)
    state.palette = search_request.palette
    if query.target:
        state.methods = list_methods(query.target, table.record)
    if isinstance(like := query.target, Like):
        await run_search(table, partial(_load_examples, cards, like, query.options, state))
    conditions = await build_conditions(table, request, search_request.parameters)
    query = replace(query, where=conditions.where, parameters=conditions.values)

    def read_results(store: Store) -> None:
        # Only its interpretation tells whether a text ranks the rows or lists them.
        interpreted = interpret_text(store, query)
        if interpreted.target is None:
            interpreted.options.setdefault("order", _DEFAULT_ORDER)
        result = search(store, interpreted, table.cache)
        if search_request.parameters.get("_count") or is_quick_to_count(store):
            state.counts = compute_counts(table, result, search_request.parameters, conditions)
        state.notices = result.list_notices()
        state.result, state.cards = result, cards.build_for_hits(result.scope, result.hits)
        if interpreted.options.get("order") in ("disagreement", "-disagreement"):
            state.cards = add_color_labels(store, state.cards)

    await run_search(table, read_results, has_custom_sql=conditions.has_custom_sql)
    if state.result and (state.result.method or state.reading):
        non_key_columns = {*table.columns} - {*table.record.key_columns}
        labels = [name for name in cards.row_formatter.label_columns if name in non_key_columns]
        state.sql = build_search_sql(
            state.result, state.liked[0].key if state.liked else None, labels[:1]
        )
    if state.sql and await can_execute_sql(table.datasette, request.actor, table.db.name):
        state.sql_url = with_query(
            table.datasette.urls.database(table.db.name), [("sql", state.sql)]
        )


def _load_examples(
    cards: CardBuilder, like: Like, options: Options, state: PageState, store: Store
) -> None:
    state.liked, state.unliked = (
        [card for key in keys if (card := cards.build_for_key(store, key))]
        for keys in (like.keys, like.unlike)
    )
    for card in state.liked[:1]:
        state.palette = card.palette
        if options.keys() & {"crop", "mask"}:
            state.palette = None
            if jpeg := store.read_thumbnail(card.serial):
                pixels = decode(jpeg, crop=options.get("crop")).pixels
                state.palette = compute_query_palette(cards.table, pixels, options)


def _add_default_group(table: IndexedTable, parameters: Parameters) -> Parameters:
    """Unlike the API, the page shows one image per owner by default."""
    if table.owner and not parameters.get("_group") and not parameters.get("_all"):
        return Parameters((*parameters.pairs, ("_group", table.owner.column)))
    return parameters
