"""Apply the search page's "Add filter" form, whose value is typed by a person."""

import json
from typing import Any
from urllib.parse import parse_qsl

from ...errors import ColorhistError
from ...store.scope import Scope
from ...store.store import Store
from .column_filters import ColumnFilter, Pair, takes_value
from .filters import build_conditions
from .parameters import Parameters
from .table import IndexedTable, run_search
lazy from ...compat import filters_should_redirect

_LIST_OPERATORS = {"exact": "in", "not": "notin"}


async def apply_filter_form(
    table: IndexedTable, request: Any, parameters: Parameters
) -> tuple[Parameters, str | None]:
    """Return `parameters` with the form's filters, and the error of the last one if it is refused.

    `parameters` already has them as typed. A refused filter leaves the others as they were.
    """
    pairs = parse_qsl(request.query_string, keep_blank_values=True)
    changes = filters_should_redirect(dict(pairs))
    submitted = [(name, value) for name, value in changes if value is not None]
    if not submitted:
        return parameters, None
    field_names = {name for name, value in changes if value is None}
    pairs = [pair for pair in pairs if pair[0] not in field_names]
    parameters, message = Parameters.from_pairs(pairs, table.columns), None
    for name, value in submitted:
        try:
            pair = await _normalize_filter(table, name, value)
            await build_conditions(table, request, Parameters((pair,)))
            parameters, message = parameters.with_filter(*pair), None
        except ColorhistError as error:
            message = str(error)
    return parameters, message


async def _normalize_filter(table: IndexedTable, name: str, value: str) -> Pair:
    """Trim `value`, and for an equality respell it as the cells that differ only in case do."""
    item, text = ColumnFilter.parse(table, name, value), value.strip()
    if not text and takes_value(item.operator):
        raise ColorhistError(f"type a value for {item.qualified_column}, or choose “is blank”")
    if item.operator not in _LIST_OPERATORS or text.lower() == text.upper():
        return name, text

    def find_spellings(store: Store) -> list[str]:
        cells, _ = Scope(store, cache=table.cache).factorize_column(item.qualified_column)
        folded = text.casefold()
        return [cell for cell in cells if str(cell).strip().casefold() == folded]

    spellings = await run_search(table, find_spellings) or [text]
    if len(spellings) == 1:
        return name, str(spellings[0])
    operator = _LIST_OPERATORS[item.operator]
    return f"{item.qualified_column}__{operator}", json.dumps(spellings, ensure_ascii=False)
