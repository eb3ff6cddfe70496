"""Parse colour text, such as `teal`, `#c0392b` or `navy 60%, red or pink, not black`."""

import re
from dataclasses import dataclass
from fractions import Fraction

from ..errors import ColorhistError, format_value
from .books import Chip, get_active_books
from .grammar import MAX_COLORS as MAX_COLORS
from .grammar import Item, UnknownColorError, split_items
from .notation import NUMBER, ColorValue, parse_value
from .terms import MULTICOLOR, AnyOf, Mood, Shade, Term, get_representative_rgb

# Fractions are rounded down to millionths, so that they never sum to more than 1.
_FRACTION_SCALE = 1_000_000


@dataclass(frozen=True)
class WeightedTerm:
    term: Term
    share: float
    # False if the text gave it no weight.
    is_stated: bool = False


@dataclass(frozen=True)
class ColorQuery:
    """Parsed colour text: the terms to include and to exclude. At most one of them is empty."""

    included: tuple[WeightedTerm, ...]
    excluded: tuple[Term, ...] = ()


def parse_term(text: str) -> Term:
    """Parse one colour with no weight: a shade, a name, a mood, or several joined by `or`."""
    items = split_items(text)
    if not items:
        raise UnknownColorError(text)
    item, *others = items
    if others or item.weight is not None or item.is_excluded or MULTICOLOR in item.options:
        raise ColorhistError(f"{format_value(text)} is not one colour: write one, with no weight")
    return _build_term(item)


def parse_exact_color(text: str) -> ColorValue:
    """Parse one colour without clipping it to sRGB. A word stands for its typical value."""
    term = parse_term(text)
    if isinstance(term, AnyOf | Mood):
        raise ColorhistError(
            f"{format_value(text)} is a range of colours: write one, such as #c0392b"
        )
    if isinstance(term, Chip):
        return term.value
    return (term.is_shade and parse_value(text)) or ColorValue(get_representative_rgb(term))


def parse_query(text: str) -> ColorQuery:
    """Parse colours with optional weights into fractions that sum to at most 1.

    Colours without a weight divide the remainder equally, and a total over 100% is scaled down.
    The weights of a repeated colour are added, and a colour of weight 0 is dropped.
    """
    items = split_items(text)
    if not items:
        raise ColorhistError("no colour was given: write one such as teal or c0392b:60,navy:40")
    included = [item for item in items if not item.is_excluded]
    excluded = [_build_excluded(item) for item in items if item.is_excluded]
    query = ColorQuery(
        _build_included(included) if included else (), tuple(dict.fromkeys(excluded))
    )
    for entry in query.included:
        if entry.term in query.excluded:
            raise ColorhistError(
                f"{format_value(entry.term.label)} is both asked for and ruled out"
            )
    return query


def inline_chips(text: str) -> str:
    """Return colour text that means, with no book active, what `text` means with the books."""
    if not get_active_books().chips:
        return text

    def format_term(term: Term) -> str:
        options = term.options if isinstance(term, AnyOf) else (term,)
        return " or ".join((Shade(o.rgb) if o.is_shade else o).label for o in options)

    query = parse_query(text)
    included = [
        format_term(entry.term) + f":{100 * entry.share:.4f}%" * entry.is_stated
        for entry in query.included
    ]
    return ", ".join([*included, *(f"not {format_term(term)}" for term in query.excluded)])


def _build_term(item: Item) -> Term:
    options = tuple(dict.fromkeys(item.options))
    if options[1:] and MULTICOLOR in options:
        raise ColorhistError("multicolour is several colours, so it cannot go with 'or'")
    return AnyOf(options) if options[1:] else options[0]


def _build_included(items: list[Item]) -> tuple[WeightedTerm, ...]:
    weights = _parse_weights([item.weight for item in items])
    remainder = Fraction(100) - sum(filter(None, weights))
    if None in weights and remainder <= 0:
        unweighted = format_value(items[weights.index(None)].sources[0])
        raise ColorhistError(
            f"the other colours take 100%, which leaves nothing for {unweighted}: "
            "give it a weight too"
        )
    percents: dict[Term, Fraction] = {}
    stated: set[Term] = set()
    for item, weight in zip(items, weights, strict=True):
        percent = remainder / weights.count(None) if weight is None else weight
        term = _build_term(item)
        percents[term] = percents.get(term, 0) + percent
        if weight is not None:
            stated.add(term)

    scale = Fraction(_FRACTION_SCALE) / max(100, sum(percents.values()))
    parts = {term: int(percent * scale) for term, percent in percents.items()}
    if not any(parts.values()):
        raise ColorhistError("every weight is 0: give at least one colour a weight above 0")
    return tuple(
        WeightedTerm(term, part / _FRACTION_SCALE, term in stated)
        for term, part in parts.items()
        if part
    )


def _build_excluded(item: Item) -> Term:
    if item.weight is not None:
        raise ColorhistError(
            f"a colour after 'not' takes no weight, but {format_value(item.sources[0])} has one"
        )
    return _build_term(item)


def _parse_weights(texts: list[str | None]) -> list[Fraction | None]:
    """Return percentages. Plain numbers are fractions if one has decimals and none exceeds 1."""
    numbers = {text: _parse_weight(text) for text in texts if text is not None}
    plain = [text for text in numbers if "%" not in text]
    if any("." in text for text in plain) and all(numbers[text] <= 1 for text in plain):
        numbers |= {text: 100 * numbers[text] for text in plain}
    return [None if text is None else numbers[text] for text in texts]


def _parse_weight(text: str) -> Fraction:
    number = re.fullmatch(rf"({NUMBER}) ?%?", text)
    if not number:
        raise ColorhistError(
            f"{format_value(text)} is not a weight: write a percentage of 0 or more, as in navy:40"
        )
    return Fraction(number[1])
