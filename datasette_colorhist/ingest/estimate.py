"""Finish a change of `--grid` or `--hist` for the rows whose originals cannot be read.

A search by a descriptor is refused while any row lacks it, so one dead URL would block them all.
"""

from contextlib import closing
from functools import partial

from ..descriptors.layout.colors import Layout
from ..descriptors.registry import ColumnValues, DescriptorConfig
from ..errors import ColorhistError
from ..imaging.pixels import Pixels
from ..store.outdated import OutdatedRow, iter_outdated, write_estimates
from ..store.store import Store
from ..store.writing import Failed
from .describe import decode_or_fail
from .files import File
from .workers import PerJobFunction, WorkerPool


def estimate_missing_descriptors(store: Store, workers: int | None) -> int:
    """Fill each row from its thumbnail, or else from its layout. Return the number of rows."""
    pool = WorkerPool(PerJobFunction(partial(_estimate_row, store.record.recipe)), workers)
    row_count = 0
    with closing(pool.run(iter_outdated(store))) as batches:
        for batch in batches:
            estimates = [(row.serial, values) for row, values in batch if isinstance(values, dict)]
            write_estimates(store, estimates)
            row_count += len(estimates)
    return row_count


def _estimate_row(
    config: DescriptorConfig, row: OutdatedRow, thumbnail: File | bytes
) -> ColumnValues | Failed:
    def describe(pixels: Pixels) -> ColumnValues:
        return {name: config.blob_columns[name].extract(pixels).pack() for name in row.columns}

    outcome = decode_or_fail(thumbnail, None, lambda image: describe(image.pixels))
    if not isinstance(outcome, Failed) or outcome.retry:
        return outcome
    try:
        rgba = Layout.unpack(row.layout).draw_preview().pixels
        return describe(Pixels(rgba[..., :3].copy()))
    except ColorhistError as error:
        return Failed(str(error))
