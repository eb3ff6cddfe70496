"""The methods. The first that can answer a query is its default."""

from . import auto, colorwise, euclid, intersect, layout, match, palette, quad, semantic
from .method import Method, ScoringMethod

SCORING_METHODS: dict[str, ScoringMethod] = {
    module.METHOD.name: module.METHOD
    for module in (auto, match, palette, intersect, euclid, quad, layout, colorwise, semantic)
}
# `duplicates.search` answers this one.
COPY_METHOD = Method(name="copy", label="Copies only")
METHODS: dict[str, Method] = {**SCORING_METHODS, COPY_METHOD.name: COPY_METHOD}
