"""The `embed` command."""

import sys
from pathlib import Path

import click

from ..api import Collection
from ..semantic.encoder import DEFAULT_MODEL
from .common import INTERRUPTED_EXIT_CODE, convert_errors, database_argument, table_option


@click.command()
@database_argument
@table_option
@click.option(
    "--model",
    metavar="NAME_OR_DIRECTORY",
    help=f"A SigLIP or CLIP model. Remembered.  [default: {DEFAULT_MODEL}]",
)
@click.option("--device", help="Such as cpu or cuda:1. Remembered.  [default: a GPU, if any]")
@click.option("--silent", is_flag=True, help="Print nothing but errors.")
def embed(
    database: Path, table: str | None, model: str | None, device: str | None, silent: bool
) -> None:
    """Let words find images that have no captions, through a neural model.

    It needs the extra `semantic`, and downloads the model on first use.

    \b
    datasette colorhist embed photos.db
    """
    try:
        with convert_errors():
            count = Collection(database, table).embed(model, device=device, silent=silent)
    except KeyboardInterrupt:
        click.echo("Interrupted. The same command does the rest.", err=True)
        sys.exit(INTERRUPTED_EXIT_CODE)
    if not silent:
        click.echo(f"{count:,} embedded", err=True)
