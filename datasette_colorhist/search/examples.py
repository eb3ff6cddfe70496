"""Score rows against several positive and negative examples, under any method."""

from functools import reduce
from typing import Any

import numpy as np

from ..indexes.candidates import find_candidates
from ..indexes.segments import Index, Mask, Rows, Serials, get_index
from ..store.store import Store
from .scorers import (
    CandidateScorer,
    ExactScorer,
    Scorer,
    Scores,
    VectorScorer,
    find_highest,
)

# Keeps the ratio of two scores finite where both are 0.
_EPSILON = 1e-12
# Upper bounds are a poorer guide than vectors to the rows that lie between the examples.
_CANDIDATES_PER_RESULT_BY_VECTORS = 20
_CANDIDATES_PER_RESULT_BY_BOUNDS = 400


class ExampleScorer(CandidateScorer):
    """A row's mean score over `positives`, made worse by its similarity to each of `negatives`."""

    def __init__(
        self, positives: list[Scorer], negatives: list[Scorer], higher_is_better: bool
    ) -> None:
        self.positives, self.negatives = positives, negatives
        self.higher_is_better = higher_is_better
        self.builder = positives[0].builder
        self.batch_size = positives[0].batch_size
        self.candidates_per_result = (
            _CANDIDATES_PER_RESULT_BY_BOUNDS
            if positives[0].is_exact
            else _CANDIDATES_PER_RESULT_BY_VECTORS
        )

    def score_rows(self, data: Any, rows: Rows) -> Scores:
        def to_reported(scorer: Scorer, scores: Scores) -> Scores:
            return np.where(scores == -np.inf, 0, scorer.to_reported(scores))

        by_example = [scorer.score_rows(data, rows) for scorer in self.positives]
        scores = np.mean(list(map(to_reported, self.positives, by_example, strict=True)), axis=0)
        for scorer in self.negatives:
            similarities = to_reported(scorer, scorer.score_rows(data, rows))
            positive, negative = np.square([scores, similarities]) + _EPSILON
            total = positive + negative
            scores *= positive / total if self.higher_is_better else total / negative
        # A row is rejected only if every positive example rejects it.
        return np.where(np.max(by_example, axis=0) == -np.inf, -np.inf, self.to_reported(scores))

    def to_reported(self, scores: Scores) -> Scores:
        return scores if self.higher_is_better else -scores

    def select_candidates(
        self, store: Store, index: Index, count: int, result_count: int, mask: Mask | None
    ) -> Serials:
        """The top rows are either near one positive example, or between them all."""
        nearest = [s.find_top(store, index, 4 * result_count, mask).serials for s in self.positives]
        if scorers := [scorer for scorer in self.positives if isinstance(scorer, VectorScorer)]:
            vectors = get_index(store, scorers[0].candidate_builder)
            intermediate = find_candidates(
                vectors,
                lambda codes: np.sum([scorer.compute_costs(codes) for scorer in scorers], axis=0),
                count,
                count * scorers[0].scanned_rows_per_candidate,
                mask,
            )
        else:
            intermediate = self._select_by_bounds(index, count, mask)
        return reduce(np.union1d, nearest, intermediate)

    def _select_by_bounds(self, index: Index, count: int, mask: Mask | None) -> Serials:
        scorers = [scorer for scorer in self.positives if isinstance(scorer, ExactScorer)]
        serials = []
        for segment in index.segments:
            bounds = [scorer.compute_bounds(segment.data, -np.inf).values for scorer in scorers]
            sums = np.sum(bounds, axis=0, dtype=np.float32)
            rows = np.arange(len(sums)) if mask is None else mask[segment.selector].nonzero()[0]
            serials.append(segment.serials[rows[find_highest(sums[rows], count)]])
        return np.concatenate(serials)
