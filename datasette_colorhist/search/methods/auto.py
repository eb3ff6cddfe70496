"""Search by the Euclidean distance between signatures. `search/rerank.py` reorders the nearest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...descriptors.blob import parse_payloads
from ...descriptors.pairwise import SqlFunction, make_symmetric_function
from ...descriptors.signature.vector import (
    DIMENSIONS,
    HEADER,
    Signature,
    make_signature_comparer,
    to_similarity,
)
from ...indexes.candidates import (
    CandidateBuilder,
    Codes,
    Vectors,
    compute_euclidean_costs,
    project_batches,
)
from ...indexes.segments import ArrayBuilder, Rows
from ...store.cache import Arrays
from ..scorers import Scores, VectorScorer
from .method import ScoringMethod

_VECTOR_DIMENSIONS = 48

# Shape (rows, DIMENSIONS).
type Signatures = NDArray[np.uint8]


@dataclass(frozen=True)
class SignatureBuilder(ArrayBuilder):
    column: str = "signature"
    cache_name = "signatures 2"

    def unpack(self, cells: Sequence[bytes]) -> Signatures:
        return parse_payloads(cells, HEADER, DIMENSIONS)


class SignatureVectorBuilder(CandidateBuilder):
    cache_name = "signature vectors 1"
    unpack = SignatureBuilder().unpack

    def compute_vectors(self, batches: Sequence[Signatures]) -> tuple[Vectors, Arrays]:
        return project_batches(batches, _VECTOR_DIMENSIONS)


class SignatureScorer(VectorScorer):
    """Its scores are negated squared distances."""

    builder = SignatureBuilder()
    candidate_builder = SignatureVectorBuilder(builder.column)
    candidates_per_result = 3
    scanned_rows_per_candidate = 80
    batch_size = 512

    def __init__(self, query: Signature) -> None:
        self.query = query.values.astype(np.float32)

    def compute_costs(self, codes: Codes) -> Vectors:
        return compute_euclidean_costs(codes, self.query)

    def score_rows(self, data: Signatures, rows: Rows) -> Scores:
        differences = data.take(rows, axis=0).astype(np.float32)
        differences -= self.query
        # Every sum is an integer below 2**24, which float32 holds exactly.
        return -np.asarray(np.vecdot(differences, differences), np.float64)

    def to_reported(self, scores: Scores) -> Scores:
        return to_similarity(-scores)


METHOD = ScoringMethod(
    name="auto",
    label="Automatic",
    options=("mask",),
    weak_threshold=0.47,
    column=SignatureScorer.builder.column,
    make_scorer=lambda query, *_: SignatureScorer(query),
    descriptor_type=Signature,
    functions={
        "signature_similarity": SqlFunction(
            lambda: make_symmetric_function(make_signature_comparer), 2
        )
    },
)
