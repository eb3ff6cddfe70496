"""The `duplicates` command."""

import os
import sys
from pathlib import Path

import click

from ..api import find_duplicates, open_store
from ..duplicates import CopyGroup, format_bytes, sum_groups
from ..store.keys import key_to_json
from .common import (
    INTERRUPTED_EXIT_CODE,
    database_argument,
    escape_controls,
    json_option,
    open_database,
    print_json,
    table_option,
)


@click.command()
@database_argument
@table_option
@json_option
@click.option("--redundant", is_flag=True, help="Print only the paths that are safe to delete.")
@click.option("--print0", is_flag=True, help="With --redundant, end each path with a NUL byte.")
@click.option(
    "--keep", multiple=True, metavar="KEY_OR_PATH", help="Keep this row, as its group's best."
)
@click.option("--workers", type=int, help="Processes.  [default: one for each core]")
@click.option("--silent", is_flag=True, help="Print nothing but the groups.")
def duplicates(
    database: Path,
    table: str | None,
    as_json: bool,
    redundant: bool,
    print0: bool,
    keep: tuple[str, ...],
    workers: int | None,
    silent: bool,
) -> None:
    """Find the images that are copies of one another, store the groups, and print them.

    The best of each group comes first. No file is deleted or moved.

    \b
    datasette colorhist duplicates photos.db
    """
    if print0 and not redundant:
        raise click.UsageError("--print0 needs --redundant.")
    if redundant and as_json:
        raise click.UsageError("Give --redundant or --json, which lists the redundant keys.")
    with open_database(database, writable=True) as db:
        if redundant and not open_store(db, table).record.source.has_files:
            raise click.UsageError("--redundant needs a table of files: use --json for the keys.")
        try:
            groups = find_duplicates(db, table, list(keep), workers=workers, silent=silent)
        except KeyboardInterrupt:
            message = "Interrupted. What was found is saved, and the same command does the rest."
            click.echo(message, err=True)
            sys.exit(INTERRUPTED_EXIT_CODE)
    if as_json:
        print_json([group.to_json() for group in groups])
        return
    if redundant:
        _print_redundant_paths(groups, print0=print0)
    else:
        _print_groups(groups)
    if not silent:
        click.echo(_format_summary(groups), err=True)


def _print_groups(groups: list[CopyGroup]) -> None:
    for group in groups:
        for index, member in enumerate(group.members):
            key = key_to_json(member.image.key)
            names = [key] if member.path in (None, key) else [key, member.path]
            if index:
                notes = [member.format_differences(), *["redundant"] * member.is_redundant]
            else:
                notes = ["best", *group.reasons[:1]]
            click.echo("\t".join(map(escape_controls, [*names, member.format_size(), *notes])))
        click.echo()


def _print_redundant_paths(groups: list[CopyGroup], *, print0: bool) -> None:
    """Print absolute paths, byte for byte. Nothing is printed if a line could mislead."""
    sources = (member.source for group in groups for member in group.redundant)
    paths = [source.path for source in sources if source and source.path]
    for path in [] if print0 else paths:
        if not path.isprintable() or path != path.strip():
            raise click.ClickException(
                f"the path {path!r} cannot be printed exactly as a line: add --print0"
            )
    terminator = b"\0" if print0 else b"\n"
    click.echo(b"".join(os.fsencode(path) + terminator for path in paths), nl=False)


def _format_summary(groups: list[CopyGroup]) -> str:
    if not groups:
        return "No copies were found."
    totals = sum_groups(groups)
    summary = (
        f"Groups: {totals.group_count:,}. Redundant copies: {totals.redundant_count:,}, "
        f"which take {format_bytes(totals.spare_bytes)}."
    )
    if unread_count := sum(not any(m.source for m in group.members) for group in groups):
        summary += f"\nGroups that cannot be verified without their originals: {unread_count:,}."
    return summary
