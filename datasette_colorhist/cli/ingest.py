"""The `ingest` command."""

import sys
from glob import glob
from itertools import pairwise
from pathlib import Path
from typing import Any

import click

from ..api import ingest_tables
from ..ingest.options import OPTIONS
from ..ingest.report import ProgressBar, Report
from .common import INTERRUPTED_EXIT_CODE, add_options, convert_errors, escape_controls


class _PatternPreservingCommand(click.Command):
    """Restores the patterns of `--exclude`, which Click expands on Windows even in quotes."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for option, pattern in pairwise(sys.argv if sys.platform == "win32" else ()):
            if option == "--exclude":
                names = glob(pattern, recursive=True)  # noqa: PTH207 (as Click does)
                expanded = [option, *names]
                for start in range(len(args) if names else 0):
                    if args[start : start + len(expanded)] == expanded:
                        args[start : start + len(expanded)] = [f"{option}={pattern}"]
        return super().parse_args(ctx, args)


@click.command(cls=_PatternPreservingCommand)
@click.argument("database", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("paths", nargs=-1, type=click.Path(), metavar="[FOLDER_OR_FILE]...")
@click.option("--table", help="The table to index.  [default for folders: images]")
@add_options({name: option for name, option in OPTIONS.items() if name != "paths"})
def ingest(database: Path, table: str | None, **keywords: Any) -> None:
    """Index the images in folders, or in a table's column.

    \b
    datasette colorhist ingest photos.db ~/Pictures
    datasette colorhist ingest museum.db --table objects --url-column image_url
    datasette colorhist ingest photos.db   # updates every indexed table
    """

    def print_warning(line: str) -> None:
        ProgressBar.write(escape_controls(line), file=sys.stderr)

    if not database.exists() and not keywords["paths"]:
        raise click.UsageError(f"{database} does not exist: give a folder of images to create it")
    report = Report(lambda line: click.echo(escape_controls(line)), print_warning, print_warning)
    try:
        with convert_errors():
            summaries = ingest_tables(database, table, report, **keywords)
    except KeyboardInterrupt:
        print_warning("Interrupted. What was indexed is saved, and the same command does the rest.")
        sys.exit(INTERRUPTED_EXIT_CODE)
    if refused_count := sum(summary.refused for summary in summaries.values()):
        raise click.ClickException(
            f"{refused_count:,} failed because their directory or host is not allowed: "
            "admit it with --allow-folder or --allow-host, or correct those rows"
        )
