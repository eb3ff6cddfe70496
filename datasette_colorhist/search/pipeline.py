"""The one search behind Python, SQL, the command, the page and the JSON API.

Its stages are: plan, filter mask, candidates, exact scores, rerank and page.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import batched, chain, takewhile
from typing import Any

import numpy as np

from ..descriptors.registry import EMBEDDING
from ..descriptors.swatches.palette import describe_subject
from ..errors import ColorhistError
from ..indexes.segments import Index, Mask, get_index
from ..store.embeddings import count_pending_rows
from ..store.keys import key_to_json, replace_infinity
from ..store.record import Key
from ..store.scope import ResultCache, Scope
from ..store.store import Store
from .browse import OrderScorer, build_order_index
from .filters import build_option_mask, fold_copies
from .methods.method import Method, ScoringMethod
from .methods.registry import COPY_METHOD
from .plan import Plan, choose_method, find_example_serials, make_plan
from .query import ColorText, Query, QueryImage
from .ranking import RankedRow, iter_members, iter_windows, select_members, take_rows
from .rerank import MAX_ROWS_FOR_FULL_POOL, Reranking, get_pool_size
from .scorers import Ranking
from .text import interpret_text
lazy from ..duplicates import Copy, CopySearch

# Candidates depend on how many rows are ranked together, so that must not depend on the page. This
# covers the first page of every front end.
_CANDIDATE_WINDOW = 42
# A row whose intersection with colour text is lower has none of its colours.
_MIN_COLOR_INTERSECTION = 1e-9
_DIGEST_BATCH_ROWS = 24


@dataclass(frozen=True)
class SearchHit:
    rank: int
    key: Key
    # None if there is no query.
    score: float | None
    serial: int
    # Set if the row is known to be a copy of the query.
    copy: Copy | None = None
    # Under `fold_copies`, how many other results it stands for.
    folded: int = 0


@dataclass
class SearchResult:
    scope: Scope
    query: Query
    # None if there is no query.
    method: Method | None
    # The serials of the rows of `like`, and then of `unlike`.
    example_serials: tuple[int, ...]
    # None unless `method` scores rows.
    plan: Plan | None
    hits: list[SearchHit] = field(default_factory=list)
    has_more: bool = False
    copies: dict[int, Copy] = field(default_factory=dict)
    # What the rerank stage did, and the serial of each row of its pool.
    reranking: Reranking | None = None
    pool_serials: list[int] = field(default_factory=list)

    def is_weak(self, score: float) -> bool:
        # Negative examples lower every score, so that no threshold holds.
        return bool(self.plan and not self.plan.negatives and self.plan.method.is_weak(score))

    def list_notices(self) -> list[str]:
        """Return what a user must know to trust the results."""
        notices = list(self.query.reading.notices if self.query.reading else ())
        is_semantic = self.plan and self.plan.column is EMBEDDING
        if is_semantic and (count := count_pending_rows(self.scope.store)):
            notices.append(f"Images that the model has yet to see: {count:,}. Run `embed`.")
        return notices

    def to_json(self) -> dict[str, Any]:
        """Return the API's object. Only a server has URLs, so they are None here."""
        query, method = self.query, self.method
        described: dict[str, Any] = {}
        if notices := self.list_notices():
            described["notices"] = notices
        if isinstance(query.target, QueryImage):
            subject = describe_subject(query.target.pixels)
            described["query"] = {"palette": subject.palette, "main_color": subject.tags.main_color}
        elif len(self.example_serials) == 1:
            described["query"] = self.scope.store.read_colors(*self.example_serials)
        elif reading := query.reading:
            described["query"] = {"color": reading.parsed.color, "terms": reading.parsed.terms}
            described |= {"suggestion": reading.suggestion} if reading.suggestion else {}
        details = self.scope.read_details([hit.serial for hit in self.hits])
        return {
            "ok": True,
            "method": method and method.name,
            "higher_is_better": method and method.higher_is_better,
            # An empty page would lead to itself for ever.
            "next": str(query.offset + query.limit) if self.has_more and query.limit else None,
            "next_url": None,
            **described,
            "results": [
                self._serialize_hit(hit, *details[hit.serial])
                for hit in self.hits
                if hit.serial in details
            ],
        }

    def _serialize_hit(self, hit: SearchHit, row: dict[str, Any], palette: Any) -> dict[str, Any]:
        entry = {
            "rank": hit.rank,
            "key": key_to_json(hit.key),
            "score": hit.score,
            "row": {name: replace_infinity(cell) for name, cell in row.items()},
            "palette": palette,
            "thumbnail": None,
        }
        if self.method is COPY_METHOD or (self.plan and self.plan.has_copies_first):
            entry["copy"] = hit.copy and hit.copy.to_json()
        if "fold_copies" in self.query.options:
            entry["folded"] = hit.folded
        return entry


def search(store: Store, query: Query, cache: ResultCache | None = None) -> SearchResult:
    """Return one page of results. Pass a `cache` that is discarded when the data changes."""
    if query.limit < 0 or query.offset < 0:
        raise ColorhistError("the number of results and their offset cannot be negative")
    query = interpret_text(store, query)
    options = query.options
    scope = Scope(
        store, query.where, query.parameters, options.get("group"), cache or ResultCache()
    )
    method = choose_method(query, store.record)
    examples = find_example_serials(store, query.target)
    plan = make_plan(store, query, method, examples) if isinstance(method, ScoringMethod) else None
    result = SearchResult(scope, query, method, examples, plan)

    mask = build_option_mask(store, options, query)
    folded_counts: dict[int, int] = {}
    if "fold_copies" in options:
        mask = np.ones(store.get_last_serial() + 1, bool) if mask is None else mask.copy()
        mask[list(examples)] = False
        mask, folded_counts = fold_copies(scope, mask)

    # One more than the page holds tells whether another page follows.
    end, closed_groups = query.offset + query.limit, set[Any]()
    rows = _rank_rows(result, mask, end + 1, closed_groups)
    if method:
        rows = _apply_min_score(rows, method, query)
    # Without key columns the key is the digest, which has been checked already.
    if store.record.source.is_inline and store.record.key_columns:
        rows = _drop_replaced_blobs(rows, scope)
    if scope.group is not None:
        rows = _select_first_of_groups(rows, scope, examples, closed_groups)

    top = [row for _, row in zip(range(end + 1), rows, strict=False)]
    for rank, (serial, score, member) in enumerate(top[query.offset : end], query.offset + 1):
        copy, folded = result.copies.get(serial), folded_counts.get(serial, 0)
        result.hits.append(
            SearchHit(rank, member.key, score if method else None, serial, copy, folded)
        )
    result.has_more = len(top) > end
    return result


def _rank_rows(
    result: SearchResult, mask: Mask | None, count: int, closed_groups: set[Any]
) -> Iterator[RankedRow]:
    """Return every result in order. About `count` will be consumed."""
    scope, plan, examples = result.scope, result.plan, result.example_serials
    if result.method is COPY_METHOD:
        result.copies = _make_copy_search(result, mask).find_all()
        copies = sorted(result.copies.items(), key=lambda item: -item[1].score)
        return (RankedRow(serial, copy.score, copy.member) for serial, copy in copies)

    scorer = plan.scorer if plan else OrderScorer()
    order = result.query.options.get("order")
    index = (
        get_index(scope.store, scorer.builder) if plan else build_order_index(scope.store, order)
    )
    window = count = min(count, len(index) + 1)
    if plan and plan.is_reranked:
        window = get_pool_size(len(index))
    elif not scorer.is_exact:
        window = _CANDIDATE_WINDOW
    rankings = iter_windows(scope, index, scorer, mask, window + len(examples), closed_groups)
    if examples:
        rankings = (r.select((r.serials[:, None] != examples).all(axis=1)) for r in rankings)
    if not plan or not plan.is_reranked:
        return iter_members(scope, rankings, count)

    # In a large table, checking the pool would take a third of the time. A deleted row there can
    # lend support to its neighbours until the next ingest, but is never shown.
    if len(index) <= MAX_ROWS_FOR_FULL_POOL and not scope.where:
        rankings = select_members(scope, rankings, window)
    pool, surplus = take_rows(rankings, window)
    rows = iter_members(
        scope, chain([_rerank_pool(result, plan, index, pool), surplus], rankings), count
    )
    if not plan.has_copies_first:
        return rows
    result.copies = _make_copy_search(result, mask).find_quickly(result.pool_serials, len(index))
    return chain(
        (RankedRow(serial, 1.0, copy.member) for serial, copy in result.copies.items()),
        (row for row in rows if row.serial not in result.copies),
    )


def _rerank_pool(result: SearchResult, plan: Plan, index: Index, pool: Ranking) -> Ranking:
    if not len(pool.serials):
        return pool
    result.pool_serials = pool.serials.tolist()
    result.reranking = Reranking(plan.positives[0].values, index.take(pool.serials))
    return Ranking.from_unsorted(pool.serials, result.reranking.scores)


def _make_copy_search(result: SearchResult, mask: Mask | None) -> CopySearch:
    target, crop = result.query.target, result.query.options.get("crop")
    if isinstance(target, QueryImage):
        return CopySearch(result.scope, mask, thumbnail=target.thumbnail)
    return CopySearch(result.scope, mask, next(iter(result.example_serials), None), crop)


def _apply_min_score(
    rows: Iterator[RankedRow], method: Method, query: Query
) -> Iterator[RankedRow]:
    is_intersection = isinstance(query.target, ColorText) and method.name == "intersect"
    limit = query.options.get("min_score", _MIN_COLOR_INTERSECTION if is_intersection else None)
    if limit is None:
        return rows
    sign = 1 if method.higher_is_better else -1
    return takewhile(lambda row: sign * row.score >= sign * limit, rows)


def _drop_replaced_blobs(rows: Iterator[RankedRow], scope: Scope) -> Iterator[RankedRow]:
    """Drop each row whose blob was replaced by another of the same length."""
    for batch in batched(rows, _DIGEST_BATCH_ROWS, strict=False):
        current = scope.find_members([row.serial for row in batch], verify_digest=True)
        yield from (row for row in batch if row.serial in current)


def _select_first_of_groups(
    rows: Iterator[RankedRow], scope: Scope, examples: tuple[int, ...], closed_groups: set[Any]
) -> Iterator[RankedRow]:
    """Yield the first row of each group but those of `examples`, and every row with no group."""
    if examples:
        members = Scope(scope.store, group=scope.group).find_members(examples, verify_digest=False)
        closed_groups.update(member.group for member in members.values())
    for row in rows:
        if row.member.group is None or row.member.group not in closed_groups:
            closed_groups.add(row.member.group)
            yield row
