"""Parse a request's parameters, and derive the parameters of links from them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, urlencode

from ...errors import ColorhistError, format_value
from ...search.options import OPTIONS, RANKING_OPTIONS, Options, parse_options
from ..urls import with_query
lazy from ...compat import filters_should_redirect

TARGETS = ("_like", "_text", "_color", "_sketch")
KINDS = {
    "_like": "picture",
    "_upload": "picture",
    "_text": "text",
    "_color": "colors",
    "_sketch": "sketch",
}
# These select a part of the query image.
REGION = ("_crop", "_mask")
RANKING = tuple(f"_{name}" for name in RANKING_OPTIONS)
FACETS = ("_facet", "_facet_color", "_facet_size")
# `_upload` identifies an image that the browser stores and sends with each request.
QUERY = (*TARGETS, "_upload", "_unlike")
# Display modes: embedded in a frame, with the site's filters, ungrouped, with the slow counts.
DISPLAY = ("_embed", "_fixed", "_all", "_count")
PLUGIN_PARAMETERS = (*QUERY, *(f"_{name}" for name in OPTIONS), *FACETS, *DISPLAY, "_size", "_next")
NOT_FILTERS = (*QUERY, *RANKING, *FACETS, *DISPLAY, "_order", "_size", "_next")

_TRACKING = (
    "utm_.*|mc_[ce]id|[a-z]*clid|[gw]braid|gad_source|srsltid|ref|ref_src|igsh|igshid|si|mibextid"
    "|mkt_tok|_ga|_gl|_hsenc|_hsmi|_"
)
_TABLE_DISPLAY = "_(sort|sort_desc|col|nocol|facet_(date|array)|shape|labels|trace)"
_IGNORED = re.compile(f"{_TRACKING}|{_TABLE_DISPLAY}")
# A column has at most one filter from each group: a new one replaces the old one.
_EXCLUSIVE_OPERATORS = (("__gt", "__gte"), ("__lt", "__lte"), ("__exact", ""), ("__date",))


@dataclass(frozen=True)
class Parameters:
    pairs: tuple[tuple[str, str], ...] = ()

    @classmethod
    def from_request(
        cls, request: Any, columns: Iterable[str], fields: Iterable[tuple[str, str]] = ()
    ) -> Parameters:
        """Merge the query string and form `fields`, dropping blank and ignored parameters."""
        pairs = [*parse_qsl(request.query_string, keep_blank_values=True), *fields]
        # Datasette's filter form sends a column, an operator and a value as three fields.
        changes = filters_should_redirect(dict(pairs))
        form_names = {name for name, value in changes if value is None}
        parameters = cls.from_pairs((pair for pair in pairs if pair[0] not in form_names), columns)
        for name, value in changes:
            if value is not None:
                parameters = parameters.with_filter(name, value)
        return parameters

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[str, str]], columns: Iterable[str]) -> Parameters:
        """Drop blank and ignored `pairs`. An embedded page's first filters become its `_fixed`."""
        parameters = cls(
            tuple(
                (name, value)
                for name, value in pairs
                if name in columns or not (_is_blank(name, value) or _IGNORED.fullmatch(name))
            )
        )
        if parameters.get("_embed") == "1" and not parameters.get("_fixed"):
            # A blank parameter would be dropped, so `&` stands for no filters.
            fixed = urlencode(parameters.select_row_filters().pairs) or "&"
            return cls((*parameters.pairs, ("_fixed", fixed)))
        return parameters._restore_fixed_filters()

    @cached_property
    def fixed_filters(self) -> Parameters:
        """The filters of the site that embeds the page, which a visitor cannot remove."""
        return Parameters(tuple(parse_qsl(self.get("_fixed") or "", keep_blank_values=True)))

    def _restore_fixed_filters(self) -> Parameters:
        missing = [pair for pair in self.fixed_filters.pairs if pair not in self.pairs]
        return Parameters((*self.pairs, *missing))

    def with_filter(self, name: str, value: str) -> Parameters:
        """Add a column filter, in place of any that it contradicts or repeats."""
        kept = self.without(*_list_replaced_filters(name)).pairs
        pairs = (*(pair for pair in kept if pair != (name, value)), (name, value))
        return Parameters(pairs)._restore_fixed_filters()

    def get(self, name: str) -> str | None:
        return dict(self.pairs).get(name)

    def get_all(self, name: str) -> list[str]:
        return [value for pair_name, value in self.pairs if pair_name == name]

    def parse_options(self) -> Options:
        values = {
            name: self.get_all(f"_{name}") if option.is_repeatable else self.get(f"_{name}")
            for name, option in OPTIONS.items()
        }
        return parse_options(values, "_")

    def parse_count(self, name: str, default: int) -> int:
        text = self.get(name)
        if text is not None and not re.fullmatch(r"[0-9]{1,12}", text):
            raise ColorhistError(
                f"{name} must be a whole number, 0 or more, not {format_value(text)}"
            )
        return default if text is None else int(text)

    def without(self, *names: str) -> Parameters:
        return Parameters(tuple(pair for pair in self.pairs if pair[0] not in names))

    def with_values(self, **values: object) -> Parameters:
        """Set `values` and return to the first page. A value of None removes its name."""
        added = ((name, str(value)) for name, value in values.items() if value is not None)
        return Parameters((*added, *self.without("_next", *values).pairs))

    def toggle_pair(self, name: str, value: str) -> Parameters:
        """Remove the pair if present, or else add it, and return to the first page."""
        pairs = self.without("_next").pairs
        others = tuple(pair for pair in pairs if pair != (name, value))
        return Parameters(others if others != pairs else (*pairs, (name, value)))

    def select_filters(self) -> Parameters:
        """Keep the parameters that determine the candidate rows."""
        return self.without(*NOT_FILTERS)

    def select_row_filters(self) -> Parameters:
        """Keep the per-row filters, which excludes grouping and copy folding."""
        return self.select_filters().without("_group", "_fold_copies")

    def without_query(self) -> Parameters:
        """Drop the query and its ranking options. Filters, group and page size remain."""
        return self.without(*QUERY, *RANKING, "_order", "_next")

    def without_target(self, kind: str | None = "picture") -> Parameters:
        """Drop the query. Its ranking options remain if the next query's `kind` is the same."""
        # The options that a text can take depend on its words.
        if kind != self.kind or kind == "text":
            return self.without_query()
        # The scores of a region are on another scale, so `_min_score` is dropped too.
        region_options = (*REGION, "_min_score") if any(map(self.get, REGION)) else ()
        return self.without(*QUERY, *region_options, "_order", "_next")

    @property
    def kind(self) -> str | None:
        """The kind of the query: `picture`, `text`, `colors` or `sketch`."""
        return next((kind for name, kind in KINDS.items() if self.get(name)), None)

    def build_url(self, path: str) -> str:
        return with_query(path, self.pairs)


def _list_replaced_filters(name: str) -> list[str]:
    column, separator, operator = name.rpartition("__")
    suffixes = next((group for group in _EXCLUSIVE_OPERATORS if separator + operator in group), ())
    return [column + suffix for suffix in suffixes]


def _is_blank(name: str, value: str) -> bool:
    if re.fullmatch("_search(_.+)?", name):
        # Empty quotes become an empty full-text query, which SQLite rejects.
        return not value.replace('"', "").strip()
    return name in (*PLUGIN_PARAMETERS, "_where") and not value.strip()
