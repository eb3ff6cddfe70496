"""Forming groups of copies from links between images whose thumbnails match.

Each member is compared with its group's leader, so no chain of links joins unlike images. A link
costs at most one comparison, and a change of leader one for each member, so the time is about
linear even among thousands of near-identical frames.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from .check import match_thumbnails
from .comparison import Comparison, have_different_capture_times
from .leader import choose_leader
from .match import GRAY, PROVISIONAL, SEPIA, Match, Reason
from .original import Original
from .records import Entry
from .thumbnail import Thumbnail, have_same_layout, parse_thumbnail

# A decoded thumbnail takes about 150 KB, and a decoded original 4 bytes a pixel.
_CACHED_THUMBNAILS = 256
_CACHED_ORIGINALS = 3
# The number of other groups' leaders against which a reduction is tested.
_MAX_OTHER_LEADERS = 2


class Link(NamedTuple):
    """Two images, by serial, that may be copies."""

    first: int
    second: int
    # Of their thumbnails. None if those are yet to be checked.
    match: Match | None
    # `Comparison.is_unchanged`, if their originals have been compared.
    is_unchanged: bool = False


class _Verdict(NamedTuple):
    """The result of comparing a member with its leader, which is the first image of `match`."""

    match: Match
    reason: str | None
    # The leader's SHA-256, if the member is a reduction of it.
    reduction_of: str | None


@dataclass(frozen=True)
class Component:
    """Images that are connected by links or by stored groups. It needs no database."""

    # Each set of identical files, under the serial that stands for it in links.
    images: Mapping[int, Sequence[Original]]
    links: Sequence[Link]
    # Groups that are still valid. Their members are compared again only if the leader changes.
    stored_groups: Sequence[Sequence[Entry]]

    def __call__(self) -> list[list[Entry]]:
        """Return the groups, each with its leader first. No image is in two."""
        grouper = _Grouper(self)
        grouper.merge_links()
        grouper.clear_ambiguous_reductions()
        return list(grouper.iter_groups())


class _Grouper:
    def __init__(self, component: Component) -> None:
        self._images = component.images
        self._stored = {entry.serial: entry for g in component.stored_groups for entry in g}
        self._stored_ranks = {serial: rank for rank, serial in enumerate(self._stored)}
        self._links = component.links
        self._unchanged_pairs = {frozenset(link[:2]) for link in self._links if link.is_unchanged}
        self._matches: dict[tuple[int, int], Match | None] = {}
        self._neighbors: dict[int, list[int]] = defaultdict(list)
        for first, second, match, _ in component.links:
            if match:
                self._matches[first, second], self._matches[second, first] = (
                    match,
                    match.swap_images(),
                )
            self._neighbors[first].append(second)
            self._neighbors[second].append(first)
        self._leaders = {serial: serial for serial in self._images}
        self._members: dict[int, dict[int, _Verdict]] = defaultdict(dict)
        self._compared_pairs: set[frozenset[int]] = set()
        self._sort_files = lru_cache(None)(self._sort_files_uncached)
        self._load_thumbnail = lru_cache(_CACHED_THUMBNAILS)(self._load_thumbnail_uncached)
        self._load_pixels = lru_cache(_CACHED_ORIGINALS)(Original.decode_pixels)
        self._restore_groups(component.stored_groups)

    def merge_links(self) -> None:
        """Start with the likeliest leaders, so that few are displaced later."""
        links = sorted(self._links, key=lambda link: min(map(self._estimate_rank, link[:2])))
        queue = deque((first, second) for first, second, *_ in links)
        while queue:
            first, second = (self._leaders[serial] for serial in queue.popleft())
            if first == second or not (comparison := self._compare(first, second)):
                continue
            index, reason = choose_leader(comparison)
            leader, follower = (second, first) if index else (first, second)
            if not self._add_member(leader, follower, comparison, reason):
                continue
            self._discard_entries(follower)
            for serial in self._members.pop(follower, {}):
                self._leaders[serial] = serial
                self._discard_entries(serial)
                if not self._reassign_member(serial, leader):
                    queue.extend((serial, other) for other in self._neighbors[serial])

    def iter_groups(self) -> Iterator[list[Entry]]:
        for leader in (serial for serial, leader in self._leaders.items() if serial == leader):
            members = self._members[leader]

            def get_rank(serial: int, members: dict[int, _Verdict] = members) -> tuple[Any, ...]:
                size = self._images[serial][0].size
                return members[serial].match.losses[1], -size.pixels, -(size.bytes or 0), serial

            entries = self._build_entries(leader, None)
            for serial in sorted(members, key=get_rank):
                entries += self._build_entries(serial, members[serial])
            if len(entries) > 1:
                yield entries

    def _restore_groups(self, groups: Sequence[Sequence[Entry]]) -> None:
        serials = {file.serial: serial for serial, files in self._images.items() for file in files}
        for first, *others in groups:
            leader = serials[first.serial]
            for entry in others:
                if (serial := serials[entry.serial]) != leader:
                    match = Match(entry.score, (entry.leader_differences, entry.differences))
                    verdict = _Verdict(match, entry.leader_reason, entry.reduction_of)
                    self._members[leader].setdefault(serial, verdict)
                    self._leaders[serial] = leader

    def _discard_entries(self, serial: int) -> None:
        for file in self._images[serial]:
            self._stored.pop(file.serial, None)

    def _compare(self, first: int, second: int) -> Comparison | None:
        """Return None unless the two are versions of one image. No pair is compared twice."""
        if (pair := frozenset((first, second))) in self._compared_pairs:
            return None
        self._compared_pairs.add(pair)
        originals = self._sort_files(first)[0], self._sort_files(second)[0]
        if have_different_capture_times(*originals):
            return None
        if (match := self._match_thumbnails(first, second)) is None:
            return None
        # Of a set of identical files, the earlier comparison may have read another one.
        is_unchanged = pair in self._unchanged_pairs and all(
            len(self._images[n]) == 1 for n in pair
        )
        comparison = Comparison(
            *originals, match, self._load_pixels, is_known_unchanged=is_unchanged
        )
        return comparison if comparison.match else None

    def _match_thumbnails(self, first: int, second: int) -> Match | None:
        if (first, second) not in self._matches:
            one, other = self._load_thumbnail(first), self._load_thumbnail(second)
            match = None
            if one and other:
                match = match_thumbnails(one, other) or (
                    PROVISIONAL if have_same_layout(one, other) else None
                )
            self._matches[first, second] = match
        return self._matches[first, second]

    def _reassign_member(self, serial: int, leader: int) -> bool:
        """Move a member of a displaced leader to the new one, if it matches that too."""
        if not (comparison := self._compare(leader, serial)):
            return False
        index, reason = choose_leader(comparison)
        return self._add_member(leader, serial, comparison, None if index else reason)

    def _add_member(
        self, leader: int, serial: int, comparison: Comparison, reason: Reason | None
    ) -> bool:
        assert comparison.match
        index = comparison.originals.index(self._sort_files(serial)[0])
        match = comparison.match if index else comparison.match.swap_images()
        if not (
            self._is_color_consistent(leader, serial, match)
            and self._is_time_consistent(leader, serial)
        ):
            return False
        inspection = comparison.originals[1 - index].inspection
        reduction_of = inspection.sha256 if inspection and comparison.is_reduction(index) else None
        self._members[leader][serial] = _Verdict(match, reason, reduction_of)
        self._leaders[serial] = leader
        return True

    def _is_color_consistent(self, leader: int, serial: int, match: Match) -> bool:
        """A leader without colour matches a product in any colour, so those must match too."""
        if not _adds_color(match):
            return True
        colored = (n for n, verdict in self._members[leader].items() if _adds_color(verdict.match))
        other = next(colored, None)
        return other is None or self._match_thumbnails(other, serial) is not None

    def _is_time_consistent(self, leader: int, serial: int) -> bool:
        """A leader without a capture time must not join frames that have different ones."""
        original = self._sort_files(serial)[0]
        if (
            self._sort_files(leader)[0].provenance.capture_time
            or not original.provenance.capture_time
        ):
            return True
        others = (self._sort_files(member)[0] for member in self._members[leader])
        return not any(have_different_capture_times(original, other) for other in others)

    def clear_ambiguous_reductions(self) -> None:
        """An image that could have been reduced from either of two frames may be from a third."""
        for serial, neighbors in self._neighbors.items():
            leader = self._leaders[serial]
            verdict = self._members[leader].get(serial)
            if not (verdict and verdict.reduction_of):
                continue
            other_leaders = dict.fromkeys(
                self._leaders[n] for n in neighbors if self._leaders[n] != leader
            )
            comparisons = (
                self._compare(other, serial) for other in islice(other_leaders, _MAX_OTHER_LEADERS)
            )
            if any(comparison and comparison.is_reduction(1) for comparison in comparisons):
                self._members[leader][serial] = verdict._replace(reduction_of=None)

    def _estimate_rank(self, serial: int) -> tuple[Any, ...]:
        original = self._sort_files(serial)[0]
        return (
            not original.is_chosen,
            -original.provenance.camera_rank,
            -original.size.pixels,
            original.modified_at or 0,
            serial,
        )

    def _sort_files_uncached(self, serial: int) -> list[Original]:
        """Return a set of identical files, with the one to keep first."""
        files = self._images[serial]
        if files[0].serial in self._stored:
            return sorted(files, key=lambda file: self._stored_ranks[file.serial])
        return sorted(files, key=lambda file: tuple(_rank_identical_file(file).values()))

    def _load_thumbnail_uncached(self, serial: int) -> Thumbnail | None:
        return parse_thumbnail(self._images[serial][0].thumbnail)

    def _build_entries(self, serial: int, verdict: _Verdict | None) -> list[Entry]:
        """Return the entries of a set of identical files. `verdict` is None for the leader's."""
        files = self._sort_files(serial)
        entries: list[Entry] = []
        identities: set[object] = set()
        for file in files:
            entry = self._stored.get(file.serial) or _describe_file(file, files[0], identities)
            if verdict:
                entry = entry._replace(
                    score=verdict.match.score,
                    differences=verdict.match.differences[1],
                    leader_differences=verdict.match.differences[0],
                    leader_reason=verdict.reason,
                )
            is_verified = entry.sha256 == (entries[0] if entries else entry).sha256
            reduction_of = verdict.reduction_of if verdict and is_verified else None
            entries.append(entry._replace(reduction_of=reduction_of))
        return entries


def _adds_color(match: Match) -> bool:
    is_monochrome = [not {GRAY, SEPIA}.isdisjoint(labels) for labels in match.differences]
    return is_monochrome == [True, False]


def _rank_identical_file(file: Original) -> dict[Reason, Any]:
    """Return the criteria that order identical files. Lower values come first."""
    return {
        Reason.READABLE: file.inspection is None,
        Reason.CHOSEN: not file.is_chosen,
        Reason.REAL_FILE: bool(file.source and file.source.is_link),
        Reason.AGE: file.modified_at or 0,
        Reason.FIRST: file.serial,
    }


def _describe_file(file: Original, first: Original, identities: set[object]) -> Entry:
    """Return the entry of a file that is identical to `first`, and add to `identities`."""
    ranks, first_ranks = _rank_identical_file(file), _rank_identical_file(first)
    reason = next((reason for reason in ranks if ranks[reason] != first_ranks[reason]), None)
    entry = Entry(file.serial, leader_reason=reason)
    if file.source is None:
        return entry
    is_link = file.source.is_link or file.source.identity in identities
    identities.add(file.source.identity)
    sha256, state = file.inspection.sha256 if file.inspection else None, file.source.state
    return entry._replace(sha256=sha256, source_state=state, is_link=is_link)
