"""Imported colour books in the command, Python, SQL and the web pages."""

import json
import shutil

import pytest
from coloraide import Color
from sqlite_utils import Database
from support.commands import Db, add_table
from support.serving import get_json_keys, get_with_redirects, serve

from datasette_colorhist import Collection

RED, GREEN, BLUE = "#c81414", "#1ea032", "#1432d2"


def import_book(path, colors, code=0):
    file = path.with_name("paints.csv")
    file.write_text("name,color\n" + "".join(f"{name},{color}\n" for name, color in colors.items()))
    return Db(path).run_command("import-colors", [file], code)


def read_rows(path):
    return Db(path).execute_sql("select * from colorhist_colors")


def query_scalar(db, sql, *parameters):
    return db.execute(f"select {sql}", parameters).fetchone()[0]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("books") / "shop.db"
    add_table(path, "t")
    import_book(path, {"Hague Blue": BLUE, "Forest": RED})
    return path


@pytest.fixture
def path(original, tmp_path):
    return shutil.copy(original, tmp_path / "shop.db")


def test_import_replaces_a_book_only_if_every_row_is_valid(path):
    rows = read_rows(path)
    assert "line 3" in import_book(path, {"Leaf": GREEN, "Sea": "#12"}, code=1)
    assert read_rows(path) == rows
    assert "paints Red" in import_book(path, {"Leaf": GREEN, "Red": RED})
    Db(path).drop("t")
    assert read_rows(path) == [("paints", "Leaf", GREEN), ("paints", "Red", RED)]


def test_python(path):
    things = Collection(path)
    assert things.search(color="hague blue")[0].key == 3
    hits = things.search(text='"green" hague blue')
    assert [hit.key for hit in hits] == [2]
    assert hits.json["query"] == {"color": "Hague Blue", "terms": ["green"]}
    assert things.search(sketch="1x1:Hague Blue")[0].key == 3
    assert [hit.key for hit in things.search(has_color="forest")] == [1]


@pytest.mark.parametrize(
    "call",
    [
        "palette_match(swatches, ?)",
        "hist_match(hsv, ?)",
        "hist_from_colors(?)",
        "layout_similarity('1x1:' || ?, layout)",
        "colorwise_from_sketch('1x1:' || ?)",
        "color_name(?)",
        "colorhist_check(?)",
        "colorhist_search('t', ?)",
        "colorhist_search_text('t', ?)",
        "colorhist_has_color('t', ?)",
        "colorhist_like('t', 1, 3, json_object('has_color', ?))",
        "delta_e('#123456', ?)",
    ],
)
def test_sql_follows_changes_to_a_book(path, call):
    sql = f"{call} from t_colorhist where id = 3"
    with Database(path) as db:
        assert query_scalar(db, sql, "Hague Blue") == query_scalar(db, sql, BLUE)
        import_book(path, {"Hague Blue": GREEN})
        assert query_scalar(db, sql, "Hague Blue") == query_scalar(db, sql, GREEN)
        db.execute("update colorhist_colors set color = ?", [RED])
        assert query_scalar(db, sql, "Hague Blue") == query_scalar(db, sql, RED)


@pytest.mark.parametrize("function", ["lab", "lab-d65"])
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    # From the test data of Sharma, Wu and Dalal (2005). The first pair is outside sRGB.
    [
        ("50 2.6772 -79.7751", "50 0 -82.7485", 2.0425),
        ("50 2.5 0", "73 25 -18", 27.1492),
        ("60.2574 -34.0099 36.2677", "60.4626 -34.1751 39.4387", 1.2644),
    ],
)
def test_delta_e_of_lab_values(db, function, first, second, expected):
    colors = f"{function}({first})", f"{function}({second})"
    assert query_scalar(db, "delta_e(?, ?)", *colors) == expected


@pytest.mark.parametrize("color", ["#c0392b", "rgb(1 2 3)", "oklch(0.7 0.35 150)", "lab(50 90 90)"])
def test_delta_e_and_the_nearest_colour_agree_with_coloraide(db, tmp_path, color):
    chips = {f"C{n}": f"#{n * 0x0A3D71 % 0x1000000:06x}" for n in range(60)}
    chips["Neon"] = "lab(68 -120 60)"
    file = tmp_path / "chips.csv"
    file.write_text("".join(f"{name},{value}\n" for name, value in chips.items()))
    assert Collection(db).import_colors(file).count == len(chips)
    differences = {name: Color(color).delta_e(c, method="2000") for name, c in chips.items()}
    name = min(differences, key=differences.get)
    expected = pytest.approx(differences[name], abs=0.02)
    nearest = json.loads(query_scalar(db, "colorhist_nearest_color('Chips', ?)", color))
    assert nearest == {"name": name, "color": chips[name], "delta_e": expected}
    assert query_scalar(db, "delta_e(?, ?)", name, color) == expected


async def get_matches(datasette, database, text, actor=None):
    """Return the keys that have the colour `text`, which the search and the table page agree on."""
    params = {"actor": actor, "_has_color": text}
    keys = get_json_keys(
        await get_with_redirects(datasette, f"/{database}/t/-/colorhist.json", **params)
    )
    table = await get_with_redirects(datasette, f"/{database}/t.json", _shape="array", **params)
    assert [row["id"] for row in table.json()] == keys
    return keys


@pytest.mark.asyncio
async def test_a_server_keeps_databases_apart_and_sees_an_import(path):
    other = shutil.copy(path, path.with_name("other.db"))
    import_book(other, {"Hague Blue": GREEN})
    datasette = serve(path, other)
    assert await get_matches(datasette, "shop", "Hague Blue") == [3]
    assert await get_matches(datasette, "other", "Hague Blue") == [2]
    import_book(path, {"Hague Blue": RED})
    assert await get_matches(datasette, "shop", "Hague Blue") == [1]
    search = await get_with_redirects(datasette, "/shop/t/-/colorhist.json", _color="Hague Blue")
    assert get_json_keys(search)[0] == 1


@pytest.mark.asyncio
async def test_only_an_actor_who_may_view_the_table_gets_its_names(path):
    tables = {"colorhist_colors": {"allow": {"id": "staff"}}}
    datasette = serve(path, config={"databases": {"shop": {"tables": tables}}})
    staff = {"id": "staff"}
    assert await get_matches(datasette, "shop", "forest", staff) == [1]
    assert 1 not in await get_matches(datasette, "shop", "forest")
    for url, name in [("/shop/t/-/colorhist", "_color"), ("/shop/t", "_has_color")]:
        for actor in (staff, None):
            response = await get_with_redirects(datasette, url, actor, **{name: "hague"})
            assert ("Hague Blue" in response.text) == bool(actor)
    for actor in (staff, None):
        page = await get_with_redirects(datasette, "/shop/t/-/colorhist", actor)
        assert ('<option value="Hague Blue">' in page.text) == bool(actor)
