"""Rendering t-strings as SQL."""

import math
import sqlite3
from contextlib import closing

import pytest

from datasette_colorhist.store.sql import (
    execute_sql,
    fetch_column,
    fetch_rows,
    fetch_value,
    join_sql,
    parse_integers,
    render_literal_sql,
    render_sql,
    splice_sql,
)

AWKWARD_TEXT = "a `b` 'c' \"d\" :e ? -- f"


@pytest.fixture
def conn():
    with closing(sqlite3.connect(":memory:")) as conn:
        yield conn


def test_names_are_quoted_and_values_are_bound(conn):
    table, columns = AWKWARD_TEXT, [AWKWARD_TEXT, "order"]
    execute_sql(conn, t"create table {table:name} ({columns:name})")
    insert = t"insert into {table:table} values ({join_sql([AWKWARD_TEXT, 7])})"
    assert list(render_sql(insert)[1].values()) == [AWKWARD_TEXT, 7]
    execute_sql(conn, insert)
    assert fetch_rows(conn, t"select {columns:name} from {table:table}") == [(AWKWARD_TEXT, 7)]


def test_a_missing_column_is_an_error_and_not_a_string(conn):
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        fetch_rows(conn, t"select {'missing':name}")


def test_spliced_parameters_combine_with_nested_templates(conn):
    condition = splice_sql("value > :minimum", {"minimum": 1})
    rows = t"select value from {[1, 2, 3, 4]:list} where value != {3}"
    assert fetch_column(conn, t"{rows} and {condition} and value < {9}") == [2, 4]


@pytest.mark.parametrize("value", [AWKWARD_TEXT, "", b"\0\xff", -3, 0.1, -math.inf, None])
def test_a_literal_equals_the_bound_value(conn, value):
    sql = t"select {value}"
    assert conn.execute(render_literal_sql(sql)).fetchone()[0] == fetch_value(conn, sql) == value


def test_an_unknown_format_is_rejected():
    with pytest.raises(ValueError, match="'raw'"):
        render_sql(t"select {1:raw}")


@pytest.mark.parametrize("values", [[], [5], [-1, 0, 2**62]])
def test_group_concat_round_trips(conn, values):
    text = fetch_value(conn, t"select group_concat(value) from {values:list}")
    assert parse_integers(text).tolist() == values
