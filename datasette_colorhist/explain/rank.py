"""Explain one row's rank: find it among the results, and set its figures beside a rival's."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from ..indexes.segments import get_index
from ..search.filters import build_option_mask
from ..search.methods.description import Description
from ..search.methods.match import LabelledText
from ..search.pipeline import SearchHit, SearchResult, search
from ..search.plan import Plan, read_blob
from ..search.query import Query
from ..search.scorers import Scorer, Scores
from ..store.scope import ResultCache
from ..store.store import Store
from .figures import Figure, Part, Parts, Thumbnails, format_percent, format_score
from .labels import explain_label
from .scores import EXPLAINERS, explain_description, to_points
lazy from ..duplicates import MIN_SCORE, Copy

# A row that is not on the given page is looked for among this many results.
_SEARCH_DEPTHS = (500, 10_000)
_MAX_NEIGHBOURS = 4


@dataclass(frozen=True)
class Section:
    figures: Sequence[Figure]
    # The same figures for the rival, where comparing them explains the order of the two.
    rival_figures: Sequence[Figure] = ()
    # With several examples, the serial of the one that the figures compare the row with.
    example: int | None = None


@dataclass(frozen=True)
class Explanation:
    result: SearchResult
    # The row as a result, or else the reason why it is none.
    hit: SearchHit | None
    absence: str | None
    # The result to compare it with: the first other one that is ranked in the same way.
    rival: SearchHit | None
    sections: list[Section]


def explain_rank(store: Store, query: Query, serial: int, cache: ResultCache) -> Explanation:
    """Explain the row `serial`. `query` gives the page on which it was seen."""

    def search_first(count: int) -> SearchResult:
        return search(store, replace(result.query, offset=0, limit=count), cache)

    result = search(store, query, cache)
    hit, absence = None, _explain_exclusion(result, serial)
    if not absence:
        hit, absence = _find_hit(chain([result], map(search_first, _SEARCH_DEPTHS)), serial)
    # The rival is among the copies and the two results after them, which a first page usually has.
    count = len(result.copies) + 2
    first = result if query.offset == 0 and query.limit >= count else search_first(count)
    others = [other for other in first.hits[:count] if other.serial != serial]
    copy, rival, sections = hit and hit.copy, next(iter(others), None), []
    if not result.plan:
        figures = [[_explain_copy(row.copy)] if row and row.copy else [] for row in (hit, rival)]
        sections.append(Section(figures[0], figures[1]))
    elif copy:
        sections.append(Section([_explain_copy(copy, is_ahead_of_others=True)]))
    elif rival and rival.copy:
        note = (
            f"No. {rival.rank} is the same picture as the query. Copies come first and score 1, "
            "however their colours were changed. The figures below order the other results."
        )
        sections.append(Section([Figure(f"No. {rival.rank} leads as a copy", note)]))
        rival = next((other for other in others if not other.copy), None)
    if not (plan := result.plan):
        return Explanation(result, hit, absence, rival, sections)

    def add_section(get_figures: Callable[[int], list[Figure]], example: int | None = None) -> None:
        # The figures of a copy play no part in its rank.
        rival_figures = get_figures(rival.serial) if rival and not copy else []
        sections.append(Section(get_figures(serial), rival_figures, example))

    if plan.has_several_examples:
        sections.append(Section(_explain_examples(result, plan, serial)))
        examples = zip(result.example_serials, plan.positives + plan.negatives, strict=True)
        for example, prepared in examples:
            add_section(partial(_explain_score, store, plan, prepared), example)
    else:
        add_section(partial(_explain_score, store, plan, *plan.positives))
    if hit and not copy:
        add_section(partial(_explain_reranking, result, {h.serial: h for h in (hit, rival) if h}))
    return Explanation(result, hit, absence, rival, sections)


def _explain_exclusion(result: SearchResult, serial: int) -> str | None:
    if serial in result.example_serials:
        return "It is part of the query, so the search leaves it out."
    mask = build_option_mask(result.scope.store, result.query.options, result.query)
    if result.scope.find_members([serial], verify_digest=False) and (mask is None or mask[serial]):
        return None
    lacks_words = "lacks a word of the text, or " * bool(result.query.reading)
    return f"It {lacks_words}does not pass this search's filters."


def _find_hit(results: Iterable[SearchResult], serial: int) -> tuple[SearchHit | None, str | None]:
    """Return the row's hit in the first of `results` that has one, or else why none has."""
    for result in results:
        for hit in result.hits:
            if hit.serial == serial:
                return hit, None
        if not result.has_more and not result.query.offset:
            break
    plan, options = result.plan, result.query.options
    is_grouped = not options.keys().isdisjoint(("group", "fold_copies"))
    or_grouped = ", or another of its group is listed in its place" * is_grouped
    if not plan:
        return None, f"It was not found to be a copy{or_grouped}."
    limit = result.hits[-1].score if result.has_more else options.get("min_score")
    # The score of a row in the pool of `auto` is not its plain similarity.
    if not (plan.scorer.is_exact or is_grouped or serial in result.pool_serials):
        scores = _score_row(result, plan.scorer, serial)
        sign = 1 if plan.method.higher_is_better else -1
        if (sign * scores > (-np.inf if limit is None else sign * limit)).any():
            return None, (
                f"It scores {format_score(scores.item())}, which is enough to be listed, but the "
                "index of this large collection did not pick it as a candidate."
            )
    if result.has_more:
        return None, f"It is not among the first {len(result.hits):,} results{or_grouped}."
    return None, f"It is too poor a match for this search to list{or_grouped}."


def _score_row(result: SearchResult, scorer: Scorer, serial: int) -> Scores:
    """Return the row's score in an array, which is empty if the method rejects the row."""
    index = get_index(result.scope.store, scorer.builder)
    return scorer.to_reported(scorer.rank_serials(index, np.array([serial])).scores)


def _explain_score(store: Store, plan: Plan, prepared: Any, serial: int) -> list[Figure]:
    if isinstance(prepared, Description):
        return explain_description(prepared, store, serial, plan)
    if isinstance(prepared, LabelledText) and (
        figure := explain_label(store, prepared.text, serial)
    ):
        return [figure]
    blob = read_blob(store, serial, plan.column)
    explain = EXPLAINERS.get(plan.method.name)
    return [explain(prepared, plan.column.type.unpack(blob), plan)] if blob and explain else []


def _explain_copy(copy: Copy, is_ahead_of_others: bool = False) -> Figure:
    note = (
        "Laid over each other, the two pictures show the same fine detail, and their tones and "
        "colours differ no more than an edit would make them."
    )
    if is_ahead_of_others:
        note += (
            " Copies come before all other results and score 1, however their colours were "
            "changed, with the most complete first. The differences below do not affect its rank."
        )
    parts = [
        Part("Detail agrees", format_score(copy.score), copy.score, f"a copy needs {MIN_SCORE}"),
        Part("Edits in this picture", ", ".join(copy.differences) or "none found"),
        Part("Edits in the query", ", ".join(copy.query_differences) or "none found"),
    ]
    return Parts(
        "It is the more complete copy" if copy.is_original else "It is a copy", note, parts
    )


def _explain_reranking(
    result: SearchResult, hits: dict[int, SearchHit], serial: int
) -> list[Figure]:
    reranking, pool = result.reranking, result.pool_serials
    if not reranking or not reranking.can_reorder:
        return []
    note = (
        f"The {len(pool)} nearest pictures get a second look. It favours those that the query's "
        "other matches also resemble, since they are more likely to show the same kind of thing. "
    )
    if serial in pool:
        row = pool.index(serial)
        note += (
            "The final difference combines the two figures above it. The weaker the support, the "
            f"nearer it comes to {to_points(reranking.distances.max()):.1f}, the largest "
            "difference among those pictures."
        )
        balanced = f"{to_points(reranking.balanced_distances[row]):.1f}"
        support = format_percent(reranking.support[row])
        captions = [
            (None, "The query") if other is None else (pool[other], "")
            for other in reranking.list_neighbours(row)[:_MAX_NEIGHBOURS]
        ]
    else:
        note += "This one is not among them, so it follows them all, with its difference in all."
        balanced, support, captions = "-", "-", []
    final = 100 / (hits[serial].score or 1) - 100
    parts = [
        Part("Balanced difference", balanced, detail="colour counts for 60%, texture for 40%"),
        Part("Support", support, detail="from the other matches; the best supported has 100%"),
        Part("Final difference", f"{final:.1f}", detail="the lowest comes first"),
    ]
    note += f" The score is 100 ÷ (100 + {final:.1f})."
    figures: list[Figure] = [Parts("A second look", note, parts)]
    if captions and reranking.nodes[row]:
        figures.append(
            Thumbnails("Its look-alikes", "Most of its support comes from these.", captions)
        )
    return figures


def _explain_examples(result: SearchResult, plan: Plan, serial: int) -> list[Figure]:
    captions = []
    for word, examples in (("Like", plan.positives), ("Unlike", plan.negatives)):
        for scorer in map(plan.make_scorer, examples):
            score = _score_row(result, scorer, serial).sum()
            captions.append(f"{word}: {format_score(score)}")
    note = "Its score is the mean of its scores against the pictures to be like"
    note += ", made worse as far as it resembles one to be unlike." if plan.negatives else "."
    pairs = list(zip(result.example_serials, captions, strict=True))
    return [Thumbnails("Against each example", note, pairs)]
