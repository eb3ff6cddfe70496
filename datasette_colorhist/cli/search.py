"""The `search` command."""

from pathlib import Path
from typing import Any

import click

from ..api import Collection, Hit
from ..search.options import OPTIONS
from ..search.query import DEFAULT_K
from ..store.keys import parse_key_part
from .common import (
    add_options,
    convert_errors,
    database_argument,
    escape_controls,
    json_option,
    print_json,
    table_option,
)


@click.command()
@add_options(OPTIONS)
@database_argument
@click.argument("image", required=False, type=click.Path(exists=True, dir_okay=False))
@table_option
@click.option(
    "--like",
    metavar="KEY",
    type=parse_key_part,
    multiple=True,
    help="More like the row with this key or path. A compound key is a JSON array.",
)
@click.option(
    "--unlike", metavar="KEY", type=parse_key_part, multiple=True, help="Less like this row."
)
@click.option("--text", metavar="TEXT", help="Search by words and colours, such as 'red dress'.")
@click.option("--color", metavar="TEXT", help="Search by colours, such as 'teal:70,gold:30'.")
@click.option("--sketch", metavar="TEXT", help="Search by a sketch, such as 2x1:blue,green.")
@click.option("--where", metavar="SQL", help="Search only the rows that meet this condition.")
@click.option(
    "-n",
    "k",
    type=click.IntRange(1),
    default=DEFAULT_K,
    show_default=True,
    help="How many results.",
)
@json_option
def search(database: Path, table: str | None, as_json: bool, **query: Any) -> None:
    """Find the images most like an image, a row, a text, some colours or a sketch.

    \b
    datasette colorhist search photos.db sunset.jpg -n 5
    """
    query["like"] = query["like"] or None
    kinds = ("image", "like", "text", "color", "sketch")
    query_count = sum(query[name] is not None for name in kinds)
    # A text with no colour can be ordered.
    query_count += query["order"] is not None and query["text"] is None
    filters = ("where", *(name for name, option in OPTIONS.items() if option.is_filter))
    if query_count > 1 or not (query_count or any(query[name] for name in filters)):
        raise click.UsageError(
            "Give exactly one of IMAGE, --like, --text, --color, --sketch and --order, "
            "or a filter alone."
        )
    with convert_errors():
        hits = Collection(database, table).search(**query)
    if as_json:
        print_json(hits.json)
        return
    for notice in hits.json.get("notices", ()):
        click.echo(escape_controls(notice), err=True)
    if suggestion := hits.json.get("suggestion"):
        click.echo(f"Did you mean: {escape_controls(suggestion)}", err=True)
    original = _find_original(hits)
    for hit in hits:
        cells = [hit.key] if hit.source in (None, hit.key) else [hit.key, hit.source]
        if hit.parent:
            cells.append(hit.parent["label"] or "")
        if hit.copy:
            kind = "original" if hit is original else "copy"
            cells.append(", ".join([kind, *hit.copy["differences"]]))
        click.echo(
            "\t".join(
                ["-" if hit.score is None else f"{hit.score:.4f}", *map(escape_controls, cells)]
            )
        )
    if not hits:
        click.echo("No image matches.", err=True)


def _find_original(hits: list[Hit]) -> Hit | None:
    """Return the copy with fewest differences, among those more complete than the query."""
    originals = [
        (hit.copy["differences"], hit) for hit in hits if hit.copy and hit.copy["original"]
    ]
    return min(originals, key=lambda pair: len(pair[0]))[1] if originals else None
