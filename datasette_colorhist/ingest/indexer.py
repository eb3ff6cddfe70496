"""Find the rows of one table that need descriptors, compute them, and write the outcomes."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import batched, islice

from ..store.schema import save_record
from ..store.side_rows import is_keyed_by_source, prune_saved_tags
from ..store.worklist import PAGE_SIZE, PendingReason, PendingRow, RowStatus, Worklist
from ..store.writing import Failed, Indexed, Outcome, Unchanged, unindex_keys, write_outcomes
from .describe import Describer
from .fetch import Headers
from .options import Options
from .readers import Reader
from .report import Report, Summary, create_progress_bar
from .workers import Deferred, WorkerPool

MAX_REPORTED_FAILURES = 50


@dataclass
class Indexer:
    """Updates the side tables of `reader.store`, whose record must be saved, and `summary`."""

    reader: Reader
    worklist: Worklist
    options: Options
    headers: Headers
    report: Report
    summary: Summary
    _failure_count: int = 0

    def update_descriptors(self) -> None:
        store, worklist = self.reader.store, self.worklist
        self.summary.clashes = worklist.key_conflict_count
        with create_progress_bar(self.options, "Checking") as bar:
            for page in worklist.iter_status_pages():
                self._classify_page(page)
                bar.update(len(page))
        self.reader.remove_deleted_files(worklist, self.summary)
        can_prune = self.reader.can_prune_keys(self.options)
        orphans = worklist.find_orphan_keys() if can_prune else []
        if worklist.count_pending() or orphans:
            save_record(store)
            for batch in self.reader.iter_reusable(worklist):
                self._write_batch(batch)
            unindex_keys(store, orphans)
            self.summary.pruned += len(orphans)
            self._index_pending()
        # An image that has not been read under its new key may still inherit saved tags.
        is_incomplete = self.summary.left or self.summary.failed
        if can_prune and not (is_incomplete and is_keyed_by_source(store)):
            prune_saved_tags(store)

    def _classify_page(self, page: list[RowStatus]) -> None:
        rows = [(row, self.reader.get_current_stamp(row)) for row in page]
        unreachable = {row.number for row, stamp in rows if row.has_same_source and stamp is None}
        self.summary.missing += len(unreachable)
        self.worklist.mark_unreachable(unreachable)
        marks = (self._classify_row(*pair) for pair in rows if pair[0].number not in unreachable)
        self.worklist.mark_pending(list(filter(None, marks)))

    def _classify_row(
        self, row: RowStatus, stamp: str | None
    ) -> tuple[PendingReason, str | None, int] | None:
        """Return the tuple for `Worklist.mark_pending`, or else count `row` in the summary."""
        if row.is_soft_deleted:
            if stamp is not None:
                return PendingReason.NEW, None, row.number
            self.summary.kept += 1
            return None
        if row.matches_stamp(stamp):
            if not row.is_complete:
                return PendingReason.OUTDATED, None, row.number
            self.summary.unchanged += 1
            return None
        if row.failed_stamp is None:
            return PendingReason.NEW, row.indexed_stamp if row.is_complete else None, row.number
        should_retry = self.options.retry_failed or self.reader.should_retry(row, self.options)
        if stamp is not None and (should_retry or not row.failed_stamp.startswith(stamp)):
            return PendingReason.RETRY, None, row.number
        self.summary.failed_before += 1
        return None

    def _index_pending(self) -> None:
        reader, options, record = self.reader, self.options, self.reader.store.record
        thumbnail_size = record.settings.thumbnail_size or 0
        describer = Describer(record.recipe, record.assumed_profile, thumbnail_size)
        pool = WorkerPool(describer, options.workers, reader.create_fetcher(self.headers))
        jobs = islice(reader.iter_originals(self.worklist), options.limit)
        self.summary.left = pending_count = self.worklist.count_pending()
        total = pending_count if options.limit is None else min(pending_count, options.limit)
        with (
            closing(pool.run(jobs)) as batches,
            create_progress_bar(options, "Indexing", total=total) as bar,
        ):
            for batch in batches:
                results: list[tuple[PendingRow, Outcome]] = []
                for job_row, outcome in batch:
                    if isinstance(outcome, Deferred):
                        self.summary.not_tried.add(outcome.reason)
                    else:
                        rows = reader.list_result_rows(self.worklist, job_row)
                        results += [(row, outcome) for row in rows]
                for page in batched(results, PAGE_SIZE, strict=False):
                    self._write_batch(page)
                self.summary.left -= len(results)
                bar.update(len(results))

    def _write_batch(self, batch: Sequence[tuple[PendingRow, Outcome]]) -> None:
        batch = [
            (
                self.reader.assign_row(row, new, self.summary) if isinstance(new, Indexed) else row,
                new,
            )
            for row, new in batch
        ]
        outcomes = [
            (row.key, row.source, outcome)
            for row, outcome in batch
            # Descriptors computed under earlier settings are better than none.
            if not (isinstance(outcome, Failed) and row.reason is PendingReason.OUTDATED)
        ]
        write_outcomes(self.reader.store, outcomes)
        for row, outcome in batch:
            if isinstance(outcome, Indexed):
                self.summary.indexed += 1
            elif isinstance(outcome, Unchanged):
                self.summary.unchanged += 1
            else:
                self._failure_count += 1
                message = f"{self.reader.format_row(row)}: {outcome.reason}"
                self.summary.first_failure = self.summary.first_failure or message
                self.summary.refused += outcome.is_refused
                if self._failure_count <= MAX_REPORTED_FAILURES:
                    self.report.failure(message)
                if row.reason is PendingReason.OUTDATED:
                    self.summary.missing += 1
                else:
                    self.summary.failed += 1
