"""The search box's example text, and the chips that show how its text was read."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...color.phrases import ParsedText, parse_text
from .cards import Card
from .controls import list_mixer_colors

_DEFAULT_EXAMPLE = "navy and gold"
# The last word of a title is usually a noun. That of a file name is its extension.
_LAST_WORD = re.compile(r"(?:^|\s)([^\W\d_]{4,14})$")


class ReadingChip(NamedTuple):
    text: str
    # The hex digits of its colours. A word has none.
    shades: list[str]
    # The search text in which it is a word instead of a colour or the reverse, if there is one.
    toggled_text: str | None


def list_reading_chips(parsed: ParsedText) -> list[ReadingChip]:
    chips = []
    for phrase in parsed.phrases:
        if phrase.is_color or not phrase.is_ignored:
            colors = list_mixer_colors(phrase.text) if phrase.is_color else []
            shades = [shade for color in colors for shade in color["shades"]]
            chips.append(ReadingChip(phrase.text, shades, parsed.toggle_phrase(phrase)))
    return chips


def suggest_example_text(cards: Sequence[Card]) -> str:
    """Return the most frequent last word of the cards' labels, after one such card's colour."""
    matches = [(_LAST_WORD.search(card.label.lower()), card) for card in cards if card.palette]
    pairs = [(match[1], card.palette[0]["name"]) for match, card in matches if match]
    word_counts = Counter(word for word, _ in pairs)
    for word, color in sorted(pairs, key=lambda pair: -word_counts[pair[0]]):
        if parse_text(text := f"{color} {word}").terms == [word]:
            return text
    return _DEFAULT_EXAMPLE
