"""Give each row the names that `--color-column` and `--color-book` call for. No image is read."""

import json
import zlib
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from ..color.books import Book
from ..color.spaces import Colors, Rgb
from ..color.terms import parse_rgb
from ..descriptors.labels import classify_label, normalize_label
from ..store.books import read_books
from ..store.store import Store
from ..store.tags import Names, RowTags, iter_stale_tags, write_tags


def update_names(store: Store) -> None:
    settings, books = store.record.settings, read_books(store.conn)
    book = books.get_book(settings.color_book) if settings.color_book else None
    # A label may name a chip of any book.
    sources = [book.chips if book else [], books.chips if settings.color_column else []]
    checksum = zlib.crc32(repr(sources).encode()) + 1 if any(sources) else None
    classify = cache(partial(classify_label, books=books))

    def choose_names(label: str | None, default: Names) -> Names:
        text = normalize_label(label or "")
        return (classify(text) or default[0], text) if text else default

    for page in iter_stale_tags(store, checksum):
        defaults = _list_default_names([tags for _, _, tags in page], book)
        write_tags(
            store,
            (
                (serial, tags.assign_names(choose_names(label, default), label, checksum))
                for (serial, label, tags), default in zip(page, defaults, strict=True)
            ),
        )


def _list_default_names(rows: Sequence[RowTags], book: Book | None) -> list[Names]:
    names = [tags.computed_names for tags in rows]
    colors = {i: rgb for i, tags in enumerate(rows) if book and (rgb := _find_main_rgb(tags))}
    if book and colors:
        chips, _ = book.find_nearest_chips(Colors(np.array([*colors.values()], np.uint8).T).lab)
        for index, chip in zip(colors, chips.tolist(), strict=True):
            names[index] = names[index][0], book.chips[chip].name
    return names


def _find_main_rgb(tags: RowTags) -> Rgb | None:
    """Return the palette's largest colour that has the main colour's name, or else its largest."""
    try:
        palette = json.loads(str(tags.cells["palette"]))
        main = (entry for entry in palette if entry["name"] == tags.computed_names[0])
        return parse_rgb(next(main, palette[0])["hex"])
    except ValueError, LookupError, TypeError, AttributeError:
        return None  # The user has edited the palette.
