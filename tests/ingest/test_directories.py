import io
import os
import re
import shutil
import sqlite3
import sys
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
import sqlite_utils
from click.utils import _expand_args
from PIL import Image
from support.commands import encode_color_image, write_file

from datasette_colorhist.descriptors.registry import DescriptorConfig
from datasette_colorhist.imaging import icc
from datasette_colorhist.imaging.decode import decode
from datasette_colorhist.store.store import Store

COLORS = {"a.bmp": "red", "sub/b.BMP": "blue", "sub/c.jpg": "yellow"}


def test_directory_ingest_creates_an_indexed_table(db, directory):
    os.utime(directory / "sub/c.jpg", (0, 86_400))
    assert "3 indexed" in db.ingest(directory)
    assert db.read_colors() == COLORS
    assert db.execute_sql("select * from images where id = 3") == [
        (3, "sub/c.jpg", "sub", "c.jpg", "BMP", 8, 8, 246, "1970-01-02T00:00:00+00:00", None)
    ]
    expected = DescriptorConfig().describe(decode(encode_color_image("red")).pixels)
    stored = db.execute_sql(f"select {', '.join(expected)} from images_colorhist where id = 1")
    assert stored == [tuple(expected.values())]
    assert db.read_counts() == (3, 0, 0, 0)


def test_a_second_run_opens_no_file_and_writes_nothing(db, directory):
    write_file(directory, "broken.jpg", b"x")
    write_file(directory, "no extension", "red")
    db.ingest(directory)
    before, opened = db.path.read_bytes(), []
    sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
    assert "0 indexed, 4 unchanged, 1 failed earlier" in db.ingest()
    assert not [path for path in opened if path.startswith(str(directory))]
    assert db.path.read_bytes() == before


def test_system_files_are_ignored_and_unsupported_formats_are_counted(db, directory):
    for name in "._a.jpg", ".git/a.png", "@eaDir/a.jpg", "clip.THM", "clip.mov", "a.xmp":
        write_file(directory, name, "red")
    for name in "a.EPS", "b.ai", "c.svg", "README":
        write_file(directory, name, b"text")
    os.mkfifo(directory / "pipe.jpg")
    output = db.ingest(directory)
    assert db.read_colors() == COLORS
    assert "2 PostScript, 1 SVG" in output
    assert "failed" not in output


def test_an_image_with_a_wrong_extension_is_indexed(db, directory):
    write_file(directory, "d.svg", "black")
    db.ingest(directory)
    assert db.read_colors() == {**COLORS, "d.svg": "black"}


def test_links_are_followed_once_and_never_upwards(db, directory, tmp_path):
    write_file(tmp_path, "elsewhere/d.bmp", "black")
    write_file(tmp_path, "private.bmp", "white")
    links = {
        "loop": directory,
        "up": tmp_path,
        "again": directory / "sub",
        "self": directory / "self",
    }
    for name, target in {**links, "out": tmp_path / "elsewhere", "dead.jpg": "nowhere"}.items():
        (directory / name).symlink_to(target)
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "elsewhere")
    db.ingest(directory)
    assert db.read_colors() == {**COLORS, "out/d.bmp": "black"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_non_utf8_and_control_characters_in_file_names(db, directory):
    write_file(directory, os.fsdecode(b"caf\xe9/\xff.bmp"), "black")
    write_file(directory, " spaced .bmp", "white")
    write_file(directory, "\x1b[31m.jpg", b"x")
    assert "\\x1b[31m.jpg: not an image" in db.ingest(directory)
    assert db.read_colors() == {**COLORS, r"caf\xe9/\xff.bmp": "black", " spaced .bmp": "white"}
    assert "5 unchanged" in db.ingest("--prune")


def test_failures_are_reported_recorded_and_cleared(db, directory):
    db.ingest(directory)
    write_file(directory, "a.bmp", b"")
    output = db.ingest("--silent")
    assert output == "1 failed: see the table images_colorhist_errors\n"
    assert db.execute_sql("select id, reason from images_colorhist_errors") == [
        (1, "the file is empty")
    ]
    assert db.execute_sql("select id from images_colorhist_thumbs") == [(2,), (3,)]
    assert db.read_counts() == (2, 0, 1, 0)
    assert "a.bmp: the file is empty" in db.ingest("--retry-failed")
    write_file(directory, "a.bmp", "black")
    db.ingest()
    assert db.read_colors()["a.bmp"] == "black"
    assert db.read_counts() == (3, 0, 0, 0)


def test_exit_codes(db, tmp_path):
    assert "does not exist" in db.ingest(code=2)
    assert not db.path.exists()
    (tmp_path / "empty").mkdir()
    assert "no images" in db.ingest(tmp_path / "empty")
    assert "could be indexed" in db.ingest(write_file(tmp_path, "empty/a.jpg", b"x"), code=1)


def test_moved_files_keep_their_rows(db, directory):
    db.ingest(directory)
    serials = db.read_serials()
    (directory / "sub").rename(directory / "new")
    shutil.copyfile(directory / "a.bmp", directory / "z.bmp")
    (directory / "a.bmp").unlink()
    assert "3 moved" in db.ingest("--prune")
    assert db.execute_sql("select id, path, folder from images") == [
        (1, "z.bmp", ""),
        (2, "new/b.BMP", "new"),
        (3, "new/c.jpg", "new"),
    ]
    assert (db.read_serials(), db.read_counts()) == (serials, (3, 0, 0, 0))


def test_a_move_waits_for_another_writer(db, directory):
    db.ingest(directory)
    (directory / "a.bmp").rename(directory / "z.bmp")
    with closing(sqlite3.connect(db.path, check_same_thread=False)) as writer:
        writer.execute("begin immediate")
        (timer := threading.Timer(1, writer.commit)).start()
        assert "1 moved" in db.ingest()
        timer.join()


def test_equal_name_size_and_mtime_do_not_imply_a_move(db, directory):
    db.ingest(directory)
    shutil.copystat(directory / "a.bmp", write_file(directory, "other/a.bmp", "black"))
    (directory / "a.bmp").unlink()
    db.ingest()
    assert db.execute_sql("select id from images where path = 'other/a.bmp'") == [(4,)]


def test_an_edit_past_the_first_chunk_is_detected(db, tmp_path):
    image = Image.new("RGB", (400, 400), "red")
    image.save(tmp_path / "a.bmp")
    db.ingest(tmp_path / "a.bmp")
    os.utime(tmp_path / "a.bmp", (1, 1))
    assert "0 indexed, 1 unchanged" in db.ingest()
    image.paste("blue", (0, 0, 400, 300))
    image.save(tmp_path / "a.bmp")
    assert "1 indexed" in db.ingest()


def test_a_new_root_decodes_nothing(db, directory, tmp_path):
    db.ingest(directory)
    serials = db.read_serials()
    shutil.copytree(directory, tmp_path / "drive", copy_function=shutil.copyfile)
    shutil.rmtree(directory)
    assert "not below" in db.ingest("--root", tmp_path, code=1)
    assert "0 indexed, 3 unchanged" in db.ingest("--root", tmp_path / "drive")
    assert (db.read_serials(), db.read_colors()) == (serials, COLORS)
    write_file(tmp_path, "drive/d.bmp", "black")
    assert "1 indexed, 3 unchanged" in db.ingest()


def test_only_prune_deletes_and_ids_are_not_reused(db, directory):
    db.ingest(directory)
    (directory / "sub/c.jpg").unlink()
    (directory / "a.bmp").unlink()
    assert "2 kept without a file" in db.ingest("--hist", "lch:4x4x4")
    assert "1 pruned" in db.ingest(directory / "sub", "--prune")
    assert db.execute_sql("select path from images order by id") == [("a.bmp",), ("sub/b.BMP",)]
    write_file(directory, "d.bmp", "black")
    db.ingest("--prune")
    assert db.execute_sql("select id from images order by id") == [(2,), (4,)]
    assert db.execute_sql("select id from images_colorhist_thumbs") == [(2,), (4,)]


def test_an_unmounted_directory_is_never_pruned(db, directory, tmp_path):
    write_file(tmp_path, "drive/d.bmp", "black")
    (directory / "linked").symlink_to(tmp_path / "drive")
    db.ingest(directory)
    shutil.rmtree(tmp_path / "drive")
    db.ingest("--prune")
    shutil.rmtree(directory)
    assert "no such file" in db.ingest("--prune")
    directory.mkdir()
    assert "holds no images" in db.ingest("--prune")
    assert len(db.read_colors()) == 4


def test_exclude_patterns_are_saved(db, directory):
    db.ingest(directory, "--exclude", "sub")
    db.ingest("--exclude", "*.jpg")
    assert list(db.read_colors()) == ["a.bmp"]
    db.ingest("--exclude", "")
    assert db.read_colors() == COLORS
    db.ingest("--exclude", "sub/", "--prune")
    assert list(db.read_colors()) == ["a.bmp"]


def test_changed_settings_are_applied_over_several_limited_runs(db, directory):
    assert "1 left" in db.ingest(directory, "--limit", 2, "--thumbnail-size", 0)
    assert db.read_counts() == (2, 1, 0, 0)
    assert db.execute_sql("select * from images_colorhist_thumbs") == []
    db.ingest("--hist", "lab:2x16x16", "--grid", "4x4", "--thumbnail-size", 4, "--limit", 1)
    assert "2 indexed, 1 unchanged" in db.ingest()
    expected = DescriptorConfig.from_text(("lab:2x16x16",), "4x4").describe(
        decode(encode_color_image("red")).pixels
    )
    stored = db.execute_sql("select lab_2x16x16, blocks from images_colorhist where id = 1")
    assert stored == [(expected["lab_2x16x16"], expected["blocks"])]
    thumbnails = db.execute_sql("select thumbnail from images_colorhist_thumbs")
    assert [Image.open(io.BytesIO(jpeg)).size for (jpeg,) in thumbnails] == [(4, 4)] * 3
    assert "3 indexed" in db.ingest("--grid", "2x2")


def test_an_assumed_profile_is_kept_in_the_database(db, tmp_path):
    db.ingest(write_file(tmp_path, "a.bmp", "#101010"))
    assert "ICC" in db.ingest("--assume-profile", tmp_path / "a.bmp", code=1)
    assert db.read_colors() == {"a.bmp": "black"}
    linear = icc.build_nclx_profile(1, 8)
    db.ingest("--assume-profile", write_file(tmp_path, "linear.icc", linear))
    pixels = decode(encode_color_image("#101010"), assume_profile=linear).pixels
    assert db.execute_sql("select rgb from images_colorhist") == [
        (DescriptorConfig().describe(pixels)["rgb"],)
    ]
    with closing(sqlite3.connect(db.path)) as conn:
        assert Store.open(conn, "images").record.assumed_profile == linear


def test_the_marker_index_survives_drop_and_transform(db, directory):
    db.ingest(directory)
    rows = db.execute_sql("select * from images")
    db.drop("images")
    assert db.read_status() == []
    assert db.execute_sql("select name from sqlite_master where name like 'images_%'") == []
    with closing(sqlite_utils.Database(db.path)) as other:
        other["images"].transform(not_null={"name"})
    db.ingest(directory / "sub")
    assert db.execute_sql("select * from images") == rows
    assert db.read_colors() == COLORS


@pytest.mark.parametrize("dropped_first", [True, False])
def test_a_user_table_with_the_same_schema_is_never_changed(db, directory, dropped_first):
    db.ingest(directory)
    [(definition,)] = db.execute_sql("select sql from sqlite_master where name = 'images'")
    if dropped_first:
        db.drop("images")
    db.execute_sql("drop table images")
    db.execute_sql(definition)
    db.execute_sql("insert into images (path) values (?)", str(directory / "sub/b.BMP"))
    rows = db.execute_sql("select * from images")
    assert "did not create" in db.ingest(directory, code=1)
    db.ingest("--table", "images", "--prune")
    assert db.execute_sql("select * from images") == rows
    assert list(db.read_colors().values()) == ["blue"]


def test_a_dropped_table_of_files_is_recreated(db, directory):
    db.ingest(directory)
    rows = db.execute_sql("select * from images")
    db.execute_sql("drop table images")
    assert "the table 'images' is gone" in db.ingest(code=1)
    db.ingest(directory)
    assert db.execute_sql("select * from images") == rows


@pytest.mark.parametrize("keeps_mount_point", [True, False])
def test_an_unmounted_drive_below_the_directory_is_never_pruned(db, directory, keeps_mount_point):
    db.ingest(directory)
    settings = db.settings_file.read_text()
    db.settings_file.write_text(settings.replace('"mounts": []', '"mounts": ["sub"]'))
    db.drop("images")
    db.ingest(directory)
    shutil.rmtree(directory / "sub")
    if keeps_mount_point:
        (directory / "sub").mkdir()
    db.ingest("--prune")
    assert db.read_colors() == COLORS


def test_a_root_given_after_a_move_adds_no_duplicate_rows(db, directory, tmp_path):
    db.ingest(directory)
    rows, serials = db.execute_sql("select * from images"), db.read_serials()
    db.ingest(directory.rename(tmp_path / "second"))
    db.ingest("--root", tmp_path / "second")
    assert (db.execute_sql("select * from images"), db.read_serials()) == (rows, serials)
    write_file(tmp_path, "second/d.bmp", "black")
    output = db.ingest("--root", (tmp_path / "second").rename(tmp_path / "third"))
    assert "1 indexed, 3 unchanged" in output
    assert "Nothing listed" not in output


def test_a_wider_root_keeps_every_row(db, directory, tmp_path):
    db.ingest(directory, write_file(tmp_path, "more/d.bmp", "black").parent)
    assert "0 indexed" in db.ingest(directory, tmp_path / "more", "--root", tmp_path)
    assert db.execute_sql("select count(*), max(id), min(path) from images") == [
        (4, 4, "more/d.bmp")
    ]


def test_prune_removes_a_missing_directory_without_rows_from_the_settings(db, directory, tmp_path):
    db.ingest(directory, write_file(tmp_path, "more/d.bmp", "black").parent)
    shutil.rmtree(tmp_path / "more")
    db.ingest("--prune")
    assert "Nothing listed" in db.ingest()
    db.execute_sql("delete from images where name = 'd.bmp'")
    db.ingest("--prune")
    assert "Nothing listed" not in db.ingest()
    assert len(db.read_serials()) == 3


def test_files_from_a_shell_glob_are_filtered_like_a_directory(db, directory):
    for name in "a.xmp", "a.EPS", "clip.mov", "._a.bmp":
        write_file(directory, name, b"text")
    write_file(directory, "Screenshot.bmp", "white")
    output = db.ingest(*sorted(directory.iterdir()), "--exclude", "Screenshot*")
    assert db.execute_sql("select count(*) from images") == [(3,)]
    assert db.read_colors() == COLORS
    assert "1 PostScript" in output
    assert "1 failed" in db.ingest(directory / "clip.mov")


def test_photo_library_previews_are_skipped_unless_named(db, directory):
    original = "My.photoslibrary/originals/0/a.jpeg"
    for name in original, "My.photoslibrary/resources/derivatives/a.jpeg", "My.lrdata/0/A_512":
        write_file(directory, name, "black")
    db.ingest(directory)
    assert db.read_colors() == {**COLORS, original: "black"}
    db.ingest(directory / "My.lrdata")
    write_file(directory, "My.lrdata/0/B_512", "white")
    assert "1 indexed" in db.ingest()


@pytest.mark.parametrize("library", ["My.photoslibrary", "My.photolibrary", "iPhoto Library"])
def test_older_photo_libraries_give_one_row_a_photo(db, tmp_path, library):
    for part in "Masters", "Previews", "Thumbnails", "Data.noindex":
        write_file(tmp_path, f"Pictures/{library}/{part}/2012/a.jpg", "red")
    db.ingest(tmp_path / "Pictures")
    assert db.read_colors() == {f"{library}/Masters/2012/a.jpg": "red"}


def test_a_change_of_case_on_a_disk_that_ignores_it_is_a_move(db, directory, monkeypatch):
    db.ingest(directory)
    (directory / "sub").rename(directory / "Sub")
    for name in "stat", "listdir":
        original_function = getattr(os, name)

        def call_ignoring_case(path, *arguments, original_function=original_function, **options):
            path = path.replace("/sub", "/Sub") if isinstance(path, str) else path
            return original_function(path, *arguments, **options)

        monkeypatch.setattr(os, name, call_ignoring_case)
    assert "0 indexed, 3 unchanged, 2 moved" in db.ingest()


def test_a_change_of_unicode_normalization_is_a_move(db, directory):
    path = write_file(directory, "cafe\u0301.bmp", "black")
    db.ingest(directory)
    path.rename(directory / "caf\xe9.bmp")
    assert "0 indexed, 4 unchanged, 1 moved" in db.ingest()


def test_user_columns_survive_a_dropped_registry(db, directory):
    db.ingest(directory)
    db.execute_sql("alter table images add column caption")
    db.execute_sql("update images set caption = 'of ' || name")
    rows = db.execute_sql("select * from images")
    db.execute_sql("drop table colorhist_tables")
    error_output = db.ingest(directory, code=1)
    for table in re.findall(r"images_colorhist\w*", error_output):
        db.execute_sql(f"drop table {table}")
    db.ingest(directory)
    assert db.execute_sql("select * from images") == rows
    assert db.read_colors() == COLORS


def test_an_invalid_option_leaves_no_empty_database(db, directory):
    db.ingest(directory, "--hist", "nonsense", code=1)
    assert not db.path.exists()


def test_a_pattern_that_click_expands_on_windows_is_still_a_pattern(db, directory, monkeypatch):
    monkeypatch.chdir(directory / "sub")
    write_file(directory, "sub/d.jpg", "green")
    write_file(directory, "e.jpg", "green")
    windows = SimpleNamespace(
        platform="win32", argv=["datasette", "--exclude", "*.jpg"], stderr=None
    )
    monkeypatch.setattr(sys.modules["datasette_colorhist.cli.ingest"], "sys", windows)
    db.ingest(directory, *_expand_args(windows.argv[1:]))
    assert set(db.read_colors()) == {"a.bmp", "sub/b.BMP"}
