"""Search for the same colours as an image's, regardless of their positions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...color.perception import CELL_COUNT, get_cell_centres
from ...descriptors.pairwise import Comparer, SqlFunction, make_symmetric_function
from ...descriptors.swatches.similarity import PaletteComparer, apply_kernel, compute_weights
from ...descriptors.swatches.swatches import Swatches
from ...indexes.candidates import (
    Codes,
    Vectors,
    compute_euclidean_costs,
    project_batches,
)
from ...indexes.segments import Rows
from ...store.cache import Arrays
from ..scorers import Scores, VectorScorer
from ..swatch_index import SwatchBuilder, SwatchRows
from .anchors import (
    AnchorBuilder,
    Cells,
    build_feature_table,
    compute_anchor_distances,
    fit_anchors,
    sum_features,
)
from .method import ScoringMethod

_ANCHOR_COUNT = 192
_VECTOR_DIMENSIONS = 48


class PaletteVectorBuilder(AnchorBuilder):
    """Unit vectors whose inner products approximate the score, by the Nyström method."""

    cache_name = "palette vectors 1"

    def compute_vectors(self, batches: Sequence[tuple[Swatches, Cells]]) -> tuple[Vectors, Arrays]:
        anchors = fit_anchors(batches, _ANCHOR_COUNT)
        values, axes = np.linalg.eigh(apply_kernel(compute_anchor_distances(anchors, anchors)))
        model = {"anchors": anchors, "whitening": axes / np.sqrt(values.clip(1e-3))}
        features = build_feature_table(partial(_compute_features, model))
        centres = get_cell_centres(np.arange(CELL_COUNT))
        vectors = []
        for swatches, cells in batches:
            weights = compute_weights(swatches, centres.take(cells.T, axis=1))
            vectors.append(_normalize(sum_features(features, cells, weights.T)))
        projected, projection = project_batches(vectors, _VECTOR_DIMENSIONS)
        return projected, {**model, **projection}


def _compute_features(model: Arrays, points: NDArray[Any]) -> NDArray[Any]:
    """Return shape (points, anchors)."""
    products = apply_kernel(compute_anchor_distances(points, model["anchors"]))
    return np.asarray(products @ model["whitening"])


def _normalize(vectors: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9))


class PaletteScorer(VectorScorer):
    builder = SwatchBuilder()
    candidate_builder = PaletteVectorBuilder(builder.column)
    candidates_per_result = 4
    batch_size = 128

    def __init__(self, query: Swatches) -> None:
        self.comparer = PaletteComparer(query)

    def compute_costs(self, codes: Codes) -> Vectors:
        vector = self.comparer.weights @ _compute_features(codes.model, self.comparer.points)
        return compute_euclidean_costs(codes, _normalize(vector))

    def score_rows(self, data: SwatchRows, rows: Rows) -> Scores:
        return self.comparer.score(data.swatches[rows])


def _make_comparer(blob: object) -> Comparer:
    comparer = PaletteComparer(Swatches.unpack(blob))
    return lambda other: float(comparer.score(Swatches.unpack(other)[None])[0])


METHOD = ScoringMethod(
    name="palette",
    label="The same colours",
    weak_threshold=0.6,
    column=PaletteScorer.builder.column,
    make_scorer=lambda query, *_: PaletteScorer(query),
    descriptor_type=Swatches,
    functions={
        "palette_similarity": SqlFunction(partial(make_symmetric_function, _make_comparer), 2)
    },
)
