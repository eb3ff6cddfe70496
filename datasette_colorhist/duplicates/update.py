"""Update a table's stored groups of copies.

For each batch of images: find candidates by keypoints, link those whose thumbnails match, and then
compare the originals within each connected component of links.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from itertools import batched, islice
from typing import Any

import numpy as np

from ..descriptors.registry import FORMAT_VERSION
from ..errors import ColorhistError
from ..store.schema import create_copy_table, save_record
from ..store.scope import Scope
from ..store.store import Store
from . import records
from .check import confirm_candidates
from .comparison import Comparison
from .groups import Component, Link
from .index import LookupLimits, Part, find_candidates, load_table_index
from .match import PROVISIONAL, SAME, Match
from .original import Original
from .placement import Candidate, Placement
from .records import Entry, IndexedImage, Locator, Member, Source
from .stored import CopyGroup, list_groups
from .thumbnail import have_same_layout, parse_thumbnail

# Groups are saved after this many images, which bounds what an interruption loses.
BATCH_SIZE = 400
# Fewer images than this are done before other processes could start.
MIN_IMAGES_FOR_WORKERS = 50
# The number of nearest matches of each keypoint that get a vote.
_NEIGHBOR_COUNT = 12
_MAX_CANDIDATES = 12
_MAX_FAILURES = 3
# The frames of a burst have lengths that differ by less than this fraction.
_SIBLING_LENGTH_TOLERANCE = 0.1
# How far keypoints may err about the scale, and about an offset in units of the long side.
_MAX_PLACEMENT_ERROR = 0.1

type _Map = Callable[[Iterable[Any]], Iterator[Any]]
# Opens a parallel `map` of the given function.
type _MapOpener = Callable[[Callable[[Any], Any]], AbstractContextManager[_Map]]
# Opens a tqdm bar, given its title and the keyword `total`.
type _BarOpener = Callable[..., AbstractContextManager[Any]]


def update_groups(
    store: Store,
    locate: Locator,
    open_map: _MapOpener,
    open_bar: _BarOpener,
    *,
    rehash: bool,
    chosen: Collection[int],
) -> list[CopyGroup]:
    """Group the rows that are new, regroup those whose originals changed, and return all groups.

    With `rehash`, the files of every group that has a redundant member are read again. The rows
    whose serials are in `chosen` become the leaders of their groups. The caller must hold the
    ingest lock.
    """
    if message := records.get_missing_thumbnails_message(store):
        raise ColorhistError(message)
    if store.record.format_version < FORMAT_VERSION:
        store = save_record(store.replace_record(format_version=FORMAT_VERSION))
    last_searched = records.get_last_searched_serial(store)
    create_copy_table(store)
    if chosen:
        records.save_chosen_serials(store, chosen)
        store = Store.open(store.conn, store.table)
    updater = _Updater(store, locate, open_bar)
    stale = updater.find_stale_serials(chosen, rehash=rehash)
    if stale or last_searched < store.get_last_serial():
        updater.group_images(stale, last_searched, open_map)
    groups = list_groups(Scope(store), locate)
    records.mark_redundant(store, [member.serial for group in groups for member in group.redundant])
    return groups


@dataclass(frozen=True)
class _Worker:
    """Runs each kind of job. Only the search for candidates needs the index."""

    index: list[Part]

    def __call__(self, job: _CandidateSearch | Callable[[], Any]) -> Any:
        return job.run(self.index) if isinstance(job, _CandidateSearch) else job()


@dataclass(frozen=True)
class _CandidateSearch:
    thumbnail: bytes | None
    # The serials that are already known to belong with the image, itself included.
    excluded: frozenset[int]

    def run(self, index: list[Part]) -> list[Candidate]:
        if (query := parse_thumbnail(self.thumbnail)) is None:
            return []
        results = find_candidates(
            query.keypoints, index, LookupLimits(_NEIGHBOR_COUNT + len(self.excluded))
        )
        return list(islice((c for c in results if c.serial not in self.excluded), _MAX_CANDIDATES))


def _link_candidates(
    thumbnail: bytes | None,
    results: list[Candidate],
    thumbnails: Mapping[int, bytes | None],
    sibling: int | None,
) -> dict[int, Match | None]:
    """Return the `Link.match` of each candidate that is linked."""
    if (query := parse_thumbnail(thumbnail)) is None:
        return {}
    load = cache(lambda serial: parse_thumbnail(thumbnails[serial]))
    first_serials = [candidate.serial for candidate in results[:_MAX_FAILURES]]
    similar = [n for n in first_serials if (other := load(n)) and have_same_layout(query, other)]
    matches: dict[int, Match | None] = dict.fromkeys(similar, PROVISIONAL)
    # The originals of frames and forms tell them apart sooner than a check of their thumbnails.
    if sibling is not None and sibling in similar:
        matches[sibling] = None
        results = [candidate for candidate in results if candidate.serial != sibling]
    return matches | dict(confirm_candidates(query, results, load, _MAX_FAILURES))


def _select_candidates(
    image: IndexedImage, results: Iterable[Candidate], images: Mapping[int, IndexedImage]
) -> tuple[list[Candidate], int | None]:
    """Return the candidates to check against `image`, and the serial of the sibling among them.

    Siblings are files that may be frames of one burst, or forms printed from one template. There
    may be thousands. The likeliest is enough, since the others are linked by their own searches.
    """
    selected, sibling = [], None
    for candidate in [] if image.is_sequence else results:
        # The index may hold deleted rows, and one page or frame says nothing about the others.
        if (other := images.get(candidate.serial)) is None or other.is_sequence:
            continue
        is_similar = image.size.is_similar_to(other.size, _SIBLING_LENGTH_TOLERANCE)
        if is_similar and _is_identity(candidate.placement):
            if sibling is not None:
                continue
            sibling = other.serial
        selected.append(candidate)
    return selected, sibling


def _is_identity(placement: Placement) -> bool:
    transposed, scale, offset = placement
    return not transposed and bool(max(*abs(scale - 1), *abs(offset)) < _MAX_PLACEMENT_ERROR)


def _compare_siblings(first: Original, second: Original) -> Link | None:
    """Return the link of two siblings with similar thumbnails, unless their originals differ."""
    comparison = Comparison(first, second, SAME, Original.decode_pixels)
    return comparison.match and Link(first.serial, second.serial, None, comparison.is_unchanged)


class _Updater:
    """Of a set of identical files, the lowest serial stands for all in searches and links."""

    def __init__(self, store: Store, locate: Locator, open_bar: _BarOpener) -> None:
        self._store = store
        self._locate = locate
        self._open_bar = open_bar
        self._chosen = set(store.record.settings.kept_serials)
        self._stale_groups: set[int] = set()
        self._identical_files: dict[int, list[int]] = {}

    def find_stale_serials(self, new_leaders: Collection[int], *, rehash: bool) -> list[int]:
        """Return the members of the groups that must be formed again."""
        groups = records.read_groups(self._store)
        sources = self._locate_current([member.image for group in groups for member in group])
        hashed: dict[int, Member] = {}
        for group in groups:
            states = [
                (source.state if (source := sources[m.entry.serial]) else None) for m in group
            ]
            is_requested = any(m.entry.serial in new_leaders for m in group)
            # A group is left unchanged while none of its originals is accessible.
            has_changed = any(states) and states != [m.entry.source_state for m in group]
            if is_requested or has_changed or group[0].rank > 1 or len(group) == 1:
                self._stale_groups.add(group[0].group)
            elif rehash and _has_redundant_entry([member.entry for member in group]):
                hashed |= {m.entry.serial: m for m in group if sources[m.entry.serial]}
        with self._open_bar("Verifying", total=len(hashed)) as bar:
            for serial, member in hashed.items():
                content = (source := sources[serial]) and source.read_content()
                if not content or hashlib.sha256(content).hexdigest() != member.entry.sha256:
                    self._stale_groups.add(member.group)
                bar.update()
        return [m.entry.serial for g in groups if g[0].group in self._stale_groups for m in g]

    def group_images(
        self, stale_serials: list[int], last_searched: int, open_map: _MapOpener
    ) -> None:
        """Regroup `stale_serials`, then group each serial above `last_searched`."""
        identical_sets = records.find_identical_files(self._store)
        self._identical_files = {serial: files for files in identical_sets for serial in files}
        index = load_table_index(self._store)
        serials = np.concatenate([np.empty(0, np.int64), *(numbers for _, numbers in index)])
        new_serials = serials[serials > last_searched].tolist()
        total = len(stale_serials) + len(new_serials)
        worker, is_parallel = _Worker(index), total >= MIN_IMAGES_FOR_WORKERS
        with (
            open_map(worker) if is_parallel else nullcontext(partial(map, worker)) as map_jobs,
            self._open_bar("Comparing", total=total) as bar,
        ):
            for batch in batched(stale_serials, BATCH_SIZE, strict=False):
                self._group_batch(batch, map_jobs, last_searched)
                bar.update(len(batch))
            for batch in batched(new_serials, BATCH_SIZE, strict=False):
                self._group_batch(batch, map_jobs, batch[-1])
                bar.update(len(batch))

    def _group_batch(self, serials: Iterable[int], map_jobs: _Map, last_searched: int) -> None:
        pending = set(map(self._get_representative, serials))
        links = self._find_links(pending, map_jobs)
        while True:
            grown = self._store_groups(pending, links, map_jobs, last_searched)
            # A group's members use up one another's nearest matches, so its leader searches again.
            if not (links := self._find_links(grown, map_jobs)):
                return
            pending = set()

    def _find_links(self, serials: Collection[int], map_jobs: _Map) -> list[Link]:
        """Return the links from `serials` to images outside their valid groups."""
        read_thumbnail = self._store.read_thumbnail
        grouped: dict[int, frozenset[int]] = {}
        for group in records.read_groups(self._store, serials):
            if group[0].group not in self._stale_groups:
                members = frozenset(member.entry.serial for member in group)
                grouped |= dict.fromkeys(members, members)
        searches = {
            serial: _CandidateSearch(
                read_thumbnail(serial),
                grouped.get(serial, frozenset()).union(self._list_files(serial)),
            )
            for serial in sorted(serials)
        }
        results: dict[int, dict[int, Candidate]] = {}
        for serial, nearest in zip(searches, map_jobs(searches.values()), strict=True):
            for candidate in nearest:
                other = self._get_representative(candidate.serial)
                results.setdefault(serial, {}).setdefault(other, candidate._replace(serial=other))

        images = records.read_images(self._store, set(results).union(*results.values()))
        thumbnails = {serial: read_thumbnail(serial) for serial in images}
        jobs = {}
        for serial, others in results.items():
            selected, sibling = _select_candidates(images[serial], others.values(), images)
            needed = {candidate.serial: thumbnails[candidate.serial] for candidate in selected}
            jobs[serial] = partial(_link_candidates, thumbnails[serial], selected, needed, sibling)
        links: dict[frozenset[int], Link] = {}
        for serial, matches in zip(jobs, map_jobs(jobs.values()), strict=True):
            for other, match in matches.items():
                pair = frozenset((serial, other))
                if pair not in links or links[pair].match in (None, PROVISIONAL):
                    links[pair] = Link(serial, other, match)

        # Separating siblings here, on all cores, keeps the components small.
        unchecked = [pair for pair, link in links.items() if link.match is None]
        originals = self._load_originals(set().union(*unchecked))
        checks = [
            partial(_compare_siblings, *map(originals.__getitem__, pair)) for pair in unchecked
        ]
        for pair, checked in zip(unchecked, self._map_reading_jobs(checks, map_jobs), strict=True):
            if checked:
                links[pair] = links[pair]._replace(is_unchanged=checked.is_unchanged)
            else:
                del links[pair]
        return list(links.values())

    def _store_groups(
        self, pending: set[int], links: list[Link], map_jobs: _Map, last_searched: int
    ) -> set[int]:
        """Form and store the groups that `pending` and `links` touch.

        Return the leaders of those that are new or have grown.
        """
        touched = pending.union(*(link[:2] for link in links))
        files = [file for serial in touched for file in self._list_files(serial)]
        old_groups = records.read_groups(self._store, files)
        valid_groups: list[list[Entry]] = []
        for group in old_groups:
            entries = [member.entry for member in group]
            serials = {entry.serial for entry in entries}
            touched.update(map(self._get_representative, serials))
            has_new_file = any(not serials.issuperset(self._list_files(n)) for n in serials)
            if has_new_file or group[0].group in self._stale_groups:
                links = [*links, *self._list_stored_links(group)]
            else:
                valid_groups.append(entries)
        components = self._build_components(touched, links, valid_groups)
        new_groups = [g for groups in self._map_reading_jobs(components, map_jobs) for g in groups]
        old_numbers = {group[0].group for group in old_groups}
        records.replace_groups(self._store, old_numbers, new_groups, last_searched)
        self._stale_groups -= old_numbers
        old_sizes = {group[0].serial: len(group) for group in valid_groups}
        grown = (g for g in new_groups if len(g) > old_sizes.get(g[0].serial, 0))
        return {self._get_representative(group[0].serial) for group in grown}

    def _list_stored_links(self, group: list[Member]) -> list[Link]:
        """Return the links of a stale group, whose thumbnails still match."""
        leader = self._get_representative(group[0].entry.serial)
        return [
            Link(leader, serial, Match(entry.score, (entry.leader_differences, entry.differences)))
            for entry in (member.entry for member in group if group[0].rank == 1)
            if (serial := self._get_representative(entry.serial)) != leader
        ]

    def _build_components(
        self, serials: set[int], links: list[Link], groups: list[list[Entry]]
    ) -> list[Component]:
        roots = {serial: serial for serial in serials}

        def find_root(serial: int) -> int:
            serial = self._get_representative(serial)
            while roots[serial] != serial:
                roots[serial] = roots[roots[serial]]
                serial = roots[serial]
            return serial

        members = ((group[0].serial, entry.serial) for group in groups for entry in group)
        for first, second in (*(link[:2] for link in links), *members):
            roots[find_root(first)] = find_root(second)
        linked = {serial for link in links for serial in link[:2]}
        related = serials & (linked | self._identical_files.keys())
        related |= {self._get_representative(entry.serial) for group in groups for entry in group}
        originals = self._load_originals({f for n in related for f in self._list_files(n)})
        images: dict[int, dict[int, list[Original]]] = defaultdict(dict)
        for serial in sorted(related):
            images[find_root(serial)][serial] = [originals[n] for n in self._list_files(serial)]
        links_by_root, groups_by_root = defaultdict(list), defaultdict(list)
        for link in links:
            links_by_root[find_root(link.first)].append(link)
        for group in groups:
            groups_by_root[find_root(group[0].serial)].append(group)
        return [Component(images[n], links_by_root[n], groups_by_root[n]) for n in images]

    def _load_originals(self, serials: Collection[int]) -> dict[int, Original]:
        images = records.read_images(self._store, serials)
        sources = self._locate_current(images.values())
        return {
            serial: Original(
                serial,
                image.size,
                image.modified_at,
                self._store.read_thumbnail(serial),
                sources[serial],
                self._store.record.assumed_profile,
                serial in self._chosen,
            )
            for serial, image in images.items()
        }

    def _locate_current(self, images: Collection[IndexedImage]) -> dict[int, Source | None]:
        """Locate each original. That of a row which has left the user's table counts as missing."""
        serials = [image.serial for image in images]
        current = Scope(self._store).find_members(serials, verify_digest=True)
        return {i.serial: self._locate(i) if i.serial in current else None for i in images}

    def _map_reading_jobs(self, jobs: Iterable[Callable[[], Any]], map_jobs: _Map) -> Iterator[Any]:
        """Run jobs that read originals. Only this process can read blobs."""
        return (job() for job in jobs) if self._store.record.source.is_inline else map_jobs(jobs)

    def _list_files(self, serial: int) -> list[int]:
        return self._identical_files.get(serial, [serial])

    def _get_representative(self, serial: int) -> int:
        return self._list_files(serial)[0]


def _has_redundant_entry(entries: list[Entry]) -> bool:
    hashes = [entry.sha256 for entry in entries if entry.sha256]
    return len(set(hashes)) < len(hashes) or any(entry.reduction_of for entry in entries)
