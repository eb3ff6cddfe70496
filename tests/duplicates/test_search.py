"""The method `copy`, and copies in an ordinary search."""

import json
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageOps
from sqlite_utils import Database
from support.commands import write_file
from support.copies import Library, crop_image, encode_jpeg, load_photo
from support.serving import get, post, serve
from support.sql import query_scalar

from datasette_colorhist import ColorhistError
from datasette_colorhist.cli.search import search
from datasette_colorhist.duplicates import search as copies

GRAY, ORIGINAL, MIRRORED, STRANGER = range(4)
API = "/library/t/-/colorhist"


@pytest.fixture(scope="module", params=["without stored groups", "with them"])
def photos(request, tmp_path_factory, others):
    original = load_photo("coffee")
    library = Library(tmp_path_factory.mktemp("copies") / "library.db")
    mirrored = ImageOps.mirror(ImageOps.scale(original, 0.7))
    library.add(ImageOps.grayscale(original), original, mirrored, load_photo("chelsea"), *others)
    if request.param == "with them":
        assert library.groups() == [[ORIGINAL, MIRRORED, GRAY]]
    return library.collection


def make_gray_crop():
    return ImageOps.grayscale(crop_image(load_photo("chelsea"), 0.2, 0.2, 0.7, 0.7))


def get_differences(hits):
    return {hit.key: hit.copy["differences"] for hit in hits if hit.copy}


def test_copy_lists_the_copies_of_an_upload_and_nothing_else(photos):
    [hit] = photos.search(make_gray_crop(), method="copy")
    assert hit.key == STRANGER
    assert hit.copy == {
        "score": hit.score,
        "differences": [],
        "query_differences": ["cropped", "black and white"],
        "original": True,
    }
    assert photos.search(load_photo("morisot-reading"), method="copy") == []


def test_copy_lists_those_of_a_row_in_pages(photos):
    hits = photos.search(like=ORIGINAL, method="copy")
    assert (
        get_differences(hits) == {GRAY: ["black and white"], MIRRORED: ["mirrored"]}
        and len(hits) == 2
    )
    assert hits[0].score >= hits[1].score
    assert photos.search(like=ORIGINAL, method="copy", k=1).json["next"] == "1"
    assert photos.search(like=STRANGER, method="copy") == []
    region = photos.search(like=MIRRORED, method="copy", crop=(0.1, 0.1, 0.8, 0.8))
    assert "cropped" in region[0].copy["query_differences"]


@pytest.mark.parametrize("method", ["copy", "auto"])
@pytest.mark.parametrize("only", [{"where": f"id != {GRAY}"}, {"keys": np.arange(1, 9)}])
def test_filters_keep_copies_out(photos, method, only):
    for query in {"like": ORIGINAL}, {"image": ImageOps.flip(load_photo("coffee"))}:
        hits = photos.search(**query, method=method, **only)
        assert MIRRORED in get_differences(hits) and GRAY not in [hit.key for hit in hits]


def test_auto_shows_first_an_original_that_colour_would_miss(photos):
    assert photos.search(make_gray_crop(), mask="1" * 64, method="auto")[0].key != STRANGER
    hits = photos.search(make_gray_crop(), k=1000)
    assert hits[0].key == STRANGER and get_differences(hits) == {STRANGER: []}
    assert len({hit.key for hit in hits}) == len(hits)
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)


def test_auto_ranks_the_identical_image_first_and_then_the_leader(photos):
    hits = photos.search(encode_jpeg(ImageOps.grayscale(load_photo("coffee"))))
    assert [hit.key for hit in hits[:3]] == [GRAY, ORIGINAL, MIRRORED] and hits[0].score == 1
    assert list(get_differences(photos.search(like=GRAY)).items()) == [
        (ORIGINAL, []),
        (MIRRORED, ["mirrored"]),
    ]


def test_auto_marks_its_first_results_in_a_table_too_large_to_look_through(photos, monkeypatch):
    monkeypatch.setattr(copies, "MAX_INDEXED_ROWS", 3)
    monkeypatch.setattr(copies, "load_table_index", None)
    assert {ORIGINAL, MIRRORED} <= get_differences(photos.search(load_photo("coffee"))).keys()


def test_what_copy_cannot_search_with(photos):
    for query in {"like": [0, 1]}, {"like": 0, "unlike": 1}, {"color": "red"}:
        with pytest.raises(ColorhistError, match="the method copy cannot search with"):
            photos.search(**query, method="copy")
    with closing(Database(photos.database)) as db:
        image = encode_jpeg(make_gray_crop())
        [hit] = json.loads(query_scalar(db, "colorhist_search('t', ?, 5, 'copy')", image))
        assert hit["key"] == STRANGER
        with pytest.raises(db.conn.OperationalError):
            query_scalar(db, "colorhist_search('t', keypoints_from_image(?))", image)


async def test_the_api_marks_copies_and_the_page_says_why(photos):
    site = serve(photos.database)
    answer = await post(site, f"{API}.json?_method=copy", content=encode_jpeg(make_gray_crop()))
    assert [(r["key"], r["copy"]["original"]) for r in answer.json()["results"]] == [(3, True)]
    for method in "copy", "auto":
        why = await get(site, f"{API}/why/{GRAY}?_like={ORIGINAL}&_method={method}")
        assert "It is a copy" in why.text and "black and white" in why.text
    why = await get(site, f"{API}/why/{STRANGER}?_like={ORIGINAL}&_method=copy")
    assert "not found to be a copy" in why.text


async def test_why_says_that_a_copy_leads_and_compares_the_others_with_each_other(photos):
    site, upload = serve(photos.database), encode_jpeg(ImageOps.grayscale(load_photo("chelsea")))
    first, second, third, *_ = (await post(site, f"{API}.json", content=upload)).json()["results"]
    assert (first["key"], first["score"], second["copy"]) == (STRANGER, 1, None)
    assert 1 > second["score"] >= third["score"]
    page = (await post(site, f"{API}/why/{first['key']}", content=upload)).text
    assert "Copies come before all other results" in page
    assert "Final difference" not in page
    page = (await post(site, f"{API}/why/{second['key']}", content=upload)).text
    assert "No. 1 leads as a copy" in page
    assert "No.&nbsp;3</th>" in page and "No.&nbsp;1</th>" not in page


def test_a_changed_row_is_no_longer_a_copy(library):
    library.add(load_photo("coffee"), ImageOps.mirror(load_photo("coffee"))).groups()
    library.execute_sql("update t set image = zeroblob(length(image)) where id = 1")
    for method in "copy", "auto":
        assert library.collection.search(like=0, method=method) == []


def test_without_thumbnails_auto_still_works(library):
    library.add(load_photo("coffee"), load_photo("coffee"), thumbnail_size=0)
    assert [(hit.key, hit.copy) for hit in library.collection.search(like=0)] == [(1, None)]
    assert len(library.collection.search(load_photo("coffee"))) == 2
    with pytest.raises(ColorhistError, match="stores no thumbnails"):
        library.collection.search(like=0, method="copy")


def test_folding_shows_each_group_as_its_leader(library):
    coffee = load_photo("coffee")
    library.add(ImageOps.grayscale(coffee), coffee, coffee, Image.new("RGB", (9, 9), "red"))

    def search_folded(**search):
        return [(h.key, h.folded) for h in library.collection.search(fold_copies=True, **search)]

    assert search_folded() == [(0, 0), (1, 0), (2, 0), (3, 0)]
    library.groups()
    assert search_folded() == [(1, 2), (3, 0)]
    assert search_folded(where="id > 0") == [(1, 1), (3, 0)]
    assert search_folded(like=3) == [(1, 2)]
    assert search_folded(like=1) == [(2, 1), (3, 0)]


def test_the_command_calls_only_one_fuller_version_the_original(photos, tmp_path):
    crop = write_file(
        tmp_path, "crop.jpg", encode_jpeg(crop_image(load_photo("coffee"), 0.1, 0.1, 0.8, 0.8))
    )
    assert sum(hit.copy["original"] for hit in photos.search(crop, method="copy")) > 1
    result = CliRunner().invoke(search, [str(photos.database), str(crop), "--method", "copy"])
    assert result.exit_code == 0, result.output
    lines = (line.split("\t") for line in result.output.splitlines())
    assert {int(key): words for _, key, words in lines} == {
        ORIGINAL: "original",
        MIRRORED: "copy, mirrored",
        GRAY: "copy, black and white",
    }
