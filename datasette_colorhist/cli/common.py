"""Options, database access and output that the commands share."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from sqlite_utils import Database

from ..api import connect_database
from ..errors import ColorhistError
from ..options import IntRange, Option, format_flag
from ..store.keys import to_json

INTERRUPTED_EXIT_CODE = 130

database_argument = click.argument(
    "database", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
table_option = click.option("--table", help="The indexed table, if there is more than one.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def add_options[Command: Callable[..., Any]](
    options: Mapping[str, Option],
) -> Callable[[Command], Command]:
    """Return a decorator that adds a click option for each of `options`."""

    def decorate(command: Command) -> Command:
        for name, option in reversed(list(options.items())):
            negation = f"/{format_flag(f'no_{name}')}" if option.is_negatable else ""
            command = click.option(
                format_flag(name) + negation,
                type=int if isinstance(option.parse, IntRange) else None,
                metavar=option.metavar,
                is_flag=None if option.metavar else True,
                multiple=option.is_repeatable,
                default=None,
                help=option.help,
            )(command)
        return command

    return decorate


@contextmanager
def convert_errors() -> Iterator[None]:
    """Convert a `ColorhistError` to a one-line message and exit code 1."""
    try:
        yield
    except ColorhistError as error:
        raise click.ClickException(escape_controls(error)) from error


@contextmanager
def open_database(path: Path, *, writable: bool = False) -> Iterator[Database]:
    with convert_errors(), connect_database(path, writable=writable, creating=writable) as db:
        yield db


def escape_controls(text: object) -> str:
    """Return `text` with control characters escaped, so that it cannot control the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def print_json(value: object) -> None:
    click.echo(to_json(value, indent=2))
