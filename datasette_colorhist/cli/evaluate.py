"""The `evaluate` command."""

from pathlib import Path
from typing import Any

import click

from ..api import open_store
from ..evaluate.judgments import evaluate_judgments
from ..evaluate.labels import evaluate_labels
from ..evaluate.report import format_summary, iter_tables, render_report
from .common import (
    database_argument,
    escape_controls,
    json_option,
    open_database,
    print_json,
    table_option,
)


def _check_report_path(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Check before the long run. Requiring the suffix prevents overwriting a database."""
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("the name must end in .html")
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {escape_controls(path.parent)}")
    return path


@click.command()
@database_argument
@table_option
@click.option("--label", metavar="COLUMN", help="Images with the same value here are alike.")
@click.option("--judgments", metavar="TABLE", help="Rated pairs. A higher rating is more alike.")
@click.option(
    "--columns",
    metavar="KEY,KEY,RATING[,GROUP]",
    help="The columns of --judgments, if they are not a, b, rating and group.",
)
@click.option("--ranks", is_flag=True, help="The ratings are places in a ranking: 1 is most alike.")
@click.option("--sweep", is_flag=True, help="Add 36 colour spaces and quantisations.")
@click.option(
    "--queries",
    type=click.IntRange(1),
    help="How many images --label searches for.  [default: all, or a sample past 2,000]",
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="Picks the samples."
)
@json_option
@click.option(
    "--report",
    metavar="FILE.html",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    callback=_check_report_path,
    help="Also write the figures and their plots to this file.",
)
def evaluate(
    database: Path,
    *,
    table: str | None,
    label: str | None,
    judgments: str | None,
    columns: str | None,
    ranks: bool,
    sweep: bool,
    queries: int | None,
    seed: int,
    as_json: bool,
    report: Path | None,
) -> None:
    """Measure every method on your own labels or ratings.

    \b
    datasette colorhist evaluate photos.db --label folder --report report.html
    """
    if (label is None) == (judgments is None):
        raise click.UsageError("Give exactly one of --label and --judgments.")
    if ((columns or ranks) and judgments is None) or (queries and label is None):
        raise click.UsageError("--columns and --ranks go with --judgments, --queries with --label.")
    with open_database(database) as db:
        store = open_store(db, table)
        if label is not None:
            evaluation = evaluate_labels(store, label, sweep=sweep, queries=queries, seed=seed)
        else:
            assert judgments is not None
            names = columns.split(",") if columns else None
            evaluation = evaluate_judgments(store, judgments, names, sweep=sweep, ranks=ranks)
    # The report comes first, because a reader such as `head` may end the command early.
    if report:
        try:
            report.write_text(render_report(evaluation), "utf-8")
        except OSError as error:
            raise click.FileError(str(report), error.strerror) from error
    if as_json:
        print_json(evaluation)
    else:
        _print_tables(evaluation)


def _print_tables(evaluation: dict[str, Any]) -> None:
    for line in (format_summary(evaluation), *evaluation["notes"]):
        click.echo(escape_controls(line))
    for table in iter_tables(evaluation):
        click.echo(f"\n{escape_controls(table.title)}")
        rows = [table.header, *table.rows]
        first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
        for heading, *cells in rows:
            click.echo(
                "  ".join([heading.ljust(first), *map(str.rjust, cells, others, strict=True)])
            )
