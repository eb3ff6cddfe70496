"""Which pictures are grouped, and in what order."""

import os
from itertools import permutations

import numpy as np
import pytest
from click.testing import CliRunner
from datasette.cli import cli
from PIL import Image, ImageOps
from support.copies import add_signature, crop_image, encode_jpeg, load_photo


def test_copies_among_other_images_come_most_complete_first(library, others):
    original = load_photo("coffee")
    library.add(
        ImageOps.scale(crop_image(original, 0.4, 0.1, 0.9, 0.6), 3),
        ImageOps.scale(original, 0.5).rotate(90, expand=True),
        ImageOps.grayscale(original),
        original,
        add_signature(original),
        *others,
    )
    assert library.collection.duplicates() == [
        {
            "keys": [3, 1, 4, 2, 0],
            "exact": False,
            "differences": [
                [],
                ["turned", "smaller"],
                ["watermark"],
                ["black and white"],
                ["cropped"],
            ],
            "redundant": [],
        }
    ]


def test_the_larger_comes_first_in_pixels_and_then_in_bytes(library):
    original = load_photo("coffee")
    library.add(
        encode_jpeg(ImageOps.scale(original, 0.9), 100),
        encode_jpeg(original, 50),
        encode_jpeg(original, 80),
    )
    [group] = library.collection.duplicates()
    assert (group["keys"], group["differences"]) == ([2, 1, 0], [[], ["saved again"], ["smaller"]])


def test_identical_files_are_grouped_even_if_plain(library):
    black, other = (Image.new("L", (64, 64), level) for level in (9, 10))
    library.add(black, other, black, *[load_photo("coffee")] * 2)
    assert [(group["keys"], group["exact"]) for group in library.collection.duplicates()] == [
        ([0, 2], True),
        ([3, 4], True),
    ]
    library.add(black, ImageOps.mirror(load_photo("coffee")), load_photo("coffee"))
    plain, coffee = library.collection.duplicates()
    assert (plain["keys"], plain["exact"]) == ([0, 2, 5], True)
    assert (sorted(coffee["keys"]), coffee["exact"]) == ([3, 4, 6, 7], False)


def test_the_oldest_of_identical_files_is_best(tmp_path):
    database, drive = str(tmp_path / "photos.db"), tmp_path / "drive"
    drive.mkdir()

    def order_after_adding(**days):
        for name, day in days.items():
            load_photo("coffee").save(drive / f"{name}.jpg")
            os.utime(drive / f"{name}.jpg", (day * 86400, day * 86400))
        for words in (["ingest", database, str(drive)], ["duplicates", database]):
            result = CliRunner().invoke(cli, ["colorhist", *words])
            assert result.exit_code == 0, result.output
        return [word[0] for word in result.stdout.split() if word.endswith(".jpg")]

    assert order_after_adding(a=9000, b=8000, c=9000) == ["b", "a", "c"]
    assert order_after_adding(d=7000) == ["d", "b", "a", "c"]
    (drive / "d.jpg").unlink()
    assert order_after_adding() == ["b", "a", "c"]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_crops_that_share_nothing_are_grouped_by_their_original(library, order):
    original = load_photo("morisot-reading")
    images = [original, crop_image(original, 0, 0, 0.5, 1), crop_image(original, 0.5, 0, 1, 1)]
    for number in order:
        groups = library.add(images[number]).groups()
    [group] = groups
    assert len(group) == 3 and order[group[0]] == 0
    library.execute_sql("delete from t where id = ?", group[0])
    assert library.groups() == []


@pytest.mark.parametrize(
    ("box", "expected"),
    [((0, 0, 1, 1), [[[1, 0]], [[2, 0]]]), ((0.1, 0.1, 0.9, 0.9), [[[0, 1]], [[0, 2]]])],
)
def test_a_gray_copy_does_not_join_two_colours(library, box, expected):
    red = load_photo("coffee")
    luma, cb, cr = red.convert("YCbCr").split()
    blue = Image.merge("YCbCr", (luma, cr, cb)).convert("RGB")
    assert library.add(luma, crop_image(red, *box), crop_image(blue, *box)).groups() in expected


def test_a_shared_crop_does_not_join_two_views(library):
    scene = load_photo("morisot-reading")
    spans = [(0, 0.7), (0.3, 0.7), (0.3, 1)]
    library.add(*(crop_image(scene, left, 0, right, 1) for left, right in spans))
    assert library.groups() in ([[0, 1]], [[2, 1]])


@pytest.mark.parametrize("size", [(2000, 40), (40, 2000), (3000, 3), (1, 1)])
def test_a_very_thin_image_stops_nothing(library, size):
    thin = load_photo("coffee").resize(size)
    library.add(thin, load_photo("chelsea"), ImageOps.grayscale(load_photo("chelsea")))
    assert library.groups() == [[1, 2]]
    assert library.collection.search(encode_jpeg(thin))[0].key == 0


def test_many_copies_make_one_group(library):
    original = load_photo("chelsea")
    images = [original, crop_image(original, 0.1, 0.1, 0.8, 0.9)]
    library.add(*(ImageOps.scale(i, size) for i in images for size in np.linspace(1, 0.6, 20)))
    assert library.groups() == [list(range(40))]
