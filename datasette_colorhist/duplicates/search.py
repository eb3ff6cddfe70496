"""Find the copies of one query image."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from ..descriptors.keypoints.codes import Keypoints
from ..descriptors.keypoints.stored import StoredKeypoints
from ..descriptors.registry import KEYPOINTS
from ..errors import ColorhistError
from ..imaging.decode import WORKING_SIDE, Crop, decode
from ..indexes.segments import Mask
from ..store.scope import Member, Scope
from . import records
from .index import LookupLimits, Part, build_partial_index, find_candidates, load_table_index
from .match import SAME, Copy, Match
from .stored import find_group_matches

# A row that has a stored group, or no candidates, needs neither of these.
lazy from .check import confirm_candidates
lazy from .thumbnail import Thumbnail, parse_thumbnail

# Beyond this many rows, the index of keypoints takes too much memory for `find_quickly`, which then
# looks only among this many of the nearest rows.
MAX_INDEXED_ROWS = 200_000
NEAREST_ROWS = 40


class _Budget(NamedTuple):
    limits: LookupLimits
    max_candidates: int
    max_failures: int


_FULL_BUDGET = _Budget(
    LookupLimits(256, max_radius=3, max_codes=40_000, min_votes=0.25),
    max_candidates=256,
    max_failures=12,
)
_UPLOAD_BUDGET = _Budget(LookupLimits(32), max_candidates=16, max_failures=2)
_ROW_BUDGET = _Budget(LookupLimits(12, max_radius=1, min_votes=1), max_candidates=8, max_failures=1)


@dataclass
class CopySearch:
    """The copies, within `scope` and `mask`, of the row `serial` or of an upload's `thumbnail`.

    Each search maps serials to copies. The same image comes first, and then the most complete.
    """

    scope: Scope
    mask: Mask | None
    serial: int | None = None
    crop: Crop | None = None
    thumbnail: bytes | None = None
    _matches: dict[int, Match] = field(default_factory=dict)
    # The rank of each member of the query's stored group, the query included.
    _ranks: dict[int | None, int] = field(default_factory=dict)

    def find_all(self) -> dict[int, Copy]:
        store = self.scope.store
        if message := records.get_missing_thumbnails_message(store):
            raise ColorhistError(message)
        if thumbnail := self._query_thumbnail:
            self._match_candidates(thumbnail.keypoints, load_table_index(store), _FULL_BUDGET)
        if self.serial and not self.crop:
            self._apply_stored_group(self.serial)
        return self._list_copies()

    def find_quickly(self, nearest: Sequence[int], row_count: int) -> dict[int, Copy]:
        """Search with a small budget. `nearest` has the serials of the most similar rows."""
        store, serial = self.scope.store, self.serial
        if serial and serial <= records.get_last_searched_serial(store):
            self._apply_stored_group(serial)
            return self._list_copies()
        if not (serial or self.thumbnail) or records.get_missing_thumbnails_message(store):
            return {}
        if serial and (blob := store.read_descriptor(serial, KEYPOINTS.name)):
            # They find fewer crops than a query's would, but most rows then need no decoding.
            keypoints, budget = StoredKeypoints.unpack(blob).points, _ROW_BUDGET
        elif thumbnail := self._query_thumbnail:
            keypoints, budget = thumbnail.keypoints, _UPLOAD_BUDGET
        else:
            return {}
        is_large = row_count > MAX_INDEXED_ROWS
        index = (
            build_partial_index(store, nearest[:NEAREST_ROWS])
            if is_large
            else load_table_index(store)
        )
        self._match_candidates(keypoints, index, budget)
        return self._list_copies()

    def _apply_stored_group(self, serial: int) -> None:
        """Let the stored group, for which the originals were compared, overrule the thumbnails."""
        last_searched = records.get_last_searched_serial(self.scope.store)
        # Two searched rows with the same framing, in different groups, are different images.
        self._matches = {
            other: match
            for other, match in self._matches.items()
            if max(serial, other) > last_searched or not match.has_same_framing
        }
        matches, serials = find_group_matches(self.scope, serial)
        self._matches |= matches
        self._ranks = {member: rank for rank, member in enumerate(serials)}

    def _match_candidates(self, keypoints: Keypoints, index: list[Part], budget: _Budget) -> None:
        others = (
            c for c in find_candidates(keypoints, index, budget.limits) if c.serial != self.serial
        )
        # A filter may keep only a few of them.
        is_filtered = self.scope.where or self.mask is not None
        ranked = list(
            islice(others, _FULL_BUDGET.max_candidates if is_filtered else budget.max_candidates)
        )
        members = self._find_members([candidate.serial for candidate in ranked])
        selected = [candidate for candidate in ranked if candidate.serial in members][
            : budget.max_candidates
        ]
        if selected and (thumbnail := self._query_thumbnail):
            self._matches = dict(
                confirm_candidates(thumbnail, selected, self._load_thumbnail, budget.max_failures)
            )

    def _list_copies(self) -> dict[int, Copy]:
        if not (members := self._find_members(list(self._matches))):
            return {}
        grouped = records.read_group_numbers(self.scope.store, members)
        ranks = {serial: rank for rank, serial in enumerate(grouped)}
        images = records.read_images(self.scope.store, members)

        def get_sort_key(serial: int) -> tuple[Any, ...]:
            match = self._matches[serial]
            query_losses, losses = match.losses
            # A row is more complete if the query has more losses relative to it.
            completeness = losses, [not lost for lost in query_losses]
            rank, pixels = ranks.get(serial, len(ranks)), images[serial].size.pixels
            return match != SAME, completeness, rank, -pixels, -match.score, serial

        return {n: self._make_copy(n, members[n]) for n in sorted(members, key=get_sort_key)}

    def _make_copy(self, serial: int, member: Member) -> Copy:
        match = self._matches[serial]
        is_original = match.more_complete == 1
        if serial in self._ranks and match != SAME:
            is_original = self._ranks[serial] == 0 or (is_original and self._ranks[self.serial] > 0)
        return Copy(member, match.score, *match.differences[::-1], is_original)

    def _find_members(self, serials: list[int]) -> dict[int, Member]:
        if (mask := self.mask) is not None:
            serials = [serial for serial in serials if serial < len(mask) and mask[serial]]
        return self.scope.find_members(serials, verify_digest=True) if serials else {}

    def _load_thumbnail(self, serial: int) -> Thumbnail | None:
        return parse_thumbnail(self.scope.store.read_thumbnail(serial))

    @cached_property
    def _query_thumbnail(self) -> Thumbnail | None:
        thumbnail = self.scope.store.read_thumbnail(self.serial) if self.serial else self.thumbnail
        if thumbnail and self.crop:
            thumbnail = decode(thumbnail, crop=self.crop).encode_thumbnail(WORKING_SIDE)
        return parse_thumbnail(thumbnail)
