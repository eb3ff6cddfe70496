"""Whoever may not see a table learns nothing of it from the tables that we add."""

import os
import shutil
from contextlib import closing
from unittest.mock import patch

import pytest
from click.testing import CliRunner
from datasette import hookimpl
from sqlite_utils import Database
from support import commands
from support.commands import execute_script, ingest
from support.images import create_solid_pixels, encode_pixels
from support.serving import IS_1_0, get_with_redirects, register_plugin, serve

from datasette_colorhist import Collection
from datasette_colorhist.cli import colorhist
from datasette_colorhist.search import cache

OWNER = {"id": "owner"}
ONLY_OWNER = {"allow": OWNER}
SECRET = {"databases": {"data": {"tables": {"secret": ONLY_OWNER}}}}
SUFFIXES = ("_colorhist", *(f"_colorhist_{s}" for s in ("thumbs", "errors", "copies", "cache")))
SHARED = ("/data/colorhist_tables", "/data/sqlite_sequence")
# Datasette 0.65 denies sqlite_sequence to every actor.
VIEWABLE_SHARED = SHARED if IS_1_0 else SHARED[:1]

only_1_0 = pytest.mark.skipif(not IS_1_0, reason="Datasette 0.65 has no such rule")


@pytest.fixture(scope="module", autouse=True)
def every_table_has_a_cache():
    with patch.multiple(cache, MIN_TABLE_ROWS=1, MIN_NEW_ROWS=1):
        yield


def add_table(path, table):
    """With every side table, those of copies and the cache too."""
    commands.add_table(path, table)
    Collection(path, table).duplicates()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("side") / "data.db"
    add_table(path, "secret")
    add_table(path, "open")
    return path


@pytest.fixture
def data(original, tmp_path):
    return shutil.copy(original, tmp_path)


def list_side_table_paths(table, database="data"):
    base = f"/{database}/{table}"
    return [
        *(f"{base}{suffix}.json" for suffix in SUFFIXES),
        f"{base}_colorhist_thumbs",
        f"{base}_colorhist.csv",
        f"{base}_colorhist/1",
        f"{base}_colorhist/1.blob?_blob_column=lab",
        f"{base}_colorhist_thumbs/1.json",
        f"{base}_colorhist_thumbs/1.blob?_blob_column=thumbnail",
    ]


async def fetch_statuses(datasette, paths, actor=None):
    return {(await get_with_redirects(datasette, path, actor)).status_code for path in paths}


def create_deny_plugin(database, table):
    """Another plugin, which allows every table but one."""

    class Plugin:
        __name__ = "denying_plugin"

        @hookimpl(optionalhook=True, trylast=True)
        def permission_allowed(self, action, resource):
            return resource != (database, table) if action == "view-table" else None

        @hookimpl(optionalhook=True)
        def permission_resources_sql(self, action):
            from datasette.permissions import PermissionSQL

            sql = (
                "select database_name as parent, table_name as child, "
                f"(database_name, table_name) != ('{database}', '{table}') as allow, "
                "'test' as reason from catalog_tables"
            )
            return PermissionSQL(sql) if action == "view-table" else None

    return register_plugin(Plugin())


async def test_everything_is_visible_without_rules(data):
    assert await fetch_statuses(
        serve(data), [*list_side_table_paths("secret"), *VIEWABLE_SHARED]
    ) == {200}


@pytest.mark.parametrize(
    "config",
    [
        ONLY_OWNER,
        {"databases": {"data": ONLY_OWNER}},
        SECRET,
        {"databases": {"data": {"tables": {"SECRET": ONLY_OWNER}}}},
        pytest.param(
            {"databases": {"data": {"tables": {"secret": {"permissions": {"view-table": OWNER}}}}}},
            marks=only_1_0,
        ),
    ],
    ids=["instance", "database", "table", "other case", "permissions block"],
)
async def test_side_tables_are_denied_with_their_table(data, config):
    datasette = serve(data, config=config)
    paths = ["/data/secret", "/data/secret?_has_color=red", *list_side_table_paths("secret")]
    assert await fetch_statuses(datasette, [*paths, *SHARED]) == {403}
    assert await fetch_statuses(datasette, [*paths, *SHARED], {"id": "someone else"}) == {403}
    assert await fetch_statuses(datasette, [*paths, *VIEWABLE_SHARED], OWNER) == {200}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"crossdb": True},
        {"settings": {"num_sql_threads": 0}},
        {"settings": {"base_url": "/p/"}},
    ],
    ids=str,
)
@pytest.mark.parametrize("immutable", [False, True])
async def test_no_listing_names_a_hidden_table(data, options, immutable):
    files, immutables = ([], [data]) if immutable else ([data], [])
    # The SQL editor of 1.0 names every table to those who may use it.
    config = {**SECRET, "allow_sql": OWNER}
    datasette = serve(*files, immutables=immutables, config=config, **options)
    for path in ("/", "/.json", "/data", "/data.json", "/data/open", "/data/open_colorhist"):
        response = await get_with_redirects(datasette, path)
        assert response.status_code == 200
        assert "secret" not in response.text, path
    assert (
        "secret_colorhist_thumbs" in (await get_with_redirects(datasette, "/data.json", OWNER)).text
    )
    assert await fetch_statuses(datasette, ["/data/secret_colorhist.json", *SHARED]) == {403}


async def test_row_counts_leave_out_a_hidden_table(data, tmp_path):
    without = tmp_path / "without" / "data.db"
    without.parent.mkdir()
    add_table(without, "open")
    hidden = {name: {"allow": False} for name in ("colorhist_tables", "sqlite_sequence")}

    async def get_counts(datasette):
        index = (await get_with_redirects(datasette, "/.json")).json()
        if IS_1_0:
            return index["totals"], {item["name"]: item["count"] for item in index["items"]}
        return {name: n for name, n in index["data"].items() if name.endswith(("count", "sum"))}

    counts = await get_counts(serve(data, config=SECRET))
    if IS_1_0:
        assert counts[1] == {"open": 3}
    else:
        assert counts["table_rows_sum"] == 3 and counts["hidden_table_rows_sum"] >= 6
    config = {"databases": {"data": {"tables": hidden}}}
    assert counts == await get_counts(serve(without, config=config))


async def test_another_spelling_does_not_get_past(data):
    datasette = serve(data, config=SECRET)
    paths = ["/data/SECRET_COLORHIST.json", "/data/Secret_Colorhist_Thumbs/1.json"]
    paths += ["/data/COLORHIST_TABLES/secret.json", "/data/SQLITE_SEQUENCE/1.json"]
    assert await fetch_statuses(datasette, paths) <= {403, 404}


@pytest.mark.parametrize("level", ["instance", "database"])
async def test_an_open_table_in_a_denied_database_opens_only_its_own_side_tables(data, level):
    config = {"databases": {"data": {"tables": {"open": {"allow": True}}}}}
    (config if level == "instance" else config["databases"]["data"])["allow"] = False
    datasette = serve(data, config=config)
    assert await fetch_statuses(datasette, ["/data/open", *list_side_table_paths("open")]) == {200}
    assert await fetch_statuses(datasette, [*list_side_table_paths("secret"), *SHARED]) == {403}


async def test_a_deny_on_a_side_table_holds_and_an_allow_does_not_uncover(data):
    tables = {
        "open": {"allow": True},
        "open_colorhist_thumbs": {"allow": False},
        "secret": {"allow": False},
        "secret_colorhist": {"allow": True},
    }
    datasette = serve(data, config={"databases": {"data": {"tables": tables}}})
    denied = ["/data/open_colorhist_thumbs", "/data/secret_colorhist"]
    assert await fetch_statuses(datasette, denied) == {403}
    assert await fetch_statuses(datasette, ["/data/open_colorhist"]) == {200}


async def test_another_plugins_rule_is_inherited(data):
    with create_deny_plugin("data", "secret"):
        datasette = serve(data)
        await get_with_redirects(datasette, "/")
        assert await fetch_statuses(datasette, [*list_side_table_paths("secret"), *SHARED]) == {403}
        assert await fetch_statuses(datasette, list_side_table_paths("open")) == {200}


@only_1_0
async def test_a_restricted_token_needs_the_table_too(data):
    datasette = serve(data)

    def restricted(*tables):
        return {"id": "bot", "_r": {"r": {"data": {table: ["vt"] for table in tables}}}}

    path = ["/data/secret_colorhist.json"]
    assert await fetch_statuses(datasette, path, restricted("secret_colorhist")) == {403}
    assert await fetch_statuses(datasette, path, restricted("secret")) == {403}
    assert await fetch_statuses(datasette, path, restricted("secret", "secret_colorhist")) == {200}
    assert await fetch_statuses(datasette, SHARED, restricted("open", "colorhist_tables")) == {403}


@only_1_0
async def test_default_deny(data):
    datasette = serve(data, config=SECRET, default_deny=True)
    assert await fetch_statuses(datasette, list_side_table_paths("secret"), OWNER) == {200}
    assert await fetch_statuses(datasette, list_side_table_paths("open"), OWNER) == {403}


async def test_databases_that_share_a_table_name_keep_their_own_rules(data, tmp_path):
    datasette = serve(data, shutil.copy(data, tmp_path / "twin.db"), config=SECRET)
    assert await fetch_statuses(datasette, list_side_table_paths("secret")) == {403}
    paths = [*list_side_table_paths("secret", "twin"), "/twin/colorhist_tables"]
    assert await fetch_statuses(datasette, paths) == {200}


@pytest.mark.parametrize("journal", ["delete", "wal"])
async def test_a_table_indexed_while_serving_is_covered_at_once(tmp_path, journal):
    path = tmp_path / "data.db"
    execute_script(path, f"pragma journal_mode = {journal}; create table notes (text)")
    datasette = serve(path, config=SECRET)
    await get_with_redirects(datasette, "/data/notes")
    # Files that have long been still are the ones whose answers are kept.
    for file in tmp_path.iterdir():
        os.utime(file, (0, 0))
    await get_with_redirects(datasette, "/data/notes")
    await get_with_redirects(datasette, "/data/colorhist_tables")
    add_table(path, "secret")
    assert await fetch_statuses(datasette, [*list_side_table_paths("secret"), *SHARED]) == {403}


async def test_tables_that_only_look_like_ours_are_left_alone(tmp_path):
    names = [
        "secret_colorhist",
        "secret_colorhist_thumbs",
        "colorhist_tables",
        "colorhist_tables_dropped",
    ]
    with closing(Database(tmp_path / "data.db")) as db:
        for name in ("secret", *names):
            db[name].insert({"id": 1, "thumbnail": b"mine"}, pk="id", not_null=["thumbnail"])
    datasette = serve(tmp_path / "data.db", config=SECRET)
    assert await fetch_statuses(
        datasette, ["/", "/data", *(f"/data/{name}" for name in names)]
    ) == {200}
    assert await fetch_statuses(datasette, [f"/data/{name}/1.json" for name in names]) == {200}


async def test_the_side_tables_of_a_renamed_table_are_hidden(data):
    execute_script(data, "alter table open rename to moved")
    datasette = serve(data)
    assert await fetch_statuses(datasette, [*list_side_table_paths("open"), *SHARED]) == {403}
    assert await fetch_statuses(datasette, ["/data/moved", "/data/secret_colorhist"]) == {200}


async def test_an_index_of_a_side_table_inherits_in_turn(data):
    ingest(data, "--table", "secret_colorhist_thumbs", "--blob-column", "thumbnail")
    Collection(data, "secret_colorhist_thumbs").duplicates()
    datasette = serve(data, config=SECRET)
    paths = list_side_table_paths("secret_colorhist_thumbs")
    assert await fetch_statuses(datasette, paths) == {403}
    assert await fetch_statuses(datasette, paths, OWNER) == {200}


async def test_statistics_do_not_name_a_hidden_table(data):
    execute_script(data, "analyze")
    datasette = serve(data, config=SECRET)
    assert await fetch_statuses(datasette, ["/data/sqlite_stat1.json"]) == {403}
    # Datasette denies this table to every actor.
    assert await fetch_statuses(datasette, ["/data/sqlite_stat1.json"], OWNER) == {403}


async def test_a_table_stays_private_after_its_index_is_dropped(tmp_path):
    path = tmp_path / "data.db"
    (tmp_path / "red.png").write_bytes(encode_pixels(create_solid_pixels((200, 20, 20))))
    ingest(path, tmp_path / "red.png", "--table", "secret")
    assert CliRunner().invoke(colorhist, ["drop", str(path), "--table", "secret"]).exit_code == 0
    datasette = serve(path, config=SECRET)
    assert await fetch_statuses(datasette, ["/data/sqlite_sequence.json"]) == {403}
    assert "/-/colorhist" not in (await get_with_redirects(datasette, "/data/secret", OWNER)).text


@pytest.mark.parametrize(
    "script",
    [
        "drop table colorhist_tables",
        "alter table colorhist_tables rename to old",
        "delete from colorhist_tables where name = 'secret'",
        "update colorhist_tables set name = 'other' where name = 'secret'",
        "update colorhist_tables set name = null where name = 'secret'",
        "delete from colorhist_tables; alter table secret rename to moved",
        "drop table colorhist_tables; drop table secret_colorhist; "
        "create table secret_colorhist (note)",
    ],
)
async def test_privacy_does_not_depend_on_the_registry(data, script):
    execute_script(data, script)
    datasette = serve(data, config=SECRET)
    assert await fetch_statuses(datasette, list_side_table_paths("secret")) == {403}
    assert await fetch_statuses(
        datasette, ["/", "/data", "/data/open", "/data/open_colorhist"]
    ) == {200}


@pytest.mark.parametrize("suffix", SUFFIXES)
async def test_a_renamed_side_table_is_hidden(data, suffix):
    execute_script(data, f"alter table secret{suffix} rename to moved")
    datasette = serve(data, config=SECRET)
    assert await fetch_statuses(datasette, ["/data/moved.json", "/data/moved/1.json"]) == {403}
    assert await fetch_statuses(datasette, list_side_table_paths("open")) == {200}


async def test_rebuilt_side_tables_stay_private_without_the_registry(data):
    with closing(Database(data)) as db:
        for suffix in SUFFIXES:
            db[f"secret{suffix}"].transform()
        db["colorhist_tables"].drop()
    assert await fetch_statuses(serve(data, config=SECRET), list_side_table_paths("secret")) == {
        403
    }
