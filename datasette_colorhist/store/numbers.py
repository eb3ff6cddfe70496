"""Numbers and years in a user's columns, where a CSV import may have left them as text."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ..errors import ColorhistError
from .keys import parse_number
from .sql import Connection, fetch_column

_SAMPLED_CELLS = 200
# Any three capitals would also take in article numbers, such as `SKU 120`.
_CURRENCY_NAMES = (
    "AED ARS AUD BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR ISK JPY KES "
    "KRW MXN MYR NGN NOK NZD PEN PHP PKR PLN RON RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR "
    "Fr Ft Kč kr lei RM Rp Rs TL zł 円 元"
)
# U+20A0 to U+20C0 are Unicode's currency signs, such as the euro's.
_CURRENCY = rf"[A-Z]{{0,2}}[$£¥￥฿\u20a0-\u20c0]|(?:{_CURRENCY_NAMES.replace(' ', '|')})\.?"
_AMOUNT = re.compile(
    rf"(?P<sign>[-+]?)(?P<before>{_CURRENCY})?(?P<digits>-?[\d.,]*\d(?:[eE][-+]?\d+)?)"
    rf"(?:[.,][-\u2013]+)?(?P<after>(?:{_CURRENCY}){{1,2}})?"
)
_SPACING = re.compile(r"(?<!\d)\s|\s(?!\d)|(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_THOUSANDS_OR_DECIMALS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
# How digits are written, by their decimal mark. India groups them in twos above a thousand.
_NOTATIONS = {
    ".": re.compile(r"-?([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d*)(\.\d+)?([eE][-+]?\d+)?"),
    ",": re.compile(r"-?([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?"),
}
_MAX_AMOUNT_LENGTH = 60

PERIOD_YEARS = {"year": 1, "decade": 10, "century": 100}
MIN_YEAR, MAX_YEAR = -100_000, 2200
_MAX_DATE_LENGTH = 200
_ERA = r"(?:b\.?\s?c(?:\.?\s?e)?|a\.?\s?d|c\.?\s?e)\b"
_RANGE = r"\s?(?:[-\u2013\u2014/]|to|or)\s?(?:(?:ca?\.|early|mid|late)[- ]?)?"
_ORDINAL = r"(?:st|nd|rd|th)"
_DIGITS = r"(?:\d{1,3},\d{3}|\d{1,6})"
# The first alternative that matches at the earliest position wins. A year is never part of a
# longer code or amount, such as `INV-1650`, `1975.1.123` or `$1650`.
_YEAR = re.compile(
    rf"""(?:(?<![\w$£¥€\#])(?<![a-z]-)(?<!\d[.,])|(?<=\bc)|(?<=\bca)|(?<=mid-)|(?<=pre-)|(?<=post-))
    (?: (?P<ordinal>[1-9]\d?){_ORDINAL}
        (?=(?:{_RANGE}\d\d?{_ORDINAL})?[- ](?:(?P<millennium>mill)|cent|c\b))
      | (?P<compact>\d{{4}})(?:0[1-9]|1[0-2])[0-3]\d(?!\d)
      | (?:\d\d?[.]){{2}}(?P<dotted>\d{{4}})(?!\d)
      | (?P<era>{_DIGITS})(?=s?(?:{_RANGE}{_DIGITS}s?)?[ ]?{_ERA})
      | (?:a[.]?[ ]?d[.]?[ ]?|(?:ca?[.]|circa)[ ]?(?=\d{{3}})|^(?=\d{{3}}(?:s|{_RANGE}\d+$)))
        (?P<early>\d{{1,4}})(?![.,]?\d)
      | (?P<year>[01]\d{{3}}|2[01]\d\d)(?=[.]\d\d[.]\d\d(?!\d)|s?(?![^\W_]|[.,]\d))
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_FIRST_ERA = re.compile(rf"(?<![a-z]){_ERA}", re.IGNORECASE)


class _Amount(NamedTuple):
    digits: str
    is_money: bool

    def list_marks(self) -> list[str]:
        """Return the decimal marks with which these digits make a number."""
        return [mark for mark, notation in _NOTATIONS.items() if notation.fullmatch(self.digits)]

    def is_ambiguous(self) -> bool:
        """Return True for `1,299` and `1.299 €`. `1.299` and `$1,299` are read as English."""
        is_english = ("," in self.digits) == self.is_money
        return bool(_THOUSANDS_OR_DECIMALS.fullmatch(self.digits)) and not is_english


def parse_cell_number(cell: object, mark: object = "") -> int | float | None:
    """Implement `colorhist_number`: the number in a cell such as `$1,299.50` or `49,99`.

    Other text gives None, and so does a code such as `007`, which is not the number 7. `mark` is
    the column's decimal mark, for a cell that could be read in two ways.
    """
    if not isinstance(cell, str):
        return cell if isinstance(cell, int | float) else None
    amount = _parse_amount(cell)
    if amount is None or not (marks := amount.list_marks()):
        return None
    if mark not in marks and amount.is_ambiguous():
        raise ColorhistError(
            f"the cell {cell!r} could be in thousands or have decimals: "
            "store that column as numbers"
        )
    decimal, thousands = ",." if (mark if mark in marks else marks[0]) == "," else ".,"
    plain = amount.digits.replace(thousands, "").replace(decimal, ".")
    return parse_number(re.sub(r"^(-?)\.", r"\g<1>0.", plain))


def parse_year(value: object) -> int | None:
    """Implement `colorhist_year`: the first year that `value` names, or None.

    A range, decade or century gives its first year, and a year BC is negative. So `ca. 1485-95`
    is 1485, `17th century` is 1600 and `500 BC` is -500.
    """
    year: float | None = value if isinstance(value, int | float) else None
    if isinstance(value, str):
        text = " ".join(value[:_MAX_DATE_LENGTH].split())
        is_integer = re.fullmatch(r"-?[1-9]\d{0,5}(\.0)?", text)
        year = float(text) if is_integer else _find_year(text)
    return int(year // 1) if year is not None and MIN_YEAR <= year <= MAX_YEAR else None


@lru_cache(maxsize=16_384)
def _find_year(text: str) -> int | None:
    if not (match := _YEAR.search(text)):
        return None
    # In `100 BC-AD 50` and in `5th-4th century BC`, the next era is that of the first number.
    era = _FIRST_ERA.search(text, match.start())
    is_bc = bool(era and era[0][0] in "bB")
    if match["ordinal"]:
        ordinal, span = int(match["ordinal"]), 1000 if match["millennium"] else 100
        return -ordinal * span if is_bc else (ordinal - 1) * span
    year = int(match[match.lastgroup or 0].replace(",", ""))
    return -year if is_bc else year


def detect_decimal_mark(cells: Iterable[object]) -> str:
    """Return the decimal mark that `cells` use, or an empty string if they are ambiguous."""
    amounts = list(filter(None, (_parse_amount(cell) for cell in cells if isinstance(cell, str))))
    unambiguous_marks = {marks[0] for amount in amounts if len(marks := amount.list_marks()) == 1}
    if not unambiguous_marks and any(amount.digits.isdigit() for amount in amounts):
        # Beside whole numbers, a mark that always has three digits after it separates thousands.
        return "," if any("." in amount.digits and amount.is_money for amount in amounts) else "."
    return unambiguous_marks.pop() if len(unambiguous_marks) == 1 else ""


def sample_cells(conn: Connection, table: str, column: str) -> list[int | float | str]:
    """Return the first cells of `column` that are neither empty nor blobs."""
    return fetch_column(
        conn,
        t"select {column:name} from {table:table} "
        t"where typeof({column:name}) != 'blob' and {column:name} != '' limit {_SAMPLED_CELLS}",
    )


def _parse_amount(cell: str) -> _Amount | None:
    if len(text := cell.strip()) > _MAX_AMOUNT_LENGTH:
        return None
    match = _AMOUNT.fullmatch(_SPACING.sub("", text).replace("\N{MINUS SIGN}", "-"))
    return match and _Amount(
        match["sign"].strip("+") + match["digits"], bool(match["before"] or match["after"])
    )
