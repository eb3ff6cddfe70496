"""Prepare figures for the templates: overlaid histograms, query panels and palette bars."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...color.phrases import parse_text
from ...color.spaces import Colors
from ...color.spec import Spec, compute_bin_colors
from ...color.terms import Term
from ...color.text import parse_query
from ...descriptors.layout.sketch import Sketch
from ...descriptors.preview import sort_by_hue
from ...explain.figures import Cell, Histograms, Panel, format_hex
from ...imaging.pixels import Pixels
from ...search.query import ColorText, SearchText, SketchText, Target

MAX_BINS = 40
_MIN_BIN_FRACTION = 0.002
# In degrees, where red, orange, green, blue and purple end. Each runs the other way in lightness
# from the one before, so that a bar has few sudden steps.
_HUE_BANDS = (15, 52, 170, 255, 335)
# The C* below which a colour goes with the greys, and the L* above which it takes black text.
_MAX_GREY_CHROMA = 11
_MIN_LIGHTNESS_FOR_BLACK_TEXT = 55


@dataclass(frozen=True)
class Bin:
    color: str
    query: float
    result: float


def build_overlay(figure: Histograms, images: Sequence[Pixels]) -> list[Bin]:
    """Return the `MAX_BINS` largest bins of `figure`, sorted by hue."""
    query, result = figure.query.fractions, figure.result.fractions
    heights = np.maximum(query, result)
    tallest = np.argsort(-heights, kind="stable")[:MAX_BINS]
    bins_shown = tallest[heights[tallest] >= min(_MIN_BIN_FRACTION, heights.max())]
    colors = _compute_mean_bin_colors(figure.query.spec, images)
    bins_shown = bins_shown[sort_by_hue(colors[:, bins_shown])]
    return [
        Bin(format_hex(colors[:, index]), float(query[index]), float(result[index]))
        for index in bins_shown
    ]


def build_query_panel(target: Target | None) -> Panel | None:
    """Return a panel that depicts a sketch or a text's colours, or None for an image query."""

    def build_cells(terms: Sequence[Term | None]) -> list[Cell]:
        return [Cell(format_hex(term.rgb) if term else None) for term in terms]

    if isinstance(target, SketchText):
        sketch = Sketch.parse(target.text)
        return Panel("Your sketch", sketch.grid.columns, build_cells(sketch.cells))
    if isinstance(target, ColorText | SearchText):
        color = target.text if isinstance(target, ColorText) else parse_text(target.text).color
        terms = [included.term for included in parse_query(color).included] if color else []
        return Panel(target.text, len(terms) or 1, build_cells(terms or [None]))
    return None


def build_palette_bar(palette: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Sort `palette` for display, and add a contrasting `text` colour to each swatch.

    Chromatic swatches come first, by hue, and then the greys from light to dark.
    """
    rgb = np.array([list(bytes.fromhex(swatch["hex"][1:])) for swatch in palette], np.uint8)
    colors = Colors(rgb.reshape(-1, 3).T)
    lightness, a, b = colors.lab
    bands = np.searchsorted(_HUE_BANDS, colors.quantize_hue(360), "right") % len(_HUE_BANDS)
    bands[np.hypot(a, b) < _MAX_GREY_CHROMA] = len(_HUE_BANDS)
    return [
        palette[index]
        | {"text": "#000" if lightness[index] > _MIN_LIGHTNESS_FOR_BLACK_TEXT else "#fff"}
        for index in np.lexsort((np.where(bands % 2, -lightness, lightness), bands))
    ]


def _compute_mean_bin_colors(spec: Spec, images: Sequence[Pixels]) -> NDArray[np.uint8]:
    """Return each bin's mean RGB, shape (3, bins). The centre of white's HSV bin is lilac."""
    sums, pixel_counts = compute_bin_colors(spec).astype(np.float64), np.ones(spec.bins)
    for image in images:
        bins = spec.find_bins(image.colors).ravel()
        sums += [np.bincount(bins, plane.ravel(), spec.bins) for plane in image.colors.rgb]
        pixel_counts += np.bincount(bins, minlength=spec.bins)
    return np.rint(sums / pixel_counts).astype(np.uint8)
