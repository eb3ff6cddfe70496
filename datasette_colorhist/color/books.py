"""Colour books: the user's own names for exact colours, and the books that colour text may use."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ColorhistError, NotFoundError, format_value
from .notation import ColorValue, parse_value
from .perception import compute_ciede2000, compute_shade_similarity
from .spaces import Colors, Floats, Rgb
from .vocabulary import is_reserved_name

# Accents, and the punctuation that people leave out of a name. A decimal point is kept.
_IGNORED_CHARACTERS = re.compile(
    r"""[\u0300-\u036f _'\u2018\u2019"“”()\[\]{}®!?-]|(?<![0-9])\.|\.(?![0-9])"""
)
# CIEDE2000 is at least the difference in L* divided by this.
_MAX_LIGHTNESS_SCALE = 1.75
# Roughly how much it counts the squared differences in L*, a* and b*.
_AXIS_WEIGHTS = np.array([1, 0.25, 0.25])
# Colours times chips per batch, which bounds the size of the working arrays.
_BATCH_PAIRS = 2**16


@dataclass(frozen=True)
class Chip:
    """One named colour of a book. As a term of colour text, it is a shade."""

    book: str
    name: str
    # As stored: a hex code, or a function such as `lab-d65(50 40 -20)`.
    color: str
    # `name`, after `book` if it would otherwise mean another colour.
    label: str
    is_shade = True

    @cached_property
    def value(self) -> ColorValue:
        if value := parse_value(self.color):
            return value
        raise ColorhistError(
            f"{format_value(self.name)} has the invalid colour {format_value(self.color)} in the "
            f"book {format_value(self.book)}: import the book again"
        )

    @property
    def rgb(self) -> Rgb:
        return self.value.rgb

    def compute_membership(self, colors: Colors) -> Floats:
        return compute_shade_similarity(self.rgb, colors)


@dataclass(eq=False)
class Book:
    # In the order of the imported file.
    chips: list[Chip] = field(default_factory=list)

    @cached_property
    def lab(self) -> Floats:
        return np.stack([chip.value.lab for chip in self.chips], axis=1)

    def find_nearest_chips(self, lab: Floats) -> tuple[NDArray[np.intp], Floats]:
        """Return the index in `chips` of each colour's nearest chip, and their CIEDE2000.

        `lab` is CIELAB under D65, as `Colors.lab` gives it, of shape (3, n). Of equally near
        chips, the first is chosen.
        """
        indexes, differences = np.zeros(lab.shape[1], np.intp), np.zeros(lab.shape[1])
        batch_size = max(1, _BATCH_PAIRS // len(self.chips))
        for start in range(0, lab.shape[1], batch_size):
            batch = slice(start, start + batch_size)
            table = self._compute_differences(lab[:, batch])
            indexes[batch], differences[batch] = table.argmin(axis=1), table.min(axis=1)
        return indexes, differences

    def _compute_differences(self, lab: Floats) -> Floats:
        """Return CIEDE2000, shape (colours, chips), or infinity where a chip cannot be nearest."""
        steps = lab[:, :, None] - self.lab[:, None]
        # Any chip bounds the least difference, and one that is near in CIELAB does so tightly.
        guesses = np.einsum("ijk,ijk,i->jk", steps, steps, _AXIS_WEIGHTS).argmin(axis=1)
        bounds = _MAX_LIGHTNESS_SCALE * compute_ciede2000(lab, self.lab[:, guesses])
        rows, columns = np.nonzero(abs(steps[0]) <= bounds[:, None])
        table = np.full(steps.shape[1:], np.inf)
        table[rows, columns] = compute_ciede2000(lab[:, rows], self.lab[:, columns])
        return table


class Books(Book):
    """All the books of one database as one, from `rows` of (book, name, color).

    A name that several books have means the chip of the first in alphabetical order.
    """

    def __init__(self, rows: Iterable[Iterable[str]] = (), *, is_suggested: bool = True) -> None:
        super().__init__()
        # Whether an error message may suggest these names.
        self.is_suggested = is_suggested
        self._books: dict[str, Book] = {}
        self._chips_by_key: dict[str, Chip] = {}
        for book, name, color in sorted(map(tuple, rows), key=lambda row: row[0].casefold()):
            book_key, key = make_name_key(book), make_name_key(name)
            is_shadowed = key in self._chips_by_key or is_reserved_name(key)
            chip = Chip(book, name, color, f"{book} {name}" if is_shadowed else name)
            self.chips.append(chip)
            self._books.setdefault(book_key, Book()).chips.append(chip)
            for spelling in (key, book_key + key):
                if spelling and not is_reserved_name(spelling):
                    self._chips_by_key.setdefault(spelling, chip)

    def find_chip(self, name: str) -> Chip | None:
        """Return the chip called `name`, which may begin with the name of its book."""
        return self._chips_by_key.get(make_name_key(name)) if self.chips else None

    def get_book(self, name: str) -> Book:
        if book := self._books.get(make_name_key(name)):
            return book
        raise NotFoundError(
            f"there is no colour book {format_value(name)}: load it with "
            "`datasette colorhist import-colors`"
        )


NO_BOOKS = Books()
_active_books: ContextVar[Books] = ContextVar("active_books", default=NO_BOOKS)


def get_active_books() -> Books:
    return _active_books.get()


def activate_books(books: Books) -> AbstractContextManager[Any]:
    """Return a context in which colour text may use the names of `books`."""
    return _active_books.set(books)


def cache_by_books[**P, T](function: Callable[P, T], max_size: int) -> Callable[P, T]:
    """Like `lru_cache`, for a `function` of colour text, whose meaning depends on the books."""

    @lru_cache(max_size)
    def call_cached(_: Books, *args: Hashable) -> T:
        return function(*args)  # type: ignore[call-arg, arg-type]

    return lambda *args: call_cached(get_active_books(), *args)  # type: ignore[return-value]


@lru_cache(maxsize=4096)
def make_name_key(name: str) -> str:
    """Return `name` without the case, accents, spaces and punctuation in which spellings differ."""
    letters = unicodedata.normalize("NFKD", name.replace("™", "")).casefold()
    return _IGNORED_CHARACTERS.sub("", letters).replace("&", "and").replace("grey", "gray")
