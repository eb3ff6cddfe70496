"""Group a table's rows by a column: by value, or by year, decade or century."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..indexes.segments import Mask
from ..store.numbers import PERIOD_YEARS, parse_year
from ..store.scope import Scope, is_blank
from .facets import count_codes
from .overview import Serials, split_by_code

# The values of `_bin`.
BINS = ("none", *PERIOD_YEARS)
_DATE_COLUMN_NAMES = ("year", "date")
_ISO_DATE = re.compile(r"\d{4}-[01]\d-[0-3]\d([T ]\d\d:\d\d[\d:.Z+ -]*)?", re.ASCII)

# A column is worth grouping by if its groups have at least this many rows on average.
_MIN_ROWS_PER_GROUP = 1.5
_MAX_GROUP_NAME_LENGTH = 100
# The columns that people most want to compare, best first.
_PREFERRED_NAMES = (
    "department",
    "categor",
    "folder",
    "album",
    "year",
    "taken",
    "date",
    "collection",
)


@dataclass(frozen=True)
class Group:
    # A cell's value, None for the rows that have none, or the first year of a period.
    value: Any
    serials: Serials


@dataclass(frozen=True)
class Grouping:
    groups: list[Group]
    # True if smaller groups were omitted.
    is_truncated: bool = False
    # The rows that are in no period, because their cell has no year.
    no_year_count: int = 0


def group_rows(scope: Scope, mask: Mask, column: str, bin_name: str, max_groups: int) -> Grouping:
    """Return the `max_groups` largest groups: values by descending size, periods by date."""
    values, codes = scope.factorize_column(column)
    if bin_name == "none":
        return _select_largest([*values, None], codes, mask, max_groups)
    length = PERIOD_YEARS[bin_name]
    years, has_year = _get_years(scope, column)
    starts, period_codes = np.unique(years // length * length, return_inverse=True)
    dated = mask[: len(codes)] & has_year[codes][: len(mask)]
    largest = _select_largest(starts.tolist(), period_codes[codes], dated, max_groups)
    return Grouping(
        sorted(largest.groups, key=lambda group: group.value),
        largest.is_truncated,
        int(mask.sum() - dated.sum()),
    )


def has_years(scope: Scope, column: str) -> bool:
    return bool(_get_years(scope, column)[1].any())


def choose_bin(scope: Scope, mask: Mask, column: str, max_groups: int) -> str:
    """Return the shortest period with at most `max_groups` groups, or `none` if not for dates."""
    values, codes = scope.factorize_column(column)
    if not scope.cache.get_or_compute(("is date", column), lambda: _is_date_column(column, values)):
        return "none"
    years, has_year = _get_years(scope, column)
    used = years[has_year & (count_codes(codes, mask, len(years)) > 0)]
    fitting = (
        name
        for name, length in PERIOD_YEARS.items()
        if len(np.unique(used // length)) <= max_groups
    )
    return next(fitting, "century")


def suggest_group_columns(rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> list[str]:
    """Return the `columns` that divide the sample `rows` into useful groups, best first."""

    def is_groupable(column: str) -> bool:
        cells = [row[column] for row in rows if not is_blank(row.get(column))]
        if _is_date_column(column, cells):
            return len(set(map(parse_year, cells)) - {None}) > 1
        are_names = all(
            isinstance(cell, str) and len(cell) <= _MAX_GROUP_NAME_LENGTH for cell in cells
        )
        return are_names and 1 < len(set(cells)) <= len(cells) / _MIN_ROWS_PER_GROUP

    def get_priority(column: str) -> int:
        matches = (index for index, name in enumerate(_PREFERRED_NAMES) if name in column.lower())
        return next(matches, len(_PREFERRED_NAMES))

    return sorted(filter(is_groupable, columns), key=get_priority)


def _select_largest(
    values: list[Any], codes: NDArray[Any], mask: Mask, max_groups: int
) -> Grouping:
    """`codes` is by serial, and indexes into `values`."""
    counts = count_codes(codes, mask)
    used = counts.nonzero()[0]
    largest = used[np.argsort(-counts[used], kind="stable")[:max_groups]].tolist()
    members = split_by_code(codes, mask, largest)
    groups = [Group(values[code], serials) for code, serials in zip(largest, members, strict=True)]
    return Grouping(groups, len(used) > max_groups)


def _is_date_column(column: str, cells: Sequence[Any]) -> bool:
    """Return True if `column` has a year, and is named as a date or holds only ISO dates."""
    is_named = column.rpartition(".")[2].lower() in _DATE_COLUMN_NAMES
    return (
        is_named or all(is_blank(cell) or _ISO_DATE.fullmatch(str(cell)) for cell in cells)
    ) and any(parse_year(cell) is not None for cell in cells)


def _get_years(scope: Scope, column: str) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """For each code of `factorize_column`, return its year or 0, and whether it has one."""

    def parse_years() -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        years = [*map(parse_year, scope.factorize_column(column)[0]), None]
        return (
            np.array([year or 0 for year in years], np.int64),
            np.array([year is not None for year in years]),
        )

    return scope.cache.get_or_compute(("years", column), parse_years)
