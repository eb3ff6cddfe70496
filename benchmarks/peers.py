"""The same searches in faiss, sqlite-vec and NumPy. Each returns the k best distances."""

import os
from collections.abc import Iterator
from contextlib import closing

import apsw
import faiss
import numpy as np
import sqlite_vec
from threadpoolctl import threadpool_limits

from .timing import Timing, timed

K = 20
THREADS = sorted({1, os.cpu_count() or 1})


def select_fastest(timings: Iterator[Timing]) -> Timing:
    return min(timings, key=lambda timing: timing.median)


def measure_faiss(vectors: np.ndarray, queries: np.ndarray, metric: int, k: int = K) -> Timing:
    """IndexFlat, with whichever number of threads is quicker."""
    index = faiss.IndexFlat(vectors.shape[1], metric)
    index.add(vectors)

    def with_threads(threads: int) -> Timing:
        faiss.omp_set_num_threads(threads)
        return timed(lambda query: index.search(query[None], k)[0][0], queries)

    return select_fastest(map(with_threads, THREADS))


def measure_numpy(vectors: np.ndarray, queries: np.ndarray, k: int = K) -> Timing:
    """Squared Euclidean distances from one matrix product, with the lengths worked out ahead."""
    half_lengths = np.vecdot(vectors, vectors) / 2

    def search(query: np.ndarray) -> np.ndarray:
        halves = half_lengths - vectors @ query
        best = halves.argpartition(k)[:k]
        return np.sort(2 * halves[best] + query @ query)

    def with_threads(threads: int) -> Timing:
        with threadpool_limits(threads):
            return timed(search, queries)

    return select_fastest(map(with_threads, THREADS))


def measure_sqlite_vec(vectors: np.ndarray, queries: np.ndarray) -> Timing:
    """L1 in a database held in memory: the quicker of a vec0 table and a scan of plain blobs."""
    column = f"v float[{vectors.shape[1]}] distance_metric=l1"
    layouts = {
        f"create virtual table t using vec0({column})": (
            f"select rowid, distance from t where v match ? and k = {K}"
        ),
        "create table t (v blob)": (
            f"select rowid, vec_distance_l1(v, ?) as distance from t order by distance limit {K}"
        ),
    }

    def with_layout(create: str) -> Timing:
        with closing(apsw.Connection(":memory:")) as conn:
            conn.enable_load_extension(True)
            conn.load_extension(sqlite_vec.loadable_path())
            conn.execute("pragma page_size = 65536")
            conn.execute(create)
            with conn:
                conn.executemany("insert into t (v) values (?)", ([v.tobytes()] for v in vectors))
            return timed(
                lambda query: [row[1] for row in conn.execute(layouts[create], [query.tobytes()])],
                queries,
            )

    return select_fastest(map(with_layout, layouts))
