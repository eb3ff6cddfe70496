"""A process pool for images, in which a crash or a hang fails only the job that caused it."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, starmap, takewhile
from typing import Any, NamedTuple

from threadpoolctl import threadpool_info, threadpool_limits  # type: ignore[import-untyped]

from ..errors import ColorhistError, UnreachableError
from ..imaging.allocator import tune_worker_allocator
from ..store.writing import Failed
from .fetch import Fetcher, HostSuspendedError, RefusedHostError, Url
from .files import File
from .processes import get_context

# An image's location or content, or the reason why it has none.
Original = File | Url | bytes | Failed
type Job[Tag] = tuple[Tag, File | bytes]

BATCH_SECONDS = 0.5
FETCH_THREADS = 16
TASK_TIMEOUT_SECONDS = 300
_SHUTDOWN_TIMEOUT_SECONDS = 1
_JOBS_PER_WORKER = 64
# Results accumulate behind a slow job, because they are yielded in order.
_BUFFERED_RESULTS_PER_WORKER = 4096
# A task is the list of jobs in one `submit`. Each worker has one running and one queued.
_TASKS_PER_WORKER = 2
_JOBS_PER_TASK = 16
_BYTES_PER_TASK = 2**20
# After this time a worker returns its task's remaining jobs, so that slow images are distributed.
_SECONDS_PER_TASK = 0.2
_MAP_CHUNK_SIZE = 8
_MAX_PENDING_BYTES = 2**27
_MAX_WORKERS_ON_WINDOWS = 61


def count_available_cores() -> int:
    return os.process_cpu_count() or 1


class Deferred(Failed):
    """A URL that is deferred to a later run, because requests to its host are suspended."""


def to_failure(error: BaseException) -> Failed:
    if isinstance(error, HostSuspendedError):
        return Deferred(str(error), retry=True)
    return Failed(
        str(error),
        retry=isinstance(error, UnreachableError),
        is_refused=isinstance(error, RefusedHostError),
    )


@dataclass(frozen=True)
class PerJobFunction[Tag, Result]:
    """Adapts a function of one job to the batch signature that `WorkerPool` calls."""

    function: Callable[[Tag, File | bytes], Result]

    def __call__(self, jobs: Iterable[Job[Tag]]) -> list[Result]:
        return list(starmap(self.function, jobs))


class _Task(NamedTuple):
    job_indexes: list[int]
    deadline: float


class WorkerPool[Tag, Result]:
    """Calls `function` in `count` processes. It takes several jobs and returns a result for each.

    `function`, the tags and the results must be picklable. `fetcher` downloads any `Url`.
    """

    def __init__(
        self,
        function: Callable[[Iterable[Job[Tag]]], list[Result]],
        count: int | None = None,
        fetcher: Fetcher | None = None,
    ) -> None:
        self._function = function
        self._worker_count = _resolve_worker_count(count)
        self._fetcher = fetcher
        self._executor: ProcessPoolExecutor | None = None
        self._download_slots = threading.Semaphore(FETCH_THREADS)
        # A job's index moves from `_downloads` to `_queue`, to `_tasks` and to `_results`.
        self._downloads: dict[Future[Any], tuple[int, Tag]] = {}
        self._queue: deque[int] = deque()
        self._tasks: dict[Future[Any], _Task] = {}
        self._results: dict[int, tuple[Tag, Result | Failed]] = {}
        # The jobs in `_queue` and `_tasks`, and the total size of their blobs.
        self._pending: dict[int, Job[Tag]] = {}
        self._pending_bytes = 0

    def run(
        self, jobs: Iterable[tuple[Tag, Original]]
    ) -> Generator[list[tuple[Tag, Result | Failed]]]:
        """Yield batches of `(tag, result)`, in the order of `jobs` unless there is a fetcher."""
        try:
            indexed_jobs = enumerate(jobs)
            batch_deadline = time.monotonic() + BATCH_SECONDS
            while self._start_jobs(indexed_jobs):
                self._collect_futures()
                if time.monotonic() > batch_deadline:
                    if batch := self._pop_batch():
                        yield batch
                    batch_deadline = time.monotonic() + BATCH_SECONDS
            if batch := self._pop_batch():
                yield batch
        finally:
            for download in self._downloads:
                download.cancel()
            if self._fetcher:
                self._fetcher.close()
            if self._executor:
                _stop_executor(self._executor, self._tasks)

    def _start_jobs(self, jobs: Iterator[tuple[int, tuple[Tag, Original]]]) -> bool:
        """Start as many of `jobs` as the limits allow. Return False if none is in progress."""
        while self._has_capacity() and (job := next(jobs, None)):
            self._add_job(job[0], *job[1])
        while self._queue and len(self._tasks) < self._worker_count * _TASKS_PER_WORKER:
            self._submit_task(self._pop_task_indexes())
        return bool(self._pending or self._downloads)

    def _has_capacity(self) -> bool:
        active_count = len(self._pending) + len(self._downloads)
        return active_count == 0 or (
            active_count < self._worker_count * _JOBS_PER_WORKER
            and len(self._results) < self._worker_count * _BUFFERED_RESULTS_PER_WORKER
            and len(self._downloads) < 2 * FETCH_THREADS
            and (self._pending_bytes < _MAX_PENDING_BYTES or active_count < self._worker_count)
        )

    def _add_job(self, index: int, tag: Tag, original: Original) -> None:
        if isinstance(original, Failed):
            self._results[index] = tag, original
        elif isinstance(original, Url):
            future: Future[bytes | Failed] = Future()
            self._downloads[future] = index, tag
            # A `ThreadPoolExecutor` would delay the exit after Ctrl+C until its downloads end.
            threading.Thread(target=self._download, args=(original, future), daemon=True).start()
        else:
            self._pending[index] = tag, original
            self._pending_bytes += _get_blob_size(original)
            self._queue.append(index)

    def _download(self, url: Url, future: Future[bytes | Failed]) -> None:
        assert self._fetcher is not None
        with self._download_slots:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._fetcher.fetch(url))
                except Exception as error:
                    future.set_result(to_failure(error))

    def _pop_task_indexes(self) -> list[int]:
        """Dequeue one task's jobs. Tasks shrink with the queue, so the workers finish together."""
        even_count = len(self._queue) // (self._worker_count * _TASKS_PER_WORKER)
        job_count = min(max(even_count, 1), _JOBS_PER_TASK)
        indexes: list[int] = []
        byte_count = 0
        while len(indexes) < job_count and byte_count < _BYTES_PER_TASK:
            indexes.append(self._queue.popleft())
            byte_count += _get_blob_size(self._pending[indexes[-1]][1])
        return indexes

    def _submit_task(self, indexes: list[int]) -> None:
        jobs, future = [self._pending[index] for index in indexes], None
        if self._executor:
            with suppress(BrokenProcessPool):
                future = self._executor.submit(_run_task, jobs)
        if future is None:
            self._executor = _create_executor(self._function, self._worker_count)
            future = self._executor.submit(_run_task, jobs)
        self._tasks[future] = _Task(indexes, time.monotonic() + TASK_TIMEOUT_SECONDS)

    def _collect_futures(self) -> None:
        """Process the downloads and tasks that complete, or kill the workers if a task expires."""
        done, _ = wait([*self._downloads, *self._tasks], BATCH_SECONDS, FIRST_COMPLETED)
        for future in [future for future in self._downloads if future in done]:
            self._add_job(*self._downloads.pop(future), future.result())
        now = time.monotonic()
        if any(now > task.deadline and not future.done() for future, task in self._tasks.items()):
            assert self._executor is not None
            self._executor.kill_workers()
            self._executor, done = None, set(self._tasks)
        for future in done & self._tasks.keys():
            self._finish_task(future)

    def _finish_task(self, future: Future[list[Result]]) -> None:
        indexes = self._tasks.pop(future).job_indexes
        results: Sequence[Result | Failed]
        try:
            results = future.result(timeout=0)
        except BrokenProcessPool, CancelledError, TimeoutError:
            # A dead worker fails every task. In isolation, only the job that caused it fails.
            results = [self._run_isolated(self._pending[index]) for index in indexes]
        for index, result in zip(indexes, results, strict=False):
            tag, original = self._pending.pop(index)
            self._pending_bytes -= _get_blob_size(original)
            self._results[index] = tag, result
        self._queue.extendleft(reversed(indexes[len(results) :]))

    def _run_isolated(self, job: Job[Tag]) -> Result | Failed:
        executor = _create_executor(self._function, 1)
        future: Future[list[Result]] = executor.submit(_run_task, [job])
        try:
            return future.result(TASK_TIMEOUT_SECONDS)[0]
        except BrokenProcessPool:
            return Failed("the decoder crashed or ran out of memory", retry=True)
        except TimeoutError:
            return Failed(f"decoding took more than {TASK_TIMEOUT_SECONDS} seconds", retry=True)
        finally:
            _stop_executor(executor, [future])

    def _pop_batch(self) -> list[tuple[Tag, Result | Failed]]:
        end = sys.maxsize if self._fetcher else min(self._pending, default=sys.maxsize)
        return [self._results.pop(index) for index in sorted(self._results) if index < end]


@contextmanager
def open_parallel_map[Tag, Result](
    function: Callable[[Tag], Result], count: int | None
) -> Iterator[Callable[[Iterable[Tag]], Iterator[Result]]]:
    """Yield a `map` of `function` that runs in `count` processes, or in this one if that is 1."""
    if (count := _resolve_worker_count(count)) == 1:
        yield partial(map, function)
        return
    executor = _create_executor(function, count)
    try:
        with threadpool_limits(1):
            yield partial(executor.map, _call_function, chunksize=_MAP_CHUNK_SIZE)
    except BrokenProcessPool as error:
        raise ColorhistError("a worker was stopped or ran out of memory: try again") from error
    finally:
        executor.shutdown(cancel_futures=True)


def _resolve_worker_count(requested_count: int | None) -> int:
    count = requested_count or count_available_cores()
    return min(count, _MAX_WORKERS_ON_WINDOWS) if sys.platform == "win32" else count


def _create_executor(function: Callable[..., Any], worker_count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(worker_count, get_context(), _start_worker, (function,))


def _stop_executor(executor: ProcessPoolExecutor, futures: Iterable[Future[Any]]) -> None:
    # Killing is the last resort: the executor blocks on a result that was only partly sent.
    if wait(list(futures), _SHUTDOWN_TIMEOUT_SECONDS).not_done:
        executor.kill_workers()
    else:
        executor.shutdown()


def _get_blob_size(original: Original) -> int:
    return len(original) if isinstance(original, bytes) else 0


# The rest runs in the worker processes.
_worker_function: Callable[..., Any]


def _start_worker(function: Callable[..., Any]) -> None:
    global _worker_function
    _worker_function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The fork server has set this limit. Setting it again would start threads that spin.
    if any(pool["num_threads"] > 1 for pool in threadpool_info()):
        threadpool_limits(1)
    tune_worker_allocator()
    warnings.simplefilter("ignore")  # Ingest reports corrupt files itself.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _call_function(argument: object) -> Any:
    return _worker_function(argument)


def _run_task(jobs: list[Job[Any]]) -> Any:
    """Return the results of the first job, and of those that start within `_SECONDS_PER_TASK`."""
    deadline = time.monotonic() + _SECONDS_PER_TASK
    later_jobs = takewhile(lambda _: time.monotonic() < deadline, jobs[1:])
    return _worker_function(chain(jobs[:1], later_jobs))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
