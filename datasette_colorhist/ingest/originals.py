"""Apply a function to the original images of an indexed table, without changing the database."""

from collections.abc import Callable, Iterator
from collections.abc import Set as AbstractSet
from functools import partial

from ..imaging.pixels import Pixels
from ..store.record import Key
from ..store.store import Store
from ..store.worklist import PendingReason, PendingRow, Worklist
from ..store.writing import Failed
from .configure import configure_table
from .describe import decode_or_fail
from .files import File
from .options import Options
from .readers import create_reader
from .workers import PerJobFunction, WorkerPool


def map_originals[Result](
    store: Store, function: Callable[[Pixels], Result], *, keys: AbstractSet[Key] | None = None
) -> Iterator[tuple[Key, Result | Failed]]:
    """Apply a picklable `function` on all cores to the image of each row, or of each of `keys`."""
    (query_only,) = store.conn.execute("pragma query_only").fetchone()
    store.conn.execute("pragma query_only = false")  # which forbids even temporary tables
    try:
        local = configure_table(store.conn, store.table, Options()).store.record.local
        reader, worklist = create_reader(store.replace_record(local=local)), Worklist(store)
        worklist.mark_keys_pending(keys, PendingReason.NEW)
        job_function = partial(_decode_and_apply, function, store.record.assumed_profile)
        pool = WorkerPool(PerJobFunction(job_function), fetcher=reader.create_fetcher())
        for batch in pool.run(reader.iter_originals(worklist)):
            for job_row, result in batch:
                for row in reader.list_result_rows(worklist, job_row):
                    yield row.key, result
    finally:
        store.conn.execute(f"pragma query_only = {query_only}")


def _decode_and_apply[Result](
    function: Callable[[Pixels], Result],
    profile: bytes | None,
    row: PendingRow,
    original: File | bytes,
) -> Result | Failed:
    return decode_or_fail(original, profile, lambda image: function(image.pixels))
