"""The time limit and the last error of the SQL statement that this thread is running.

SQLite passes no deadline to a user-defined function, and drops its exception's message.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from sqlite3 import Connection
from typing import Any

from .errors import ColorhistError

_STEPS_BETWEEN_CHECKS = 1000
_MAX_EXTENSION_SECONDS = 10


@dataclass
class _Statement:
    conn: Connection
    seconds: float
    deadline: float = 0
    spare_seconds: float = _MAX_EXTENSION_SECONDS
    failure: ColorhistError | None = None

    def start_timer(self) -> None:
        self.deadline = time.perf_counter() + self.seconds
        self.conn.set_progress_handler(self.is_expired, _STEPS_BETWEEN_CHECKS)

    def is_expired(self) -> bool:
        return time.perf_counter() >= self.deadline


_current_statement: ContextVar[_Statement | None] = ContextVar("statement", default=None)


@contextmanager
def apply_time_limit(conn: Connection, milliseconds: float) -> Iterator[None]:
    """Interrupt SQL on `conn` after `milliseconds`, and restore a failed function's message."""
    statement = _Statement(conn, milliseconds / 1000)
    token = _current_statement.set(statement)
    statement.start_timer()
    try:
        yield
    except conn.OperationalError:
        if statement.failure is None:
            raise
        raise conn.OperationalError(str(statement.failure)) from None
    finally:
        conn.set_progress_handler(None, 0)
        _current_statement.reset(token)


@contextmanager
def suspend_time_limit() -> Iterator[None]:
    """Suspend the current time limit, if any, and restart it in full on exit."""
    statement = _current_statement.get()
    if statement:
        statement.deadline = math.inf
        statement.conn.set_progress_handler(None, 0)
    try:
        yield
    finally:
        if statement:
            statement.start_timer()


@contextmanager
def extend_time_limit() -> Iterator[None]:
    """Add the time of a block that runs no SQL to the limit, up to a total for the statement."""
    start = time.perf_counter()
    yield
    if statement := _current_statement.get():
        seconds = min(time.perf_counter() - start, statement.spare_seconds)
        statement.deadline += seconds
        statement.spare_seconds -= seconds


def check_time_limit() -> None:
    """Raise as an interrupted statement does, if the current time limit has passed.

    Call it between the steps of a computation that runs no SQL.
    """
    if (statement := _current_statement.get()) and statement.is_expired():
        raise statement.conn.OperationalError("interrupted")


def wrap_sql_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a SQL `function` so that it obeys the time limit and records its `ColorhistError`.

    SQLite checks the deadline only every 1,000 steps, which can be hundreds of slow calls.
    """

    def call(*arguments: object) -> Any:
        statement = _current_statement.get()
        if statement is None:
            return function(*arguments)
        try:
            if time.perf_counter() < statement.deadline:
                return function(*arguments)
        except ColorhistError as error:
            statement.failure = error
            raise
        except statement.conn.OperationalError:
            if not statement.is_expired():
                raise
        # The query fails as interrupted at its next step, so this NULL is never returned.
        statement.conn.interrupt()
        return None

    return call
