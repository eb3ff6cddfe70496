"""How well each model predicts people's ratings or rankings, after Lee, Xin and Westland."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np

from ..color.spaces import Floats
from ..errors import ColorhistError, NotFoundError, format_value
from ..store.keys import parse_key
from ..store.scope import Scope
from ..store.sql import Connection, fetch_rows, get_column_types, has_table
from ..store.store import Store
from .images import Images
from .labels import MISSING_VALUES, normalize_label
from .metrics import MIN_PAIRS, compute_r_squared, compute_rank_correlation
from .models import MODELS, Ranker
from .sweep import get_models, serialize_results, track_progress

# A group, then two serials: the target first in a ranking, and otherwise the lower.
Pair = tuple[Any, int, int]

_DEFAULT_COLUMNS = ["a", "b", "rating"]
_RATING_NAMES = ("rating", "score", "rank")
# Before exactly three digits, a comma could also separate thousands.
_DECIMAL_COMMA = re.compile(r"-?\d+,(?!\d{3}$)\d+")
# Sums of squares must stay finite.
_MAX_RATING = 1e100


def evaluate_judgments(
    store: Store,
    table: str,
    columns: Sequence[str] | None = None,
    *,
    sweep: bool = False,
    ranks: bool = False,
) -> dict[str, Any]:
    """Return the object that `evaluate --judgments --json` prints.

    `columns` names the two keys, the rating and perhaps the group. With `ranks`, or a column
    named `rank`, the rating is the second image's rank by similarity to the first.
    """
    columns = _resolve_columns(store.conn, table, columns)
    ranks = ranks or _normalize_name(columns[2]) == "rank"
    notes: list[str] = []
    rated = _read_mean_ratings(store, table, columns, notes, ranks=ranks)
    serials = sorted({serial for _, *pair in rated for serial in pair})
    indexes = {serial: index for index, serial in enumerate(serials)}
    pairs = [(indexes[first], indexes[second]) for _, first, second in rated]
    ratings = np.array(list(rated.values()))
    groups = _group_indexes([group for group, _, _ in rated])
    groups.pop(None, None)
    targets = [(group, target) for group, target, _ in rated]

    def measure_members(similarities: Floats, members: list[int]) -> dict[str, Any]:
        if not ranks:
            return _measure_agreement(similarities[members], ratings[members])
        return _measure_rank_agreement(
            similarities[members], ratings[members], [targets[n] for n in members]
        )

    if small_count := sum(len(members) < MIN_PAIRS for members in groups.values()):
        notes.append(f"Groups of under {MIN_PAIRS} pairs, which get no figures: {small_count:,}.")

    images = Images(store, serials, sweep=sweep)
    results = {}
    for model in track_progress(get_models(sweep=sweep), "Scoring"):
        similarities = Ranker(store.record, model, images.read_blobs(model)).score_pairs(pairs)
        results[model] = {
            **measure_members(similarities, list(range(len(pairs)))),
            "groups": [
                {"group": group, **measure_members(similarities, members)}
                for group, members in sorted(groups.items(), key=lambda item: str(item[0]))
            ],
            **({"scores": abs(similarities).tolist()} if model in MODELS else {}),
        }
    return {
        "table": store.table,
        "judgments": table,
        "columns": columns,
        "ranks": ranks,
        "images": len(serials),
        "pairs": len(pairs),
        "notes": notes + images.notes,
        "ratings": ratings.tolist(),
        **serialize_results(results),
    }


def _measure_agreement(similarities: Floats, ratings: Floats) -> dict[str, Any]:
    return {
        "pairs": len(ratings),
        "r_squared": compute_r_squared(similarities, ratings),
        "rank_correlation": compute_rank_correlation(similarities, ratings),
    }


def _measure_rank_agreement(
    similarities: Floats, ranks: Floats, targets: list[Any]
) -> dict[str, Any]:
    """Measure over all pairs, as in the paper, and within each target's ranking."""
    correlations = [
        correlation
        for indexes in _group_indexes(targets).values()
        if (correlation := compute_rank_correlation(similarities[indexes], -ranks[indexes]))
        is not None
    ]
    by_target = fmean(correlations) if correlations else None
    return {**_measure_agreement(similarities, -ranks), "rank_correlation_by_target": by_target}


def _group_indexes(values: Sequence[Any]) -> dict[Any, list[int]]:
    indexes: dict[Any, list[int]] = {}
    for index, value in enumerate(values):
        indexes.setdefault(value, []).append(index)
    return indexes


def _resolve_columns(conn: Connection, table: str, chosen: Sequence[str] | None) -> list[str]:
    """Return the columns of the two keys, the rating and perhaps the group."""
    if not has_table(conn, table):
        raise NotFoundError(f"there is no table {table!r}: import one with `sqlite-utils insert`")
    names = {_normalize_name(name): name for name in get_column_types(conn, table)}
    defaults = _DEFAULT_COLUMNS if names.keys() >= set(_DEFAULT_COLUMNS) else list(names)[:3]
    if chosen is None and len(defaults) == 3 and defaults[2] in _RATING_NAMES:
        chosen = defaults + ["group"] * ("group" in names)
    requested = [_normalize_name(name) for name in chosen or ()]
    if len(requested) in (3, 4) and len(names.keys() & requested) == len(requested):
        return [names[name] for name in requested]
    hint = (
        "name them with --columns KEY,KEY,RATING[,GROUP]"
        if len(names) >= 3
        else "import it again, with the header on its first line and the right --delimiter"
    )
    raise ColorhistError(
        f"{table!r} needs columns for two keys and then a rating, score or rank, and has "
        f"{', '.join(map(repr, names.values()))}: {hint}"
    )


def _normalize_name(name: str) -> str:
    return name.strip().lower()


def _read_mean_ratings(
    store: Store,
    table: str,
    columns: Sequence[str],
    notes: list[str],
    *,
    ranks: bool,
) -> dict[Pair, float]:
    find_serial = _create_serial_finder(store)
    ratings: dict[Pair, list[float]] = {}
    blank_count = 0
    unknown = []
    sql = t"select {columns:name}, null from {table:table}"
    for first, second, cell, group, *_ in fetch_rows(store.conn, sql):
        if not any(str(value).strip() for value in (first, second, cell) if value is not None):
            continue
        left, right = find_serial(first), find_serial(second)
        if left is None or right is None:
            unknown.append(first if left is None else second)
        elif (rating := _parse_rating(cell, columns[2])) is None:
            blank_count += 1
        else:
            pair = (
                (normalize_label(group), left, right)
                if ranks or left < right
                else (normalize_label(group), right, left)
            )
            ratings.setdefault(pair, []).append(rating)
    if len(ratings) < MIN_PAIRS:
        raise ColorhistError(
            f"{table!r} must rate at least {MIN_PAIRS} pairs of indexed images, and rates "
            f"{len(ratings)}: check that {columns[0]!r} and {columns[1]!r} hold keys of "
            f"{store.table!r} ({', '.join(store.record.side_keys)}), or use --columns"
        )
    if blank_count:
        notes.append(f"Rows without a rating, which are left out: {blank_count:,}.")
    if unknown:
        notes.append(
            f"Ratings of images that are not indexed, such as {format_value(unknown[0])}, "
            f"which are left out: {len(unknown):,}."
        )
    return {pair: fmean(values) for pair, values in ratings.items()}


def _create_serial_finder(store: Store) -> Callable[[Any], int | None]:
    """Return a function that maps a key, path or URL to its serial."""

    @cache
    def read_serials_by_source() -> dict[Any, int]:
        if store.record.source.is_inline:
            return {}
        sources = Scope(store, group=store.record.source.column).read_groups()
        return {source: serial for serial, source in sources.items()}

    @cache
    def find_serial(cell: Any) -> int | None:
        serial = None
        with suppress(ColorhistError):
            serial = store.find_serial(parse_key(cell, store.record))
        serial = serial or read_serials_by_source().get(cell)
        if serial is None and isinstance(cell, str):
            normalized = unicodedata.normalize("NFKC", cell).strip()
            return find_serial(normalized) if normalized != cell else None
        return serial

    return find_serial


def _parse_rating(cell: Any, column: str) -> float | None:
    text = str(cell).strip()
    if text.lower() in (*MISSING_VALUES, "none"):
        return None
    try:
        number = float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        number = math.nan
    if not abs(number) <= _MAX_RATING:
        raise ColorhistError(
            f"a rating must be a number, but {column!r} holds {format_value(cell)}: "
            "correct that row, or name the columns with --columns"
        )
    return number
