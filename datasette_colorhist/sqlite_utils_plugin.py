"""The sqlite-utils hooks."""

import click
from sqlite_utils import hookimpl

from . import sql
from .store.sql import Connection
lazy from .cli import colorhist


@hookimpl
def prepare_connection(conn: Connection) -> None:
    sql.ensure_registered(conn)


@hookimpl
def register_commands(cli: click.Group) -> None:
    cli.add_command(colorhist)
