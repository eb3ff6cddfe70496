"""The rows that a search may return: indexed, unchanged since, and passing its filters."""

import json
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from string.templatelib import Template
from threading import Lock
from typing import Any, NamedTuple, cast

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from ..errors import ColorhistError, format_value
from ..time_limit import suspend_time_limit
from .keys import replace_infinity
from .parents import Parent, find_parent_column, list_parents
from .record import Key
from .sql import fetch_rows, fetch_value, get_primary_key, join_sql, parse_integers, splice_sql
from .store import PALETTE_SQL, Store

_MAX_RESULTS_PER_KIND = 16
_MISSING = object()
# A column gets a `_ValueIndex` from this many searches that filter by it alone, unless it has more
# distinct values than the second number.
_MIN_INDEXED_FILTERS = 3
_MAX_INDEXED_VALUES = 2000
# A UUID or a digest names a group. A longer blob, such as an image, is not read.
_MAX_GROUP_BLOB_BYTES = 64


class ResultCache:
    """A thread-safe LRU cache for each kind of result. A tuple key's first item is its kind."""

    def __init__(self) -> None:
        self._caches: dict[Hashable, LRUCache[Hashable, Any]] = {}
        self._lock = Lock()

    def get(self, key: Hashable, default: object = None) -> Any:
        with self._lock:
            cache = self._caches.get(_get_kind(key))
            return default if cache is None else cache.get(key, default)

    def put(self, key: Hashable, value: object, max_size: int = _MAX_RESULTS_PER_KIND) -> None:
        with self._lock:
            self._caches.setdefault(_get_kind(key), LRUCache(max_size))[key] = value

    def get_or_compute[T](
        self, key: Hashable, compute: Callable[[], T], max_size: int = _MAX_RESULTS_PER_KIND
    ) -> T:
        """Return the value of `key`, calling `compute()` outside the lock on a miss."""
        if (value := self.get(key, _MISSING)) is _MISSING:
            self.put(key, value := compute(), max_size)
        return cast(T, value)


def _get_kind(key: Hashable) -> Hashable:
    return key[0] if isinstance(key, tuple) else key


class Member(NamedTuple):
    key: Key
    # None if the row is in no group.
    group: Any


def is_blank(value: object) -> bool:
    """Return True for NULL, and for text that is empty or only whitespace."""
    return value is None or (isinstance(value, str) and not value.strip())


class _ValueIndex(NamedTuple):
    """Rows grouped by one column, so that a filter on it is evaluated once for each value."""

    # One serial for each distinct value.
    representatives: NDArray[np.int64]
    # By serial, the index of its representative. It is -1 for a row that is not current.
    codes: NDArray[np.int16]


@dataclass(frozen=True)
class Scope:
    store: Store
    # SQL conditions on the user's table, and their named parameters.
    where: Sequence[str] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    # A column of the table, or of a parent table, such as `objects.department`.
    group: str | None = None
    # For results that take a table scan. Its owner discards it when the data changes.
    cache: ResultCache = field(default_factory=ResultCache)

    def __post_init__(self) -> None:
        self._group_sql  # noqa: B018 (an unknown column fails here, before any work)

    def find_members(self, serials: Sequence[int], *, verify_digest: bool) -> dict[int, Member]:
        """Return the key and group of each of `serials` that is in scope."""
        keys = join_sql(self.store.record.build_side_key_sql("c"))
        rows = self._select_serials(t"c._serial, {self._group_sql}, {keys}", serials, verify_digest)
        return {
            row[0]: Member(row[2:], None if is_blank(row[1]) else row[1]) for row in reversed(rows)
        }

    def contains(self, serials: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return whether each of `serials` is in scope. Replaced blobs are not detected."""
        if self._value_index:
            return self.get_mask().take(serials, mode="clip")
        return self._check_serials(serials)

    def read_details(self, serials: Sequence[int]) -> dict[int, tuple[dict[str, Any], Any]]:
        """Return the user's row, without blobs, and the palette of each serial in scope."""
        columns = self.store.list_columns()
        # typeof() does not read a blob. An empty blob replaces it, and is omitted below.
        cells = join_sql(
            t"iif(typeof(t.{name:name}) = 'blob', x'', t.{name:name})" for name in columns
        )
        rows = self._select_serials(t"c._serial, {PALETTE_SQL}, {cells}", serials)
        return {
            serial: (
                {name: cell for name, cell in zip(columns, row, strict=True) if cell != b""},
                json.loads(palette),
            )
            for serial, palette, *row in reversed(rows)
        }

    def read_serials(self) -> NDArray[np.int64]:
        [(text,)] = self._select_all(t"group_concat(c._serial)")
        return parse_integers(text)

    def read_groups(self) -> dict[int, Any]:
        """Map each serial in scope to its value of `group`."""
        return dict(reversed(self._select_all(t"c._serial, {self._group_sql}")))

    def get_mask(self) -> NDArray[np.bool_]:
        """Return the cached mask, indexed by serial, of the rows in scope. Do not modify it."""

        def compute_mask() -> NDArray[np.bool_]:
            if index := self._value_index:
                passes = np.append(self._check_serials(index.representatives), False)
                return np.asarray(passes.take(index.codes))
            return build_serial_mask(self.read_serials(), self.store.get_last_serial() + 1)

        return self.cache.get_or_compute(self.filter_key, compute_mask)

    def factorize_column(self, column: str) -> tuple[list[Any], NDArray[np.int32]]:
        """Return the sorted `values` of `column`, and each serial's index into them.

        A row with no value, or with a blob, has the index `len(values)`. Filters are ignored.
        Cells that the column's collation makes equal, as it does in a filter, are one value.
        """

        def read_codes() -> tuple[list[Any], NDArray[np.int32]]:
            cell = self._build_cell_sql(column)
            value = t"iif(typeof({cell}) = 'blob', null, {cell})"
            return self._read_codes(value, self._detect_collation(column))

        return self.cache.get_or_compute(("column", column), read_codes)

    def factorize_groups(self) -> tuple[list[Any], NDArray[np.int32]]:
        """Like `factorize_column`, for the values of `Member.group`."""
        read_codes = partial(self._read_codes, self._group_sql, "binary")
        return self.cache.get_or_compute(("groups", self.group), read_codes)

    def _read_codes(self, value: Template, collation: str) -> tuple[list[Any], NDArray[np.int32]]:
        # For a table this is one pass with no SQL of the user's, like loading an index.
        with suspend_time_limit() if self._has_primary_key else nullcontext():
            groups = Scope(self.store)._select_all(
                t"min({value}), count(*), group_concat(c._serial)",
                t"where {value} is not null group by {value} collate {collation:name}",
            )
        values, counts, serials = zip(*groups, strict=True) if groups else ((), (), ())
        codes = np.full(self.store.get_last_serial() + 1, len(values), np.int32)
        indexes = np.arange(len(values)).repeat(np.array(counts, np.intp))
        codes[parse_integers(",".join(serials))] = indexes
        return list(map(replace_infinity, values)), codes

    def _detect_collation(self, column: str) -> str:
        """No pragma gives a column's collation, but a compound select inherits it."""
        parent, name = self._resolve_column(column)
        table = parent.table if parent else self.store.table
        cells = t"select {name:name} as cell from {table:table} where false union all select 'a'"
        collation = t"case cell when 'A' then 'nocase' when 'a ' then 'rtrim' else 'binary' end"
        return str(fetch_value(self.store.conn, t"select {collation} from ({cells} limit 1)"))

    def _check_serials(self, serials: NDArray[np.int64]) -> NDArray[np.bool_]:
        [(text,)] = self._select_serials(t"group_concat(c._serial)", serials.tolist())
        return np.isin(serials, parse_integers(text))

    @cached_property
    def _value_index(self) -> _ValueIndex | None:
        # Without parsing SQL, any name that the text contains is assumed to be a column that it
        # reads. So is a name with quotes, which the text would escape.
        text, names = "\n".join(self.where), self.store.list_columns() if self.where else []
        columns = [
            name
            for name in (*names, "rowid", "_rowid_", "oid")
            if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.I) or {*name} & {*"'\"`"}
        ]
        if len(columns) != 1 or columns[0] not in names or not self._has_primary_key:
            return None
        key = "filter count", *columns
        self.cache.put(key, count := self.cache.get(key, 0) + 1)
        if count < _MIN_INDEXED_FILTERS:
            return None
        with suspend_time_limit():
            build = partial(Scope(self.store)._build_value_index, *columns)
            return self.cache.get_or_compute(("value index", *columns), build)

    def _build_value_index(self, column: str) -> _ValueIndex | None:
        value = t"typeof(t.{column:name}), t.{column:name} collate binary"
        distinct = t"select distinct {value} from {self.store.table:table} t"
        sql = t"select count(*) from ({distinct} limit {_MAX_INDEXED_VALUES + 1})"
        if fetch_value(self.store.conn, sql) > _MAX_INDEXED_VALUES:
            return None
        rows = self._select_all(t"min(c._serial), group_concat(c._serial)", t"group by {value}")
        codes = np.full(self.store.get_last_serial() + 1, -1, np.int16)
        for code, (_, serials) in enumerate(rows):
            codes[parse_integers(serials)] = code
        return _ValueIndex(np.array([row[0] for row in rows], np.int64), codes)

    @cached_property
    def _group_sql(self) -> Template:
        if self.group is None:
            return t"null"
        # Neither typeof() nor length() reads a blob.
        cell = self._build_cell_sql(self.group)
        is_large = t"typeof({cell}) = 'blob' and length({cell}) > {_MAX_GROUP_BLOB_BYTES}"
        return t"iif({is_large}, null, {cell})"

    def _build_cell_sql(self, column: str) -> Template:
        parent, name = self._resolve_column(column)
        return parent.build_cell_sql("t", name) if parent else t"t.{name:name}"

    def _resolve_column(self, column: str) -> tuple[Parent | None, str]:
        store = self.store
        if column in store.list_columns():
            return None, column
        parents = list_parents(store.conn, store.table, store.record.settings.parent)
        if match := find_parent_column(parents, column):
            return match
        raise ColorhistError(f"{store.table!r} has no column {format_value(column)}")

    @property
    def filter_key(self) -> tuple[str, ...]:
        return "filter", *self.where, repr(self.parameters)

    @property
    def _filtered_table_sql(self) -> Template:
        """The filters get a subquery, in which only the user's columns have names."""
        conditions = " and ".join(f"(\n{condition}\n)" for condition in self.where) or "1"
        where = splice_sql(conditions, self.parameters)
        return t"(select * from {self.store.table:table} where {where})"

    def _select_all(
        self, columns: Template, clauses: Template = t"", verify_digest: bool = False
    ) -> list[Any]:
        """Scan the user's table `t`, joined to the descriptor table `c`."""
        record = self.store.record
        match = record.build_match_sql("t", "c", verify_digest=verify_digest)
        return fetch_rows(
            self.store.conn,
            t"select {columns} from {self._filtered_table_sql} t "
            t"cross join {record.descriptor_table:table} c on {match} {clauses}",
        )

    def _select_serials(
        self, columns: Template, serials: Sequence[int], verify_digest: bool = False
    ) -> list[Any]:
        record = self.store.record
        is_requested = t"c._serial in {serials:list}"
        if self._has_primary_key:
            match = record.build_match_sql("t", "c", verify_digest=verify_digest)
            return fetch_rows(
                self.store.conn,
                t"select {columns} from {record.descriptor_table:table} c "
                t"cross join {self._filtered_table_sql} t on {match} where {is_requested}",
            )
        # Without an index on the key, the query above would scan the table for every serial.
        # This condition uses an index if there is one, and otherwise one scan.
        row_values, side_values = record.build_key_sql("t"), record.build_side_key_sql("c")
        if not record.key_columns:
            # Only a blob of the right length is worth hashing.
            row_values, side_values = [record.build_source_sql("t")], [t"c._source"]
        where = (
            t"where ({join_sql(row_values)}) in (select +{join_sql(side_values, ', +')} "
            t"from {record.descriptor_table:table} c where {is_requested}) and +{is_requested}"
        )
        return self._select_all(columns, where, verify_digest)

    @cached_property
    def _has_primary_key(self) -> bool:
        """True if the key is the table's primary key, and so is unique and indexed."""
        key = get_primary_key(self.store.conn, self.store.table)
        return key == self.store.record.key_columns and self.store.has_key_index()


def build_serial_mask(serials: NDArray[np.int64], size: int | None = None) -> NDArray[np.bool_]:
    """Return a mask of shape (`size`,) that is True at `serials`. By default it fits them all."""
    size = int(serials.max(initial=0)) + 1 if size is None else size
    mask = np.zeros(size, bool)
    mask[serials[serials < size]] = True
    return mask
