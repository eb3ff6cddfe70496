"""Column filters that compare numbers as numbers, and dates as dates.

Datasette binds most values as text. Against a view's computed column, or prices that a CSV import
left as text, its filters then silently keep the wrong rows.
"""

import json
import re
from collections.abc import Callable, Sequence
from string.templatelib import Template
from typing import Any, NamedTuple

from ...errors import ColorhistError, format_value
from ...store.numbers import PERIOD_YEARS, detect_decimal_mark, parse_cell_number, parse_year
from ...store.sql import join_sql, splice_sql

_ORDERINGS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_EQUALITIES = {"exact": "in", "in": "in", "not": "not in", "notin": "not in"}
COMPARISONS = {*_ORDERINGS, *_EQUALITIES, *PERIOD_YEARS, "date"}

# ISO 8601 to any precision from a month. EXIF and some exports have other separators.
_ISO_DATE = re.compile(
    r"\d{4}[-:/](0[1-9]|1[0-2])([-:/](0[1-9]|[12]\d|3[01])([T ]\d\d[-+ :.\dZ]*)?)?", re.ASCII
)
_MONTH_GLOB = "[0-9][0-9][0-9][0-9][-:/][01][0-9]"
# The order of its day and month is unknown.
_LOCAL_DATE = re.compile(r"\d\d?[-./]\d\d?[-./]\d\d(\d\d)?\b")
_MAX_COMPARED_YEAR = 9999


class Comparison(NamedTuple):
    condition: Template
    # True for a row whose cell is not blank, and is not of the type that `condition` compares.
    is_unreadable: Template | None = None


def build_comparison(
    column: str, operator: str, text: str, cells: Sequence[Any]
) -> Comparison | None:
    """Return None if Datasette's own filter is correct. `cells` is a sample of the column."""
    if operator in _EQUALITIES:
        return _build_equality(column, operator, text, cells)
    if operator in PERIOD_YEARS:
        return _build_period(column, operator, text.strip())
    if operator != "date":
        return _build_ordering(column, _ORDERINGS[operator], text.strip(), cells)
    if not (_ISO_DATE.fullmatch(text) and re.fullmatch(r"\d+-\d+-\d+", text)):
        raise ColorhistError(f"write the date {format_value(text)} as year-month-day: 2024-06-01")
    return None


def _build_ordering(column: str, sign: str, text: str, cells: Sequence[Any]) -> Comparison | None:
    """Compare cells as the type of `text`: a number, an ISO date, or else text."""
    if not text:
        raise ColorhistError(f"the filter {column} {sign} needs a value")
    name, operator = t"{column:name}", splice_sql(sign)
    numeric_cells = [cell for cell in cells if re.search(r"\d", str(cell))]
    has_dates = _is_majority(_is_date, numeric_cells)
    has_numbers = any(map(_is_number, cells))
    if _ISO_DATE.fullmatch(text):
        if numeric_cells and not any(_ISO_DATE.match(str(cell)) for cell in numeric_cells):
            hint = "use a year, such as 2024" if has_dates else "store dates as 2024-06-01"
            raise _build_type_error(column, numeric_cells[0], "a date", hint)
        operand = _build_date_sql(name, len(text))
        value = re.sub("[:/]", "-", text[:10]) + text[10:].replace("T", " ")
        return Comparison(t"{operand} {operator} {value}", _build_unreadable_sql(name, operand))
    if (number := _parse_plain_number(text)) is not None:
        if has_dates and not has_numbers and number > _MAX_COMPARED_YEAR:
            raise _build_value_error(column, text, is_date=True)
        if numeric_cells and not (has_dates or has_numbers):
            hint = "store that column as numbers"
            raise _build_type_error(column, numeric_cells[0], "a number", hint)
        operand = t"colorhist_number({name}, {detect_decimal_mark(cells)})"
        if has_dates:
            operand = _build_year_sql(name, t"coalesce(colorhist_year({name}), {operand})")
        test = t"{operator} {number}"
        # SQLite sorts numbers before text, so this form can still use an index on the column.
        return Comparison(
            t"({name} < '' and {name} {test} or {name} >= '' and {operand} {test})",
            t"{name} > '' and {operand} is null",
        )
    # A zero-padded code sorts correctly as text.
    if re.search(r"\d", text) and not text.isdigit():
        if has_dates or _LOCAL_DATE.match(text):
            raise _build_value_error(column, text, is_date=True)
        cells = numeric_cells
    if _is_majority(_is_number, cells) or _is_majority(_ISO_DATE.fullmatch, [*map(str, cells)]):
        raise _build_value_error(column, text, is_date=has_dates)
    return None


def _build_period(column: str, period: str, text: str) -> Comparison:
    if not re.fullmatch(r"-?[0-9]{1,6}", text):
        raise ColorhistError(
            f"{column}__{period} takes the first year of the {period}, such as 1600, "
            f"not {format_value(text)}"
        )
    name, first_year = t"{column:name}", int(text)
    year = _build_year_sql(name, t"colorhist_year({name})")
    return Comparison(
        t"{year} between {first_year} and {first_year + PERIOD_YEARS[period] - 1}",
        _build_unreadable_sql(name, year),
    )


def _build_equality(
    column: str, operator: str, text: str, cells: Sequence[Any]
) -> Comparison | None:
    texts = _parse_list(text) if operator in ("in", "notin") else [text]
    numbers = list(map(_parse_plain_number, texts))
    has_text = any(isinstance(cell, str) for cell in cells)
    # A column of numbers may also have words, such as the size XL among 8, 10 and 12.
    if not _is_majority(_is_number, cells) or (has_text and None in numbers):
        return None
    if None in numbers:
        raise _build_value_error(column, texts[numbers.index(None)], is_date=False)
    operand = t"{column:name}"
    if has_text:
        operand = t"coalesce(colorhist_number({operand}, {detect_decimal_mark(cells)}), {operand})"
    return Comparison(t"{operand} {splice_sql(_EQUALITIES[operator])} ({join_sql(numbers)})")


def _build_year_sql(name: Template, fallback: Template) -> Template:
    """Read the year of a timestamp in SQL, which saves a Python call for each row."""
    pattern = "[12][0-9][0-9][0-9][-:][01][0-9][-:][0-3][0-9]*"
    return t"iif({name} glob {pattern} and {name} < '2200-', 0 + substr({name}, 1, 4), {fallback})"


def _build_date_sql(name: Template, length: int) -> Template:
    """Return the first `length` characters of the cell as `2024-06-01 10:00`, or else null."""
    day = t"replace(replace(substr({name}, 1, 10), ':', '-'), '/', '-')"
    date = t"substr({day} || replace(substr({name}, 11), 'T', ' '), 1, {length})"
    return t"iif({name} glob {_MONTH_GLOB} or {name} glob {_MONTH_GLOB + '[-:/]*'}, {date}, null)"


def _build_unreadable_sql(name: Template, operand: Template) -> Template:
    return t"{name} != '' and {operand} is null"


def _build_type_error(column: str, cell: Any, value_type: str, hint: str) -> ColorhistError:
    return ColorhistError(
        f"{column} holds values such as {format_value(cell)}, which cannot be compared with "
        f"{value_type}: {hint}"
    )


def _build_value_error(column: str, text: str, *, is_date: bool) -> ColorhistError:
    form = (
        "a year, such as 1890 or -500, or a date as year-month-day, such as 2024-06-01"
        if is_date
        else "digits with a decimal point, such as 49.99"
    )
    return ColorhistError(f"{column} cannot be compared with {format_value(text)}: write {form}")


def _parse_list(text: str) -> list[str]:
    values = json.loads(text) if text.startswith("[") else text.split(",")
    return [str(value).strip() for value in values]


def _parse_plain_number(text: str) -> int | float | None:
    """Return None for a formatted number such as `$50` or `49,99`, which is ambiguous."""
    return parse_cell_number(text) if re.fullmatch(r"[-+.0-9eE]+", text.strip()) else None


def _is_number(cell: Any) -> bool:
    return parse_cell_number(cell, ".") is not None


def _is_date(cell: Any) -> bool:
    """Return True if `cell` names a year. A number must have four digits, or be negative."""
    if _is_number(cell) and not re.fullmatch(r"(-\d+|\d{4})(\.0)?", str(cell).strip()):
        return False
    return parse_year(cell) is not None


def _is_majority(test: Callable[[Any], object], cells: Sequence[Any]) -> bool:
    return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)
