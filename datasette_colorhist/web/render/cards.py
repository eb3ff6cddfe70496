"""Build the card of each row: its thumbnail, label, palette and links."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self
from urllib.parse import quote

from ...imaging.inline import read_aspect_ratio
from ...search.pipeline import SearchHit
from ...search.tags import get_name_table
from ...store.keys import key_to_json, to_json
from ...store.parents import list_label_columns
from ...store.record import Key
from ...store.scope import Scope
from ...store.store import Store
from ..request.table import IndexedTable
from ..settings import get_table_settings
from ..urls import with_query
from ..views.thumbnail import hash_thumbnail
lazy from ...compat import Label, encode_row_path, get_explicit_label, get_untyped_columns, is_url
lazy from ...duplicates import Copy

_MAX_LABEL_LENGTH = 200


@dataclass(frozen=True)
class Card:
    key: Key
    key_text: str
    serial: int
    label: str
    # The values of the columns that the setting `caption` names.
    caption: list[str]
    score: float | None
    palette: list[dict[str, Any]]
    # The row without its blobs, then its owner's columns as `objects.title`.
    fields: dict[str, Any]
    # The label's URL: the setting `link`, or else the owner's row page, or else the row's.
    url: str
    # Its path or URL. A blob has neither.
    source: str | None
    source_url: str | None
    thumbnail_url: str | None
    # Width over height.
    shape: float
    copy: Copy | None
    folded: int

    @property
    def key_json(self) -> str:
        """The key in the JSON form that `_keys` takes."""
        return to_json(key_to_json(self.key))


@dataclass(frozen=True)
class RowFormatter:
    """Labels and URLs for the rows of one table."""

    db: Any
    table: str
    primary_keys: tuple[str, ...]
    untyped_columns: frozenset[str]
    explicit_label: Label | None
    fallback_label_columns: list[str]

    @classmethod
    async def load(cls, db: Any, table: str, columns: Sequence[str], *, is_view: bool) -> Self:
        label_columns = list_label_columns(columns)
        if not label_columns and not is_view:
            label_columns = [await db.label_column_for_table(table)]
        return cls(
            db,
            table,
            tuple(await db.primary_keys(table)),
            await get_untyped_columns(db, table),
            await get_explicit_label(db, table),
            [column for column in label_columns if column in columns],
        )

    @property
    def label_columns(self) -> list[str]:
        explicit_columns = self.explicit_label.columns if self.explicit_label else []
        return [*explicit_columns, *self.fallback_label_columns]

    def render_explicit_label(self, row: Mapping[str, Any]) -> object:
        return self.explicit_label.render(row) if self.explicit_label else None

    def get_fallback_labels(self, row: Mapping[str, Any]) -> list[object]:
        return [row.get(column) for column in self.fallback_label_columns]

    def list_labels(self, row: Mapping[str, Any]) -> list[object]:
        return [self.render_explicit_label(row), *self.get_fallback_labels(row)]

    def build_url(self, key: Mapping[str, Any]) -> str:
        """Return the URL of the row page for `key`, or else of a table page with only that row."""
        datasette = self.db.ds
        if tuple(key) == self.primary_keys and (
            row_path := encode_row_path(datasette, key, self.untyped_columns)
        ):
            return str(datasette.urls.row(self.db.name, self.table, row_path))
        # A JSON array preserves a value's type, and can hold the empty string.
        filters = [
            (f"{column}__in", to_json([value]))
            if value == "" or (column in self.untyped_columns and isinstance(value, int | float))
            else (f"{column}__exact", value)
            for column, value in key.items()
        ]
        return with_query(datasette.urls.table(self.db.name, self.table), filters)


@dataclass(frozen=True)
class CardBuilder:
    table: IndexedTable
    row_formatter: RowFormatter
    owner_formatter: RowFormatter | None
    settings: dict[str, Any]

    @classmethod
    async def load(cls, table: IndexedTable) -> Self:
        db, owner = table.db, table.owner
        return cls(
            table,
            await RowFormatter.load(db, table.name, table.columns, is_view=table.is_view),
            await RowFormatter.load(db, owner.table, owner.columns, is_view=False)
            if owner
            else None,
            get_table_settings(table.datasette, db.name, table.name),
        )

    def build_for_hits(self, scope: Scope, hits: list[SearchHit]) -> list[Card]:
        details = scope.read_details([hit.serial for hit in hits])
        return [
            self._build_card(scope.store, hit, *details[hit.serial])
            for hit in hits
            if hit.serial in details
        ]

    def build_by_serial(self, scope: Scope, serials: list[int]) -> dict[int, Card]:
        """Return the cards of `serials`, without scores, by serial."""
        members = scope.find_members(serials, verify_digest=False)
        hits = [SearchHit(0, member.key, None, serial) for serial, member in members.items()]
        return {card.serial: card for card in self.build_for_hits(scope, hits)}

    def build_for_key(self, store: Store, key: Key) -> Card | None:
        serial = store.find_serial(key)
        if serial is None:
            return None
        return self.build_by_serial(Scope(store), [serial])[serial]

    def _build_card(self, store: Store, hit: SearchHit, row: dict[str, Any], palette: Any) -> Card:
        table, key, owner = self.table, hit.key, self.table.owner
        owner_row = owner.read_row(store.conn, row.get(owner.column)) if owner else {}
        fields = row | owner.qualify_row(owner_row) if owner else row
        thumbnail = store.read_thumbnail(hit.serial)
        source = row.get(table.record.source.column)
        plain_key = ", ".join(map(str, key)) if table.record.key_columns else key[0][:8]
        labels = [self.row_formatter.render_explicit_label(row)]
        owner_url = None
        if owner and owner_row and self.owner_formatter:
            labels += self.owner_formatter.list_labels(owner_row)
            # The foreign key's value can differ in type from the one that it refers to.
            owner_key = owner_row.get(owner.key)
            owner_url = self.owner_formatter.build_url(
                {owner.key: row[owner.column] if owner_key is None else owner_key}
            )
        labels += self.row_formatter.get_fallback_labels(row)
        names = _format_nonblank([*labels, _get_file_name(source), plain_key])
        return Card(
            key=key,
            key_text=table.format_key(key),
            serial=hit.serial,
            label=names[0] if names else "",
            caption=_format_nonblank([fields.get(name) for name in self.settings["caption"]]),
            score=hit.score,
            palette=palette,
            fields=fields,
            url=_render_link(self.settings["link"], fields)
            or owner_url
            or self._build_row_url(key),
            source=source if isinstance(source, str) else None,
            source_url=source if is_url(source) else None,
            thumbnail_url=f"{table.build_thumbnail_url(key)}?v={hash_thumbnail(thumbnail)}"
            if thumbnail
            else None,
            shape=read_aspect_ratio(thumbnail) if thumbnail else 1,
            copy=hit.copy,
            folded=hit.folded,
        )

    def _build_row_url(self, key: Key) -> str:
        record = self.table.record
        if record.key_columns:
            return self.row_formatter.build_url(dict(zip(record.key_columns, key, strict=True)))
        # The table has no key, so only the descriptor table can be filtered by the blob's digest.
        url = self.table.datasette.urls.table(self.table.db.name, record.descriptor_table)
        return with_query(url, [(f"{record.side_keys[0]}__exact", key[0])])


def add_color_labels(store: Store, cards: list[Card]) -> list[Card]:
    """Start the caption of each card with its colour label or correction, if it has one."""
    names = get_name_table(store)
    entries = (names.entries[names.codes.take(card.serial, mode="clip")] for card in cards)
    return [
        replace(card, caption=[*_format_nonblank([f"Labelled {entry.color_name}"]), *card.caption])
        if entry.label
        else card
        for card, entry in zip(cards, entries, strict=True)
    ]


def _format_nonblank(values: list[Any]) -> list[str]:
    return [str(value)[:_MAX_LABEL_LENGTH] for value in values if value not in (None, "")]


def _render_link(pattern: str | None, fields: dict[str, Any]) -> str | None:
    """Apply the setting `link`: the name of a URL column, or a URL with `{column}` fields."""
    if pattern is None:
        return None
    if pattern in fields:
        return str(fields[pattern]) if is_url(fields[pattern]) else None
    if any(fields.get(name) is None for name in re.findall(r"\{(.+?)\}", pattern)):
        return None
    return re.sub(r"\{(.+?)\}", lambda name: quote(str(fields[name[1]]), safe=""), pattern)


def _get_file_name(source: object) -> str | None:
    if not isinstance(source, str):
        return None
    return (source.partition("?")[0] if is_url(source) else source).rpartition("/")[2]
