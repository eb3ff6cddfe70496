"""The worker pool: batching of jobs, failures and process startup."""

import subprocess
import sys

import pytest
from support.commands import write_file
from support.worker_faults import (
    echo_or_hang,
    fail_on_blue_signatures,
    patch_workers,
    remove_task_time_budget,
    report_task_size,
)

from datasette_colorhist.ingest import workers
from datasette_colorhist.store.writing import Failed


def run_jobs(originals):
    batches = workers.WorkerPool(report_task_size, 2).run(enumerate(originals))
    indexes, results = zip(*(result for batch in batches for result in batch), strict=True)
    assert indexes == tuple(range(len(originals)))
    return results


def test_small_jobs_are_batched_and_the_last_task_has_one_job():
    originals = [b"%d" % number for number in range(300)]
    contents, task_sizes = zip(*run_jobs(originals), strict=True)
    assert list(contents) == originals
    assert max(task_sizes) > 8
    assert task_sizes[-1] == 1


def test_jobs_beyond_the_time_budget_are_resubmitted(monkeypatch):
    patch_workers(monkeypatch, remove_task_time_budget)
    originals = [b"%d" % number for number in range(150)]
    assert run_jobs([*originals, Failed("none")]) == (
        *((content, 1) for content in originals),
        Failed("none"),
    )


def test_each_large_blob_has_its_own_task():
    assert {task_size for _, task_size in run_jobs([bytes(2**20)] * 12)} == {1}


def test_a_fault_in_describing_fails_only_its_own_image(db, tmp_path, monkeypatch):
    for number in range(40):
        write_file(
            tmp_path, f"photos/{number:02}.bmp", (0, 0, 255) if number == 3 else (number, 0, 0)
        )
    patch_workers(monkeypatch, fail_on_blue_signatures)
    assert "03.bmp: a fault in colorhist: ValueError('too blue')" in db.ingest(tmp_path / "photos")
    assert db.execute_sql("select id from images_colorhist_errors") == [(4,)]
    assert db.execute_sql("select count(*) from images_colorhist") == [(39,)]


def test_a_hang_fails_only_its_own_job(monkeypatch):
    monkeypatch.setattr(workers, "TASK_TIMEOUT_SECONDS", 2)
    pool = workers.WorkerPool(workers.PerJobFunction(echo_or_hang), 1)
    batches = pool.run(enumerate([b"first", b"hang", b"third", b"fourth"]))
    assert [result for batch in batches for _, result in batch] == [
        b"first",
        Failed("decoding took more than 2 seconds", retry=True),
        b"third",
        b"fourth",
    ]


def test_an_interrupt_does_not_wait_for_a_hung_worker():
    pool = workers.WorkerPool(workers.PerJobFunction(echo_or_hang), 1)
    batches = pool.run(enumerate([b"first", b"hang"]))
    assert next(batches) == [(0, b"first")]
    with pytest.raises(KeyboardInterrupt):
        batches.throw(KeyboardInterrupt)


UNGUARDED_SCRIPT = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
import datasette_colorhist.imaging.pillow_limit
from unittest.mock import patch

with patch("sys.platform", sys.argv[1]):
    from datasette_colorhist.ingest.processes import get_context

with ProcessPoolExecutor(1, get_context()) as pool:
    print(pool.submit(abs, -7).result(), multiprocessing.get_start_method(allow_none=True))
"""


@pytest.mark.parametrize(
    "platform", sorted({sys.platform, sys.platform.replace("linux", "darwin")})
)
def test_a_script_needs_no_main_guard_and_keeps_its_start_method_unset(platform, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED_SCRIPT)
    assert subprocess.check_output([sys.executable, script, platform], text=True) == "7 None\n"
