"""A database contains no local directory, and a copy of it grants no access on another machine."""

import shutil

import pytest
from support.commands import Db, encode_color_image, write_file
from support.image_site import serve_image_site
from support.serving import get, serve


def read_paths(db):
    return dict(db.execute_sql("select id, path from images"))


def copy_database(db, name="copy.db"):
    return Db(shutil.copy(db.path, db.path.with_name(name)))


def test_the_database_contains_no_parent_directory_name(db, directory, tmp_path):
    more = write_file(tmp_path, "private/more/d.bmp", "black").parent
    named_file = write_file(tmp_path, "private/e.bmp", b"junk")
    db.ingest(directory, more, named_file, "--exclude", "diary*")
    assert sorted(read_paths(db).values())[1:3] == ["files/e.bmp", "more/d.bmp"]
    db.drop("images")
    db.ingest(directory)
    assert db.read_counts() == (4, 0, 1, 0)
    db.drop("images")
    private_names = [tmp_path.name, "private", "diary", "photos"]
    assert [word for word in private_names if word.encode() in db.path.read_bytes()] == []


@pytest.mark.parametrize("comes_first", [True, False])
def test_a_second_directory_with_the_name_of_a_subdirectory(db, directory, tmp_path, comes_first):
    second = write_file(tmp_path, "elsewhere/2020/d.bmp", "black").parent
    if not comes_first:
        db.ingest(directory, second)
    write_file(directory, "2020/d.bmp", "white")
    db.ingest(directory, second)
    assert db.read_colors().items() >= {"2020/d.bmp": "white", "2020~2/d.bmp": "black"}.items()
    assert "0 indexed, 5 unchanged (" in db.ingest("--prune")


def test_a_copied_database_is_untrusted_until_its_directories_are_named(db, directory, tmp_path):
    more = write_file(tmp_path, "more/d.bmp", "black").parent
    db.ingest(directory, more)
    copy, before, serials = copy_database(db), read_paths(db), db.read_serials()
    write_file(directory, "new.bmp", "white")
    assert "give its folder again" in copy.ingest("--prune", code=1)
    assert read_paths(copy) == before
    copy.ingest(more.rename(tmp_path / "renamed"), "--prune")
    assert "1 indexed, 4 unchanged (" in copy.ingest(directory.rename(tmp_path / "moved"))
    assert read_paths(copy) == {**before, 5: "new.bmp"}
    assert copy.read_serials()[:4] == serials


def test_nested_roots_are_relocated_without_the_settings_file(db, directory, tmp_path):
    named = (
        directory,
        write_file(tmp_path, "more/d.bmp", "black").parent,
        write_file(tmp_path, "e.bmp", "white"),
    )
    db.ingest(*named)
    before = read_paths(db)
    db.settings_file.unlink()
    assert "0 indexed, 5 unchanged (" in db.ingest(*named)
    assert read_paths(db) == before


def test_a_database_moves_with_its_settings_file(db, directory):
    db.ingest(directory)
    copy = copy_database(db)
    db.settings_file.rename(copy.settings_file)
    write_file(directory, "new.bmp", "white")
    assert "1 indexed, 3 unchanged" in copy.ingest()


def test_the_settings_of_another_database_are_not_used(db, directory, tmp_path):
    other = Db(tmp_path / "other.db")
    other.ingest(write_file(tmp_path, "theirs/d.bmp", "black").parent)
    db.ingest(directory)
    shutil.copy(other.path, db.path)
    db.execute_sql(
        "update colorhist_tables set settings = json_set(settings, '$.root', ?)", str(directory)
    )
    db.ingest(code=1)
    assert read_paths(db) == {1: "d.bmp"}


def test_no_file_is_added_while_exclude_patterns_are_lost(db, directory):
    db.ingest(directory, "--exclude", "sub")
    db.settings_file.unlink()
    assert "give them again" in db.ingest(directory)
    assert read_paths(db) == {1: "a.bmp"}
    assert "2 indexed" in db.ingest("--exclude", "")


def test_an_unplugged_drive_is_not_mistaken_for_another(db, directory, tmp_path):
    db.ingest(directory)
    directory.rename(tmp_path / "unplugged")
    for name in "a.bmp", "sub/b.BMP", "sub/c.jpg":
        write_file(tmp_path / "card", name, "white")
    db.ingest(tmp_path / "card", "--prune")
    assert (db.read_colors()["a.bmp"], db.read_colors()["card/a.bmp"]) == ("red", "white")


def test_a_corrupt_settings_file_is_named_in_the_error(db, directory):
    db.ingest(directory)
    db.settings_file.write_text("[")
    assert "data.db.colorhist.json is damaged" in db.ingest(code=1)


def test_a_row_inserted_into_a_table_of_files_reads_nothing(db, directory, tmp_path):
    secret = write_file(tmp_path, "secret.bmp", "black")
    write_file(directory, ".hidden/a.bmp", "black")
    write_file(directory, "diary.bmp", "black")
    (directory / "up").symlink_to(tmp_path)
    db.ingest(directory, "--exclude", "diary*")
    for path in secret, "../secret.bmp", "up/secret.bmp", ".hidden/a.bmp", "diary.bmp":
        db.execute_sql("insert into images (path) values (?)", str(path))
    assert db.ingest(code=1).count("give ingest its folder") == 5
    assert db.read_counts() == (3, 0, 5, 0)


def test_a_copied_table_of_paths_waits_for_its_column_to_be_named(db, directory):
    db.create_table("(id integer primary key, file)", (1, str(directory / "a.bmp")))
    db.ingest("--table", "t")
    db.execute_sql("insert into t values (2, ?)", str(directory / "sub/c.jpg"))
    copy = copy_database(db)
    assert "--path-column file" in copy.ingest(code=1)
    assert copy.read_counts() == (1, 0, 1, 0)
    assert "1 indexed, 1 unchanged" in copy.ingest("--table", "t", "--path-column", "file")


def test_a_copied_table_of_urls_reaches_no_private_host(db):
    with serve_image_site() as site:
        site.answers = {path: [(200, {}, encode_color_image("red"))] for path in ("/a", "/b")}
        db.create_table("(id integer primary key, url)", (1, f"{site.url}/a"))
        db.ingest("--table", "t", "--url-column", "url")
        db.execute_sql("insert into t values (2, ?)", f"{site.url}/b")
        copy = copy_database(db)
        assert "--allow-host" in copy.ingest(code=1)
        assert len(site.requests) == 1
        assert "1 indexed" in db.ingest()
        assert "1 indexed" in copy.ingest("--allow-host", site.url)


async def test_serving_the_directory_does_not_serve_the_settings(db, directory, tmp_path):
    db.ingest(directory)
    datasette = serve(config_dir=tmp_path)
    assert [name for name in datasette.databases if not name.startswith("_")] == ["data"]
    assert (await get(datasette, "/data/images.json")).status_code == 200
