"""A row's tags, and the state that tells a user's edit from what ingest wrote."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from string.templatelib import Template
from typing import Any, Self

from ..descriptors.labels import make_tag_key
from ..descriptors.registry import (
    NAME_COLUMNS,
    SWATCHES,
    TAG_COLUMNS,
    TAG_STATE_COLUMN,
    ColumnValues,
    fingerprint_tags,
)
from .parents import find_parent_column, list_parents
from .sql import fetch_rows, get_column_types, open_write_transaction, write_many, write_sql
from .store import Store

STORED_COLUMNS = (*TAG_COLUMNS, TAG_STATE_COLUMN)
_MAX_LABEL_LENGTH = 200
_PAGE_ROWS = 5000
# The `book_checksum` of a row whose names must be assigned again.
_OUTDATED_CHECKSUM = -1
_STALE_ROWS = t"temp.colorhist_stale_tags"

# `main_color` and `color_name`.
type Names = tuple[Any, Any]


@dataclass(frozen=True)
class RowTags:
    # The cells of `TAG_COLUMNS`.
    cells: ColumnValues
    # `fingerprint_tags` of what the pixels gave.
    computed: list[Any]
    # The names that ingest last wrote: those of the pixels, a book or a label.
    written: Names
    # The cell of `--color-column`, and the books, that they were written for.
    label: str | None = None
    book_checksum: int | None = None
    # A correction that `label` has overridden. It returns if the label is removed.
    overridden: Names | None = None

    @classmethod
    def from_cells(cls, row: Mapping[str, Any]) -> Self:
        """Parse `STORED_COLUMNS`. A row without a state counts as unedited."""
        cells = {
            name: None if isinstance(cell := row.get(name), bytes) else cell for name in TAG_COLUMNS
        }
        state = json.loads(row.get(TAG_STATE_COLUMN) or "{}")
        computed = state.get("computed") or fingerprint_tags(cells)
        written, overridden = state.get("written", computed[:2]), state.get("overridden")
        return cls(
            cells,
            computed,
            tuple(written),
            state.get("label"),
            state.get("book"),
            overridden and tuple(overridden),
        )

    def to_cells(self) -> ColumnValues:
        state = {
            "computed": self.computed,
            "written": self.written != self.computed_names and self.written,
            "label": self.label,
            "book": self.book_checksum,
            "overridden": self.overridden,
        }
        text = json.dumps({k: v for k, v in state.items() if v}, separators=(",", ":"))
        return self.cells | {TAG_STATE_COLUMN: text}

    @property
    def computed_names(self) -> Names:
        return self.computed[0], self.computed[1]

    @property
    def correction(self) -> Names | None:
        """The names, if the user has changed either. An empty cell is no change."""
        main_color, color_name = (self.cells[column] for column in NAME_COLUMNS)
        names = main_color or self.written[0], color_name or self.written[1]
        return None if names == self.written else (names[0], names[1] or names[0])

    @property
    def other_edits(self) -> ColumnValues:
        """The edited cells other than the names."""
        values = zip(TAG_COLUMNS, fingerprint_tags(self.cells), self.computed, strict=True)
        return {
            name: self.cells[name]
            for name, current, computed in values
            if current != computed and name not in NAME_COLUMNS
        }

    @property
    def has_edits(self) -> bool:
        return bool(self.correction or self.overridden or self.other_edits)

    def with_names(self, names: Names, **changes: Any) -> Self:
        cells = self.cells | dict(zip(NAME_COLUMNS, names, strict=True))
        return replace(self, cells=cells, **changes)

    def inherit_edits(self, old: RowTags) -> Self:
        """Return these tags with the edits and label of `old`, which describe the same image."""
        tags = replace(self, cells=self.cells | old.other_edits)
        if not (old.correction or old.label):
            return tags
        return tags.with_names(
            old.correction or old.written,
            written=old.written,
            label=old.label,
            book_checksum=_OUTDATED_CHECKSUM,
            overridden=old.overridden,
        )

    def assign_names(self, names: Names, label: str | None, book_checksum: int | None) -> Self:
        """Return these tags with `names`. Of a correction and a label, the later one wins."""
        tags, correction = replace(self, label=label, book_checksum=book_checksum), self.correction
        # Another spelling of `self.label` is not a later label.
        if correction and (not label or make_tag_key(label) == make_tag_key(self.label or "")):
            return tags.with_names(correction)
        overridden = correction or self.overridden
        if label:
            return tags.with_names(names, written=names, overridden=overridden)
        return tags.with_names(overridden or names, written=names, overridden=None)


def build_label_sql(store: Store, column: str) -> Template | None:
    """Return the label of row `t`, or None if neither its table nor a parent has `column`."""
    parents = list_parents(store.conn, store.table, store.record.settings.parent)
    if column.lower() in map(str.lower, store.list_columns()):
        cell = t"t.{column:name}"
    elif match := find_parent_column(parents, column):
        cell = match[0].build_cell_sql("t", match[1])
    else:
        return None
    text = t"substr(trim({cell}, char(9, 10, 13, 32, 160, 12288)), 1, {_MAX_LABEL_LENGTH})"
    return t"iif(typeof({cell}) = 'blob', null, nullif({text}, ''))"


def iter_stale_tags(
    store: Store, book_checksum: int | None
) -> Iterator[list[tuple[int, str | None, RowTags]]]:
    """Yield pages of the rows whose label or book has changed: serial, current label and tags."""
    conn, record = store.conn, store.record
    rows, label = t"{record.descriptor_table:table} c", t"null"
    if column := record.settings.color_column:
        label = build_label_sql(store, column) or label
        match = record.build_match_sql("t", "c", verify_digest=False)
        rows = t"{store.table:table} t cross join {rows} on {match}"
    write_sql(conn, t"drop table if exists {_STALE_ROWS}")
    write_sql(conn, t"create table {_STALE_ROWS} (serial integer primary key, label)")
    # Of several rows with one key, the last in the order of their labels is used.
    write_sql(
        conn,
        t"insert into {_STALE_ROWS} select c._serial, max({label}) from {rows} "
        t"where typeof(c.{SWATCHES.name:name}) = 'blob' group by c._serial "
        t"having max({label}) is not {_extract_state('label')} "
        t"or {book_checksum} is not {_extract_state('book')} "
        t"or ifnull(c.main_color, '') = '' or ifnull(c.color_name, '') = ''",
    )
    sql = (
        t"select s.serial, s.label, {STORED_COLUMNS:name} from {_STALE_ROWS} s "
        t"cross join (select _serial, {STORED_COLUMNS:name} from {record.descriptor_table:table}) "
        t"on _serial = s.serial where true"
    )
    for page in iter_locked_pages(store, sql, t"s.serial"):
        yield [
            (serial, label, RowTags.from_cells(dict(zip(STORED_COLUMNS, cells, strict=True))))
            for serial, label, *cells in page
        ]


def iter_locked_pages(store: Store, sql: Template, order: Template) -> Iterator[list[Any]]:
    """Like `iter_pages`, with a transaction around each page, so that no edit is overwritten."""
    last = 0
    while fetch_rows(store.conn, t"{sql} and {order} > {last} limit 1"):
        with open_write_transaction(store.conn):
            page = fetch_rows(
                store.conn, t"{sql} and {order} > {last} order by {order} limit {_PAGE_ROWS}"
            )
            yield page
        last = page[-1][0] if page else last


def write_tags(store: Store, rows: Iterable[tuple[int, RowTags]]) -> None:
    """Write the names and the state of each serial. Hold a write transaction."""
    columns = *NAME_COLUMNS, TAG_STATE_COLUMN
    table = store.record.descriptor_table
    write_many(
        store.conn,
        t"update {table:table} set ({columns:name}) = (?, ?, ?) where _serial = ?",
        [(*map(tags.to_cells().get, columns), serial) for serial, tags in rows],
    )


def read_names(store: Store, after: int, last: int, limit: int) -> list[tuple[int, Any]]:
    """Like `Store.read_descriptors`, for the two names and whether the user set each.

    After each pair of names come: whether each is corrected, whether the row has a label, and
    whether that changed its `main_color`.
    """
    table = store.record.descriptor_table
    cells = t"main_color || '', color_name || '', 0, 0, 0, 0"
    if TAG_STATE_COLUMN in get_column_types(store.conn, table):
        main, name = (
            t"ifnull({_extract_state(f'written[{i}]')}, {_extract_state(f'computed[{i}]')})"
            for i in range(2)
        )
        cells = (
            t"ifnull(nullif(main_color, ''), {main}) || '', "
            t"ifnull(nullif(color_name, ''), {name}) || '', "
            t"main_color not in ('', {main}), color_name not in ('', {name}), "
            t"{_extract_state('label')} is not null, main_color != {_extract_state('computed[0]')}"
        )
    rows = fetch_rows(
        store.conn,
        t"select _serial, {cells} from {table:table} c "
        t"where _serial > {after} and _serial <= {last} order by _serial limit {limit}",
    )
    return [(row[0], row[1:]) for row in rows]


def _extract_state(path: str) -> Template:
    return t"json_extract(c.{TAG_STATE_COLUMN:name}, {'$.' + path})"
