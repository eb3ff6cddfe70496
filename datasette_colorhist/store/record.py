"""The record of one indexed table or view: its row of `colorhist_tables`, and its settings."""

import base64
import hashlib
import json
import re
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from string.templatelib import Template
from typing import Any, ClassVar, Self

from ..color.spec import SPACES
from ..descriptors.registry import FORMAT_VERSION, DescriptorConfig, exists_in_format
from ..errors import ColorhistError
from .sources import COLUMN_SOURCES, DirectorySource, Source
from .sql import join_sql

REGISTRY = "colorhist_tables"
# Tables of an older format must be migrated before they can be searched.
MIN_SEARCHABLE_FORMAT = 2
# The key column of a table of blobs that has no other key: the blob's digest.
DIGEST_KEY = "sha256"
COPY_COLUMNS = {
    "copy_group": "integer not null",
    "copy_rank": "integer not null",
    "copy_score": "real not null",
    "copy_differences": "text not null",
    "copy_redundant": "integer not null default 0",
    "_leader_reason": "text",
    "_sha256": "text",
    "_source_state": "text",
    "_reduction_of": "text",
    "_is_link": "integer",
    "_best_differences": "text not null",
}
CACHE_COLUMNS = {
    "name": "text not null",
    "first_serial": "integer not null",
    "last_serial": "integer not null",
    "part": "integer not null",
    "lineage_step": "text",
    "_running_crc": "integer not null",
    "content": "blob not null",
}
# The offset of the shape in a descriptor blob's header, in bytes.
_SHAPE_OFFSET = 6
_RESERVED_COLUMN = re.compile(
    rf"thumbnail|reason|_serial|_source|_stamp|_retry|_best_differences|copy_(group|rank|score|differences)|"
    rf"({'|'.join(SPACES)})_\d+x\d+x\d+"
)

Key = tuple[Any, ...]


@dataclass(frozen=True)
class OptionalTable:
    """A side table that is created when it is first needed. Add it to `OPTIONAL_TABLES`.

    It then inherits the table's permissions, and is renamed and dropped with the other side tables.
    """

    suffix: str
    # One name must start with an underscore. `ownership.py` recognises the table by the last such.
    columns: Mapping[str, str]
    # Empty if the table has the key columns. A key's row is then deleted with its descriptors.
    primary_key: str = ""
    constraints: str = ""
    # If False, Datasette's pages show none of its rows.
    is_displayed: bool = True

    @property
    def marker_column(self) -> str:
        return next(name for name in reversed(list(self.columns)) if name.startswith("_"))


COPIES = OptionalTable("copies", COPY_COLUMNS, constraints=", unique (copy_group, copy_rank)")
# A row holds the descriptors of thousands of images, any of which may be stale.
CACHE = OptionalTable(
    "cache", CACHE_COLUMNS, "name, first_serial, last_serial, part", is_displayed=False
)
# The images that have a row and no descriptors: see `side_rows.py`.
PENDING = OptionalTable(
    "pending", {"_source": "text", "_stamp": "text", "_saved_tags": "text"}, is_displayed=False
)
# The files whose rows the user deleted: see `withdrawn.py`.
WITHDRAWN = OptionalTable(
    "withdrawn",
    {"_stamp": "text not null", "_path_hash": "text not null"},
    "_path_hash, _stamp",
    is_displayed=False,
)
EMBEDDINGS = OptionalTable("embeddings", {"_embedding": "blob not null"})
OPTIONAL_TABLES = (COPIES, CACHE, PENDING, WITHDRAWN, EMBEDDINGS)


@dataclass(frozen=True, kw_only=True)
class _Settings:
    """Settings that are stored as a JSON object. A field that has its default is omitted."""

    # The field for each stored key.
    FIELD_NAMES: ClassVar[dict[str, str]]
    # Stored keys that have no field. They are written back unchanged.
    unknown: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        names = cls.FIELD_NAMES
        known = {names[key]: value for key, value in stored.items() if key in names}
        return cls(**known, unknown={key: stored[key] for key in stored if key not in names})

    def to_json(self) -> dict[str, Any]:
        defaults = type(self)()
        return {
            key: value
            for key, name in self.FIELD_NAMES.items()
            if (value := getattr(self, name)) != getattr(defaults, name)
        } | dict(self.unknown)


@dataclass(frozen=True, kw_only=True)
class TableSettings(_Settings):
    """The settings in the database. It may be published, so they name no directory or host."""

    # In pixels. 0 stores no thumbnails.
    thumbnail_size: int | None = None
    # Identifies the table's entry in the settings file.
    token: str | None = None
    # The ICC profile for images that declare none, in base64.
    encoded_profile: str | None = None
    use_iiif: bool | None = None
    # The table whose rows this table's images depict, through a foreign key.
    parent: str | None = None
    # The column of the user's colour labels, and the book from which `color_name` is chosen.
    color_column: str | None = None
    color_book: str | None = None
    # A random token that a trigger changes whenever a tag is updated.
    tag_version: str = ""
    # Rows up to this serial were indexed under other settings.
    last_outdated_serial: int = 0
    # True while rows of format 1 remain.
    is_migrating: bool = False
    # For a table of files: its marker index, and the path prefixes of directories outside its root.
    marker_index: str | None = None
    directory_prefixes: Sequence[str] = ()
    has_excludes: bool | None = None
    # The last serial whose copies were searched for, and the rows that the user chose to keep.
    last_searched_serial: int = 0
    kept_serials: Sequence[int] = ()
    # Identifies the weights of the model that made the embeddings, which reach up to this serial.
    model_digest: str | None = None
    last_embedded_serial: int = 0

    FIELD_NAMES: ClassVar = {
        "thumbnail_size": "thumbnail_size",
        "token": "token",
        "assumed_profile": "encoded_profile",
        "iiif": "use_iiif",
        "parent": "parent",
        "color_column": "color_column",
        "color_book": "color_book",
        "tag_version": "tag_version",
        "outdated_through": "last_outdated_serial",
        "migrating": "is_migrating",
        "mark": "marker_index",
        "other_folders": "directory_prefixes",
        "has_excludes": "has_excludes",
        "copies_sought_through": "last_searched_serial",
        "copies_kept": "kept_serials",
        "model_digest": "model_digest",
        "embedded_through": "last_embedded_serial",
    }


@dataclass(frozen=True, kw_only=True)
class LocalSettings(_Settings):
    """The settings in this machine's file, which decide what ingest may read: see `local.py`."""

    # For a table of files: the directory of each path prefix (None if unknown), and what to scan.
    roots: Mapping[str, str | None] = field(default_factory=dict)
    directories: Sequence[str] = ()
    files: Sequence[str] = ()
    # The mount points below which files were found. For a column of paths, they are absolute.
    mounts: Sequence[str] = ()
    # None if the patterns were lost with the settings file.
    exclude_patterns: Sequence[str] | None = None
    # The rows of the table of withdrawn files, from a `drop` until the next ingest.
    withdrawn: Sequence[Sequence[str]] = ()
    # For a column of paths: where they start. The user gave `root`, and ingest detected `base`.
    root: str | None = None
    base: str | None = None
    # What the rows named at the first ingest (None before it), and what the user has allowed since.
    initial_directories: Sequence[str] | None = None
    allowed_directories: Sequence[str] = ()
    initial_origins: Sequence[str] | None = None
    allowed_hosts: Sequence[str] = ()
    max_requests_per_host: int | None = None
    contact: str | None = None
    # The hub name or absolute directory of the model that searches may load, and `embed`'s device.
    model: str | None = None
    device: str | None = None
    # True if the values came from a format 1 database, which anybody may have written.
    is_unverified: bool = False

    FIELD_NAMES: ClassVar = {
        "roots": "roots",
        "folders": "directories",
        "files": "files",
        "mounts": "mounts",
        "exclude": "exclude_patterns",
        "withdrawn": "withdrawn",
        "root": "root",
        "base": "base",
        "first_folders": "initial_directories",
        "allowed_folders": "allowed_directories",
        "first_origins": "initial_origins",
        "allowed_hosts": "allowed_hosts",
        "per_host": "max_requests_per_host",
        "contact": "contact",
        "model": "model",
        "device": "device",
        "unproven": "is_unverified",
    }

    def replace_source_settings(self, **values: Any) -> LocalSettings:
        """Return settings with only `values` for the table's source, and with all others kept."""
        return LocalSettings(model=self.model, device=self.device, unknown=self.unknown, **values)


@dataclass(frozen=True)
class TableRecord:
    """How a table is indexed. It holds no connection, so threads may share it.

    In the SQL builders, `row` is the alias of the user's table and `side` that of a side table.
    """

    table: str
    source: Source
    # Empty if the key is the blob's digest.
    key_columns: tuple[str, ...]
    recipe: DescriptorConfig = field(default_factory=DescriptorConfig)
    settings: TableSettings = TableSettings()
    # One step for each run that wrote descriptors, the latest last: a random token, a colon, and
    # the highest `_serial` allocated before it.
    lineage: tuple[str, ...] = ()
    format_version: int = FORMAT_VERSION
    # Empty unless ingest has loaded them.
    local: LocalSettings = field(default=LocalSettings(), compare=False)

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Self:
        if row["format_version"] > FORMAT_VERSION:
            raise ColorhistError(
                f"table {row['name']!r} was indexed in format version {row['format_version']}, "
                f"and this release reads up to {FORMAT_VERSION}: upgrade datasette-colorhist"
            )
        source_type = DirectorySource if row["created"] else COLUMN_SOURCES[row["source_kind"]]
        return cls(
            table=row["name"],
            source=source_type(row["source_column"]),
            key_columns=tuple(json.loads(row["key_columns"])),
            recipe=DescriptorConfig.from_text(tuple(json.loads(row["histograms"])), row["grid"]),
            settings=TableSettings.from_json(json.loads(row["settings"])),
            lineage=tuple(row["lineage"].split()),
            format_version=row["format_version"],
        )

    def to_row(self) -> dict[str, Any]:
        return {
            "name": self.table,
            "source_kind": self.source.kind,
            "source_column": self.source.column,
            "key_columns": json.dumps(self.key_columns),
            "histograms": json.dumps([str(spec) for spec in self.recipe.extra_specs]),
            "grid": str(self.recipe.grid),
            "created": isinstance(self.source, DirectorySource),
            "settings": json.dumps(self.settings.to_json()),
            "format_version": self.format_version,
            "lineage": " ".join(self.lineage),
        }

    @property
    def needs_migration(self) -> bool:
        """True if the table cannot be searched until ingest has migrated all of its rows."""
        return self.format_version < MIN_SEARCHABLE_FORMAT or self.settings.is_migrating

    @property
    def assumed_profile(self) -> bytes | None:
        encoded = self.settings.encoded_profile
        return base64.b64decode(encoded) if encoded else None

    @property
    def descriptor_table(self) -> str:
        return f"{self.table}_colorhist"

    @property
    def thumbnail_table(self) -> str:
        return f"{self.table}_colorhist_thumbs"

    @property
    def error_table(self) -> str:
        return f"{self.table}_colorhist_errors"

    def get_table_name(self, optional: OptionalTable) -> str:
        return f"{self.table}_colorhist_{optional.suffix}"

    @property
    def copy_table(self) -> str:
        return self.get_table_name(COPIES)

    @property
    def embedding_table(self) -> str:
        return self.get_table_name(EMBEDDINGS)

    @property
    def cache_table(self) -> str:
        return self.get_table_name(CACHE)

    @property
    def edit_triggers(self) -> tuple[str, str]:
        """The triggers that reset the lineage when a descriptor row is updated or replaced."""
        return f"{self.descriptor_table}_edited", f"{self.descriptor_table}_replaced"

    @property
    def tag_trigger(self) -> str:
        """The trigger that changes `tag_version`, so that an edited tag outdates no other index."""
        return f"{self.descriptor_table}_retagged"

    @property
    def side_tables(self) -> tuple[str, str, str]:
        """The side tables that every indexed table has."""
        return self.descriptor_table, self.thumbnail_table, self.error_table

    @property
    def all_side_tables(self) -> tuple[str, ...]:
        return *self.side_tables, *map(self.get_table_name, OPTIONAL_TABLES)

    @cached_property
    def side_keys(self) -> tuple[str, ...]:
        """The names of the key columns in the side tables."""
        user_names = {column.lower() for column in self.key_columns}
        columns = DescriptorConfig().column_types
        reserved = {name for name in columns if exists_in_format(name, self.format_version)}
        if self.format_version >= 3:
            reserved |= COPY_COLUMNS.keys() | PENDING.columns.keys()
        names = []
        for name in self.key_columns:
            if name.lower() in reserved or _RESERVED_COLUMN.fullmatch(name.lower()):
                while name.lower() in user_names:
                    name = f"key_{name}"
            names.append(name)
        return tuple(names) or (DIGEST_KEY,)

    def is_append_only_since(self, step: str, serial: int) -> bool:
        """Return True if rows read up to `serial` during `step` are unchanged or deleted.

        A copy of the database made during a run shares that step, but gives later serials to
        other rows.
        """
        if step not in self.lineage:
            return False
        later_steps = self.lineage[self.lineage.index(step) + 1 :]
        return not later_steps or serial <= int(later_steps[0].partition(":")[2])

    def build_key_sql(self, row: str) -> list[Template]:
        columns = [t"{row:name}.{column:name}" for column in self.key_columns]
        return columns or [self.build_digest_sql(row)]

    def build_side_key_sql(self, side: str) -> list[Template]:
        return [t"{side:name}.{column:name}" for column in self.side_keys]

    def build_has_key_sql(self, side: str, key: Key | Sequence[Template]) -> Template:
        """Return the condition that `side` has `key`, given as values or as expressions."""
        pairs = zip(self.build_side_key_sql(side), key, strict=True)
        return join_sql((t"{column} = {value}" for column, value in pairs), " and ")

    def build_same_key_sql(self, side: str, other_side: str) -> Template:
        return self.build_has_key_sql(side, self.build_side_key_sql(other_side))

    def build_source_sql(self, row: str) -> Template:
        """Return the expression that `_source` stores: a path, a URL or a blob's length."""
        cell = t"{row:name}.{self.source.column:name}"
        return t"length({cell})" if self.source.is_inline else cell

    def build_digest_sql(self, row: str) -> Template:
        """Return the expression that `_stamp` stores for a blob."""
        return t"colorhist_digest({row:name}.{self.source.column:name})"

    def build_has_image_sql(self, row: str) -> Template:
        """Return the condition that `row` has a key and a non-empty image cell."""
        has_image = self.source.build_has_image_sql(row, has_key=bool(self.key_columns))
        has_key = [t"{row:name}.{column:name} is not null" for column in self.key_columns]
        return join_sql([has_image, *has_key], " and ")

    def build_has_descriptors_sql(self, side: str, columns: Iterable[str]) -> Template:
        """Return the condition that descriptor row `side` has `columns`, and the recipe's grid."""
        shape = struct.pack("<2H", *self.recipe.grid)
        has_grid = t"substr({side:name}.blocks, {_SHAPE_OFFSET + 1}, {len(shape)}) is {shape}"
        has_columns = (t"typeof({side:name}.{column:name}) = 'blob'" for column in columns)
        return join_sql([*has_columns, has_grid], " and ")

    def build_match_sql(self, row: str, side: str, *, verify_digest: bool = True) -> Template:
        """Return the condition that `side` was computed from the image that `row` has now.

        Unless `verify_digest` is true, a blob of the same length passes without being read.
        """
        sql = t"{side:name}._source = {self.build_source_sql(row)}"
        if not self.key_columns:
            return t"{sql} and {side:name}.{DIGEST_KEY:name} = {self.build_digest_sql(row)}"
        for column, side_column in zip(self.key_columns, self.side_keys, strict=True):
            # The left operand decides the collation, and so which table's index can be used.
            sql += t" and {side:name}.{side_column:name} = {row:name}.{column:name}"
            sql += t" and {row:name}.{column:name} = +{side:name}.{side_column:name}"
        if verify_digest and self.source.is_inline:
            sql += t" and {side:name}._stamp = {self.build_digest_sql(row)}"
        return sql


def compute_digest(content: object) -> str | None:
    """Implement the SQL function `colorhist_digest`: a blob's SHA-256 in hex."""
    return hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else None
