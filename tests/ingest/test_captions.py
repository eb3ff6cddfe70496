"""What the user adds to a table of files stays with its image."""

import os
import shutil

import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from support.commands import write_file
from support.images import DEMO_IMAGES

COLORS = ["red", "blue", "yellow", "black"]


@pytest.fixture
def directory(tmp_path, db):
    """1.bmp to 4.bmp, of one size and date, each with its colour as its caption."""
    directory = tmp_path / "photos"
    for number, color in enumerate(COLORS, 1):
        os.utime(write_file(directory, f"{number}.bmp", color), (1, 1))
    db.ingest(directory)
    db.execute_sql("alter table images add column caption text")
    for id, color in enumerate(COLORS, 1):
        db.execute_sql("update images set caption = ? where id = ?", color, id)
    return directory


def read_rows(db):
    sql = "select path, caption, main_color from images left join images_colorhist using (id)"
    return db.execute_sql(f"{sql} order by id")


def rename_files(directory, *pairs):
    for old, new in pairs:
        os.renames(directory / f"{old}.bmp", directory / f"{new}.bmp")


@pytest.mark.parametrize("options", [[], ["--prune"]])
def test_rows_follow_shifted_file_names(db, directory, options):
    rename_files(directory, (2, 1), (3, 2), (4, 3))
    assert "0 indexed, 3 unchanged, 3 moved, 1 kept without a file" in db.ingest(*options)
    assert read_rows(db) == [
        ("1.bmp (gone, row 1)", "red", None),
        ("1.bmp", "blue", "blue"),
        ("2.bmp", "yellow", "yellow"),
        ("3.bmp", "black", "black"),
    ]
    assert db.read_counts() == (3, 0, 0, 1)
    write_file(directory, "back.bmp", "red")
    db.ingest()
    assert read_rows(db)[0] == ("back.bmp", "red", "red")
    assert db.read_counts() == (4, 0, 0, 0)


def test_rows_follow_swapped_file_names(db, directory):
    rename_files(directory, (1, "x"), (2, 1), ("x", 2))
    assert "0 indexed, 4 unchanged, 2 moved" in db.ingest()
    assert read_rows(db)[:2] == [("2.bmp", "red", "red"), ("1.bmp", "blue", "blue")]


def test_a_new_image_at_a_vacated_path_gets_a_new_row(db, directory):
    rename_files(directory, (1, 5))
    write_file(directory, "1.bmp", "white")
    db.ingest()
    assert read_rows(db)[::4] == [("5.bmp", "red", "red"), ("1.bmp", None, "white")]


def test_an_edited_file_keeps_its_row_even_beside_a_backup(db, directory):
    shutil.copyfile(directory / "1.bmp", directory / "backup.bmp")
    write_file(directory, "1.bmp", "white")
    os.utime(write_file(directory, "2.bmp", "white"), (1, 1))
    db.ingest()
    assert read_rows(db)[:2] == [("1.bmp", "red", "white"), ("2.bmp", "blue", "white")]


def test_a_copy_whose_original_is_deleted_later(db, directory):
    shutil.copy(directory / "1.bmp", directory / "copy.bmp")
    db.ingest()
    (directory / "1.bmp").unlink()
    db.ingest("--prune")
    assert read_rows(db)[0] == ("copy.bmp", "red", "red")
    assert db.read_counts() == (4, 0, 0, 0)


def test_a_copy_with_a_caption_keeps_it(db, directory):
    shutil.copy(directory / "1.bmp", directory / "copy.bmp")
    db.ingest()
    db.execute_sql("update images set caption = 'the copy' where id = 5")
    (directory / "1.bmp").unlink()
    db.ingest("--prune")
    assert read_rows(db)[::4] == [("1.bmp", "red", None), ("copy.bmp", "the copy", "red")]


def test_prune_keeps_values_and_references_until_the_files_return(db, directory, tmp_path):
    write_file(directory, "5.bmp", "white")
    rename_files(directory, *((number, f"sub/{number}") for number in range(1, 5)))
    db.ingest()
    db.execute_sql("update images set caption = null where id > 1")
    db.execute_sql("alter table images add column stars not null default 0")
    db.execute_sql("create table albums as select 3 as image_id")
    db.execute_sql("create table tags (picture references images)")
    db.execute_sql("insert into tags values (2)")
    (directory / "sub").rename(tmp_path / "away")
    assert "1 pruned, 3 kept without a file" in db.ingest("--prune")
    assert db.execute_sql("select id from images_colorhist_thumbs") == [(5,)]
    assert "failed" not in db.ingest("--prune", "--retry-failed")
    (tmp_path / "away").rename(directory / "sub")
    db.ingest()
    assert db.execute_sql(
        "select id, main_color from images_colorhist where id < 4 order by id"
    ) == list(enumerate(COLORS[:3], 1))


def test_another_image_does_not_inherit_a_soft_deleted_row(db, directory):
    (directory / "1.bmp").unlink()
    db.ingest("--prune")
    write_file(directory, "1.bmp", "white")
    db.ingest()
    assert read_rows(db)[::4] == [("1.bmp (gone, row 1)", "red", None), ("1.bmp", None, "white")]


def test_metadata_columns_may_be_dropped_or_renamed(db, directory):
    for column in "bytes", "folder", "modified":
        db.execute_sql(f"alter table images drop column {column}")
    db.execute_sql("alter table images rename column taken to shot")
    write_file(directory, "5.bmp", "white")
    rename_files(directory, (1, 6))
    assert "1 indexed, 4 unchanged, 1 moved" in db.ingest()
    db.execute_sql("alter table images rename column path to file")
    assert "rename it back" in db.ingest(code=1)


def test_a_renamed_table_is_followed(db, directory):
    db.execute_sql("alter table images rename to photos")
    assert "`ingest` follows it" in db.read_status()[0]["error"]
    write_file(directory, "5.bmp", "white")
    assert "photos: 1 indexed, 4 unchanged" in db.ingest(directory)
    assert db.execute_sql("select name from sqlite_master where name like 'images%'") == []
    assert "photos: 0 indexed, 5 unchanged" in db.ingest()


def test_another_image_does_not_inherit_the_row_of_a_deleted_file(db, directory):
    (directory / "1.bmp").unlink()
    db.ingest()
    write_file(directory, "1.bmp", "white")
    assert "Your values for the former one stay in row 1" in db.ingest("--silent")
    assert read_rows(db)[::4] == [("1.bmp (gone, row 1)", "red", None), ("1.bmp", None, "white")]


def test_an_overwritten_file_keeps_its_row_only_if_it_is_an_edit(db, tmp_path):
    photo, other = (Image.open(DEMO_IMAGES / name) for name in ("coffee.jpg", "chelsea.jpg"))
    replacements = {
        "1.jpg": ImageOps.mirror(photo.crop((60, 30, 460, 300))).convert("L"),
        "2.jpg": photo.rotate(5).crop((30, 25, 482, 316)).point(lambda level: level * 1.2),
        "3.jpg": other,
        "4.jpg": other,
    }
    (directory := tmp_path / "real").mkdir()
    for quality, name in enumerate(replacements, 80):
        photo.save(directory / name, quality=quality)
    db.ingest(directory)
    db.execute_sql("alter table images add column caption text")
    db.execute_sql("update images set caption = 'coffee' where id < 4")
    for name, image in replacements.items():
        image.save(directory / name)
    output = db.ingest("--silent")
    assert output == "3.jpg is another image now. Your values for the former one stay in row 3\n"
    assert db.execute_sql("select id > 4, path, caption from images order by path") == [
        (False, "1.jpg", "coffee"),
        (False, "2.jpg", "coffee"),
        (True, "3.jpg", None),
        (False, "3.jpg (gone, row 3)", "coffee"),
        (True, "4.jpg", None),
    ]
    assert "0 indexed, 4 unchanged, 1 kept without a file" in db.ingest()


def test_another_product_of_the_same_shape_is_not_an_edit(db, tmp_path):
    def draw_product(name):
        mask = Image.new("L", (256, 256))
        ImageDraw.Draw(mask).ellipse((50, 30, 206, 226), fill=255)
        fabric = ImageEnhance.Contrast(Image.open(DEMO_IMAGES / name).resize(mask.size)).enhance(
            0.1
        )
        return Image.composite(fabric, Image.new("RGB", mask.size, "white"), mask)

    (directory := tmp_path / "products").mkdir()
    for name in "coffee.jpg", "chelsea.jpg":
        draw_product(name).save(directory / "a.jpg")
        db.ingest(directory)
    assert db.execute_sql("select id, path from images") == [(2, "a.jpg")]
