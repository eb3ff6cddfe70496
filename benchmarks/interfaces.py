"""Every feature through each interface that has it: SQL, Python, the JSON API and the page.

    python -m benchmarks.interfaces FOLDER [FOLDER ...] [--queries FOLDER] [--sizes 1000 1000000]

While it runs, the tables also hold the query photos, as examples that have no recoloured twins,
and one pair of copies in every hundred rows. Every call has inputs of its own. SQL and Python run
in this process. It starts its own Datasette, and stops if a request fails.
"""

import json
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import numpy as np
from PIL import Image
from sqlite_utils import Database

from datasette_colorhist import Collection
from datasette_colorhist.descriptors.swatches.tags import COLOR_NAMES
from datasette_colorhist.duplicates.records import Entry, replace_groups
from datasette_colorhist.indexes.segments import clear_indexes
from datasette_colorhist.store.local import get_settings_path, write_local_settings
from datasette_colorhist.store.record import LocalSettings
from datasette_colorhist.store.schema import create_copy_table
from datasette_colorhist.store.store import Store

from . import dataset
from .server import Server, run_server
from .timing import figure, print_table, timed

REPEATS = 9
ROWS_PER_PAIR = 100
# The server remembers nothing of a file that has changed within the last two seconds.
SETTLING_SECONDS = 2.5
INTERFACES = ("SQL", "Python", "JSON", "Page")
SERVED = ("JSON", "Page")
# A filter's parameter in a URL, and the same in SQL.
FILTERS = {
    "lot__lt": "lot < :value",
    "lot": "lot = :value",
    "products.department": "product in (select id from products where department = :value)",
}

Search = dict[str, Any]


@dataclass(frozen=True)
class Feature:
    """`search` has the parameters of a URL. Each field such as `{key}` is drawn from `Inputs`."""

    search: Search
    interfaces: Sequence[str] = INTERFACES
    # What follows the address of the search page.
    path: str = ""


LIKE = {"_like": "{key}"}
# The server's memory is read after these.
DEFAULT_SEARCHES = {
    "Browse": Feature({"_next": "{offset}"}, SERVED),
    "`auto`": Feature(LIKE),
    "A colour word": Feature({"_color": "{word}"}),
    "Three colours": Feature({"_color": "#{shade}:50,#{shade}:30,{word}"}),
    "`not black`": Feature({"_color": "#{shade}, not black"}),
    "Five shades": Feature({"_color": ",".join(["#{shade}"] * 5)}),
    "`palette`": Feature({**LIKE, "_method": "palette"}),
    "A sketch": Feature({"_sketch": "2x2:{shade},{shade},{shade},{shade}"}),
    "Upload of a small photo": Feature({"image": "{photo}"}),
    "Upload of 12 MP": Feature({"image": "{camera_photo}"}),
    "Several examples": Feature({"_like": ["{key}"] * 3, "_unlike": "{key}"}, INTERFACES[1:]),
    "`_order`": Feature({"_order": "{order}"}, INTERFACES[1:]),
    "`auto`, filter keeps 10%": Feature({**LIKE, "lot__lt": "{tenth_of_lots}"}),
    "`auto`, filter keeps 0.1%": Feature({**LIKE, "lot": "{lot}"}),
    "`auto`, one filter keeps 10%": Feature({**LIKE, "lot__lt": "100"}, SERVED),
    "`auto`, one filter keeps 0.1%": Feature({**LIKE, "lot": "7"}, SERVED),
    "`auto`, parent filter": Feature({**LIKE, "products.department": "Department {department}"}),
    "`auto`, `_group`": Feature({**LIKE, "_group": "product"}),
    "`auto`, `_has_color`": Feature({**LIKE, "_has_color": "{word}"}),
    "`auto`, `_main_color`": Feature({**LIKE, "_main_color": "{word}"}),
    "`auto`, `_fold_copies`": Feature({**LIKE, "_fold_copies": "1"}),
    "A shade, `_within=5`": Feature({"_color": "#{shade}", "_within": "5"}),
    "CSV of 1,000 results": Feature({**LIKE, "_size": "1000"}, ["Page"], ".csv"),
    "Why this match": Feature(LIKE, ["Page"], "/why/{hit}"),
    "Facets, filter keeps 10%": Feature(
        {"lot__lt": "{tenth_of_lots}", "_facet": "maker", "_facet_color": "main_color"}, SERVED
    ),
    "Overview, filter keeps 10%": Feature(
        {"lot__lt": "{tenth_of_lots}", "_by": "products.department"}, SERVED, "/overview"
    ),
    "Duplicates": Feature({"_next": "{pair}"}, SERVED, "/duplicates"),
}
# Each of these loads an index of its own.
OTHER_SEARCHES = {
    "`intersect`, Lab": Feature({**LIKE, "_hist": "lab"}),
    "`copy`, for an upload": Feature({"image": "{photo}", "_method": "copy"}),
}


class Inputs:
    """Each kind of input goes round more values than any memo holds, in an order of its own."""

    def __init__(self, size: int, photos: Sequence[Path], camera_photos: Sequence[Path]) -> None:
        generator = np.random.default_rng(1)
        kinds = {
            "key": range(size + 1, size + 1 + len(photos)),
            "word": COLOR_NAMES,
            "shade": [generator.bytes(3).hex() for _ in range(1000)],
            "photo": photos,
            "camera_photo": camera_photos,
            "order": ["hue", "-lightness", "colorfulness", "shuffle:1"],
            "offset": range(0, 400, 20),
            "lot": range(1000),
            "tenth_of_lots": range(80, 121),
            "department": range(20),
            "pair": range(max(size // ROWS_PER_PAIR - 100, 1)),
        }
        self._cycles = {
            name: cycle([values[index] for index in generator.permutation(len(values))])
            for name, values in kinds.items()
        }

    def __getitem__(self, name: str) -> Any:
        return next(self._cycles[name])

    def search(self, feature: Feature) -> Search:
        def filled(value: str | list[str]) -> str | list[str]:
            return value.format_map(self) if isinstance(value, str) else [*map(filled, value)]

        return {name: filled(value) for name, value in feature.search.items()}


@dataclass(frozen=True)
class Callers:
    """For each interface, from a search to the call that is timed."""

    db: Database
    collection: Collection
    server: Server

    def call(self, interface: str, feature: Feature, search: Search) -> Callable[[], Any]:
        image = Path(search.pop("image")).read_bytes() if "image" in search else None
        if interface in SERVED:
            return self._request(feature.path, interface == "JSON", search, image)
        where, value = next(((FILTERS[n], search[n]) for n in FILTERS if n in search), (None, None))
        options = {name[1:]: item for name, item in search.items() if name not in FILTERS}
        if interface == "Python":
            conditions = {"where": where, "parameters": {"value": value}} if where else {}
            return partial(self.collection.search, image, **conditions, **options)
        function = "colorhist_like" if "like" in options else "colorhist_search"
        query = image or options.pop(next(n for n in ("like", "color", "sketch") if n in options))
        keys = f"json((select json_group_array(id) from images where {where}))"
        written = f"json_set(:options, '$.keys', {keys})" if where else ":options"
        values = {"query": query, "options": json.dumps(options), "value": value}
        sql = f"select {function}('images', :query, 20, {written})"
        return lambda: self.db.execute(sql, values).fetchall()

    def _request(self, path: str, is_json: bool, search: Search, image: bytes | None) -> Any:
        page = "/images/-/colorhist"
        if "{hit}" in path:
            search |= {"_group": "product"}
            hits = json.loads(self.server.fetch(f"{page}.json?{urlencode(search)}"))["results"]
            path = path.format(hit=hits[-1]["key"])
        if "_facet" in search and not is_json:
            # What the page of a large table fetches once it has shown its results.
            search |= {"_count": 1, "_size": 0}
        url = f"{page}{path}{'.json' * is_json}?{urlencode(search, doseq=True)}"
        return partial(self.server.fetch, url, image)


def measure_feature(callers: Callers, inputs: Inputs, feature: Feature) -> list[str]:
    """The median for each interface. Then the page's first request, and its repeats."""

    def median(calls: list[Callable[[], Any]]) -> str:
        return figure(timed(lambda call: call(), calls, warm_up=False).median)

    def new_calls(interface: str, count: int) -> list[Callable[[], Any]]:
        return [callers.call(interface, feature, inputs.search(feature)) for _ in range(count)]

    first = new_calls("Page", 1)
    first_and_again = [median(first), median(first * 3)]
    medians = dict.fromkeys(INTERFACES, "")
    for interface in feature.interfaces:
        warm_up, *calls = new_calls(interface, REPEATS + 1)
        warm_up()
        medians[interface] = median(calls)
    return [*medians.values(), *first_and_again]


def make_camera_photo(photo: Path, directory: Path) -> Path:
    """A 12 MP JPEG with about as much detail, and so as many bytes, as a phone's."""
    pixels = np.asarray(Image.open(photo).convert("RGB").resize((4000, 3000)))
    grain = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1)).astype(np.int16)
    path = directory / f"{photo.stem}.jpg"
    Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)).save(path, quality=92)
    return path


@contextmanager
def with_examples_and_copies(db: Database, size: int, queries: Path) -> Iterator[None]:
    """The copies are made up, but they have files, which the duplicates page checks."""

    def restore() -> None:
        db.executescript(f"""
            drop table if exists images_colorhist_copies;
            delete from images_colorhist_thumbs where id > {size};
            delete from images_colorhist where id > {size};
            delete from images where id > {size};
            delete from products where id > (select max(product) from images);
            update colorhist_tables
            set settings = json_remove(settings, '$.token', '$.copies_sought_through');
        """)
        get_settings_path(db.conn).unlink(missing_ok=True)

    # A run that was killed could not.
    restore()
    try:
        with tempfile.TemporaryDirectory() as root:
            dataset.append_rows(db, dataset.describe_queries(queries, size + 1))
            pairs = [(key, key + 1) for key in range(1, size, ROWS_PER_PAIR)]
            for key in np.ravel(pairs):
                Path(root, f"{key}.jpg").touch()
            groups = [[*map(Entry, pair)] for pair in pairs]
            store = Store.open(db.conn, "images")
            create_copy_table(store)
            replace_groups(store, [], groups, 0)
            db.execute("update colorhist_tables set settings = json_set(settings, '$.token', 'a')")
            write_local_settings(db.conn, "images", "a", LocalSettings(root=root))
            time.sleep(SETTLING_SECONDS)
            yield
    finally:
        restore()


def measure(path: Path, db: Database, inputs: Inputs) -> tuple[dict[str, list[str]], str]:
    """Each feature's timings, and the server's memory in words."""
    with run_server(path) as server:
        server.fetch("/products?_size=1&_nocount=1&_nosuggest=1")
        callers, at_start = Callers(db, Collection(path), server), server.read_resident_mb()
        rows = {
            name: measure_feature(callers, inputs, item) for name, item in DEFAULT_SEARCHES.items()
        }
        memory = (
            f"{at_start:,} MB at the start; {server.read_resident_mb():,} MB after the rows "
            f'down to "{[*rows][-1]}", with a peak of {server.read_peak_mb():,}'
        )
        rows |= {
            name: measure_feature(callers, inputs, item) for name, item in OTHER_SEARCHES.items()
        }
        memory += f"; {server.read_resident_mb():,} MB after all."
    clear_indexes()
    return rows, memory


def main() -> None:
    arguments = dataset.make_argument_parser(__doc__, sizes=[1000, 1_000_000]).parse_args()
    photos, sizes = dataset.list_photos(arguments.queries), sorted(arguments.sizes)
    measured = {}
    with tempfile.TemporaryDirectory() as directory:
        camera_photos = [make_camera_photo(photo, Path(directory)) for photo in photos[:3]]
        for size in sizes:
            path = dataset.get_database(arguments.directories, size)
            with (
                closing(Database(path)) as db,
                with_examples_and_copies(db, size, arguments.queries),
            ):
                measured[size] = measure(path, db, Inputs(size, photos, camera_photos))

    def cells(name: str) -> list[str]:
        *smaller, largest = (rows[name] for rows, _ in measured.values())
        return [name, *(cell for row in smaller for cell in row[: len(INTERFACES)]), *largest]

    header = [
        f"{size:,} rows: {name}" if name == "SQL" else name for size in sizes for name in INTERFACES
    ]
    print_table(
        "Interfaces: median milliseconds",
        ["", *header, "Page, first", "Page, again"],
        map(cells, DEFAULT_SEARCHES | OTHER_SEARCHES),
    )
    print()
    for size, (_, memory) in measured.items():
        print(f"The server's resident memory at {size:,} rows: {memory}")


if __name__ == "__main__":
    main()
