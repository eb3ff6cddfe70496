"""What we rely on in Datasette beyond its manual. A failure here means that Datasette changed."""

import ast
import sqlite3
import subprocess
import sys
from contextlib import closing

import datasette.database
import pytest
from datasette import hookimpl
from datasette.database import QueryInterrupted
from support.images import ROOT, create_solid_pixels, encode_pixels
from support.serving import (
    build_actor_headers,
    find_in_page,
    get_with_redirects,
    register_plugin,
    serve,
)

from datasette_colorhist import compat
from datasette_colorhist.sql import scalars

# What the pages "Internals for plugins" and "Plugin hooks" of Datasette's manual describe.
DOCUMENTED = {
    *(f"datasette.{name}" for name in ("Forbidden", "NotFound", "Request", "Response", "hookimpl")),
    *(f"datasette.utils.{name}" for name in ("await_me_maybe", "tilde_decode", "tilde_encode")),
    "datasette.filters.FilterArguments",
    "datasette.permissions.PermissionSQL",
    "datasette.resources.DatabaseResource",
    "datasette.resources.TableResource",
}


def list_datasette_imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (prefix + alias.name for alias in node.names)
            yield from (name for name in names if name.partition(".")[0] == "datasette")


def test_only_compat_imports_what_the_manual_does_not_promise():
    offenders = {
        path.name
        for path in (ROOT / "datasette_colorhist").rglob("*.py")
        if set(list_datasette_imports(path)) - DOCUMENTED
    }
    assert offenders == {"compat.py"}


async def test_a_facet_is_told_its_pages_filters_and_settings(shop_file):
    seen = []

    class Probe(compat.Facet):
        type = "probe"

        async def facet_results(self):
            seen.append(
                (compat.get_facet_condition(self), dict(self.params), self.get_facet_size())
            )
            assert (self.database, self.table, self.row_count) == ("shop", "photos", 2)
            assert self.get_configs() == [{"source": "request", "config": {"simple": "x"}}]
            assert ("_facet_probe", "x") in self.get_querystring_pairs()
            return [], []

    class Hooks:
        __name__ = "probe"

        @hookimpl
        def register_facet_classes(self):
            return [Probe]

    with register_plugin(Hooks()):
        page = await get_with_redirects(
            serve(shop_file), "/shop/photos?id__lt=3&_facet_probe=x&_facet_size=4"
        )
    assert page.status_code == 200
    [(condition, params, size)] = seen
    assert (condition.strip(), list(map(int, params.values())), size) == ('"id" < :p0', [3], 4)


async def test_the_actor_is_the_one_that_datasette_finds():
    site = serve()
    await site.invoke_startup()
    cookie = build_actor_headers(site, {"id": "ada"})["cookie"].encode()
    scope = {"type": "http", "method": "GET", "path": "/", "query_string": b"", "headers": []}
    assert await compat.get_actor(site, scope) is None
    assert await compat.get_actor(site, {**scope, "headers": [(b"cookie", cookie)]}) == {
        "id": "ada"
    }


@pytest.mark.parametrize(
    ("owner", "attribute", "apply_patch"),
    [
        (datasette.database, "sqlite_timelimit", compat.patch_query_time_limit.__wrapped__),
        (
            datasette.database.Database,
            "hidden_table_names",
            lambda: compat.patch_hidden_tables.__wrapped__(None),
        ),
    ],
)
def test_a_patch_is_skipped_if_its_target_is_missing(
    monkeypatch, caplog, owner, attribute, apply_patch
):
    monkeypatch.delattr(owner, attribute)
    apply_patch()
    assert not hasattr(owner, attribute)
    assert attribute in caplog.text


def test_the_time_limit_patch_forwards_an_unknown_signature(monkeypatch):
    monkeypatch.setattr(datasette.database, "sqlite_timelimit", lambda *args, **kw: (args, kw))
    compat.patch_query_time_limit.__wrapped__()
    assert datasette.database.sqlite_timelimit("conn", seconds=1) == (("conn",), {"seconds": 1})


async def test_the_hidden_tables_patch_falls_back_to_datasettes_list(monkeypatch):
    async def list_hidden_tables(db, *, prefix):
        return [f"{prefix}fts"]

    async def raise_error(db):
        raise AttributeError

    monkeypatch.setattr(datasette.database.Database, "hidden_table_names", list_hidden_tables)
    compat.patch_hidden_tables.__wrapped__(raise_error)
    assert await datasette.database.Database.hidden_table_names(None, prefix="t_") == ["t_fts"]


def test_core_pages_load_without_any_undocumented_import(shop_file):
    """Run in a subprocess in which each of compat's lazy imports raises ImportError."""
    script = """
import ast, asyncio, inspect, sys
from datasette.app import Datasette
from datasette_colorhist import compat

for node in ast.parse(inspect.getsource(compat)).body:
    if isinstance(node, ast.ImportFrom) and node.is_lazy:
        for alias in node.names:
            exec(f"lazy from datasette import removed_name as {alias.name}", vars(compat))

async def main():
    site = Datasette([sys.argv[1]])
    await site.invoke_startup()
    for path in ("/", "/shop", "/shop/photos", "/shop/photos/1", "/shop/photos.json"):
        response = await site.client.get(path)
        print(response.status_code, "photo 1" in response.text)

asyncio.run(main())
"""
    result = subprocess.run(
        [sys.executable, "-c", script, shop_file], capture_output=True, text=True, check=False
    )
    assert result.stdout.splitlines() == 2 * ["200 False"] + 3 * ["200 True"], result.stderr
    assert "removed_name" in result.stderr


async def test_tables_can_be_hidden(shop):
    assert "photos_colorhist" in await shop.get_database("shop").table_names()
    assert {"photos_colorhist", "photos_fts_data"} <= set(
        await shop.get_database("shop").hidden_table_names()
    )


def test_filters_become_conditions_with_named_parameters():
    filters = compat.Filters([("a__contains", "x")])
    assert filters.build_where_clauses("t") == (['"a" like :p0'], {"p0": "%x%"})
    assert ("gt", ">", False) in filters.lookups()


def test_the_filter_form_becomes_one_parameter():
    form = {"_filter_column": "a", "_filter_op": "gt", "_filter_value": "1"}
    assert dict(compat.filters_should_redirect(form)) == {**dict.fromkeys(form), "a__gt": "1"}


def test_small_helpers():
    odd = 'a "b" `c`'
    with closing(sqlite3.connect(":memory:")) as conn:
        assert conn.execute(f"select 1 as {compat.escape_sqlite(odd)}").description[0][0] == odd
    assert (compat.is_url("https://a/b"), compat.is_url("javascript:1")) == (True, False)
    assert compat.DatasetteError("no", status=418).status == 418
    assert compat.BadRequest.status == 400
    assert compat.sqlite3 is datasette.database.sqlite3


async def test_a_tables_configuration():
    site = serve(config={"databases": {"d": {"tables": {"t": {"label_column": "x"}}}}})
    assert (await compat.get_table_config(site, "d", "t"))["label_column"] == "x"
    assert compat.is_version_1(site) == datasette.version.__version__.startswith("1.")


@pytest.mark.parametrize(
    "call, words",
    [
        ("hist_from_colors('blu')", "'blu' is not a colour"),
        ("hist_from_colors('<b>')", "'<b>' is not a colour"),
        ("colorhist_like('t', 999)", "is not indexed"),
        ("hist_intersect(hist_from_colors('red'), 'red')", "but got text"),
        ("colorwise_votes(colorwise_from_sketch('1x1:red'), 7)", "but got a number"),
        ("hist_mean(x'00')", "did not write"),
    ],
)
async def test_the_query_page_says_why_a_function_failed(call, words):
    site = serve()
    answer = await get_with_redirects(site, "/_memory.json", sql=f"select {call}")
    assert answer.status_code == 400
    assert words in answer.json()["error"]
    page = await get_with_redirects(site, "/_memory", sql=f"select {call}")
    assert words in "".join(find_in_page(page, 'class="message-error">(.*?)<'))


async def test_one_querys_failure_is_not_blamed_on_the_next():
    db = serve(settings={"num_sql_threads": 1}).get_database("_memory")
    with pytest.raises(compat.sqlite3.OperationalError, match="not a colour"):
        await db.execute("select hist_from_colors('blu')")
    with pytest.raises(compat.sqlite3.OperationalError, match="no such column"):
        await db.execute("select colorhist_check('blu'), nope")


async def test_slow_functions_stop_at_the_time_limit(monkeypatch):
    clock, decode = [0.0], scalars.decode

    def slow(*arguments, **options):
        clock.append(clock[-1] + 0.3)
        return decode(*arguments, **options)

    monkeypatch.setattr(scalars, "decode", slow)
    monkeypatch.setattr("time.perf_counter", lambda: clock[-1])
    db = serve(settings={"num_sql_threads": 1}).get_database("_memory")
    sql = (
        "with n(i) as (select 1 union all select i + 1 from n limit :rows) "
        "select hist_from_image(iif(i, :image, null)) from n"
    )
    image = encode_pixels(create_solid_pixels((255, 0, 0)))
    with pytest.raises(QueryInterrupted):
        await db.execute(sql, {"image": image, "rows": 40})
    assert len(clock) - 1 == 4
    assert all(row[0] for row in await db.execute(sql, {"image": image, "rows": 3}))
