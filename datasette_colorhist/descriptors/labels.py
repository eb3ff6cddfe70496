"""Parse a user's colour label, such as `Navy Blue` or `Black/White`, and compare it with a term."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..color.books import Books, make_name_key
from ..color.naming import BASIC_COLORS
from ..color.notation import parse_value
from ..color.perception import find_cells, to_perceptual
from ..color.scoring import threshold_memberships
from ..color.spaces import Colors, Rgb
from ..color.terms import AnyOf, Region, Term, Word, get_cell_memberships, get_region
from ..color.vocabulary import find_builtin_term
from ..errors import ColorhistError
from .swatches.tags import COLOR_NAMES, FINER_NAMES, compute_tags

MULTICOLOR = "multicolor"
_MULTICOLOR_KEY = re.compile("multi(colou?r(ed)?)?")
_SEPARATOR = re.compile(r"[/,;&+|]|\b(?:and|with)\b")
_MAX_PHRASE_WORDS = 3
# The survey's centres of these are pale yellows, but shops file them under white.
_OFF_WHITES = ("cream", "ivory", "ecru", "eggshell")
# A label gives this much of a word's fraction. The pixels give the rest, and so break ties.
LABEL_WEIGHT = 0.95
# The weight of a label that is in a word's range, but is another word.
_SYNONYM_WEIGHT = 0.8
_BUILTIN_NAMES = {make_name_key(name): name for name in COLOR_NAMES}
# `navy blue` is `navy`.
_KEY_ALIASES = {
    make_name_key(name + basic): make_name_key(name)
    for basic, names in FINER_NAMES.items()
    for name in names
}


class LabelColor(NamedTuple):
    word: Word
    # One of `BASIC_COLORS`.
    basic: str


@dataclass(frozen=True)
class Label:
    """The colours that a user says an image has, in equal fractions. `Multi` has none."""

    colors: tuple[LabelColor, ...] = ()

    def compute_weights(self, term: Term) -> tuple[float, float]:
        """Return (offset, scale): the fraction of `term` is offset + scale * that in the pixels."""
        if not self.colors:
            offset = LABEL_WEIGHT if get_region(term) is Region.HUES else 0
            return offset, 1 - offset
        options = term.options if isinstance(term, AnyOf) else (term,)
        table = [[_compare_color(color, option) for option in options] for color in self.colors]
        offset = LABEL_WEIGHT * sum(max(value or 0 for value in row) for row in table) / len(table)
        if any(None in row for row in table):
            return offset, 1 - offset
        return offset, (1 - LABEL_WEIGHT if offset else 0)


def make_tag_key(name: str) -> str:
    """Return a key that the spellings of one tag share."""
    key = make_name_key(name)
    return MULTICOLOR if _MULTICOLOR_KEY.fullmatch(key) else _KEY_ALIASES.get(key, key or name)


def find_builtin_name(name: str) -> str | None:
    """Return the entry of `COLOR_NAMES` that `name` spells."""
    return _BUILTIN_NAMES.get(make_tag_key(name))


def normalize_label(text: str) -> str:
    """Return `text` with single spaces, or as `COLOR_NAMES` spells it."""
    text = " ".join(text.split())
    return _BUILTIN_NAMES.get(make_name_key(text), text)


@lru_cache(maxsize=2**14)
def parse_label(text: str) -> Label | None:
    """Return None if `text` has no built-in colour word."""
    if make_tag_key(text) == MULTICOLOR:
        return Label()
    text = text.casefold().replace("grey", "gray")
    parts = _SEPARATOR.split(text)
    if all(part.strip() in COLOR_NAMES for part in text.split("-")) and not find_builtin_term(text):
        parts = text.split("-")
    colors = tuple(dict.fromkeys(filter(None, map(_find_color, parts))))
    return Label(colors) if colors else None


def classify_label(text: str, books: Books) -> str | None:
    """Return the `main_color` for the label `text`, which may be a chip's name or `#rrggbb`."""
    label = parse_label(text)
    if not (label and find_builtin_name(text.split()[-1]) in BASIC_COLORS):
        try:
            # Without its #, a value such as 205 is more likely a shop's own code.
            if value := books.find_chip(text) or (text[0] == "#" and parse_value(text.lower())):
                return _classify_rgb(value.rgb)
        except ColorhistError:
            pass  # It only resembles a colour value.
    if label is None:
        return None
    return label.colors[0].basic if label.colors else MULTICOLOR


def parse_tags(main_color: str, color_name: str) -> Label | None:
    """Return the meaning of a pair of tags. `main_color` decides the first colour's basic word."""
    main, name = parse_label(main_color), parse_label(color_name)
    if not (main and main.colors and name and name.colors):
        return main or name
    basic, (first, *others) = main.colors[0].basic, name.colors
    if any(color.basic == basic for color in name.colors):
        return name
    return main if first.word.is_basic else Label((LabelColor(first.word, basic), *others))


def is_kind_of(color_name: str, main_color: str) -> bool:
    """Return True if ingest can give a row these two built-in tags."""
    return color_name == main_color or color_name in FINER_NAMES.get(main_color, ())


def _find_color(text: str) -> LabelColor | None:
    """Return the longest known phrase. Of equally long ones, prefer a basic word, and the last."""
    words = re.findall(r"[^\W\d_]+", text)
    for length in range(_MAX_PHRASE_WORDS, 0, -1):
        phrases = [words[start : start + length] for start in range(len(words) - length, -1, -1)]
        for phrase in sorted(phrases, key=lambda phrase: phrase[-1] not in BASIC_COLORS):
            if isinstance(word := find_builtin_term(" ".join(phrase)), Word):
                return LabelColor(word, _classify_word(word))
    return None


def _classify_word(word: Word) -> str:
    last_word = word.label.split()[-1].replace("grey", "gray")
    if last_word in _OFF_WHITES:
        return "white"
    return last_word if last_word in BASIC_COLORS else _classify_rgb(word.centre)


@lru_cache(maxsize=4096)
def _classify_rgb(rgb: Rgb) -> str:
    return compute_tags(Colors(np.array(rgb, np.uint8)[:, None]), np.ones(1)).main_color


def _compare_color(color: LabelColor, term: Term) -> float | None:
    """Return how far `color` is `term`, in 0..1, or None if only the pixels can tell."""
    if not isinstance(term, Word):
        return None
    if term.is_basic:
        return float(term.range_key == color.basic)
    if make_tag_key(term.label) == make_tag_key(color.word.label):
        return 1
    if color.word.is_basic:
        # The label `blue` does not say whether it is navy.
        is_possible = is_kind_of(term.label, color.basic) or _classify_word(term) == color.basic
        return None if is_possible else 0
    membership = get_cell_memberships(term)[_find_cell(color.word)]
    return _SYNONYM_WEIGHT * float(threshold_memberships(membership))


@lru_cache(maxsize=4096)
def _find_cell(word: Word) -> int:
    return int(find_cells(to_perceptual(Colors(np.array(word.rgb, np.uint8)[:, None])))[0])
