"""The terms of colour text (shades, words and moods), and any colour's membership in each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import Protocol
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from PIL import ImageColor

from .naming import (
    compute_features,
    load_survey,
    normalize_name,
    photo_to_screen,
    predict_answers,
    screen_to_photo,
)
from .perception import CELL_COUNT, apply_ramp, compute_shade_similarity, get_gamut_cells
from .spaces import Colors, Floats, Rgb, lab_to_rgb

# A few people give any answer to any colour, so memberships below this count as 0.
_NOISE_MEMBERSHIP = 0.04
# A name with no fitted range fades over this CIELAB distance from its centre, even where no other
# name takes over, as across the vivid greens.
_NAME_RADIUS = 35.0
# A word whose centre exceeds this C* names a hue, so it must exclude greys. The survey's bins are
# too coarse to show that, so its membership is ramped over this range of C*.
_HUED_CHROMA = 15.0
_HUE_ONSET_CHROMA = (0.5, 3.0)
# In a flat design, a name's screen range has this weight. Its centre has a weight of 1, which fades
# over this CIELAB distance.
_DESIGN_MEMBERSHIP = 0.74
_DESIGN_RADIUS = 10.0
# The exponent on similarity to a name's CSS value. Without it, CSS's beige would include white.
_CSS_EXPONENT = 4
# Hues keep their names in uneven light, but white in shade and black with a sheen are tinted greys.
# So a colour is partly white or black if it would be with its L*, a* and b* multiplied by these.
_EVEN_LIGHT_FACTORS = {"white": (1.25, 0.5, 0.5), "black": (0.75, 0.5, 0.5)}
_UNEVENLY_LIT_MEMBERSHIP = 0.55
# Colours per batch, which bounds the (answers, colours) array of probabilities.
_BATCH_SIZE = 1024

# CIELAB hue angles, in degrees: between red and orange, and between cyan and blue.
_WARMEST_HUE = 50
_COOLEST_HUE = 230


class _AnswerModel:
    """The survey's model at the screen colours `lab`, shape (3, n).

    Only the softmax's denominator needs every answer, and it is the same for all words. So a word
    costs a few rows of the model, and not all 153.
    """

    def __init__(self, lab: Floats) -> None:
        self.lab = lab
        self._features = compute_features(lab)
        batches = np.split(self._features, range(_BATCH_SIZE, lab.shape[1], _BATCH_SIZE), axis=1)
        totals = [np.exp(load_survey().coefficients @ batch).sum(axis=0) for batch in batches]
        self._log_totals = np.log(np.concatenate(totals))

    def sum_probabilities(self, weights: Floats) -> Floats:
        """Return `weights @ predict_answers(lab)`, for sparse `weights` of shape (answers,)."""
        answers = np.flatnonzero(weights)
        log_odds = load_survey().coefficients[answers] @ self._features
        total: Floats = weights[answers] @ np.exp(log_odds - self._log_totals)
        return total

    def compute_divergence(self, expected: Floats) -> Floats:
        """Return the Kullback-Leibler divergence of `expected` from each colour's probabilities."""
        mean_log_odds = expected @ load_survey().coefficients @ self._features
        divergence: Floats = expected @ np.log(expected) - mean_log_odds + self._log_totals
        return divergence


_answer_models: WeakKeyDictionary[Colors, dict[str, _AnswerModel]] = WeakKeyDictionary()


def _get_answer_model(colors: Colors, lighting: str) -> _AnswerModel:
    """Return the cached model at `colors` as a `photo`, a `design`, or evenly lit.

    For even light, `lighting` is a key of `_EVEN_LIGHT_FACTORS`.
    """
    models = _answer_models.setdefault(colors, {})
    if lighting not in models:
        lab = colors.lab.reshape(3, -1)
        if lighting in _EVEN_LIGHT_FACTORS:
            lab = lab * np.reshape(_EVEN_LIGHT_FACTORS[lighting], (3, 1))
            lab[0] = lab[0].clip(max=100)
        models[lighting] = _AnswerModel(lab if lighting == "design" else photo_to_screen(lab))
    return models[lighting]


class Region(Enum):
    """What the fraction of a term is a fraction of."""

    SUBJECT = auto()
    # The whole image, or only the subject if it is on a white backdrop.
    SCENE = auto()
    # The greatest possible variety of hues.
    HUES = auto()


class Term(Protocol):
    """A shade, a word, a mood, or a choice among those."""

    @property
    def label(self) -> str:
        """The colour text that parses to this term."""

    @property
    def rgb(self) -> Rgb:
        """A typical colour, as photographed."""

    @property
    def is_shade(self) -> bool:
        """Whether it is exactly `rgb`, and not a range of colours."""

    def compute_membership(self, colors: Colors) -> Floats:
        """Return a value in 0..1 for each of `colors`, independent of the other colours."""

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class Shade:
    """One exact colour."""

    rgb: Rgb
    is_shade = True

    @property
    def label(self) -> str:
        return f"#{bytes(self.rgb).hex()}"

    def compute_membership(self, colors: Colors) -> Floats:
        return compute_shade_similarity(self.rgb, colors)


@dataclass(frozen=True)
class Word:
    """The range of colours that people call by a name.

    `centre` is its typical screen colour. `range_key` is its key in `Survey.ranges`, if the survey
    has enough answers to fit a range. Otherwise a colour's membership depends on how similar its
    answer probabilities are to those of `centre`. The range also includes `css`, the name's value
    in CSS, and `extension`.
    """

    label: str = field(compare=False)
    centre: Rgb
    range_key: str | None = None
    is_basic: bool = False
    css: Rgb | None = None
    extension: InMood | None = None
    is_shade = False

    @cached_property
    def lab(self) -> Floats:
        return Colors(np.array(self.centre, np.uint8)).lab

    @cached_property
    def rgb(self) -> Rgb:
        return lab_to_rgb_tuple(screen_to_photo(self.centre))

    @property
    def is_chromatic(self) -> bool:
        return bool(np.hypot(*self.lab[1:]) > _HUED_CHROMA)

    def compute_membership(self, colors: Colors) -> Floats:
        fits = self._compute_best_fit(colors)
        membership: Floats = apply_ramp(fits, _NOISE_MEMBERSHIP, 1).reshape(colors.rgb.shape[1:])
        if self.is_chromatic:
            membership *= apply_ramp(np.hypot(*colors.lab[1:]), *_HUE_ONSET_CHROMA)
        if self.css:
            near_css = compute_shade_similarity(self.css, colors) ** _CSS_EXPONENT
            membership = np.maximum(membership, near_css)
        if self.extension:
            return np.maximum(membership, self.extension.compute_membership(colors))
        return membership

    def _compute_best_fit(self, colors: Colors) -> Floats:
        photo = _get_answer_model(colors, "photo")
        fit = self._compute_fit(photo)
        if not self.is_basic:
            design = _get_answer_model(colors, "design")
            fit = np.maximum(fit, self._compute_design_fit(design, photo.lab))
        elif self.range_key in _EVEN_LIGHT_FACTORS:
            evenly_lit = self._compute_fit(_get_answer_model(colors, self.range_key)).clip(max=1)
            fit = np.maximum(fit, _UNEVENLY_LIT_MEMBERSHIP * evenly_lit)
        return fit

    def _compute_design_fit(self, design: _AnswerModel, screen: Floats) -> Floats:
        """Return the fit of the colours of a flat design, which are screen colours already.

        A colour fits fully if the centre is near the line segment from `design.lab` to `screen`,
        and nearly as well if `design.lab` itself is in the word's range.
        """
        step, offset = screen - design.lab, self.lab[:, None] - design.lab
        fraction = (offset * step).sum(axis=0) / ((step * step).sum(axis=0) + 1e-9)
        residual = offset - fraction.clip(0, 1) * step
        central = np.exp(-(residual * residual).sum(axis=0) / _DESIGN_RADIUS**2)
        return np.maximum(central, _DESIGN_MEMBERSHIP * self._compute_fit(design).clip(max=1))

    def _compute_fit(self, model: _AnswerModel) -> Floats:
        if self.range_key:
            return model.sum_probabilities(load_survey().get_range_weights(self.range_key))
        centre = self.lab[:, None]
        divergence = model.compute_divergence(predict_answers(centre)[:, 0])
        squares = ((model.lab - centre) ** 2).sum(axis=0)
        fit: Floats = np.exp(-divergence - squares / _NAME_RADIUS**2)
        return fit


@dataclass(frozen=True)
class Mood:
    """A quality of a whole image's colours. `rule` takes L*, C* and hue in degrees."""

    label: str
    rgb: Rgb
    rule: Callable[[Floats, Floats, Floats], Floats]
    # An image has the mood if this fraction of it does.
    min_fraction: float = 0.5
    is_shade = False

    def compute_membership(self, colors: Colors) -> Floats:
        return self.rule(*colors.lch)


@dataclass(frozen=True)
class AnyOf:
    """A choice of terms, such as `red or pink`."""

    options: tuple[Term, ...]
    is_shade = False

    @property
    def label(self) -> str:
        return " or ".join(option.label for option in self.options)

    @property
    def rgb(self) -> Rgb:
        return self.options[0].rgb

    def compute_membership(self, colors: Colors) -> Floats:
        """Return the best option's membership, or the sum of the basic words' if that is greater.

        So a colour that is half red and half pink is fully `red or pink`.
        """
        best, words = np.zeros((2, *colors.rgb.shape[1:]))
        for option in self.options:
            membership = option.compute_membership(colors)
            best = np.maximum(best, membership)
            words += membership if isinstance(option, Word) and option.is_basic else 0
        combined: Floats = np.maximum(best, np.minimum(words, 1))
        return combined


@dataclass(frozen=True)
class InMood:
    """The intersection of a word and a mood, such as the vivid greens."""

    word: Word
    mood: Mood

    def compute_membership(self, colors: Colors) -> Floats:
        return self.word.compute_membership(colors) * self.mood.compute_membership(colors)


def list_moods(term: Term) -> list[Mood]:
    """Return the moods of a mood or of a choice of only moods. Any other term has none."""
    options = term.options if isinstance(term, AnyOf) else (term,)
    moods = [option for option in options if isinstance(option, Mood)]
    return moods if len(moods) == len(options) else []


def get_region(term: Term) -> Region:
    if term is MULTICOLOR:
        return Region.HUES
    return Region.SCENE if list_moods(term) else Region.SUBJECT


def lab_to_rgb_tuple(lab: Floats) -> Rgb:
    """Return the sRGB value of one L*a*b* colour, clipped to the gamut."""
    red, green, blue = lab_to_rgb(lab).tolist()
    return red, green, blue


def parse_rgb(code: str) -> Rgb:
    """Return the sRGB value of a CSS colour name or a hex code with its #."""
    red, green, blue, *_ = ImageColor.getrgb(code)
    return red, green, blue


def get_representative_rgb(term: Term) -> Rgb:
    """Return one colour for `term` in the published measures: its CSS value, or else `term.rgb`."""
    key = normalize_name(term.label)
    return parse_rgb(key) if key in ImageColor.colormap and not term.is_shade else term.rgb


@lru_cache(maxsize=128)
def get_cell_memberships(term: Term) -> NDArray[np.float32]:
    """Return each cell's membership in `term`, as a read-only array of shape (CELL_COUNT,)."""
    cells, _, colors = get_gamut_cells()
    table = np.zeros(CELL_COUNT, np.float32)
    table[cells] = term.compute_membership(colors)
    table.flags.writeable = False
    return table


def _match_hue(hue: Floats, target: float) -> Floats:
    """Return 1 for a `hue` within 40 degrees of `target`, falling to 0 at 90 degrees."""
    return apply_ramp(np.abs((hue - target + 180) % 360 - 180), 90, 40)


def _score_warm(lightness: Floats, chroma: Floats, hue: Floats) -> Floats:
    warmth: Floats = _match_hue(hue, _WARMEST_HUE) * np.sqrt(apply_ramp(chroma, 6, 60))
    return warmth


def _score_cool(lightness: Floats, chroma: Floats, hue: Floats) -> Floats:
    # Pure blue and violet lie 70 degrees past the coolest hue, and are no less cool.
    cool = np.maximum(_match_hue(hue, _COOLEST_HUE - 20), _match_hue(hue, _COOLEST_HUE + 35))
    coolness: Floats = cool * np.sqrt(apply_ramp(chroma, 3, 35))
    return coolness


def _score_dark(lightness: Floats, chroma: Floats, hue: Floats) -> Floats:
    return apply_ramp(lightness, 48, 10)


def _score_light(lightness: Floats, chroma: Floats, hue: Floats) -> Floats:
    return apply_ramp(lightness, 58, 90)


def _score_pastel(lightness: Floats, chroma: Floats, hue: Floats) -> Floats:
    pastel: Floats = (
        apply_ramp(lightness, 62, 80) * apply_ramp(chroma, 5, 15) * apply_ramp(chroma, 55, 35)
    )
    return pastel


def _score_vivid(lightness: Floats, chroma: Floats, hue: Floats) -> Floats:
    # No cyan or sky blue can reach the chroma of a red or a yellow.
    return apply_ramp(chroma * (1 + 0.5 * _match_hue(hue, _COOLEST_HUE)), 30, 75)


def _score_muted(lightness: Floats, chroma: Floats, hue: Floats) -> Floats:
    mid_tone = apply_ramp(lightness, 15, 35) * apply_ramp(lightness, 90, 72)
    muted: Floats = mid_tone * apply_ramp(chroma, 2, 10) * apply_ramp(chroma, 38, 18)
    return muted


def _score_monochrome(lightness: Floats, chroma: Floats, hue: Floats) -> Floats:
    return apply_ramp(chroma, 9, 1)


def _score_neutral(lightness: Floats, chroma: Floats, hue: Floats) -> Floats:
    # Creams, beiges and taupes are neutral at a higher chroma than other tints.
    return apply_ramp(chroma - 18 * _match_earth_hue(hue), 16, 7)


def _score_earthy(lightness: Floats, chroma: Floats, hue: Floats) -> Floats:
    mid_tone = apply_ramp(lightness, 10, 22) * apply_ramp(lightness, 90, 76)
    earthy: Floats = (
        _match_earth_hue(hue) * mid_tone * apply_ramp(chroma, 6, 14) * apply_ramp(chroma, 75, 55)
    )
    return earthy


def _match_earth_hue(hue: Floats) -> Floats:
    """Return 1 from terracotta through ochre to olive, falling to 0 at red and at green."""
    return apply_ramp(np.abs(hue - 80), 56, 38)


# No single colour has this mood, so its score comes from `Region.HUES` alone.
MULTICOLOR = Mood("multicolour", (200, 90, 160), lambda *lch: np.ones_like(lch[0]), 0.2)
MOODS = {
    mood.label: mood
    for mood in (
        Mood("warm", (217, 119, 54), _score_warm),
        Mood("cool", (66, 140, 190), _score_cool),
        Mood("dark", (28, 28, 32), _score_dark),
        Mood("light", (236, 234, 228), _score_light),
        Mood("pastel", (244, 200, 214), _score_pastel),
        Mood("vivid", (240, 30, 70), _score_vivid),
        Mood("muted", (146, 132, 116), _score_muted),
        Mood("earthy", (150, 104, 62), _score_earthy),
        Mood("neutral", (196, 186, 172), _score_neutral, min_fraction=0.85),
        Mood("monochrome", (128, 128, 128), _score_monochrome, min_fraction=0.95),
        MULTICOLOR,
    )
}
