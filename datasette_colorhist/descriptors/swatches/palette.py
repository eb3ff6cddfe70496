"""The palette: a few named colours that summarize an image's subject."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...color.naming import classify_colors
from ...color.spaces import Colors, Floats
from ...imaging.pixels import Pixels
from ..histogram.counts import Histogram, round_to_total
from ..subject.weights import build_trimmed_histogram, weight_pixels
from .clusters import cluster_colors
from .swatches import Swatches
from .tags import Tags, compute_tags

MAX_PALETTE_COLORS = 6

# Swatches within the first perceptual distance are shading on one surface. In a scene they are as
# likely to be sea and sky, so the second distance applies.
_MIN_DISTANCES = (16.0, 7.0)
# The overlap of the subject's and the image's fractions, for a product on a backdrop and a scene.
_OVERLAPS = (0.5, 0.65)
# A swatch with less of the subject than this has no entry of its own.
_MIN_FRACTION = 0.025


@dataclass(frozen=True, eq=False)
class Subject:
    """Everything that is stored about the colours of an image's subject."""

    histogram: Histogram
    swatches: Swatches
    palette: list[dict[str, Any]]
    tags: Tags


def describe_subject(pixels: Pixels) -> Subject:
    return describe_subjects([pixels])[0]


def describe_subjects(images: Sequence[Pixels]) -> list[Subject]:
    """Return `describe_subject` for each image. Running each step for all of them is faster."""
    weighted = [weight_pixels(pixels) for pixels in images]
    histograms = [build_trimmed_histogram(pixels.totals) for pixels in weighted]
    swatches = list(map(Swatches.from_pixels, images, weighted, strict=True))
    palettes = list(map(build_palette, swatches))
    tags = [
        compute_tags(swatch_set.colors, swatch_set.get_fractions(), swatch_set.get_fractions(1))
        for swatch_set in swatches
    ]
    return list(map(Subject, histograms, swatches, palettes, tags, strict=True))


def build_palette(swatches: Swatches) -> list[dict[str, Any]]:
    """Return [{"hex": "#rrggbb", "share": 0.42, "name": "red"}, ...], largest first."""
    fractions = swatches.get_fractions()
    overlap = np.minimum(fractions, swatches.get_fractions(1)).sum()
    min_distance = np.interp(overlap, _OVERLAPS, _MIN_DISTANCES)
    rgb, members = cluster_colors(
        swatches.rgb, fractions, MAX_PALETTE_COLORS, min_distance, _MIN_FRACTION
    )
    totals = members @ fractions
    order = np.argsort(-totals, kind="stable")
    return to_palette_entries(rgb[:, order], totals[order])


def to_palette_entries(rgb: NDArray[np.uint8], weights: Floats) -> list[dict[str, Any]]:
    """Format `rgb`, shape (3, n), as a palette. `weights` become thousandths that sum to 1."""
    thousandths = round_to_total(weights, 1000).tolist()
    names = classify_colors(Colors(rgb))
    return [
        {"hex": f"#{color.tobytes().hex()}", "share": count / 1000, "name": name}
        for color, count, name in zip(rgb.T, thousandths, names, strict=True)
    ]


def serialize_palette(colors: list[dict[str, Any]]) -> str:
    return json.dumps(colors, separators=(",", ":"))
