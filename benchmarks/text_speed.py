"""A `text` search without the model, beside the same search by colour alone.

    python -m benchmarks.text_speed DIRECTORY [DIRECTORY ...] [--sizes 1000 1000000]

While it runs, the table has a title for each row. "First" is the first use of both the colour word
and the noun, and "repeated" is any later use of them.
"""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
from sqlite_utils import Database

from datasette_colorhist import Collection
from datasette_colorhist.store.changes import MIN_FILE_AGE_SECONDS

from . import dataset
from .server import run_server
from .timing import figure, print_table, timed

COLORS = ["red", "navy", "green", "beige", "pink", "teal", "brown"]
# Their frequencies fall as 1 / rank, from 28% of the rows to 1.4%.
NOUNS = (  # noqa: SIM905
    "shirt dress vase chair rug lamp scarf bowl sofa jacket "
    "plate curtain cushion table mirror boot watch basket candle towel"
).split()
ADJECTIVES = ["small", "large", "woven", "antique", "modern", "striped", "plain"]


@contextmanager
def add_titles(path: Path, *, has_fts: bool) -> Iterator[None]:
    with closing(Database(path)) as db:
        random, size = np.random.default_rng(0), db["images"].count
        weights = 1 / np.arange(1, len(NOUNS) + 1)
        nouns = random.choice(NOUNS, size, p=weights / weights.sum())
        titles = (f"{ADJECTIVES[i % 7]} {noun} for the home" for i, noun in enumerate(nouns))
        db["images"].add_column("title", str)
        try:
            with db.atomic():
                sql = "update images set title = ?2 where id = ?1"
                db.conn.executemany(sql, enumerate(titles, 1))
            if has_fts:
                db["images"].enable_fts(["title"])
            time.sleep(MIN_FILE_AGE_SECONDS + 0.5)
            yield
        finally:
            db["images"].disable_fts()
            db.execute("alter table images drop column title")


def measure_database(path: Path, *, has_fts: bool) -> Iterator[list[str]]:
    with add_titles(path, has_fts=has_fts), closing(Database(path)) as db, run_server(path) as site:
        functions = {"color": "colorhist_search", "text": "colorhist_search_text"}
        interfaces = {
            "JSON": lambda kind, text: site.fetch(
                f"/images/-/colorhist.json?{urlencode({f'_{kind}': text})}"
            ),
            "SQL": lambda kind, text: db.execute(
                f"select {functions[kind]}('images', ?)", [text]
            ).fetchall(),
            "Python": lambda kind, text: Collection(db).search(**{kind: text}),
        }
        for index, (name, search) in enumerate(interfaces.items()):
            # A modifier makes the words new to this process, which SQL and Python share.
            modifier = ["", "dark ", "pale ", "deep ", "light ", "dull "][index + 3 * has_fts]
            colors = [modifier + color for color in COLORS]
            texts = [f"{c} {noun}" for c, noun in zip(colors, NOUNS[index::3], strict=False)]
            search("text", "purple home")
            first_color = timed(lambda t: search("color", t), colors, warm_up=False)  # noqa: B023
            # The colour words are cached by now, so their first use is added back.
            first_text = timed(lambda t: search("text", t), texts, warm_up=False)  # noqa: B023
            color = timed(lambda t: search("color", t), colors * 3)  # noqa: B023
            text = timed(lambda t: search("text", t), texts * 3)  # noqa: B023
            first = first_text.median + first_color.median - color.median
            pairs = [(first, first_color.median), (text.median, color.median)]
            yield [
                f"{name}, {'full-text index' if has_fts else 'text columns'}",
                *(
                    f"{figure(text_ms)} / {figure(color_ms)} = {text_ms / color_ms:.1f}x"
                    for text_ms, color_ms in pairs
                ),
            ]


def main() -> None:
    arguments = dataset.make_argument_parser(__doc__, [1000, 1_000_000]).parse_args()
    for size in arguments.sizes:
        path = dataset.get_database(arguments.directories, size)
        rows = (row for fts in (False, True) for row in measure_database(path, has_fts=fts))
        print_table(f"{size:,} rows: text / colour, median ms", ["", "First", "Repeated"], rows)


if __name__ == "__main__":
    main()
