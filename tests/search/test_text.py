"""The query `text` without a model: colours rank, and the other words select."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from sqlite_utils import Database
from support.commands import COLORS, Db, encode_color_image, execute_script, write_file
from support.serving import get, get_json_keys, serve
from support.sql import query_scalar

from datasette_colorhist import Collection, ColorhistError

ITEMS = [
    ("Summer dress", "red"),
    ("Two DRESSES, with a scarf", "blue"),
    ("Rose", "red"),
    ("Roses in a vase", "blue"),
    ("Still life with an orange", "green"),
    ("Café table", "green"),
    ("Men's T-shirt, 100% cotton", "blue"),
    ("Berries and leaves", "red"),
    ("Toy car", "green"),
    ("Белый дождь", "red"),
    ("İznik tile", "blue"),
    ("साड़ी", "green"),
]
EXPECTED_KEYS = {
    "red dress": [1, 2],
    "blue dresses": [2, 1],
    "a dress in #1432d2": [2, 1],
    "red rose": [3, 4],
    "rose in blue": [4, 3],
    '"orange" still life': [5],
    "dress with scarves": [2],
    "car": [9],
    "cafe": [6],
    "ДОЖДЬ": [10],
    "белый": [10],
    "İznik": [11],
    "साड़ी": [12],
    "t-shirts": [7],
    '"men\'s t-shirt"': [7],
    "man": [7],
    "berry with leaves": [8],
    "vase or table": [4, 6],
    '"still life"': [5],
    '"life still"': [],
    "dress vase": [],
    # Words of FTS5's query language, and LIKE's wildcards.
    "dress NEAR scarf": [],
    "dre*": [],
    "d_ess": [],
    "title:dress": [],
    "^dress-": [1, 2],
    "100%": [7],
    "x');--": [],
    "_'s\"": [7],
}


def create_items(path):
    with closing(Database(path)) as db:
        db["items"].insert_all(
            (
                {"id": key, "title": title, "image": encode_color_image(COLORS[color])}
                for key, (title, color) in enumerate(ITEMS, 1)
            ),
            pk="id",
        )
    Collection(path, "items").ingest(workers=1, silent=True)
    return Collection(path)


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    return create_items(tmp_path_factory.mktemp("text") / "items.db")


def search_keys(collection, text, **options):
    return [hit.key for hit in collection.search(text=text, **options)]


def create_full_text_index(collection, definition):
    execute_script(
        collection.database,
        f"create virtual table fts using {definition}; insert into fts(fts) values ('rebuild')",
    )


@pytest.fixture
def items_copy(items, tmp_path):
    return Collection(shutil.copy(items.database, tmp_path))


@pytest.mark.parametrize(
    "definition",
    [
        None,
        'fts5(title, content="items")',
        'fts5(title, content="items", detail=none)',
        'fts5(title, content="items", tokenize=trigram)',
        'fts4(title, content="items", tokenize=unicode61)',
        'fts4(title, content="items")',
    ],
)
def test_words_select_and_colours_rank(items_copy, definition):
    if definition:
        create_full_text_index(items_copy, definition)
    assert {text: search_keys(items_copy, text) for text in EXPECTED_KEYS} == EXPECTED_KEYS


@pytest.mark.parametrize("content", ["items", "[items]", "'ITEMS', content_rowid='id'"])
def test_a_full_text_index_is_used_while_it_has_the_last_row(items_copy, content):
    create_full_text_index(items_copy, f"fts5(title, content={content}, tokenize='porter')")
    # Only the index stems words.
    assert search_keys(items_copy, "dressing") == [1, 2]
    execute_script(
        items_copy.database, "insert into items select 99, 'Dress', image from items limit 1"
    )
    items_copy.ingest(workers=1, silent=True)
    assert sorted(search_keys(items_copy, "dress")) == [1, 2, 99]


@pytest.mark.parametrize("key_type", ["integer", "text primary key"])
def test_a_parent_is_read_once_even_if_its_key_has_no_usable_index(items_copy, key_type):
    with closing(sqlite3.connect(items_copy.database)) as conn:
        conn.executescript(
            f"create table makers (code {key_type}, name); "
            "alter table items add maker integer references makers (code); "
            "update items set maker = 10000 - id; "
            "with n(i) as (select 1 union all select i + 1 from n where i < 10000) "
            "insert into makers select i, iif(i = 9998, 'Vermeer', 'Anon') from n"
        )
        statements = []
        conn.set_trace_callback(statements.append)
        assert search_keys(Collection(conn), "vermeer") == [2]
        [sql] = (s for s in statements if '"makers" p' in s.replace("`", '"') and "char(10)" in s)
        plan = [row[3] for row in conn.execute(f"explain query plan {sql}")]
    assert any("AUTOMATIC" in step for step in plan)
    assert not any("CORRELATED" in step for step in plan)


def test_scores_are_those_of_the_colour(items):
    scores = {hit.key: hit.score for hit in items.search(color="red")}
    hits = items.search(text="red dress")
    assert [hit.score for hit in hits] == [scores[1], scores[2]]
    assert hits.json["query"] == {"color": "red", "terms": ["dress"]}
    assert items.search(text="red") == items.search(color="red")
    assert [hit.score for hit in items.search(text="dress")] == [None, None]


def test_text_combines_with_options(items):
    assert search_keys(items, "red dress", where="id > 1") == [2]
    assert search_keys(items, "dress", has_color="blue") == [2]
    assert search_keys(items, "dress in #c81414", within=5) == [1]
    assert search_keys(items, "blue dress", method="euclid") == [2, 1]
    with pytest.raises(ColorhistError, match=r"\[semantic\].*colorhist embed"):
        items.search(text="dress", method="semantic")
    with pytest.raises(ColorhistError, match="not a colour"):
        items.search(color="red dress")


def test_words_that_match_nothing_say_so(items):
    misspelt = items.search(text="turqoise dress").json
    assert (misspelt["results"], misspelt["suggestion"]) == ([], "turquoise dress")
    assert "No row has the word 'turqoise'" in misspelt["notices"][0]
    assert "all of the words" in items.search(text="dress vase").json["notices"][0]
    assert "notices" not in items.search(text="red dress").json


def test_paths_are_text(tmp_path):
    write_file(tmp_path / "photos", "holiday/beach_01.bmp", COLORS["red"])
    for level, name in enumerate(["beaches/2.bmp", "beachball.bmp"]):
        write_file(tmp_path / "photos", name, (level, 0, 200))
    db = Db(tmp_path / "photos.db")
    db.ingest(tmp_path / "photos")
    hits = Collection(db.path).search(text="red beach")
    assert [hit.row["name"] for hit in hits] == ["beach_01.bmp", "2.bmp"]


def test_an_edit_counts_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("datasette_colorhist.store.changes.MIN_FILE_AGE_SECONDS", -1)
    items = create_items(tmp_path / "items.db")
    assert search_keys(items, "car") == [9]
    execute_script(items.database, "update items set title = 'Cars' where id = 1")
    assert search_keys(items, "car") == [1, 9]
    with closing(sqlite3.connect(items.database)) as conn:
        conn.execute("update items set title = 'Van' where id = 9")
        assert search_keys(Collection(conn), "car") == [1]
        assert search_keys(items, "car") == [1, 9]


@pytest.mark.parametrize("has_fts", [False, True])
async def test_a_parents_words_are_as_private_as_the_parent(tmp_path, has_fts):
    items = create_items(tmp_path / "items.db")
    with closing(Database(items.database)) as db:
        db["makers"].insert({"code": "m", "name": "Vermeer"}, pk="code")
        db.executescript(
            "alter table items add maker references makers; "
            "update items set maker = 'm' where id < 4"
        )
        if has_fts:
            db["makers"].enable_fts(["name"])
        hits_json = query_scalar(db, "colorhist_search_text('items', 'blue vermeer dress')")
    assert [hit["key"] for hit in json.loads(hits_json)] == [2, 1]
    url = "/items/items/-/colorhist.json?_text=blue+vermeer+dress&_facet_color=main_color"
    response = await get(serve(items.database), url)
    assert (get_json_keys(response), response.json()["count"]) == ([2, 1], 2)
    config = {"databases": {"items": {"tables": {"makers": {"allow": False}}}}}
    assert get_json_keys(await get(serve(items.database, config=config), url)) == []
