"""Embeddings in memory, and the search for those nearest to a vector."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...descriptors.embedding import unpack_embeddings
from ...errors import ColorhistError
from ...indexes.candidates import CandidateBuilder, Codes, Vectors, project_batches
from ...indexes.segments import IndexBuilder, Rows
from ...store.cache import Arrays
from ...store.embeddings import read_embeddings
from ...store.store import Store
from ..scorers import Scores, VectorScorer

_VECTOR_DIMENSIONS = 128
# A unit vector is scaled so that its largest value is this.
_MAX_LEVEL = 127


class EmbeddingRows(NamedTuple):
    """`values * scales` are unit vectors, in half the memory of the stored ones."""

    # Shape (rows, dimensions).
    values: NDArray[np.int8]
    # Shape (rows, 1).
    scales: Vectors

    def take(self, rows: Rows | slice) -> Vectors:
        return np.asarray(self.values[rows] * self.scales[rows])

    def compute_cosines(self, rows: Rows, vectors: Vectors) -> Vectors:
        """Return shape (rows, vectors). A row's result does not depend on the other rows."""
        if vectors.shape[1] != self.values.shape[1]:
            raise ColorhistError("the query was embedded by another model than the table")
        values = self.values.take(rows, axis=0).astype(np.float32)
        return np.asarray(np.vecdot(values[:, None], vectors) * self.scales[rows])


@dataclass(frozen=True)
class EmbeddingBuilder(IndexBuilder):
    column: str = "embedding"

    @property
    def cache_name(self) -> str:
        return "embeddings 1"

    def get_last_serial(self, store: Store) -> int:
        return store.record.settings.last_embedded_serial

    def read_cells(self, store: Store, after: int, last: int, limit: int) -> list[tuple[int, Any]]:
        return read_embeddings(store, after, last, limit)

    def unpack(self, cells: Sequence[bytes]) -> EmbeddingRows:
        vectors = unpack_embeddings(cells)
        levels = np.rint(vectors * (_MAX_LEVEL / (abs(vectors).max(axis=1, keepdims=True) + 1e-9)))
        norms = np.linalg.norm(levels, axis=1, keepdims=True)
        return EmbeddingRows(levels.astype(np.int8), 1 / norms.clip(min=1))

    def build(self, batches: Sequence[EmbeddingRows]) -> Arrays:
        return EmbeddingRows(*map(np.concatenate, zip(*batches, strict=True)))._asdict()

    def load(self, arrays: Arrays) -> Any:
        return EmbeddingRows(**arrays)


class EmbeddingVectorBuilder(CandidateBuilder, EmbeddingBuilder):
    cache_name = "embedding vectors 1"

    def compute_vectors(self, batches: Sequence[EmbeddingRows]) -> tuple[Vectors, Arrays]:
        vectors = [batch.take(slice(None)).astype(np.float16) for batch in batches]
        return project_batches(vectors, min(_VECTOR_DIMENSIONS, vectors[0].shape[1] // 2 * 2))


class CosineScorer(VectorScorer):
    builder = EmbeddingBuilder()
    candidate_builder = EmbeddingVectorBuilder()
    candidates_per_result = 20
    batch_size = 256

    def __init__(self, query: Vectors) -> None:
        self.query = query

    def compute_costs(self, codes: Codes) -> Vectors:
        """A text's vector is far from every image's, so the costs are products, not distances."""
        axes, mean = codes.model["axes"], codes.model["mean"]
        costs = np.zeros_like(codes.levels)
        costs[: len(axes)] = -(axes @ self.query)[:, None] * codes.levels[: len(axes)]
        # Each segment has its own mean, and their totals are compared.
        costs[0] -= mean @ self.query
        return costs

    def score_rows(self, data: EmbeddingRows, rows: Rows) -> Scores:
        return data.compute_cosines(rows, self.query[None])[:, 0].astype(np.float64)

    def to_reported(self, scores: Scores) -> Scores:
        return scores.clip(0, 1)
