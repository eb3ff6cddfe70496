"""Score a histogram against a colour text. Shades within one bin are not distinguished."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...color.bins import compute_bin_memberships
from ...color.books import cache_by_books
from ...color.scoring import SCORE_DECIMALS, Formula, Matches, list_terms, threshold_memberships
from ...color.spaces import Colors, Floats
from ...color.spec import Spec
from ...color.terms import MULTICOLOR, get_representative_rgb
from ...color.text import ColorQuery, WeightedTerm, parse_query
from ...errors import ColorhistError
from .counts import TOTAL, Histogram

# Weights are integers up to this, so that float32 holds every sum exactly.
_MAX_WEIGHT = 255


class HistogramMatcher:
    """A colour text, prepared for scoring histograms of one spec."""

    def __init__(self, text: str, spec: Spec) -> None:
        self.query = _parse_histogram_query(text)
        self.formula = Formula(self.query)
        memberships = np.stack([compute_bin_memberships(t, spec) for t in list_terms(self.query)])
        included, excluded = np.split(memberships, [len(self.query.included)])
        any_included = included.max(axis=0, initial=0)
        any_excluded = threshold_memberships(excluded.max(axis=0, initial=0))
        # Shape (included terms + 2, bins).
        self.weights = np.rint(_MAX_WEIGHT * np.vstack([included, any_included, any_excluded]))

    def score(self, sums: NDArray[Any]) -> Floats:
        """Return each image's score, in 0..1. `sums` is `weights @ counts`, with a column each."""
        return self.formula.score(self.match(sums)).round(SCORE_DECIMALS)

    def match(self, sums: NDArray[Any]) -> Matches:
        fractions = np.divide(sums, _MAX_WEIGHT * TOTAL, dtype=np.float64)
        return Matches(fractions[:-2], fractions[-2], fractions[-1])


get_histogram_matcher = cache_by_books(HistogramMatcher, 64)


def match_histogram(histogram: Histogram, text: str) -> float:
    """Return one image's score, in 0..1. For one colour it is that colour's fraction."""
    matcher = get_histogram_matcher(text, histogram.spec)
    return float(matcher.score(matcher.weights @ histogram.counts[:, None])[0])


def build_color_histogram(text: str, spec: Spec) -> Histogram:
    """Return the histogram of an image that has one flat colour for each term of `text`."""
    items = _parse_included_terms(text)
    rgb = np.array([get_representative_rgb(item.term) for item in items], np.uint8).T
    weights = np.bincount(spec.find_bins(Colors(rgb)), [item.share for item in items], spec.bins)
    return Histogram.from_weights(spec, weights)


def build_soft_histogram(text: str, spec: Spec) -> Histogram:
    """Return a query histogram in which each word is spread over the bins of its range."""
    weights = np.zeros(spec.bins)
    for item in _parse_included_terms(text):
        term = item.term
        spread = np.zeros(spec.bins) if term.is_shade else compute_bin_memberships(term, spec) ** 2
        spread[spec.find_bins(Colors(np.array(term.rgb, np.uint8)[:, None]))] = 1
        weights += item.share * spread / spread.sum()
    return Histogram.from_weights(spec, weights)


def _parse_histogram_query(text: str) -> ColorQuery:
    query = parse_query(text)
    if MULTICOLOR in list_terms(query):
        raise ColorhistError(
            "multicolour cannot be measured in a histogram: use the method match without hist, "
            "or palette_match()"
        )
    return query


def _parse_included_terms(text: str) -> tuple[WeightedTerm, ...]:
    query = _parse_histogram_query(text)
    if query.excluded:
        raise ColorhistError(
            "a histogram cannot say `not`: leave that colour out, or use the method match"
        )
    return query.included
