"""The tag columns, which hold words and numbers, in memory for filtering, counting and sorting."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..color.books import get_active_books, make_name_key
from ..color.naming import BASIC_COLORS
from ..descriptors.labels import (
    Label,
    find_builtin_name,
    is_kind_of,
    make_tag_key,
    parse_label,
    parse_tags,
)
from ..descriptors.registry import NAME_COLUMNS as NAME_COLUMNS
from ..descriptors.swatches.tags import COLOR_NAMES
from ..errors import ColorhistError, format_value
from ..indexes.segments import ArrayBuilder, Index, IndexBuilder, Mask, get_index, resize_mask
from ..store.cache import Arrays
from ..store.scope import ResultCache
from ..store.store import Store
from ..store.tags import read_names

_WORD = re.compile(r"[^\W_]+")
_ALTERNATIVES = re.compile(r",\s*(?:or\s+)?|\s+or\s+", re.IGNORECASE)


@dataclass(frozen=True)
class TagBuilder(ArrayBuilder):
    """For a column of numbers."""

    # The table's `tag_version`.
    version: str

    @property
    def cache_name(self) -> str:
        return f"{self.column} 2 {self.version}".strip()

    def unpack(self, cells: Sequence[Any]) -> NDArray[Any]:
        return np.array([cell if isinstance(cell, int | float) else np.nan for cell in cells], "f4")


class NameEntry(NamedTuple):
    main_color: str | None = None
    color_name: str | None = None
    # What the names mean, if the user gave them.
    label: Label | None = None


class _NameSegment(NamedTuple):
    entries: list[NameEntry]
    codes: NDArray[Any]
    cache: ResultCache


@dataclass(frozen=True)
class NameBuilder(IndexBuilder):
    """For both `NAME_COLUMNS`. A row is a code into the segment's distinct cells."""

    version: str

    @property
    def cache_name(self) -> str:
        return f"names 1 {self.version}".strip()

    def read_cells(self, store: Store, after: int, last: int, limit: int) -> list[tuple[int, Any]]:
        return read_names(store, after, last, limit)

    def unpack(self, cells: Sequence[Any]) -> tuple[list[Any], NDArray[np.intp]]:
        codes: dict[Any, int] = {}
        rows = np.array([codes.setdefault(cell, len(codes)) for cell in cells])
        return list(codes), rows

    def build(self, batches: Sequence[Any]) -> Arrays:
        cells, parts = _merge_codes(batches, {})
        text = json.dumps(cells).encode()
        return {"cells": np.frombuffer(text, np.uint8), "codes": np.concatenate(parts)}

    def load(self, arrays: Arrays) -> _NameSegment:
        entries = [_resolve_names(*cells) for cells in json.loads(arrays["cells"].tobytes())]
        return _NameSegment(entries, arrays["codes"], ResultCache())


@dataclass(frozen=True, eq=False)
class NameTable:
    """The names of a table's rows."""

    # The first stands for no row.
    entries: list[NameEntry]
    # By serial, an index into `entries`. A last 0 stands for the rows that ingest adds meanwhile.
    codes: NDArray[Any]
    cache: ResultCache = field(default_factory=ResultCache)

    @cached_property
    def has_labels(self) -> bool:
        return any(entry.label for entry in self.entries)

    def factorize_column(self, column: str) -> tuple[list[str], NDArray[Any]]:
        """Like `Scope.factorize_column`. A name has its most frequent spelling."""

        def compute_codes() -> tuple[list[str], NDArray[Any]]:
            counts, keys = Counter[str](), self._keys[column]
            sizes = np.bincount(self.codes, minlength=len(keys)).tolist()
            for entry, size in zip(self.entries, sizes, strict=True):
                counts[getattr(entry, column) or ""] += size
            spellings = {make_tag_key(name): name for name in COLOR_NAMES}
            spellings |= {
                make_tag_key(name): name for name, _ in counts.most_common()[::-1] if name
            }
            indexes = {key: index for index, key in enumerate(spellings)}
            table = [indexes.get(key, len(indexes)) for key in keys]
            codes = np.array(table, np.min_scalar_type(len(indexes))).take(self.codes[:-1])
            return list(spellings.values()), codes

        return self.cache.get_or_compute(("column", column), compute_codes)

    def split_names(self, texts: Iterable[str]) -> list[str]:
        """Return the names in `texts`, each of which may have alternatives: `red or pink`."""
        names = [
            name
            for text in texts
            for name in ([text] if self._is_known(text) else _ALTERNATIVES.split(text.strip()))
        ]
        for name in names:
            if not self._is_known(name):
                raise ColorhistError(
                    f"no picture is named {format_value(name)}: choose from "
                    f"{', '.join(COLOR_NAMES)}, or use has_color, which takes any colour"
                )
        return names

    def parse_keys(self, texts: Iterable[str]) -> set[str]:
        return set(map(make_tag_key, self.split_names(texts)))

    def match_keys(self, column: str, keys: set[str]) -> NDArray[np.bool_]:
        """Return whether each entry has one of `keys` in `column`."""
        return np.array([key in keys for key in self._keys[column]])

    def match_phrase(self, phrase: str) -> Mask:
        """Return the rows that have the words of `phrase` in a name that is not built in."""
        words = _join_word_keys(phrase)
        is_match = np.array([words in text for text in self._custom_words])
        return np.asarray(is_match.take(self.codes[:-1]))

    @cached_property
    def _custom_words(self) -> list[str]:
        return [
            "|".join(_join_word_keys(n) for n in entry[:2] if n and not find_builtin_name(n))
            for entry in self.entries
        ]

    @cached_property
    def _keys(self) -> dict[str, list[str]]:
        return {
            column: [make_tag_key(getattr(entry, column) or "") for entry in self.entries]
            for column in NAME_COLUMNS
        }

    def _is_known(self, name: str) -> bool:
        key = make_tag_key(name)
        is_stored = key and any(key in keys for keys in self._keys.values())
        return bool(is_stored or find_builtin_name(name) or get_active_books().find_chip(name))


def list_tag_builders(store: Store, number_columns: Iterable[str]) -> list[IndexBuilder]:
    version = store.record.settings.tag_version
    return [NameBuilder("color_name", version), *(TagBuilder(c, version) for c in number_columns)]


def get_tag_values(store: Store, column: str) -> NDArray[Any]:
    """Return a column of numbers as an array by serial, with NaN where there is none."""
    index = get_index(store, TagBuilder(column, store.record.settings.tag_version))
    values = np.full(index.last_serial + 1, np.nan, np.float32)
    for segment in index.segments:
        values[segment.selector] = segment.data
    return values


def get_name_table(store: Store) -> NameTable:
    index = get_index(store, NameBuilder("color_name", store.record.settings.tag_version))
    # The segments before a given one never change.
    cache = index.segments[-1].data.cache if index.segments else ResultCache()
    return cache.get_or_compute(("table", index.last_serial), lambda: _join_segments(index), 1)


def match_main_color(store: Store, texts: Iterable[str]) -> Mask:
    """Return the rows whose `main_color` or `color_name` is any of `texts`."""
    names = get_name_table(store)
    keys = names.parse_keys(texts)
    # A book's `Blue` may be the nearest chip to something green.
    is_named = names.match_keys("color_name", keys - set(BASIC_COLORS))
    return np.asarray((is_named | names.match_keys("main_color", keys)).take(names.codes[:-1]))


def match_color_name(store: Store, texts: Iterable[str]) -> Mask:
    names = get_name_table(store)
    is_named = names.match_keys("color_name", names.parse_keys(texts))
    return np.asarray(is_named.take(names.codes[:-1]))


def add_name_matches(store: Store, masks: dict[str, Mask]) -> dict[str, Mask]:
    """Add to each term's mask the rows that have the term in a corrected or labelled name."""
    return {
        term: mask | resize_mask(get_name_table(store).match_phrase(term), len(mask))
        for term, mask in masks.items()
    }


def _join_word_keys(text: str) -> str:
    """Return the key of each word between spaces, so that a substring test matches whole words."""
    return f" {' '.join(map(make_name_key, _WORD.findall(text)))} "


def _join_segments(index: Index) -> NameTable:
    entries, parts = _merge_codes(
        [segment.data[:2] for segment in index.segments], {NameEntry(): 0}
    )
    codes = np.zeros(index.last_serial + 2, np.min_scalar_type(len(entries)))
    for segment, part in zip(index.segments, parts, strict=True):
        codes[segment.selector] = part
    return NameTable(entries, codes)


def _merge_codes(
    parts: Sequence[tuple[list[Any], NDArray[Any]]], codes: dict[Any, int]
) -> tuple[list[Any], list[NDArray[Any]]]:
    """Give the (values, codes) of `parts` one list of values, starting with those of `codes`."""
    tables = [[codes.setdefault(value, len(codes)) for value in values] for values, _ in parts]
    dtype = np.min_scalar_type(len(codes))
    pairs = zip(tables, parts, strict=True)
    return list(codes), [np.array(table, dtype).take(part[1]) for table, part in pairs]


def _resolve_names(
    main: str | None,
    name: str | None,
    is_main_corrected: bool,
    is_name_corrected: bool,
    has_label: bool,
    is_main_changed: bool,
) -> NameEntry:
    """Where only one of the tags was corrected, it overrides another that contradicts it."""
    main, name = (" ".join((cell or "").split()) for cell in (main, name))
    if not (is_main_corrected or is_name_corrected or has_label):
        return NameEntry(main, name)
    builtin_main, builtin_name = find_builtin_name(main) or "", find_builtin_name(name) or ""
    is_consistent = builtin_name and is_kind_of(builtin_name, builtin_main)
    if is_main_corrected and not is_name_corrected and not is_consistent:
        name = main
    elif is_name_corrected and not is_main_corrected and builtin_name and not is_consistent:
        main = next(iter((parse_label(name) or Label()).colors)).basic
    is_meaningful = is_main_corrected or is_main_changed or parse_label(name)
    return NameEntry(main, name, parse_tags(main, name) if is_meaningful else None)
