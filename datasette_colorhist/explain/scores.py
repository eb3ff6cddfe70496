"""The figures that make up one row's score, for each method."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..color.perception import compute_distance
from ..color.scoring import compute_exclusion_factor
from ..color.spaces import lab_to_rgb
from ..color.terms import Region, get_region
from ..descriptors.colorwise.blocks import Blocks
from ..descriptors.colorwise.compare import BlockQuery
from ..descriptors.embedding import Embedding
from ..descriptors.histogram.counts import Histogram
from ..descriptors.histogram.match import get_histogram_matcher
from ..descriptors.layout import compare as layouts
from ..descriptors.layout.colors import GRID, Layout
from ..descriptors.registry import SUBJECT, SWATCHES
from ..descriptors.signature.color import COLOR_PARTS
from ..descriptors.signature.vector import Signature, to_similarity
from ..descriptors.swatches.match import get_swatch_matcher
from ..descriptors.swatches.similarity import IMAGE_WEIGHT, PaletteComparer
from ..descriptors.swatches.swatches import Swatches
from ..search.methods.colorwise import ColorWiseScorer
from ..search.methods.description import Description
from ..search.plan import Plan
from ..search.query import ColorText
from ..store.store import Store
from .figures import (
    Cell,
    Figure,
    Histograms,
    Panel,
    Panels,
    Part,
    Parts,
    format_hex,
    format_percent,
)
from .labels import explain_label

_MOOD_REGIONS = {
    Region.SCENE: "the picture, apart from any white backdrop",
    Region.HUES: "a rainbow's variety of hues",
}
# In points.
_FULL_BAR = 25
_SIGNATURE_PARTS = (
    ("Colours", "which, and how much of each", ("colors", "mean")),
    ("Subject", "the colours in the middle", ("subject",)),
    ("Layout", "the colours above and below", ("layout",)),
    ("Shading", "how colours change with light", ("shading",)),
    ("Texture", "grain, edges and lines", ("texture",)),
)
_MAX_PALETTE_PARTS = 8


def to_points(squared_distances: Any) -> Any:
    """Rescale distances between signatures, so that `points` scores 100 / (100 + points)."""
    return 100 * (1 / to_similarity(squared_distances) - 1)


def _explain_auto(query: Signature, stored: Signature, plan: Plan) -> Figure:
    squares = np.square(query.values.astype(np.float64) - stored.values)
    sums = to_points(np.add.reduceat(squares, np.cumsum([0, *COLOR_PARTS.values()])))
    points = dict(zip([*COLOR_PARTS, "texture"], sums.tolist(), strict=True))
    parts = []
    for label, detail, names in _SIGNATURE_PARTS:
        amount = sum(points[name] for name in names)
        parts.append(Part(label, f"{amount:.1f}", amount, detail))
    parts.append(Part("In all", f"{sums.sum():.1f}"))
    return Parts("How it differs from the query", "Shorter is more alike.", parts, _FULL_BAR)


def _explain_match(text: ColorText, stored: Histogram | Swatches, plan: Plan) -> Figure:
    if isinstance(stored, Histogram):
        binned = get_histogram_matcher(text.text, stored.spec)
        query, formula = binned.query, binned.formula
        matches = binned.match(binned.weights @ stored.counts[:, None])
        swatches: list[str | None] = [None] * len(query.included)
        is_subject = plan.column is SUBJECT
    else:
        matcher = get_swatch_matcher(text.text)
        query, formula = matcher.query, matcher.formula
        matches, swatches = matcher.match(stored[None]), matcher.find_best_swatches(stored)
        is_subject = not formula.is_palette
    region = "the subject" if is_subject else "the picture"

    def make_part(label: str, amounts: NDArray[Any], detail: str, *colors: str | None) -> Part:
        amount = float(amounts[0])
        return Part(label, f"{amount:.2f}", amount, detail, list(filter(None, colors)))

    parts = []
    for index, item in enumerate(query.included):
        term_region = (
            _MOOD_REGIONS.get(get_region(item.term), region)
            if isinstance(stored, Swatches)
            else region
        )
        detail = f"{format_percent(matches.by_term[index][0])} of {term_region}"
        detail += f" (asked for {format_percent(item.share)})" if item.share < 1 else ""
        if matches.best_swatch is not None and formula.shades[index]:
            detail += (
                f"; the nearest colour is {format_percent(matches.best_swatch[index, 0])} alike"
            )
        scores, color = formula.score_term(index, matches), format_hex(item.term.rgb)
        parts.append(make_part(item.term.label, scores, detail, color, swatches[index]))
    note = "1 is in full." + " Each colour is beside its best match here." * any(swatches)
    # A single word's coverage equals its score.
    if parts[1:] or matches.best_swatch is not None:
        detail = "how much it has of all that was asked for"
        parts.append(make_part("Coverage", formula.compute_coverage(matches), detail))
        note += " The score is a mean of these, in which a low one pulls it far down."
    if query.excluded and matches.excluded is not None:
        label = "not " + ", ".join(term.label for term in query.excluded)
        detail = f"it has {format_percent(matches.excluded[0])}; the score is multiplied by this"
        parts.append(make_part(label, compute_exclusion_factor(matches.excluded), detail))
    return Parts("How well it has each colour", note, parts)


def _explain_palette(query: Swatches, stored: Swatches, plan: Plan) -> Figure:
    comparer = PaletteComparer(query)
    maxima, scores = (comparer.compute_contributions(s[None])[:, 0] for s in (query, stored))
    nearest = compute_distance(comparer.points[..., None], stored.points).argmin(axis=1)
    fractions = query.get_fractions(IMAGE_WEIGHT)[comparer.indices]
    shown, others = np.split(np.argsort(-maxima, kind="stable"), [_MAX_PALETTE_PARTS])
    parts = []
    for index in shown:
        colors = query.get_hex(comparer.indices[index]), stored.get_hex(nearest[index])
        detail = f"{format_percent(fractions[index])} of the query"
        parts.append(Part(colors[0], f"{scores[index]:.3f}", scores[index], detail, colors))
    if len(others):
        parts.append(Part(f"{len(others)} more", f"{scores[others].sum():.3f}"))
    note = (
        "Each of the query's colours is beside the nearest in this picture, and adds to the score "
        "as far as the picture has colours like it. Large and vivid ones can add the most."
    )
    return Parts("What each colour adds", note, parts, maxima.max())


def _explain_intersect(query: Histogram, stored: Histogram, plan: Plan) -> Figure:
    note = (
        "Each colour counts for the smaller of its shares in the two pictures. Those add up to "
        "the score, which is the solid part here."
    )
    intersection = np.minimum(query.fractions, stored.fractions).sum()
    return Histograms(f"Colours in common: {format_percent(intersection)}", note, query, stored)


def _explain_euclid(query: Histogram, stored: Histogram, plan: Plan) -> Figure:
    note = (
        "The score is made of the parts that only one picture has: it is the root of the sum of "
        "their squares. So one large gap counts for more than many small ones."
    )
    return Histograms("Where their colours differ", note, query, stored)


def _explain_quad(query: Histogram, stored: Histogram, plan: Plan) -> Figure:
    note = (
        "The score is made of the parts that only one picture has. Too little of one colour is "
        "made up for by too much of another, as far as the two are alike."
    )
    return Histograms("Where their colours differ", note, query, stored)


def _explain_layout(query: layouts.LayoutQuery, stored: Layout, plan: Plan) -> Figure:
    distances = query.compute_cell_distances(stored.planes[..., None])[:, 0]
    differences = [
        Cell(similarity=float(layouts.to_similarity(distance)), text=f"{distance:.0f}")
        if weight
        else Cell()
        for distance, weight in zip(distances, query.weights, strict=True)
    ]
    query_colors = lab_to_rgb(query.lab.mean(axis=1, dtype=np.float64)).T
    stored_colors = stored.draw_preview().pixels.reshape(-1, 4)
    note = (
        "Colours are compared place by place. A difference of 2 can just be seen, and hatched "
        "places do not count. The lower the overall difference, here "
        f"{query.compute_distances(stored.planes[..., None])[0]:.1f}, the higher the score."
    )
    panels = [
        Panel("The query", GRID.columns, _to_cells(query_colors, query.mask)),
        Panel("This picture", GRID.columns, _to_cells(stored_colors, query.mask)),
        Panel("Their difference", math.isqrt(layouts.CELL_COUNT), differences),
    ]
    return Panels("Which colour lies where", note, panels)


def _explain_colorwise(blocks: Blocks, stored: Blocks, plan: Plan) -> Figure:
    scorer = ColorWiseScorer(blocks, plan.column, plan.options)
    query, grid, stored = scorer.query, blocks.grid, stored.to_grid(blocks.grid)
    votes = query.compute_votes(stored.planes).tolist()
    similarities = [Cell()] * grid.size
    for block in query.counted:
        single = BlockQuery(query.blocks.apply_mask((np.arange(grid.size) == block).reshape(grid)))
        similarities[block] = Cell(similarity=float(single.compute_similarity(stored.planes)))
    note = (
        f"A block votes, shown by a dot, if its hue and saturation agree. {sum(votes)} of "
        f"{len(query.counted)} voted, and a picture needs {scorer.min_votes} to be listed. "
        "The score is then the mean similarity of the blocks, which counts brightness too."
    )
    pairs = zip(_to_cells(stored.to_rgba(), query.counts), votes, strict=True)
    panels = [
        Panel("The query", grid.columns, _to_cells(query.blocks.to_rgba(), query.counts)),
        Panel(
            "This picture", grid.columns, [replace(cell, is_marked=vote) for cell, vote in pairs]
        ),
        Panel("Darker is more alike", grid.columns, similarities),
    ]
    return Panels("The main colour of each block", note, panels)


def _explain_semantic(query: Embedding, stored: Embedding, plan: Plan) -> Figure:
    cosine = float(query.values @ stored.values)
    parts = [Part("Same kind of thing", f"{cosine:.2f}", cosine, "the cosine of their embeddings")]
    note = "1 is the same picture. The model looks at what is shown more than at its colours."
    return Parts("What the model sees", note, parts)


def explain_description(
    description: Description, store: Store, serial: int, plan: Plan
) -> list[Figure]:
    """Return the factors of a text's score, and then the parts of the engine's."""
    factors, parsed = description.compute_factors(np.array([serial])), description.parsed
    engine, words, color, subject = (float(values[0]) for values in factors)
    parts, figures = [], list[Figure]()
    if parsed.subject:
        is_in_text = description.matches is not None and description.matches[serial:][:1].any()
        detail = "its text has these words" if is_in_text else "as the model sees it"
        parts.append(Part(parsed.subject, f"{subject:.2f}", subject, detail))
    if parsed.color:
        label = explain_label(store, parsed.color, serial)
        detail = "by its label" if label else "by its pixels"
        if description.words and not label:
            detail = f"the mean of {engine:.2f} by its pixels and {words:.2f} by the model"
        parts.append(Part(parsed.color, f"{color:.2f}", color, detail))
        swatches = Swatches.unpack(store.read_descriptor(serial, SWATCHES.name))
        figures.append(label or _explain_match(ColorText(parsed.color), swatches, plan))
    note = "1 is in full." + " The score is the product of the two." * bool(parts[1:])
    return [Parts("How well it fits the text", note, parts), *figures]


def _to_cells(colors: NDArray[np.uint8], mask: NDArray[np.bool_]) -> list[Cell]:
    """Convert `colors`, shape (cells, 3 or 4). Transparent and masked cells are blank."""
    return [
        Cell(format_hex(color[:3]) if is_included and color[3:].all() else None)
        for color, is_included in zip(colors, mask, strict=True)
    ]


# By method. Each takes the prepared query, the row's descriptor and the plan.
EXPLAINERS: dict[str, Callable[[Any, Any, Plan], Figure]] = {
    "auto": _explain_auto,
    "match": _explain_match,
    "palette": _explain_palette,
    "intersect": _explain_intersect,
    "euclid": _explain_euclid,
    "quad": _explain_quad,
    "layout": _explain_layout,
    "colorwise": _explain_colorwise,
    "semantic": _explain_semantic,
}
