"""Store the indexes of the default searches in the database, so that no process builds them."""

from collections.abc import Callable

import numpy as np
from sqlite_utils import Database

from ..indexes.segments import IndexBuilder, Serials, build_segments, read_segment, should_merge
from ..store import cache
from ..store.cache import Entry
from ..store.schema import create_cache_table, drop_cache_table, save_record
from ..store.store import Store
from .browse import ORDERS
from .methods.auto import SignatureScorer
from .methods.embedding_index import CosineScorer
from .methods.layout import LayoutScorer
from .methods.match import SHADE_VECTOR_BUILDERS
from .methods.palette import PaletteScorer
from .tags import list_tag_builders
lazy from ..duplicates import MAX_INDEXED_ROWS, KeypointBuilder

# Each index of a smaller table is built in a few tenths of a second.
MIN_TABLE_ROWS = 20_000
# Fewer new rows are left for each process to read, so that most runs of ingest write nothing.
MIN_NEW_ROWS = 1000


def update_cache(
    db: Database, table: str, advance: Callable[[int], object] = lambda rows: None
) -> None:
    """Add the missing entries, and delete those that are stale or describe deleted rows.

    `advance` receives the progress, as a number of the table's rows.
    """
    if Store.open_unchecked(db.conn, table).record.needs_migration:
        return
    store = Store.open(db.conn, table)
    serials = store.read_serials()
    if len(serials) < MIN_TABLE_ROWS:
        drop_cache_table(store)
        return
    if not store.has_edit_triggers():
        store = save_record(store)
    create_cache_table(store)
    builders = _list_builders(len(serials)) + list_tag_builders(store, ORDERS)
    if store.record.settings.last_embedded_serial >= serials[-1]:
        builders += CosineScorer.builder, CosineScorer.candidate_builder
    kept = {builder: _list_reusable_entries(store, builder, serials) for builder in builders}
    cache.retain_entries(store, {entry for entries in kept.values() for entry in entries})
    for builder, entries in kept.items():
        starts = [0, *(entry.last_serial for entry in entries)]
        ends = [*(entry.first_serial - 1 for entry in entries), int(serials[-1])]
        for after, last in zip(starts, ends, strict=True):
            if _count_serials(serials, after, last) >= MIN_NEW_ROWS:
                for arrays in build_segments(store, builder, after, last):
                    entry = Entry(builder.cache_name, *arrays["serials"][[0, -1]].tolist())
                    cache.write_arrays(store, entry, arrays)
                    advance(len(arrays["serials"]) // len(builders))


def _list_builders(row_count: int) -> list[IndexBuilder]:
    scorers = SignatureScorer, PaletteScorer, LayoutScorer
    return [
        *(builder for scorer in scorers for builder in (scorer.builder, scorer.candidate_builder)),
        *SHADE_VECTOR_BUILDERS.values(),
        *([KeypointBuilder()] if row_count <= MAX_INDEXED_ROWS else []),
    ]


def _list_reusable_entries(store: Store, builder: IndexBuilder, serials: Serials) -> list[Entry]:
    """Return the intact entries with no deleted row, except small ones that new rows follow."""
    kept: list[Entry] = []
    last = int(serials[-1])
    for entry in reversed(cache.list_current_entries(store, builder.cache_name)):
        segment = read_segment(store, builder, entry)
        if segment is None or not np.isin(segment.serials, serials).all():
            continue
        new_count = _count_serials(serials, entry.last_serial, last)
        if new_count < MIN_NEW_ROWS or not should_merge(len(segment.serials), new_count):
            kept.insert(0, entry)
            last = entry.first_serial - 1
    return kept


def _count_serials(serials: Serials, after: int, last: int) -> int:
    start, stop = serials.searchsorted([after, last], "right")
    return int(stop - start)
