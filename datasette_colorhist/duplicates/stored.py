"""The stored groups as of this read: rows and files may have changed or been filtered out.

Whether a member is redundant is decided here, on each read: its original and the one that is kept
must both be present, and unchanged since they were compared.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..store.keys import key_to_json
from ..store.scope import Scope
from .match import CROPPED, SAME, Match, Reason
from .records import IndexedImage, Locator, Member, Source, read_groups

# The label of a member whose file, or whose leader's, has been touched since they were compared.
UNVERIFIED = "unverified"
# Images whose pixel counts differ by less than this fraction have the same size.
_SIZE_TOLERANCE = 0.02


@dataclass(frozen=True)
class GroupedImage:
    image: IndexedImage
    source: Source | None
    # How it differs from the group's leader. Empty for the leader and for identical files.
    differences: tuple[str, ...]
    is_redundant: bool

    @property
    def serial(self) -> int:
        return self.image.serial

    @property
    def path(self) -> str | None:
        """The row's path or URL. A blob has neither."""
        return self.image.source if isinstance(self.image.source, str) else None

    @property
    def is_unverified(self) -> bool:
        return UNVERIFIED in self.differences

    def format_differences(self) -> str:
        return ", ".join(self.differences) or "identical"

    def format_size(self) -> str:
        width, height, length = self.image.size
        return f"{width}x{height}, {format_bytes(length)}" if length else "size unknown"


@dataclass(frozen=True)
class CopyGroup:
    # The leader comes first.
    members: list[GroupedImage]
    # Why the leader ranks above the others, in order of priority. Empty if that is not known.
    reasons: list[str]

    @property
    def is_exact(self) -> bool:
        return not any(member.differences for member in self.members)

    @property
    def redundant(self) -> list[GroupedImage]:
        return [member for member in self.members if member.is_redundant]

    @property
    def spare_bytes(self) -> int:
        return sum(member.image.size.bytes or 0 for member in self.redundant)

    def to_json(self) -> dict[str, Any]:
        return {
            "keys": [key_to_json(member.image.key) for member in self.members],
            "exact": self.is_exact,
            "differences": [list(member.differences) for member in self.members],
            "redundant": [key_to_json(member.image.key) for member in self.redundant],
        }


class Totals(NamedTuple):
    group_count: int
    redundant_count: int
    spare_bytes: int


def sum_groups(groups: Sequence[CopyGroup]) -> Totals:
    redundant_count = sum(len(group.redundant) for group in groups)
    return Totals(len(groups), redundant_count, sum(group.spare_bytes for group in groups))


def format_bytes(length: int) -> str:
    if length >= 1e9:
        return f"{length / 1e9:,.1f} GB"
    return f"{length / 1e6:.1f} MB" if length >= 1e6 else f"{length / 1e3:.1f} KB"


def list_groups(
    scope: Scope,
    locate: Locator,
    allowed: NDArray[np.bool_] | None = None,
    containing: Collection[int] | None = None,
    chosen: Sequence[int] = (),
) -> list[CopyGroup]:
    """Return the groups that have two or more current rows in `scope`, with one row for each file.

    `allowed` is a mask by serial. `containing` limits the result to the groups of those serials.
    Of the members whose serials are in `chosen`, the last takes the lead of its group.
    """
    stored = read_groups(scope.store, containing)
    serials = [member.entry.serial for members in stored for member in members]
    if allowed is not None:
        serials = [serial for serial in serials if serial < len(allowed) and allowed[serial]]
    current = scope.find_members(serials, verify_digest=True)
    kept_serials = set(scope.store.record.settings.kept_serials)
    groups = []
    for members in stored:
        sources = {m.entry.serial: locate(m.image) for m in members if m.entry.serial in current}
        selected = _drop_unrelated_crops(_select_distinct_files(members, sources))
        if len(selected) > 1:
            # To keep a link is to keep its file, even if a filter hides the link.
            kept = (locate(m.image) for m in members if m.entry.serial in kept_serials)
            kept_identities = {source.identity for source in kept if source}
            groups.append(_build_group(selected, sources, chosen, kept_identities))
    return groups


def find_group_matches(scope: Scope, serial: int) -> tuple[dict[int, Match], list[int]]:
    """Return a row's match with each other member of its group, and all their serials by rank.

    Filters are ignored. The row is the first image of each match.
    """
    for members in read_groups(scope.store, [serial]):
        serials = [member.entry.serial for member in members]
        current = Scope(scope.store).find_members(serials, verify_digest=False)
        related = _drop_unrelated_crops([m for m in members if m.entry.serial in current])
        by_serial = {member.entry.serial: member for member in related}
        if query := by_serial.get(serial):
            matches = {
                other.entry.serial: _compose_match(query, other)
                for other in related
                if other is not query and not _are_different_crops(query, other)
            }
            return matches, list(by_serial)
    return {}, []


def _select_distinct_files(
    members: list[Member], sources: dict[int, Source | None]
) -> list[Member]:
    members = [member for member in members if member.entry.serial in sources]
    selected: dict[object, Member] = {}
    present = [
        (member, source)
        for member in members
        if (source := sources[member.entry.serial])
        and (member.entry.sha256 or member.entry.source_state != source.state)
    ]
    if present:
        for member, source in sorted(present, key=lambda pair: pair[1].is_link):
            selected.setdefault(source.identity, member)
    else:
        # With no file accessible, as when a drive is ejected, only the database can tell.
        for member in members:
            if member.rank == 1 or not member.entry.is_link:
                selected.setdefault(member.image.source, member)
    return sorted(selected.values(), key=lambda member: member.rank)


def _drop_unrelated_crops(members: list[Member]) -> list[Member]:
    """If the leader has gone and a crop comes next, keep only that crop's identical files."""
    if members and CROPPED in members[0].entry.differences:
        return [member for member in members if member.image.digest == members[0].image.digest]
    return members


def _build_group(
    members: list[Member],
    sources: dict[int, Source | None],
    chosen: Sequence[int],
    kept_identities: set[object],
) -> CopyGroup:
    reasons = {member.entry.leader_reason for member in members[1:] if members[0].rank == 1}
    by_serial = {member.entry.serial: member for member in members}
    if leader := next(filter(None, map(by_serial.get, reversed(chosen))), None):
        members, reasons = [leader, *(m for m in members if m is not leader)], {Reason.CHOSEN}
    hashes = [_get_current_hash(member, sources[member.entry.serial]) for member in members]
    unverified_flags = [_is_unverified(member, sources[member.entry.serial]) for member in members]
    selected: list[GroupedImage] = []
    kept_hashes: set[str | None] = set()
    for member, sha256, is_unverified in zip(members, hashes, unverified_flags, strict=True):
        source = sources[member.entry.serial]
        # Deleting a link frees nothing, and only the leader's is relied on to stay.
        is_verified = sha256 is not None and not (selected and source and source.is_link)
        is_covered = not kept_hashes.isdisjoint((sha256, member.entry.reduction_of))
        is_kept = source is not None and source.identity in kept_identities
        is_redundant = is_verified and is_covered and not is_kept
        if is_verified and not is_redundant:
            kept_hashes.add(sha256)
        differences = _describe_differences(members[0], member)
        if selected and (is_unverified or unverified_flags[0]):
            differences = (*differences, UNVERIFIED)
        selected.append(GroupedImage(member.image, source, differences, is_redundant))
    return CopyGroup(selected, [reason.value for reason in Reason if reason in reasons])


def _get_current_hash(member: Member, source: Source | None) -> str | None:
    return member.entry.sha256 if source and source.state == member.entry.source_state else None


def _is_unverified(member: Member, source: Source | None) -> bool:
    """Whether the original has been touched since it was last read, by ingest or a comparison."""
    if source is None:
        return False
    return not (member.entry.source_state or member.image.stamp).startswith(source.state)


def _describe_differences(leader: Member, member: Member) -> tuple[str, ...]:
    if _are_identical(leader, member):
        return ()
    match = _compose_match(leader, member)
    labels = match.differences[1]
    pixels, leader_pixels = member.image.size.pixels, leader.image.size.pixels
    is_resized = pixels and leader_pixels and abs(pixels / leader_pixels - 1) > _SIZE_TOLERANCE
    if match.has_same_framing and is_resized:
        labels += ("smaller" if pixels < leader_pixels else "larger",)
    return labels or ("saved again",)


def _are_identical(first: Member, second: Member) -> bool:
    if first.entry.sha256 and second.entry.sha256:
        return first.entry.sha256 == second.entry.sha256
    return first.image.digest == second.image.digest


def _are_different_crops(first: Member, second: Member) -> bool:
    """Two different crops of the leader may have nothing in common."""
    are_crops = CROPPED in first.entry.differences and CROPPED in second.entry.differences
    return are_crops and not _are_identical(first, second)


def _compose_match(first: Member, second: Member) -> Match:
    """Derive how two members differ from how each differs from the stored leader."""
    if _are_identical(first, second):
        return SAME
    score = min(first.entry.score, second.entry.score)
    return Match(score, (_compose_labels(first, second), _compose_labels(second, first)))


def _compose_labels(member: Member, other: Member) -> tuple[str, ...]:
    entry, other_entry = member.entry, other.entry
    gained = [
        label
        for label in entry.differences
        if label == CROPPED or label not in other_entry.differences
    ]
    kept = [
        label for label in other_entry.leader_differences if label not in entry.leader_differences
    ]
    return tuple(dict.fromkeys(gained + kept))
