"""The filter-mask stage: the options that select rows without reading the user's table."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ColorhistError
from ..indexes.segments import Mask, resize_mask
from ..store.keys import parse_key
from ..store.scope import Scope, build_serial_mask
from ..store.store import Store
from .color_filters import match_has_color, match_within
from .options import Options
from .query import Query
from .tags import match_main_color
lazy from ..duplicates import read_group_numbers


def build_option_mask(store: Store, options: Options, query: Query | None = None) -> Mask | None:
    """Return the rows that pass the filter options and have the terms of `query`, if any."""
    masks = list(_iter_option_masks(store, options, query))
    if not masks:
        return None
    size = store.get_last_serial() + 1
    return reduce(np.logical_and, (resize_mask(mask, size) for mask in masks))


def _iter_option_masks(store: Store, options: Options, query: Query | None) -> Iterator[Mask]:
    if query and query.reading and query.reading.mask is not None:
        yield query.reading.mask
    if "keys" in options:
        keys = [parse_key(key, store.record) for key in options["keys"]]
        yield build_serial_mask(store.find_serials(keys))
    for text in options.get("has_color", ()):
        yield match_has_color(store, text)
    if names := options.get("main_color"):
        yield match_main_color(store, names)
    if "within" in options:
        if not (query and query.color_text):
            raise ColorhistError("within works with a search by colour text, such as e4002b")
        yield match_within(store, query.color_text, options["within"])


def fold_copies(
    scope: Scope, mask: Mask, codes: NDArray[Any] | None = None
) -> tuple[Mask, dict[int, int]]:
    """Narrow `mask` to the first row in `scope` of each stored group of copies.

    Also return how many others each such row stands for. With `codes`, an array by serial, a group
    keeps its first row for each code.
    """

    def read_members() -> NDArray[np.int64]:
        numbers = read_group_numbers(scope.store)
        current = scope.find_members(list(numbers), verify_digest=False)
        pairs = [pair for pair in numbers.items() if pair[0] in current]
        return np.array(pairs, np.int64).reshape(-1, 2).T

    members = scope.cache.get_or_compute(("copy groups", *scope.filter_key), read_members)
    members = members[:, members[0] < len(mask if codes is None else codes[: len(mask)])]
    serials, groups = members[:, mask[members[0]]]
    labels = groups if codes is None else groups << 32 | codes[serials].astype(np.int64)
    _, leaders, sizes = np.unique(labels, return_index=True, return_counts=True)
    folded = mask.copy()
    folded[np.delete(serials, leaders)] = False
    return folded, dict(zip(serials[leaders].tolist(), (sizes - 1).tolist(), strict=True))
