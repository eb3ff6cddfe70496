"""Read and fill the descriptor rows that lack the recipe's grid or one of its histograms."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..descriptors.registry import ColumnValues, make_histogram_column
from .schema import update_settings
from .sql import execute_sql, join_sql, open_write_transaction
from .store import Store
from .worklist import iter_pages


class OutdatedRow(NamedTuple):
    serial: int
    # The columns to fill.
    columns: list[str]
    layout: bytes


def iter_outdated(store: Store) -> Iterator[tuple[OutdatedRow, bytes]]:
    """Yield each row with its thumbnail, which is empty if it has none."""
    record = store.record
    histograms = [make_histogram_column(spec).name for spec in record.recipe.extra_specs]
    has_columns = [
        record.build_has_descriptors_sql("s", []),
        *(t"typeof(s.{name:name}) = 'blob'" for name in histograms),
    ]
    sql = (
        t"select s._serial, s.layout, cast(t.thumbnail as blob), {join_sql(has_columns)} "
        t"from {record.descriptor_table:table} s "
        t"left join {record.thumbnail_table:table} t on {record.build_same_key_sql('t', 's')} "
        t"where not ({join_sql(has_columns, ' and ')})"
    )
    for page in iter_pages(store.conn, sql, t"s._serial"):
        for serial, layout, thumbnail, *flags in page:
            pairs = zip(["blocks", *histograms], flags, strict=True)
            missing = [name for name, is_present in pairs if not is_present]
            yield OutdatedRow(serial, missing, layout), thumbnail or b""


def write_estimates(store: Store, rows: Iterable[tuple[int, ColumnValues]]) -> None:
    """Update each row, and mark it so that ingest still tries to read its original."""
    with open_write_transaction(store.conn):
        stored = Store.open_unchecked(store.conn, store.table)
        last_serial = stored.record.settings.last_outdated_serial
        for serial, values in rows:
            changes = join_sql(t"{name:name} = {value}" for name, value in values.items())
            table = store.record.descriptor_table
            execute_sql(store.conn, t"update {table:table} set {changes} where _serial = {serial}")
            last_serial = max(last_serial, serial)
        update_settings(store, last_outdated_serial=last_serial)
