"""The `colorhist` command group, which Datasette and sqlite-utils both register."""

import gc
from collections import UserDict
from importlib import import_module
from typing import Any

import click

# With `_` for `-`, each is the name of a module here, and of the command in it.
_COMMANDS = (
    "ingest",
    "embed",
    "search",
    "duplicates",
    "status",
    "evaluate",
    "import-colors",
    "drop",
)


class _LazyCommands(UserDict[str, Any]):
    """Every run of either host registers the group, so a command is imported only when needed."""

    def __getitem__(self, name: str) -> Any:
        identifier = name.replace("-", "_")
        return self.data[name] or getattr(import_module(f".{identifier}", __name__), identifier)


@click.group(commands=_LazyCommands(dict.fromkeys(_COMMANDS)))
def colorhist() -> None:
    """Index images and search them by colour."""
    # The modules last as long as the process. Searching them for garbage, now and again as it
    # ends, would take a tenth of a search's whole time.
    gc.freeze()
