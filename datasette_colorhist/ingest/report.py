"""Report a run's progress, failures and summary."""

import shlex
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tqdm import tqdm

from ..store.local import get_database_path
from ..store.parents import find_parent_candidates
from ..store.record import TableRecord
from ..store.store import Store
from ..store.user_table import can_create_index
from .options import Options


class ProgressBar(tqdm):  # type: ignore[type-arg]
    """A tqdm that starts no monitor thread and leaves `multiprocessing`'s start method unset."""

    monitor_interval = 0
    _lock = threading.RLock()


def _discard_line(line: str) -> None:
    pass


@dataclass(frozen=True)
class Report:
    """Callbacks for a run's messages, which may contain control characters from user data."""

    # The source and the summary of each table.
    note: Callable[[str], None] = _discard_line
    # An image that failed, as it happens.
    failure: Callable[[str], None] = _discard_line
    # What needs the user's attention. Only these are reported when the run is `silent`.
    problem: Callable[[str], None] = _discard_line


@dataclass
class Summary:
    """The outcome of a run for one table, as counts of images."""

    indexed: int = 0
    unchanged: int = 0
    moved: int = 0
    # Rows of format 1 that got the new descriptors, and those of them that had no image.
    migrated: int = 0
    estimated: int = 0
    failed: int = 0
    failed_before: int = 0
    # Images that could not be reached, and keep the descriptors that they had.
    missing: int = 0
    # Those whose new grid or histogram was estimated in this run.
    provisional: int = 0
    pruned: int = 0
    # Rows whose files were deleted, and those of them that left the search in this run.
    kept: int = 0
    removed: int = 0
    # The paths of the files that stay out because the user deleted their rows.
    withheld: list[str] = field(default_factory=list)
    restored: int = 0
    # The former paths of rows with user data that another image displaced, by id.
    displaced: dict[int, str] = field(default_factory=dict)
    # Failures whose directory or host is not allowed.
    refused: int = 0
    first_failure: str = ""
    # Left for a later run by --limit, or for one of the reasons in `not_tried`.
    left: int = 0
    not_tried: set[str] = field(default_factory=set)
    # Images left out because another has the same key.
    clashes: int = 0
    unreadable_kinds: Counter[str] = field(default_factory=Counter)
    # Directories that could not be listed, with the reasons.
    unlisted: dict[str, str] = field(default_factory=dict)
    # Why the new images got no embeddings.
    embedding_error: str | None = None

    def __str__(self) -> str:
        others = {
            "unchanged": self.unchanged,
            "moved": self.moved,
            "migrated": self.migrated,
            "failed": self.failed,
            "failed earlier": self.failed_before,
            "missing": self.missing,
            "pruned": self.pruned,
            "kept without a file": self.kept,
            "withheld": len(self.withheld),
            "restored": self.restored,
            "left for the next run": self.left,
        }
        shown = [f"{count:,} {word}" for word, count in others.items() if count]
        return ", ".join([f"{self.indexed:,} indexed", *shown])

    def list_skipped(self) -> list[str]:
        """Return a line for each reason why images were not tried."""
        lines = [f"Nothing listed in {path}: {reason}" for path, reason in self.unlisted.items()]
        if kinds := self.unreadable_kinds.most_common():
            counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds)
            lines.append(f"Skipped images of kinds that cannot be read: {counts}")
        return lines + sorted(self.not_tried)

    def list_problems(self, record: TableRecord) -> list[str]:
        lines = self.list_skipped()
        if self.estimated:
            lines.append(
                f"{self.estimated:,} had neither an original nor a thumbnail, so their swatches "
                "and layouts are estimated from their other descriptors"
            )
        if self.clashes:
            lines.append(f"Skipped {self.clashes:,} whose key another image has too")
        if self.missing:
            lines.append(f"{self.missing:,} could not be reached, and stay in the index")
        if self.provisional:
            lines.append(
                f"{self.provisional:,} have an estimate of the new --grid or --hist, until an "
                "ingest can read their originals"
            )
        lines += [
            f"{path} is another image now. Your values for the former one stay in row {id}"
            for id, path in self.displaced.items()
        ]
        if failed := self.failed + self.failed_before:
            hint = " (--retry-failed tries them again)" if self.failed_before else ""
            lines.append(f"{failed:,} failed: see the table {record.error_table}{hint}")
        return lines

    def list_withheld(self, *, with_paths: bool) -> list[str]:
        if not self.withheld:
            return []
        line = f"Left out {len(self.withheld):,} whose rows you deleted"
        if with_paths:
            return [f"{line}. --restore PATH adds one again:", *(f"  {p}" for p in self.withheld)]
        return [f"{line}: --list-withheld names them, and --restore PATH adds one again"]


def create_progress_bar(
    options: Options, title: str, images: Iterable[str] = (), total: int | None = None
) -> tqdm[str]:
    """Return a bar that shows only on a terminal, and only after a delay."""
    hidden = options.silent or None
    return ProgressBar(
        images, title, total, leave=False, miniters=1, disable=hidden, unit=" images", delay=0.3
    )


def build_parent_advice(store: Store) -> list[str]:
    candidates = (
        [] if store.record.settings.parent else find_parent_candidates(store.conn, store.table)
    )
    return [
        f"If the images that share a row of {name} show one item, add --parent {shlex.quote(name)}"
        for name in candidates
    ]


def build_index_advice(store: Store) -> list[str]:
    database = get_database_path(store.conn)
    if not store.record.key_columns or store.has_key_index():
        return []
    if not (database and can_create_index(store.conn, store.table)):
        return [f"Searches are quicker if {', '.join(store.record.key_columns)} has an index."]
    arguments = ["sqlite-utils", "create-index", database, store.table]
    return [
        "The key has no index, which slows searches. To add one:",
        f"  {shlex.join([*arguments, *store.record.key_columns])}",
    ]
