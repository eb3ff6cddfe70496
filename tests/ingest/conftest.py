import pytest
from support.commands import Db, write_file

from datasette_colorhist.search import cache


@pytest.fixture
def db(tmp_path):
    return Db(tmp_path / "data.db")


@pytest.fixture
def directory(tmp_path):
    write_file(tmp_path, "photos/a.bmp", "red")
    write_file(tmp_path, "photos/sub/b.BMP", "blue")
    write_file(tmp_path, "photos/sub/c.jpg", "yellow")
    return tmp_path / "photos"


@pytest.fixture
def cache_for_any_table(monkeypatch):
    monkeypatch.setattr(cache, "MIN_TABLE_ROWS", 1)
    monkeypatch.setattr(cache, "MIN_NEW_ROWS", 1)
