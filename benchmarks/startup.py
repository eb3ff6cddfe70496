"""The cold start: whole commands and a new server's first request, beside `datasette --version`.

    python -m benchmarks.startup FOLDER [FOLDER ...] [--sizes 1000 1000000] [--old-release FOLDER]

Each figure is the median of several new processes, with the database in the system's file cache.
With `--old-release`, a checkout of 0.1.0, it also times the migration of the first FOLDER's photos.
"""

import compileall
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import urlencode

from sqlite_utils import Database

import datasette_colorhist

from . import dataset
from .server import DATASETTE, run_server
from .timing import figure, print_table, timed

# The options of each search, as Python names them.
SEARCHES = {
    "`auto`, by row": {"like": "500"},
    "`auto`, by image": {},
    "A colour word": {"color": "red"},
    "Three colours": {"color": "teal:50,#d4a017:30,white:20"},
    "A sketch": {"sketch": "2x2:skyblue,white,green,brown"},
    "`palette`": {"like": "500", "method": "palette"},
    "Browse by hue": {"order": "hue"},
    "A colour filter": {"has_color": "red"},
}
API = "/images/-/colorhist.json"
# The first requests that no command has.
PAGES = {
    "The colour facet": f"{API}?_facet_color=main_color",
    "The search page": "/images/-/colorhist",
    "Datasette's own table page": "/images",
}

Measure = Callable[[], float]


def measure_call(call: Callable[[], Any]) -> float:
    return timed(lambda _: call(), [None], warm_up=False).median


def measure_command(*arguments: object, **keywords: Any) -> float:
    line = [*DATASETTE, *map(str, arguments)]
    return measure_call(partial(subprocess.run, line, check=True, capture_output=True, **keywords))


def measure_first_request(database: Path, path: str, body: bytes | None = None) -> float:
    with run_server(database) as server:
        return measure_call(partial(server.fetch, path, body))


def compare_with_version(measure: Measure | None, repeats: int) -> str:
    """The two take turns, so that a busy moment slows both."""
    if measure is None:
        return ""
    measure()
    pairs = [(measure(), measure_command("--version")) for _ in range(repeats)]
    our_time, version = map(median, zip(*pairs, strict=True))
    return f"{figure(our_time)} ({our_time / version:.2f}x)"


def iter_cases(database: Path, image: Path) -> Iterator[tuple[str, Measure | None, Measure | None]]:
    """Each name, with its command and its request."""
    for name, options in SEARCHES.items():
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()] or [image]
        query = urlencode({f"_{key}": value for key, value in options.items()})
        body = None if options else image.read_bytes()
        yield (
            name,
            partial(measure_command, "colorhist", "search", database, *flags),
            partial(measure_first_request, database, f"{API}?{query}", body),
        )
    for name, path in PAGES.items():
        yield name, None, partial(measure_first_request, database, path)
    yield "`status`", partial(measure_command, "colorhist", "status", database), None


def print_migration(directory: Path, old_release: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        photos = shutil.copytree(directory, Path(temporary, "photos"))
        old, first, second, new = (Path(temporary, f"{name}.db") for name in range(4))
        ingest = partial(measure_command, "colorhist", "ingest")
        # It runs there, because `python -m` looks for packages in the working directory first.
        ingest(old, photos, cwd=old_release, env={**os.environ, "PYTHONPATH": "."})
        with closing(Database(old)) as db:
            count = db["images_colorhist"].count
            assert db.execute("select format_version from colorhist_tables").fetchall() == [(1,)]
        times = {"A new ingest, for comparison": ingest(new, photos)}
        times["Migration from the originals"] = ingest(shutil.copy(old, first))
        # Ingest would prune the rows of missing files, but not those of a missing folder.
        shutil.rmtree(photos)
        times["Migration from the thumbnails"] = ingest(shutil.copy(old, second))
        for path in (first, second):
            with closing(Database(path)) as db:
                assert db["images_colorhist"].count_where("swatches is not null") == count
    rows = ([name, figure(total / 1000), figure(total / count)] for name, total in times.items())
    print_table(f"Migration of {count:,} rows", ["", "Seconds", "Milliseconds a row"], rows)


def main() -> None:
    parser = dataset.make_argument_parser(__doc__, sizes=[1000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--old-release", type=Path, help="a checkout of 0.1.0")
    arguments = parser.parse_args()
    image = dataset.list_photos(arguments.queries)[0]
    # As installing does. Otherwise each command might compile the package again.
    compileall.compile_dir(Path(datasette_colorhist.__file__).parent, quiet=1)
    version = median(measure_command("--version") for _ in range(arguments.repeats))
    print(f"`datasette --version` takes {figure(version)} ms.")
    for size in arguments.sizes:
        database = dataset.get_database(arguments.directories, size)
        print_table(
            f"Cold start at {size:,} rows: milliseconds, and times `datasette --version`",
            ["", "The whole command", "A server's first request"],
            (
                [name, *(compare_with_version(item, arguments.repeats) for item in measures)]
                for name, *measures in iter_cases(database, image)
            ),
        )
    if arguments.old_release:
        print_migration(arguments.directories[0], arguments.old_release)


if __name__ == "__main__":
    main()
