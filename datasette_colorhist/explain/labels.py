"""The parts of a colour score that a label or a correction decided."""

import numpy as np

from ..color.scoring import compute_exclusion_factor
from ..descriptors.swatches.match import get_swatch_matcher
from ..indexes.segments import get_index
from ..search.labels import LabelRules
from ..search.swatch_index import SwatchBuilder
from ..store.store import Store
from .figures import Figure, Part, Parts, format_hex, format_percent


def explain_label(store: Store, text: str, serial: int) -> Figure | None:
    """Return None if the row has no label that affects the colour text `text`."""
    matcher, serials = get_swatch_matcher(text), np.array([serial])
    query, formula = matcher.query, matcher.formula
    labels = LabelRules.find(store, query)
    if not labels or not labels.match_decided(serials).any():
        return None
    segments = get_index(store, SwatchBuilder()).segments
    data, rows = next((s.data, rows) for s in segments if len(rows := s.find_rows(serials)))
    pixels = matcher.match(data.swatches[rows])
    matches, parts = labels.adjust_matches(pixels, data, rows), []

    def add_part(name: str, amount: float, detail: str, *colors: str) -> None:
        parts.append(Part(name, f"{amount:.2f}", float(amount), detail, colors))

    for index, item in enumerate(query.included):
        counted, seen = (format_percent(m.by_term[index][0]) for m in (matches, pixels))
        detail = f"{seen} by its pixels"
        detail = detail if counted == seen else f"{counted} by its label, and {detail}"
        score = formula.score_term(index, matches)[0]
        add_part(item.term.label, score, detail, format_hex(item.term.rgb))
    if parts[1:]:
        detail = "how much it has of all that was asked for"
        add_part("Coverage", formula.compute_coverage(matches)[0], detail)
    if matches.excluded is not None:
        name = "not " + ", ".join(term.label for term in query.excluded)
        factor = compute_exclusion_factor(matches.excluded)[0]
        add_part(name, factor, "the score is multiplied by this")
    entry = labels.names.entries[labels.names.codes[serial]]
    note = (
        f"It is labelled “{entry.color_name}”, with the main colour {entry.main_color}. A label or "
        "a corrected tag decides colour words, and the pixels order the rows that share it."
    )
    return Parts("Its label decided", note, parts)
