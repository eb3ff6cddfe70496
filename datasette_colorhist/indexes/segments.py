"""Load the in-memory index of a descriptor column, and extend it as ingest appends rows.

An index is a tuple of immutable segments, so any number of threads can search it. A segment is read
from the cache table if ingest stored it there, and otherwise built from the rows. Deleted rows stay
in an index until it is reloaded, so every search checks its results against the database.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import batched
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ..errors import ColorhistError
from ..store import cache
from ..store.cache import Arrays
from ..store.record import TableRecord
from ..store.sql import fetch_rows
from ..store.store import Store
from ..time_limit import suspend_time_limit

SEGMENT_ROWS = 2**18
# Rows are read and unpacked in batches that fit the processor's cache.
BATCH_ROWS = 2**11

type Serials = NDArray[np.int64]
# Positions in one segment.
type Rows = NDArray[np.intp]
# Indexed by serial.
type Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class IndexBuilder(ABC):
    """How to hold `column` in memory. Searches with equal builders share one index."""

    column: str
    # Whether `load` also gets the array `serials`.
    needs_serials: ClassVar[bool] = False

    @property
    def cache_name(self) -> str:
        """The name in the cache table, which is empty if ingest does not store this index.

        Change it whenever the arrays of `build` change their names or meaning.
        """
        return ""

    def get_last_serial(self, store: Store) -> int:
        """Return the serial up to which `column` is filled in."""
        return store.get_last_serial()

    def read_cells(self, store: Store, after: int, last: int, limit: int) -> list[tuple[int, Any]]:
        """Return the first `limit` serials in (`after`, `last`], each with its `column`."""
        return store.read_descriptors(self.column, after, last, limit)

    @abstractmethod
    def unpack(self, cells: Sequence[Any]) -> Any:
        """Parse one batch of cells. Raise `ColorhistError` or `TypeError` if any is invalid."""

    @abstractmethod
    def build(self, batches: Sequence[Any]) -> Arrays:
        """Return the arrays of one segment."""

    @abstractmethod
    def load(self, arrays: Arrays) -> Any:
        """Return a segment's `data`, given the result of `build`."""

    def is_pending(self, cell: object) -> bool:
        """Return True if the invalid `cell` is one that ingest has yet to fill."""
        return cell is None


class ArrayBuilder(IndexBuilder):
    """For batches that are arrays with a row for each image. A segment is their concatenation."""

    def build(self, batches: Sequence[NDArray[Any]]) -> Arrays:
        return {"values": np.concatenate(batches)}

    def load(self, arrays: Arrays) -> NDArray[Any]:
        return arrays["values"]


@dataclass(frozen=True)
class Segment:
    # Ascending.
    serials: Serials
    data: Any

    @classmethod
    def from_arrays(cls, builder: IndexBuilder, arrays: Arrays) -> Segment:
        serials = arrays["serials"]
        if serials[-1] - serials[0] < len(serials):
            serials = _get_serial_range(int(serials[0]), len(serials))
        loaded = {name: array for name, array in arrays.items() if name != "serials"}
        loaded |= {"serials": serials} if builder.needs_serials else {}
        return cls(serials, builder.load(loaded))

    @property
    def selector(self) -> Serials | slice:
        """Selects the segment's rows from an array that is indexed by serial."""
        first, last = self.serials[0], self.serials[-1]
        return self.serials if last - first >= len(self.serials) else slice(first, last + 1)

    def find_rows(self, serials: Serials) -> Rows:
        """Return the positions of those `serials` that are in this segment."""
        first, last = self.serials[0], self.serials[-1]
        serials = serials[(first <= serials) & (serials <= last)]
        if last - first < len(self.serials):
            return np.asarray(serials - first)
        rows = self.serials.searchsorted(serials)
        return np.asarray(rows[self.serials[rows] == serials])


@lru_cache(maxsize=16)
def _get_serial_range(first: int, count: int) -> Serials:
    """A table's indexes share one array, which saves 8 bytes a row in each."""
    return np.arange(first, first + count)


@dataclass(frozen=True)
class Index:
    # The step of the table's lineage, and its last serial, when the index was loaded.
    step: str = ""
    last_serial: int = 0
    segments: tuple[Segment, ...] = ()

    @classmethod
    def from_cells(cls, builder: IndexBuilder, cells: Sequence[Any]) -> Index:
        """Index `cells` that are in no table. Their serials are their positions."""
        batches = (
            (np.array(serials), builder.unpack(cells[serials[0] : serials[-1] + 1]))
            for serials in batched(range(len(cells)), BATCH_ROWS, strict=False)
        )
        arrays = _build_segments(builder, batches)
        return cls("", len(cells) - 1, tuple(Segment.from_arrays(builder, a) for a in arrays))

    def is_current(self, record: TableRecord, last_serial: int) -> bool:
        is_unchanged = record.is_append_only_since(self.step, self.last_serial)
        return is_unchanged and self.last_serial >= last_serial

    def take(self, serials: Serials) -> NDArray[Any]:
        """Return the rows of `serials`, which all exist, where each segment's data is an array."""
        ascending = np.sort(serials)
        parts = [s.data.take(s.find_rows(ascending), axis=0) for s in self.segments]
        return np.concatenate(parts).take(ascending.searchsorted(serials), axis=0)

    def __len__(self) -> int:
        return sum(len(segment.serials) for segment in self.segments)


@dataclass
class _Slot:
    index: Index = field(default_factory=Index)
    lock: threading.Lock = field(default_factory=threading.Lock)


@lru_cache(maxsize=64)
def _get_slot(file: str, table: str, builder: IndexBuilder) -> _Slot:
    return _Slot()


_slots_lock = threading.Lock()


def get_index(store: Store, builder: IndexBuilder) -> Index:
    """Return the current index. No time limit applies while it is loaded, by any thread."""
    file = fetch_rows(store.conn, t"pragma database_list")[0][2]
    with _slots_lock:
        slot = _get_slot(file, store.table, builder)
    last_serial = builder.get_last_serial(store)
    if (index := slot.index).is_current(store.record, last_serial):
        return index
    with suspend_time_limit(), slot.lock:
        if not slot.index.is_current(store.record, last_serial):
            slot.index = _update_index(store, builder, slot.index, last_serial)
        return slot.index


def clear_indexes() -> None:
    """Free every index. The next search loads what it needs."""
    _get_slot.cache_clear()


def resize_mask(mask: Mask, size: int) -> Mask:
    """Truncate `mask`, or pad it with False. Ingest may append rows during a search."""
    return mask[:size] if len(mask) >= size else np.pad(mask, (0, size - len(mask)))


def should_merge(row_count: int, new_row_count: int) -> bool:
    """Return True to rebuild a segment with the rows after it, which keeps segments few."""
    return row_count < min(2 * new_row_count, SEGMENT_ROWS // 2)


def build_segments(store: Store, builder: IndexBuilder, after: int, last: int) -> Iterator[Arrays]:
    """Yield the arrays, including `serials`, of each segment of the serials in (after, last]."""
    return _build_segments(builder, _read_batches(store, builder, after, last))


def read_segment(store: Store, builder: IndexBuilder, entry: cache.Entry) -> Segment | None:
    """Return None if the cache's `entry` is corrupt, or lacks the arrays that `builder` needs."""
    try:
        return Segment.from_arrays(builder, cache.read_arrays(store, entry) or {})
    except LookupError, TypeError:
        return None


def _update_index(store: Store, builder: IndexBuilder, old: Index, last_serial: int) -> Index:
    record = store.record
    segments = list(old.segments) if record.is_append_only_since(old.step, old.last_serial) else []
    # Reload once a third of the rows have been deleted.
    if segments and len(old) > 1.5 * store.count_descriptors():
        segments = []
    new_row_count = last_serial - old.last_serial
    while segments and should_merge(len(segments[-1].serials), new_row_count):
        new_row_count += len(segments.pop().serials)

    def get_last_loaded() -> int:
        return int(segments[-1].serials[-1]) if segments else 0

    def build_until(last: int) -> None:
        for arrays in build_segments(store, builder, get_last_loaded(), last):
            segments.append(Segment.from_arrays(builder, arrays))

    name = builder.cache_name
    for entry in cache.list_current_entries(store, name) if name else ():
        if entry.first_serial > get_last_loaded() and (
            cached := read_segment(store, builder, entry)
        ):
            build_until(entry.first_serial - 1)
            segments.append(cached)
    build_until(last_serial)
    return Index(record.lineage[-1], max(last_serial, get_last_loaded()), tuple(segments))


def _build_segments(
    builder: IndexBuilder, batches: Iterator[tuple[Serials, Any]]
) -> Iterator[Arrays]:
    for group in batched(batches, SEGMENT_ROWS // BATCH_ROWS, strict=False):
        serials, unpacked = zip(*group, strict=True)
        yield {"serials": np.concatenate(serials), **builder.build(unpacked)}


def _read_batches(
    store: Store, builder: IndexBuilder, after: int, last: int
) -> Iterator[tuple[Serials, Any]]:
    while after < last and (rows := builder.read_cells(store, after, last, BATCH_ROWS)):
        after = rows[-1][0]
        batch = _try_unpack(builder, rows)
        if not batch:
            pending = {serial for serial, cell in rows if builder.is_pending(cell)}
            store.check_none_is_current(pending, builder.column)
            rows = [row for row in rows if row[0] not in pending]
            batch = _try_unpack(builder, rows) if rows else None
        if batch:
            yield batch
        elif rows:
            serial = next(row[0] for row in rows if not _try_unpack(builder, [row]))
            raise ColorhistError(
                f"column {builder.column} of {store.record.descriptor_table!r} is damaged "
                f"where _serial = {serial}: delete that row and run ingest again"
            )


def _try_unpack(builder: IndexBuilder, rows: list[tuple[int, Any]]) -> tuple[Serials, Any] | None:
    serials, cells = zip(*rows, strict=True)
    try:
        return np.array(serials), builder.unpack(cells)
    except ColorhistError, TypeError:
        return None
