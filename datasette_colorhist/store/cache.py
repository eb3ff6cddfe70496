"""The cache table, which holds built indexes as named arrays.

It only saves time. A stale or corrupt entry counts as absent, and the table may be dropped.
"""

import json
import math
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from string.templatelib import Template
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.lib.format import descr_to_dtype, header_data_from_array_1_0
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from .sql import execute_sql, fetch_rows, join_sql, open_write_transaction
from .store import Store

# A part is copied three times on its way to an array, and at this size stays in the processor's
# cache meanwhile.
PART_BYTES = 2**18

Arrays = Mapping[str, NDArray[Any]]


class Entry(NamedTuple):
    """The arrays of one index for a range of serials. Its part 0 describes them, in JSON."""

    name: str
    first_serial: int
    last_serial: int


def list_current_entries(store: Store, name: str) -> list[Entry]:
    """Return the entries of index `name` whose rows are unchanged or deleted, sorted by serial."""
    if not (store.has_cache_table() and store.has_edit_triggers()):
        return []
    sql = (
        t"select first_serial, last_serial, lineage_step from {store.record.cache_table:table} "
        t"where name = {name} and part = 0 and typeof(first_serial) = 'integer' "
        t"and typeof(last_serial) = 'integer' order by first_serial"
    )
    return [
        Entry(name, first, last)
        for first, last, step in fetch_rows(store.conn, sql)
        if store.record.is_append_only_since(step, last)
    ]


def read_arrays(store: Store, entry: Entry) -> Arrays | None:
    """Return None if `entry` is corrupt, or has just been deleted."""
    try:
        with closing(parts := _iter_verified_parts(store, entry)):
            headers = json.loads(next(parts))
            return {name: _read_array(header, parts) for name, header in headers.items()}
    except StopIteration, ValueError, TypeError, LookupError, AttributeError:
        return None


def write_arrays(store: Store, entry: Entry, arrays: Arrays) -> None:
    """Write `entry` atomically. `store` must have been opened before the rows were read."""
    headers = {name: header_data_from_array_1_0(array) for name, array in arrays.items()}
    chunks = (chunk for array in arrays.values() for chunk in _split_array(array))
    checksum = _compute_initial_checksum(entry)
    with open_write_transaction(store.conn):
        for part, content in enumerate([memoryview(json.dumps(headers).encode()), *chunks]):
            checksum = crc32(content, checksum)
            step = None if part else store.record.lineage[-1]
            values = join_sql([*entry, part, step, checksum, content])
            execute_sql(
                store.conn, t"insert into {store.record.cache_table:table} values ({values})"
            )


def retain_entries(store: Store, entries: set[Entry]) -> None:
    """Delete all but `entries`, and move those to the latest step, since old steps expire."""
    conn, table, step = store.conn, store.record.cache_table, store.record.lineage[-1]
    sql = t"select distinct name, first_serial, last_serial from {table:table}"
    # One transaction each, because overwriting them all could lock a server out for many seconds.
    for entry in set(fetch_rows(conn, sql)) - entries:
        with open_write_transaction(conn):
            execute_sql(conn, t"delete from {table:table} where {_build_is_entry_sql(entry)}")
    has_old_step = t"part = 0 and lineage_step is not {step}"
    if fetch_rows(conn, t"select 1 from {table:table} where {has_old_step}"):
        with open_write_transaction(conn):
            execute_sql(
                conn, t"update {table:table} set lineage_step = {step} where {has_old_step}"
            )


def _build_is_entry_sql(entry: Entry) -> Template:
    return t"(name, first_serial, last_serial) = ({join_sql(entry)})"


def _iter_verified_parts(store: Store, entry: Entry) -> Generator[bytes]:
    """Stop at a wrong checksum. One statement reads all parts, so no write comes between them."""
    checksum = _compute_initial_checksum(entry)
    sql = (
        t"select _running_crc, cast(content as blob) from {store.record.cache_table:table} "
        t"where {_build_is_entry_sql(entry)} order by part"
    )
    with closing(execute_sql(store.conn, sql)) as cursor:
        for expected, content in cursor:
            if (checksum := crc32(content, checksum)) != expected:
                return
            yield content


def _read_array(header: dict[str, Any], parts: Iterator[bytes]) -> NDArray[Any]:
    dtype, shape = descr_to_dtype(header["descr"]), header["shape"]
    # NumPy's own memory is in huge pages, which can take an idle virtual machine five times as
    # long to supply. This also grows only as far as there is content.
    content = bytearray()
    while len(content) < math.prod(shape) * dtype.itemsize:
        content += next(parts)
    order: Literal["C", "F"] = "F" if header["fortran_order"] else "C"
    return np.frombuffer(content, dtype).reshape(shape, order=order)


def _compute_initial_checksum(entry: Entry) -> int:
    return crc32(json.dumps(entry).encode())


def _split_array(array: NDArray[Any]) -> Iterator[memoryview]:
    """Return the bytes of `array` in parts, as views where it is contiguous."""
    content = array.ravel("A").view(np.uint8).data
    return (content[start : start + PART_BYTES] for start in range(0, len(content), PART_BYTES))
