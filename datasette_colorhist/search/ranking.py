"""Iterate over the rows in scope, best first, ranking only as many as are consumed."""

import math
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..indexes.segments import Index, Mask, resize_mask
from ..store.scope import Member, Scope
from .scorers import Ranking, Scorer

# Rows are ranked in windows, each this many times longer than the one before.
_WINDOW_GROWTH = 4
# A SQL filter that keeps at least this fraction of a sample is checked on the top rows only. Any
# other is first run over the whole table.
_MIN_CHECKED_SELECTIVITY = 0.04
_SAMPLE_ROWS = 128
# Once a window has this fraction of the rows, reading the whole table is cheaper than checking it.
_MAX_WINDOW_FRACTION = 0.02


class RankedRow(NamedTuple):
    serial: int
    score: float
    member: Member


def iter_windows(
    scope: Scope,
    index: Index,
    scorer: Scorer,
    mask: Mask | None,
    window: int,
    closed_groups: Container[Any],
) -> Iterator[Ranking]:
    """Yield consecutive parts of the ranking of the rows in `mask` that pass the SQL filters.

    About `window` rows are ranked first. The consumer adds to `closed_groups` each value of
    `scope.group` of which it needs no more rows.

    The ranking is the same however much of it is consumed, so pages are slices of one list. To keep
    it sorted, a row that one window's candidates missed is left out of the later windows.
    """
    size = index.last_serial + 1
    mask = None if mask is None else resize_mask(mask, size)
    # The fraction of the rows in `mask` that are expected to pass, or None if all do.
    selectivity = _estimate_selectivity(scope, size) if scope.where else None
    if selectivity is not None and selectivity < _MIN_CHECKED_SELECTIVITY:
        mask, selectivity = _intersect_masks(mask, scope.get_mask(), size), None
    window = math.ceil(1.25 * window / selectivity) if selectivity else window
    max_score = np.inf
    while True:
        serials, scores = scorer.find_top(scope.store, index, window, mask)
        start = np.count_nonzero(scores > max_score)
        ranking = Ranking(serials[start:], scorer.to_reported(scores[start:]))
        yield from select_members(scope, [ranking], window // 4) if selectivity else [ranking]
        if len(serials) != window:
            return
        mask = np.ones(size, bool) if mask is None else mask.copy()
        mask[serials] = False
        max_score, window = min(max_score, scores[-1]), window * _WINDOW_GROWTH
        if window > _MAX_WINDOW_FRACTION * len(index) and selectivity:
            mask, selectivity = _intersect_masks(mask, scope.get_mask(), size), None
        if window > _MAX_WINDOW_FRACTION * len(index) and scope.group is not None:
            values, codes = scope.factorize_groups()
            is_open = np.array([*(value not in closed_groups for value in values), True])
            mask = _intersect_masks(mask, is_open[codes], size)


def _estimate_selectivity(scope: Scope, size: int) -> float:
    sample = np.unique(np.random.default_rng(0).integers(0, size, _SAMPLE_ROWS))
    return float(scope.contains(sample).mean())


def _intersect_masks(mask: Mask | None, other: Mask, size: int) -> Mask:
    return resize_mask(other, size) if mask is None else mask & resize_mask(other, size)


def select_members(scope: Scope, rankings: Iterable[Ranking], size: int) -> Iterator[Ranking]:
    """Drop the rows that are not in `scope`, checking at least `size` at a time."""
    for batch in _split_rankings(rankings, size):
        yield batch.select(scope.contains(batch.serials))


def iter_members(scope: Scope, rankings: Iterable[Ranking], size: int) -> Iterator[RankedRow]:
    """Like `select_members`, but yield each row with its key and group."""
    for batch in _split_rankings(rankings, size):
        members = scope.find_members(serials := batch.serials.tolist(), verify_digest=False)
        for serial, score in zip(serials, batch.scores.tolist(), strict=True):
            if serial in members:
                yield RankedRow(serial, score, members[serial])


def _split_rankings(rankings: Iterable[Ranking], size: int) -> Iterator[Ranking]:
    """Later batches are longer, since checking one against a view can cost a table scan."""
    consumed_count = 0
    for ranking in rankings:
        while len(ranking.serials):
            length = max(size, consumed_count // 2, 1)
            yield (batch := ranking.select(slice(length)))
            ranking = ranking.select(slice(length, None))
            consumed_count += len(batch.serials)


def take_rows(rankings: Iterator[Ranking], count: int) -> tuple[Ranking, Ranking]:
    """Consume `rankings` until they give `count` rows. Return those rows and the surplus."""
    taken = Ranking(np.empty(0, np.int64), np.empty(0))
    while len(taken.serials) < count and (ranking := next(rankings, None)):
        taken = Ranking(*map(np.concatenate, zip(taken, ranking, strict=True)))
    return taken.select(slice(count)), taken.select(slice(count, None))
