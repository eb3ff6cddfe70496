"""Tags: names and numbers that summarize an image's colours, for filters, facets and sorting."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ...color.naming import (
    BASIC_COLORS,
    get_basic_weights,
    load_survey,
    photo_to_screen,
    predict_answers,
)
from ...color.perception import apply_ramp
from ...color.spaces import Colors, Floats
from ...color.terms import Word
from ...color.text import parse_term

# The finer names that may go with each main colour.
FINER_NAMES = {
    "black": (),
    "white": ("cream", "beige"),
    "gray": ("charcoal", "silver", "beige"),
    "red": ("maroon", "rust", "coral"),
    "orange": ("rust", "coral", "peach"),
    "yellow": ("mustard", "gold", "cream", "beige"),
    "green": ("olive", "lime", "mint", "teal"),
    "blue": ("navy", "light blue", "teal", "turquoise"),
    "purple": ("lavender", "mauve", "magenta", "maroon"),
    "pink": ("magenta", "coral", "peach"),
    "brown": ("beige", "tan", "maroon", "olive"),
}
COLOR_NAMES = tuple(dict.fromkeys(sum(FINER_NAMES.values(), BASIC_COLORS)))
# For names whose retail meaning differs from the survey's, the weight of each survey range.
_SURVEY_NAMES = {
    "charcoal": {"darkgray": 1.0},
    "silver": {"lightgray": 1.0},
    "light blue": {"lightblue": 1.0},
    "navy": {"navy": 1.0, "darkblue": 0.8},
    "maroon": {"maroon": 1.0, "darkred": 0.65},
}
# A finer name is used if the main colour's swatches have this mean membership in it.
_FINER_MEMBERSHIP = 0.55
# The weight of a swatch's membership as a screen colour, which applies to flat designs.
_DESIGN_WEIGHT = 0.7

# A subject with this fraction in one swatch is a graphic, which needs no correction for lighting.
_FLAT_FRACTION = (0.9, 0.98)
# The survey calls pale greens grey or light blue, so even in a graphic their tint is corrected as a
# photograph's is, over these ranges of L* and a*.
_PALE_LIGHTNESS = (70.0, 85.0)
_GREEN_A_RANGE = (-4.0, -8.0)

_NEUTRALS = ("black", "white", "gray")
# A vivid colour is salient, so its vote gains this much over this range of C*. The gain is too
# small for two fifths of a subject to outvote the rest.
_VIVID_GAIN = 0.32
_VIVID_CHROMA = (25.0, 60.0)
# Some votes are discounted. Grey collects the dull shades of every hue, white is the background of
# most stripes and prints, and brown is often skin, a sole or a lining. Pink and green
# collect red blended with white, and yellow in shade.
_VOTE_WEIGHTS = {"gray": 0.5, "white": 0.84, "brown": 0.68, "pink": 0.6, "green": 0.78}
# These powers give a swatch mostly to its likeliest word, and favour large swatches.
_WORD_POWER = 2.4
_FRACTION_POWER = 1.2
# Highlights and shadows on one colour can get another's name. Each row has a word, the word for its
# highlights or shadows, the range of L* over which that becomes likely, and the maximum that the
# first gains from the second's votes, as a multiple of its own.
_VOTE_TRANSFERS = (
    ("black", "gray", (65.0, 45.0), 2.0),
    ("white", "gray", (45.0, 65.0), 1.8),
    ("white", "brown", (50.0, 70.0), 1.7),
    ("yellow", "brown", (30.0, 50.0), 1.1),
    ("red", "pink", (45.0, 60.0), 1.0),
)

# A subject's L* gains this much as its mean exceeds the image's over this range, provided that
# nothing becomes lighter than white.
_SURROUND_GAIN = 0.27
_SURROUND_CONTRAST = (10.0, 30.0)
_WHITE_LIGHTNESS = 98.0

# A colour's hue begins to count at the first C*, and counts in full from the second.
_HUED_CHROMA = (5.0, 20.0)
# A black, white or grey subject has no hue unless this fraction of it is chromatic.
_MIN_HUED_FRACTION = 0.1
# Hues this many degrees apart are different hues, and are not averaged.
_HUE_RADIUS = 40.0
# About the C* of the most vivid objects in photographs.
_FULL_CHROMA = 100.0


@dataclass(frozen=True)
class Tags:
    """`hue` is HSV's, in degrees. `lightness` and `colorfulness` are from 0 to 1."""

    main_color: str
    color_name: str
    hue: float | None
    lightness: float
    colorfulness: float


def compute_tags(
    colors: Colors, subject_fractions: Floats, image_fractions: Floats | None = None
) -> Tags:
    """Return the tags for `colors`, shape (3, n). Each array of fractions sums to 1."""
    lightness, chroma = colors.lab[0], np.hypot(*colors.lab[1:])
    lab = colors.lab
    if image_fractions is not None:
        lab = lab * [
            [_compute_surround_gain(lightness, subject_fractions, image_fractions)],
            [1],
            [1],
        ]
    votes = subject_fractions**_FRACTION_POWER * (
        1 + _VIVID_GAIN * apply_ramp(chroma, *_VIVID_CHROMA)
    )
    # A finer name must suit a flat design as well as a photograph, so colours are read both ways.
    screen = photo_to_screen(lab)
    pale_green = apply_ramp(lab[0], *_PALE_LIGHTNESS) * apply_ramp(lab[1], *_GREEN_A_RANGE)
    drawn = lab + (screen - lab) * [[0], [1], [1]] * pale_green
    answers = predict_answers(np.concatenate([screen, drawn], axis=1))
    photographed, design = answers[:, : len(votes)], answers[:, len(votes) :]
    flat = apply_ramp(subject_fractions.max(), *_FLAT_FRACTION)
    photographed += flat * (design - photographed)
    words = (get_basic_weights() @ photographed) ** _WORD_POWER
    words *= votes / words.sum(axis=0)
    votes_by_word = dict(zip(BASIC_COLORS, words, strict=True))
    main_word = _select_main_color(votes_by_word, lab[0], flat)
    hued = subject_fractions * apply_ramp(chroma, *_HUED_CHROMA)
    neutral = main_word in _NEUTRALS
    has_hue = not neutral or hued.sum() >= _MIN_HUED_FRACTION
    return Tags(
        main_color=main_word,
        color_name=_select_finer_name(main_word, answers, votes_by_word[main_word]),
        hue=_compute_main_hue(colors, hued if neutral else votes_by_word[main_word] * chroma)
        if has_hue
        else None,
        lightness=round(float(subject_fractions @ lightness) / 100, 3),
        colorfulness=round(min(float(subject_fractions @ chroma) / _FULL_CHROMA, 1.0), 3),
    )


def classify_color_text(text: str) -> str:
    """Return the one of `COLOR_NAMES` that an image filled with the colour `text` would get."""
    term = parse_term(text)
    if term.label in COLOR_NAMES:
        return term.label
    rgb = term.centre if isinstance(term, Word) else term.rgb
    return compute_tags(Colors(np.array(rgb, np.uint8)[:, None]), np.ones(1)).color_name


def _compute_surround_gain(
    lightness: Floats, subject_fractions: Floats, image_fractions: Floats
) -> float:
    """Return the factor by which a dark surround raises the subject's apparent lightness."""
    contrast = (subject_fractions - image_fractions) @ lightness
    gain = 1 + _SURROUND_GAIN * apply_ramp(contrast, *_SURROUND_CONTRAST)
    return float(min(gain, max(1, _WHITE_LIGHTNESS / max(lightness.max(), 1))))


def _select_main_color(votes_by_word: dict[str, Floats], lightness: Floats, flat: float) -> str:
    """Return the basic word with the most votes. `votes_by_word` has a vote for each swatch."""
    totals = {word: votes.sum() for word, votes in votes_by_word.items()}
    for word, other, lightness_range, max_gain in _VOTE_TRANSFERS:
        totals[word] += min(
            votes_by_word[other] @ apply_ramp(lightness, *lightness_range),
            max_gain * votes_by_word[word].sum(),
        )
    return max(totals, key=lambda word: totals[word] * _VOTE_WEIGHTS.get(word, 1) ** (1 - flat))


def _select_finer_name(main_word: str, answers: Floats, votes: Floats) -> str:
    names, weights = _get_finer_ranges(main_word)
    photographed, design = (weights @ answers).reshape(-1, 2, len(votes)).transpose(1, 0, 2)
    fits = np.maximum(photographed, _DESIGN_WEIGHT * design) @ votes / votes.sum()
    return names[fits.argmax()] if fits.max(initial=0) >= _FINER_MEMBERSHIP else main_word


@cache
def _get_finer_ranges(main_word: str) -> tuple[list[str], Floats]:
    """Return the finer names for `main_word`, and their weights of shape (names, answers)."""
    names, weights = [], []
    for name in FINER_NAMES[main_word]:
        for key, weight in _SURVEY_NAMES.get(name, {name: 1.0}).items():
            names.append(name)
            weights.append(weight * load_survey().get_range_weights(key))
    return names, np.reshape(weights, (-1, len(load_survey().answers)))


def _compute_main_hue(colors: Colors, weights: Floats) -> float:
    """Return the mean of the heaviest group of close hues, so red and green do not give yellow."""
    hues = colors.quantize_hue(3600) / 10
    offsets = (hues - hues[:, None] + 180) % 360 - 180
    groups = apply_ramp(np.abs(offsets), _HUE_RADIUS, _HUE_RADIUS / 2) * weights
    sizes = groups.sum(axis=1)
    peak = sizes.argmax()
    return round(float(hues[peak] + groups[peak] @ offsets[peak] / sizes[peak]), 1) % 360
