"""Metrics of one ranking, and of the agreement between scores and ratings."""

from statistics import StatisticsError, correlation
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..color.spaces import Floats

PRECISION_CUTOFF = 10
_RECALL_STEPS = 10
RECALLS = [step / _RECALL_STEPS for step in range(_RECALL_STEPS + 1)]
# Any two points lie on a line.
MIN_PAIRS = 3


class Retrieval(NamedTuple):
    """The field names are JSON keys."""

    mean_average_precision: float
    precision_at_10: float
    first_hit_error: float
    # At each of `RECALLS`: the maximum precision at that recall or a higher one.
    precision: Floats


def measure_retrieval(
    is_relevant: NDArray[np.bool_], relevant_count: int, candidate_count: int
) -> Retrieval:
    """Measure a ranking, best first. A relevant row that it omits has a precision of 0."""
    ranks = np.flatnonzero(is_relevant) + 1
    precisions = np.zeros(relevant_count)
    precisions[: len(ranks)] = np.arange(1, len(ranks) + 1) / ranks
    interpolated = np.maximum.accumulate(precisions[::-1])[::-1]
    hit_counts = -(-np.arange(_RECALL_STEPS + 1) * relevant_count // _RECALL_STEPS)
    return Retrieval(
        float(precisions.mean()),
        int(is_relevant[:PRECISION_CUTOFF].sum()) / min(PRECISION_CUTOFF, candidate_count),
        float(not is_relevant[:1].any()),
        interpolated[np.maximum(hit_counts - 1, 0)],
    )


def compute_r_squared(x: Floats, y: Floats) -> float | None:
    r = _compute_correlation(x, y, "linear")
    return None if r is None else r * r


def compute_rank_correlation(x: Floats, y: Floats) -> float | None:
    """Return Spearman's coefficient. Equal values get the mean of their ranks."""
    return _compute_correlation(x, y, "ranked")


def _compute_correlation(x: Floats, y: Floats, method: Literal["linear", "ranked"]) -> float | None:
    if len(x) < MIN_PAIRS or x.min() == x.max() or y.min() == y.max():
        return None
    try:
        return correlation(x.tolist(), y.tolist(), method=method)
    except StatisticsError:  # The variance underflowed to 0.
        return None
