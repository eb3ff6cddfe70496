"""People delete the redundant files, so each must be judged by what is on the disk now."""

import io
import os
import shutil

import pytest
from click.testing import CliRunner
from datasette.cli import cli
from support.commands import Db
from support.copies import Library, crop_image, encode_jpeg, load_photo
from support.look_alikes import open_image, simulate_exposure
from support.serving import get, serve

from datasette_colorhist import Collection, ColorhistError

STORED = "select id, copy_redundant from t_colorhist_copies order by copy_group, copy_rank"


class PathTable(Db):
    """A table `t` of paths, whose keys count from 1."""

    def __init__(self, directory, *paths):
        super().__init__(directory / "photos.db")
        self.create_table("(id integer primary key, path text)")
        for path in paths:
            self.execute_sql("insert into t (path) values (?)", str(path))
        self.collection = Collection(self.path, "t")
        self.collection.ingest(path_column="path", workers=1)
        self.collection.duplicates()

    def list_groups(self, **options):
        return [(g["keys"], g["redundant"]) for g in self.collection.duplicates(**options)]

    async def fetch_groups(self, query=""):
        response = await get(serve(self.path), f"/photos/t/-/colorhist/duplicates.json?{query}")
        return response.json()["groups"]

    def run_command(self, *options):
        return CliRunner().invoke(cli, ["colorhist", "duplicates", str(self.path), *options])


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "p").mkdir()
    (tmp_path / "p/best.jpg").write_bytes(
        best := simulate_exposure(load_photo("coffee"), quality=95)
    )
    for name, quality in ("good", 80), ("poor", 50):
        (tmp_path / "p" / f"{name}.jpg").write_bytes(encode_jpeg(open_image(best), quality))
    shutil.copy(tmp_path / "p/best.jpg", tmp_path / "p/backup.jpg")
    os.utime(tmp_path / "p/best.jpg", (0, 1))
    return tmp_path


def overwrite_with_same_length(path):
    status = path.stat()
    path.write_bytes(encode_jpeg(load_photo("chelsea"), 20).ljust(status.st_size, b"\0"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_symbolic_link_neither_leads_nor_is_redundant(directory):
    (directory / "p/link.jpg").symlink_to(directory / "p/best.jpg")
    table = PathTable(directory, "p/link.jpg", "p/best.jpg", "p/poor.jpg")
    assert table.list_groups() == [([2, 3], [3])]
    assert table.execute_sql(STORED) == [(2, 0), (1, 0), (3, 1)]


def test_a_hard_link_is_no_copy_of_its_file(directory):
    os.link(directory / "p/best.jpg", directory / "p/link.jpg")
    table = PathTable(directory, "p/link.jpg", "p/best.jpg", "p/poor.jpg")
    assert table.list_groups() == [([1, 3], [3])]
    assert table.execute_sql(STORED) == [(1, 0), (2, 0), (3, 1)]


async def test_a_leader_that_became_a_link_to_its_backup_leaves_no_group(directory):
    table = PathTable(directory, "p/best.jpg", "p/backup.jpg")
    (directory / "p/best.jpg").unlink()
    (directory / "p/best.jpg").symlink_to(directory / "p/backup.jpg")
    assert await table.fetch_groups() == table.list_groups() == []
    assert table.execute_sql(STORED) == [(2, 0), (1, 0)]


def test_one_file_under_several_paths_is_no_group(directory):
    paths = "p/best.jpg", "p/best.jpg", "./p/best.jpg", directory / "p/best.jpg"
    assert PathTable(directory, *paths).list_groups() == []


@pytest.mark.parametrize(
    "lose",
    [
        os.remove,
        overwrite_with_same_length,
        lambda path: path.write_bytes(encode_jpeg(load_photo("chelsea"))),
    ],
)
async def test_nothing_is_redundant_beside_a_leader_that_was_lost(directory, lose):
    table = PathTable(directory, "p/best.jpg", "p/backup.jpg")
    assert table.list_groups() == [([1, 2], [2])]
    lose(directory / "p/best.jpg")
    assert not any(group["redundant"] or group["exact"] for group in await table.fetch_groups())
    assert table.list_groups() == []
    assert table.execute_sql(STORED) == [(2, 0), (1, 0)]


def test_the_next_best_is_compared_with_the_rest_once_the_leader_is_lost(directory):
    table = PathTable(directory, "p/best.jpg", "p/good.jpg", "p/poor.jpg")
    (directory / "p/best.jpg").rename(directory / "away.jpg")
    [(keys, redundant)] = table.list_groups()
    assert keys == [2, 3] and 2 not in redundant
    (directory / "away.jpg").rename(directory / "p/best.jpg")
    assert table.list_groups() == [([1, 2, 3], [2, 3])]


def test_the_command_reads_the_bytes_again_even_if_a_file_seems_untouched(directory, monkeypatch):
    monkeypatch.setattr(
        "datasette_colorhist.ingest.readers.build_stat_stamp", lambda status: "same"
    )
    table = PathTable(directory, "p/best.jpg", "p/backup.jpg")
    overwrite_with_same_length(directory / "p/best.jpg")
    assert table.list_groups() == []


async def test_a_file_that_was_only_touched_is_verified_by_the_next_run(directory):
    table = PathTable(directory, "p/best.jpg", "p/backup.jpg")
    os.utime(directory / "p/backup.jpg", (5, 5))
    [group] = await table.fetch_groups()
    assert (group["differences"], group["redundant"]) == ([[], ["unverified"]], [])
    assert table.list_groups() == [([1, 2], [2])]


def test_ingest_clears_the_stored_flags_of_a_group_whose_leader_changed(directory):
    table = PathTable(directory, "p/best.jpg", "p/backup.jpg", "p/poor.jpg")
    (directory / "p/best.jpg").write_bytes(encode_jpeg(load_photo("chelsea")))
    table.collection.ingest(workers=1)
    assert table.execute_sql(STORED) == [(2, 0), (3, 0)]
    assert table.list_groups() == [([2, 3], [3])]


@pytest.mark.parametrize("moved", ["p", "photos.db.colorhist.json"])
async def test_groups_stand_without_their_files_but_nothing_is_redundant(directory, moved):
    (directory / "p/link.jpg").symlink_to(directory / "p/best.jpg")
    table = PathTable(directory, "p/link.jpg", "p/best.jpg", "p/backup.jpg", "p/poor.jpg")
    (directory / moved).rename(directory / "away")
    assert [(g["keys"], g["redundant"]) for g in await table.fetch_groups()] == [([2, 3, 4], [])]
    assert table.list_groups() == [([2, 3, 4], [])]
    assert not any(is_redundant for _, is_redundant in table.execute_sql(STORED))
    (directory / "away").rename(directory / moved)
    assert table.list_groups() == [([2, 3, 4], [3, 4])]


async def test_a_filter_that_hides_the_kept_file_leaves_nothing_redundant(directory):
    table = PathTable(directory, "p/best.jpg", "p/good.jpg", "p/poor.jpg")
    assert [(g["keys"], g["redundant"]) for g in await table.fetch_groups("id__gt=1")] == [
        ([2, 3], [])
    ]


def test_the_user_chooses_another_leader(directory):
    table = PathTable(directory, "p/best.jpg", "p/backup.jpg", "p/poor.jpg")
    assert "you chose it" in table.run_command("--keep", "p/backup.jpg").output
    assert table.list_groups() == [([2, 1, 3], [1, 3])]
    table.execute_sql("insert into t (path) values ('p/good.jpg')")
    table.collection.ingest(workers=1)
    assert table.list_groups() == [([2, 1, 4, 3], [1, 4, 3])]
    [(keys, redundant)] = table.list_groups(keep=3)
    assert (keys[0], redundant) == (3, [2])
    with pytest.raises(ColorhistError, match="no indexed row has the key or path 9"):
        table.list_groups(keep=9)


def test_a_kept_file_is_never_redundant(directory):
    (directory / "p/link.jpg").symlink_to(directory / "p/poor.jpg")
    shutil.copy(directory / "p/best.jpg", directory / "p/third.jpg")
    table = PathTable(
        directory, "p/best.jpg", "p/backup.jpg", "p/third.jpg", "p/poor.jpg", "p/link.jpg"
    )
    assert table.list_groups(keep=[2, 3]) == [([2, 3, 1, 4], [1, 4])]
    (directory / "p/backup.jpg").rename(directory / "away.jpg")
    assert table.list_groups() == [([3, 1, 4], [1, 4])]
    (directory / "away.jpg").rename(directory / "p/backup.jpg")
    assert table.list_groups() == [([2, 3, 1, 4], [1, 4])]
    [(keys, redundant)] = table.list_groups(keep=5)
    assert (keys[0], sorted(redundant)) == (4, [2, 3])


async def test_keep_overrides_the_leader_for_one_request(directory):
    table = PathTable(directory, "p/best.jpg", "p/backup.jpg", "p/poor.jpg")
    for query, expected in (
        ("_keep=2", ([2, 1, 3], [1, 3])),
        ("_keep=2&_keep=3", ([3, 1, 2], [2])),
        ("", ([1, 2, 3], [2, 3])),
    ):
        assert [(g["keys"], g["redundant"]) for g in await table.fetch_groups(query)] == [expected]


def test_scripts_get_exact_paths(directory):
    names = ["x\nbest.jpg", "-rf.jpg", "@a .jpg", os.fsdecode(b"caf\xe9.jpg")]
    for name in names:
        shutil.copy(directory / "p/backup.jpg", directory / "p" / name)
    Collection(directory / "photos.db").ingest(directory / "p", workers=1)
    command = ["colorhist", "duplicates", str(directory / "photos.db"), "--redundant"]
    output = CliRunner().invoke(cli, [*command, "--print0"]).stdout_bytes
    expected = [*names, "backup.jpg", "good.jpg", "poor.jpg"]
    assert sorted(output.split(b"\0")) == sorted(
        [b"", *(bytes(directory / "p" / n) for n in expected)]
    )
    refused = CliRunner().invoke(cli, command)
    assert (refused.exit_code, refused.stdout) == (1, "") and "--print0" in refused.stderr


def test_ordinary_paths_are_printed_as_lines(directory):
    table = PathTable(directory, "p/best.jpg", "p/poor.jpg")
    assert table.run_command("--redundant").stdout == f"{directory / 'p/poor.jpg'}\n"
    assert table.run_command("--print0").exit_code == 2


@pytest.mark.parametrize("format", ["TIFF", "GIF", "PNG", "WEBP"])
def test_files_that_share_only_their_first_frame_are_not_copies(tmp_path, format):
    def encode_sequence(*names):
        first, *others = (load_photo(name).resize((320, 240)) for name in names)
        first.save(file := io.BytesIO(), format, save_all=True, append_images=others)
        return file.getvalue()

    one, other = encode_sequence("coffee", "chelsea"), encode_sequence("coffee", "seeding")
    assert Library(tmp_path / "t.db").add(one, other, one).groups() == [[0, 2]]


def test_crops_that_share_nothing_are_not_copies_of_each_other(tmp_path):
    whole = load_photo("met-436525")
    halves = crop_image(whole, 0, 0, 0.5, 1), crop_image(whole, 0.5, 0, 1, 1)
    library = Library(tmp_path / "t.db").add(whole, *halves)
    assert sorted(library.groups()[0]) == [0, 1, 2]
    assert [hit.key for hit in library.collection.search(like=1, method="copy")] == [0]
