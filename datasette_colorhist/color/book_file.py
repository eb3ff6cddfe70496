"""Read a colour book from a CSV file, as people and spreadsheets save it."""

import csv
import io
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..errors import ColorhistError, TooLargeError, format_value
from .books import make_name_key
from .notation import parse_value

MAX_CHIPS = 20_000
MAX_FILE_BYTES = 20_000_000
# Together, these fit in `grammar.MAX_NAME_LENGTH`.
MAX_CHIP_NAME_LENGTH = 79
MAX_BOOK_NAME_LENGTH = 40
# The function of colour text for Lab values under each illuminant.
LAB_FUNCTIONS = {"D65": "lab-d65", "D50": "lab"}

_DELIMITERS = ",;\t|"
_MAX_HEADER_INDEX = 50
_MAX_REPORTED_ROWS = 5
# The words of a heading that say what its column holds, once `_IGNORED_WORDS` are removed.
_HEADINGS = {
    **{name: name[0] for name in ("red", "green", "blue", *"rgbla")},
    **dict.fromkeys(("lab", "cielab", "l a b"), "lab"),
    **dict.fromkeys(("rgb", "srgb", "r g b"), "rgb"),
    **dict.fromkeys(("hex", "hexcode", "hexadecimal", "html", "css"), "hex"),
}
_IGNORED_WORDS = re.compile(r"colou?rs?|values?|codes?|cie|star|triplet|d50|d65|[0-9]+")


class _Row(NamedTuple):
    line: int
    cells: list[str]


class _Source(NamedTuple):
    """The columns that hold a colour in one notation: `lab`, `hex` or `rgb`."""

    notation: str
    indexes: tuple[int, ...]


@dataclass(frozen=True)
class BookFile:
    # Each name's colour text, in the file's order.
    colors: dict[str, str]
    # The illuminant of its Lab values, if it has any.
    illuminant: str | None


def read_book_file(
    path: Path, name_column: str | None, illuminant: str | None, encoding: str
) -> BookFile:
    """Return every row of the file at `path`, or raise an error that lists its invalid rows."""
    if illuminant is not None and str(illuminant).upper() not in LAB_FUNCTIONS:
        raise ColorhistError(f"illuminant must be D65 or D50, not {format_value(illuminant)}")
    header, rows = _split_table(_read_text(path, encoding))
    if not rows:
        raise ColorhistError(
            f"{path.name} has no colours: it needs a column of names, and a column headed hex, or "
            "three headed R, G and B or L, a and b"
        )
    if len(rows) > MAX_CHIPS:
        raise TooLargeError(f"{path.name} has {len(rows):,} rows; the limit is {MAX_CHIPS:,}")
    sources = _find_sources(header, rows)
    name_index = _find_name_index(header, rows, sources, name_column)
    illuminant = (illuminant or ("D50" if "d50" in "".join(header).lower() else "D65")).upper()

    chips: dict[str, tuple[str, str, int]] = {}
    errors = []
    for line, cells in rows:
        try:
            name = check_name(cells[name_index], "name", MAX_CHIP_NAME_LENGTH)
            color = _parse_color(cells, sources, LAB_FUNCTIONS[illuminant])
            _, first_color, first_line = chips.setdefault(make_name_key(name), (name, color, line))
            if color != first_color:
                raise ColorhistError(
                    f"{format_value(name)} has another colour on line {first_line}"
                )
        except ColorhistError as error:
            errors.append(f"line {line}: {error}")
    if errors:
        hidden_count = len(errors) - _MAX_REPORTED_ROWS
        more = f"; and {hidden_count:,} more" if hidden_count > 0 else ""
        raise ColorhistError(
            f"nothing was imported. Correct {path.name}, "
            f"{'; '.join(errors[:_MAX_REPORTED_ROWS])}{more}"
        )
    has_lab = any(source.notation == "lab" for source in sources)
    colors = {name: color for name, color, _ in chips.values()}
    return BookFile(colors, illuminant if has_lab else None)


def check_name(text: str, description: str, max_length: int) -> str:
    """Return `text` with single spaces, if colour text can spell it."""
    name = " ".join(text.replace("\u200b", "").split())
    # Emoji and some scripts need the zero-width joiners.
    is_printable = re.sub("[\u200c\u200d]", "", name).isprintable()
    if not (any(map(str.isalnum, name)) and is_printable and len(name) <= max_length):
        raise ColorhistError(
            f"the {description} {format_value(name)} must have a letter or a digit, and at most "
            f"{max_length} printable characters"
        )
    return name


def _read_text(path: Path, encoding: str) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise TooLargeError(f"{path.name} is over the limit of {MAX_FILE_BYTES:,} bytes")
        return path.read_text(encoding).removeprefix("\ufeff")
    except OSError as error:
        raise ColorhistError(f"cannot read {path}: {error.strerror}") from None
    except LookupError:
        raise ColorhistError(f"unknown encoding {format_value(encoding)}") from None
    except UnicodeError:
        raise ColorhistError(
            f"{path.name} is not {encoding} text: save it as CSV UTF-8, or name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16"
        ) from None


def _split_table(text: str) -> tuple[list[str], list[_Row]]:
    """Return the header, and the rows after it with as many cells. Title rows are left out."""
    tables = [_split_rows(text, delimiter) for delimiter in _DELIMITERS]
    for index in range(_MAX_HEADER_INDEX):
        for delimiter, rows in zip(_DELIMITERS, tables, strict=True):
            if index < len(rows) and (header := _infer_header(rows[index].cells)):
                is_heading = header == rows[index].cells
                body = [row for row in rows[index:] if not is_heading or row.cells != header]
                # The rows above a table without a header are data too, unless they have no digit.
                above = [] if is_heading else rows[:index]
                body = [row for row in above if re.search("[0-9#]", "".join(row.cells[1:]))] + body
                return header, [_fit_row(row, len(header), delimiter) for row in body]
    return [], []


def _split_rows(text: str, delimiter: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            rows += [_Row(reader.line_num, cells)] if cells else []
    except csv.Error as error:
        raise ColorhistError(f"line {reader.line_num} is not valid CSV: {error}") from None
    return rows


def _fit_row(row: _Row, width: int, delimiter: str) -> _Row:
    """Pad `row` to `width`. Extra cells are an unquoted last one, such as rgb(1, 2, 3)."""
    cells = row.cells + [""] * (width - len(row.cells))
    return _Row(row.line, [*cells[: width - 1], delimiter.join(cells[width - 1 :])])


def _infer_header(cells: list[str]) -> list[str] | None:
    """Return `cells` if they are a header, or a header for them if they are a name and a colour."""
    if len(cells) > 1 and not any(map(_is_color, cells)):
        sources = _find_headed_sources(cells)
        is_generic = not re.search("[0-9]", "".join(cells)) and "name" in "".join(cells).lower()
        if len(cells) > max((len(s.indexes) for s in sources), default=len(cells)) or is_generic:
            return cells
    if len(cells) == 4 and all(cell.isdecimal() for cell in cells[1:]):
        return ["name", "r", "g", "b"]
    if len(cells) == 2 and any(map(_is_color, cells)):
        return ["name", "hex"] if _is_color(cells[1]) else ["hex", "name"]
    return None


def _is_color(cell: str) -> bool:
    with suppress(ColorhistError):
        return len(cell) > len("rgb") and parse_value(cell) is not None
    return False


def _classify_heading(heading: str) -> str | None:
    spaced = re.sub("(?<=[a-z])(?=[A-Z][a-z])", " ", heading).lower()
    words = [w for w in re.findall("[a-z0-9]+", spaced) if not _IGNORED_WORDS.fullmatch(w)]
    # `RGB hex` is hex, and `Lab L` is L.
    return _HEADINGS.get(" ".join(words)) or next(
        (_HEADINGS[word] for word in words[::-1] if {*words} <= _HEADINGS.keys()), None
    )


def _find_headed_sources(header: list[str]) -> list[_Source]:
    """Return the columns of colours. Lab is first, since it is the most exact."""
    kinds = list(map(_classify_heading, header))
    sources = []
    for notation in ("lab", "hex", "rgb"):
        if notation in kinds:
            sources.append(_Source(notation, (kinds.index(notation),)))
        elif {*notation} <= {*kinds}:
            first, second = map(kinds.index, notation[:2])
            # Lab and RGB both end with a B.
            b_indexes = [index for index, kind in enumerate(kinds) if kind == "b"]
            third = min(b_indexes, key=lambda index: abs(index - second - 1))
            sources.append(_Source(notation, (first, second, third)))
    return sources


def _find_sources(header: list[str], rows: list[_Row]) -> list[_Source]:
    """Without a known heading, use the column with the most colours."""
    if sources := _find_headed_sources(header):
        return sources
    counts = [sum(_is_color(row.cells[i]) for row in rows[:100]) for i in range(len(header))]
    if not any(counts):
        raise ColorhistError(
            f"none of the columns {format_value(header)} has colours: head one hex, or three R, G "
            "and B or L, a and b"
        )
    return [_Source("hex", (counts.index(max(counts)),))]


def _find_name_index(
    header: list[str], rows: list[_Row], sources: list[_Source], name_column: str | None
) -> int:
    if name_column is not None:
        headings = [heading.casefold() for heading in header]
        if str(name_column).casefold() not in headings:
            raise ColorhistError(
                f"there is no column {format_value(name_column)} in {header!r:.200}"
            )
        return headings.index(str(name_column).casefold())

    def rank_column(index: int) -> tuple[bool, ...]:
        has_letters = any(char.isalpha() for row in rows for char in row.cells[index])
        heading = make_name_key(header[index])
        is_about_color = heading.startswith(("color", "colour"))
        return has_letters, heading == "name", "name" in heading, is_about_color

    used = {index for source in sources for index in source.indexes}
    if not (indexes := [index for index in range(len(header)) if index not in used]):
        raise ColorhistError(f"the columns {format_value(header)} include no names")
    return max(indexes, key=rank_column)


def _parse_color(cells: list[str], sources: list[_Source], lab_function: str) -> str:
    """Return the colour text to store: hex, unless that would lose a measured value."""
    for notation, indexes in sources:
        parts = [unicodedata.normalize("NFKC", cells[index]) for index in indexes]
        parts = [part.strip("'=\"").replace("\u2212", "-") for part in parts]
        if not any(parts):
            continue
        text = " ".join(parts)
        if notation == "hex" and re.fullmatch(r"[0-9]{1,5}|[0-9]{7,}|[0-9.,]+E\+[0-9]+", text):
            raise ColorhistError(
                f"{format_value(text)} is not a hex code, and a spreadsheet may have made it a "
                "number: write six digits after a #"
            )
        if notation == "lab" or (notation == "rgb" and not _is_color(text)):
            text = _format_channels(lab_function if notation == "lab" else "rgb", parts)
        if not (value := parse_value(text)):
            raise ColorhistError(f"{format_value(text)} is not a hex, RGB or Lab value")
        return " ".join(text.lower().split()) if value.lab_d65 else f"#{bytes(value.rgb).hex()}"
    raise ColorhistError("the colour is missing")


def _format_channels(function: str, cells: list[str]) -> str:
    """Return `function(x y z)` for three cells, or for one that holds three numbers."""
    if len(cells) == 1:
        # Remove labels and brackets. RGB is also written 190-189-127.
        text = re.sub(r"(?i)\b(?:lab|[lab])\*?[:=]?|[()]", " ", cells[0])
        text = text.replace("-", " ") if re.fullmatch("[0-9]+-[0-9]+-[0-9]+", text) else text
        cells = re.split(r"[,;/]?\s+|[;/]", text.strip())
        cells = cells if len(cells) == 3 else text.split(",")
    if len(cells) != 3 or not all(cells):
        raise ColorhistError(f"{format_value(' '.join(cells))} is not three numbers")
    return f"{function}({' '.join(cell.strip().replace(',', '.') for cell in cells)})"
