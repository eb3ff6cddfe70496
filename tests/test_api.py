"""The Python interface."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from sqlite_utils import Database
from support.images import create_solid_pixels, encode_pixels

from datasette_colorhist import Collection, ColorhistError, describe

COLORS = {"red": (200, 20, 20), "green": (30, 160, 50), "<blue>": (20, 50, 210)}
RED = create_solid_pixels(COLORS["red"])


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "photos").mkdir()
    for name, rgb in COLORS.items():
        (tmp_path / "photos" / f"{name}.png").write_bytes(encode_pixels(create_solid_pixels(rgb)))
    return tmp_path / "photos"


@pytest.fixture
def photos(directory):
    collection = Collection(directory.parent / "photos.db", "images")
    assert collection.ingest(directory, workers=1).indexed == 3
    return collection


def test_a_hit(photos):
    [hit] = photos.search(color="c81414", k=1)
    assert (hit.rank, hit.key, hit.score) == (1, hit.row["id"], pytest.approx(1))
    assert (hit.row["name"], hit.source) == ("red.png", "red.png")
    assert hit.palette == [{"hex": "#c81414", "share": 1, "name": "red"}]
    assert [other.source for other in photos.search(like=hit.key)].count("red.png") == 0


def test_where_takes_parameters(photos):
    hits = photos.search(color="red", where="name = :name", parameters={"name": "green.png"})
    assert [hit.source for hit in hits] == ["green.png"]


def test_every_kind_of_image(photos, directory):
    path = directory / "red.png"
    for image in (path, str(path), path.read_bytes(), Image.open(path), RED, RED / 255):
        [hit] = photos.search(image, k=1, method="intersect")
        assert (hit.source, hit.score) == ("red.png", 1)
        assert describe(image).main_color == "red"
        assert describe(image).palette == hit.palette


@pytest.mark.parametrize("wrap", [lambda conn: conn, Database])
def test_a_connection_is_used_and_left_open(directory, wrap):
    with closing(sqlite3.connect(":memory:")) as conn:
        conn.row_factory = sqlite3.Row
        photos = Collection(wrap(conn))
        photos.ingest(directory, workers=1)
        assert photos.ingest().unchanged == 3
        assert photos.search(color="green")[0].source == "green.png"
        assert conn.execute("select count(*) as n from images").fetchone()["n"] == 3


@pytest.mark.parametrize(
    "search, words",
    [
        ({"like": 1, "color": "red"}, "only one"),
        ({"unlike": 1}, "goes with like"),
        ({"like": 99}, "no indexed row"),
        ({"like": {}}, "a number or a text"),
        ({"color": (255, 0, 0)}, "must be text"),
        ({"color": "red", "k": "5"}, "whole number"),
        ({"color": "red", "has_colour": "red"}, "use has_color"),
        ({"like": 1, "dh": "wide"}, "dh must be a number"),
        ({"color": "red", "where": "nope = 1"}, "no such column"),
        ({"image": "missing.jpg"}, "missing.jpg|not found|No such file"),
        ({"image": RED.astype(np.float32)}, "0 to 1"),
    ],
)
def test_bad_input_is_explained(photos, search, words):
    with pytest.raises(ColorhistError, match=words):
        photos.search(**search)


def test_a_missing_database_is_not_created_by_a_search(tmp_path):
    with pytest.raises(ColorhistError, match="there is no database"):
        Collection(tmp_path / "nope.db").search(color="red")
    assert list(tmp_path.iterdir()) == []


def test_a_notebook_shows_thumbnails_and_escapes_text(photos):
    html = photos.search(color="blue")._repr_html_()
    assert html.count("data:image/jpeg;base64,/9j/") == 3
    assert 'title="&lt;blue&gt;.png"' in html


def test_importing_the_package_loads_nothing_heavy():
    script = (
        "import sys, datasette_colorhist; "
        "assert not {'numpy', 'PIL', 'datasette', 'sqlite_utils'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def list_modules_after(script):
    command = [sys.executable, "-c", f"{script}; import sys; print(*sys.modules)"]
    return set(subprocess.check_output(command, text=True).split())


def test_ingest_imports_no_http_client_until_it_fetches():
    assert not {"httpx", "httpcore"} & list_modules_after(
        "import datasette_colorhist.ingest.preload"
    )


def test_a_star_import_gives_the_public_names():
    names = {}
    exec("from datasette_colorhist import *", names)
    public = {"Collection", "ColorhistError", "Description", "Hit", "Hits", "describe"}
    assert names.keys() - {"__builtins__"} == public


def test_other_datasette_commands_load_few_plugin_modules():
    plugin_modules = {
        name for name in list_modules_after("import datasette.cli") if "colorhist." in name
    }
    assert plugin_modules == {f"datasette_colorhist.{name}" for name in ("cli", "errors", "hooks")}


def test_a_search_loads_no_reader_and_nothing_of_ingest(shop_file):
    arguments = ["search", str(shop_file), "--table", "photos", "--like", "1"]
    call = f"colorhist({arguments}, standalone_mode=False)"
    loaded = list_modules_after(f"from datasette_colorhist.cli import colorhist; {call}")
    assert "datasette_colorhist.search.pipeline" in loaded
    assert not loaded & {"pillow_heif", "rawpy", "psd_tools", "tifffile", "imagecodecs"}
    assert not loaded & {"datasette_colorhist.ingest", "datasette_colorhist.evaluate", "httpx"}
    assert not loaded & {f"datasette_colorhist.duplicates.{name}" for name in ("update", "leader")}


def test_a_search_by_color_loads_no_search_for_copies(shop_file):
    call = f"Collection({str(shop_file)!r}, 'photos').search(color='red')"
    loaded = list_modules_after(f"from datasette_colorhist import Collection; {call}")
    assert "datasette_colorhist.search.pipeline" in loaded
    assert not loaded & {f"datasette_colorhist.duplicates.{name}" for name in ("index", "check")}


def test_a_database_s_name_may_begin_with_a_tilde(directory, monkeypatch):
    monkeypatch.chdir(directory.parent)
    Collection("~old.db", "images").ingest(directory, workers=1)
    assert (directory.parent / "~old.db").is_file()


def test_pruned_files_leave_the_table_of_copies(directory, photos):
    (directory / "again.png").write_bytes((directory / "red.png").read_bytes())
    photos.ingest(workers=1)
    assert len(photos.duplicates(workers=1)) == 1
    for name in ("again.png", "red.png"):
        (directory / name).unlink()
    photos.ingest(workers=1, prune=True)
    with closing(Database(photos.database)) as db:
        assert db["images_colorhist_copies"].count == 0
