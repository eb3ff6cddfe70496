"""Split colour text into items.

    text    = item, { separator, item }
    item    = [ "not" ], ( weight, choice | choice, [ weight ] )
    choice  = colour, { "or", colour }
    colour  = a name, or a value that `notation.py` reads

The longest name wins, so a name may contain a keyword or a number. Brackets and quotes are
ignored. A separator may be left out after a weight, before a weight or a value, and in a list that
ends with `and` or `or`.
"""

import json
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import lru_cache

from ..errors import ColorhistError, TooLargeError, format_value
from .books import NO_BOOKS, Books, get_active_books, make_name_key
from .notation import NUMBER, read_value
from .terms import MOODS, Shade, Term
from .vocabulary import find_builtin_term, get_builtin_labels

MAX_COLORS = 16
MAX_TEXT_LENGTH = 1_000
# Of a colour's name together with its book's.
MAX_NAME_LENGTH = 120

# White space, brackets and quotes, and the rest of a CSS declaration.
_FILLER = re.compile(
    r"""(?:[\s\[\](){}"'`“”\u2018\u2019]|!important\b|hex\b:?(?= ?#?[0-9a-f]{3})"""
    r"|(?:(?:--|\$)[\w-]+|(?:[a-z]+-)?colou?r|background|fill) ?:)*"
)
_SEPARATOR = re.compile(r"[,;&+/|]|and\b")
_OR = re.compile(r"or\b")
_NOT = re.compile(r"(?:but )?(?:not|no|without|except)\b")
_LEADING_WEIGHT = re.compile(rf"[-+]?{NUMBER} ?%|0?\.[0-9]+(?= [^0-9])")
# Without a colon or a percent sign, six or eight digits are a hex code.
_TRAILING_WEIGHT = re.compile(
    rf"(?:[:=]|- )\s?(?P<stated>{NUMBER} ?%|[^\s,;&\]}})]*)"
    rf"|(?![0-9]{{6}})(?P<bare>[-+]?{NUMBER}(?: ?%|(?![\w.])))"
)
# A name ends after one of these: a run of letters, a number or another character.
_NAME_PART = re.compile(r"[^\W\d_]+|[0-9]*\.[0-9]+|[0-9]+|[^\s-]")
_MODIFIERS = ("dark", "light", "pale", "deep", "bright", "dull")
_ELIDED_NAME = re.compile(
    rf" or (?:{'|'.join(_MODIFIERS)}) (?!or )([a-z -]+?)"
    r"(?= (?:or|and|but|not|without) |$|[^a-z -]| [0-9])"
)
_URL = re.compile(r"(?<![\w.-])(?:https?://)?[\w-]+(?:\.[a-z][\w-]+)+/[^\s,;]*")


@dataclass
class Item:
    options: list[Term] = field(default_factory=list)
    # The text of each option.
    sources: list[str] = field(default_factory=list)
    weight: str | None = None
    is_excluded: bool = False
    has_trailing_weight: bool = False
    # True if its weight is only a number after a space, as in `navy 60`.
    has_bare_weight: bool = False
    # True if only a space separates its name from the colour before it.
    is_spaced: bool = False


class UnknownColorError(ColorhistError):
    """Its suggestions are slow to find, so the message is built only when it is read."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._books = books if (books := get_active_books()).is_suggested else NO_BOOKS

    def __str__(self) -> str:
        nearest = _suggest_names(self.args[0][:60], self._books)
        hint = f"The nearest names are: {', '.join(nearest)}. " if nearest else ""
        return (
            f"{format_value(self.args[0])} is not a colour. {hint}Write a name such as teal or "
            "dark brown, hex such as c0392b, or rgb(0, 0, 128), with commas between colours"
        )


def split_items(text: str, *, allow_spaced_names: bool = True) -> list[Item]:
    if len(text) > MAX_TEXT_LENGTH:
        raise TooLargeError(
            f"the colour text has {len(text):,} characters; the limit is {MAX_TEXT_LENGTH:,}"
        )
    return _Parser(_normalize_text(text), allow_spaced_names).read_items()


def _normalize_text(text: str) -> str:
    """Return `text` in lower case, with one space or newline between words, and no URL."""
    text = unicodedata.normalize("NFKC", text.replace("™", "")).lower()
    text = re.sub("[\u2010-\u2014\u2212]", "-", text.strip().removesuffix("."))
    text = re.sub(r"\s+", lambda space: "\n" if set(space[0]) & set("\t\r\n") else " ", text)
    return _URL.sub(_expand_url, re.sub(r"\{[^{}]*\}", _expand_json_object, text))


def _expand_url(url: re.Match[str]) -> str:
    """Return the hex codes of a palette's address, such as coolors.co/264653-2a9d8f."""
    if codes := re.search(r"(?<=[/=#])(?:[0-9a-f]{6}-?)+(?![\w-])", url[0]):
        return ",".join(f"#{code}" for code in re.findall("[0-9a-f]{6}", codes[0]))
    raise ColorhistError(
        f"the address {format_value(url[0])} has no hex codes: paste the colours themselves"
    )


def _expand_json_object(source: re.Match[str]) -> str:
    """Return the colours of an entry of the column `palette`, or of {name: hex, ...}."""
    with suppress(ValueError, TypeError, OverflowError):
        fields = json.loads(source[0])
        if "hex" in fields:
            weight = f":{100 * float(fields['share']):f}%" if "share" in fields else ""
            return f"{fields['hex']}{weight}"
        if all(read_value(value) for value in fields.values()):
            return ",".join(fields.values())
    return source[0]


class _Parser:
    def __init__(self, text: str, allow_spaced_names: bool) -> None:
        self.text = text
        self.allow_spaced_names = allow_spaced_names
        self.position = 0
        self.items: list[Item] = []
        # Where the last colour or weight ends, and where the last separator does.
        self.item_end = self.run_start = 0
        # True while names that only spaces separate still need an `and` or an `or`.
        self.is_list_open = False

    def read_items(self) -> list[Item]:
        while True:
            separators = set()
            while separator := self._accept_keyword(_SEPARATOR):
                separators.add(separator[0])
            is_end = self.position == len(self.text)
            if self.is_list_open and (is_end or separators):
                if not (self._peek(_OR) or separators & {"and", "&"}) or is_end:
                    raise self._make_error()
                self.is_list_open = False
            if is_end:
                return self.items
            if self.items and self._accept_keyword(_OR):
                self._extend_choice(has_comma="," in separators)
            else:
                self._read_item()
            if sum(len(item.sources) for item in self.items) > MAX_COLORS:
                raise TooLargeError(f"too many colours were given; the limit is {MAX_COLORS}")

    def _peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Skip any filler, and return the match of `pattern` after it."""
        filler = _FILLER.match(self.text, self.position)
        self.position = filler.end() if filler else self.position
        return pattern.match(self.text, self.position)

    def _accept(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := self._peek(pattern):
            self.position = match.end()
        return match

    def _accept_keyword(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Like `_accept`, unless the keyword begins a name, as in `And So To Bed`."""
        if (match := self._peek(pattern)) and match[0].isalpha() and self._find_name(Item())[0]:
            return None
        return self._accept(pattern)

    def _read_item(self) -> None:
        item, start = Item(), self.position
        is_separated = not self.items or bool(self.text[self.item_end : start].strip(" "))
        if is_separated or self.items[-1].has_trailing_weight:
            self.run_start = start
        if self._read_color(item):
            is_value = isinstance(item.options[0], Shade)
            item.is_spaced = self.run_start != start and not is_value
            if item.is_spaced and not self.allow_spaced_names:
                raise self._make_error()
            self.is_list_open |= item.is_spaced
        else:
            if self._accept(_NOT):
                item.is_excluded, self.run_start = True, self.position
            if not self._read_color(item):
                item.weight = weight[0] if (weight := self._accept(_LEADING_WEIGHT)) else None
                if not self._read_color(item):
                    raise self._make_error()
        self.items.append(item)
        self._read_weight(item)

    def _extend_choice(self, *, has_comma: bool) -> None:
        """Read the colour after `or`. In `a, b, or c` and `a b or c`, all three are the choice."""
        item = self.items[-1]
        while self.items[1:] and (has_comma or item.is_spaced) and not item.is_excluded:
            if self.items[-2].weight or item.weight:
                break
            last, item = self.items.pop(), self.items[-1]
            item.options += last.options
            item.sources += last.sources
        self.is_list_open, self.run_start = False, self.position
        if item.has_trailing_weight:
            raise ColorhistError("a weight goes after the last choice, as in red or pink 30%")
        if not self._read_color(item):
            raise self._make_error()
        self._read_weight(item)

    def _read_weight(self, item: Item) -> None:
        self.item_end = self.position
        if item.weight is None and (weight := self._accept(_TRAILING_WEIGHT)):
            item.weight = weight["bare"] or weight["stated"]
            item.has_trailing_weight, self.item_end = True, self.position
            item.has_bare_weight = bool(weight["bare"]) and "%" not in weight[0]

    def _read_color(self, item: Item) -> bool:
        """Append the longest name or value at this position to `item`, if there is one."""
        self._peek(_FILLER)
        start = self.position
        term, end = self._find_name(item)
        if (value := read_value(self.text, start)) and value[1] > end:
            term, end = Shade(value[0].rgb), value[1]
        if term is None:
            return False
        source, self.position = self.text[start:end], end
        item.options.append(term)
        item.sources.append(source)
        return True

    def _find_name(self, item: Item) -> tuple[Term | None, int]:
        text, start, books = self.text, self.position, get_active_books()
        parts = _NAME_PART.finditer(text, start, start + MAX_NAME_LENGTH + 1)
        for end in reversed([part.end() for part in parts]):
            name = text[start:end]
            term = books.find_chip(name) or find_builtin_term(name)
            # In `gray 50%`, the number is a weight even if a book has the name Gray 50.
            if name[-1].isdigit() and text[end:].lstrip().startswith("%"):
                continue
            # In a longer list, black and white are two colours.
            if term is MOODS["monochrome"] and name.startswith(("black ", "black&")):
                rest = text[end:].lstrip(" ,;]\"'")
                is_first = not item.sources and (item.is_excluded or not self.items)
                if item.weight or not is_first or (rest and not _NOT.match(rest)):
                    continue
            # `light or dark blue` is two blues.
            if name in _MODIFIERS and (elided := _ELIDED_NAME.match(text, end)):
                term = find_builtin_term(name + elided[1]) or term
            if term:
                return term, end
        return None, start

    def _make_error(self) -> UnknownColorError:
        """Return the error for the run of words in which parsing stopped."""
        text = self.text[self.run_start :].strip() or self.text
        return UnknownColorError(re.split(r"(?<=.)(?:[,;:=\n]| and | or )", text)[0].strip())


@lru_cache(maxsize=256)
def _suggest_names(text: str, books: Books) -> list[str]:
    """Return up to three names that are similar to `text`, or that begin with it."""
    chips = {make_name_key(chip.label): chip.label for chip in books.chips}
    labels, key = get_builtin_labels() | chips, make_name_key(text)
    close = get_close_matches(key, labels)
    longer = [other for other in chips if key and other.startswith(key)]
    within = [other for word in text.split() if (other := make_name_key(word)) in labels]
    return list(dict.fromkeys(labels[k] for k in (*longer[:2], *close[:1], *within, *close)))[:3]
