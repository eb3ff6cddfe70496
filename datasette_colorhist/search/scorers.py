"""Find the top rows of an index for one query: the candidate and exact-score stages.

An `ExactScorer` prunes rows by upper bounds, and so always finds the true top rows. A
`CandidateScorer` scores every row of a small table, and only the candidates of a large one.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..indexes.candidates import CandidateBuilder, Codes, find_candidates
from ..indexes.segments import Index, IndexBuilder, Mask, Rows, Segment, Serials, get_index
from ..store.store import Store

type Scores = NDArray[np.float64]

# A mask, or else a table, of up to this many rows is scored in full.
MAX_FULL_SCAN_ROWS = 5000
# `candidates_per_result` holds up to this many rows for each result. Beyond it, the number of
# candidates grows with the square root of that ratio.
_BASE_ROWS_PER_RESULT = 2400


class Ranking(NamedTuple):
    """Rows by descending score, and then by serial."""

    serials: Serials
    scores: Scores

    @classmethod
    def from_unsorted(cls, serials: Serials, scores: Scores, count: int | None = None) -> Ranking:
        """Sort the rows that score above -inf, and keep the top `count`."""
        is_kept = scores > -np.inf
        if count and len(scores) > count:
            is_kept &= scores >= np.partition(scores, -count)[-count]
        serials, scores = serials[is_kept], scores[is_kept]
        order = np.lexsort((serials, -scores))[:count]
        return cls(serials[order], scores[order])

    def select(self, rows: slice | NDArray[Any]) -> Ranking:
        return Ranking(self.serials[rows], self.scores[rows])


class Scorer(ABC):
    """One query under one method. Its scores are in any unit in which higher is better."""

    builder: IndexBuilder
    # How many rows to score at a time, so that the working arrays fit the processor's cache.
    batch_size = 4096
    # Whether `find_top` returns the true top rows, and so a prefix of any longer ranking.
    is_exact = False

    @abstractmethod
    def score_rows(self, data: Any, rows: Rows) -> Scores:
        """Score the ascending `rows` of a segment. A row that the method rejects gets -inf."""

    @abstractmethod
    def find_top(self, store: Store, index: Index, count: int, mask: Mask | None) -> Ranking:
        """Return at least `count` rows of `mask`, or all of them if there are fewer."""

    def to_reported(self, scores: Scores) -> Scores:
        """Convert `scores` to the unit that users see."""
        return scores

    def rank_serials(
        self,
        index: Index,
        serials: Serials,
        count: int | None = None,
        score_rows: Callable[[Any, Rows], Scores] | None = None,
    ) -> Ranking:
        """Score those of the ascending `serials` that are in `index`, and keep the top `count`."""
        scored, scores = [serials[:0]], [np.empty(0)]
        for segment in index.segments:
            for rows in _split_rows(segment.find_rows(serials), self.batch_size):
                scored.append(segment.serials[rows])
                scores.append((score_rows or self.score_rows)(segment.data, rows))
        return Ranking.from_unsorted(np.concatenate(scored), np.concatenate(scores), count)


class CandidateScorer(Scorer):
    """A scorer that cannot bound its scores."""

    candidates_per_result: float

    @abstractmethod
    def select_candidates(
        self, store: Store, index: Index, count: int, result_count: int, mask: Mask | None
    ) -> Serials:
        """Return about `count` ascending serials that should include the top `result_count`."""

    def find_top(self, store: Store, index: Index, count: int, mask: Mask | None) -> Ranking:
        row_count = len(index) if mask is None else min(len(index), int(np.count_nonzero(mask)))
        scale = math.sqrt(max(row_count / count / _BASE_ROWS_PER_RESULT, 1))
        candidate_count = math.ceil(count * self.candidates_per_result * scale)
        # The fraction of rows that are scored falls gradually from 1, so recall does too.
        candidate_count = max(candidate_count, MAX_FULL_SCAN_ROWS**2 // max(row_count, 1))
        if row_count <= candidate_count:
            serials = np.arange(index.last_serial + 1) if mask is None else mask.nonzero()[0]
            return self.rank_serials(index, serials)
        serials = self.select_candidates(store, index, candidate_count, count, mask)
        return self.rank_serials(index, serials, count)


class VectorScorer(CandidateScorer):
    """A scorer whose candidates come from the faiss index."""

    candidate_builder: CandidateBuilder
    scanned_rows_per_candidate = 64

    @abstractmethod
    def compute_costs(self, codes: Codes) -> NDArray[Any]:
        """Return a cost for each of `codes.levels`. Rows with a low total should score high."""

    def select_candidates(
        self, store: Store, index: Index, count: int, result_count: int, mask: Mask | None
    ) -> Serials:
        candidate_index = get_index(store, self.candidate_builder)
        scan_count = count * self.scanned_rows_per_candidate
        return find_candidates(candidate_index, self.compute_costs, count, scan_count, mask)


class Bounds(NamedTuple):
    """Per-row upper bounds. Row `i` can score `threshold` only if `values[i]` is high enough."""

    values: NDArray[Any]
    # Maps `threshold` to the minimum of `values` that can reach it.
    get_minimum: Callable[[float], Any] = np.float32
    # A faster `score_rows(rows, threshold)`, which may give -inf to rows below `threshold`.
    score_rows: Callable[[Rows, float], Scores] | None = None


class ExactScorer(Scorer):
    is_exact = True
    # A score that no row can exceed, and that many may have.
    max_score = np.inf

    @abstractmethod
    def compute_bounds(self, data: Any, threshold: float) -> Bounds:
        """Bound every row of a segment. `threshold` is the score to beat so far."""

    def find_top(self, store: Store, index: Index, count: int, mask: Mask | None) -> Ranking:
        search = _BranchAndBound(self, count)
        for segment in index.segments:
            if search.threshold < self.max_score:
                search.add_segment(segment, None if mask is None else mask[segment.selector])
        return search.ranking


class _BranchAndBound:
    """The top `count` rows so far. `threshold` is the lowest of their scores, once they exist."""

    def __init__(self, scorer: ExactScorer, count: int) -> None:
        self.scorer, self.count = scorer, count
        self.ranking = Ranking(np.empty(0, np.int64), np.empty(0))
        self.threshold = -np.inf

    def add_segment(self, segment: Segment, mask: Mask | None) -> None:
        scorer, size, seed_count = self.scorer, len(segment.serials), 2 * self.count + 24

        def score_all(rows: Rows, threshold: float) -> Scores:
            return scorer.score_rows(segment.data, rows)

        if (size if mask is None else np.count_nonzero(mask)) <= 2 * seed_count:
            self._add_rows(
                segment, score_all, np.arange(size) if mask is None else mask.nonzero()[0]
            )
            return
        bounds, get_minimum, score_rows = scorer.compute_bounds(segment.data, self.threshold)
        add_rows = partial(self._add_rows, segment, score_rows or score_all)
        is_open = bounds >= get_minimum(self.threshold)
        if mask is not None:
            is_open &= mask
        # Rows with the highest bounds go first, which raises the threshold for the rest.
        if is_open.all():
            add_rows(seeds := find_highest(bounds, seed_count))
            is_open = bounds >= get_minimum(self.threshold)
            is_open[seeds] = False
        rows = is_open.nonzero()[0]
        while len(rows) > (2 * seed_count if self.threshold == -np.inf else Scorer.batch_size):
            remaining_bounds = bounds[rows]
            add_rows(rows[seeds := find_highest(remaining_bounds, seed_count)])
            is_open = remaining_bounds >= get_minimum(self.threshold)
            is_open[seeds] = False
            rows = rows[is_open]
            seed_count *= 16
        add_rows(rows)

    def _add_rows(
        self, segment: Segment, score_rows: Callable[[Rows, float], Scores], rows: Rows
    ) -> None:
        for batch in _split_rows(rows, max(self.scorer.batch_size, self.count // 2)):
            serials, top = segment.serials[batch], self.ranking
            # A tie is broken by serial.
            if self.threshold >= self.scorer.max_score and serials[0] > top.serials[-1]:
                return
            scores = score_rows(batch, self.threshold)
            if len(kept := (scores >= self.threshold).nonzero()[0]):
                self.ranking = top = Ranking.from_unsorted(
                    np.concatenate([top.serials, serials[kept]]),
                    np.concatenate([top.scores, scores[kept]]),
                    self.count,
                )
                if len(top.scores) == self.count:
                    self.threshold = float(top.scores[-1])


def find_highest(values: NDArray[Any], count: int) -> Rows:
    """Return the ascending indices of the highest `values`: from `count` to twice as many."""
    if len(values) <= count:
        return np.arange(len(values))
    # The maxima of interleaved groups give a cutoff for a fraction of the cost of a partition.
    group_count = min(8 * count, len(values))
    maxima = values[: len(values) // group_count * group_count].reshape(-1, group_count).max(axis=0)
    rows = np.flatnonzero(values >= np.partition(maxima, -count)[-count])
    if len(rows) > 2 * count:
        rows = np.sort(rows[np.argsort(-values[rows].astype(float), kind="stable")[: 2 * count]])
    return rows


def _split_rows(rows: Rows, size: int) -> Iterator[Rows]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
