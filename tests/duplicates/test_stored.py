"""The command, and the stored groups as the table changes."""

import json
from contextlib import closing

import pytest
from PIL import ImageOps
from sqlite_utils import Database
from support.commands import Db, write_file
from support.copies import crop_image, encode_jpeg, load_photo
from support.serving import get, serve

from datasette_colorhist import Collection, ColorhistError
from datasette_colorhist.duplicates import update
from datasette_colorhist.store.record import COPY_COLUMNS

FORMAT_2_COLUMNS = {
    "copy_group",
    "copy_rank",
    "copy_score",
    "copy_differences",
    "_best_differences",
}
ROWS = "select id, copy_rank, copy_differences from t join t_colorhist_copies using (id) order by 2"


@pytest.fixture
def trio(library):
    """An original, a mirrored and smaller copy, a crop and a stranger, with groups stored."""
    original = load_photo("coffee")
    mirrored = ImageOps.mirror(ImageOps.scale(original, 0.8))
    library.add(original, mirrored, crop_image(original, 0.1, 0.1, 0.9, 0.9), load_photo("chelsea"))
    assert library.groups() == [[0, 1, 2]]
    return library


@pytest.fixture
def compared(monkeypatch):
    """The keypoints of each image whose copies are searched for, in this process."""
    queries, find_candidates = [], update.find_candidates

    def record(keypoints, *others):
        queries.append(keypoints.tobytes())
        return find_candidates(keypoints, *others)

    monkeypatch.setattr(update, "find_candidates", record)
    return queries


@pytest.fixture
def directory_db(tmp_path):
    db, content = Db(tmp_path / "photos.db"), encode_jpeg(load_photo("coffee"))
    write_file(tmp_path / "photos", "a.jpg", content)
    write_file(tmp_path / "photos", "b\x1b.jpg", content)
    write_file(tmp_path / "photos", "c.jpg", encode_jpeg(ImageOps.grayscale(load_photo("coffee"))))
    db.ingest(tmp_path / "photos")
    return db


def test_the_command_lists_groups_from_the_database_alone(directory_db, tmp_path):
    (tmp_path / "photos").rename(tmp_path / "away")
    *lines, _, summary, warning = directory_db.run_command("duplicates", [], 0).splitlines()
    size = "{}x{}".format(*load_photo("coffee").size)
    assert [
        (*cells[:2], cells[2].split(",")[0], cells[3])
        for cells in map(str.split, lines, "\t" * 3, strict=False)
    ] == [
        ("1", "a.jpg", size, "best"),
        ("2", "b\\x1b.jpg", size, "identical"),
        ("3", "c.jpg", size, "black and white"),
    ]
    assert summary.startswith("Groups: 1. Redundant copies: 0")
    assert "cannot be verified without their originals: 1" in warning
    [group] = json.loads(directory_db.run_command("duplicates", ["--json"], 0))
    assert (group["keys"], group["exact"]) == ([1, 2, 3], False)


def test_sql_joins_the_groups_on_the_key(trio):
    assert trio.execute_sql(ROWS) == [(0, 1, "[]"), (1, 2, '["mirrored"]'), (2, 3, '["cropped"]')]


def test_a_later_run_looks_only_at_what_is_new(trio, compared):
    assert trio.groups() == [[0, 1, 2]] and not compared
    trio.add(ImageOps.grayscale(load_photo("chelsea")))
    assert trio.groups() == [[0, 1, 2], [3, 4]]
    # The new image, and then its group's leader.
    assert len(set(compared)) == 2


def test_an_interrupted_run_resumes(library, monkeypatch, compared):
    names = ["coffee", "chelsea", "morisot-reading"]
    library.add(
        *(edit(load_photo(n)) for n in names for edit in (ImageOps.mirror, ImageOps.grayscale))
    )
    monkeypatch.setattr(update, "BATCH_SIZE", 2)
    group_batch = update._Updater._group_batch

    def interrupt(self, serials, *rest):
        if 5 in serials:
            raise KeyboardInterrupt
        group_batch(self, serials, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(update._Updater, "_group_batch", interrupt)
        assert "the same command does the rest" in library.run_command("duplicates", [], 130)
    compared.clear()
    assert library.groups() == [[0, 1], [2, 3], [4, 5]]
    assert len(set(compared)) == 2


def test_other_processes_find_the_same(library, monkeypatch, compared):
    monkeypatch.setattr(update, "MIN_IMAGES_FOR_WORKERS", 0)
    library.add(
        load_photo("coffee"), load_photo("chelsea"), ImageOps.grayscale(load_photo("coffee"))
    )
    assert library.groups(workers=2) == [[0, 2]] and not compared


@pytest.mark.parametrize(
    "change",
    ["delete from t where id = 1", "update t set image = zeroblob(length(image)) where id = 1"],
)
def test_a_changed_or_deleted_image_leaves_its_group_immediately(trio, change):
    trio.execute_sql(change)
    assert trio.groups() == [[0, 2]]
    trio.add()
    assert trio.execute_sql("select id from t_colorhist_copies order by 1") == [(0,), (2,)]


def test_the_next_best_leads_once_the_best_has_gone(trio):
    trio.execute_sql("delete from t where id = 0")
    for _ in ("before ingest", "after it"):
        [group] = trio.collection.duplicates()
        assert (group["keys"], group["differences"]) == ([1, 2], [[], ["cropped", "mirrored"]])
        trio.add()
    assert [row[0] for row in trio.execute_sql(ROWS)] == [1, 2] and trio.execute_sql(ROWS)[0][
        1
    ] == 1


def test_a_group_of_one_is_removed(trio):
    trio.execute_sql("delete from t where id > 0")
    assert trio.add().groups() == []
    assert trio.execute_sql("select * from t_colorhist_copies") == []


@pytest.mark.parametrize("table", ["t_colorhist_copies", "t_colorhist"])
def test_groups_are_found_anew_after_a_table_was_dropped_by_hand(trio, table):
    trio.execute_sql(f"drop table {table}")
    assert trio.add().groups() == [[0, 1, 2]]


def test_groups_outlast_a_change_of_the_keys_type(trio, compared):
    with closing(Database(trio.path)) as db:
        db["t"].transform(types={"id": str})
    assert trio.add().groups() == [["0", "1", "2"]] and not compared


async def test_groups_of_format_2_have_nothing_redundant_until_they_are_checked(directory_db):
    Collection(directory_db.path).duplicates()
    directory_db.execute_sql("update colorhist_tables set format_version = 2")
    for column in COPY_COLUMNS.keys() - FORMAT_2_COLUMNS:
        directory_db.execute_sql(f"alter table images_colorhist_copies drop column {column}")
    for version in (2, 3):
        assert directory_db.execute_sql("select format_version from colorhist_tables") == [
            (version,)
        ]
        answer = await get(serve(directory_db.path), "/photos/images/-/colorhist/duplicates.json")
        [group] = answer.json()["groups"]
        assert (group["keys"], group["differences"][1], group["redundant"]) == ([1, 2, 3], [], [])
        directory_db.ingest()
    assert (
        directory_db.execute_sql("select copy_redundant from images_colorhist_copies") == [(0,)] * 3
    )
    assert Collection(directory_db.path).duplicates()[0]["redundant"] == [2]


def test_groups_follow_a_rename_and_go_with_drop(directory_db):
    Collection(directory_db.path).duplicates()
    directory_db.execute_sql("alter table images rename to photos")
    directory_db.ingest()
    names = "select name from sqlite_master where type = 'table' and name like '%copies'"
    assert directory_db.execute_sql(names) == [("photos_colorhist_copies",)]
    directory_db.drop("photos")
    assert directory_db.execute_sql(names) == []


def test_a_users_table_of_that_name_is_left_alone(directory_db):
    directory_db.execute_sql("create table images_colorhist_copies (note)")
    assert "is taken by a table" in directory_db.run_command("duplicates", [], 1)
    directory_db.drop("images")
    assert directory_db.execute_sql("select * from images_colorhist_copies") == []


def test_a_table_without_thumbnails_raises_with_a_hint(library):
    library.add(load_photo("coffee"), load_photo("coffee"), thumbnail_size=0)
    with pytest.raises(ColorhistError, match="--thumbnail-size 256"):
        library.groups()
    assert library.add(thumbnail_size=256).groups() == [[0, 1]]


def test_a_corrupt_thumbnail_does_not_stop_grouping(library):
    library.add(
        load_photo("chelsea"), load_photo("coffee"), ImageOps.grayscale(load_photo("coffee"))
    )
    library.execute_sql("update t_colorhist_thumbs set thumbnail = x'ffd8ff' where id = 0")
    assert library.groups() == [[1, 2]]


async def test_datasette_shows_only_current_rows(trio):
    trio.execute_sql("delete from t where id = 1")
    site = serve(trio.path)
    response = await get(site, "/library/t_colorhist_copies.json?_shape=array")
    assert [row["id"] for row in response.json()] == [0, 2]
    assert (await site.client.get("/library/t_colorhist_copies/1.json")).status_code == 404
    assert (await site.client.get("/library/t_colorhist_copies/2")).status_code == 200
