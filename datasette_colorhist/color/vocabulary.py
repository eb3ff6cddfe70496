"""Look up the built-in names of colours and moods."""

import re
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
from PIL import ImageColor

from .naming import BASIC_COLORS, load_survey, normalize_name
from .spaces import Colors
from .terms import MOODS, InMood, Term, Word, lab_to_rgb_tuple, parse_rgb

_MOOD_SYNONYMS = {
    **dict.fromkeys(
        ("blackandwhite", "black&white", "b&w", "b/w", "grayscale", "monochromatic"), "monochrome"
    ),
    "bright": "vivid",
    "dull": "muted",
    "pastels": "pastel",
    "neutrals": "neutral",
    **dict.fromkeys(("earthtone", "earthtones", "earthcolors", "earthcolours"), "earthy"),
    **dict.fromkeys(
        ("multicolor", "multicolored", "multicoloured", "colorful", "colourful"), "multicolour"
    ),
}
# `warm tones` is `warm`, and `rust coloured` is `rust`.
_REDUNDANT_SUFFIX = re.compile("(?:tone[ds]|colou?r(?:s|ed))$")
_MODIFIER_SYNONYMS = {"vivid": "bright", "muted": "dull"}
# The steps in L*, a* and b* by which these modifiers tint a colour.
_TINTS = {"warm": (-2, 2, 11), "cool": (-2, -1, -7)}
# A name's CSS value joins its range only if it has this membership in the survey's range.
_MIN_CSS_MEMBERSHIP = 0.15


@lru_cache(maxsize=4096)
def find_builtin_term(name: str) -> Term | None:
    """Return the mood or word that the lower-case `name` spells."""
    key = normalize_name(name)
    for spelling in dict.fromkeys((key, _REDUNDANT_SUFFIX.sub("", key))):
        if term := MOODS.get(_MOOD_SYNONYMS.get(spelling, spelling)) or _find_word(spelling):
            return term
    return None


def is_reserved_name(key: str) -> bool:
    """Return True for the basic words and the moods, which no colour book can redefine."""
    return key in BASIC_COLORS or _MOOD_SYNONYMS.get(key, key) in MOODS


@cache
def get_builtin_labels() -> dict[str, str]:
    """Return the label of each name that may be suggested, by its normalized key."""
    labels = {key: key for key in (*map(normalize_name, ImageColor.colormap), *MOODS)}
    labels |= {key: label for key, (label, _) in load_survey().names.items()}
    # The survey's vulgar names are accepted as input, but never suggested.
    vulgar = re.compile("shit|piss|poo|puke|vomit|barf|diarr")
    return {key: label for key, label in labels.items() if not vulgar.search(key)}


def _find_word(key: str) -> Word | None:
    is_known = key in load_survey().names or key in ImageColor.colormap
    known_word = _load_word(key) if is_known else None
    for modifier in (*load_survey().modifiers, *_MODIFIER_SYNONYMS, *_TINTS):
        if key.startswith(modifier) and (plain := _find_word(key.removeprefix(modifier))):
            word = known_word or _apply_modifier(plain, modifier)
            mood = MOODS.get(_MOOD_SYNONYMS.get(modifier, modifier))
            # The survey's bright green is a neon colour, so add the vivid part of the plain word.
            if mood and mood.label in ("vivid", "muted") and plain.is_basic and plain.is_chromatic:
                return replace(word, extension=InMood(plain, mood))
            return word
    return known_word


@cache
def _load_word(key: str) -> Word:
    """Return the survey's word, plus its CSS value unless they conflict, as they do for plum."""
    label, code = load_survey().names.get(key, (key, key))
    range_key = key if key in load_survey().ranges else None
    word = Word(label, parse_rgb(code), range_key, key in BASIC_COLORS)
    if key in ImageColor.colormap and code != key and not word.is_basic:
        css = parse_rgb(key)
        if word.compute_membership(Colors(np.array(css, np.uint8))) > _MIN_CSS_MEMBERSHIP:
            return replace(word, css=css)
    return word


def _apply_modifier(word: Word, modifier: str) -> Word:
    if modifier in _TINTS:
        lab = word.lab + _TINTS[modifier]
    else:
        lightening, ratio = load_survey().modifiers[_MODIFIER_SYNONYMS.get(modifier, modifier)]
        lab = word.lab * ratio
        lab[0] = word.lab[0] + lightening * (100 - word.lab[0] if lightening > 0 else word.lab[0])
    return Word(f"{modifier} {word.label}", lab_to_rgb_tuple(lab))
