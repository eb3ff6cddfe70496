"""The `import-colors` command."""

from pathlib import Path

import click

from ..api import Collection
from .common import convert_errors, escape_controls

_MAX_PRINTED_NAMES = 5


@click.command("import-colors")
@click.argument("database", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--book", metavar="NAME", help="The book's name. By default, the file's.")
@click.option("--name-column", metavar="COLUMN", help="The column of names, if there are several.")
@click.option("--illuminant", metavar="D65|D50", help="Of Lab values. By default, D65.")
@click.option("--encoding", default="utf-8", metavar="NAME", help="The file's, if not UTF-8.")
def import_colors(database: Path, file: Path, **options: str) -> None:
    """Load a CSV of names with hex, RGB or Lab values, to use the names in colour text.

    It replaces any book of the same name.

    \b
    datasette colorhist import-colors shop.db paints.csv --book Paints
    """
    with convert_errors():
        summary = Collection(database).import_colors(file, **options)
    lines = [f"Colours in the book {summary.book}: {summary.count:,}."]
    if summary.illuminant:
        lines.append(f"Lab values were read under {summary.illuminant}.")
    if labels := summary.qualified_names:
        more = ", …" * (len(labels) > _MAX_PRINTED_NAMES)
        lines.append(
            "These names mean another colour without their book's name: "
            f"{', '.join(labels[:_MAX_PRINTED_NAMES])}{more}"
        )
    for line in lines:
        click.echo(escape_controls(line))
