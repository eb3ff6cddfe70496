"""Score an image's swatches against a colour text."""

from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...color.books import cache_by_books
from ...color.perception import (
    CELL_COUNT,
    CELL_SIDE,
    compute_hue_axis,
    compute_similarity,
    find_cells,
    get_cell_centres,
    get_gamut_cells,
)
from ...color.scoring import (
    SCORE_DECIMALS,
    Formula,
    Matches,
    list_exclusions,
    threshold_memberships,
)
from ...color.spaces import Floats
from ...color.terms import Region, Term, get_cell_memberships, get_region
from ...color.text import parse_query
from .regions import weight_swatches
from .swatches import FRACTION_SCALE, Swatches

# The distance at which a swatch stops counting towards a shade.
_SHADE_RADIUS = 60.0
# For a palette, fractions are interpolated this far from the subject's to the whole image's.
PALETTE_IMAGE_WEIGHT = 0.85
# People mix vivid shades to find duller objects, so in a mix a hue difference counts again with
# this weight. It keeps a brown from matching a red as well as a dark red does.
_HUE_WEIGHT_IN_MIX = 1.4
# A swatch represents a shade fully if it has this part of the requested fraction.
_FULL_SWATCH_FRACTION = 0.2

# The similarity of each cell to each included term, shape (terms, CELL_COUNT).
type Table = NDArray[np.float32]


class SwatchMatcher:
    """A colour text, prepared for scoring the swatches of many images."""

    def __init__(self, text: str) -> None:
        self.query = parse_query(text)
        self.formula = Formula(self.query)
        self.image_weight = PALETTE_IMAGE_WEIGHT if self.formula.is_palette else 0.0
        self.regions = [get_region(item.term) for item in self.query.included]
        self.exclusions = list_exclusions(self.query)
        is_mix = len(self.query.included) > 1 and not self.formula.is_palette
        self._hue_weight = _HUE_WEIGHT_IN_MIX if is_mix else 0.0
        requested = np.reshape(self.formula.fractions, (-1, 1, 1))
        self._full_sizes = _compress_fractions(_FULL_SWATCH_FRACTION * requested)

    def score(self, swatches: Swatches) -> Floats:
        """Return the score of each image, in 0..1."""
        return self.formula.score(self.match(swatches)).round(SCORE_DECIMALS)

    def match(self, swatches: Swatches) -> Matches:
        similarities = self._compute_similarities(swatches.points)
        return self._sum_matches(swatches, similarities, find_cells(swatches.points))

    def get_fractions(
        self, swatches: Swatches, cells: NDArray[np.uint16], region: Region
    ) -> Floats:
        """Return each swatch's weight for an included term of `region`."""
        if region is Region.SUBJECT:
            return swatches.get_fractions(self.image_weight)
        return np.asarray(weight_swatches(swatches, cells, region) / FRACTION_SCALE)

    def match_cells(self, swatches: Swatches, cells: NDArray[np.uint16], table: Table) -> Matches:
        """Like `match`, but several times faster, by looking up `cells`: shape (swatches, images).

        `table` is `centre_table` for an estimate, or `bound_table` for an upper bound.
        """
        return self._sum_matches(swatches, table.take(cells, axis=1, mode="wrap"), cells)

    @cached_property
    def centre_table(self) -> Table:
        return self._tabulate_similarities(margin=0)

    @cached_property
    def bound_table(self) -> Table:
        return self._tabulate_similarities(margin=CELL_SIDE / 2)

    def _sum_matches(
        self, swatches: Swatches, similarities: NDArray[Any], cells: NDArray[np.uint16]
    ) -> Matches:
        fractions = swatches.get_fractions(self.image_weight).astype(similarities.dtype, order="C")
        excluded = best_swatch = None
        if self.exclusions:
            amounts = [
                weight
                * get_excluded_memberships(terms).take(cells)
                * weight_swatches(swatches, cells, region)
                for terms, region, weight in self.exclusions
            ]
            excluded = reduce(np.add, amounts).sum(axis=0, dtype=np.float64) / FRACTION_SCALE
        if any(self.formula.shades):
            best_swatch = self._weight_by_size(similarities, fractions).max(axis=1)
        for row, region in zip(similarities, self.regions, strict=True):
            row *= (
                fractions
                if region is Region.SUBJECT
                else self.get_fractions(swatches, cells, region)
            )
        any_term = similarities.max(axis=0, initial=0).sum(axis=0)
        return Matches(similarities.sum(axis=1), any_term, excluded, best_swatch)

    def find_best_swatches(self, swatches: Swatches) -> list[str | None]:
        """Return the hex code of one image's best swatch for each included term, if it has one."""
        fractions = swatches.get_fractions(self.image_weight)[:, None]
        weighted = self._weight_by_size(
            self._compute_similarities(swatches[None].points), fractions
        )
        return [swatches.get_hex(row.argmax()) if row.any() else None for row in weighted[..., 0]]

    def _tabulate_similarities(self, margin: float) -> Table:
        cells, centres = _get_gamut_centres()
        table = np.zeros((len(self.query.included), CELL_COUNT), np.float32)
        for row, similarities in zip(
            table, self._compute_similarities(centres, margin), strict=True
        ):
            row[cells] = similarities
        return table

    def _compute_similarities(self, points: NDArray[Any], margin: float = 0) -> NDArray[Any]:
        """Return the similarity of `points`, shape (3, ...), to each term: shape (terms, ...)."""
        similarities = np.empty((len(self.query.included), *points.shape[1:]), points.dtype)
        cells = None if all(self.formula.shades) else find_cells(points).astype(np.intp)
        for index, shades in enumerate(self.formula.shades):
            if shades:
                by_shade = (self._compare_with_shade(shade, points, margin) for shade in shades)
                similarities[index] = reduce(np.maximum, by_shade)
            else:
                similarities[index] = get_cell_memberships(self.query.included[index].term)[cells]
        return similarities

    def _compare_with_shade(
        self, shade: Floats, points: NDArray[Any], margin: float
    ) -> NDArray[Any]:
        """Return the maximum similarity within `margin` of `points` on each axis.

        The curve is steep near 0, to rank the nearest first. Its long tail orders the rest.
        """
        lightness, a, b = (points[axis] - value for axis, value in enumerate(shade.tolist()))
        if margin:
            lightness, a, b = ((abs(axis) - margin).clip(min=0) for axis in (lightness, a, b))
        squares = lightness * lightness + a * a + b * b
        if self._hue_weight and not margin:
            along_a, along_b = (self._hue_weight * compute_hue_axis(shade)).tolist()
            squares += np.square(along_a * a + along_b * b)
        similarities = compute_similarity(np.sqrt(squares, out=squares), _SHADE_RADIUS)
        return np.asarray(similarities * similarities)

    def _weight_by_size(self, similarities: NDArray[Any], fractions: NDArray[Any]) -> NDArray[Any]:
        """Lower the `similarities` of swatches that are small beside the requested fraction."""
        sizes: NDArray[Any] = _compress_fractions(fractions) / self._full_sizes.astype(
            fractions.dtype
        )
        sizes.clip(0, 1, out=sizes)
        sizes *= similarities
        return sizes


get_swatch_matcher = cache_by_books(SwatchMatcher, 32)


def match_swatches(swatches: Swatches, text: str) -> float:
    """Return one image's score, in 0..1. For one word it is that word's fraction of the subject."""
    return float(get_swatch_matcher(text).score(swatches[None])[0])


@lru_cache(maxsize=32)
def get_excluded_memberships(terms: tuple[Term, ...]) -> NDArray[np.float32]:
    """Return each cell's thresholded membership in any of `terms`, shape (CELL_COUNT,)."""
    return threshold_memberships(np.max([get_cell_memberships(term) for term in terms], axis=0))


@lru_cache
def _get_gamut_centres() -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    cells = get_gamut_cells()[0]
    return cells, get_cell_centres(cells)


def _compress_fractions(fractions: NDArray[Any]) -> NDArray[Any]:
    """Take the fourth root, so that a small swatch of the exact shade still counts for much."""
    roots: NDArray[Any] = np.sqrt(np.sqrt(fractions))
    return roots
