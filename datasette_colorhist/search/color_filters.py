"""The masks of the options `has_color` and `within`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..color.perception import CELL_COUNT, compute_ciede2000, get_gamut_cells
from ..color.scoring import has_colors, list_terms, threshold_memberships
from ..color.spaces import Colors, Floats
from ..color.terms import AnyOf, Term, get_cell_memberships, get_region
from ..color.text import ColorQuery, parse_query
from ..descriptors.swatches.match import get_swatch_matcher
from ..descriptors.swatches.swatches import Swatches
from ..errors import ColorhistError, format_value
from ..indexes.segments import Mask, Serials, get_index
from ..store.store import Store
from ..time_limit import check_time_limit
from .labels import LabelRules
from .swatch_index import MAX_CACHED_TERMS, SwatchBuilder, SwatchRows

# The CIEDE2000 difference of a cell's centre from a shade exceeds that of any colour in the cell
# by at most this.
_CELL_TOLERANCE = 4.0
# The formula is discontinuous at opposite hues, by up to this factor. Up to the second number only
# near-greys have opposite hues, and their jump is within the tolerance.
_MAX_JUMP_FACTOR = 2.0
_MAX_CONTINUOUS_DIFFERENCE = 8.0
_BATCH_ROWS = 2**12
# Whole masks are cached too, in a quarter of the memory.
_CACHED_FRACTIONS = 4


def match_has_color(store: Store, text: str) -> Mask:
    """Return the rows that have each included colour of `text`, and no excluded one."""
    query = parse_query(text)
    labels = LabelRules.find(store, query)

    def match_segment(data: SwatchRows) -> Mask:
        fractions = [
            data.get_fractions(
                _get_thresholded_memberships,
                term,
                _CACHED_FRACTIONS,
                region=get_region(term),
            )
            for term in list_terms(query)
        ]
        return _apply_thresholds(query, labels, fractions, data.serials)

    return _match_segments(store, ("has_color", query, labels), match_segment)


def match_within(store: Store, text: str, max_difference: float) -> Mask:
    """Return the rows that have each included colour of `text`, to within a CIEDE2000 difference.

    A word is a range of colours, and all of them are within any difference of it.
    """
    matcher = get_swatch_matcher(text)
    if not matcher.query.included:
        raise ColorhistError(f"within needs a colour to be near, and {format_value(text)} has none")
    query = ColorQuery(matcher.query.included)
    neighbourhoods = [_Neighbourhood(item.term, max_difference) for item in query.included]
    labels = LabelRules.find(store, query)

    def match_segment(data: SwatchRows) -> Mask:
        mask = np.ones(len(data), bool)
        for batch in data.iter_batches():
            for near in neighbourhoods:
                mask[batch] &= near.may_contain.take(data.cells[batch], mode="wrap").any(axis=1)
        if labels:
            mask |= labels.match_favored().take(data.serials, mode="clip")
        candidates = np.flatnonzero(mask)
        for start in range(0, len(candidates), _BATCH_ROWS):
            check_time_limit()
            rows = candidates[start : start + _BATCH_ROWS]
            swatches, cells = data.swatches[rows], data.cells[rows].T
            sums = [
                (
                    near.contains(swatches, cells) * matcher.get_fractions(swatches, cells, region)
                ).sum(axis=0)
                for near, region in zip(neighbourhoods, matcher.regions, strict=True)
            ]
            mask[rows] = _apply_thresholds(query, labels, sums, data.serials[rows])
        return mask

    return _match_segments(store, ("within", query, max_difference, labels), match_segment)


def _apply_thresholds(
    query: ColorQuery, labels: LabelRules | None, fractions: list[Any], serials: Serials
) -> Mask:
    if labels:
        pairs = zip(list_terms(query), fractions, strict=True)
        fractions = [labels.adjust_fractions(term, values, serials) for term, values in pairs]
    return has_colors(query, np.array(fractions, np.float64))


def _get_thresholded_memberships(term: Term) -> NDArray[np.float32]:
    return threshold_memberships(get_cell_memberships(term))


class _Neighbourhood:
    """The colours within `max_difference` of `term`. Only undecided cells need an exact test."""

    def __init__(self, term: Term, max_difference: float) -> None:
        options = term.options if isinstance(term, AnyOf) else (term,)
        self._targets = [Colors(np.array(option.rgb, np.uint8)).lab for option in options]
        self._max_difference = max_difference
        # For each cell, whether all of its colours are inside, and whether any may be.
        self._contains_all, self.may_contain = np.zeros((2, CELL_COUNT), bool)
        for option in options:
            if not option.is_shade:
                self._contains_all |= _get_thresholded_memberships(option) >= 1
        cells, centres, _ = get_gamut_cells()
        is_continuous = max_difference <= _MAX_CONTINUOUS_DIFFERENCE
        radius = max_difference * (1 if is_continuous else _MAX_JUMP_FACTOR) + _CELL_TOLERANCE
        self.may_contain[cells] = self._compute_differences(centres) <= radius
        self.may_contain |= self._contains_all

    def contains(self, swatches: Swatches, cells: NDArray[np.uint16]) -> NDArray[np.bool_]:
        is_inside = self._contains_all.take(cells)
        is_undecided = self.may_contain.take(cells) & ~is_inside
        differences = self._compute_differences(Colors(swatches.rgb[:, is_undecided]).lab)
        is_inside[is_undecided] = differences.round(6) <= self._max_difference
        return is_inside

    def _compute_differences(self, lab: Floats) -> Floats:
        return np.asarray(np.min([compute_ciede2000(t, lab) for t in self._targets], axis=0))


def _match_segments(
    store: Store, key: tuple[Any, ...], match_segment: Callable[[SwatchRows], Mask]
) -> Mask:
    index = get_index(store, SwatchBuilder())
    mask = np.zeros(index.last_serial + 1, bool)
    for segment in index.segments:
        # One request needs the same mask several times: to rank and to count.
        compute = partial(match_segment, segment.data)
        mask[segment.selector] = segment.data.cache.get_or_compute(key, compute, MAX_CACHED_TERMS)
    return mask
