"""Retrieval quality, where an image is relevant to a query if it has the same label."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ColorhistError
from ..indexes.segments import Rows
from ..store.scope import Scope
from ..store.store import Store
from .images import Images
from .metrics import PRECISION_CUTOFF, RECALLS, Retrieval, measure_retrieval
from .models import Ranker
from .sweep import get_models, serialize_results, track_progress

# The default query count gives about this many comparisons per model.
DEFAULT_COMPARISON_COUNT = 4_000_000
MIN_QUERIES = 100
# A sweep holds 36 histograms of every image in memory.
MAX_SWEEP_IMAGES = 5_000
# How spreadsheets, R, pandas and databases write a missing value.
MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan", "<na>", "null")
# Soft hyphens, zero-width spaces, direction marks and byte order marks.
_INVISIBLE = re.compile(r"[\xad\u200b\u200e\u200f\u2060\ufeff]")


def evaluate_labels(
    store: Store,
    column: str,
    *,
    sweep: bool = False,
    queries: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Return the object that `evaluate --label --json` prints."""
    random = np.random.default_rng(seed)
    notes: list[str] = []
    labelled = _read_labels(store, column, notes)
    class_ids = {label: class_id for class_id, label in enumerate(dict.fromkeys(labelled.values()))}
    serials = np.array(list(labelled), np.int64)
    classes = np.array([class_ids[label] for label in labelled.values()], np.intp)
    if sweep and len(serials) > MAX_SWEEP_IMAGES:
        notes.append(f"The sweep ranks a sample of the {len(serials):,} labelled images.")
        sample = _sample_by_class(classes, random)
        serials, classes = serials[sample], classes[sample]

    sizes = np.bincount(classes)
    query_indexes = np.flatnonzero(sizes[classes] > 1)
    if not len(query_indexes):
        raise ColorhistError(f"no two indexed images share a value of {column!r}")
    if np.count_nonzero(sizes) == 1:
        notes.append("Every image has the same label, so the figures say nothing of any method.")
    if singleton_count := len(classes) - len(query_indexes):
        notes.append(
            f"Images alone in their class, which are ranked but not queried: {singleton_count:,}."
        )
    queries = queries or max(MIN_QUERIES, DEFAULT_COMPARISON_COUNT // len(classes))
    if queries < len(query_indexes):
        notes.append(f"The queries are a random sample, with the seed {seed}.")
        query_indexes = np.sort(random.choice(query_indexes, queries, replace=False))

    images = Images(store, serials.tolist(), sweep=sweep)
    labels = list(class_ids)
    results = {}
    for model in get_models(sweep=sweep):
        ranker = Ranker(store.record, model, images.read_blobs(model))
        metrics_by_class: dict[int, list[Retrieval]] = {}
        for image in track_progress(query_indexes.tolist(), model.to_json()["name"]):
            class_id = int(classes[image])
            metrics = measure_retrieval(
                classes[ranker.rank_images(image)] == class_id,
                int(sizes[class_id]) - 1,
                len(classes) - 1,
            )
            metrics_by_class.setdefault(class_id, []).append(metrics)
        results[model] = {
            **_average_metrics(
                [metrics for group in metrics_by_class.values() for metrics in group]
            ),
            "classes": [
                {"label": labels[class_id], "queries": len(group), **_average_metrics(group)}
                for class_id, group in sorted(
                    metrics_by_class.items(), key=lambda item: str(labels[item[0]])
                )
            ],
        }
    return {
        "table": store.table,
        "label": column,
        "images": len(classes),
        "classes": int(np.count_nonzero(sizes)),
        "queries": len(query_indexes),
        "notes": notes + images.notes,
        "recall": RECALLS,
        **serialize_results(results),
    }


def normalize_label(cell: object) -> Any:
    """Return `cell` as a JSON value. Texts that render identically become equal."""
    if isinstance(cell, bytes):
        raise ColorhistError("a label or group must be a text or a number, not a blob")
    if isinstance(cell, str):
        text = " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)).split())
        return None if text.lower() in MISSING_VALUES else text
    return str(cell) if cell in (np.inf, -np.inf) else cell


def _read_labels(store: Store, column: str, notes: list[str]) -> dict[int, Any]:
    """Return the labels of the indexed rows that have one, by ascending serial."""
    columns = store.list_columns()
    if column not in columns:
        raise ColorhistError(
            f"{store.table!r} has no column {column!r}: choose from {', '.join(columns)}"
        )
    scope = Scope(store, group=column)
    members = scope.find_members(scope.read_serials().tolist(), verify_digest=True)
    labels = {serial: normalize_label(members[serial].group) for serial in sorted(members)}
    labelled = {serial: label for serial, label in labels.items() if label is not None}
    if not labelled:
        raise ColorhistError(f"{column!r} is empty for all {len(labels):,} indexed images")
    if missing := len(labels) - len(labelled):
        notes.append(f"Images without a label, which are left out: {missing:,}.")
    return labelled


def _sample_by_class(classes: NDArray[np.intp], random: np.random.Generator) -> Rows:
    """Sample runs within a class, since single images would leave small classes no pairs."""
    by_class = np.lexsort((random.random(len(classes)), classes))
    runs = np.array_split(by_class, -(-len(classes) // PRECISION_CUTOFF))
    sample = np.concatenate([runs[run] for run in random.permutation(len(runs))])
    return np.sort(sample[:MAX_SWEEP_IMAGES])


def _average_metrics(results: Sequence[Retrieval]) -> dict[str, Any]:
    columns = zip(Retrieval._fields, zip(*results, strict=True), strict=True)
    return {name: np.mean(values, axis=0).tolist() for name, values in columns}
