"""Apply the user's labels and corrections to the fractions that the pixels give each word."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..color.scoring import Matches, list_exclusions, list_terms
from ..color.terms import Term, get_cell_memberships
from ..color.text import ColorQuery
from ..color.vocabulary import find_builtin_term
from ..descriptors.labels import LABEL_WEIGHT, Label
from ..descriptors.swatches.match import get_excluded_memberships
from ..indexes.segments import Mask, Rows, Serials, get_index
from ..store.store import Store
from .swatch_index import MAX_CACHED_TERMS, SwatchBuilder, SwatchRows
from .tags import NameTable, get_name_table


@dataclass(frozen=True)
class LabelRules:
    """How the labels of `names` change the fractions of the terms of `query`.

    Each result rises with the pixels' fraction, so an upper bound stays one.
    """

    names: NameTable
    query: ColorQuery

    @classmethod
    def find(cls, store: Store, query: ColorQuery) -> LabelRules | None:
        """Return None if no label affects `query`."""
        rules = cls(get_name_table(store), query)
        return rules if rules.names.has_labels and rules._is_decided.any() else None

    def match_decided(self, serials: Serials) -> NDArray[np.bool_]:
        """Return whether a label affects the score of each of `serials`."""
        return np.asarray(self._is_decided.take(self._get_codes(serials)))

    def match_favored(self) -> Mask:
        """Return the rows whose label has an included term."""
        offsets = [self._get_weights(item.term)[0] for item in self.query.included]
        return np.asarray(np.any(offsets, axis=0).take(self.names.codes))

    def adjust_fractions(
        self, term: Term, fractions: NDArray[Any], serials: Serials, share: float = 1
    ) -> Any:
        """A label gives less than the requested `share`, so that the pixels still break ties."""
        weights = self._get_weights(term)
        weights = weights * (LABEL_WEIGHT * share / np.maximum(weights[0], LABEL_WEIGHT * share))
        offsets, scales = weights.take(self._get_codes(serials), axis=1)
        return offsets + scales * fractions

    def adjust_matches(self, matches: Matches, data: SwatchRows, rows: Rows | slice) -> Matches:
        serials, excluded = data.serials[rows], matches.excluded
        is_decided = self.match_decided(serials)
        by_term = [
            self.adjust_fractions(item.term, fractions, serials, item.share)
            for item, fractions in zip(self.query.included, matches.by_term, strict=True)
        ]
        any_term = np.where(is_decided, np.minimum(sum(by_term), 1), matches.any_term)
        if excluded is not None:
            amounts = [
                weight * self.adjust_fractions(term, fractions[rows], serials)
                for terms, region, weight in list_exclusions(self.query)
                for term in terms
                for fractions in [
                    data.get_fractions(get_excluded_memberships, (term,), region=region)
                ]
            ]
            excluded = np.where(is_decided, reduce(np.add, amounts), excluded)
        return Matches(by_term, any_term, excluded, matches.best_swatch)

    @cached_property
    def _is_decided(self) -> NDArray[np.bool_]:
        weights = np.array([self._get_weights(term) for term in list_terms(self.query)])
        return np.asarray((weights != [[0], [1]]).any(axis=(0, 1)))

    def _get_codes(self, serials: Serials) -> NDArray[Any]:
        return np.asarray(self.names.codes.take(serials, mode="clip"))

    def _get_weights(self, term: Term) -> NDArray[np.float32]:
        """Return `Label.compute_weights` for each entry, shape (2, entries)."""

        def compute_weights() -> NDArray[np.float32]:
            labels = [entry.label for entry in self.names.entries]
            weights = {
                label: label.compute_weights(term) if label else (0, 1) for label in {*labels}
            }
            return np.array([weights[label] for label in labels], np.float32).T.copy()

        return self.names.cache.get_or_compute(("weights", term), compute_weights, MAX_CACHED_TERMS)


def get_agreements(store: Store) -> NDArray[np.float32]:
    """Return by serial the fraction of the subject that has its label's colours, or else NaN."""
    names, index = get_name_table(store), get_index(store, SwatchBuilder())

    def compute_agreements() -> NDArray[np.float32]:
        agreements = np.full(index.last_serial + 1, np.nan, np.float32)
        labels: dict[Label | None, int] = {}
        groups = np.array([labels.setdefault(entry.label, len(labels)) for entry in names.entries])
        for segment in index.segments:
            codes = groups.take(names.codes.take(segment.serials, mode="clip"))
            ends = np.bincount(codes, minlength=len(labels)).cumsum()[:-1]
            for label, rows in zip(labels, np.split(codes.argsort(), ends), strict=True):
                if label and label.colors and len(rows):
                    terms = [t for c in label.colors for t in (c.word, find_builtin_term(c.basic))]
                    table = np.max([get_cell_memberships(term) for term in terms], axis=0)
                    amounts = segment.data.swatches[rows].get_fractions().T
                    amounts *= table.take(segment.data.cells[rows])
                    agreements[segment.serials[rows]] = amounts.sum(axis=1)
        return agreements

    return names.cache.get_or_compute(("agreements", index.last_serial), compute_agreements, 1)
