"""The viewer, and the originals that it shows."""

import io
import shutil

import pytest
from PIL import Image
from support.commands import Db, write_file
from support.images import ROOT, create_solid_pixels, encode_pixels
from support.serving import find_in_page, get, serve
from support.shop import BLUE, PAGE, RED, ingest_table, open_database

from datasette_colorhist import Collection

FILES = "/photos/images/-/colorhist"
ORIGINALS = {"plugins": {"datasette-colorhist": {"originals": True}}}
LARGE = encode_pixels(create_solid_pixels(RED, (1000, 2000)))


@pytest.fixture(params=["a folder", "a column of paths"])
def photos(request, tmp_path):
    write_file(tmp_path / "root", "a.png", LARGE)
    with open_database(tmp_path / "photos.db") as db:
        if request.param == "a folder":
            Collection(db, "images").ingest(tmp_path / "root", workers=1)
        else:
            db["images"].insert({"id": 1, "path": "a.png"}, pk="id")
            Collection(db, "images").ingest(path_column="path", root=tmp_path / "root", workers=1)
    return tmp_path / "photos.db"


def get_original_urls(page):
    assert page.status_code == 200
    return find_in_page(page, 'class="ch-original" src="(.*?)"')


async def test_the_viewer_shows_fields_and_hex_codes(shop):
    page = await get(shop, f"{PAGE}/picture/3")
    assert get_original_urls(page) == []
    assert find_in_page(page, "<dd>(.*?)</dd>") == ["3", "Odd photo 3", "1903", "2", "3.png"]
    assert find_in_page(page, 'data-copy="(#.{6})" title') == ["#285ad2"]
    assert (await get(shop, f"{PAGE}/picture/99")).status_code == 404


async def test_a_file_is_served_reduced_and_only_with_the_setting(photos):
    assert (await get(serve(photos), f"{FILES}/original/1")).status_code == 404
    site = serve(photos, config=ORIGINALS)
    [url] = get_original_urls(await get(site, f"{FILES}/picture/1"))
    response = await get(site, url)
    assert (response.status_code, response.headers["content-type"]) == (200, "image/jpeg")
    image = Image.open(io.BytesIO(response.content))
    assert image.size == (1600, 800)
    assert image.getpixel((9, 9)) == pytest.approx(RED, abs=4)


@pytest.mark.parametrize("change", ["replaced", "linked", "gone", "no settings", "bad settings"])
async def test_only_the_indexed_file_below_the_root_is_served(photos, tmp_path, change):
    file, settings = tmp_path / "root/a.png", tmp_path / "photos.db.colorhist.json"
    if change == "replaced":
        file.write_bytes(encode_pixels(create_solid_pixels(BLUE)))
    elif change == "linked":
        file.symlink_to(file.rename(tmp_path / "outside.png"))
    elif change == "bad settings":
        settings.write_text("[")
    else:
        (file if change == "gone" else settings).unlink()
    response = await get(serve(photos, config=ORIGINALS), f"{FILES}/original/1")
    assert response.status_code == 404
    assert str(tmp_path) not in response.text


async def test_directories_that_a_format_1_database_names_are_not_trusted(tmp_path):
    path = shutil.copy(ROOT / "tests/fixtures/format-1.db", tmp_path / "photos.db")
    assert (await get(serve(path, config=ORIGINALS), f"{FILES}/original/1")).status_code == 400
    Db(path).ingest("--table", "images")
    site = serve(path, config=ORIGINALS)
    assert (await get(site, f"{FILES}/picture/1")).status_code == 200
    assert (await get(site, f"{FILES}/original/1")).status_code == 404


async def test_a_hidden_table_has_no_viewer_and_no_originals(photos):
    config = ORIGINALS | {"databases": {"photos": {"tables": {"images": {"allow": False}}}}}
    for path in ("picture/1", "original/1"):
        assert (await get(serve(photos, config=config), f"{FILES}/{path}")).status_code == 403


async def test_a_blob_is_served_as_it_is_if_browsers_show_it(tmp_path):
    blobs = [
        LARGE,
        encode_pixels(create_solid_pixels(BLUE), "TIFF"),
        encode_pixels(create_solid_pixels(BLUE)),
    ]
    with open_database(tmp_path / "photos.db") as db:
        db["images"].insert_all(({"id": n, "data": b} for n, b in enumerate(blobs, 1)), pk="id")
        ingest_table(db, "images", ["id"], "data", "blob")
        db["images"].update(3, {"data": b"<html>".ljust(len(blobs[2]))})
    site = serve(tmp_path / "photos.db")
    png, tiff, page = [await get(site, f"{FILES}/original/{key}") for key in (1, 2, 3)]
    assert [item.status_code for item in (png, tiff, page)] == [200, 200, 404]
    assert (png.headers["content-type"], png.content) == ("image/png", LARGE)
    assert png.headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in png.headers["content-security-policy"]
    assert Image.open(io.BytesIO(tiff.content)).format == "JPEG"


async def test_a_url_is_left_to_the_browser(tmp_path):
    with open_database(tmp_path / "photos.db") as db:
        db["images"].insert({"id": 1, "url": "https://a.test/1.png"}, pk="id")
        ingest_table(db, "images", ["id"], "url")
    page = await get(serve(tmp_path / "photos.db"), f"{FILES}/picture/1")
    assert get_original_urls(page) == ["https://a.test/1.png"]
