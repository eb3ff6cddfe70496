"""The `status` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from sqlite_utils import Database

from ..store.status import read_status
from ..store.store import Store, list_indexed_tables
from ..store.withdrawn import read_withdrawals
from .common import database_argument, escape_controls, json_option, open_database, print_json


@click.command()
@database_argument
@json_option
def status(database: Path, as_json: bool) -> None:
    """Count each table's indexed, not yet indexed and failed rows.

    \b
    datasette colorhist status photos.db
    """
    with open_database(database) as db:
        reports = [_build_report(db, table) for table in list_indexed_tables(db.conn)]
    if as_json:
        print_json(reports)
    elif not reports:
        click.echo("No table is indexed yet: run `datasette colorhist ingest`.")
    else:
        for report in reports:
            click.echo(escape_controls(f"{report['table']}: {_format_report(report)}"))


def _build_report(db: Database, table: str) -> dict[str, Any]:
    store = Store.open_unchecked(db.conn, table)
    report: dict[str, Any] = {
        "table": table,
        "source": store.record.source.kind,
        "column": store.record.source.column,
    }
    if reason := store.find_schema_error():
        return {**report, "error": reason}
    if store.record.needs_migration:
        report["needs_migration"] = True
    if withheld_count := len({path_hash for _, path_hash in read_withdrawals(store)} - {""}):
        report["withheld"] = withheld_count
    return {**report, **asdict(read_status(store))}


def _format_report(report: dict[str, Any]) -> str:
    if "error" in report:
        return str(report["error"])
    counts = "{indexed:,} indexed, {not_indexed:,} not yet indexed, {failed:,} failed"
    if report["skipped"]:
        counts += ", {skipped:,} without an image or a key"
    if "withheld" in report:
        counts += ", {withheld:,} withheld"
    advice = ". Run `ingest` to migrate it." if "needs_migration" in report else ""
    return (counts + " ({source} column {column})").format(**report) + advice
