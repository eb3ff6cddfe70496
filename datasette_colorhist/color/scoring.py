"""The score of colour text, given how much of each colour an image has.

Arrays hold fractions of an image, and have shape (terms, images) or (images,).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .perception import apply_ramp, to_perceptual
from .spaces import Colors
from .terms import AnyOf, Region, Term, get_region, list_moods
from .text import ColorQuery, WeightedTerm

# A subject has a colour from this fraction on, or from half of the requested fraction.
HAS_COLOR_FRACTION = 0.1
# Scores are rounded, so that the order of summation cannot change them.
SCORE_DECIMALS = 6
# In a palette, a shade with this chroma has twice the weight of a grey.
DOUBLE_WEIGHT_CHROMA = 40.0

# The exponent of the coverage in the score. The terms' scores have the rest.
_COVERAGE_WEIGHT = 0.4
# Unless the text is a palette, the lowest of the terms' scores has this part of their weight. So a
# missing term makes a weak match, however small its requested fraction.
_LOWEST_TERM_WEIGHT = 0.75
# How much of a shade's score depends on its matched fraction. The rest is its best swatch's.
_FRACTION_WEIGHT = 0.4
# Words and a few shades describe the subject, and each is required. This many shades are a
# palette, which describes the whole image more loosely.
_MIN_PALETTE_SHADES = 4
# The score of a missing term among many.
_MISSING_TERM_SCORE = 0.005
_MISSING_TERM_SCORE_IN_PALETTE = 0.12
# An image with this fraction of excluded colours scores 0.
_MAX_EXCLUDED_FRACTION = 0.5
# `threshold_memberships` gives 0 up to the first of these, and 1 from the second.
_MEMBERSHIP_THRESHOLDS = (0.3, 0.6)

type PerTerm = Sequence[NDArray[Any]] | NDArray[Any]


def get_shade_points(term: Term) -> list[NDArray[np.float64]]:
    """Return the perceptual point of a shade, or of each in a choice of shades. A word has none."""
    options = term.options if isinstance(term, AnyOf) else (term,)
    if not all(option.is_shade for option in options):
        return []
    return [to_perceptual(Colors(np.array(option.rgb, np.uint8))) for option in options]


class Matches(NamedTuple):
    """The fractions of some images that match a colour text."""

    by_term: PerTerm
    any_term: NDArray[Any]
    excluded: NDArray[Any] | None = None
    # For each shade, the similarity of its best swatch. A histogram has no swatches.
    best_swatch: NDArray[Any] | None = None


class Formula:
    """The score of one colour text. It rises with every field of `Matches` but `excluded`."""

    def __init__(self, query: ColorQuery) -> None:
        self.fractions = [item.share for item in query.included]
        self.shades = [get_shade_points(item.term) for item in query.included]
        self.is_palette = all(self.shades) and len(self.shades) >= _MIN_PALETTE_SHADES
        weights = np.array(self.fractions)
        if self.is_palette:
            chromas = np.array([np.hypot(*points[0][1:]) for points in self.shades])
            weights *= 1 + chromas / DOUBLE_WEIGHT_CHROMA
        self.weights: list[float] = (weights / weights.sum()).tolist()
        self.lowest_weight = 0.0 if self.is_palette or len(weights) < 2 else _LOWEST_TERM_WEIGHT

    def score(self, matches: Matches) -> NDArray[Any]:
        """Return the weighted geometric mean of the term scores, their lowest and the coverage."""
        scores = np.ones_like(matches.any_term)
        if self.fractions:
            missing = _MISSING_TERM_SCORE_IN_PALETTE if self.is_palette else _MISSING_TERM_SCORE
            logs, lowest = np.zeros_like(scores), np.zeros_like(scores)
            for index, weight in enumerate(self.weights):
                floor = missing * (1 - weight)
                term_logs = _log_safely(floor + (1 - floor) * self.score_term(index, matches))
                logs += weight * (1 - self.lowest_weight) * term_logs
                np.minimum(lowest, term_logs, out=lowest)
            logs = (1 - _COVERAGE_WEIGHT) * (logs + self.lowest_weight * lowest)
            scores = np.exp(logs + _COVERAGE_WEIGHT * _log_safely(self.compute_coverage(matches)))
        if matches.excluded is not None:
            scores *= compute_exclusion_factor(matches.excluded)
        return scores

    def score_term(self, index: int, matches: Matches) -> NDArray[Any]:
        """Return how well each image matches the included term at `index`, in 0..1."""
        requested = self.fractions[index]
        # With a scalar operand, `clip` is several times faster than `np.minimum`.
        scores: NDArray[Any] = matches.by_term[index].clip(0, requested) / requested
        if matches.best_swatch is not None and self.shades[index]:
            scores = matches.best_swatch[index] * (1 - _FRACTION_WEIGHT + _FRACTION_WEIGHT * scores)
        return scores

    def compute_coverage(self, matches: Matches) -> NDArray[Any]:
        """Return the part of all the requested fractions that each image has, in 0..1."""
        pairs = zip(matches.by_term, self.fractions, strict=True)
        total = sum(matched.clip(0, requested) for matched, requested in pairs)
        # `any_term` keeps one pixel from counting for two similar terms.
        coverage: NDArray[Any] = np.minimum(matches.any_term, total) / sum(self.fractions)
        return coverage


def compute_exclusion_factor(excluded: NDArray[Any]) -> NDArray[Any]:
    """Return the factor, in 0..1, by which the fraction `excluded` multiplies a score."""
    factor: NDArray[Any] = apply_ramp(excluded, _MAX_EXCLUDED_FRACTION, 0) ** 2
    return factor


class Exclusion(NamedTuple):
    """Excluded terms that are sought in the same region, and the weight of their fraction."""

    terms: tuple[Term, ...]
    region: Region
    weight: float


def list_exclusions(query: ColorQuery) -> list[Exclusion]:
    """An excluded mood gives a score of 0 only if it fills the image, as a backdrop nearly can."""
    return [
        Exclusion(terms, region, _MAX_EXCLUDED_FRACTION if region is Region.SCENE else 1)
        for region in Region
        if (terms := tuple(term for term in query.excluded if get_region(term) is region))
    ]


def threshold_memberships(memberships: NDArray[Any]) -> NDArray[Any]:
    """Push `memberships` to 0 or 1, so that doubtful colours do not add up to a certain one."""
    return apply_ramp(memberships, *_MEMBERSHIP_THRESHOLDS)


def has_colors(query: ColorQuery, fractions: PerTerm) -> NDArray[np.bool_]:
    """Return which images have every included colour and no excluded one.

    `fractions` has a row for each of `list_terms(query)`.
    """
    included, excluded = np.split(np.round(fractions, SCORE_DECIMALS), [len(query.included)])
    required = np.array(list(map(_get_required_fraction, query.included)))
    limits = np.array([_get_required_fraction(WeightedTerm(term, 1)) for term in query.excluded])
    has_included = (included >= required[:, None]).all(axis=0)
    return np.asarray(has_included & (excluded < limits[:, None]).all(axis=0))


def _get_required_fraction(item: WeightedTerm) -> float:
    if not (moods := list_moods(item.term)):
        return min(HAS_COLOR_FRACTION, item.share / 2)
    # Moods overlap other terms, so only a stated weight lowers their fraction.
    return min(mood.min_fraction for mood in moods) * (item.share if item.is_stated else 1)


def list_terms(query: ColorQuery) -> list[Term]:
    return [*(item.term for item in query.included), *query.excluded]


def _log_safely(values: NDArray[Any]) -> NDArray[Any]:
    """The offset is so small that a score with a factor of 0 still rounds to 0."""
    logs: NDArray[Any] = np.log(values + 1e-30)
    return logs
