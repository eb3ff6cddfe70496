"""`colorhist search`."""

import json

import pytest
from click.testing import CliRunner
from support.commands import Db, encode_color_image, write_file

from datasette_colorhist.cli.search import search


@pytest.fixture
def db(tmp_path):
    for color in ("red", "darkred", "blue"):
        write_file(tmp_path / "photos", f"{color}.bmp", color)
    database = Db(tmp_path / "data.db")
    database.ingest(tmp_path / "photos")
    return database


def run_search(db, *arguments, code=0):
    result = CliRunner().invoke(
        search, [str(db.path), *map(str, arguments)], catch_exceptions=False
    )
    assert result.exit_code == code, result.output
    return result.output


def search_paths(db, *arguments):
    return [
        hit["row"]["path"] for hit in json.loads(run_search(db, *arguments, "--json"))["results"]
    ]


def test_by_image_row_and_colour(db, tmp_path):
    [(red,)] = db.execute_sql("select id from images where path = 'red.bmp'")
    assert (
        run_search(db, write_file(tmp_path, "query.bmp", "red"), "-n", 1)
        == f"1.0000\t{red}\tred.bmp\n"
    )
    assert search_paths(db, "--like", red, "--method", "quad") == ["darkred.bmp", "blue.bmp"]
    assert search_paths(db, "--color", "blue", "-n", 1) == ["blue.bmp"]
    assert search_paths(db, "--color", "blue", "--where", "path like 'dark%'") == ["darkred.bmp"]
    assert search_paths(db, "--has-color", "blue") == ["blue.bmp"]
    assert "exactly one" in run_search(db, code=2)
    assert "exactly one" in run_search(db, "--like", red, "--color", "blue", code=2)


def test_a_cell_that_is_not_utf8_is_still_shown(db):
    db.execute_sql("update images set name = cast(x'ff41' as text)")
    answer = json.loads(run_search(db, "--color", "blue", "--json"))
    assert answer["results"][0]["row"]["name"] == "\ufffdA"


def test_an_argument_that_is_not_utf8_is_explained(db):
    assert "is not UTF-8" in run_search(db, "--like", "\udcff", code=1)


def test_search_during_a_partial_grid_change(db):
    db.ingest("--table", "images", "--grid", "2x2", "--limit", 2)
    done, *_, waiting = db.execute_sql("select id from images_colorhist order by _serial desc")
    assert "run ingest again" in run_search(db, "--like", *waiting, "--method", "colorwise", code=1)
    assert "is unfinished" in run_search(db, "--like", *done, "--method", "colorwise", code=1)
    assert len(search_paths(db, "--like", *done, "--method", "intersect")) == 2


def test_a_row_is_named_by_its_key_or_its_path(db, tmp_path):
    [(red,)] = db.execute_sql("select id from images where path = 'red.bmp'")
    for name in ("red.bmp", tmp_path / "photos" / "red.bmp"):
        assert (
            search_paths(db, "--like", name)
            == search_paths(db, "--like", red)
            == ["darkred.bmp", "blue.bmp"]
        )
    assert "no indexed row" in run_search(db, "--like", "ed.bmp", code=1)
    namesake = write_file(tmp_path / "downloads", "red.bmp", encode_color_image("blue", "PNG"))
    assert "no indexed row" in run_search(db, "--like", namesake, code=1)
