"""Datasette's own table page with a colour filter and the colour facet, beside the plain page.

    python -m benchmarks.table_page FOLDER [FOLDER ...] [--sizes 100000 1000000]

It times the Datasette that is installed with it, and stops if a facet times out.
"""

from collections.abc import Iterator
from importlib.metadata import version
from statistics import median

from datasette_colorhist.color.naming import BASIC_COLORS

from . import dataset
from .server import Server, run_server
from .timing import figure, print_table, timed

FACET = "_facet_color=main_color"
# Each is requested for every basic colour, or as many thresholds, that keep about 10% of the rows.
PAGES = {
    "`_has_color` and the facet": f"_has_color={{color}}&{FACET}",
    "`_main_color` and the facet": f"_main_color={{color}}&{FACET}",
    "A column filter and the facet": f"lot__lt={{lots}}&{FACET}",
    "A column filter alone": "lot__lt={lots}",
}


def measure_pages(server: Server, size: int) -> Iterator[list[str]]:
    def time_page_ms(query: str) -> float:
        timing = timed(server.fetch, [f"/images?{query}"], warm_up=False)
        assert b"timed out" not in timing.answers[0], query
        return timing.median

    time_page_ms("")
    for name, template in PAGES.items():
        first = time_page_ms(template.format(color="teal", lots=50))
        queries = [template.format(color=c, lots=n) for n, c in enumerate(BASIC_COLORS, 95)]
        # Interleave the requests, so that background load affects all three equally.
        samples = [[time_page_ms(item) for item in ("", query, query)] for query in queries]
        plain, *filtered = map(median, zip(*samples, strict=True))
        ratios = (f"{figure(item)} ({item / plain:.2f}x)" for item in filtered)
        yield [f"{size:,}", name, figure(plain), figure(first), *ratios]


def main() -> None:
    arguments = dataset.make_argument_parser(__doc__, sizes=[100_000, 1_000_000]).parse_args()
    table = []
    for size in arguments.sizes:
        with run_server(dataset.get_database(arguments.directories, size)) as server:
            table += measure_pages(server, size)
    print_table(
        f"The table page of Datasette {version('datasette')}: median milliseconds",
        ["Rows", "With", "Plain page", "First request", "A new filter", "The same again"],
        table,
    )


if __name__ == "__main__":
    main()
