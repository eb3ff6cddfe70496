"""Build the SQL that reproduces a search, for the page to show."""

import re
from string.templatelib import Template

from ...search.pipeline import SearchResult
from ...search.query import ColorText, SketchText
from ...sql.searches import MAX_K
from ...store.record import Key
from ...store.sql import format_literal, join_sql, render_literal_sql, splice_sql
from ..request.filters import replace_parameters


def build_search_sql(result: SearchResult, like_key: Key | None, columns: list[str]) -> str | None:
    """Return a query for the score, key and `columns`, or None for an upload or several examples.

    `like_key` is the example's key with its stored types, which a URL loses.
    """
    query, record = result.query, result.scope.store.record
    table = t"{record.table:name}"
    digest = t"colorhist_digest({table}.{record.source.column:name})"
    key = [t"{table}.{column:name}" for column in record.key_columns] or [digest]
    call = _build_search_call(result, like_key, key)
    if call is None or query.offset + query.limit > MAX_K:
        return None
    hit = t"hits" if record.table.lower() == "hit" else t"hit"
    aliases = [
        f"key_{name}" if name.lower() in ("rank", "score") else name
        for name in record.key_columns or record.side_keys
    ]
    paths = [f"$.key[{index}]" for index in range(len(key))] if key[1:] else ["$.key"]
    extracted = join_sql(
        t"json_extract(value, {path}) as {alias:name}"
        for path, alias in zip(paths, aliases, strict=True)
    )
    hit_key = [t"{hit}.{alias:name}" for alias in aliases]
    joins = [t"{left} = {right}" for left, right in zip(key, hit_key, strict=True)]
    selected = [t"{hit}.score", *hit_key, *(t"{table}.{name:name}" for name in columns)]
    page = t"\nlimit {query.limit} offset {query.offset}" if query.offset else t""
    return render_literal_sql(t"""with {hit} as (
  select {extracted},
    json_extract(value, '$.score') as score, key + 1 as rank
  from json_each((select {call}))
)
select {join_sql(selected)}
from {hit} cross join {table} on {join_sql(joins, " and ")}
order by {hit}.rank{page}""")


def _build_search_call(
    result: SearchResult, like_key: Key | None, key: list[Template]
) -> Template | None:
    query, table = result.query, result.scope.store.table
    if like_key and len(result.example_serials) == 1:
        function, target = t"colorhist_like", like_key if like_key[1:] else like_key[0]
    elif query.reading:
        function, target = t"colorhist_search_text", query.reading.parsed.text
    elif isinstance(query.target, ColorText | SketchText):
        function, target = (
            t"colorhist_search",
            re.sub(r"^\s*(?=[0-9]+\s*$)", "#", query.target.text),
        )
    else:
        return None
    options: dict[str, object] = dict(query.options)
    if query.where:
        row_key = t"json_array({join_sql(key)})" if key[1:] else key[0]
        clauses = [replace_parameters(sql, query.parameters, format_literal) for sql in query.where]
        # Custom SQL may end in a comment.
        conditions = [splice_sql(f"({sql}\n)" if "--" in sql else f"({sql})") for sql in clauses]
        if "keys" in options:
            conditions.append(t"{row_key} in (select value from json_each({options['keys']}))")
        where = join_sql(conditions, "\n      and ")
        options["keys"] = (
            t"(\n    select json_group_array({row_key}) from {table:name}\n    where {where}\n  )"
        )
    arguments = [table, target, query.offset + query.limit]
    if options:
        arguments.append(t"json_object({join_sql(map(join_sql, options.items()))})")
    return t"{function}({join_sql(arguments)})"
