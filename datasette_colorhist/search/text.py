"""Interpret the query `text`: its colours rank, and its other words select or go to the model."""

from dataclasses import replace
from functools import reduce

import numpy as np

from ..color.phrases import ParsedText, parse_text
from ..errors import ColorhistError, format_value
from ..indexes.segments import Mask
from ..store.store import Store
from ..store.words import match_terms
from .methods.description import Description, has_color_words
from .methods.semantic import METHOD as SEMANTIC
from .options import METHOD_OPTIONS
from .plan import check_available
from .query import ColorText, Query, Reading, SearchText
from .tags import add_name_matches

# With the model, most words match no text, so a misspelling must be closer to be suggested.
_MIN_SPELLING_SIMILARITY = 0.75
_MIN_SPELLING_SIMILARITY_WITH_MODEL = 0.85


def interpret_text(store: Store, query: Query) -> Query:
    """Return `query` with a `SearchText` replaced by its reading and by a target to rank by."""
    if not isinstance(text := query.target, SearchText):
        return query
    parsed, options = parse_text(text.text), query.options.copy()
    masks = add_name_matches(store, match_terms(store, parsed.terms, text.visible_tables))
    matches = _combine_masks(parsed, masks) if masks else None
    unmatched = [term for term, mask in masks.items() if not mask.any()]
    notices, is_requested = [], options.get("method") == SEMANTIC.name
    conflicts = sorted(options.keys() & {*METHOD_OPTIONS, "order"})
    is_default = options.get("method", "auto") == "auto" and not conflicts
    can_help = parsed.terms or has_color_words(parsed.color)
    if is_requested or (is_default and can_help and SEMANTIC.is_available(store.record)):
        check_available(SEMANTIC, store.record)
        try:
            description = Description.prepare(store, parsed, matches)
        except ColorhistError as error:
            if is_requested:
                raise
            notices.append(f"The model was not used, because {error}.")
        else:
            suggestion = parsed.correct_spelling(unmatched, _MIN_SPELLING_SIMILARITY_WITH_MODEL)
            return replace(query, target=description, reading=Reading(parsed, None, suggestion))
    elif conflicts and parsed.terms and SEMANTIC.is_available(store.record):
        notices.append(f"The model was not used, because the option {conflicts[0]} is set.")

    suggestion = parsed.correct_spelling(unmatched, _MIN_SPELLING_SIMILARITY)
    if matches is not None and not matches.any():
        needs_model = not (suggestion or SEMANTIC.is_available(store.record))
        notices.insert(0, _describe_no_match(parsed, unmatched, needs_model=needs_model))
    if not parsed.color and options.get("method") in ("auto", "match"):
        del options["method"]
    return replace(
        query,
        target=ColorText(parsed.color) if parsed.color else None,
        options=options,
        reading=Reading(parsed, matches, suggestion, notices),
    )


def _combine_masks(parsed: ParsedText, masks: dict[str, Mask]) -> Mask:
    # Ingest may have appended rows between two terms.
    size = min(map(len, masks.values()))
    by_group = (
        reduce(np.logical_or, (masks[term][:size] for term in group))
        for group in parsed.term_groups
    )
    return reduce(np.logical_and, by_group)


def _describe_no_match(parsed: ParsedText, unmatched: list[str], *, needs_model: bool) -> str:
    if not unmatched:
        return f"No row has all of the words {', '.join(map(format_value, parsed.terms))}."
    message = f"No row has the word {' or '.join(map(format_value, unmatched))} in its text."
    if needs_model:
        message += " `datasette colorhist embed` lets words find images that have no captions."
    return message
