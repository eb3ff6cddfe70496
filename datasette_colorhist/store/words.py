"""Find the rows that have a word, in a table's own text or in that of the rows it refers to.

A table with a suitable full-text index is searched through it. The text columns of any other are
read once and scanned in memory, because LIKE knows neither word boundaries nor the case of
non-ASCII letters.
"""

import re
import unicodedata
from collections.abc import Container, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from string.templatelib import Template
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..time_limit import check_time_limit, suspend_time_limit
from .changes import get_shared_cache
from .parents import Parent, list_parents
from .scope import ResultCache, Scope, build_serial_mask
from .sql import (
    Connection,
    execute_sql,
    fetch_rows,
    fetch_value,
    find_table_name,
    join_sql,
    render_literal_sql,
)
from .store import Store
from .user_table import is_view

_MAX_CACHED_TERMS = 40
_BATCH_ROWS = 2**14
_FTS_MODULE = re.compile(r"\busing\s+(fts[45])\s*\(", re.IGNORECASE)
_FTS_OPTION = re.compile(r"""(\w+)\s*=\s*(?:(["'`])((?:(?!\2).|\2\2)*)\2|\[(.*?)\]|(\w+))""")
# By module, the values of `tokenize` that split at words and fold case and accents in any script.
_FTS_TOKENIZERS = {
    "fts4": r"unicode61",
    "fts5": r"(porter ?)?(unicode61( remove_diacritics [12])?)?",
}
_ACCENTS = re.compile(r"[\u0300-\u036f]")
# The letters of the scripts that put spaces between words.
_LETTER = r"[a-z\u00df-\u00f6\u00f8-\u0dff]"
# Rules that apply in both directions: a stem's pattern, a singular ending and a plural ending.
_PLURAL_RULES = (
    (".+[^s]", "", "s"),
    (".+(s|x|z|ch|sh|o)", "", "es"),
    (".+[^aeiou]", "y", "ies"),
    (".+(l|ar|ea|oa|ie)", "f", "ves"),
    (".+i", "fe", "ves"),
    (".*", "man", "men"),
    ("child", "", "ren"),
    ("f", "oot", "eet"),
    ("t", "ooth", "eeth"),
    ("g", "oose", "eese"),
    ("m", "ouse", "ice"),
    ("pe", "rson", "ople"),
)


class _TextBatch(NamedTuple):
    # The normalized text of some rows. A NUL ends each row, and a newline each cell.
    text: str
    ends: NDArray[np.int64]
    serials: NDArray[np.int64]


class _FullTextIndex(NamedTuple):
    table: str
    # The column of the content table that the index's rowid refers to.
    key: str


def match_terms(
    store: Store, terms: Sequence[str], visible_tables: Container[str] | None = None
) -> dict[str, NDArray[np.bool_]]:
    """Return a mask by serial for each of `terms`, a word or a phrase. Do not modify the masks.

    Only the referenced tables in `visible_tables` are read, or all of them if it is None.
    """
    cache = get_shared_cache(store)
    tables = cache.get_or_compute("sources", lambda: _find_full_text_indexes(store))
    sources = tuple(
        (parent, index)
        for parent, index in tables
        if parent is None or visible_tables is None or parent.table in visible_tables
    )

    def match_term(term: str) -> NDArray[np.bool_]:
        forms, serials = list_word_forms(term), [np.empty(0, np.int64)]
        for parent, index in sources:
            check_time_limit()
            if index:
                serials.append(_search_full_text(store, parent, index, forms))
            else:
                read_text = partial(_read_text, store, parent, cache)
                batches = cache.get_or_compute(("text", parent), read_text, len(tables))
                serials += _scan_text(batches, forms)
        return build_serial_mask(np.concatenate(serials), store.get_last_serial() + 1)

    return {
        term: cache.get_or_compute(
            ("term", sources, term), partial(match_term, term), _MAX_CACHED_TERMS
        )
        for term in terms
    }


def list_word_forms(term: str) -> list[tuple[str, ...]]:
    """Return the word sequences that match `term`, which must have a letter or a digit.

    They are in either number, with and without possessives, and with hyphens closed up.
    """
    term = unicodedata.normalize("NFC", term)
    without_possessives = re.sub(r"(?<=[^\W_])['’]s\b", "", term)  # noqa: RUF001
    forms = []
    for spelling in (term, without_possessives, without_possessives.replace("-", "")):
        *words, last = _split_words(spelling)
        forms += [(*words, form) for form in _inflect_noun(last)]
    return sorted(set(forms))


def _split_words(text: str) -> list[str]:
    """Unlike `\\w`, a word includes combining marks, such as the vowels of Devanagari."""
    return "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text).split()


def _inflect_noun(word: str) -> Iterator[str]:
    yield word
    for stem_pattern, *endings in _PLURAL_RULES:
        for ending, other_ending in (endings, endings[::-1]):
            stem = word.removesuffix(ending)
            if word.endswith(ending) and re.fullmatch(stem_pattern, stem):
                yield stem + other_ending


def _find_full_text_indexes(store: Store) -> list[tuple[Parent | None, _FullTextIndex | None]]:
    return [
        (parent, _find_full_text_index(store.conn, parent.table if parent else store.table))
        for parent in (None, *list_parents(store.conn, store.table, store.record.settings.parent))
    ]


def _find_full_text_index(conn: Connection, table: str) -> _FullTextIndex | None:
    """Return an index of `table` that matches words and phrases as a scan does, if it has one."""
    if is_view(conn, table):
        return None
    sql = t"select name, sql from main.sqlite_master where type = 'table' and rootpage = 0"
    for name, definition in fetch_rows(conn, sql):
        module, options = _FTS_MODULE.search(definition), _parse_fts_options(definition)
        index = _FullTextIndex(name, options.get("content_rowid", "rowid"))
        if (
            module
            and options.get("content", "").lower() == table.lower()
            and re.fullmatch(_FTS_TOKENIZERS[module[1].lower()], options.get("tokenize", ""))
            # Any other level of detail refuses phrases.
            and options.get("detail", "full") == "full"
            and _has_last_row(conn, table, index)
        ):
            return index
    return None


def _parse_fts_options(definition: str) -> dict[str, str]:
    return {
        name.lower(): quoted.replace(2 * quote, quote) or bracketed or bare
        for name, quote, quoted, bracketed, bare in _FTS_OPTION.findall(definition)
    }


def _has_last_row(conn: Connection, table: str, index: _FullTextIndex) -> bool:
    """Return False if `index` was never filled, or has no triggers and `table` has grown."""
    # The index itself would read its rowids from `table`.
    sizes = find_table_name(conn, f"{index.table}_docsize")
    last_rowid = fetch_value(conn, t"select max(rowid) from {sizes:table}") if sizes else None
    sql = t"select max({index.key:name}) from {table:table}"
    return last_rowid is not None and last_rowid == fetch_value(conn, sql)


def _search_full_text(
    store: Store, parent: Parent | None, index: _FullTextIndex, forms: list[tuple[str, ...]]
) -> NDArray[np.int64]:
    # A form has only letters, marks and digits, so within quotes it has no syntax.
    query = " OR ".join(f'"{" ".join(form)}"' for form in forms)
    condition = render_literal_sql(
        t"{index.key:name} in "
        t"(select rowid from {index.table:table} where {index.table:name} match {query})"
    )
    return Scope(store, [parent.wrap_condition(condition) if parent else condition]).read_serials()


def _read_text(store: Store, parent: Parent | None, cache: ResultCache) -> list[_TextBatch]:
    """Read the text of each indexed row, or that of its row in `parent`."""
    record = store.record
    match = record.build_match_sql("t", "c", verify_digest=False)
    rows_sql = t"{store.table:table} t cross join {record.descriptor_table:table} c on {match}"
    if parent:
        # Unlike a correlated subquery, this gets an automatic index if the parent's key has none
        # that suits the affinity of the foreign key.
        sql = (
            t"with children as materialized "
            t"(select c._serial as serial, t.{parent.column:name} as key from {rows_sql}), "
            t"parents as materialized (select p.{parent.key:name} as key, "
            t"group_concat({_join_cells('p', parent.columns)}, '') as text "
            t"from {parent.table:table} p group by 1) "
            t"select serial, text from children join parents on parents.key = children.key"
        )
    else:
        sql = t"select c._serial, {_join_cells('t', store.list_columns())} from {rows_sql}"
    batches = []
    # If it is kept, this is like loading an index: one pass, with no SQL of the user's.
    is_kept = cache is get_shared_cache(store)
    with suspend_time_limit() if is_kept and store.has_key_index() else nullcontext():
        cursor = execute_sql(store.conn, sql)
        while rows := cursor.fetchmany(_BATCH_ROWS):
            serials, cells = zip(*rows, strict=True)
            texts = [cell.lower() if cell.isascii() else _normalize_text(cell) for cell in cells]
            ends = np.cumsum(np.fromiter(map(len, texts), np.int64) + 1)
            batches.append(_TextBatch("\0".join(texts), ends, np.array(serials)))
    return batches


def _join_cells(alias: str, columns: Sequence[str]) -> Template:
    """Return an expression for the text cells of a row. `typeof` does not read a blob."""
    cells = (t"{alias:name}.{column:name}" for column in columns)
    return join_sql((t"iif(typeof({c}) = 'text', {c} || char(10), '')" for c in cells), " || ")


def _normalize_text(text: str) -> str:
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))


def _scan_text(
    batches: list[_TextBatch], forms: list[tuple[str, ...]]
) -> Iterator[NDArray[np.int64]]:
    # Consuming the rest of a row keeps the number of matches within the number of rows.
    pattern = re.compile(f"(?:{'|'.join(map(_build_pattern, forms))})[^\0]*")
    for batch in batches:
        starts = np.fromiter(map(re.Match.start, pattern.finditer(batch.text)), np.int64)
        yield batch.serials[batch.ends.searchsorted(starts, "right")]


def _build_pattern(form: tuple[str, ...]) -> str:
    """A digit ends a word and a letter ends a number, so that `dress` matches `dress01.jpg`."""
    first, *others = (re.escape(_normalize_text(word)) for word in form)
    before, after = (r"\d" if end.isdigit() else _LETTER for end in (form[0][0], form[-1][-1]))
    # With the literal ahead of its lookbehind, `re` uses its fast substring search.
    words = r"(?:[^\w\n\0]|_)+".join([f"{first}(?<!{before}{first})", *others])
    return f"{words}(?!{after})"
