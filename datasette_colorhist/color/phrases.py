"""Split search text, such as `red dress`, into its colour phrases and its other words."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from PIL import ImageColor

from ..errors import ColorhistError, TooLargeError, format_value
from .books import Chip, cache_by_books, get_active_books
from .grammar import MAX_TEXT_LENGTH, Item, split_items
from .naming import BASIC_COLORS, load_survey, normalize_name
from .terms import Shade
from .text import parse_query
from .vocabulary import get_builtin_labels

MAX_WORDS = 48
MAX_TERMS = 12

_STOP_WORDS = frozenset(
    ["a", "an", "and", "at", "by", "for", "from", "in", "of", "on", "or", "the", "to", "with"]
)
# JSON with strings, a quoted phrase, or a run of other characters with any brackets that it opens.
_TOKEN = re.compile(
    r"""[\[{][\s\[{]*["“].*[\]}]"""
    r"""|["“”„«](?P<quoted>[^"“”„»]*)["“”»]?|(?:[^\s(,;]|\([^()]*\)|\()+|[,;]""",
    re.DOTALL,
)
_PUNCTUATION = ".!?"
_BLACK_AND_WHITE = re.compile(r"black[ -]?(and|&)[ -]?white")
# Valid hex codes that are more likely words, unless they have a #.
_WORD_LIKE_HEX = re.compile(
    r"[0-9a-f]{3}|[0-9]{8}|accede|beaded|bedded|decade|deface|efface|facade"
)


@dataclass(frozen=True)
class Phrase:
    # Without quotes, and in lower case unless it is the name of a chip.
    text: str
    is_color: bool
    # Its position in the search text, with any quotes.
    start: int
    end: int
    is_quoted: bool = False

    @property
    def is_ignored(self) -> bool:
        is_stop_word = self.text in _STOP_WORDS and not self.is_quoted
        return is_stop_word or not any(map(str.isalnum, self.text))


@dataclass(frozen=True)
class ParsedText:
    text: str
    phrases: tuple[Phrase, ...]

    @property
    def color(self) -> str | None:
        """The colour text of all colour phrases."""
        color = ", ".join(phrase.text for phrase in self.phrases if phrase.is_color)
        # The mood alone is satisfied by all-black shoes, and the two colours by a dark painting.
        if self.terms and _BLACK_AND_WHITE.fullmatch(color):
            return "black, white, monochrome"
        return color or None

    @property
    def term_groups(self) -> list[list[str]]:
        """The other words. A row must have one of each group, which `or` joins."""
        groups: list[list[str]] = []
        for index, phrase in enumerate(self.phrases):
            if not phrase.is_color and not phrase.is_ignored:
                before = [other.text for other in self.phrases[max(index - 2, 0) : index]]
                if groups and before == [groups[-1][-1], "or"]:
                    groups[-1].append(phrase.text)
                else:
                    groups.append([phrase.text])
        return groups

    @property
    def terms(self) -> list[str]:
        return [term for group in self.term_groups for term in group]

    @property
    def subject(self) -> str:
        """The text from the first term to the last, without its colours."""
        phrases = [phrase for phrase in self.phrases if not phrase.is_color]
        terms = [index for index, phrase in enumerate(phrases) if not phrase.is_ignored]
        return " ".join(p.text for p in phrases[terms[0] : terms[-1] + 1]) if terms else ""

    def toggle_phrase(self, phrase: Phrase) -> str | None:
        """Return the text in which a colour is a term, or a term is a colour if it can be one."""
        if phrase.is_color:
            # A name that is a thing because it follows this colour needs quotes to stay one.
            following = self.phrases[self.phrases.index(phrase) + 1 :][:1]
            things = [p for p in following if not p.is_color and _read_color_items(p.text)]
            text = self.text
            for item in (*things, phrase):
                text = f'{text[: item.start]}"{item.text}"{text[item.end :]}'
            return text
        if not _read_color_items(phrase.text):
            return None
        # A comma parts it from a colour before it, and from an `in` after it.
        parts = self.text[: phrase.start], phrase.text, self.text[phrase.end :]
        return ", ".join(filter(None, (part.strip(" ,") for part in parts)))

    def correct_spelling(self, terms: Sequence[str], min_similarity: float) -> str | None:
        """Return the text with each of `terms` that resembles a colour name replaced by it."""
        text = self.text
        for phrase in reversed(self.phrases):
            if phrase.text in terms and not (phrase.is_quoted or _read_color_items(phrase.text)):
                name = _find_close_name(phrase.text, min_similarity)
                text = text[: phrase.start] + name + text[phrase.end :] if name else text
        return None if text == self.text else text


def _parse_text(text: str) -> ParsedText:
    """Read the longest runs of words that are colour text as colours.

    A name is a thing instead if it is quoted, directly follows a colour or precedes `in`, as in
    `red rose` and `rose in red`. Only quotes make a thing of one of `BASIC_COLORS`.
    """
    if len(text) > MAX_TEXT_LENGTH:
        raise TooLargeError(
            f"the text has {len(text):,} characters; the limit is {MAX_TEXT_LENGTH:,}"
        )
    tokens = _split_tokens(text)
    if (word_count := sum(not token.is_ignored for token in tokens)) > MAX_WORDS:
        raise TooLargeError(f"the text has {word_count} words; the limit is {MAX_WORDS}")
    parsed = ParsedText(text, tuple(_iter_phrases(tokens, text)))
    if len(parsed.terms) > MAX_TERMS:
        raise TooLargeError(
            f"the text has {len(parsed.terms)} words that are no colours; the limit is {MAX_TERMS}"
        )
    if not parsed.color and not parsed.terms:
        raise ColorhistError(
            f"{format_value(text)} has nothing to search for: write words and colours, "
            "such as red dress"
        )
    return parsed


parse_text = cache_by_books(_parse_text, 256)


def _split_tokens(text: str) -> list[Phrase]:
    tokens: list[Phrase] = []
    for match in _TOKEN.finditer(text):
        is_quoted = match["quoted"] is not None
        word = match["quoted"] if is_quoted else match[0].rstrip(_PUNCTUATION)
        end = match.end() if is_quoted else match.start() + len(word)
        token = Phrase(" ".join(word.lower().split()), False, match.start(), end, is_quoted)
        # Runs of punctuation count once, which bounds the number of runs to parse.
        if any(map(str.isalnum, word)) or (tokens and not tokens[-1].is_ignored):
            tokens.append(token)
    return tokens[: 2 * MAX_WORDS + 1]


def _iter_phrases(tokens: list[Phrase], text: str) -> Iterator[Phrase]:
    start, follows_color = 0, False
    while start < len(tokens):
        phrase, end = tokens[start], start + 1
        if result := _find_color_run(tokens, start, text):
            color, items, run_end = result
            precedes_in = [token.text for token in tokens[run_end : run_end + 1]] == ["in"]
            if not _is_thing(items, follows_color=follows_color, precedes_in=precedes_in):
                chip, end = get_active_books().find_chip(color), run_end
                label = chip.label if chip and chip.label.lower() == color else color
                phrase = replace(phrase, text=label, is_color=True, end=tokens[end - 1].end)
        yield phrase
        start, follows_color = end, phrase.is_color


def _find_color_run(
    tokens: list[Phrase], start: int, text: str
) -> tuple[str, list[Item], int] | None:
    """Return the text, items and end of the longest run of colours from `tokens[start]`."""
    limit = next((i for i in range(start, len(tokens)) if tokens[i].is_quoted), len(tokens))
    for end in range(limit, start, -1):
        first, last = tokens[start], tokens[end - 1]
        color = " ".join(text[first.start : last.end].lower().split())
        # Only a chip's name begins or ends with a stop word.
        if (first.is_ignored or last.is_ignored) and not get_active_books().find_chip(color):
            continue
        # Beside other words, `red rose and blue` is more likely a rose than three colours.
        if items := _read_color_items(color, allow_spaced_names=end - start == len(tokens)):
            return color, items, end
    return None


def _read_color_items(text: str, *, allow_spaced_names: bool = True) -> list[Item]:
    """Return the items of `text`, or none if it is not colour text or is more likely words."""
    try:
        items = split_items(text, allow_spaced_names=allow_spaced_names)
        parse_query(text)
    except ColorhistError:
        return []
    # One whole number is a year or a size, as in `blue 501 jeans`.
    weights = [item.weight or "" for item in items if item.has_bare_weight]
    if len(weights) == 1 and not weights[0].startswith(("0.", ".")):
        return []
    for item in items:
        for term, source in zip(item.options, item.sources, strict=False):
            if isinstance(term, Shade) and _WORD_LIKE_HEX.fullmatch(source):
                return []
            if isinstance(term, Chip) and source.isdigit():
                return []
    return items


def _is_thing(items: list[Item], *, follows_color: bool, precedes_in: bool) -> bool:
    """Return True if the first name of `items` is a thing in this position."""
    first = items[0]
    key, is_alone = normalize_name(first.sources[0]), len(items) == len(first.sources) == 1
    is_chip_word = first.sources[0].isalpha() and any(isinstance(o, Chip) for o in first.options)
    if first.weight or first.is_excluded or key in BASIC_COLORS:
        return False
    if not (key in load_survey().names or is_chip_word):
        return False
    if is_alone:
        return follows_color or precedes_in
    # It continues a list in `navy gold and white rug`, but not in `red rose and blue vase`.
    return follows_color and key not in ImageColor.colormap


def _find_close_name(word: str, min_similarity: float) -> str | None:
    """A misspelling has the first letter of its name, and does not extend it as `sandal` does."""
    books = get_active_books()
    chips = [chip.label.lower() for chip in books.chips] if books.is_suggested else []
    names = [
        name
        for name in (*get_builtin_labels().values(), *chips)
        if name[:1] == word[0] and not word.startswith(name)
    ]
    # Among equally close names, the basic ones are the likeliest.
    for choices in ([name for name in names if name in BASIC_COLORS], names):
        if matches := get_close_matches(word, choices, 1, min_similarity):
            return matches[0]
    return None
