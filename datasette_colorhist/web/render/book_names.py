"""The names from colour books that the search page suggests."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ...color.books import Chip, get_active_books
from ...color.spaces import Colors
from ...color.terms import parse_rgb
from ...errors import ColorhistError

# Each is an <option> of the page, so this bounds its size.
_MAX_COMPLETIONS = 3_000


class BookNames(NamedTuple):
    # For the `<datalist>` of a text field.
    completions: list[str]
    # The label and hex digits of the chips that are nearest to the table's typical shades.
    examples: list[tuple[str, str]]


def suggest_book_names(shades: Sequence[dict[str, Any]]) -> BookNames:
    """`shades` are entries of the column `palette`."""
    books = get_active_books()
    nearest: list[Chip] = []
    # An invalid colour is reported when its name is used.
    with suppress(ColorhistError):
        if books.chips and shades:
            lab = Colors(np.array([parse_rgb(shade["hex"]) for shade in shades], np.uint8).T).lab
            nearest = [books.chips[index] for index in books.find_nearest_chips(lab)[0]]
    return BookNames(
        [chip.label for chip in books.chips[:_MAX_COMPLETIONS]],
        [(chip.label, bytes(chip.rgb).hex()) for chip in dict.fromkeys(nearest)],
    )
