"""Summarize many images as one palette, and as a mosaic of samples."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..color.perception import compute_distance, find_cells, to_perceptual
from ..color.spaces import Colors, Floats
from ..descriptors.swatches.clusters import cluster_colors
from ..descriptors.swatches.palette import to_palette_entries
from ..descriptors.swatches.swatches import Swatches
from ..indexes.segments import Mask, get_index
from ..search.swatch_index import SwatchBuilder
from ..search.tags import get_tag_values
from ..store.scope import Scope

Serials = NDArray[np.intp]
Palette = list[dict[str, Any]]

MAX_COLORS = 20
# A palette is made from at most this many images. Many palettes share a budget of them.
SAMPLE_ROWS = 2_000
_SAMPLE_BUDGET = 8_000
_MIN_SAMPLE_ROWS = 20
# Colours nearer to each other than this, in `perception.distance`, are one entry of a palette.
_MIN_COLOR_DISTANCE = 9.0
# In choosing a palette's colours, a swatch this far from grey counts double. Dull shades are in
# every image, and would otherwise crowd out the rest.
_VIVID_CHROMA = 12.0
# A palette is chosen from this many colours. One with less than this fraction joins its neighbours.
_CANDIDATE_COUNT = 40
_MIN_COLOR_FRACTION = 0.007

# Hue runs along the mosaic's longer side.
_MOSAIC_ASPECT_RATIO = 2.4
_MAX_MOSAIC_ROWS = 8
# The hue order starts here, in degrees, so that crimson stays beside red.
_FIRST_HUE = 340.0


def compute_palettes(scope: Scope, groups: Sequence[Serials]) -> list[Palette]:
    """Return each group's subject palette, `[{"hex", "share", "name"}, ...]`, largest first."""
    index = get_index(scope.store, SwatchBuilder())
    rows_per_group = min(SAMPLE_ROWS, max(_SAMPLE_BUDGET // max(len(groups), 1), _MIN_SAMPLE_ROWS))

    def compute_palette(serials: Serials) -> Palette:
        parts = []
        for segment in index.segments:
            rows = segment.serials.searchsorted(serials).clip(max=len(segment.serials) - 1)
            # Keep only the serials that are in this segment.
            parts.append(segment.data.swatches[rows[segment.serials[rows] == serials]])
        return (
            _merge_swatches(Swatches.concatenate(parts))
            if any(len(part.records) for part in parts)
            else []
        )

    samples = [sample_serials(serials, rows_per_group) for serials in groups]
    key = "palettes", *(serials.tobytes() for serials in samples)
    return scope.cache.get_or_compute(key, lambda: list(map(compute_palette, samples)))


def split_by_code(
    codes: NDArray[np.int32], mask: Mask, included_codes: Sequence[int]
) -> list[Serials]:
    """Return the serials in `mask` for each of `included_codes`. `codes` is by serial."""
    serials = np.flatnonzero(mask[: len(codes)])
    group_by_code = np.full(
        max([int(codes.max()), *included_codes]) + 1,
        len(included_codes),
        np.min_scalar_type(len(included_codes)),
    )
    group_by_code[list(included_codes)] = np.arange(len(included_codes))
    groups_by_row = group_by_code[codes[serials]]
    ends = np.bincount(groups_by_row, minlength=len(included_codes) + 1).cumsum()
    return np.split(serials[groups_by_row.argsort(kind="stable")], ends)[: len(included_codes)]


def sample_serials(serials: Serials, max_rows: int) -> Serials:
    """Return a reproducible random sample of at most `max_rows` of `serials`, in order."""
    if len(serials) <= max_rows:
        return serials
    return np.sort(np.random.default_rng(0).choice(serials, max_rows, replace=False))


def build_mosaic(scope: Scope, serials: Serials) -> list[list[int]]:
    """Return equal columns of serials, ordered by hue, each running from light to dark.

    Each tile stands for equally many images of about its hue and lightness, and shows the most
    colourful of them. Images without a hue come last.
    """
    serials = sample_serials(serials, SAMPLE_ROWS)
    hue, lightness, colorfulness = (
        get_tag_values(scope.store, name)[serials] for name in ("hue", "lightness", "colorfulness")
    )
    hue_order = np.lexsort((-colorfulness, (hue - _FIRST_HUE) % 360))
    height = min(max(round(math.sqrt(len(serials) / _MOSAIC_ASPECT_RATIO)), 1), _MAX_MOSAIC_ROWS)
    width = min(len(serials) // height, math.ceil(_MAX_MOSAIC_ROWS * _MOSAIC_ASPECT_RATIO))
    return [
        [
            int(serials[tile[colorfulness[tile].argmax()]])
            for tile in np.array_split(column[np.argsort(-lightness[column])], height)
        ]
        for column in (np.array_split(hue_order, width) if width else [])
    ]


def _merge_swatches(swatches: Swatches) -> Palette:
    """Return a palette of actual swatches, giving every image the same weight."""
    fractions = swatches.get_fractions().ravel()
    largest_first = np.argsort(-fractions, kind="stable")[: np.count_nonzero(fractions)]
    # The largest swatch in each cell of colour space stands for all of them.
    cells = find_cells(swatches.points).ravel()[largest_first]
    _, first, cell = np.unique(cells, return_index=True, return_inverse=True)
    weights: NDArray[Any] = np.bincount(cell, fractions[largest_first] / fractions.sum())
    rgb = swatches.rgb.reshape(3, -1)[:, largest_first[first]]

    chosen, totals = _select_representatives(rgb, weights)
    order = np.argsort(-totals, kind="stable")
    return to_palette_entries(rgb[:, chosen[order]], totals[order])


def _select_representatives(
    rgb: NDArray[np.uint8], weights: Floats
) -> tuple[NDArray[np.intp], Floats]:
    """Return indexes into `rgb`, shape (3, n), and the total weight nearest to each."""
    points = to_perceptual(Colors(rgb))
    saliency = weights * (1 + (np.hypot(*points[1:]) / _VIVID_CHROMA) ** 2)
    centres, _ = cluster_colors(rgb, saliency, _CANDIDATE_COUNT, _MIN_COLOR_DISTANCE, 0)
    chosen = np.unique(
        compute_distance(to_perceptual(Colors(centres))[..., None], points).argmin(axis=1)
    )
    distances = compute_distance(points[:, chosen, None], points)
    nearest = distances.argmin(axis=0)
    kept = _prune_colors(
        distances[:, chosen], np.bincount(nearest, weights), np.bincount(nearest, saliency)
    )
    totals: NDArray[Any] = np.bincount(distances[kept].argmin(axis=0), weights)
    return chosen[kept], totals


def _prune_colors(
    distances: Floats, weights: NDArray[Any], saliency: NDArray[Any]
) -> NDArray[np.bool_]:
    """Merge the least salient colours into their neighbours. Return a mask of the rest."""
    kept = np.ones(len(distances), bool)
    np.fill_diagonal(distances, np.inf)
    while (too_small := kept & (weights < _MIN_COLOR_FRACTION)).any() or kept.sum() > MAX_COLORS:
        losses = saliency * distances.min(axis=1) ** 2
        removed = np.where(too_small if too_small.any() else kept, losses, np.inf).argmin()
        neighbor = distances[removed].argmin()
        weights[neighbor] += weights[removed]
        saliency[neighbor] += saliency[removed]
        kept[removed], distances[:, removed] = False, np.inf
    return kept
