"""The models to compare, each ranking a fixed set of images with the search's own scorers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from ..color.spaces import Floats
from ..color.spec import Spec
from ..descriptors.registry import (
    EMBEDDING,
    STANDARD_SPECS,
    make_histogram_column,
    parse_histogram_column,
)
from ..indexes.segments import Index
from ..search.methods.registry import SCORING_METHODS
from ..search.options import Options
from ..search.plan import Plan
from ..search.rerank import Reranking, get_pool_size
from ..store.record import TableRecord


@dataclass(frozen=True)
class Model:
    method: str
    spec: Spec | None = None

    @property
    def column(self) -> str:
        return (
            make_histogram_column(self.spec).name
            if self.spec
            else SCORING_METHODS[self.method].column
        )

    def to_json(self) -> dict[str, Any]:
        hist = str(self.spec) if self.spec else None
        name = f"{self.method} {hist}" if hist else self.method
        return {"name": name, "method": self.method, "hist": hist}


_IMAGE_METHODS = [
    method
    for method in SCORING_METHODS.values()
    if method.descriptor_type and method.column != EMBEDDING.name
]
# Three histogram methods in two colour spaces make the six that Jeong compared.
MODELS = [
    *(Model(method.name) for method in _IMAGE_METHODS if "hist" not in method.options),
    *(
        Model(method.name, STANDARD_SPECS[space])
        for space in ("hsv", "rgb")
        for method in _IMAGE_METHODS
        if "hist" in method.options
    ),
]


class Ranker:
    """Applies `model` to images that are identified by their indexes in `blobs`."""

    def __init__(self, record: TableRecord, model: Model, blobs: Sequence[bytes]) -> None:
        self.method = SCORING_METHODS[model.method]
        self.column = record.recipe.blob_columns.get(model.column) or parse_histogram_column(
            model.column
        )
        self.blobs = blobs
        self.index = Index.from_cells(self._build_plan(0).scorer.builder, blobs)

    def rank_images(self, image: int) -> NDArray[np.int64]:
        """Return all other images in the order in which a search for `image` gives them."""
        plan = self._build_plan(image)
        order = plan.scorer.rank_serials(
            self.index, np.delete(np.arange(len(self.blobs)), image)
        ).serials
        if plan.is_reranked and len(pool := order[: get_pool_size(len(self.blobs))]):
            scores = Reranking(plan.positives[0].values, self.index.take(pool)).scores
            pool[:] = pool[np.argsort(-scores, kind="stable")]
        return order

    def score_pairs(self, pairs: Sequence[tuple[int, int]]) -> Floats:
        """Return each pair's score, negated if it is a distance."""
        scores = []
        for first, second in pairs:
            scorer = self._build_plan(first, min_votes=0).scorer
            scores.append(
                scorer.to_reported(scorer.rank_serials(self.index, np.array([second])).scores)
            )
        return np.concatenate(scores) * (1.0 if self.method.higher_is_better else -1.0)

    def _build_plan(self, image: int, **options: Unpack[Options]) -> Plan:
        query = self.method.prepare(self.column.type.unpack(self.blobs[image]), self.column)
        return Plan(self.method, self.column, options, (query,))
