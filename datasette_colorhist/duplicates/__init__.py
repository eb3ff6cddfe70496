"""Find the images that are copies of one another. Other packages import only from this module.

- `search` finds the copies of one image: `index` and `placement` give candidates by keypoints, and
  `check` confirms them by thumbnails, with `overlay`, `detail` and `tones`.
- `update` does so for a whole table. `groups` then compares the originals through `comparison`,
  with `changes`, `descent` and `reduction`, and `leader` ranks them.
- `edits` decides whether a file that was overwritten keeps its row.
- `records` stores the groups, and `stored` decides on each read which members are redundant.
"""

lazy from .edits import is_edit
lazy from .index import KeypointBuilder
lazy from .match import MIN_SCORE, Copy
lazy from .records import (
    IndexedImage,
    Locator,
    Source,
    count_members,
    get_last_searched_serial,
    read_group_numbers,
)
lazy from .search import MAX_INDEXED_ROWS, CopySearch
lazy from .stored import CopyGroup, Totals, format_bytes, list_groups, sum_groups
lazy from .update import update_groups

__all__ = [
    "MAX_INDEXED_ROWS",
    "MIN_SCORE",
    "Copy",
    "CopyGroup",
    "CopySearch",
    "IndexedImage",
    "KeypointBuilder",
    "Locator",
    "Source",
    "Totals",
    "count_members",
    "format_bytes",
    "get_last_searched_serial",
    "is_edit",
    "list_groups",
    "read_group_numbers",
    "sum_groups",
    "update_groups",
]
