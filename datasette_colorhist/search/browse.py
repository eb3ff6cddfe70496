"""The order of a list with no query: as indexed, by a tag, or shuffled."""

import re

import numpy as np
from numpy.typing import NDArray

from ..errors import ColorhistError, format_value
from ..indexes.segments import Index, Rows, Segment
from ..store.store import Store
from .labels import get_agreements
from .scorers import Bounds, ExactScorer, Scores
from .tags import get_tag_values

ORDERS = ("hue", "lightness", "colorfulness")
_SHUFFLE = re.compile(r"shuffle(?::([0-9]{1,9}))?")
# The sort key of a row whose tag is missing.
_LAST_KEY = 1e6


class OrderScorer(ExactScorer):
    """For an index whose data is each row's score."""

    def compute_bounds(self, data: NDArray[np.float32], threshold: float) -> Bounds:
        return Bounds(data)

    def score_rows(self, data: NDArray[np.float32], rows: Rows) -> Scores:
        return data[rows].astype(np.float64)


def build_order_index(store: Store, order: str | None) -> Index:
    """Return an index in which the first row of `order` scores highest."""
    scores = -_get_sort_keys(store, order)[1:].astype(np.float32)
    segments = (Segment(np.arange(1, len(scores) + 1), scores),) if len(scores) else ()
    return Index("", len(scores), segments)


def _get_sort_keys(store: Store, order: str | None) -> NDArray[np.floating]:
    if order is None:
        return np.arange(store.get_last_serial() + 1, dtype=np.float32)
    if shuffle := _SHUFFLE.fullmatch(order):
        generator = np.random.default_rng(int(shuffle[1] or 0))
        return generator.random(store.get_last_serial() + 1, np.float32)
    tag = order.removeprefix("-").replace("colour", "color")
    if tag == "disagreement":
        keys = get_agreements(store) * (-1 if order.startswith("-") else 1)
        if np.isnan(keys).all():
            raise ColorhistError(
                "the order disagreement compares labels with images, and no row has a label: "
                "run `ingest --color-column COLUMN`, or correct a tag"
            )
        return np.asarray(np.nan_to_num(keys, nan=_LAST_KEY))
    if tag not in ORDERS:
        raise ColorhistError(
            f"there is no order {format_value(order)}: use {', '.join(ORDERS)} or disagreement, "
            "with - before it for the reverse, or shuffle"
        )
    keys = get_tag_values(store, tag) * (-1 if order.startswith("-") else 1)
    if tag == "hue":
        # Images without a hue follow all hues, from light to dark.
        is_grey = np.isnan(keys)
        keys[is_grey] = 362 - get_tag_values(store, "lightness")[: len(keys)][is_grey]
    return np.asarray(np.where(np.isnan(keys), _LAST_KEY, keys))
