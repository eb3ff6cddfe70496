"""Search by colour text: in the swatches, or in a histogram if the option `hist` names one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...color.perception import find_cells
from ...color.scoring import SCORE_DECIMALS, Matches
from ...color.spec import Spec
from ...color.terms import get_cell_memberships
from ...descriptors.histogram.counts import Histogram
from ...descriptors.histogram.match import get_histogram_matcher, match_histogram
from ...descriptors.pairwise import SqlFunction, require_text
from ...descriptors.registry import SWATCHES, Column
from ...descriptors.swatches.match import (
    PALETTE_IMAGE_WEIGHT,
    SwatchMatcher,
    Table,
    get_excluded_memberships,
    get_swatch_matcher,
    match_swatches,
)
from ...descriptors.swatches.swatches import Swatches
from ...indexes.candidates import Codes, Vectors
from ...indexes.segments import Index, Mask, Rows, Serials, resize_mask
from ...store.cache import Arrays
from ...store.store import Store
from ..labels import LabelRules
from ..options import Options
from ..query import ColorText
from ..scorers import Bounds, ExactScorer, Scorer, Scores, VectorScorer
from ..swatch_index import SwatchBuilder, SwatchRows
from .anchors import (
    AnchorBuilder,
    Cells,
    build_feature_table,
    compute_anchor_distances,
    fit_anchors,
    sum_features,
)
from .histogram_index import ColumnBuilder, Columns
from .method import ScoringMethod

# Batches of this many bounds fit the processor's cache.
_BOUND_BATCH_ROWS = 2**15
# Bounds are float32 and scores are rounded, so either may be off by this much.
_ROUNDING_ERROR = 1e-5

# A row's amount of an anchor is the sum, over its swatches, of a Gaussian of their distance times a
# power of their fraction. Its vector holds the log of each amount, plus a floor.
_ANCHOR_COUNT = 96
_ANCHOR_SIGMA = 12.0
_FRACTION_POWER = 0.7
_MIN_AMOUNT = 0.03
# The kernel ridge regression that interpolates between anchors.
_INTERPOLATION_SIGMA = 20.0
_RIDGE = 0.03
# A row has few of the many anchors in a word's range, so their mean needs more weight.
_RANGE_GAIN = 2.0
# Of n candidates, this times the square root of n get exact scores, or two for each result.
_EXACT_SCORE_FACTOR = 2.5
# If the shades fill less of the subject than this, the top rows are those with the nearest swatch,
# however small. Anchors are too far apart to find those.
_MIN_INDEXED_FRACTION = 0.5


@dataclass(frozen=True)
class LabelledText(ColorText):
    """Colour text for a table in which some rows' labels affect it."""

    labels: LabelRules


def apply_labels(store: Store, text: ColorText) -> ColorText:
    labels = LabelRules.find(store, get_swatch_matcher(text.text).query)
    return LabelledText(text.text, labels) if labels else text


class SwatchScorer(Scorer):
    builder = SwatchBuilder()
    batch_size = 1024

    def __init__(self, matcher: SwatchMatcher, labels: LabelRules | None = None) -> None:
        self.matcher, self.labels = matcher, labels

    def score_rows(self, data: SwatchRows, rows: Rows) -> Scores:
        matches = self.matcher.match(data.swatches[rows])
        return self.score_matches(matches, data, rows).round(SCORE_DECIMALS)

    def score_cells(self, data: SwatchRows, rows: Rows | slice, table: Table) -> Scores:
        matches = self.matcher.match_cells(data.swatches[rows], data.cells[rows].T, table)
        return self.score_matches(matches, data, rows)

    def score_matches(self, matches: Matches, data: SwatchRows, rows: Rows | slice) -> Scores:
        if self.labels:
            matches = self.labels.adjust_matches(matches, data, rows)
        return self.matcher.formula.score(matches)


class WordScorer(SwatchScorer, ExactScorer):
    """For text without shades. Each row's fraction of each word is cached, and bounds its score."""

    max_score = 1.0

    def compute_bounds(self, data: SwatchRows, threshold: float) -> Bounds:
        """Return the scores that rows would have if no swatch matched two terms."""
        included = [
            data.get_fractions(get_cell_memberships, item.term, region=region)
            for item, region in zip(self.matcher.query.included, self.matcher.regions, strict=True)
        ]
        amounts = [
            weight * data.get_fractions(get_excluded_memberships, terms, region=region)
            for terms, region, weight in self.matcher.exclusions
        ]
        excluded = reduce(np.add, amounts) if amounts else None
        bounds = np.ones(len(data), np.float32)
        for batch in data.iter_batches(_BOUND_BATCH_ROWS):
            by_term = [fractions[batch] for fractions in included]
            matches = Matches(by_term, bounds[batch], None if excluded is None else excluded[batch])
            bounds[batch] = self.score_matches(matches, data, batch)
        return Bounds(bounds, lambda threshold: threshold - _ROUNDING_ERROR)


class AccentScorer(WordScorer):
    """For shades that fill a small part of the subject. It scans the cell of every swatch."""

    def compute_bounds(self, data: SwatchRows, threshold: float) -> Bounds:
        bounds = [
            self.score_cells(data, batch, self.matcher.bound_table) for batch in data.iter_batches()
        ]
        return Bounds(np.concatenate(bounds), lambda threshold: threshold - _ROUNDING_ERROR)


@dataclass(frozen=True)
class ShadeVectorBuilder(AnchorBuilder):
    # See `Swatches.get_fractions`.
    image_weight: float

    @property
    def cache_name(self) -> str:
        return f"shade vectors {self.image_weight} 1"

    def compute_vectors(self, batches: Sequence[tuple[Swatches, Cells]]) -> tuple[Vectors, Arrays]:
        anchors = fit_anchors(batches, _ANCHOR_COUNT)
        features = build_feature_table(
            lambda points: _apply_gaussian(points, anchors, _ANCHOR_SIGMA)
        )
        amounts = [
            sum_features(
                features, cells, swatches.get_fractions(self.image_weight).T ** _FRACTION_POWER
            ).T
            for swatches, cells in batches
        ]
        gram = _apply_gaussian(anchors, anchors, _INTERPOLATION_SIGMA)
        inverse = np.linalg.inv(gram + _RIDGE * np.eye(len(gram)))
        return np.log(np.hstack(amounts) + _MIN_AMOUNT), {"anchors": anchors, "inverse": inverse}


def _apply_gaussian(points: NDArray[Any], anchors: Vectors, sigma: float) -> NDArray[Any]:
    return np.asarray(np.exp(np.square(compute_anchor_distances(points, anchors) / sigma) / -2))


def _normalize_sum(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(values / (abs(values.sum()) + 1e-12))


SHADE_VECTOR_BUILDERS = {
    weight: ShadeVectorBuilder(SWATCHES.name, weight) for weight in (0.0, PALETTE_IMAGE_WEIGHT)
}


class ShadeScorer(SwatchScorer, VectorScorer):
    scanned_rows_per_candidate = 20

    def __init__(self, matcher: SwatchMatcher, labels: LabelRules | None = None) -> None:
        super().__init__(matcher, labels)
        self.candidate_builder = SHADE_VECTOR_BUILDERS[matcher.image_weight]
        # Many rows are nearly tied for a single shade, and anchors cannot separate them.
        is_mix = len(matcher.formula.shades) > 1 and all(matcher.formula.shades)
        self.candidates_per_result = 40 if is_mix and not matcher.query.excluded else 160

    def compute_costs(self, codes: Codes) -> NDArray[Any]:
        """Reward each term's log amount, and penalize the amount of excluded colours."""
        query, formula, anchors = self.matcher.query, self.matcher.formula, codes.model["anchors"]
        cells, weights = find_cells(anchors), np.zeros(anchors.shape[1])
        # Any term may be the lowest, so that weight is divided evenly.
        term_weights = np.array(formula.weights)
        term_weights += formula.lowest_weight * (term_weights.mean() - term_weights)
        for item, shades, weight in zip(query.included, formula.shades, term_weights, strict=True):
            if len(shades) == 1:
                kernel = _apply_gaussian(shades[0][:, None], anchors, _INTERPOLATION_SIGMA)[0]
                weights += weight * _normalize_sum(codes.model["inverse"] @ kernel)
            else:
                weights += (
                    weight * _RANGE_GAIN * _normalize_sum(get_cell_memberships(item.term)[cells])
                )
        costs = -weights[:, None] * codes.levels
        if query.excluded:
            memberships = _normalize_sum(get_excluded_memberships(query.excluded)[cells])
            costs += _RANGE_GAIN * memberships[:, None] * np.exp(codes.levels)
        return np.asarray(costs)

    def select_candidates(
        self, store: Store, index: Index, count: int, result_count: int, mask: Mask | None
    ) -> Serials:
        """Anchors are far apart, so their candidates are narrowed by the swatches' cells."""
        score_cells = partial(self.score_cells, table=self.matcher.centre_table)
        serials = super().select_candidates(store, index, count, result_count, mask)
        if self.labels:
            # Anchors know nothing of labels, so the rows that these favour compete on their own.
            favored = resize_mask(self.labels.match_favored(), index.last_serial + 1)
            favored = favored if mask is None else favored & resize_mask(mask, len(favored))
            others = favored.nonzero()[0]
            if len(others) > count:
                others = super().select_candidates(store, index, count, result_count, favored)
            serials = np.union1d(serials, others)
        kept_count = max(round(_EXACT_SCORE_FACTOR * count**0.5), 2 * result_count)
        return np.sort(self.rank_serials(index, serials, kept_count, score_cells).serials)


class HistogramScorer(ExactScorer):
    def __init__(self, text: str, column: str, spec: Spec) -> None:
        self.builder = ColumnBuilder(column, spec)
        self.matcher = get_histogram_matcher(text, spec)

    def compute_bounds(self, data: Columns, threshold: float) -> Bounds:
        scores = self.matcher.score(data.sum_weighted(self.matcher.weights))
        return Bounds(scores, float, lambda rows, _: scores[rows])

    def score_rows(self, data: Columns, rows: Rows) -> Scores:
        return self.matcher.score(data.sum_weighted(self.matcher.weights)[:, rows])


def _make_scorer(query: ColorText, column: Column, _: Options) -> Scorer:
    if isinstance(column.shape, Spec):
        return HistogramScorer(query.text, column.name, column.shape)
    matcher = get_swatch_matcher(query.text)
    labels = query.labels if isinstance(query, LabelledText) else None
    if not any(matcher.formula.shades):
        return WordScorer(matcher, labels)
    is_accent = sum(matcher.formula.fractions) < _MIN_INDEXED_FRACTION
    return (AccentScorer if is_accent else ShadeScorer)(matcher, labels)


def _match_swatch_blob(blob: object, colors: object) -> float:
    return match_swatches(Swatches.unpack(blob), require_text(colors, "the colours"))


def _match_histogram_blob(blob: object, colors: object) -> float:
    return match_histogram(Histogram.unpack(blob), require_text(colors, "the colours"))


METHOD = ScoringMethod(
    name="match",
    label="These colours",
    options=("hist",),
    # In contact sheets of photographs and products, the requested colours stop showing about here.
    weak_threshold=0.15,
    column=SWATCHES.name,
    make_scorer=_make_scorer,
    descriptor_type=None,
    converters={ColorText: lambda query, _: query},
    functions={
        "palette_match": SqlFunction.from_function(_match_swatch_blob, 2),
        "hist_match": SqlFunction.from_function(_match_histogram_blob, 2),
    },
)
