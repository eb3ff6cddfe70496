"""Predict the names of colours with a model of the answers to the xkcd colour survey.

The model is a multinomial logistic regression from CIELAB to the survey's 153 commonest answers.
`scripts/derive_color_words.py` fits it, and `survey/LICENSE.txt` gives its sources.
"""

import json
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np

from .perception import apply_ramp
from .spaces import Colors, Floats, Rgb

BASIC_COLORS = (
    "black",
    "white",
    "gray",
    "red",
    "orange",
    "yellow",
    "green",
    "blue",
    "purple",
    "pink",
    "brown",
)


# The survey's colours were seen on screens. Photographed objects are duller, and their blacks and
# whites are greyer. The constants below map photographed colours to screen colours.

# The L* of a black, a charcoal, a grey, a silver and a white object, and of pure white.
_PHOTOGRAPHED_LIGHTNESS = (7.0, 35.0, 54.0, 72.0, 95.0, 100.0)
_SCREEN_LIGHTNESS = (0.0, 25.0, 50.0, 75.0, 100.0, 104.5)
# The relative chroma gain of a dull colour, at black and at white.
_CHROMA_GAIN = (1.7, 1.1)
# The gain fades above this C*, since a vivid object already looks as it would on a screen.
_DULL_CHROMA = 29.0
# Below this C* there is no gain, since the tint is probably the illuminant's.
_CAST_CHROMA = 0.8
# The a* and b* of a neutral object in daylight, which is slightly blue.
_DAYLIGHT_CAST = complex(-0.5, -2.0)
# A screen's yellow is lighter and greener than any dye's. So a dull yellowish colour, such as beige
# or olive, gains this much L* over this range of b*.
_YELLOW_LIGHTNESS_GAIN = 8.0
_YELLOW_B_RANGE = (0.0, 15.0)
# For the same reason its hue rotates towards green, as does that of a dull teal. These are CIELAB
# hues and their rotations, in degrees.
_ROTATED_HUES = (10.0, 70.0, 130.0, 190.0, 265.0)
_HUE_ROTATIONS = (3.0, 18.0, 7.5, -19.0, -9.0)
# A vivid colour rotates by this fraction of that.
_VIVID_ROTATION_FRACTION = 0.27
# The rotation's factor at black and at white. A dark brown that rotated in full would be olive.
_ROTATION_FACTORS = (0.4, 1.6)

# Above this C*, names change with the ratio of two chromas more than with their difference.
_CHROMA_KNEE = 20.0


@dataclass(frozen=True, eq=False)
class Survey:
    """The contents of `survey/words.json`. Keys are normalized with `normalize_name`."""

    answers: list[str]
    # Of shape (answers, features).
    coefficients: Floats
    # For each word that has a fitted range, the weight of each answer in it.
    ranges: dict[str, dict[str, float]]
    # The label and hex code of each of the 949 names.
    names: dict[str, tuple[str, str]]
    # For each modifier, the fraction by which it moves a colour towards white (or black, if
    # negative), and its chroma factor.
    modifiers: dict[str, tuple[float, float]]

    def get_range_weights(self, word: str) -> Floats:
        """Return `ranges[word]` as a dense array of shape (answers,)."""
        return np.array([self.ranges[word].get(answer, 0.0) for answer in self.answers])


@cache
def load_survey() -> Survey:
    table = json.loads((files(__package__) / "survey" / "words.json").read_bytes())
    model = table.pop("model")
    return Survey(list(model), np.array(list(model.values())), **table)


def compute_features(lab: Floats) -> Floats:
    """Return the regression's inputs, shape (features, n), for `lab` of shape (3, n).

    They are quadratic in lightness, a, b and chroma. Chroma lets a name cover a sector of hues.
    """
    scale = np.hypot(lab[1], lab[2]) + 1e-9
    chroma = np.log1p(scale / _CHROMA_KNEE)
    a, b = lab[1:] * (chroma / scale)
    linear = np.array([np.ones_like(a), lab[0] / 50 - 1, a, b, chroma])
    return np.concatenate([linear, linear[1:] * linear[1], linear[2:] * a, linear[3:] * b])


def predict_answers(lab: Floats) -> Floats:
    """Return each answer's probability, shape (answers, n), for screen colours of shape (3, n)."""
    odds: Floats = load_survey().coefficients @ compute_features(lab)
    np.exp(odds, out=odds)
    odds /= odds.sum(axis=0)
    return odds


def photo_to_screen(lab: Floats) -> Floats:
    """Return the screen colours that get the same names as the photographed colours `lab`."""
    lightness = np.interp(lab[0], _PHOTOGRAPHED_LIGHTNESS, _SCREEN_LIGHTNESS)
    chroma = np.hypot(lab[1], lab[2])
    dullness = np.exp(-((chroma / _DULL_CHROMA) ** 2))
    gain = dullness * np.interp(lightness, (0, 100), _CHROMA_GAIN)
    # With a* and b* as a complex number, one product both scales and rotates them.
    tint = lab[1] + 1j * lab[2] - _DAYLIGHT_CAST
    rotation = np.interp(np.angle(tint, deg=True), _ROTATED_HUES, _HUE_ROTATIONS, period=360)
    rotation *= np.interp(lightness, (0, 100), _ROTATION_FACTORS)
    rotation *= dullness + _VIVID_ROTATION_FRACTION * (1 - dullness)
    lightness += _YELLOW_LIGHTNESS_GAIN * dullness * apply_ramp(tint.imag, *_YELLOW_B_RANGE)
    tint *= (1 + gain * chroma**2 / (chroma**2 + _CAST_CHROMA**2)) * np.exp(
        1j * np.radians(rotation)
    )
    return np.array([lightness, tint.real, tint.imag])


def screen_to_photo(rgb: Rgb) -> Floats:
    """Return the L*a*b* of the photographed colour that is named like the screen colour `rgb`."""
    # Grey is mixed in sRGB, because in CIELAB that would turn blue to violet.
    mixes = np.linspace(rgb, np.full(3, np.mean(rgb)), 101, axis=1)
    desaturated = Colors(mixes.round().astype(np.uint8)).lab
    lightness, chroma = desaturated[0, 0], np.hypot(*desaturated[1:, 0])
    desaturated[0] = np.interp(lightness, _SCREEN_LIGHTNESS, _PHOTOGRAPHED_LIGHTNESS)
    screen = photo_to_screen(desaturated)
    nearest = np.abs(np.hypot(*screen[1:]) - chroma).argmin()
    # Undo the hue rotation of `photo_to_screen`.
    tint, rotated = complex(*desaturated[1:, nearest]), complex(*screen[1:, nearest])
    tint *= np.exp(1j * np.angle(tint * rotated.conjugate()))
    return np.array([desaturated[0, 0], tint.real, tint.imag])


def normalize_name(name: str) -> str:
    """Remove separators and apostrophes from the lower-case `name`, and spell grey as gray."""
    return re.sub(r"[ _'\u2019-]", "", name).replace("grey", "gray")


@cache
def get_basic_weights() -> Floats:
    """Return the weight of each answer in each of `BASIC_COLORS`, shape (words, answers)."""
    return np.array([load_survey().get_range_weights(word) for word in BASIC_COLORS])


def classify_colors(colors: Colors) -> list[str]:
    """Return the best of `BASIC_COLORS` for each photographed colour, of shape (3, n)."""
    scores = get_basic_weights() @ predict_answers(photo_to_screen(colors.lab))
    return [BASIC_COLORS[index] for index in scores.argmax(axis=0)]
