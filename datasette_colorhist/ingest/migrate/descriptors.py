"""Compute the descriptors that format 2 added or changed, for the rows of format 1.

Each row uses the best input available: its original, its thumbnail, or its other descriptors.
Thumbnails, and the descriptors from the papers, are not changed.
"""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from ...color.spec import compute_bin_colors
from ...descriptors.colorwise.blocks import Blocks
from ...descriptors.histogram.counts import Histogram
from ...descriptors.keypoints.stored import StoredKeypoints
from ...descriptors.layout.colors import Layout
from ...descriptors.registry import (
    ADDED_IN,
    KEYPOINTS,
    SUBJECT,
    SWATCHES,
    ColumnValues,
    DescriptorConfig,
    exists_in_format,
    to_tag_values,
)
from ...descriptors.subject.frame import remove_frame
from ...descriptors.subject.weights import WeightedPixels
from ...descriptors.swatches.palette import build_palette
from ...descriptors.swatches.swatches import Swatches
from ...descriptors.swatches.tags import compute_tags
from ...errors import ColorhistError
from ...imaging.decode import Decoded
from ...imaging.pixels import Pixels
from ...store.migration import (
    Migrated,
    UnmigratedRow,
    clear_migrated,
    count_unmigrated,
    iter_unmigrated,
    write_migrated,
)
from ...store.record import Key
from ...store.schema import save_record
from ...store.side_rows import delete_keys
from ...store.store import Store
from ...store.worklist import PendingReason, PendingRow
from ...store.writing import Failed
from ..describe import build_original_values, decode_or_fail
from ..files import File
from ..indexer import Indexer
from ..report import create_progress_bar
from ..workers import Original, PerJobFunction, WorkerPool

_RECOMPUTED_COLUMNS = frozenset({*ADDED_IN, SUBJECT.name, "signature"})
# The side of the image that is synthesized from a histogram, in pixels.
_SYNTHETIC_SIDE = 64


def index_and_migrate(indexer: Indexer) -> None:
    """Index the new and changed images, then migrate the other rows, as far as `--limit` allows."""
    reader, worklist, workers = indexer.reader, indexer.worklist, indexer.options.workers
    columns = worklist.required_columns
    worklist.required_columns = [column for column in columns if exists_in_format(column, 1)]
    indexer.update_descriptors()

    store = save_record(reader.store)
    for page in worklist.iter_status_pages():
        rows = [(row.matches_stamp(reader.get_current_stamp(row)), row.number) for row in page]
        worklist.mark_pending(
            (PendingReason.OUTDATED if has_original else None, None, number)
            for has_original, number in rows
        )
    clear_migrated(store, worklist)
    if fetcher := reader.create_fetcher(indexer.headers):
        worklist.clear_pending(store.record.thumbnail_table)  # a thumbnail saves a download
    migrator = _Migrator(store.record.recipe, store.record.assumed_profile)
    original_pool = WorkerPool(PerJobFunction(migrator.from_original), workers, fetcher)
    _migrate_rows(indexer, store, original_pool, reader.iter_originals(worklist))
    stored_pool = WorkerPool(PerJobFunction(migrator.from_stored), workers)
    # A corrupt row is deleted, so that the next run indexes its image as a new one.
    delete_keys(store, _migrate_rows(indexer, store, stored_pool, iter_unmigrated(store)))

    if remaining_count := count_unmigrated(store):
        indexer.summary.left = max(indexer.summary.left, remaining_count)
    else:
        settings = replace(store.record.settings, is_migrating=False)
        save_record(store.replace_record(settings=settings))


def _migrate_rows[Row: (PendingRow, UnmigratedRow)](
    indexer: Indexer,
    store: Store,
    pool: WorkerPool[Row, Migrated | Failed],
    jobs: Iterable[tuple[Row, Original]],
) -> list[Key]:
    """Run as many `jobs` as `--limit` allows, and return the keys that failed permanently."""
    summary, limit = indexer.summary, indexer.options.limit
    limit = limit and max(limit - summary.indexed - summary.failed - summary.migrated, 0)
    failed = []
    with (
        closing(pool.run(islice(jobs, limit))) as batches,
        create_progress_bar(indexer.options, "Migrating", total=count_unmigrated(store)) as bar,
    ):
        for batch in batches:
            migrated = [(row.key, new) for row, new in batch if isinstance(new, Migrated)]
            failed += [row.key for row, new in batch if isinstance(new, Failed) and not new.retry]
            write_migrated(store, migrated)
            summary.migrated += len(migrated)
            summary.estimated += sum(new.is_estimate for _, new in migrated)
            bar.update(len(migrated))
    return failed


@dataclass(frozen=True)
class _Migrator:
    """Migrates one row, in a worker."""

    config: DescriptorConfig
    assumed_profile: bytes | None

    def from_original(self, row: PendingRow, original: File | bytes) -> Migrated | Failed:
        def describe(image: Decoded) -> Migrated:
            values = self.config.describe(image.pixels, _RECOMPUTED_COLUMNS)
            return Migrated(values | build_original_values(original, image))

        return decode_or_fail(original, self.assumed_profile, describe)

    def from_stored(self, row: UnmigratedRow, thumbnail: File | bytes) -> Migrated | Failed:
        outcome = decode_or_fail(thumbnail, None, self._from_thumbnail)
        if isinstance(outcome, Migrated) or outcome.retry:
            return outcome
        try:
            return Migrated(_estimate_descriptors(row), is_estimate=True)
        except ColorhistError as error:
            return Failed(str(error))

    def _from_thumbnail(self, image: Decoded) -> Migrated:
        pixels, columns = image.pixels, _RECOMPUTED_COLUMNS
        # The stored signature had more detail, and is worse only if it included a frame.
        if remove_frame(pixels) is pixels:
            columns -= {"signature"}
        return Migrated(self.config.describe(pixels, columns))


def _estimate_descriptors(row: UnmigratedRow) -> ColumnValues:
    """Estimate swatches from the subject's bin centres, and a layout from the blocks' peaks."""
    subject = Histogram.unpack(row.subject)
    quantiles = (np.arange(_SYNTHETIC_SIDE**2) + 0.5) / _SYNTHETIC_SIDE**2
    bins = subject.fractions.cumsum().searchsorted(quantiles)
    rgb = compute_bin_colors(subject.spec)[:, bins].T.reshape(_SYNTHETIC_SIDE, _SYNTHETIC_SIDE, 3)
    pixels = Pixels(np.ascontiguousarray(rgb))
    # The histogram has been weighted already.
    swatches = Swatches.from_pixels(pixels, WeightedPixels(bins, np.ones(bins.size)))
    layout = Layout.from_blocks(Blocks.unpack(row.blocks))
    tags = to_tag_values(
        build_palette(swatches), compute_tags(swatches.colors, swatches.get_fractions())
    )
    return {
        SWATCHES.name: swatches.pack(),
        "layout": layout.pack(),
        KEYPOINTS.name: StoredKeypoints.create_empty().pack(),
        **tags,
    }
