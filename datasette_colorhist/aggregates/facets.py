"""Count the rows that pass a search's filters, by colour or by a column."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ColorhistError
from ..indexes.segments import Mask, resize_mask
from ..search.filters import build_option_mask, fold_copies
from ..search.query import Query
from ..search.tags import NAME_COLUMNS, get_name_table
from ..store.scope import Scope, is_blank

Facet = list[dict[str, Any]]


def build_filter_mask(scope: Scope, query: Query) -> Mask:
    """Return a mask by serial of the current rows that pass the filters of `query`."""
    in_scope = scope.get_mask()
    allowed = build_option_mask(scope.store, query.options, query)
    return in_scope if allowed is None else in_scope & resize_mask(allowed, len(in_scope))


def fold_rows(scope: Scope, mask: Mask, codes: NDArray[Any] | None = None) -> Mask:
    return fold_copies(scope, mask, codes)[0]


def compute_color_facet(scope: Scope, mask: Mask, column: str, *, fold: bool = False) -> Facet:
    """Return `{"value", "count"}` for each `main_color` or `color_name`, by descending count.

    With `fold`, a count is the number of results that the value gives under `fold_copies`.
    """
    if column not in NAME_COLUMNS:
        raise ColorhistError(f"a colour facet is {' or '.join(NAME_COLUMNS)}, not {column[:60]!r}")
    values, codes = get_name_table(scope.store).factorize_column(column)
    return _count_values(values, codes, fold_rows(scope, mask, codes) if fold else mask)


def compute_column_facet(
    scope: Scope, mask: Mask, column: str, size: int, *, fold: bool = False
) -> Facet:
    """Return the `size` most frequent values of `column`, which may be a parent's."""
    values, codes = scope.factorize_column(column)
    return _count_values(values, codes, fold_rows(scope, mask, codes) if fold else mask, size)


def count_groups(scope: Scope, mask: Mask) -> int | None:
    """Return the number of results under `scope.group`. Each row with a blank value is one."""
    if scope.group is None:
        return None
    values, codes = scope.factorize_groups()
    sizes = count_codes(codes, mask, len(values) + 1)
    is_ungrouped = scope.cache.get_or_compute(
        ("blank values", scope.group), lambda: np.array([*map(is_blank, values), True])
    )
    return int(np.count_nonzero(sizes[~is_ungrouped]) + sizes[is_ungrouped].sum())


def count_codes(codes: NDArray[Any], mask: Mask, min_length: int = 0) -> NDArray[np.intp]:
    """Return the number of rows in `mask` with each code, padded to `min_length`."""
    # `compress` is several times as quick as indexing by a mask.
    return np.bincount(codes.compress(mask[: len(codes)]), minlength=min_length)


def _count_values(values: Any, codes: NDArray[Any], mask: Mask, size: int | None = None) -> Facet:
    """`codes` index into `values`. The code `len(values)` stands for null."""
    counts = count_codes(codes, mask, len(values))[: len(values)]
    order = np.argsort(-counts, kind="stable")[:size].tolist()
    return [{"value": values[code], "count": int(counts[code])} for code in order if counts[code]]
