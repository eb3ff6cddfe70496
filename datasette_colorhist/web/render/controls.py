"""Build the search page's controls, and the links that change the search."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from markupsafe import Markup, escape

from ...color.terms import AnyOf, Shade, Term
from ...color.text import parse_query
from ...descriptors.histogram.compare import MAX_QUAD_BINS
from ...errors import ColorhistError
from ...search.methods.method import Method, ScoringMethod
from ...search.options import METHOD_OPTIONS
from ..request.column_filters import (
    RAW_PREFIX,
    get_operators,
    is_column_filter,
    split_filter,
    split_parent_prefix,
    takes_value,
)
from ..request.parameters import FACETS, KINDS, TARGETS, Parameters
from ..request.table import IndexedTable
from .suggestions import get_display_hex

SCORE_LIMITS = ("_within", "_min_score")
# With its fixed filters, these are the embedding site's choice, and survive "Start again".
_FRAME_SETTINGS = ("_embed", "_size", "_all", "_group", "_fold_copies", *FACETS)
_FILTER_LABELS = {
    "_has_color": "has",
    "_has_color__not": "has no",
    "_main_color": "mainly",
    "_group": "one for each",
    "_search": "mentions",
    "_within": "colours within ΔE",
    "_min_score": "no score worse than",
}


@dataclass(frozen=True)
class Links:
    """Builds a link's attributes: its `href`, and a `data-` attribute with its change.

    A script applies the change to the latest search, which may still be pending.
    """

    parameters: Parameters
    path: str

    @property
    def start_url(self) -> str:
        """The URL of "Start again", which keeps only what an embedding site has set."""
        if not self.parameters.get("_embed"):
            return self.path
        settings = (pair for pair in self.parameters.pairs if pair[0] in _FRAME_SETTINGS)
        return Parameters((*settings, *self.parameters.fixed_filters.pairs)).build_url(self.path)

    def build_query_link(self, name: str, value: str) -> Markup:
        """Link to a new query, with the same filters."""
        query_string = urlencode([(name, value)], safe=",:")
        return self._render_attributes(
            f"{self.path}?{query_string}{self._retained_query_strings[name]}", "ask", query_string
        )

    @cached_property
    def _retained_query_strings(self) -> dict[str, str]:
        """The URL suffix for each kind of query, cached because a page has hundreds of links."""
        return {
            name: self.parameters.without_target(KINDS[name]).build_url("").replace("?", "&")
            for name in TARGETS
        }

    def build_order_link(self, order: str) -> Markup:
        """Link to this list in `order`. It replaces a pending query, which may take no order."""
        words = [pair for pair in self.parameters.pairs if pair[0] in ("_text", "_method")]
        url = self.parameters.with_values(_order=order).build_url(self.path)
        return self._render_attributes(url, "ask", urlencode([*words, ("_order", order)]))

    def build_set_link(self, *pairs: tuple[str, object]) -> Markup:
        """Link to this search with the values of `pairs`. A value of None removes its name."""
        kept = self.parameters.without("_next", *dict(pairs))
        given = tuple((name, "" if value is None else str(value)) for name, value in pairs)
        changed = Parameters((*kept.pairs, *(pair for pair in given if pair[1])))
        return self._render_attributes(changed.build_url(self.path), "set", urlencode(given))

    def build_method_link(self, name: str | None) -> Markup:
        """Link to this search by the method `name`, without the current method's options."""
        options = (f"_{option}" for option in (*METHOD_OPTIONS, "min_score"))
        return self.build_set_link(("_method", name), *dict.fromkeys(options).items())

    def build_toggle_link(self, name: str, value: str) -> Markup:
        link = self._build_pair_link(name, value, "toggle")
        is_on = (name, value) in self.parameters.pairs
        return link + Markup(' aria-current="true"') * is_on

    def build_remove_link(self, name: str, value: str) -> Markup:
        return self._build_pair_link(name, value, "remove")

    def _build_pair_link(self, name: str, value: str, change: str) -> Markup:
        url = self.parameters.toggle_pair(name, value).build_url(self.path)
        return self._render_attributes(url, change, urlencode([(name, value)]))

    @staticmethod
    def _render_attributes(url: str, change: str, pairs: str) -> Markup:
        return Markup(f'href="{escape(url)}" data-{change}="{escape(pairs)}"')


def list_mixer_colors(text: str | None) -> list[dict[str, Any]]:
    """Return the colours of `text` for the mixer. An excluded colour has no `percent`."""

    def describe_term(term: Term, percent: float | None) -> dict[str, Any]:
        shades = list(map(get_display_hex, term.options if isinstance(term, AnyOf) else [term]))
        name = None if isinstance(term, Shade) else term.label
        return {"name": name, "shades": shades, "percent": percent, "is_shade": term.is_shade}

    with suppress(ColorhistError):
        query = parse_query(text or "")
        included = [describe_term(item.term, 100 * item.share) for item in query.included]
        return included + [describe_term(term, None) for term in query.excluded]
    return []


def list_histogram_choices(table: IndexedTable, method: Method | None) -> list[tuple[str, str]]:
    """Return the column and label of each stored histogram that `method` can compare."""
    if (
        not isinstance(method, ScoringMethod)
        or not method.descriptor_type
        or "hist" not in method.options
    ):
        return []
    return [
        (column, "the subject alone" if column == "subject" else str(spec))
        for column, spec in table.record.recipe.histograms.items()
        if method.name != "quad" or spec.bins <= MAX_QUAD_BINS
    ]


def build_filter_chips(table: IndexedTable, parameters: Parameters) -> list[tuple[str, str, str]]:
    """Return the label, parameter name and value of each filter that a visitor can remove."""
    limits = [pair for pair in parameters.pairs if pair[0] in SCORE_LIMITS]
    return [
        (describe_filter(table, *pair), *pair)
        for pair in (*parameters.select_filters().pairs, *limits)
        if pair not in parameters.fixed_filters.pairs
    ]


def describe_filter(table: IndexedTable, name: str, value: str) -> str:
    if name == "_fold_copies":
        return "copies folded"
    if not is_column_filter(split_parent_prefix(table, name)[1]):
        return f"{_FILTER_LABELS.get(name, name.lstrip('_'))} {value}".strip()
    column, operator = split_filter(name, table)
    suffix = " (as on the table page)" if operator.startswith(RAW_PREFIX) else ""
    operator = operator.removeprefix(RAW_PREFIX)
    label = f"{column} {get_operators().get(operator, operator)} {value * takes_value(operator)}"
    return label.strip() + suffix
