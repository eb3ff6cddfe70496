"""Corrected tags, `--color-column` and `--color-book` last, and count in every search."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from support.commands import Db, encode_color_image, write_file
from support.image_site import serve_image_site
from support.images import ROOT, encode_pixels, generate_patchwork
from support.serving import get_json_keys, serve

from datasette_colorhist import Collection, ColorhistError
from datasette_colorhist.descriptors.labels import parse_label
from datasette_colorhist.search import scorers
from datasette_colorhist.store.books import write_book

COLORS = {1: "#808080", 2: "#d01818", 3: "#ffa0c8", 4: "#1850e0", 5: "#20a030", 6: "#101010"}
PAGE = "/data/t/-/colorhist"


@pytest.fixture(scope="module")
def indexed_file(tmp_path_factory):
    db = Db(tmp_path_factory.mktemp("corrections") / "data.db")
    rows = [(key, "shirt", None, encode_color_image(color)) for key, color in COLORS.items()]
    db.create_table("(id integer primary key, name text, colour, image blob)", *rows)
    db.ingest("--table", "t")
    return db.path


@pytest.fixture
def shop(indexed_file, tmp_path):
    return Db(shutil.copy(indexed_file, tmp_path / "data.db"))


def correct_tags(db, key, main_color, color_name):
    sql = "update t_colorhist set main_color = ?, color_name = ? where id = ?"
    db.execute_sql(sql, main_color, color_name, key)


def read_tags(db, key):
    return db.execute_sql("select main_color, color_name from t_colorhist where id = ?", key)[0]


def apply_labels(db, labels):
    for key, label in labels.items():
        db.execute_sql("update t set colour = ? where id = ?", label, key)
    db.ingest("--table", "t", "--color-column", "colour")


def import_book(db, colors):
    with closing(sqlite3.connect(db.path)) as conn:
        write_book(conn, "Paints", colors)


def search_keys(db, table="t", **options):
    return [hit.key for hit in Collection(db.path, table).search(**options)]


def filter_keys(db, **options):
    return sorted(search_keys(db, **options))


def test_a_correction_lasts_until_the_content_changes(shop):
    correct_tags(shop, 1, "blue", "Midnight")
    shop.execute_sql("update t_colorhist set hue = 222 where id = 1")
    import_book(shop, {"Ash": "#808080"})
    for options in (
        ["--thumbnail-size", 20, "--grid", "4x4", "--hist", "lch"],
        ["--recompute", "--color-book", "paints"],
    ):
        assert "6 indexed" in shop.ingest(*options)
        assert read_tags(shop, 1) == ("blue", "Midnight")
        assert shop.execute_sql("select hue from t_colorhist where id = 1") == [(222,)]
        assert filter_keys(shop, has_color="blue") == [1, 4]
    shop.execute_sql("update t set image = ? where id = 1", encode_color_image("#858585"))
    shop.ingest()
    assert read_tags(shop, 1) == ("gray", "Ash")


def test_a_correction_survives_a_new_path_and_a_missing_file(tmp_path):
    db = Db(tmp_path / "data.db")
    for name, color in {"a": "gray", "b": "gray", "c": "red"}.items():
        write_file(tmp_path, f"photos/{name}.bmp", color)
    db.create_table("(id integer primary key, path text)", (1, "a.bmp"), (2, "c.bmp"))
    db.ingest("--table", "t", "--path-column", "path", "--root", tmp_path / "photos")
    correct_tags(db, 1, "blue", "navy")
    for path in ("typo.bmp", "b.bmp"):
        db.execute_sql("update t set path = ? where id = 1", path)
        db.ingest()
    (tmp_path / "photos/b.bmp").unlink()
    db.ingest()
    assert filter_keys(db, has_color="blue") == []
    write_file(tmp_path, "photos/b.bmp", "gray")
    db.ingest()
    assert filter_keys(db, has_color="blue") == [1]


@pytest.mark.parametrize("constraint", ["primary key", ""])
def test_a_correction_survives_a_new_url_and_a_failed_request(tmp_path, constraint):
    db = Db(tmp_path / "data.db")
    with serve_image_site() as site:
        paths = ["/a?v=1", "/a?v=2", "/missing", "/a?v=3"]
        response = 200, {}, encode_color_image("gray")
        site.answers = {path: [response] for path in paths if path != "/missing"}
        urls = [site.url + path for path in paths]
        db.create_table(f"(id integer {constraint}, url text)", (1, urls[0]))
        db.ingest("--table", "t", "--url-column", "url", "--allow-host", "127.0.0.1")
        db.execute_sql("update t_colorhist set main_color = 'blue', color_name = 'navy'")
        for url in urls[1:]:
            db.execute_sql("update t set url = ?", url)
            db.ingest("--limit", 0)
            db.ingest(code=int(url == urls[2]))
    assert db.execute_sql("select main_color, color_name from t_colorhist") == [("blue", "navy")]
    assert db.execute_sql("select * from t_colorhist_pending") == []


def test_a_correction_survives_an_empty_cell_but_not_a_deleted_row(shop):
    for key in 1, 2:
        correct_tags(shop, key, "blue", "navy")
    shop.execute_sql("update t set image = null where id <= 2")
    shop.ingest()
    shop.execute_sql("delete from t where id = 2")
    shop.ingest()
    for key in 1, 2:
        image = encode_color_image(COLORS[key])
        shop.execute_sql("replace into t (id, image) values (?, ?)", key, image)
    shop.ingest()
    assert (read_tags(shop, 1), read_tags(shop, 2)) == (("blue", "navy"), ("red", "red"))


def test_a_correction_decides_words_but_not_shades(shop):
    shade_keys = search_keys(shop, color="#808080")
    correct_tags(shop, 1, "blue", "navy")
    assert filter_keys(shop, has_color="blue") == filter_keys(shop, main_color="blue") == [1, 4]
    assert filter_keys(shop, has_color="gray") == []
    assert filter_keys(shop, has_color="not blue") == [2, 3, 5, 6]
    assert filter_keys(shop, color="blue", within=5) == [1, 4]
    assert search_keys(shop, color="navy")[0] == search_keys(shop, text="navy shirts")[0] == 1
    assert search_keys(shop, color="gray", min_score=0.3) == []
    assert 1 in search_keys(shop, color="not gray", min_score=0.9)
    assert search_keys(shop, color="#808080") == shade_keys
    assert filter_keys(shop, has_color="#808080") == [1]


@pytest.mark.parametrize("assignment", ["main_color = 'Blue '", "color_name = 'navy'"])
def test_one_corrected_tag_is_enough_and_null_undoes_it(shop, assignment):
    shop.execute_sql(f"update t_colorhist set {assignment} where id = 1")
    assert filter_keys(shop, has_color="blue") == filter_keys(shop, main_color="blue") == [1, 4]
    assert filter_keys(shop, main_color="gray") == []
    correct_tags(shop, 1, None, None)
    assert filter_keys(shop, has_color="gray") == filter_keys(shop, main_color="gray") == [1]
    shop.ingest()
    assert read_tags(shop, 1) == ("gray", "gray")


def test_a_correction_leaves_the_other_indexes_valid(shop):
    lineage = shop.execute_sql("select lineage from colorhist_tables")
    correct_tags(shop, 1, "blue", "navy")
    assert shop.execute_sql("select lineage from colorhist_tables") == lineage


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Navy Blue", ["blue"]),
        ("Midnight", ["blue"]),
        ("HEATHER GREY", ["gray"]),
        ("Ivory", ["white"]),
        ("Off-White", ["white"]),
        ("Black Leather", ["black"]),
        ("Black / White", ["black", "white"]),
        ("black-white", ["black", "white"]),
        ("Red & Navy stripe", ["red", "blue"]),
        ("Multi", []),
    ],
)
def test_labels_are_read_as_shops_write_them(text, expected):
    assert [color.basic for color in parse_label(text).colors] == expected


def test_labels_win_where_they_are_not_empty(shop):
    apply_labels(shop, {1: " navy  BLUE ", 2: "Multi", 3: "Black/White", 4: " ", 5: "Zanzibar"})
    apply_labels(shop, {6: 205})
    assert read_tags(shop, 6) == ("black", "205")
    assert [read_tags(shop, key) for key in range(1, 6)] == [
        ("blue", "navy BLUE"),
        ("multicolor", "Multi"),
        ("black", "Black/White"),
        ("blue", "blue"),
        ("green", "Zanzibar"),
    ]
    for name, expected in {"Navy Blue": [1], "navy": [1], "multi": [2], "zanzibar": [5]}.items():
        assert filter_keys(shop, main_color=name) == expected
    for word, expected in {"white": [3], "pink": [], "red": [2], "green": [5]}.items():
        assert filter_keys(shop, has_color=word) == expected
    assert search_keys(shop, color="multicolour")[0] == 2
    shop.execute_sql("update t set colour = 'Yellow' where id = 1")
    assert "0 indexed" in shop.ingest()
    assert filter_keys(shop, has_color="yellow") == [1]
    shop.ingest("--color-column", "")
    assert read_tags(shop, 1) == ("gray", "gray")


def test_the_later_of_a_label_and_a_correction_wins(shop):
    correct_tags(shop, 1, "blue", "navy")
    apply_labels(shop, {1: "Green", 2: "Green"})
    correct_tags(shop, 2, "brown", "tan")
    shop.execute_sql("update t set colour = 'GREEN' where id = 2")
    shop.ingest("--recompute")
    assert (read_tags(shop, 1), read_tags(shop, 2)) == (("green", "green"), ("brown", "tan"))
    apply_labels(shop, {1: None})
    assert read_tags(shop, 1) == ("blue", "navy")
    assert filter_keys(shop, has_color="navy")[0] == 1


def test_disagreement_lists_wrong_labels_first(shop):
    with pytest.raises(ColorhistError, match="no row has a label"):
        search_keys(shop, order="disagreement")
    apply_labels(shop, {2: "Red", 4: "Blue", 5: "Pink"})
    keys = search_keys(shop, order="disagreement")
    assert (keys[0], sorted(keys[1:3])) == (5, [2, 4])


def test_a_book_names_rows_and_follows_an_import(shop):
    assert "no colour book" in shop.ingest("--color-book", "paints", code=1)
    assert "no column 'hue'" in shop.ingest("--color-column", "hue", code=1)
    import_book(shop, {"Brick": "#c02020", "Ash": "#909090", "Soot": "#000000"})
    assert "0 indexed" in shop.ingest("--color-book", "paints")
    assert read_tags(shop, 2) == ("red", "Brick")
    assert filter_keys(shop, main_color="brick") == filter_keys(shop, has_color="red") == [2]
    import_book(shop, {"Cherry": "#d01820", "Ash": "#909090"})
    shop.ingest()
    assert read_tags(shop, 2) == ("red", "Cherry")
    shop.ingest("--color-book", "")
    assert read_tags(shop, 2) == ("red", "red")


def test_pruning_keeps_the_true_top_rows(tmp_path, monkeypatch):
    db, generator = Db(tmp_path / "data.db"), np.random.default_rng(0)
    labels = [None, None, "Navy", "Red", "Black/White", "Multi", "Teal"]
    rows = [(i, labels[i % 7], encode_pixels(generate_patchwork(generator))) for i in range(140)]
    db.create_table("(id integer primary key, colour, image blob)", *rows)
    db.ingest("--table", "t", "--color-column", "colour", "--thumbnail-size", 0)
    collection = Collection(db.path)
    for text in ("blue", "red, white", "navy or teal, not red", "red 20%, #336699 10%", "not blue"):
        # With this many results, every row is scored.
        expected = [(hit.key, hit.score) for hit in collection.search(color=text, k=140)]
        assert [(hit.key, hit.score) for hit in collection.search(color=text, k=3)] == expected[:3]
    expected = search_keys(db, color="navy 70%, #336699 30%", k=140)[0]
    monkeypatch.setattr(scorers, "MAX_FULL_SCAN_ROWS", 1)
    assert search_keys(db, color="navy 70%, #336699 30%", k=1) == [expected]


async def test_a_running_server_follows_corrections(shop):
    client = serve(shop.path).client

    async def fetch_keys(query):
        keys = sorted(get_json_keys(await client.get(f"{PAGE}.json?{query}")))
        rows = (await client.get(f"/data/t.json?_shape=array&_col=name&{query}")).json()
        assert [row["id"] for row in rows] == keys
        return keys

    assert await fetch_keys("_has_color=blue") == [4]
    assert await fetch_keys("_main_color=red&_main_color=pink") == [2, 3]
    assert await fetch_keys("_main_color=red+or+pink") == [2, 3]
    correct_tags(shop, 1, "blue", "Midnight")
    correct_tags(shop, 6, "blue", " midnight")
    correct_tags(shop, 5, "<b>Zest", "<b>Zest")
    assert await fetch_keys("_has_color=blue") == [1, 4, 6]
    assert await fetch_keys("_main_color=MIDNIGHT") == [1, 6]
    facets = (await client.get(f"{PAGE}.json?_facet_color=color_name")).json()["facets"]
    assert facets["color_name"][0] == {"value": "Midnight", "count": 2}
    assert "_color_name=Midnight" in (await client.get("/data/t?_facet_color=color_name")).text
    page = (await client.get(f"{PAGE}?_main_color=blue")).text
    assert "_main_color=blue&amp;_main_color=red" in page
    assert '?_main_color=Midnight"' in page
    assert "_order=disagreement" in page
    assert "<b>Zest" not in page
    assert "Labelled Midnight" in (await client.get(f"{PAGE}?_order=disagreement")).text
    assert "Its label decided" in (await client.get(f"{PAGE}/why/1?_color=blue")).text
    assert "Its label decided" not in (await client.get(f"{PAGE}/why/1?_color=1850e0")).text


@pytest.mark.parametrize("version", [1, 2])
def test_migration_tells_corrections_from_old_verdicts(version, tmp_path):
    db = Db(shutil.copy(ROOT / f"tests/fixtures/format-{version}.db", tmp_path / "old.db"))
    db.execute_sql("update images_colorhist set main_color = 'purple' where id = 3")
    # Format 2 kept the directory in a settings file, which is missing, as are the images.
    db.ingest("--table", "images", code=version - 1)
    assert db.execute_sql("select id from images_colorhist where main_color = 'purple'") == [(3,)]
    assert search_keys(db, "images", has_color="purple") == [3]
    db.execute_sql("update images_colorhist set main_color = null, color_name = null where id = 3")
    with pytest.raises(ColorhistError, match="no row has a label"):
        search_keys(db, "images", order="disagreement")
    db.execute_sql("update scans_colorhist set main_color = 'pink' where _serial % 2")
    assert "4 indexed" in db.ingest("--table", "scans", "--recompute")
    assert len(search_keys(db, "scans", main_color="pink")) == 2


def test_text_finds_the_words_of_a_corrected_name(shop):
    correct_tags(shop, 1, "blue", "Fjord Café")
    for text in "fjord", "FJORD cafe", '"fjord café"', "fjord shirts":
        assert search_keys(shop, text=text) == [1]
    assert search_keys(shop, text="fjor") == search_keys(shop, text='"blue"') == []
