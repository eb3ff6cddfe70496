"""The files beside the database: this machine's settings, and the lock of a running ingest.

A database may be published, so it holds no directory of this machine and no list of trusted hosts.
It holds a random token for each table, which identifies the table's entry in the settings file.
"""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

lazy import filelock

from ..errors import ColorhistError
from .record import LocalSettings, TableSettings
from .sql import Connection, execute_sql, fetch_value

# The keys of `LocalSettings` that format 1 stored in the database.
_FORMAT_1_LOCAL_KEYS = ("root", "base", "folders", "exclude", "mounts")
# Replaces the file for an in-memory database. It lasts as long as the connection.
_MEMORY_TABLE = t"temp.local_colorhist_settings"


def get_database_path(conn: Connection) -> str:
    """Return the database's path, which is empty if it is in memory."""
    sql = t"select cast(file as blob) from pragma_database_list where name = 'main'"
    return os.fsdecode(fetch_value(conn, sql) or b"")


def get_settings_path(conn: Connection) -> Path:
    return Path(f"{get_database_path(conn)}.colorhist.json")


def has_local_keys(stored: Mapping[str, Any]) -> bool:
    """Return True if settings from the database still contain paths, as in format 1."""
    return any(key in stored for key in _FORMAT_1_LOCAL_KEYS)


def load_settings(conn: Connection, stored: TableSettings) -> tuple[TableSettings, LocalSettings]:
    """Return a table's settings for the database, with a token, and those of this machine.

    Format 1 stored both in the database. They are separated here, and marked as unverified.
    """
    unknown = dict(stored.unknown)
    old_local = {key: unknown.pop(key) for key in _FORMAT_1_LOCAL_KEYS if key in unknown}
    settings = replace(stored, unknown=unknown, token=stored.token or secrets.token_hex(8))
    if stored.token:
        entries = (
            entry for entry in _read_entries(conn).values() if entry["token"] == stored.token
        )
        return settings, LocalSettings.from_json(next((entry["settings"] for entry in entries), {}))
    is_new = stored == TableSettings()
    return settings, replace(LocalSettings.from_json(old_local), is_unverified=not is_new)


def load_verified_settings(conn: Connection, stored: TableSettings) -> LocalSettings:
    """Return this machine's settings, or empty ones if ingest has not verified them."""
    _, local = load_settings(conn, stored)
    return LocalSettings() if local.is_unverified else local


def write_local_settings(
    conn: Connection, table: str, token: str | None, local: LocalSettings
) -> None:
    """Replace the entry for `token`. Hold a write transaction, which locks out other runs."""
    old_entries = _read_entries(conn)
    entries = {name: entry for name, entry in old_entries.items() if entry["token"] != token}
    if settings := local.to_json():
        entries[table] = {"token": token, "settings": settings}
    if entries == old_entries:
        return
    text = json.dumps(entries, indent=2) + "\n"
    if not get_database_path(conn):
        execute_sql(conn, t"replace into {_MEMORY_TABLE} values (1, {text})")
        return
    path = get_settings_path(conn)
    temporary_path = path.with_suffix(".part")
    try:
        if entries:
            temporary_path.write_text(text, "ascii")
            temporary_path.replace(path)
        else:
            path.unlink()
    except OSError as error:
        raise ColorhistError(f"cannot write {path}: {error.strerror}") from error


def _read_entries(conn: Connection) -> dict[str, dict[str, Any]]:
    if not get_database_path(conn):
        sql = t"create table if not exists {_MEMORY_TABLE} (id integer primary key, json)"
        execute_sql(conn, sql)
        return dict(json.loads(fetch_value(conn, t"select json from {_MEMORY_TABLE}") or "{}"))
    path = get_settings_path(conn)
    try:
        return {
            table: {"token": entry["token"], "settings": dict(entry["settings"])}
            for table, entry in json.loads(path.read_bytes()).items()
        }
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise ColorhistError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ColorhistError(f"{path} is damaged: delete it, and name the folders again") from error


@contextmanager
def acquire_ingest_lock(conn: Connection, table: str) -> Iterator[None]:
    """Raise `ColorhistError` if another process or thread is indexing `table`."""
    if not (database := get_database_path(conn)):
        yield
        return
    name = hashlib.sha256(table.lower().encode()).hexdigest()[:8]
    path = Path(f"{database}.colorhist-{name}.lock")
    # Unlike a soft lock, the operating system's is released when its process dies.
    lock = filelock.FileLock(path, blocking=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        message = f"another ingest of {table!r} is running: try again when it has ended"
        raise ColorhistError(message) from error
    except OSError as error:
        raise ColorhistError(f"cannot write beside {database}: {error.strerror}") from error
    try:
        yield
    finally:
        # Deleting is safe only while the lock is held. On Windows it fails, and `release` does it.
        with suppress(OSError):
            path.unlink()
        lock.release()
