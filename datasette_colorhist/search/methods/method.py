"""What a method declares. Every front end, and `evaluate`, follows from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...descriptors.pairwise import SqlFunction
from ...descriptors.registry import Column, Descriptor
from ...store.record import TableRecord
from ..options import Options
from ..scorers import Scorer


@dataclass(frozen=True, kw_only=True)
class Method:
    """A value of the option `method`."""

    name: str
    # Its name on the search page.
    label: str
    # Which of `METHOD_OPTIONS` it uses. The others are refused.
    options: tuple[str, ...] = ()
    higher_is_better: bool = True
    # The score at which good matches end, or None if every result is good. For an image, it is the
    # score that one in ten pairs of Wang's photographs from different classes reaches.
    weak_threshold: float | None = None
    # Whether a table has what the method needs, and what to do if it has not.
    is_available: Callable[[TableRecord], bool] = field(default=lambda record: True)
    requirement: str = ""

    def is_weak(self, score: float) -> bool:
        """Return True if `score` is a poor match, whatever its rank."""
        if self.weak_threshold is None:
            return False
        return score < self.weak_threshold if self.higher_is_better else score > self.weak_threshold


@dataclass(frozen=True, kw_only=True)
class ScoringMethod(Method):
    """A method that scores each row's descriptor against a prepared query."""

    # The descriptor column, unless the option `hist` names another.
    column: str
    # Takes the prepared query, the column and the options.
    make_scorer: Callable[[Any, Column, Options], Scorer]
    # The descriptor that it takes as a query, or extracts from an image. None if it takes no image.
    descriptor_type: type[Descriptor] | None
    # For each type of query that needs it, a function of the query and the column that prepares it.
    converters: Mapping[type, Callable[[Any, Any], Any]] = field(default_factory=dict)
    # The options that select it for an image when no method is named.
    implied_by: tuple[str, ...] = ()
    # Excludes blocks from a prepared query. Without it, a mask hides those parts of the image.
    apply_mask: Callable[[Any, NDArray[np.bool_]], Any] | None = None
    # The scalar functions that give its score, by their names in SQL.
    functions: Mapping[str, SqlFunction] = field(default_factory=dict)

    def can_prepare(self, target: object) -> bool:
        return type(target) is self.descriptor_type or type(target) in self.converters

    def prepare(self, target: object, column: Column) -> Any:
        convert = self.converters.get(type(target))
        return convert(target, column) if convert else target
