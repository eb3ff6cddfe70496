"""Faults to inject into worker processes, which cannot import a test module."""

import itertools
import multiprocessing
import os
import signal
import sqlite3
import threading
from functools import partial

from datasette_colorhist import Collection
from datasette_colorhist.descriptors.signature.vector import COLOR, Signature
from datasette_colorhist.ingest import describe, workers


def patch_workers(monkeypatch, apply_patch):
    """Make each new worker call `apply_patch()`, a picklable function, when it starts."""
    monkeypatch.setattr(workers, "_start_worker", partial(_start_patched_worker, apply_patch))


def _start_patched_worker(apply_patch, work):
    apply_patch()
    workers._start_worker(work)


def crash_on_files(*file_names):
    decode = describe.decode

    def decode_or_crash(source, **options):
        if source.name in file_names:
            os.kill(os.getpid(), signal.SIGKILL)
        return decode(source, **options)

    describe.decode = decode_or_crash


def fail_on_blue_signatures():
    pack = Signature.pack

    def pack_or_fail(signature):
        if signature.values[COLOR][-1] < 50:  # the mean b* + 128
            raise ValueError("too blue")
        return pack(signature)

    Signature.pack = pack_or_fail


def remove_task_time_budget():
    workers._SECONDS_PER_TASK = 0


def report_task_size(jobs):
    """Return each job's content, and the number of jobs in its task."""
    contents = [content for _, content in jobs]
    return [(content, len(contents)) for content in contents]


def echo_or_hang(tag, content):
    if content == b"hang":
        threading.Event().wait()
    return content


def migrate_until_killed(path, fatal_commit):
    """Migrate five rows and then the rest, but die just before commit or vacuum `fatal_commit`."""
    commits = itertools.count()

    def kill_at_commit(statement):
        if statement.lower().startswith(("commit", "vacuum")) and next(commits) == fatal_commit:
            os.killpg(0, signal.SIGKILL)

    os.setsid()  # so that the signal reaches only this process and its workers
    # This process has no threads, so it can fork. A new fork server for each run is slow to start.
    workers.get_context = partial(multiprocessing.get_context, "fork")
    conn = sqlite3.connect(path)
    conn.set_trace_callback(kill_at_commit)
    for limit in 5, None:
        Collection(conn, "images").ingest(workers=1, limit=limit)
