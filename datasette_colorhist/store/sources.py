"""Where a table's images are: in listed directories, or in a column of paths, URLs or blobs.

These classes hold what searches and pages need. `ingest/readers.py` has a reader for each.
"""

from dataclasses import dataclass
from string.templatelib import Template
from typing import ClassVar


@dataclass(frozen=True)
class Source:
    column: str

    # The value of `colorhist_tables.source_kind`, and the start of the option `--KIND-column`.
    kind: ClassVar[str]
    # What the column holds, for messages.
    plural_noun: ClassVar[str]
    # Whether the cell is the image itself. `_source` is then its length and `_stamp` its digest,
    # and only hashing it again shows that it is unchanged.
    is_inline: ClassVar[bool] = False
    # Whether each image is a file on this machine.
    has_files: ClassVar[bool] = False

    def build_has_image_sql(self, alias: str, *, has_key: bool) -> Template:
        """Return the condition that the cell of row `alias` is not empty."""
        return t"trim({alias:name}.{self.column:name}, char(9, 10, 13, 32, 160)) != ''"

    def get_missing_table_hint(self) -> str:
        return "rename it back"

    def get_missing_column_hint(self, *, is_key: bool) -> str:
        if is_key:
            return "rename it back, or run `drop` and then `ingest`"
        return f"name the new one with `ingest --table … --{self.kind}-column …`"


@dataclass(frozen=True)
class DirectorySource(Source):
    """A table that ingest created, with a row for each image file in some directories."""

    column: str = "path"

    kind = "path"
    plural_noun = "paths"
    has_files = True

    def get_missing_table_hint(self) -> str:
        return "`ingest` follows it"

    def get_missing_column_hint(self, *, is_key: bool) -> str:
        return "rename it back"


class PathSource(Source):
    kind = "path"
    plural_noun = "paths"
    has_files = True


class UrlSource(Source):
    kind = "url"
    plural_noun = "URLs"


class BlobSource(Source):
    kind = "blob"
    plural_noun = "blobs"
    is_inline = True

    def build_has_image_sql(self, alias: str, *, has_key: bool) -> Template:
        cell = t"{alias:name}.{self.column:name}"
        # Without a key column the digest is the key, and only a blob has one.
        return (
            t"length({cell}) > 0" if has_key else t"typeof({cell}) = 'blob' and length({cell}) > 0"
        )


# The sources of a user's own table, by kind.
COLUMN_SOURCES: dict[str, type[Source]] = {
    source.kind: source for source in (BlobSource, PathSource, UrlSource)
}
